"""What the release fd6d41e saved of its pointer search still opens, and answers as it did then."""

import hashlib
import json
import lzma
import shutil
from importlib.resources import files
from pathlib import Path

import pytest
import torch
import transformers
from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from transformers import AttentionInterface, AutoModel, AutoModelForCausalLM, AutoTokenizer, pipeline

from backbones import perturb_trainable, save_backbone
from helpers import scrambled_pointer_model, write_jsonl
from search_transformer import SearchTransformerConfig, SearchTransformerForCausalLM
from search_transformer.baselines import BaselineForCausalLM
from search_transformer.configuration.legacy import legacy_class
from search_transformer.evaluation import generate_answers
from search_transformer_cli import main

CHECKPOINTS = Path(__file__).parent / "checkpoints"
SAVED = {"model": "prosqa_format_1", "adapter": "prosqa_format_1_adapter"}
EXPECTED = json.loads((CHECKPOINTS / SAVED["model"] / "expected.json").read_text())
ROWS = EXPECTED["rows"]


@pytest.fixture(autouse=True)
def _beside_the_checkpoints(tmp_path, monkeypatch):
    """The adapter names its base by a relative path."""
    for name in SAVED.values():
        shutil.copytree(CHECKPOINTS / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    # peft would look such a path up on the Hub.
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@torch.no_grad()
def assert_answers_as_saved(model, kind):
    tokenizer, expected = AutoTokenizer.from_pretrained(SAVED["model"]), EXPECTED[kind]
    answers = list(generate_answers(model, tokenizer, ROWS))
    logits = model(**tokenizer(ROWS[0]["prompt"], return_tensors="pt"), logits_to_keep=1).logits[0, 0, :24]
    assert [(each.text, each.num_nodes) for each in answers] == list(
        zip(expected["answers"], expected["num_nodes"], strict=True)
    )
    assert logits.tolist() == pytest.approx(expected["logits"], abs=5e-3)


def test_the_kept_code_is_that_of_the_release():
    code = lzma.decompress(files("search_transformer.configuration").joinpath("legacy_pointer.py.xz").read_bytes())

    assert hashlib.sha256(code).hexdigest().startswith("af00dac758c5")


@pytest.mark.parametrize("kind", SAVED)
@pytest.mark.parametrize("loader", [AutoModelForCausalLM, SearchTransformerForCausalLM])
def test_a_model_and_its_adapter_load_and_answer_as_they_did(kind, loader):
    assert_answers_as_saved(loader.from_pretrained(SAVED[kind]), kind)


def test_peft_loads_the_adapter():
    assert_answers_as_saved(AutoPeftModelForCausalLM.from_pretrained(SAVED["adapter"]), "adapter")


def test_it_is_saved_again_with_its_own_code():
    AutoModelForCausalLM.from_pretrained(SAVED["model"]).save_pretrained("again")

    code = Path("again", "modeling_search_transformer.py").read_bytes()
    assert hashlib.sha256(code).hexdigest().startswith("af00dac758c5")
    assert_answers_as_saved(AutoModelForCausalLM.from_pretrained("again"), "model")
    assert AutoModel.from_pretrained("again").search(torch.tensor([[5, 6, 5]])).positions is not None


@pytest.mark.parametrize("kind", SAVED)
def test_a_pipeline_and_the_commands_give_its_answers(kind, capsys):
    flags = ["--model_name_or_path", SAVED[kind], "--test_file", write_jsonl(Path("rows.jsonl"), ROWS)]

    answer = pipeline("text-generation", SAVED[kind], tokenizer=SAVED["model"])(ROWS[0]["prompt"])[0]["generated_text"]
    assert main(["generate", *flags]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert main(["evaluate", *flags, "--sweeps", "false"]) == 0

    assert answer == f"{ROWS[0]['prompt']} {EXPECTED[kind]['answers'][0]}"
    assert [line["completion"] for line in lines] == EXPECTED[kind]["answers"]
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1


@torch.no_grad()
def test_the_adapter_of_a_converted_backbone_loads():
    backbone, ids = save_backbone(Path("backbone").resolve(), "gpt2"), torch.tensor([[3, 4, 5, 3]])
    model = legacy_class(SearchTransformerForCausalLM).from_backbone(backbone, action_space="pointer", hidden_size=16)
    adapted = perturb_trainable(
        get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=2, fan_in_fan_out=True))
    ).eval()
    adapted.save_pretrained("converted")

    for loader in (AutoModelForCausalLM, SearchTransformerForCausalLM):
        loaded = loader.from_pretrained("converted")
        torch.testing.assert_close(loaded(ids, logits_to_keep=1).logits, adapted(ids, logits_to_keep=1).logits)


@torch.no_grad()
def test_loading_one_changes_nothing_for_new_models():
    model, ids = scrambled_pointer_model(), torch.tensor([[3, 4, 11, 4, 2, 12]])
    model.save_pretrained("new")

    old = AutoModelForCausalLM.from_pretrained(SAVED["model"])

    loaded = AutoModelForCausalLM.from_pretrained("new")
    assert type(loaded) is SearchTransformerForCausalLM is not type(old)
    assert type(transformers.AutoConfig.for_model("search_transformer")) is SearchTransformerConfig
    # Another test may have loaded a new model's own copy of the code, which registers the same function again.
    assert AttentionInterface()["search_transformer"].__module__ != type(old).__module__
    assert getattr(transformers, "SearchTransformerForCausalLM", None) is not type(old)
    torch.testing.assert_close(loaded(ids, logits_to_keep=1).logits, model(ids, logits_to_keep=1).logits)


@pytest.mark.parametrize(
    "command", ["generate --explain --prompt Who?", "view --prompt Who?", "train --output_dir more"]
)
def test_what_needs_todays_search_says_so(command, capsys):
    rows = ["--train_file", write_jsonl(Path("rows.jsonl"), ROWS), "--validation_fraction", "0"] * ("train" in command)

    assert main([*command.split(), *rows, "--model_name_or_path", SAVED["model"]]) == 1

    assert "Train a new model on the same rows" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [[], ["--overwrite_output_dir"]], ids=str)
def test_train_leaves_an_unfinished_run_of_that_search_alone_and_says_how_to_finish_it(flags, capsys):
    checkpoint = shutil.copytree(CHECKPOINTS.parents[1] / "cli" / "released_run", "run") / Path("checkpoint-2")
    state = json.loads((checkpoint / "trainer_state.json").read_text())
    state["stateful_callbacks"]["RunState"]["settings"]["action_space"] = "pointer"
    (checkpoint / "trainer_state.json").write_text(json.dumps(state))
    before = {path: path.read_bytes() for path in checkpoint.iterdir()}

    assert main(["train", "--train_file", write_jsonl(Path("rows.jsonl"), ROWS), "--output_dir", "run", *flags]) == 1

    assert "install the release that began it, fd6d41e" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path("run").glob("*/*")} == before


@torch.no_grad()
def test_a_baseline_with_word_devices_gives_the_logits_that_it_gave():
    folder = CHECKPOINTS / "format_1_word_devices"
    expected = {name: torch.tensor(each) for name, each in json.loads((folder / "expected.json").read_text()).items()}

    output = BaselineForCausalLM.from_pretrained(folder)(
        expected["input_ids"], prompt_length=expected["input_ids"].shape[1] - 1
    )

    torch.testing.assert_close(output.logits[0, -2:], expected["logits"], atol=1e-3, rtol=0)
