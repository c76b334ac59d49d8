"""What a run shows of how it is going."""

import pytest
import torch

from search_transformer.training import glances
from tiny_runs import ROWS, new_trainer, weights


@pytest.fixture(autouse=True)
def _checks_often(monkeypatch):
    monkeypatch.setattr(glances, "CHECK_STEPS", 2)


@pytest.mark.parametrize(
    "length", [{"max_steps": 4}, {"max_steps": 4, "max_cpu_minutes": 9}, {"max_steps": 4, "patience_steps": 2}], ids=str
)
def test_the_progress_bar_shows_the_validation_accuracy(tmp_path, capsys, length):
    trainer = new_trainer(tmp_path, eval_rows=ROWS, logging_steps=1, disable_tqdm=False, **length)

    trainer.train()

    assert f"validation accuracy {trainer.evaluate()['eval_accuracy']:.0%}" in capsys.readouterr().err


def test_a_glance_at_the_validation_rows_is_logged_now_and_then_and_changes_no_weight(tmp_path):
    for name, rows in {"blind": None, "watched": ROWS}.items():
        trainer = new_trainer(tmp_path / name, eval_rows=rows, max_steps=5, logging_steps=1)
        trainer.train()

    assert [logs["step"] for logs in trainer.state.log_history if "validation_accuracy" in logs] == [2, 4]
    torch.testing.assert_close(weights(tmp_path / "watched"), weights(tmp_path / "blind"), atol=0, rtol=0)


def test_long_answers_are_glanced_at_less_often(tmp_path):
    rows = [{**row, "completion": " ".join([row["completion"]] * 7)} for row in ROWS[:2]]
    trainer = new_trainer(tmp_path, eval_rows=rows, max_steps=5, logging_steps=1)

    trainer.train()

    assert [logs["step"] for logs in trainer.state.log_history if "validation_accuracy" in logs] == [4]
