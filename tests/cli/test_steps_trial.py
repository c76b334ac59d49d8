"""`train` tries whether the steps of the answers should be facts."""

import json

import pytest
from transformers import AutoConfig

from helpers import write_jsonl
from search_transformer.tasks import get_task
from search_transformer_cli import main, steps_trial

pytestmark = pytest.mark.usefixtures("short_answers")
PLANS = get_task("ferry").held_out("train", 40, 2)


@pytest.fixture
def train(tmp_path, capsys, monkeypatch):
    # An untrained model writes on and on.
    monkeypatch.setattr("search_transformer.evaluation.answerer.answer_length", lambda *_: 3)

    def run(*flags, rows=PLANS, status=0):
        file = write_jsonl(tmp_path / "rows.jsonl", rows)
        common = ["--train_file", file, "--hidden_size", "16", "--max_steps", "2", "--max_nodes", "4", "--disable_tqdm"]
        assert main(["train", *common, "--output_dir", str(tmp_path / "run"), *flags]) == status
        return AutoConfig.from_pretrained(tmp_path / "run").steps_are_facts, capsys.readouterr()

    return run


@pytest.mark.parametrize(("loss", "is_kept"), [(0.5, True), (0.95, False), (2.0, False)])
def test_steps_are_kept_if_they_are_clearly_better_and_the_trials_count_as_time_spent(
    train, monkeypatch, loss, is_kept
):
    def trial(model, in_steps, *_):
        return steps_trial._Trial(model.state_dict(), loss if in_steps else 1.0, 1, 50.0)

    monkeypatch.setattr(steps_trial, "_trial", trial)

    in_steps, printed = train()

    assert in_steps == is_kept and ("Keeping a search for each step" in printed.err) == is_kept
    assert json.loads(printed.out)["train_cpu_seconds"] > 100


def test_both_ways_are_trained_and_a_resumed_run_keeps_its_way_without_a_trial(train, monkeypatch, tmp_path):
    monkeypatch.setattr(steps_trial, "_CLEARLY_BETTER", 100)

    in_steps, printed = train("--save_steps", "1")
    refused = train(status=1)[1]
    (tmp_path / "run" / "train_results.json").unlink()
    still, resumed = train("--max_steps", "3")

    assert in_steps and still and "its validation loss is" in printed.err
    assert "finished run" in refused.err and "Trying" not in refused.err + resumed.err


@pytest.mark.parametrize(
    ("flags", "rows", "is_kept", "says"),
    [
        (["--steps_are_facts"], PLANS, True, False),
        (["--steps_are_facts", "false"], PLANS, False, False),
        ([], [{**row, "completion": "Sail."} for row in PLANS], False, False),
        (["--validation_fraction", "0"], PLANS, False, True),
    ],
    ids=["on", "off", "short answers", "no validation rows"],
)
def test_there_is_no_trial_without_a_choice_to_make_or_rows_to_make_it_on(train, flags, rows, is_kept, says):
    in_steps, printed = train(*flags, rows=rows)

    assert (in_steps, "Keeping one search" in printed.err) == (is_kept, says) and "Trying" not in printed.err
