"""The recipes of the public benchmarks, on made-up rows, and the models that they made, on generated problems."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from backbones import save_backbone
from helpers import lookup_rows, trained_model, write_jsonl
from search_transformer.evaluation import evaluate_model, trace_search
from search_transformer.tasks import get_task
from search_transformer.tasks.graphs import distances
from search_transformer_cli import main

EXAMPLES = Path(__file__).parents[1] / "examples"
STORY = "Lily is a frog. Lily is green. Brian is a swan. Brian is gray. Greg is a frog."


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)


def reproduce(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["reproduce.py", *arguments])
        runpy.run_path(str(EXAMPLES / "reproduce.py"), run_name="__main__")


@pytest.fixture
def commands(monkeypatch):
    """The runner's commands, which are run in this process and cut to two steps and a few short answers."""
    seen = []

    def run(line, **_):
        seen.append(line)
        arguments, training = line[3:], ["--max_steps", "2", "--per_device_train_batch_size", "4"]
        scoring = ["--max_new_tokens", "3", *(["--num_examples", "4"] if "--num_examples" in arguments else [])]
        with monkeypatch.context() as patch, open("stdout.txt", "w") as stdout:
            patch.setattr(sys, "stdout", stdout)
            status = main([*arguments, *(training if arguments[0] == "train" else scoring)])
        return subprocess.CompletedProcess(line, status, Path("stdout.txt").read_text())

    monkeypatch.setattr("reproduce.runner.subprocess", type("InProcess", (), {"run": staticmethod(run), "PIPE": None}))
    return seen


def write_files(folder, names, rows):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names:
        write_jsonl(Path(folder, name), rows)


def test_a_benchmark_trains_the_default_and_plain_alike_scores_them_and_is_not_run_twice(commands, capsys):
    # As in the real task, the prompts differ so much in length that `train` groups them.
    first, *others = lookup_rows()[:4]
    write_files("data/qa2", ["train.jsonl.gz"], [{**first, "prompt": " ".join([first["prompt"]] * 4)}, *others])
    for name in ("validation.jsonl", "test.jsonl"):
        write_jsonl(Path("data/qa2", name), lookup_rows()[4:])

    reproduce("babi", "--data_dir", "data", "--jobs", "1")
    (table, messages), count = capsys.readouterr(), len(commands)
    reproduce("babi", "--data_dir", "data", "--jobs", "1")

    assert (capsys.readouterr().out, len(commands)) == (table, count) and count == 5 and "qa15, qa16" in messages
    header, _, *lines = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    search, renamed, plain = (dict(zip(header, line, strict=True)) for line in lines)
    assert renamed["run"] == "qa2, new names"
    assert (search["run"], plain["run"]) == ("qa2", "qa2, plain") and search["cited deleted"] and plain["shortcut"]
    sizes = [int(row["parameters"].replace(",", "")) for row in (search, plain)]
    assert sizes[1] == pytest.approx(sizes[0], rel=0.002)
    own, given = (
        vars(torch.load(path, weights_only=False)) for path in Path("runs/default").glob("*/training_args.bin")
    )
    assert {name for name in own if str(own[name]) != str(given[name])} <= {"output_dir", "run_name", "logging_dir"}


@pytest.mark.slow
def test_the_other_benchmarks_run(commands, capsys, monkeypatch):
    from reproduce import default_recipe, plans

    monkeypatch.setattr(plans, "ROWS", 20)
    monkeypatch.setattr(plans, "VALIDATION_ROWS", 2)
    save_backbone(Path("distilbert/distilgpt2"), "gpt2")
    rows = [{**row, "prompt": f"{row['prompt']} {STORY} What color is Greg?"} for row in lookup_rows()]
    for folder in ("gsm8k", "svamp", "babi/qa16"):
        write_files(f"data/{folder}", ["train.jsonl.gz"], rows[:4])
        for name in ("validation.jsonl", "test.jsonl"):
            write_jsonl(Path("data", folder, name), rows[4:])
    problems = get_task("blocksworld").held_out("test", 3, 5)
    write_files("data/planbench_blocksworld", ["test.jsonl", "test_3_blocks.jsonl"], problems)
    for task in ("prosqa", "simplelogic"):
        write_files(f"data/{task}", ["test.jsonl"], get_task(task).held_out("test", 4, 2))
        monkeypatch.setitem(default_recipe.GENERATED, task, (20, 3, 3))
    monkeypatch.setattr(default_recipe, "PUZZLES", {"train": 20, "test": 4})

    reproduce("maths", "--data_dir", "data", "--jobs", "1")
    reproduce("blocksworld", "--data_dir", "data/planbench_blocksworld", "--jobs", "1")
    reproduce("ferry", "--jobs", "1", "--only", "ferry")
    reproduce("prosqa", "--data_dir", "data/prosqa", "--jobs", "1", "--only", "prosqa, 300 rows, seed 2")
    reproduce("default", "--data_dir", "data", "--jobs", "1", "--only", "qa16", "letters", "simplelogic, plain")

    out = capsys.readouterr().out
    names = (
        "backbone alone, SVAMP",
        "plain, 3 blocks",
        "blocksworld, 7 blocks",
        "8 cars",
        "| actions",
        "seed 2",
        "letters",
    )
    assert all(name in out for name in (*names, "simplelogic, plain"))


@pytest.mark.slow
def test_the_tables_beyond_paths_and_of_harder_files_run(commands, capsys, monkeypatch):
    from reproduce import beyond_paths, default_recipe, harder_files

    for task in ("listops", "prosqa"):
        write_files(f"data/{task}", ["test.jsonl"], get_task(task).held_out("test", 4, 3))
    monkeypatch.setitem(default_recipe.GENERATED, "prosqa", (20, 3, 3))
    monkeypatch.setattr(beyond_paths, "ROWS_A_LEVEL", {"arithmetic": 5, "listops": 5})
    for size in (3, 4):
        write_files("data/countdown", [f"test_{size}_numbers.jsonl"], get_task("countdown").held_out("test", 4, size))
    for task in default_recipe.BABI_TASKS:
        write_files(f"data/babi/{task}", ["train.jsonl.gz", "test.jsonl"], lookup_rows())
    monkeypatch.setattr(beyond_paths, "COUNTDOWN_ROWS", 60)
    monkeypatch.setattr(harder_files, "FEW_ROWS", 4)

    calculations = "listops", "arithmetic", "arithmetic, plain", "countdown, 3 numbers, plain"
    reproduce("beyond", "--data_dir", "data", "--jobs", "1", "--only", *calculations)
    reproduce("harder", "--data_dir", "data", "--jobs", "1", "--only", "seven tasks", "qa19, 4 rows", "one wording")

    out = capsys.readouterr().out
    names = "listops", "arithmetic, plain", "3 numbers, plain, 4 beams", "seven tasks, qa18", "4 rows", "other order"
    assert all(name in out for name in names)


def test_missing_files_and_problems_that_training_may_hold_stop_the_runner():
    write_files("data", ["test.jsonl", "test_3_blocks.jsonl"], get_task("blocksworld").held_out("train", 2))

    with pytest.raises(SystemExit, match=r"no data.qa2.test\.jsonl"):
        reproduce("prosqa", "--data_dir", "data/qa2")
    with pytest.raises(SystemExit, match="does not leave out"):
        reproduce("blocksworld", "--data_dir", "data")


@pytest.mark.parametrize(
    ("name", "forwards", "backwards"),
    [
        ("ponds", r"(\w+) (?:drains into|runs to) (\w+)\.", r"(\w+) is fed by (\w+)\."),
        ("letters", r"(?:from|reads) (\w+) (?:into|and produces) (\w+)", r"writes (\w+) if given (\w+)"),
    ],
    ids=["ponds", "letters"],
)
def test_a_puzzle_leads_from_its_start_to_its_answer_and_not_to_the_other(name, forwards, backwards):
    from reproduce.puzzles import WORDINGS, puzzle_rows

    for row in puzzle_rows(name, "test", 50):
        edges = re.findall(forwards, row["prompt"]) + [edge[::-1] for edge in re.findall(backwards, row["prompt"])]
        question = re.search(r"(If a leaf|We have).*\?", row["prompt"])[0]
        start, *offered = (word for word in re.findall(r"\w+", question) if word in WORDINGS[name].names)
        hops = distances(edges, start)

        preposition = {"ponds": "To", "letters": "Into"}[name]
        assert [(f"{preposition} {word}.", hops[word]) for word in offered if word in hops] == [
            (row["completion"], row["difficulty"])
        ]


@pytest.mark.parametrize(
    ("name", "accuracy", "unsearched", "further"),
    [
        ("prosqa", 1.0, 0.0, {}),
        ("prosqa_latent", 0.935, 0.18, {}),
        ("blocksworld_latent", 0.92, 0.0, {"optimal": 0.865}),
    ],
)
def test_the_shipped_models_answer_from_their_search(name, accuracy, unsearched, further, capsys):
    """The problems are seeded. The margin of 5 in 200 is for a processor that rounds a near tie the other way."""
    folder = trained_model(name)
    task = name.removesuffix("_latent")
    scoring = ["--task", task, "--task_size", "5", "--num_examples", "200", "--sweeps", "false"]

    assert main(["evaluate", "--model_name_or_path", str(folder), *scoring, "--only_controls", "no_nodes"]) == 0

    report = json.loads(capsys.readouterr().out)
    assert report["accuracy"] == pytest.approx(accuracy, abs=0.025)
    assert report["controls"]["no_nodes"]["accuracy"] == pytest.approx(unsearched, abs=0.025)
    assert report.get("further_scores", {}) == pytest.approx(further, abs=0.025)
    assert sum(path.stat().st_size for path in folder.iterdir()) < 10_000_000


def test_the_shipped_countdown_model_gains_from_its_check_and_not_from_beams_alone():
    folder, task = trained_model("countdown"), get_task("countdown")
    tokenizer, rows = AutoTokenizer.from_pretrained(folder), task.held_out("validation", 60, 3)
    checking, unchecked = (AutoModelForCausalLM.from_pretrained(folder, check_answers=each) for each in (True, False))

    report = evaluate_model(checking, tokenizer, rows, task, ["one_beam"], sweeps=False)
    with_beams = evaluate_model(unchecked, tokenizer, rows, task, controls=False, sweeps=False)

    assert report["accuracy"] >= 0.9
    assert max(report["controls"]["one_beam"]["accuracy"], with_beams["accuracy"]) <= report["accuracy"] - 0.1


def test_the_shipped_blocksworld_model_plans_from_its_nodes_and_says_what_each_step_rests_on(capsys):
    folder, task = trained_model("blocksworld"), get_task("blocksworld")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    rows = task.held_out("validation", 10, 6)

    report = evaluate_model(model, tokenizer, rows, task, ["no_nodes"], sweeps=False, max_new_tokens=200)
    main(["generate", "--model_name_or_path", str(folder), "--prompt", rows[0].prompt, "--explain"])

    assert report["accuracy"] >= 0.9 and report["controls"]["no_nodes"]["accuracy"] <= 0.1
    line, known = json.loads(capsys.readouterr().out), rows[0].prompt
    assert "\n".join(step["step"] for step in line["steps"]) == line["completion"]
    for step in line["steps"]:
        assert all(fact in known for fact in step["explanation"])
        known += step["step"]
    assert any(fact not in rows[0].prompt for step in line["steps"] for fact in step["explanation"])
    assert line["explanation"] and all(fact in rows[0].prompt for fact in line["explanation"])
    assert trace_search(model, tokenizer, rows[0].prompt, max_nodes=48, max_new_tokens=12).explanation
    assert sum(path.stat().st_size for path in folder.iterdir()) < 10_000_000
