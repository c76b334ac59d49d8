"""`patience_steps`: validation ends the run, and the best weights are kept."""

import shutil
from pathlib import Path

import pytest
import torch

from search_transformer import SearchTrainingArguments
from search_transformer.training.convergence import Convergence
from tiny_runs import ROWS, AfterStep, new_trainer, run_until, weights

# Learning the training rows makes these less and less likely.
CONTRARY = [{**row, "completion": ROWS[0]["prompt"]} for row in ROWS]
PATIENT = {"max_steps": -1, "patience_steps": 4, "eval_rows": CONTRARY, "save_steps": 3, "warmup_steps": 1}


def last_step(checks, patience=300):
    convergence = Convergence()
    for convergence.step, (accuracy, loss, level) in zip(range(100, 10_000, 100), checks, strict=False):
        convergence.record({"eval_accuracy": accuracy, "eval_loss": loss}, level, patience)
    return convergence.last_step


def test_a_higher_accuracy_a_clearly_lower_loss_or_a_new_level_puts_the_end_off():
    flat = [(0.5, 1.0, 1)] * 3

    assert last_step(flat) is None
    assert last_step([*flat, (0.5, 0.99, 1), (0.9, 0.1, 1)]) == 400 + 200
    for progress in [(0.51, 1.0, 1), (0.4, 0.9, 1), (0.1, 2.0, 2)]:
        assert last_step([*flat, *[progress] * 3]) is None
        assert last_step([*flat, *[progress] * 4]) == 700 + 200
    assert last_step([(count / 10, 1.0, 1) for count in range(1, 11)]) == 1000 + 500


def test_the_run_ends_after_a_decay_with_the_best_weights_and_resumes_to_the_same_end(tmp_path):
    trainer = new_trainer(tmp_path / "whole", **PATIENT, logging_steps=1, save_total_limit=1)

    steps = trainer.train().global_step

    history = trainer.state.log_history
    losses = {logs["step"]: logs["eval_loss"] for logs in history if "eval_loss" in logs}
    rates = [logs["learning_rate"] for logs in history if "learning_rate" in logs]
    assert list(losses) == [*range(4, steps + 1, 4)]
    assert min(losses, key=losses.get) == trainer.state.best_global_step < steps
    assert trainer.evaluate()["eval_loss"] == pytest.approx(min(losses.values()))
    assert rates[-1] < rates[-2] < rates[-4] == max(rates)
    assert (tmp_path / "whole" / "train_results.json").exists()

    run_until(steps - 1, tmp_path / "broken", **PATIENT)
    resumed = new_trainer(tmp_path / "broken", **PATIENT)
    assert resumed.train().global_step == steps
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), atol=0, rtol=0)
    assert resumed.evaluate()["eval_loss"] == pytest.approx(min(losses.values()))


@pytest.mark.parametrize(
    "given",
    [{"lr_scheduler_type": "linear"}, {"save_strategy": "no"}, {"warmup_steps": 0.1}, {"metric_for_best_model": "x"}],
    ids=str,
)
def test_an_argument_that_patience_cannot_work_with_raises(given):
    with pytest.raises(ValueError, match=f"leave `{min(given)}` out"):
        SearchTrainingArguments(patience_steps=5, **given)


def test_patience_needs_validation_rows(tmp_path):
    with pytest.raises(ValueError, match="needs one set of validation rows"):
        new_trainer(tmp_path, patience_steps=5)


def interrupted_in_its_final_scoring(folder):
    """Returns the best weights, which are not the last, and their checkpoint's name."""
    trainer = new_trainer(folder, **PATIENT)
    assert trainer.train().global_step > trainer.state.best_global_step
    (folder / "train_results.json").unlink()
    return weights(folder), f"checkpoint-{trainer.state.best_global_step}"


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree], ids=["moved", "copied"])
def test_a_run_in_another_place_keeps_its_own_best_weights(tmp_path, carry):
    best, name = interrupted_in_its_final_scoring(tmp_path / "first")
    carry(tmp_path / "first", tmp_path / "second")

    trainer = new_trainer(tmp_path / "second", **PATIENT, save_total_limit=1)
    trainer.train()

    torch.testing.assert_close(weights(tmp_path / "second"), best, atol=0, rtol=0)
    assert Path(trainer.state.best_model_checkpoint) == (tmp_path / "second" / name).resolve()
    assert (tmp_path / "second" / name).is_dir()


def test_a_run_whose_best_checkpoint_is_gone_does_not_replace_its_model(tmp_path):
    best, name = interrupted_in_its_final_scoring(tmp_path)
    shutil.rmtree(tmp_path / name)

    with pytest.raises(FileNotFoundError, match=f"{name}, which is gone"):
        new_trainer(tmp_path, **PATIENT).train()

    torch.testing.assert_close(weights(tmp_path), best, atol=0, rtol=0)


@pytest.mark.parametrize(
    "rule",
    [PATIENT, {"eval_strategy": "steps", "eval_steps": 2, "load_best_model_at_end": True}],
    ids=["patience", "best"],
)
def test_a_run_that_compares_scores_resumes_only_with_the_same_validation_rows(tmp_path, rule):
    run_until(5, tmp_path, **{**rule, "eval_rows": CONTRARY})

    with pytest.raises(ValueError, match="other settings: validation data checksum"):
        new_trainer(tmp_path, **{**rule, "eval_rows": ROWS}).train()


def test_a_run_that_compares_no_scores_may_resume_with_other_validation_rows(tmp_path):
    run_until(5, tmp_path, eval_rows=CONTRARY)

    assert new_trainer(tmp_path, eval_rows=ROWS).train().global_step == 8


@pytest.mark.parametrize("prefix", ["eval", "seen"])
@pytest.mark.parametrize("schedule", [{}, {"eval_strategy": "steps", "eval_steps": 4}], ids=["own", "Trainer's"])
def test_scores_that_a_callback_asks_for_do_not_steer_the_run(tmp_path, prefix, schedule):
    def end(folder, callbacks):
        trainers.append(new_trainer(tmp_path / folder, callbacks=callbacks, **PATIENT, **schedule))
        return trainers[-1].train().global_step, trainers[-1].state.best_global_step

    trainers = []
    scoring = [AfterStep(step, lambda _: trainers[-1].evaluate(ROWS, metric_key_prefix=prefix)) for step in (1, 4, 7)]

    assert end("scored", scoring) == end("alone", [])
