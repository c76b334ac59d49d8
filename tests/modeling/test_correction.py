"""A pointer search on a backbone: it starts as the backbone, reads its states, and corrects its logits."""

import pytest
import torch
import torch.nn.functional as F

from backbones import OTHER_FAMILIES, tiny_backbone
from helpers import gradients, pair_batch, prompt_batch, scramble_pointers, scrambled_pointer_model, toy_tokenizer
from search_transformer import SearchTransformerForCausalLM, SearchTransformerForSequenceClassification, build_tokenizer
from search_transformer.evaluation import trace_search
from search_transformer.search.pointer.backbone import unread_states

CLOSE = {"atol": 2e-4, "rtol": 2e-3}
SIZES = {"action_space": "pointer", "hidden_size": 16, "nodes_per_step": 4, "max_nodes": 12, "train_max_nodes": 12}
# Tokens 7 and 8 continue a word. 20 is neither in a prompt nor known to the search, and 21 is known.
PAIRS = [([1, 7, 3, 4, 7, 8, 11, 4, 7, 8, 5, 12], [4, 7, 8, 21]), ([3, 9, 3], [20, 2]), ([6, 13, 6, 14], [13])]


@pytest.fixture
def backbone():
    return tiny_backbone()


@pytest.fixture
def model(backbone):
    model = SearchTransformerForCausalLM.from_backbone(backbone, train_node_selection="average", **SIZES)
    searcher = model.model.searcher
    scramble_pointers(model, searcher.parameters())
    searcher.reading.words.weight.data[20] = 0
    return model


def count_passes(model):
    passes = []
    model.model.output.input_projection.register_forward_pre_hook(lambda _, args: passes.append(args[0].shape[1]))
    return passes


@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen3", *OTHER_FAMILIES])
@pytest.mark.parametrize("training", [False, True])
def test_straight_after_conversion_the_logits_the_loss_and_the_answers_are_the_backbones(family, training):
    backbone, batch = tiny_backbone(family), pair_batch(PAIRS)
    model, real = SearchTransformerForCausalLM.from_backbone(backbone, **SIZES), batch["attention_mask"].bool()
    model.read_vocabulary(toy_tokenizer(model.config.vocab_size))

    ours, theirs = model.train(training)(**batch), backbone(**batch)

    torch.testing.assert_close(ours.logits[real], theirs.logits[real], **CLOSE)
    # In training the loss is that of the search's own answer, or it would never earn a say.
    assert torch.allclose(ours.lm_loss, theirs.loss, **CLOSE) != training
    prompts = {**prompt_batch([prompt for prompt, _ in PAIRS]), "max_new_tokens": 4, "pad_token_id": 0}
    assert model.generate(**prompts).equal(backbone.generate(**prompts))


def test_the_loss_is_that_of_the_whole_logits_and_so_is_its_gradient(model, backbone):
    batch = pair_batch(PAIRS)

    output = model(**batch)

    whole = F.cross_entropy(output.logits[:, :-1].mT, batch["labels"][:, 1:])
    assert abs(whole - backbone(**batch).loss) > 0.05
    torch.testing.assert_close(output.lm_loss, whole, **CLOSE)
    torch.testing.assert_close(gradients(model, model(**batch).lm_loss), gradients(model, whole), **CLOSE)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_batch_has_the_loss_and_the_gradient_of_its_rows_alone(model, side):
    tokens = sum(len(answer) for _, answer in PAIRS)

    together = model.train()(**pair_batch(PAIRS, side)).loss
    apart = sum(model(**pair_batch([pair]), num_items_in_batch=tokens).loss for pair in PAIRS)

    torch.testing.assert_close(together, apart, **CLOSE)
    torch.testing.assert_close(gradients(model, together), gradients(model, apart), **CLOSE)


@torch.no_grad()
def test_the_search_reads_the_backbones_states_of_the_prompt_and_never_of_the_answer(model):
    prompts = prompt_batch([prompt for prompt, _ in PAIRS])
    found = model.search(**prompts)

    torch.testing.assert_close(dict(model(**pair_batch(PAIRS)).search_output), dict(found), **CLOSE)
    model.model.output.blocks.layers[-1].mlp.down_proj.weight.neg_()
    assert (model.search(**prompts).nodes[:, 0] - found.nodes[:, 0]).abs().max() > 1e-3


@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"cache_implementation": "static"}], ids=str)
@torch.no_grad()
def test_generate_gives_the_logits_that_training_scored(model, options):
    prompts = [prompt for prompt, _ in PAIRS]

    output = model.generate(
        **prompt_batch(prompts), max_new_tokens=5, output_logits=True, return_dict_in_generate=True, **options
    )

    for row, prompt in enumerate(prompts):
        scored = model(**pair_batch([(prompt, output.sequences[row, -5:].tolist())])).logits[0, -6:-1]
        torch.testing.assert_close(torch.stack(output.logits, dim=1)[row], scored, **CLOSE)


def test_generate_reads_a_prompt_once_and_keeps_nothing_for_the_next_call(model):
    passes, ids = count_passes(model), torch.tensor([PAIRS[0][0]])

    for _ in range(2):
        model.generate(ids, max_new_tokens=2, num_beams=2)

    assert passes.count(ids.shape[1] - 1) == 2


@pytest.mark.parametrize("side", ["left", "right"])
def test_states_that_were_read_once_give_the_same_loss_and_gradient_with_no_pass_through_the_backbone(model, side):
    batch = pair_batch(PAIRS, side)
    states, loss = model.freeze("output").train().read_backbone(**batch), model(**batch).loss
    passes = count_passes(model)

    remembered = model(**batch, backbone_states=states, skip_logits=True).loss

    assert not passes and not model(**batch, output_hidden_states=True).hidden_states[-1].requires_grad
    torch.testing.assert_close(remembered, loss, **CLOSE)
    torch.testing.assert_close(gradients(model, remembered), gradients(model, loss), **CLOSE)


def test_rows_that_the_backbone_has_not_read_train_the_search(model):
    batch = pair_batch(PAIRS)

    loss = model.train()(**batch, backbone_states=unread_states(batch["attention_mask"]), skip_logits=True).loss

    slopes = gradients(model, loss)
    assert loss < 100 and all(slope.isfinite().all() for slope in slopes.values())
    assert slopes["model.searcher.expansion.send.weight"].any()
    assert not slopes["model.searcher.backbone.to_answer.weight"].any()


@pytest.mark.parametrize(
    ("prompt", "is_corrected"),
    [
        ([3, 4, 6, 4], True),
        ([3, 15, 4, 16, 6, 5, 5, 4], True),
        ([3, 15, 16, 4, 6] * 4, True),
        ([3, 15, 16, 4, 17, 18, 6, 4], False),
        ([3, 15, 16, 4, 6, 3, 16, 17, 4, 6, 3, 17, 18, 4, 6, 3, 18, 15, 4, 6], False),
        ([15], False),
    ],
    ids=["known words", "new names", "another wording", "another subject", "as many new pairs", "one new word"],
)
@torch.no_grad()
def test_text_unlike_the_training_rows_is_left_to_the_backbone(model, backbone, prompt, is_corrected):
    model.model.searcher.reading.words.weight[[2, 15, 16, 17, 18]] = 0
    ids = torch.tensor([[*prompt, 3, 4]])

    change = (model(ids, prompt_length=len(prompt)).logits - backbone(ids).logits).abs().max()

    assert change > 0.1 if is_corrected else change < 1e-4


@torch.no_grad()
def test_an_answer_that_the_search_could_not_have_given_is_more_and_more_left_to_the_backbone(model, backbone):
    def changes(answer):
        ids = torch.tensor([[3, 4, 6, 4, *answer]])
        ours, theirs = (each.logits[0, 3:].softmax(dim=1) for each in (model(ids, prompt_length=4), backbone(ids)))
        return (ours - theirs).abs().sum(dim=1) / 2

    assert (changes([20] * 8) <= 0.5 ** torch.arange(9) + 1e-5).all()
    assert changes([21, 6] * 4).min() > 0.1


@torch.no_grad()
def test_a_trace_shows_the_search_that_answers(model):
    tokenizer = build_tokenizer([{"text": "a b c d e f g h."}], min_rows=1)
    model.read_vocabulary(tokenizer)
    found = model.search(**tokenizer("a b. c a. d b", return_tensors="pt"))

    trace = trace_search(model, tokenizer, "a b. c a. d b", max_new_tokens=1)

    utilities = [node.utility for node in trace.nodes[: trace.num_nodes + 1]]
    assert utilities == pytest.approx(found.utilities[0].tolist(), abs=1e-5)


def test_freezing_every_part_fixes_the_tree(model):
    assert not model.freeze("expansion", "transition", "output").search(torch.tensor([PAIRS[0][0]])).nodes.requires_grad


def test_it_is_saved_and_loaded_whole(model, tmp_path):
    model.save_pretrained(tmp_path)

    loaded = SearchTransformerForCausalLM.from_pretrained(tmp_path)

    torch.testing.assert_close(loaded(**pair_batch(PAIRS)).logits, model(**pair_batch(PAIRS)).logits)


def test_a_classifier_learns_through_the_search_and_the_backbone(backbone):
    model = SearchTransformerForSequenceClassification.from_backbone(backbone, num_labels=3, **SIZES).train()
    scramble_pointers(model, model.model.searcher.parameters()).train()

    output = model(**prompt_batch([prompt for prompt, _ in PAIRS]), labels=torch.arange(3))

    slopes = gradients(model, output.loss)
    assert output.logits.shape == (3, 3)
    assert slopes["score.weight"].any() and slopes["model.output.blocks.norm.weight"].any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": "any"}, "starts fresh"),
        ({"search_from": "any"}, "starts fresh"),
        ({"expansion_source": "backbone"}, "expansion_source"),
        ({"output_mixing_width": 3}, "what the backbone reads"),
    ],
)
def test_settings_that_cannot_work_raise(backbone, settings, message):
    with pytest.raises(ValueError, match=message):
        SearchTransformerForCausalLM.from_backbone(backbone, action_space="pointer", **settings)


def test_states_that_cannot_be_used_raise(model):
    batch = pair_batch(PAIRS)
    states = model.read_backbone(**batch)

    with pytest.raises(ValueError, match="the loss alone"):
        model(**batch, backbone_states=states)
    with pytest.raises(ValueError, match="on these rows"):
        model(**batch, backbone_states=states[:2], skip_logits=True)
    with pytest.raises(ValueError, match="this model is none"):
        scrambled_pointer_model().read_backbone(**batch)
