"""Prompts that are longer than the OT's limit, and batches of unlike lengths."""

import random
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM, AutoTokenizer

from helpers import each_action_space, gradients, pair_batch, prompt_batch, scrambled, scrambled_pointer_model
from search_transformer import SearchTransformerForSequenceClassification
from search_transformer.answer import grouping
from search_transformer.evaluation import generate_answers, trace_search
from search_transformer.search import links

CLOSE = {"atol": 2e-4, "rtol": 2e-3}
CHECKPOINTS = Path(__file__).parents[2] / "examples/checkpoints"
FULL_STOP = 11


def sentences(length, words=10):
    ids = torch.randint(FULL_STOP + 3 if words > 10 else 1, words, (length,))
    ids[4::5] = FULL_STOP
    return ids.tolist()


def shipped(name):
    return [auto.from_pretrained(CHECKPOINTS / name) for auto in (AutoModelForCausalLM, AutoTokenizer)]


class Sizes(TorchDispatchMode):
    """Of every tensor that is made."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        output = func(*args, **(kwargs or {}))
        self.sizes += [each.numel() for each in tree_leaves(output) if torch.is_tensor(each)]
        return output


@pytest.fixture
def pairs():
    """The OT's limit is 64. Two prompts are far past it, one is just read in part, and one just whole."""
    return [(sentences(length), sentences(3)) for length in (150, 9, 57, 56, 301)]


@pytest.mark.parametrize("is_training", [False, True])
def test_ten_times_the_prompt_needs_at_most_twelve_times_the_numbers(is_training):
    model = scrambled_pointer_model(vocab_size=4000, prompt_end_token_id=None, num_hidden_layers=2).train(is_training)

    def sizes(length):
        batch = pair_batch([(sentences(length, words=length // 2), [1, 2])])
        with Sizes() as seen:
            if is_training:
                model(**batch, skip_logits=True).loss.backward()
            else:
                model.generate(batch["input_ids"], max_new_tokens=2, utility_threshold=99)
        return seen.sizes

    short, long = sizes(800), sizes(8000)

    assert max(long) <= 12 * max(short)
    assert sum(long) <= 12 * sum(short)


@torch.no_grad()
def test_links_that_are_weighed_at_each_step_give_the_tree_that_a_table_does(pairs, monkeypatch):
    model, prompts = scrambled_pointer_model(), prompt_batch([prompt for prompt, _ in pairs])
    with_table = model.search(**prompts, utility_threshold=99)

    monkeypatch.setattr(links, "_MOST_CELLS", 0)

    torch.testing.assert_close(dict(model.search(**prompts, utility_threshold=99)), dict(with_table), **CLOSE)


@pytest.mark.parametrize("side", ["left", "right"])
def test_long_and_short_rows_have_the_loss_and_the_gradient_that_they_have_alone(pairs, side):
    model = scrambled_pointer_model(train_node_selection="average").train()

    together = model(**pair_batch(pairs, side)).loss
    apart = sum(model(**pair_batch([pair]), num_items_in_batch=3 * len(pairs)).loss for pair in pairs)

    torch.testing.assert_close(together, apart, **CLOSE)
    torch.testing.assert_close(gradients(model, together), gradients(model, apart), **CLOSE)


@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"cache_implementation": "static"}], ids=str)
@torch.no_grad()
def test_generate_gives_the_logits_that_training_scored(pairs, options):
    model, prompts = scrambled_pointer_model(output_mixing_width=3), [prompt for prompt, _ in pairs]

    wanted = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    output = model.generate(**prompt_batch(prompts), **wanted, **options)

    for row, prompt in enumerate(prompts):
        scored = model(**pair_batch([(prompt, output.sequences[row, -4:].tolist())])).logits[0, -5:-1]
        torch.testing.assert_close(torch.stack(output.logits, dim=1)[row], scored, **CLOSE)


@torch.no_grad()
def test_the_ot_reads_the_question_and_the_sentences_of_the_nodes_and_no_more():
    model, prompt = scrambled_pointer_model(max_position_embeddings=512), torch.tensor([sentences(1000)])
    found = model.search(prompt, utility_threshold=99)
    found.positions[0, 1:] = 502

    states = model.model(prompt, search_output=found).last_hidden_state[0]

    is_read = [0, *(1 + (states[1:] != states[:-1]).any(dim=1).nonzero()[:, 0]).tolist()]
    assert is_read == [*range(16), *range(500, 505), *range(984, 1000)]


def test_the_limits_are_named():
    model, long = scrambled_pointer_model(), torch.tensor([sentences(200)])

    with pytest.raises(ValueError, match="1048577 tokens and the answer needs 1, but a pointer search takes at most"):
        model.generate(torch.ones(1, 2**20 + 1, dtype=torch.long))
    with pytest.raises(ValueError, match="the answer needs 49, but there is room for 48"):
        model.generate(long, max_new_tokens=49)
    with pytest.raises(ValueError, match="Row 0 has 200 tokens, and its prompt is labelled too"):
        model(long, labels=long, prompt_length=190)
    assert model.generate(long, max_new_tokens=48).shape == (1, 248)
    assert model.generate(long).shape == (1, 220)


def test_a_classifier_takes_long_texts(pairs):
    model = SearchTransformerForSequenceClassification(scrambled_pointer_model(num_labels=3).config).eval()

    together = model(**prompt_batch([prompt for prompt, _ in pairs]), labels=torch.arange(5) % 3).logits

    torch.testing.assert_close(together, torch.cat([model(torch.tensor([ids])).logits for ids, _ in pairs]), **CLOSE)


def test_the_shipped_model_finds_and_cites_three_facts_among_a_thousand():
    rng, needed = random.Random(0), ["Tom is a terpus.", "Every terpus is a brimpus.", "Every brimpus is a lempus."]
    names = [f"{first}{second}mpus" for first in ("ka", "di", "fo", "mu", "ze") for second in "bcdfghjklmnprstvz"]
    facts = [*needed, "Davis is a rorpus.", "Every rorpus is a scrompus."]
    facts += ["Every {} is a {}.".format(*rng.sample(names, 2)) for _ in range(1000)]
    rng.shuffle(facts)
    rows = [{"prompt": " ".join([*facts, "Is Tom a scrompus or lempus?"])}]

    (answer,) = generate_answers(*shipped("prosqa"), rows, explain=True)

    assert (answer.text, list(answer.explanation)) == ("Tom is a lempus.", needed)


def test_a_latent_trace_of_too_many_nodes_is_refused():
    with pytest.raises(ValueError, match="`max_nodes` is 4096, but a latent search is traced up to 2048"):
        trace_search(*shipped("chains"), "v1 is v2. v1?", max_nodes=4096)


@pytest.mark.parametrize(
    ("lengths", "groups"),
    [
        ([150, 250, 200] * 40, [list(range(120))]),
        ([30] * 50 + [2000] + [30] * 50, [[50], [*range(50), *range(51, 101)]]),
        ([100_000] * 3 + [10], [[0, 1], [2], [3]]),
    ],
)
def test_only_rows_of_very_different_lengths_or_too_many_tokens_are_parted(lengths, groups):
    assert grouping.like_lengths(lengths) == groups


@each_action_space
@pytest.mark.parametrize("options", [{}, {"num_beams": 2, "num_return_sequences": 2}, "given nodes"], ids=str)
def test_rows_that_are_answered_apart_get_the_same_answers(action_space, options, monkeypatch):
    model = scrambled(action_space, eos_token_id=[2, 3, 4, 5, 6], pad_token_id=2)
    prompts = prompt_batch([sentences(length) for length in (4, 50, 3, 20, 5)])
    options = {"search_output": model.search(**prompts)} if options == "given nodes" else options
    together, widths = model.generate(**prompts, max_new_tokens=6, **options), []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, __: widths.append(tuple(ids[0].shape)))

    monkeypatch.setattr(grouping, "_CALL_COST", 10)

    assert model.generate(**prompts, max_new_tokens=6, **options).equal(together)
    assert {shape for shape in widths if shape[1] > 1} == {(1, 50), (1, 20), (3, 5)}


def test_a_function_that_is_told_of_rows_keeps_the_batch_whole(monkeypatch):
    monkeypatch.setattr(grouping, "_CALL_COST", 0)
    prompts = prompt_batch([sentences(4), sentences(50)])

    output = scrambled("latent").generate(
        **prompts, max_new_tokens=1, prefix_allowed_tokens_fn=lambda row, _: [row + 1]
    )

    assert output[:, -1].tolist() == [1, 2]


def test_answers_keep_the_order_of_rows_that_were_parted(monkeypatch):
    model, tokenizer = shipped("prosqa")
    filler = "Every lorpus is a gerpus. "
    rows = [
        {"prompt": f"{filler * count}{name} is a terpus. Rex is a yimpus. Is {name} a yimpus or terpus?"}
        for name, count in (("Tom", 1), ("Bob", 30), ("Eva", 0), ("Max", 9))
    ]
    together = list(generate_answers(model, tokenizer, rows))

    monkeypatch.setattr(grouping, "_CALL_COST", 0)

    assert list(generate_answers(model, tokenizer, rows)) == together
    assert [answer.text[:3] for answer in together] == ["Tom", "Bob", "Eva", "Max"]


@torch.no_grad()
def test_an_aside_of_unknown_words_takes_no_time_between_two_facts_and_is_like_no_word():
    model, tokenizer = shipped("english")
    aside = " Quantum flux modulates zirconium lattices sporadically."

    def read(between):
        text = f"Al went to the office.{between} Al has the zorb. Where is Al?"
        ids = tokenizer(text, return_tensors="pt").input_ids
        memory = model.model.searcher.plant(model.model.embed_tokens(ids), ids >= 0, ids)[1]
        lateness, likeness = memory.keys[0, model.config.node_width], memory.keys[0, model.config.node_width + 1 :]
        return lateness[~memory.places.is_aside[0]], likeness[:, memory.places.is_aside[0]]

    (alone, _), (lateness, likeness) = read(""), read(aside * 5)

    torch.testing.assert_close(lateness, alone, atol=1e-2, rtol=0)
    assert likeness.shape[1] == 35 and not likeness.any()
