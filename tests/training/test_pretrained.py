"""Training a converted model: adapters, frozen parts and the two learning rates."""

import json

import pytest
import torch
from peft import (
    LoraConfig,
    PeftModel,
    PrefixTuningConfig,
    PromptTuningConfig,
    get_peft_model,
    get_peft_model_state_dict,
)
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

from backbones import perturb_trainable, save_backbone, tiny_backbone
from helpers import lookup_rows, pair_batch, random_pairs, scrambled_model, write_jsonl
from search_transformer import SearchTrainer, SearchTrainingArguments, SearchTransformerForCausalLM, lora_config
from search_transformer_cli import main

convert = SearchTransformerForCausalLM.from_backbone
SMALL = {"hidden_size": 8, "num_attention_heads": 2, "max_nodes": 4}


def new_trainer(model, backbone, output_dir, callbacks=None, **arguments):
    defaults = {"max_steps": 4, "save_steps": 2, "warmup_steps": 0, "per_device_train_batch_size": 4}
    args = SearchTrainingArguments(str(output_dir), disable_tqdm=True, **{**defaults, **arguments})
    tokenizer = AutoTokenizer.from_pretrained(backbone)
    return SearchTrainer(model, args, train_dataset=lookup_rows(), processing_class=tokenizer, callbacks=callbacks)


@pytest.fixture
def backbone(tmp_path):
    return save_backbone(tmp_path / "backbone")


def test_lora_goes_on_the_pretrained_blocks_and_everything_new_is_trained_in_full():
    model = convert(tiny_backbone(), expansion_source="backbone", **SMALL)
    new = {name for name, _ in model.named_parameters() if "searcher" in name and "expansion.stack.blocks" not in name}

    get_peft_model(model, lora_config(model))

    trained = {name for name, weight in model.named_parameters() if weight.requires_grad}
    adapted = {name.split(".blocks.")[0] for name in trained if "lora_" in name}
    assert adapted == {"model.output", "model.searcher.expansion.stack"}
    assert {name.replace(".modules_to_save.default", "") for name in trained if "lora_" not in name} == new


@pytest.mark.parametrize("family", ["llama", "gpt2", "from scratch"])
def test_an_adapter_saves_reloads_and_merges_with_equal_logits(family, tmp_path):
    source = scrambled_model() if family == "from scratch" else tiny_backbone(family)
    source.save_pretrained(tmp_path / "base")

    def base():
        path = tmp_path / "base"
        return AutoModelForCausalLM.from_pretrained(path) if family == "from scratch" else convert(path, **SMALL)

    batch, model = pair_batch(random_pairs()), base()
    before = model(**batch).logits
    model = perturb_trainable(get_peft_model(model, lora_config(model, r=2))).eval()
    expected = model(**batch).logits
    model.save_pretrained(tmp_path / "adapter")

    reloaded = PeftModel.from_pretrained(base(), tmp_path / "adapter")
    assert not torch.allclose(before, expected, atol=1e-2)
    torch.testing.assert_close(get_peft_model_state_dict(reloaded), get_peft_model_state_dict(model), atol=0, rtol=0)
    torch.testing.assert_close(reloaded(**batch).logits, expected)
    generated = reloaded.generate(batch["input_ids"][:1], max_new_tokens=3)
    reloaded.merge_and_unload().save_pretrained(tmp_path / "merged")
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    torch.testing.assert_close(merged(**batch).logits, expected, atol=1e-4, rtol=1e-3)
    assert merged.generate(batch["input_ids"][:1], max_new_tokens=3).equal(generated)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize(("layers", "expected"), [(0, {"0"}), ([1, 2], {"1", "2"})])
def test_lora_goes_on_the_chosen_layers_alone(family, layers, expected):
    model = convert(tiny_backbone(family), **SMALL)

    get_peft_model(model, lora_config(model, layers_to_transform=layers))

    assert {name.split(".")[4] for name, _ in model.named_parameters() if "lora_" in name} == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layers_to_transform": [3]}, r"layer 3, but the layers are \[0, 1, 2\]"),
        ({"layers_to_transform": [0], "layers_pattern": "h"}, "layers_pattern"),
        ({"modules_to_save": ["lm_haed"]}, "no module is named 'lm_haed'"),
        ({"exclude_modules": ["q_prog"]}, "no module is named 'q_prog'"),
        ({"lora_alpha": float("nan")}, "`lora_alpha` must be a finite"),
        ({"lora_dropout": -0.1}, "`lora_dropout` must be a finite"),
        ({"layer_replication": [(0, 2), (1, 3)]}, "`layer_replication` cannot be used"),
        ({"alora_invocation_tokens": [3]}, "`alora_invocation_tokens` cannot be used"),
    ],
)
def test_lora_settings_that_cannot_work_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        lora_config(convert(tiny_backbone(), **SMALL), **settings)


@pytest.mark.parametrize("family", ["llama", "qwen3"], ids=["untied", "tied"])
def test_tokens_added_under_lora_are_learned_and_the_old_ones_stay(family, tmp_path):
    def resized():
        model = convert(backbone, **SMALL)
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        return model

    backbone = save_backbone(tmp_path / "backbone", family)
    tokenizer = AutoTokenizer.from_pretrained(backbone)
    tokenizer.add_tokens(["<yes>", "<no>"])
    rows = [{"prompt": "where is", "completion": "<yes>"}, {"prompt": "is where", "completion": "<no>"}]
    model = resized()
    before = {name: model.get_parameter(name).clone() for name in ("model.embed_tokens.weight", "lm_head.weight")}
    args = SearchTrainingArguments(tmp_path / "run", max_steps=30, warmup_steps=0, pretrained_learning_rate=0.03)

    SearchTrainer(get_peft_model(model, lora_config(model)), args, None, rows, None, tokenizer).train()

    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "run")
    for name, old in before.items():
        assert (merged.get_parameter(name) != old).any(dim=1).tolist() == [False] * (len(old) - 2) + [True] * 2
    ids = tokenizer([row["prompt"] for row in rows], return_tensors="pt").input_ids
    assert merged.generate(ids, max_new_tokens=1)[:, -1].tolist() == [len(tokenizer) - 2, len(tokenizer) - 1]
    adapted = PeftModel.from_pretrained(resized(), tmp_path / "run" / "adapter")
    torch.testing.assert_close(adapted(ids).logits, merged(ids).logits, atol=1e-4, rtol=1e-3)


def test_adapters_that_would_leave_the_search_dead_are_refused():
    model = get_peft_model(convert(tiny_backbone(), **SMALL), LoraConfig(exclude_modules=".*searcher.*"))

    with pytest.raises(ValueError, match="lora_config"):
        model.train()(**pair_batch(random_pairs()))


@pytest.mark.parametrize("method", [PromptTuningConfig, PrefixTuningConfig])
def test_prompt_learning_is_refused(method, backbone, tmp_path):
    with pytest.raises(ValueError, match="Prompt learning"):
        model = get_peft_model(convert(backbone, **SMALL), method(task_type="CAUSAL_LM", num_virtual_tokens=2))
        new_trainer(model, backbone, tmp_path / "run")


@pytest.mark.parametrize("part", ["expansion", "transition", "output"])
def test_a_frozen_part_keeps_its_weights_while_the_others_learn(part, backbone, tmp_path):
    model = convert(backbone, **SMALL)
    before = {name: weight.clone() for name, weight in model.named_parameters()}

    new_trainer(model, backbone, tmp_path / "run", freeze=[part]).train()

    changed = [name for name, weight in model.named_parameters() if not weight.cpu().equal(before[name])]
    parts = {name.split(".")[2] if "searcher" in name else "output" for name in changed}
    assert parts & {"expansion", "transition", "output"} == {"expansion", "transition", "output"} - {part}


def test_with_et_and_tt_frozen_the_search_stays_as_it_is(backbone, tmp_path):
    model, ids = convert(backbone, **SMALL), torch.tensor([[5, 6, 7]])
    before = model.search(ids).nodes

    new_trainer(model, backbone, tmp_path / "run", freeze=["expansion", "transition", "output"]).train()

    assert model.model.searcher.bridge.gate.weight.any()
    torch.testing.assert_close(model.cpu().eval().search(ids).nodes, before)


@pytest.mark.parametrize("use_muon", [True, False])
def test_pretrained_weights_move_at_their_own_rate(use_muon, backbone, tmp_path):
    model = convert(backbone, **SMALL)
    before = model.model.output.blocks.layers[0].mlp.up_proj.weight.clone()
    options = {"max_steps": 1, "decay_ratio": 0, "weight_decay": 0, "use_muon": use_muon}

    new_trainer(model, backbone, tmp_path / "run", **options).train()

    # Adam's first step is as large as its rate.
    step = (model.model.output.blocks.layers[0].mlp.up_proj.weight.cpu() - before).abs().max()
    assert step.item() == pytest.approx(5e-5, rel=0.01)
    assert model.model.searcher.bridge.gate.weight.abs().max() > 5e-3


def test_an_adapters_run_resumes_to_the_same_weights_and_leaves_a_whole_model(backbone, tmp_path):
    class Pause(TrainerCallback):
        def on_save(self, args, state, control, **_):
            control.should_training_stop = True

    def train(folder, callbacks=None):
        torch.manual_seed(0)
        model = convert(backbone, **SMALL)
        new_trainer(get_peft_model(model, lora_config(model)), backbone, tmp_path / folder, callbacks).train()
        return AutoModelForCausalLM.from_pretrained(tmp_path / folder).state_dict()

    paused = train("resumed", [Pause()])
    unbroken = train("unbroken")

    assert not paused["model.searcher.bridge.gate.weight"].equal(unbroken["model.searcher.bridge.gate.weight"])
    torch.testing.assert_close(train("resumed"), unbroken, atol=0, rtol=0)


def test_the_command_converts_a_backbone_and_trains_an_adapter(backbone, tmp_path, capsys):
    rows, run = write_jsonl(tmp_path / "rows.jsonl", lookup_rows()), tmp_path / "run"
    flags = ["--use_peft", "--lora_r", "2", "--lora_target_modules", "q_proj", "--hidden_size", "8", "--max_steps", "3"]
    flags += ["--num_attention_heads", "2", "--train_file", rows, "--validation_file", rows, "--output_dir", str(run)]

    assert main(["train", "--model_name_or_path", backbone, "--action_space", "latent", *flags]) == 0

    assert "eval_exact_match" in json.loads(capsys.readouterr().out)
    ids, merged = torch.tensor([[5, 6, 7]]), AutoModelForCausalLM.from_pretrained(run)
    adapted = PeftModel.from_pretrained(convert(backbone, hidden_size=8, num_attention_heads=2), run / "adapter")
    assert adapted.active_peft_config.r == 2
    torch.testing.assert_close(adapted(ids).logits, merged(ids).logits, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--use_peft"], "needs a pretrained model"),
        (["--lora_r", "4"], "without --use_peft"),
        (["--pretrained_learning_rate", "1e-4"], "no backbone"),
        (["--expansion_source", "backbone"], "where a pretrained model is converted"),
        (["--freeze", "decoder"], "`freeze` must be one of"),
    ],
)
def test_flags_for_a_backbone_raise_without_one(flags, message, tmp_path, capsys):
    assert main(["train", "--task", "chains", "--output_dir", str(tmp_path), *flags]) == 1
    assert message in capsys.readouterr().err


def test_an_adapter_on_the_token_mixing_is_used_and_can_be_merged():
    model, ids = scrambled_model(), torch.tensor([[3, 4, 5, 6, 7, 8, 9]])
    before = model(ids, logits_to_keep=1).logits

    adapted = get_peft_model(model, LoraConfig(target_modules=["taps"], init_lora_weights=False))
    after = adapted(ids, logits_to_keep=1).logits

    assert not torch.allclose(before, after, atol=1e-3)
    torch.testing.assert_close(adapted.merge_and_unload()(ids, logits_to_keep=1).logits, after)
