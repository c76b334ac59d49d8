import copy
import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from backbones import perturb_trainable, save_backbone, tiny_backbone
from helpers import VOCAB, gradients, pair_batch, prompt_batch, random_pairs, scrambled_model
from reference import Reference
from search_transformer import SearchTransformerForCausalLM, build_tokenizer

convert = SearchTransformerForCausalLM.from_backbone
SMALL = {"hidden_size": 8, "num_attention_heads": 2, "max_nodes": 4}


def sources(kind):
    return {
        "fresh": SMALL,
        "backbone": {"expansion_source": "backbone", "transition_source": "backbone", "max_nodes": 4},
        "encoder": {"encoder": tiny_backbone("bert", vocab_size=50), "max_nodes": 4},
        "mixed": {"encoder": tiny_backbone("bert", hidden_size=12), "expansion_source": "backbone", "max_nodes": 4},
    }[kind]


@pytest.mark.parametrize("kind", ["fresh", "backbone", "encoder", "mixed"])
@pytest.mark.parametrize("family", ["llama", "qwen3", "gpt2"])
def test_a_converted_model_predicts_as_its_backbone_and_reloads_once_trained(family, kind, tmp_path):
    backbone, ids = tiny_backbone(family), torch.randint(1, 20, (3, 9))
    model, original = convert(backbone, **sources(kind)), copy.deepcopy(backbone)

    output, expected = model(ids, labels=ids), backbone(ids, labels=ids)
    torch.testing.assert_close(output.logits, expected.logits, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(output.lm_loss, expected.loss)
    assert (output.search_output.num_nodes == 4).all()
    assert model.generate(ids, max_new_tokens=3).equal(backbone.generate(ids, max_new_tokens=3))

    perturb_trainable(model).save_pretrained(tmp_path)
    reloaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(reloaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(reloaded(ids).logits, model(ids).logits)
    assert (reloaded.lm_head.weight is reloaded.model.embed_tokens.weight) == (family != "llama")
    torch.testing.assert_close(backbone.state_dict(), original.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("family", ["gpt_neox", "mistral", "qwen2"])
def test_the_other_decoder_families_convert(family):
    backbone = tiny_backbone(
        family, **({"num_attention_heads": 2} if family == "gpt_neox" else {"num_key_value_heads": 2})
    )
    ids = torch.randint(1, 20, (2, 7))

    model = convert(backbone, **sources("backbone"))

    torch.testing.assert_close(model(ids).logits, backbone(ids).logits, atol=1e-5, rtol=1e-4)


def test_et_and_tt_are_copies_of_their_sources_first_layers():
    backbone, encoder = tiny_backbone(), tiny_backbone("bert", vocab_size=50)

    model = convert(backbone, encoder=encoder, expansion_source="backbone", expansion_config={"num_hidden_layers": 2})

    et, tt = model.model.searcher.expansion.stack, model.model.searcher.transition.stack
    torch.testing.assert_close(et.blocks.layers.state_dict(), backbone.model.layers[:2].state_dict())
    torch.testing.assert_close(tt.blocks.encoder.layer.state_dict(), encoder.encoder.layer[:1].state_dict())
    assert len({weight.data_ptr() for weight in model.parameters()}) == len(list(model.parameters()))
    # The widths are equal, but the encoder has a vocabulary of its own.
    assert [type(stack.input_projection).__name__ for stack in (et, tt)] == ["Identity", "Linear"]


def test_a_trained_mixture_equals_the_reference():
    model = perturb_trainable(convert(tiny_backbone("qwen3"), **sources("mixed")))
    (prompt, answer), reference = random_pairs()[0], Reference(model)

    logits = model(**pair_batch([(prompt, answer)])).logits[0]

    expected = reference.output(prompt, reference.search(prompt, 2, 4).nodes, answer)[0]
    torch.testing.assert_close(logits, expected, atol=2e-4, rtol=2e-3)


def test_the_shut_gates_get_a_gradient_and_once_ajar_pass_one_to_the_search():
    model, batch = convert(tiny_backbone(), **SMALL).train(), pair_batch(random_pairs())
    action, gate = "model.searcher.expansion.action.weight", "model.searcher.bridge.gate.weight"

    first = gradients(model, model(**batch).lm_loss)
    model.get_parameter(gate).data -= first[gate]

    assert first[gate].all()
    assert not first[action].any()
    assert gradients(model, model(**batch).lm_loss)[action].any()


def test_a_trained_search_makes_the_same_nodes_on_a_backbone_with_another_vocabulary(tmp_path):
    words, prompt = build_tokenizer(["a b c d, e"], min_rows=1), "b d, a e c"
    small = scrambled_model(vocab_size=len(words), prompt_end_token_id=None, utility_threshold=2.6)
    small.save_pretrained(tmp_path / "search")
    words.save_pretrained(tmp_path / "search")
    other = build_tokenizer(["z z z e e d c, b a y"], min_rows=1)

    model = convert(save_backbone(tmp_path / "backbone", tokenizer=other), search_from=tmp_path / "search")

    assert words(prompt).input_ids != other(prompt).input_ids
    found, expected = (
        model.search(**other(prompt, return_tensors="pt")),
        small.search(**words(prompt, return_tensors="pt")),
    )
    torch.testing.assert_close(found.nodes, expected.nodes, atol=1e-3, rtol=1e-3)
    with pytest.raises(ValueError, match="`hidden_size` shapes a new search"):
        convert(tmp_path / "backbone", search_from=tmp_path / "search", hidden_size=8)


def test_a_saved_config_names_no_local_path(tmp_path):
    convert(save_backbone(tmp_path / "private" / "base"), **SMALL).save_pretrained(tmp_path / "model")

    text = (tmp_path / "model" / "config.json").read_text()
    assert json.loads(text)["backbone_name"] == "base"
    assert "private" not in text


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "t5"}, "it is a 't5' model"),
        ({"model_type": "mamba"}, "it is a 'mamba' model"),
        ({"model_type": "bert"}, "it is a 'bert' model"),
        ({"model_type": "llama", "quantization_config": {"quant_method": "gptq", "bits": 4}}, "it is quantised"),
        ({"model_type": "search_transformer"}, "it is already a Search Transformer"),
    ],
)
def test_a_backbone_that_cannot_work_is_refused_by_name_before_its_weights_are_read(config, cause, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))

    with pytest.raises(ValueError, match=f"{tmp_path.name} cannot be the backbone: {cause}"):
        convert(tmp_path)


def test_a_backbone_with_no_head_is_refused(tmp_path):
    tiny_backbone().model.save_pretrained(tmp_path)

    with pytest.raises(ValueError, match=r"lacks weights, such as lm_head\.weight"):
        convert(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"expansion_source": "encoder"}, "name an `encoder`"),
        ({"expansion_source": "backbone", "num_hidden_layers": 4}, "the backbone has 3"),
        ({"expansion_source": "backbone", "transition_source": "backbone", "hidden_size": 8}, "both pretrained"),
        ({"expansion_source": "backbone", "node_size": 8}, "Leave `node_size` out"),
        ({"vocab_size": 9}, "the backbone's own"),
        ({"max_node": 9}, "Did you mean `max_nodes`"),
        ({"dtype": torch.bfloat16}, "Cast the model"),
    ],
)
def test_settings_that_cannot_apply_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        convert(tiny_backbone(), **settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("distilbert/distilgpt2", {"encoder": "sentence-transformers/all-MiniLM-L6-v2"}),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", {"expansion_source": "backbone", "transition_source": "backbone"}),
    ],
)
@torch.no_grad()
def test_real_backbones_keep_their_perplexity_and_their_answers(name, settings):
    tokenizer, backbone = (
        AutoTokenizer.from_pretrained(name),
        AutoModelForCausalLM.from_pretrained(name, dtype="float32"),
    )
    text = "The keeper climbed the stairs at dusk, lit the lamp, and wrote the day's weather in a small brown book."
    ids = tokenizer(text, return_tensors="pt").input_ids

    model = convert(name, max_nodes=4, **settings)

    assert model(ids, labels=ids).lm_loss.exp().item() == pytest.approx(
        backbone(ids, labels=ids).loss.exp().item(), rel=1e-3
    )
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": "Name a colour."}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt").input_ids
    inputs = {**prompt_batch(ids.tolist()), "max_new_tokens": 5}
    assert model.generate(**inputs).equal(backbone.generate(**inputs))


def test_added_tokens_are_drawn_as_the_backbone_would_draw_them():
    model = SearchTransformerForCausalLM.from_backbone(tiny_backbone(initializer_range=0.02), hidden_size=16)
    layers = model.get_input_embeddings, model.get_output_embeddings
    before = [layer().weight.clone() for layer in layers]

    model.resize_token_embeddings(VOCAB + 200, mean_resizing=False)

    for layer, old in zip(layers, before, strict=True):
        assert layer().weight[:VOCAB].equal(old)
        assert layer().weight[VOCAB:].std().item() == pytest.approx(0.02, rel=0.1)
