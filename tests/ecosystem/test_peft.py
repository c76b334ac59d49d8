"""peft as it is used with any other model: no `lora_config`, and adapters that load by their name."""

import json
import shutil

import pytest
import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig, pipeline

from backbones import perturb_trainable, save_backbone, tiny_backbone
from helpers import each_action_space, lookup_rows, scramble_pointers, scrambled
from search_transformer import (
    DataCollatorForSearch,
    SearchTrainer,
    SearchTrainingArguments,
    SearchTransformerForCausalLM,
    build_tokenizer,
)
from search_transformer_cli import main

convert = SearchTransformerForCausalLM.from_backbone
SMALL = {"hidden_size": 8, "num_attention_heads": 2, "max_nodes": 4}
PROMPT, IDS = "where is room3 ?", torch.tensor([[5, 6, 7, 8, 9]])


def adapted(model, **settings):
    return get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", **settings))


@torch.no_grad()
def logits(model):
    return model(input_ids=IDS, prompt_length=3).logits


def base_model(kind, folder):
    if kind == "converted":
        return convert(save_backbone(folder), **SMALL)
    if kind == "converted pointer":
        model = convert(save_backbone(folder), action_space="pointer", **SMALL)
        return scramble_pointers(model, model.model.searcher.parameters())
    if kind == "converted and saved":
        perturb_trainable(convert(save_backbone(folder / "backbone"), **SMALL)).save_pretrained(folder)
    tokenizer = build_tokenizer(lookup_rows(), min_rows=1)
    tokenizer.save_pretrained(folder)
    if kind in ("latent", "pointer"):
        ids = {"eos_token_id": tokenizer.eos_token_id, "prompt_end_token_id": None}
        scrambled(kind, tokenizer, vocab_size=len(tokenizer), **ids).save_pretrained(folder)
    return AutoModelForCausalLM.from_pretrained(folder)


@pytest.mark.parametrize("targets", [None, "all-linear", ["q_proj", "dense"]], ids=str)
@pytest.mark.parametrize("kind", ["converted", "converted pointer", "converted and saved", "latent", "pointer"])
def test_a_plain_config_trains_the_search_and_its_adapter_holds_all_that_changed(kind, targets, tmp_path):
    model = perturb_trainable(adapted(base_model(kind, tmp_path / "base"), target_modules=targets))

    model.train()(input_ids=IDS, labels=torch.tensor([[-100, -100, -100, 8, 9]])).loss.backward()
    model.save_pretrained(tmp_path / "adapter")

    learning = [name for name, weight in model.named_parameters() if weight.grad is not None]
    learning = {part for name in learning if "searcher" in name for part in name.split(".")}
    assert {"expansion", "transition"} <= learning
    for loader in (AutoModelForCausalLM, AutoPeftModelForCausalLM):
        torch.testing.assert_close(logits(loader.from_pretrained(tmp_path / "adapter")), logits(model.eval()))


@pytest.mark.parametrize("kind", ["converted", "converted pointer", "pointer"])
def test_a_moved_adapter_answers_in_a_pipeline_and_on_the_command_line(kind, tmp_path, capsys):
    model = perturb_trainable(adapted(base_model(kind, tmp_path / "base"))).eval()
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "base")
    inputs = tokenizer(PROMPT, return_tensors="pt")
    new = model.generate(**inputs, max_new_tokens=3)[0, inputs.input_ids.shape[1] :]
    model.save_pretrained(tmp_path / "saved")
    name = str(shutil.move(tmp_path / "saved", tmp_path / "moved"))

    piped = pipeline("text-generation", name)(PROMPT, max_new_tokens=3, do_sample=False, return_tensors=True)
    assert main(["generate", "--model_name_or_path", name, "--prompt", PROMPT, "--max_new_tokens", "3"]) == 0

    assert piped[0]["generated_token_ids"][-len(new) :] == new.tolist()
    expected = tokenizer.decode(new).removesuffix(tokenizer.eos_token).strip()
    assert json.loads(capsys.readouterr().out)["completion"] == expected


def test_the_command_line_names_the_way_out_for_an_adapter_of_a_backbone_alone(tmp_path, capsys):
    adapted(AutoModelForCausalLM.from_pretrained(save_backbone(tmp_path / "base"))).save_pretrained(tmp_path / "lora")

    assert main(["generate", "--model_name_or_path", str(tmp_path / "lora"), "--prompt", PROMPT]) == 1
    assert "an adapter of a llama model. Merge it" in capsys.readouterr().err


def test_an_adapter_restores_an_encoder_added_tokens_and_settings_and_merges_into_a_whole_model(tmp_path):
    tiny_backbone("bert").save_pretrained(tmp_path / "encoder")
    model = convert(save_backbone(tmp_path / "backbone"), encoder=tmp_path / "encoder", expansion_source="backbone")
    model.resize_token_embeddings(model.config.vocab_size + 2, mean_resizing=False)
    model.generation_config.max_nodes = 2
    model = perturb_trainable(adapted(model)).eval()
    model.save_pretrained(tmp_path / "adapter")

    AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter").merge_and_unload().save_pretrained(
        tmp_path / "whole"
    )

    whole = AutoModelForCausalLM.from_pretrained(tmp_path / "whole")
    torch.testing.assert_close(logits(whole), logits(model), atol=1e-4, rtol=1e-3)
    assert whole.search(IDS).num_nodes.item() == 2


@pytest.mark.parametrize("is_trainable", [False, True])
def test_a_saved_adapter_that_left_the_search_alone_loads_as_it_is(is_trainable, tmp_path):
    model = perturb_trainable(adapted(base_model("converted and saved", tmp_path), exclude_modules=".*searcher.*"))
    model.active_peft_config.exclude_modules, model.active_peft_config.target_modules = None, {"q_proj", "v_proj"}
    model.save_pretrained(tmp_path / "adapter")

    base = AutoModelForCausalLM.from_pretrained(tmp_path)
    loaded = PeftModel.from_pretrained(base, tmp_path / "adapter", is_trainable=is_trainable)

    assert loaded.active_peft_config.modules_to_save is None
    torch.testing.assert_close(logits(loaded.eval()), logits(model.eval()))


def test_an_adapter_that_is_saved_for_an_upload_says_how_to_name_its_base(tmp_path, monkeypatch, warnings_log):
    model = adapted(base_model("converted", tmp_path / "base"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    model.save_pretrained(tmp_path / "tmp123")
    model.active_peft_config.base_model_name_or_path = "me/mine"
    model.save_pretrained(tmp_path / "tmp456")

    assert warnings_log.text.count("this folder is temporary") == 1
    assert LoraConfig.from_pretrained(tmp_path / "tmp456").base_model_name_or_path == "me/mine"


def test_an_adapter_that_is_saved_beside_a_whole_model_changes_none_of_its_files(tmp_path):
    model = adapted(base_model("converted", tmp_path))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    model.save_pretrained(tmp_path)

    assert {path: path.read_bytes() for path in before} == before


def test_a_whole_model_is_not_trained_into_an_adapters_folder(tmp_path):
    adapted(base_model("converted", tmp_path / "base")).save_pretrained(tmp_path / "run")
    args, tokenizer = (
        SearchTrainingArguments(tmp_path / "run", overwrite_output_dir=True),
        build_tokenizer(PROMPT, min_rows=1),
    )

    with pytest.raises(FileExistsError, match="would be loaded together"):
        SearchTrainer(scrambled("latent"), args, processing_class=tokenizer)


@each_action_space
def test_a_model_without_adapters_has_no_peft_config(action_space):
    assert not hasattr(scrambled(action_space), "peft_config")


@each_action_space
@pytest.mark.parametrize(
    ("family", "bits"), [("llama", "load_in_4bit"), ("llama", "load_in_8bit"), ("olmo2", "load_in_4bit")]
)
def test_a_quantised_backbone_trains_with_lora_and_its_run_loads(action_space, family, bits, tmp_path):
    tokenizer, quantised = build_tokenizer(lookup_rows(), min_rows=1), BitsAndBytesConfig(**{bits: True})
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    tiny_backbone(family, **sizes).save_pretrained(tmp_path / "backbone")
    backbone = AutoModelForCausalLM.from_pretrained(tmp_path / "backbone", quantization_config=quantised)
    model = convert(tmp_path / "backbone", quantization_config=quantised, action_space=action_space, **SMALL)
    if action_space == "pointer":
        model.read_vocabulary(tokenizer)
    converted = logits(model)
    if action_space == "pointer":
        # Three steps would give it no say.
        scramble_pointers(model, model.model.searcher.parameters(), tokenizer)
    before = logits(model)
    args = SearchTrainingArguments(tmp_path / "run", max_steps=3, warmup_steps=0, disable_tqdm=True)

    model = adapted(model)
    SearchTrainer(model, args, train_dataset=lookup_rows(), processing_class=tokenizer).train()

    # bitsandbytes rounds each layer's inputs too.
    torch.testing.assert_close(converted, backbone(IDS).logits, atol=0.05, rtol=0)
    assert not torch.allclose(before, logits(model.eval()), atol=0.1)
    assert all(weight.any() for name, weight in model.named_parameters() if "lora_B" in name)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "run")
    assert type(loaded.model.output.blocks.layers[0].mlp.up_proj).__module__.startswith("bitsandbytes")
    torch.testing.assert_close(logits(loaded), logits(model), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("kind", ["converted pointer", "pointer"])
def test_an_adapter_that_was_trained_with_shared_facts_needs_them_and_answers_from_them(kind, tmp_path):
    table = [{"room": f"room{number}", "floor": f"floor{number % 2}"} for number in range(6)]
    model = perturb_trainable(adapted(base_model(kind, tmp_path / "base")))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "base")
    model.read_vocabulary(tokenizer)
    model.load_facts(table)
    batch = DataCollatorForSearch(tokenizer)([{"prompt": PROMPT, "answers": ["floor1"]}])

    model.train()(**batch).loss.backward()
    model.save_pretrained(tmp_path / "adapter")

    trained = model.eval()(**batch)
    for loader in (AutoModelForCausalLM, AutoPeftModelForCausalLM):
        loaded = loader.from_pretrained(tmp_path / "adapter")
        with pytest.raises(ValueError, match="trained with shared facts, and has none"):
            loaded(**batch)
        loaded.load_facts(table)
        torch.testing.assert_close(loaded(**batch).logits, trained.logits)
        loaded.load_facts(table[:3])
        assert loaded(**batch).loss != trained.loss
