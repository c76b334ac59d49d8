"""The snippets and commands in the docs, and the example scripts, with training cut to two steps."""

import dataclasses
import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, PreTrainedConfig

from backbones import save_backbone
from helpers import lookup_rows, write_jsonl
from search_transformer import SearchTransformerConfig
from search_transformer.tasks import registry
from search_transformer_cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The tutorial uploads, so ecosystem/test_hub.py follows it, beside a stand-in Hub.
LOCAL_PAGES = [page for page in PAGES if page.name != "tutorial.md"]
PROMPT = "v3 v17 , v5 v8 , v9 v3 , v2 v5 , ? v9"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def commands(page):
    lines = "".join(blocks(page, "bash")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("search-transformer ")]


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_TASKS", dict(registry._TASKS))
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.syspath_prepend(ROOT / "examples")
    # A folder of this name is found before the Hub is asked.
    save_backbone(tmp_path / "distilbert" / "distilgpt2", "gpt2")
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    for split in ("train", "validation", "test"):
        write_jsonl(tmp_path / f"{split}.jsonl", lookup_rows())


def run_script(name, *arguments, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(f"examples/{name}", run_name="__main__")


@pytest.mark.parametrize("page", [page for page in LOCAL_PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_snippets_run_and_print_what_their_comments_say(page, capsys):
    code = re.sub(r"max_steps=\d+", "max_steps=2", "".join(blocks(page, "python")))

    exec(code, {})

    printed = capsys.readouterr().out.splitlines()
    assert set(re.findall(r"^print\(.*  # (.*)", code, re.M)) <= set(printed)


@pytest.mark.parametrize("page", [page for page in LOCAL_PAGES if commands(page)], ids=lambda page: page.name)
def test_commands_succeed(page):
    for command in commands(page):
        if command[0] == "train":
            command += ["--max_steps", "2"]
        elif command[0] == "evaluate" and "--task" in command:
            command += ["--num_examples", "12", "--sweeps", "false"]
        assert main(command) == 0, command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))

    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_setting_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    inherited = {field.name for field in dataclasses.fields(PreTrainedConfig)}

    names = {field.name for field in dataclasses.fields(SearchTransformerConfig)} - inherited
    assert {name for name in names if f"{name}`" not in text} == set()


@pytest.mark.parametrize("recipe", ["demo.yaml", "babi_qa15.yaml", "babi_qa19.yaml"])
def test_recipes_train(recipe, capsys):
    data = ["--train_file", "train.jsonl"] if "babi" in recipe else []

    assert main(["train", "--config", f"examples/{recipe}", *data, "--max_steps", "2", "--output_dir", "run"]) == 0
    assert json.loads(capsys.readouterr().out)["train_steps"] == 2


@pytest.mark.parametrize(
    "script", [["train_on_pairs.py", "--train_file", "train.jsonl"], ["train_on_task.py"]], ids=["pairs", "task"]
)
def test_training_scripts_leave_a_model(script, monkeypatch):
    run_script(*script, "--output_dir", "run", "--max_steps", "2", "--use_cpu", monkeypatch=monkeypatch)

    assert AutoModelForCausalLM.from_pretrained("run").model.searcher.expansion.action.weight.any()


def test_the_comparison_with_a_backbone_scores_both_models_and_the_control(monkeypatch, capsys):
    shutil.copy("train.jsonl", "train.jsonl.gz")

    run_script("compare_with_backbone.py", "--data_dir", ".", "--max_steps", "2", monkeypatch=monkeypatch)

    scores = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert {"with search", "with swapped nodes", "backbone alone"} <= scores.keys()


def test_each_architecture_of_the_comparison_trains():
    from reproduce.own_tasks import comparison_runs

    for run in comparison_runs():
        if run.name.startswith("arithmetic"):
            short = ["--max_steps", 1, "--task_size", 1, "--output_dir", run.name]
            assert main([str(argument) for argument in ["train", *run.train, *short]]) == 0


def test_the_inspection_script_ends_on_the_answer(monkeypatch, capsys):
    model = ["--model_name_or_path", "examples/checkpoints/chains"]

    run_script("inspect_search.py", *model, "--prompt", PROMPT, monkeypatch=monkeypatch)

    assert capsys.readouterr().out.endswith("answer v17\n")


def test_the_shipped_model_answers_from_its_search_and_thinks_longer_on_more_hops(capsys):
    model = ["--model_name_or_path", "examples/checkpoints/chains"]

    assert main(["evaluate", *model, "--task", "chains", "--num_examples", "120", "--sweeps", "false"]) == 0

    report = json.loads(capsys.readouterr().out)
    assert report["accuracy"] >= 0.9
    assert report["controls"]["swapped_nodes"]["accuracy"] < 0.5
    assert report["nodes_difficulty_correlation"] >= 0.7
    assert sum(path.stat().st_size for path in Path(model[1]).iterdir()) < 5_000_000


def test_reproduce_prints_a_table_from_finished_runs(monkeypatch, capsys):
    folder = Path(shutil.copytree("examples/checkpoints/chains", "runs/chains/seed_1"))
    main(
        [
            "evaluate",
            "--model_name_or_path",
            str(folder),
            "--task",
            "chains",
            "--num_examples",
            "12",
            "--sweeps",
            "false",
        ]
    )
    (folder / "report.json").write_text(capsys.readouterr().out)
    (folder / "train_results.json").write_text('{"train_cpu_seconds": 90, "train_steps": 7}')

    run_script("reproduce.py", "chains", "--only", "seed 1", monkeypatch=monkeypatch)

    assert re.search(r"\| seed 1 +\| 1.5 +\| 7 ", capsys.readouterr().out)
