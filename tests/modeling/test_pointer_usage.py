"""What works for the latent search works for a pointer search, or raises."""

import pytest
import torch
from peft import get_peft_model
from transformers import AutoModel, AutoModelForCausalLM
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from backbones import save_backbone
from helpers import (
    MARKER,
    STOP,
    VOCAB,
    pair_batch,
    random_pairs,
    scrambled_model,
    scrambled_pointer_model,
    tiny_config,
    toy_tokenizer,
)
from search_transformer import SearchTransformerConfig, SearchTransformerForCausalLM, build_tokenizer, lora_config

IDS = torch.tensor([[3, 4, STOP, 5, 3, STOP, 6, 3, STOP, 7, 4, STOP, 4, 5]])


def test_pointer_defaults_fill_in_only_what_is_not_given_and_survive_saving(tmp_path):
    config = SearchTransformerConfig(action_space="pointer", nodes_per_step=16, utility_threshold=2.0)
    config.save_pretrained(tmp_path)

    loaded = SearchTransformerConfig.from_pretrained(tmp_path)

    latent, pointer = SearchTransformerConfig(), SearchTransformerConfig(action_space="pointer")
    changed = {name for name, value in pointer.to_dict().items() if loaded.to_dict()[name] != value}
    assert changed == {"nodes_per_step", "utility_threshold"} and loaded.nodes_per_step == 16
    assert loaded.train_max_nodes != latent.train_max_nodes and not latent.has_pointers


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"child_penalty": 5.0}, "no use for `child_penalty`"),
        ({"num_codes": 2}, "no use for `num_codes`"),
        ({"max_children": 2}, "no use for `max_children`"),
        ({"preset": "paper"}, "no use for"),
        ({"search_strategy": "best_first"}, "cannot follow the 'best_first' strategy"),
        ({"train_node_selection": "hard_gumbel"}, "straight-through"),
        ({"token_mixing_width": 0}, "token_mixing_width"),
        ({"nodes_per_step": 0}, "`nodes_per_step` must be an integer"),
        ({"search_share": 0.5}, "belonged to an earlier pointer search"),
        ({"joins": "always"}, "belonged to an earlier pointer search"),
        ({"node_gradient_clip": 0.25}, "no use for `node_gradient_clip`"),
        ({"link_length": 0}, "`link_length` must be an integer"),
        ({"num_attention_heads": 1}, "2 attention heads or more"),
        ({"check_answers": True, "output_reads_prompt": False}, "Set `output_reads_prompt`"),
        ({"action_space": "latent", "nodes_per_step": 1, "check_answers": True}, "no use for `check_answers`"),
        ({"action_space": "latent", "nodes_per_step": 1, "fact_length": 9}, "no use for `fact_length`"),
        ({"action_space": "latent", "nodes_per_step": 2}, "one node a step"),
        ({"action_space": "latent", "nodes_per_step": 1, "output_mixing_width": 2}, "no use for `output_mixing_width`"),
    ],
    ids=str,
)
def test_a_setting_that_cannot_work_raises(settings, message):
    with pytest.raises(ValueError, match=message):
        tiny_config(**{"action_space": "pointer", **settings})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.generate(IDS, num_votes=3), "already follows many paths"),
        (lambda model: model.search(IDS, search_strategy="random"), "cannot follow"),
        (lambda model: model.compile_search(), "cannot be compiled"),
        (lambda model: model(IDS, search_output=scrambled_model().search(IDS)), "from a pointer search"),
        (lambda model: model.search(IDS, node_selection="sample", gumbel_noise=torch.zeros(1, 9, 1)), "at least"),
    ],
)
def test_a_call_that_cannot_work_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call(scrambled_pointer_model())


def test_a_trained_pointer_search_cannot_be_moved_to_a_backbone(tmp_path):
    backbone = save_backbone(tmp_path / "backbone", "gpt2")
    scrambled_pointer_model().save_pretrained(tmp_path / "search")

    with pytest.raises(ValueError, match="pointer search"):
        SearchTransformerForCausalLM.from_backbone(backbone, search_from=tmp_path / "search")


@torch.no_grad()
def test_the_auto_classes_and_the_saved_code_load_it(tmp_path):
    model = scrambled_pointer_model()
    model.generation_config.nodes_per_step = 2
    model.save_pretrained(tmp_path)

    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)

    torch.testing.assert_close(loaded(IDS).logits, model(IDS).logits)
    assert loaded.search(IDS).steps[0].bincount().max() == 2
    assert AutoModel.from_pretrained(tmp_path)(IDS).search_output.positions.equal(model.model.search(IDS).positions)
    own_code = get_class_from_dynamic_module(loaded.config.auto_map["AutoModelForCausalLM"], str(tmp_path))
    remote = own_code.from_pretrained(tmp_path)
    assert type(remote) is not SearchTransformerForCausalLM
    assert remote.generate(IDS, max_new_tokens=3).equal(model.generate(IDS, max_new_tokens=3))


@pytest.mark.parametrize("max_nodes", [1, 12])
def test_every_weight_of_a_new_model_gets_a_gradient_as_ddp_needs(max_nodes):
    model = SearchTransformerForCausalLM(tiny_config(action_space="pointer"))
    model.read_vocabulary(toy_tokenizer())

    model(**pair_batch(random_pairs()), max_nodes=max_nodes).loss.backward()

    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []


@pytest.mark.parametrize("how", ["autocast", "bfloat16", "float16", "checkpointing", "plain text"])
def test_training_gives_finite_gradients(how):
    model, batch = scrambled_pointer_model().train(), pair_batch([(IDS[0].tolist(), [3, 7]), *random_pairs()])
    if how.endswith("float16"):
        model.to(getattr(torch, how))
    elif how == "checkpointing":
        model.activation_checkpointing_enable()
    elif how == "plain text":
        batch = {"input_ids": IDS, "labels": IDS, "prompt_length": 12}

    with torch.autocast("cpu", enabled=how == "autocast"):
        loss = model(**batch).loss
    loss.backward()

    assert model.model.searcher.expansion.send.weight.grad.any()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@torch.no_grad()
def test_a_token_that_is_added_can_be_copied(tmp_path):
    model = scrambled_pointer_model()
    model.resize_token_embeddings(VOCAB + 2)
    model.read_vocabulary(toy_tokenizer(VOCAB + 2))
    model.save_pretrained(tmp_path)
    model.model.searcher.reader.copy.register_forward_hook(lambda *hooked: hooked[2] * 0 + 20)

    probs = model(torch.tensor([[VOCAB + 1, MARKER]]), logits_to_keep=1).logits[0, 0].exp()

    assert probs[VOCAB + 1] > 0.5
    assert not AutoModel.from_pretrained(tmp_path).searcher.reading.words.weight[VOCAB:].any()


def test_read_vocabulary_refuses_a_latent_search_and_a_tokenizer_that_is_too_large():
    tokenizer = build_tokenizer([" ".join(f"word{number}" for number in range(VOCAB))], min_rows=1)

    for model, message in {scrambled_model(): "matches no words", scrambled_pointer_model(): "own tokenizer"}.items():
        with pytest.raises(ValueError, match=message):
            model.read_vocabulary(tokenizer)


def test_freezing_et_and_tt_fixes_the_tree_and_adapters_train_it():
    frozen = scrambled_pointer_model(output_mixing_width=3).freeze("expansion", "transition", "output").train()
    assert not any(weight.requires_grad for weight in frozen.parameters())

    model = scrambled_pointer_model(output_mixing_width=3)
    adapted = get_peft_model(model, lora_config(model)).train()
    adapted(**pair_batch([(IDS[0].tolist(), [3, 7])])).loss.backward()

    trained = {name for name, weight in adapted.named_parameters() if weight.grad is not None and weight.grad.any()}
    assert all(any(part in name for name in trained) for part in ("send", "reading", "offsets", "reader", "lora_B"))
