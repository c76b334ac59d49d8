"""`train` with no length, and what it says at the end."""

import json
import random

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from helpers import lookup_rows, trained_model, write_jsonl
from search_transformer.evaluation.advice import advice_on
from search_transformer.tasks import get_task
from search_transformer_cli import action_space, main, run_length

pytestmark = pytest.mark.usefixtures("short_answers")


@pytest.fixture
def train(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(run_length, "_PATIENCE_STEPS", 2)
    monkeypatch.setattr(action_space, "_POINTER_STEPS", 3)
    rows = write_jsonl(tmp_path / "rows.jsonl", lookup_rows())
    contrary = write_jsonl(tmp_path / "other.jsonl", [{**row, "completion": "where is"} for row in lookup_rows()])

    def run(*flags, command="train"):
        sizes = ["--hidden_size", "16", "--max_nodes", "4", "--output_dir", str(tmp_path / "run")]
        assert main([command, "--train_file", rows, "--validation_file", contrary, *sizes, *flags]) == 0
        out, err = capsys.readouterr()
        return json.loads(out), err

    return run


def test_validation_ends_a_run_that_has_no_length_and_a_stalled_one_gets_advice(train):
    metrics, messages = train()

    assert f"Stopped after {metrics['train_steps']} steps, since validation had stopped improving" in messages
    assert "The search has stalled at a guess: it gets 0.0% of 8 validation rows right" in messages
    assert "one or two steps" in messages


@pytest.mark.parametrize(("flags", "steps"), [(["--max_steps", "5"], 5), (["--save_strategy", "no"], 3)], ids=str)
def test_a_length_or_a_flag_that_rules_patience_out_gives_a_fixed_number_of_steps(train, flags, steps):
    metrics, messages = train(*flags)

    assert metrics["train_steps"] == steps
    assert "Stopped after" not in messages


def test_an_interrupted_run_keeps_the_rule_that_it_began_with(train, tmp_path):
    train("--max_steps", "1")
    (tmp_path / "run" / "train_results.json").unlink()
    assert train()[0]["train_steps"] == 3

    steps = train("--overwrite_output_dir")[0]["train_steps"]
    (tmp_path / "run" / "train_results.json").unlink()
    assert train("--max_steps", "999")[0]["train_steps"] == steps


def test_in_a_comparison_the_baseline_still_gets_all_its_time(train):
    reports, _ = train("--format", "json", command="compare")

    assert reports["plain"]["train_cpu_seconds"] >= reports["search"]["train_cpu_seconds"]


def test_a_search_that_has_learned_its_task_gets_no_advice():
    folder, task = trained_model("prosqa"), get_task("prosqa")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    rows = [dict(row) for row in task.held_out("validation", 80, 3)]
    # Too many are now wrong for its accuracy alone to rule a stall out.
    rows[:10] = [{**row, "completion": "Tom"} for row in rows[:10]]

    assert advice_on(model, tokenizer, rows, rows[5:], None) is None


def test_a_model_that_knows_only_its_own_rows_is_said_to_have_them_by_heart(tmp_path, capsys):
    rng = random.Random(0)
    rows = [{"prompt": f"a{row // 8} b{row % 8}", "completion": rng.choice("cdefghij")} for row in range(64)]
    flags = ["--train_file", write_jsonl(tmp_path / "rows.jsonl", rows), "--validation_fraction", "0.25"]
    flags += ["--architecture", "plain", "--tokenizer_min_rows", "1", "--max_steps", "100"]

    assert main(["train", *flags, "--output_dir", str(tmp_path / "run")]) == 0

    assert "The model has learned its rows by heart" in capsys.readouterr().err
