"""Nothing in `output_dir` is lost, and the advice after a stop works."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
from transformers import EarlyStoppingCallback, Trainer

from search_transformer import build_tokenizer
from search_transformer.configuration.checks import MAX_NODES
from search_transformer.training import run_directory
from tiny_runs import ROWS, AfterStep, interrupt, new_model, new_trainer, run_until, weights

WATCHING = {"eval_rows": ROWS, "eval_strategy": "steps", "eval_steps": 2, "metric_for_best_model": "loss"}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def checkpoints(folder):
    return {path.name.removeprefix("checkpoint-") for path in folder.glob("checkpoint-*")}


def save_a_model(folder):
    new_model(build_tokenizer(ROWS, min_rows=1)).save_pretrained(folder)
    return contents(folder)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"overwrite_output_dir": True}, {"save_total_limit": 1, "load_best_model_at_end": True, **WATCHING}],
    ids=["rotation", "overwrite", "best_only"],
)
def test_the_users_folders_are_neither_removed_nor_counted(tmp_path, arguments):
    run_until(3, tmp_path, **arguments)
    shutil.copytree(tmp_path / "checkpoint-2", tmp_path / "checkpoint-500")
    for name in ("1", "1000", "best"):
        save_a_model(tmp_path / f"checkpoint-{name}")
    theirs = {name: contents(tmp_path / f"checkpoint-{name}") for name in ("1", "500", "1000", "best")}

    new_trainer(tmp_path, **arguments).train()

    assert {name: contents(tmp_path / f"checkpoint-{name}") for name in theirs} == theirs
    assert checkpoints(tmp_path) - theirs.keys() == ({"8"} if "save_total_limit" in arguments else {"6", "8"})


def test_a_checkpoint_whose_folder_is_taken_is_saved_a_step_later(tmp_path, warnings_log):
    before = save_a_model(tmp_path / "checkpoint-4")

    new_trainer(tmp_path, save_total_limit=None).train()

    assert contents(tmp_path / "checkpoint-4") == before
    assert checkpoints(tmp_path) == {"2", "4", "5", "6", "8"}
    assert "checkpoint-4 is taken" in warnings_log.text


def test_the_users_model_is_never_taken_for_the_best_one(tmp_path):
    save_a_model(tmp_path / "checkpoint-2")

    with pytest.raises(FileExistsError, match="checkpoint-2, which is taken"):
        new_trainer(tmp_path, load_best_model_at_end=True, **WATCHING).train()


def test_a_model_is_not_replaced_because_a_folder_beside_it_is_named_like_a_checkpoint(tmp_path):
    save_a_model(tmp_path)
    save_a_model(tmp_path / "checkpoint-1000")

    with pytest.raises(FileExistsError, match="already holds"):
        new_trainer(tmp_path).train()


def test_its_own_torn_save_is_removed(tmp_path, monkeypatch):
    run_until(3, tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_save_rng_state", lambda *_: interrupt(None))
        new_trainer(tmp_path).train()
    assert checkpoints(tmp_path) == {"2", "4"}

    run_until(3, tmp_path)

    assert checkpoints(tmp_path) == {"2"}


def test_a_run_with_fewer_recorded_settings_and_an_unmarked_torn_save_resumes(tmp_path):
    """That is what version 0.1.0 leaves."""
    new_trainer(tmp_path / "whole").train()
    run_until(5, tmp_path / "old")
    (tmp_path / "old" / "checkpoint-4" / "trainer_state.json").unlink()
    path = tmp_path / "old" / "checkpoint-2" / "trainer_state.json"
    state = json.loads(path.read_text())
    state["stateful_callbacks"]["RunState"]["settings"] = {"seed": 42}
    path.write_text(json.dumps(state))

    new_trainer(tmp_path / "old", callbacks=[AfterStep(1, interrupt)]).train()

    torch.testing.assert_close(weights(tmp_path / "old"), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_a_run_from_before_action_spaces_resumes_and_does_not_pass_on_a_token_in_its_settings(tmp_path):
    run_until(3, tmp_path)
    path = tmp_path / "checkpoint-2" / "trainer_state.json"
    state = json.loads(path.read_text())
    settings = state["stateful_callbacks"]["RunState"]["settings"]
    del settings["action_space"]
    settings["token"] = "hf_secret"
    path.write_text(json.dumps(state))

    new_trainer(tmp_path, callbacks=[AfterStep(1, interrupt)], save_strategy="no").train()

    assert "hf_secret" not in (tmp_path / "trainer_state.json").read_text()


def test_a_curriculum_sets_no_budget_where_the_model_has_none(tmp_path):
    unlimited = {"task": "chains", "task_size": 1, "model_settings": {"train_max_nodes": MAX_NODES, "max_nodes": 3}}
    run_until(3, tmp_path, **unlimited)

    assert json.loads((tmp_path / "checkpoint-2" / "config.json").read_text())["train_max_nodes"] == MAX_NODES
    with pytest.raises(ValueError, match="use of a node budget"):
        new_trainer(tmp_path, **{**unlimited, "model_settings": {"max_nodes": 3}}).train()


def test_resuming_from_elsewhere_does_not_rotate_another_runs_checkpoints_away(tmp_path):
    run_until(3, tmp_path / "mine")
    run_until(3, tmp_path / "other", learning_rate=0.1)

    with pytest.raises(ValueError, match=r"other.checkpoint-2 belongs to a run with other settings"):
        new_trainer(tmp_path / "other").train(str(tmp_path / "mine" / "checkpoint-2"))


def test_harmless_settings_may_change_and_a_token_is_not_recorded(tmp_path):
    run_until(3, tmp_path, hub_token="hf_secret")
    assert "hf_secret" not in (tmp_path / "checkpoint-2" / "trainer_state.json").read_text()
    harmless = {"max_steps": 4, "logging_steps": 1, "save_total_limit": 5, "per_device_eval_batch_size": 2}

    assert new_trainer(tmp_path, callbacks=[AfterStep(1, interrupt)], **harmless).train().global_step == 4


def test_a_second_run_in_the_folder_is_refused_and_harms_nothing(tmp_path):
    second = new_trainer(tmp_path, overwrite_output_dir=True)

    def start_the_second(_):
        before = contents(tmp_path)
        with pytest.raises(FileExistsError, match="Another run is training"):
            second.train()
        assert contents(tmp_path) == before

    assert new_trainer(tmp_path, callbacks=[AfterStep(3, start_the_second)]).train().global_step == 8


@pytest.mark.slow
def test_a_killed_process_leaves_the_folder_free(tmp_path):
    code = (
        "import pathlib, sys; from search_transformer.training.run_directory import lock;"
        "held = lock(pathlib.Path(sys.argv[1])); print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        with pytest.raises(FileExistsError, match="Another run is training"):
            new_trainer(tmp_path).train()
        other.kill()

    assert [path.name[0] for path in tmp_path.iterdir()] == ["_"]
    assert new_trainer(tmp_path).train().global_step == 8


@pytest.mark.parametrize(
    ("step", "arguments", "advice"),
    [
        (3, {}, "Start the run again. It resumes from"),
        (3, {"overwrite_output_dir": True}, "again without `overwrite_output_dir`. It resumes from"),
        (1, {"overwrite_output_dir": True}, "no checkpoint to resume from. Start the run again."),
        (3, {"save_only_model": True}, "no checkpoint to resume from. Start the run again with `overwrite_output_dir`"),
    ],
)
def test_the_advice_after_an_interruption_fits_the_folder(tmp_path, step, arguments, advice):
    assert advice in run_until(step, tmp_path, **arguments)


@pytest.mark.parametrize("ending", ["steps", "time", "early"])
def test_a_kill_just_before_the_results_adds_no_step(tmp_path, monkeypatch, ending):
    clock = iter(range(0, 10_000, 15))
    monkeypatch.setattr("search_transformer.training.run_state.process_time", lambda: next(clock))

    def train():
        callbacks = [EarlyStoppingCallback(early_stopping_threshold=100.0)] if ending == "early" else []
        arguments = {"steps": {"max_steps": 4}, "time": {"max_cpu_minutes": 1}, "early": WATCHING}[ending]
        return new_trainer(tmp_path, callbacks=callbacks, **arguments).train()

    train()
    before = {name: weight.clone() for name, weight in weights(tmp_path).items()}
    (tmp_path / run_directory.RESULTS_NAME).unlink()

    assert "train_loss" not in train().metrics
    assert json.loads((tmp_path / run_directory.RESULTS_NAME).read_text())["train_steps"] == 4
    torch.testing.assert_close(weights(tmp_path), before, rtol=0, atol=0)
