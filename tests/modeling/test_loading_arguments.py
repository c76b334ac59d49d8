"""Loading arguments reach the loader, and no file or message. `ecosystem/hub_privacy.py` has the Hub's part."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GPTNeoXConfig

from backbones import save_backbone, tiny_backbone
from helpers import lookup_rows, scrambled_model, tiny_config
from search_transformer import SearchTrainer, SearchTrainingArguments, SearchTransformerForCausalLM

convert = SearchTransformerForCausalLM.from_backbone
SMALL = {"hidden_size": 8, "num_attention_heads": 2, "max_nodes": 2}
SECRET = "hf_dummy_secret"
STORED = {"token": SECRET, "use_auth_token": SECRET, "hf_token": SECRET, "cache_dir": f"/{SECRET}"}
STORED |= {"proxies": {"https": f"http://me:{SECRET}@127.0.0.1"}, "device_map": "auto", "load_in_4bit": True}


@pytest.fixture
def backbone(tmp_path):
    return save_backbone(tmp_path / "backbone")


def files_with_secret(folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def edit_json(path, edit):
    values = json.loads(path.read_text())
    edit(values)
    path.write_text(json.dumps(values))


def test_from_backbone_obeys_loading_arguments_and_saves_none(backbone, tmp_path):
    options = {"token": SECRET, "cache_dir": tmp_path / SECRET, "local_files_only": True, "load_in_4bit": False}

    model = convert(tmp_path, subfolder="backbone", dtype=torch.bfloat16, **options, **SMALL)
    model.save_pretrained(tmp_path / "model")

    assert model.dtype == torch.bfloat16
    assert not files_with_secret(tmp_path / "model")
    assert not {*options, "subfolder"} & model.config.to_dict().keys()


def test_from_backbone_obeys_a_device_map(backbone, tmp_path):
    places = {"model.embed_tokens": "cpu", "model.searcher": "cpu", "model.output": "disk", "lm_head": "cpu"}
    ids = torch.tensor([[5, 6, 7]])

    mapped = convert(backbone, device_map=places, offload_folder=tmp_path / "disk", **SMALL)

    assert all(weight.is_meta for weight in mapped.model.output.parameters())
    expected = AutoModelForCausalLM.from_pretrained(backbone)(ids).logits
    torch.testing.assert_close(mapped(ids).logits, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda name: convert(name, load_in_4bit=True), "no longer reads `load_in_4bit`"),
        (lambda name: convert(name, quantization_config={"quant_method": "gptq"}), "it is quantised with gptq"),
        (lambda name: convert(name, use_auth_token=SECRET), "Pass it as `token`"),
        (lambda name: convert(name, torch_dtype=torch.bfloat16), "Pass it as `dtype`"),
        (lambda name: convert(name, password=SECRET), "no setting `password`"),
        (lambda name: convert(name, text_config={"token": SECRET}), "`text_config.token` is not a setting"),
        (lambda name: convert(name, expansion_config={"token": SECRET}), "no setting `expansion_config.token`"),
        (lambda name: convert(name, expansion_config={"colour": SECRET}), "no setting `expansion_config.colour`"),
        (lambda _: convert(tiny_backbone(), token=SECRET), "`token` has no effect"),
        (lambda _: convert(tiny_backbone(), revision="v2"), "`revision` has no effect"),
        (lambda _: tiny_config(token=SECRET), "go to `from_backbone`"),
        (lambda _: tiny_config(text_config={"token": SECRET}), "no setting `text_config.token`"),
    ],
)
def test_an_argument_that_nothing_reads_raises_without_its_value(call, message, backbone):
    with pytest.raises(ValueError, match=message) as caught:
        call(backbone)
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize("loader", [AutoModelForCausalLM, SearchTransformerForCausalLM])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"load_in_4bit": True}, "no longer reads `load_in_4bit`"),
        ({"use_auth_token": SECRET}, "use_auth_token"),
        ({"text_config": {"token": SECRET}}, "no setting `text_config.token`"),
    ],
)
def test_from_pretrained_refuses_them_too(loader, options, message, tmp_path):
    scrambled_model().save_pretrained(tmp_path)

    with pytest.raises((ValueError, TypeError), match=message):
        loader.from_pretrained(tmp_path, **options)


def test_a_token_in_a_given_config_or_backbone_is_left_behind(warnings_log):
    stack, backbone = GPTNeoXConfig(token=SECRET), tiny_backbone(token=SECRET)
    backbone.generation_config.token = SECRET

    model = convert(backbone, **SMALL)

    assert SECRET not in f"{tiny_config(expansion_config=stack)} {model.config} {model.generation_config}"
    assert "loading arguments (token)" in warnings_log.text
    assert stack.token == backbone.config.token == SECRET


def test_a_released_checkpoint_with_a_token_opens_warns_and_never_passes_it_on(backbone, tmp_path, warnings_log):
    convert(backbone, **SMALL).save_pretrained(tmp_path / "old")
    edit_json(tmp_path / "old" / "config.json", lambda values: values.update(STORED, my_note="kept"))
    edit_json(tmp_path / "old" / "config.json", lambda values: values["expansion_config"].update(token=SECRET))
    edit_json(tmp_path / "old" / "generation_config.json", lambda values: values.update(use_auth_token=SECRET))
    args = SearchTrainingArguments(str(tmp_path / "run"), max_steps=1, hub_token=SECRET)

    model = AutoModelForCausalLM.from_pretrained(tmp_path / "old")
    shown = f"{model.config} {model.config.to_dict()} {model.generation_config}"
    SearchTrainer(model, args, None, lookup_rows(), None, AutoTokenizer.from_pretrained(backbone)).train()

    assert ", ".join(sorted(STORED)) in warnings_log.text
    assert SECRET not in shown + warnings_log.text
    assert not files_with_secret(tmp_path / "run")
    assert torch.load(tmp_path / "run" / "training_args.bin", weights_only=False).hub_token is None
    assert (args.hub_token, model.config.my_note) == (SECRET, "kept")


def test_a_backbone_whose_folder_is_gone_is_still_known_by_its_last_part(backbone):
    loaded = AutoModelForCausalLM.from_pretrained(backbone)
    shutil.rmtree(backbone)

    assert convert(loaded, **SMALL).config.backbone_name == "backbone"
