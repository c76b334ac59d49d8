"""The recipes of the public benchmarks, on made-up rows, and the models that they made, on generated problems."""

import gzip
import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from helpers import EXAMPLES, lookup_rows, trained_model, write_jsonl
from search_transformer.evaluation import evaluate_model, trace_search
from search_transformer.tasks import get_task
from search_transformer_cli import main
from search_transformer_cli.usage import check_usage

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
def commands(monkeypatch, short_answers):
    """The runner's commands, which are run in this process and cut to two steps and a few short answers."""
    seen = []
    shorter = {
        "train": ["--max_steps", "2", "--per_device_train_batch_size", "4"],
        "evaluate": ["--max_new_tokens", "3"],
        "explanations.py": ["--rows", "2"],
        "long_prompts.py": ["--amounts", "2", "--num_examples", "1"],
    }

    def run(line, **_):
        seen.append(line)
        arguments = line[3:] if line[1] == "-m" else line[1:]
        arguments += shorter.get(Path(arguments[0]).name, [])
        if arguments[0] == "evaluate" and "--test_file" not in arguments:
            arguments += ["--num_examples", "2", "--sweeps", "false"]
        with monkeypatch.context() as patch, open("stdout.txt", "w") as stdout:
            patch.setattr(sys, "stdout", stdout)
            patch.setattr(sys, "argv", arguments)
            status = main(arguments) if line[1] == "-m" else not runpy.run_path(line[1], run_name="__main__")
        return subprocess.CompletedProcess(line, status, Path("stdout.txt").read_text())

    monkeypatch.setattr("reproduce.runner.subprocess", type("InProcess", (), {"run": staticmethod(run), "PIPE": None}))
    return seen


def write_files(folder, rows, *names):
    Path("data", folder).mkdir(parents=True, exist_ok=True)
    for name in names or ("train.jsonl.gz", "validation.jsonl", "test.jsonl", "test.jsonl.gz"):
        write_jsonl(Path("data", folder, name), rows)


@pytest.fixture
def data(monkeypatch):
    """A few made-up rows in the place of each public file, and few generated ones."""
    from reproduce import beyond_paths, default_recipe, english_model, plans, shared_facts, varied_text

    rows = [{**row, "prompt": f"{row['prompt']} {STORY} What color is Greg?"} for row in lookup_rows()[:4]]
    for folder in ("gsm8k", "stepgame", "hotpotqa", *(f"babi/{task}" for task in default_recipe.BABI_TASKS)):
        write_files(folder, rows)
    for task in ("prosqa", "simplelogic", "listops"):
        write_files(task, get_task(task).held_out("test", 4, 2))
    write_files("countdown", get_task("countdown").held_out("test", 2, 3), "test_3_numbers.jsonl")
    problems = get_task("blocksworld").held_out("test", 2, 5)
    write_files("planbench_blocksworld", problems, "test.jsonl", "test_3_blocks.jsonl")
    asked = [f"{word} {verb} [Nine Lanterns]" for word in ("who", "name who") for verb in "wrote made had got".split()]  # noqa: SIM905
    write_files("metaqa", [{"prompt": text, "answers": ["Pavel Ondrey"], "difficulty": 2} for text in asked])
    Path("data/metaqa/facts.tsv.gz").write_bytes(gzip.compress((EXAMPLES / "films.tsv").read_bytes()))
    Path("data/debian").mkdir()
    needs = (f"Package: p{number}\nDepends: p{number + 1}, p{number + 2}" for number in range(300) if number % 30 < 28)
    Path("data/debian/Packages").write_text("\n\n".join(needs))

    few = {task: (20, *sizes) for task, (_, *sizes) in default_recipe.GENERATED.items()}
    for module, values in {
        default_recipe: {"GENERATED": few},
        plans: {"ROWS": 20, "VALIDATION_ROWS": 2},
        beyond_paths: {"ROWS_A_LEVEL": {"arithmetic": 5, "listops": 5}, "COUNTDOWN_ROWS": 60},
        english_model: {"ROWS": {"train": 300, "test": 2}},
        shared_facts: {"SAMPLE_ROWS": 2, "PACKAGE_ROWS": {"train": 20, "test": 4}},
        varied_text: {"SAMPLE_ROWS": 2},
    }.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)


def results():
    return json.loads(Path("runs/results.json").read_text())["tables"]


def test_a_benchmark_trains_the_default_and_plain_alike_scores_them_and_is_not_run_twice(data, commands, capsys):
    arguments = "default", "--jobs", "1", "--only", "qa16", "qa16, plain"

    reproduce(*arguments)
    table, count = capsys.readouterr().out, len(commands)
    reproduce(*arguments)

    assert (capsys.readouterr().out, len(commands)) == (table, count) and count == 5 and "qa16, new names" in table
    search, plain = (run["scores"][""] for run in results()["default"].values())
    assert "cited_deleted" in search["controls"] and "shortcut" in plain["controls"] and search["scored_before"]
    assert plain["num_parameters"] == pytest.approx(search["num_parameters"], rel=0.002)
    own, given = (
        vars(torch.load(path, weights_only=False)) for path in Path("runs/default").glob("*/training_args.bin")
    )
    differing = {name for name in own if str(own[name]) != str(given[name])}
    assert differing - {"output_dir", "run_name", "logging_dir"} == {"learning_rate"}


def test_every_command_of_every_table_has_flags_that_exist(data):
    tables, checked = runpy.run_path(str(EXAMPLES / "reproduce.py"))["TABLES"], set()

    for run in (run for name, runs in tables.items() for run in runs(Path("data"), Path("runs", name))):
        lines = [["train", *run.flags, "--output_dir", "run"]] * bool(run.flags)
        lines += [
            ["evaluate", *each, "--model_name_or_path", "run"] for each in (run.evaluate, *run.also.values()) if each
        ]
        for command, *flags in [*lines, *(line[2:] for line in run.scripts.values() if line[0] == "-m")]:
            check_usage(command, list(map(str, flags)))
            checked.add(command)
    assert checked == {"train", "evaluate", "benchmark"}


def test_the_published_file_has_the_runs_that_the_command_makes_and_no_other(data):
    from reproduce.pages import PUBLISHED

    tables = runpy.run_path(str(EXAMPLES / "reproduce.py"))["TABLES"]
    published = json.loads(PUBLISHED.read_text(encoding="utf-8"))["tables"]

    made = {(name, run.name) for name, runs in tables.items() for run in runs(Path("data"), Path("runs", name))}
    assert made == {(name, run) for name, runs in published.items() for run in runs}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "names"),
    [
        ("default", ["prosqa", "prosqa, 300 rows, seed 2", "simplelogic, plain", "qa2", "reachability, plain"]),
        ("metaqa", ["metaqa", "metaqa as sentences, plain"]),
        ("text", ["traits, no pronouns", "stepgame, seed 1"]),
        ("blocksworld", ["blocksworld, seed 1", "blocksworld, plain"]),
        ("ferry", ["ferry"]),
        ("packages", ["does it need", "all that it needs"]),
        ("beyond", ["listops", "arithmetic", "arithmetic, plain", "countdown, plain"]),
        ("english", ["english, plain"]),
        ("strategies", ["learned", "discrete nodes"]),
        ("ablations", ["the paper's method as written"]),
    ],
)
def test_the_other_tables_run(table, names, data, commands):
    reproduce(table, "--jobs", "1", "--only", *names)

    runs = results()[table]
    assert sorted(runs) == sorted(names)
    assert all(run["training"]["train_steps"] == 2 and "accuracy" in run["scores"][""] for run in runs.values())


def test_missing_files_and_problems_that_training_may_hold_stop_the_runner():
    rows = get_task("blocksworld").held_out("train", 2)
    write_files("planbench_blocksworld", rows, "test.jsonl", "test_3_blocks.jsonl")

    with pytest.raises(SystemExit, match=r"no data.simplelogic.test\.jsonl"):
        reproduce()
    with pytest.raises(SystemExit, match="does not leave out"):
        reproduce("blocksworld")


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
