"""When examples/reproduce.py reuses a run, and when it stops. A stand-in for training and scoring keeps this quick."""

import json
import runpy
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from helpers import EXAMPLES, trained_model, write_jsonl
from search_transformer.evaluation.explanations import Explanation
from search_transformer.tasks import get_task

ROW = {"prompt": "Mary went to the hallway. Where is Mary?", "completion": "hallway"}


@pytest.fixture(autouse=True)
def commands(tmp_path, monkeypatch):
    """The verb and the folder's name of each command that was started."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    Path("recipe.yaml").write_text("learning_rate: 4e-3\ntext_config: {num_hidden_layers: 2}\n")
    write_jsonl(Path("train.jsonl"), [ROW])
    write_jsonl(Path("test.jsonl"), [ROW])
    seen = []

    def command(run, folder, verb, *flags):
        seen.append(f"{verb} {folder.name}")
        if verb == "train":
            (folder / "train_results.json").write_text(json.dumps({"train_cpu_seconds": len(seen), "train_steps": 1}))
        return json.dumps({"accuracy": 1, "interval": [0.5, 1], "num_nodes": 1, "num_parameters": 1})

    monkeypatch.setattr("reproduce.runner.command", command)
    return seen


def search(*flags, folder=Path(), **more):
    from reproduce.runner import Run

    training = ["--config", folder / "recipe.yaml", "--train_file", folder / "train.jsonl", *flags]
    return Run("search", training, ["--test_file", folder / "test.jsonl"], **more)


def complete(*runs, followed=()):
    from reproduce import runner

    results = {}
    runner.complete(list(runs), list(followed), Path("runs"), 1, results.__setitem__)
    return results


def reproduce(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["reproduce.py", *arguments])
        runpy.run_path(str(EXAMPLES / "reproduce.py"), run_name="__main__")


def on_disk():
    return {path: path.read_bytes() for path in Path("runs").rglob("*") if path.is_file()}


def interrupt(folder):
    for name in ("train_results.json", "report.json"):
        Path(folder, name).unlink()
    Path(folder, "checkpoint-5").mkdir()


def test_a_run_is_reused_after_its_files_move_and_its_recipe_is_reworded(commands, capsys):
    first = complete(search())
    Path("moved").mkdir()
    for name in ("train.jsonl", "test.jsonl"):
        shutil.move(name, "moved")
    Path("moved/recipe.yaml").write_text("# A comment.\ntext_config:\n  num_hidden_layers: 2\nlearning_rate: 4e-3\n")
    capsys.readouterr()

    assert complete(search(folder=Path("moved"))) == first
    assert commands == ["train search", "evaluate search"] and not capsys.readouterr().err


@pytest.mark.parametrize("interrupted", [False, True], ids=["finished", "interrupted"])
@pytest.mark.parametrize(
    ("flags", "files", "change"),
    [
        (["--seed", 2], {}, r"seed \(unset then, 2 now\)"),
        ([], {"recipe.yaml": "learning_rate: 1e-3"}, r"learning_rate \(4e-3 then, 1e-3 now\); text_config .*unset now"),
        ([], {"train.jsonl": "{}"}, r"train_file \(checksum"),
    ],
    ids=["flag", "yaml", "rows"],
)
def test_a_changed_recipe_is_named_before_any_training_and_the_run_is_kept(flags, files, change, interrupted, commands):
    from reproduce.runner import Run

    complete(search())
    if interrupted:
        interrupt("runs/search")
    before = on_disk()
    for name, text in files.items():
        Path(name).write_text(text)

    with pytest.raises(SystemExit, match=rf"runs.search was made with another recipe: {change}"):
        complete(Run("new", [], []), search(*flags))

    assert on_disk() == before and len(commands) == 2


def test_a_changed_test_file_needs_a_new_report_and_no_new_model(commands):
    complete(search())
    write_jsonl(Path("test.jsonl"), [ROW, ROW])

    with pytest.raises(SystemExit, match=r"report\.json was made with another recipe: test_file"):
        complete(search())
    Path("runs/search/report.json").rename("old_report.json")
    complete(search())

    assert commands == ["train search", "evaluate search", "evaluate search"]


def test_a_run_is_not_reused_once_the_model_that_it_starts_from_is_trained_again():
    from reproduce.runner import Run

    further = Run("further", ["--model_name_or_path", Path("runs/search")], [])
    complete(search())
    complete(further)
    shutil.rmtree("runs/search")
    complete(search())

    with pytest.raises(SystemExit, match="further was made with another recipe: model_name_or_path"):
        complete(further)


def test_a_baseline_is_not_reused_once_the_search_has_taken_another_time():
    from reproduce.public_benchmarks import cpu_minutes
    from reproduce.runner import Run

    plain = Run("plain", lambda folder: ["--max_cpu_minutes", cpu_minutes(folder)], [], follows="search")
    complete(plain, followed=[search()])
    shutil.rmtree("runs/search")

    with pytest.raises(SystemExit, match="plain was made with another recipe: max_cpu_minutes"):
        complete(plain, followed=[search()])


def test_a_recipe_that_failed_before_its_first_checkpoint_can_be_corrected(commands):
    complete(search("--sead", 2))
    for name in ("train_results.json", "report.json"):
        Path("runs/search", name).unlink()

    complete(search("--seed", 2))
    complete(search("--seed", 2))

    assert commands.count("train search") == 2


@pytest.mark.parametrize(("interrupted", "trainings"), [(False, 1), (True, 2)])
def test_a_run_with_no_record_is_used_and_warned_of_every_time(interrupted, trainings, commands, capsys):
    complete(search())
    Path("runs/search/train_results.recipe.json").unlink()
    if interrupted:
        interrupt("runs/search")

    for _ in range(2):
        complete(search("--seed", 2))
        assert capsys.readouterr().err.count("search, which has no record of its recipe") == 1

    assert commands.count("train search") == trainings


@pytest.fixture
def ferry(monkeypatch):
    from reproduce import plans

    monkeypatch.setattr(plans, "ROWS", 10)
    monkeypatch.setattr(plans, "VALIDATION_ROWS", 2)
    return plans


def test_generated_rows_belong_to_the_recipe(ferry, monkeypatch):
    reproduce("ferry", "--only", "ferry")

    assert len(Path("runs/ferry/ferry_train.jsonl").read_text().splitlines()) == 10
    monkeypatch.setattr(ferry, "ROWS", 11)
    with pytest.raises(SystemExit, match="ferry was made with another recipe: train_file"):
        reproduce("ferry", "--only", "ferry")


def test_the_results_gather_in_one_file_and_outlive_their_folders(ferry, commands, capsys):
    reproduce("ferry", "--only", "ferry")
    shutil.rmtree("runs/ferry")
    commands.clear()
    reproduce("ferry")

    runs = json.loads(Path("runs/results.json").read_text())["tables"]["ferry"]
    assert {command.split()[1] for command in commands} == {"ferry_plain"}
    assert list(runs) == ["ferry", "ferry, plain"] and list(runs["ferry"]["scores"]) == ["", "8 cars", "sample"]
    assert runs["ferry"]["generated"] and not runs["ferry"]["scores"][""]["scored_before"]
    assert "| ferry, 8 cars" in capsys.readouterr().out.rpartition("ferry\n")[2]


@pytest.mark.parametrize("name", ["commit", "processor", "torch"])
def test_figures_of_another_commit_or_machine_are_not_mixed_in(name, ferry, commands, monkeypatch):
    from reproduce import results

    reproduce("ferry", "--only", "ferry")
    before, now = on_disk(), results.conditions() | {name: "other"}
    monkeypatch.setattr(results, "conditions", lambda: now)

    with pytest.raises(SystemExit, match=f"results.json was made with another {name}: .* then, and other now"):
        reproduce("ferry")
    assert on_disk() == before


@pytest.mark.parametrize("name", ["simplelogic", "films"])
def test_explanations_are_scored_by_asking_again(name, monkeypatch):
    from reproduce import explanations

    model, tokenizer = (auto.from_pretrained(trained_model(name)) for auto in (AutoModelForCausalLM, AutoTokenizer))
    rows = get_task("simplelogic").held_out("validation", 12, 3)
    if name == "films":
        model.load_facts(EXAMPLES / "films.tsv", tokenizer)
        rows = [{"prompt": "Which films share a writer with Nine Lanterns?", "answers": ["Low Tide at Noon"]}]

    def scores():
        return list(map(explanations.score(model, tokenizer, rows).get, ("enough", "needed", "none needless")))

    def citing_all(self, facts):
        return replace(self, facts=[*self.facts, *self.others], others=[])

    assert scores() == [100, 100, 100]
    monkeypatch.setattr(Explanation, "citing", citing_all)
    assert scores()[2] < 50
