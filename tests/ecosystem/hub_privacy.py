"""Tests that `test_hub.py` runs in a process of its own, where HF_ENDPOINT names the stand-in Hub."""

import os
import shlex
from pathlib import Path

import pytest
import torch
from huggingface_hub import HfApi, ModelCard
from huggingface_hub.cli.hf import app as hf_command
from peft import get_peft_model
from transformers import AutoModelForCausalLM

from backbones import save_backbone, tiny_backbone
from helpers import lookup_rows, scrambled_model
from search_transformer import (
    SearchTrainer,
    SearchTrainingArguments,
    SearchTransformerForCausalLM,
    build_tokenizer,
    lora_config,
)

assert os.environ["HF_ENDPOINT"].startswith("http://127.0.0.1:")
READER = "hf_dummy_reader"
api, tokenizer = HfApi(), build_tokenizer(lookup_rows(), min_rows=1)


def new_model():
    return scrambled_model(vocab_size=len(tokenizer), prompt_end_token_id=None)


def new_trainer(folder, model=None, **arguments):
    args = SearchTrainingArguments(str(folder), max_steps=2, **arguments)
    return SearchTrainer(model or new_model(), args, None, lookup_rows(), lookup_rows(), tokenizer)


def read(repo, name="README.md"):
    return Path(api.hf_hub_download(repo, name)).read_bytes()


def failed_push(trainer, **options):
    with pytest.raises(OSError, match="Nothing is lost") as caught:
        trainer.push_to_hub(**options)
    return shlex.split(str(caught.value).split("run: hf ")[1])


def test_loading_arguments_reach_every_source_and_are_not_saved(tmp_path):
    reader = HfApi(token=READER)
    save_backbone(tmp_path / "backbone" / "inner")
    tiny_backbone("bert").save_pretrained(tmp_path / "encoder")
    for part in (new_model(), tokenizer):
        part.save_pretrained(tmp_path / "search")
    for name, revision in {"backbone": "v2", "encoder": "main", "search": "main"}.items():
        reader.create_repo(f"user/gated-{name}")
        reader.create_branch(f"user/gated-{name}", branch=revision)
        reader.upload_folder(repo_id=f"user/gated-{name}", folder_path=tmp_path / name, revision=revision)
    options = {"token": READER, "revision": "v2", "subfolder": "inner", "cache_dir": tmp_path / "my-cache"}

    for source in ({"encoder": "user/gated-encoder"}, {"search_from": "user/gated-search"}):
        model = SearchTransformerForCausalLM.from_backbone("user/gated-backbone", **source, **options)
        model.save_pretrained(tmp_path / "model")
        for value in (READER, "my-cache", '"v2"'):
            assert not [path for path in (tmp_path / "model").iterdir() if value.encode() in path.read_bytes()]
    assert len(list((tmp_path / "my-cache").glob("models--*"))) == 3


def test_a_run_uploads_neither_its_token_nor_a_local_path(tmp_path):
    new_model().save_pretrained(tmp_path / "base")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    options = {"push_to_hub": True, "hub_model_id": "user/gated-run", "hub_token": READER}

    new_trainer(tmp_path / "run", get_peft_model(model, lora_config(model)), **options).train()

    folder = Path(HfApi(token=READER).snapshot_download("user/gated-run"))
    files = {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert {"model.safetensors", "adapter_config.json"} < files.keys()
    assert [name for name, data in files.items() if READER.encode() in data or bytes(tmp_path) in data] == []


@pytest.mark.parametrize("strategy", ["every_save", "checkpoint", "all_checkpoints"])
def test_uploads_during_training_hold_no_local_path(strategy, tmp_path):
    repo = f"user/during-{strategy}"
    best = {"eval_strategy": "steps", "eval_steps": 1, "load_best_model_at_end": True, "hub_always_push": True}

    new_trainer(tmp_path, push_to_hub=True, hub_model_id=repo, hub_strategy=strategy, save_steps=1, **best).train()

    names = api.list_repo_files(repo)
    folders = {"every_save": [], "checkpoint": ["last-checkpoint"], "all_checkpoints": ["checkpoint-1", "checkpoint-2"]}
    assert sorted(name.split("/")[0] for name in names if name.endswith("optimizer.pt")) == folders[strategy]
    assert [name for name in names if bytes(tmp_path) in read(repo, name)] == []


@pytest.mark.parametrize("given_to", ["arguments", "call"])
def test_the_retry_command_stays_private_and_on_its_branch(given_to, tmp_path):
    repo = f"user/flaky-{given_to}"
    arguments = {"hub_private_repo": True, "hub_revision": "draft"} if given_to == "arguments" else {}
    trainer = new_trainer(tmp_path, hub_model_id=repo, hub_token="hf_dummy_writer", **arguments)

    command = failed_push(trainer, **({} if arguments else {"private": True, "revision": "draft"}))
    hf_command(command, standalone_mode=False)

    assert "--private" in command
    assert "hf_dummy_writer" not in " ".join(command)
    assert api.list_repo_files(repo) == []
    assert {"model.safetensors", "README.md"} < set(api.list_repo_files(repo, revision="draft"))


def test_saving_with_a_push_keeps_the_branch_and_the_privacy(tmp_path):
    new_model().save_pretrained(tmp_path, push_to_hub=True, repo_id="user/branch", revision="draft", private=True)

    assert api.model_info("user/branch").private
    assert api.list_repo_files("user/branch") == []
    assert "model.safetensors" in api.list_repo_files("user/branch", revision="draft")


def test_a_private_upload_to_a_public_repository_is_refused(tmp_path):
    api.create_repo("user/public")

    with pytest.raises(ValueError, match="exists and is public"):
        new_model().push_to_hub("user/public", private=True)
    with pytest.raises(ValueError, match="exists and is public"):
        new_trainer(tmp_path, push_to_hub=True, hub_model_id="user/public", hub_private_repo=True)
    assert api.list_repo_files("user/public") == []


@pytest.mark.parametrize("strategy", ["end", "every_save"])
def test_a_card_is_rewritten_until_it_is_edited(strategy, tmp_path):
    repo = f"user/card-{strategy}"
    options = {"push_to_hub": True, "hub_model_id": repo, "hub_strategy": strategy, "save_steps": 1}
    trainer = new_trainer(tmp_path, **options)
    trainer.train()
    tokenizer.push_to_hub(repo)
    trainer.push_to_hub(license="mit")
    assert b"license: mit" in read(repo)
    edited = read(repo) + b"My own notes."
    api.upload_file(path_or_fileobj=edited, path_in_repo="README.md", repo_id=repo)

    trainer.push_to_hub()
    trainer.model.push_to_hub(repo)
    new_trainer(tmp_path, overwrite_output_dir=True, **options).train()

    assert read(repo) == edited


def test_a_card_that_cannot_be_read_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    trainer = new_trainer(tmp_path, hub_model_id="user/busy-trainer")
    trainer.create_model_card()

    with pytest.raises(OSError, match="The upload to user/busy-model failed"):
        new_model().push_to_hub("user/busy-model")
    hf_command(failed_push(trainer), standalone_mode=False)


def test_a_cards_data_stays_with_the_weights_that_it_describes(tmp_path):
    trainer = new_trainer(tmp_path / "run", hub_model_id="user/first")
    trainer.train()
    trainer.evaluate()
    trainer.push_to_hub(license="mit", dataset_tags=["user/rows"])
    model = AutoModelForCausalLM.from_pretrained("user/first")

    model.push_to_hub("user/second")
    new_trainer(tmp_path / "again", model, hub_model_id="user/third").push_to_hub()
    new_model().push_to_hub("user/first")

    for repo in ("user/second", "user/third"):
        card = ModelCard(read(repo).decode())
        assert (card.data.license, card.data.datasets) == ("mit", ["user/rows"])
        assert "training steps: 2" in card.text
        assert "eval_exact_match" in card.text
    assert AutoModelForCausalLM.from_pretrained("user/first").training_summary is None


def test_a_push_saves_the_weights_once(tmp_path, monkeypatch):
    trainer, saves = new_trainer(tmp_path, hub_model_id="user/once"), []
    save = trainer.model.save_pretrained
    monkeypatch.setattr(trainer.model, "save_pretrained", lambda *args, **kwargs: saves.append(save(*args, **kwargs)))

    trainer.push_to_hub(blocking=False).result()

    assert len(saves) == 1
    torch.testing.assert_close(
        AutoModelForCausalLM.from_pretrained("user/once").state_dict(), trainer.model.state_dict()
    )
