"""The snippets and commands in the docs, and the example scripts, with training cut to two steps."""

import json
import random
import re
import runpy
import shlex
import shutil
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from backbones import save_backbone
from helpers import PAGES, ROOT, lookup_rows, write_jsonl
from search_transformer.tasks import registry
from search_transformer_cli import main

# The tutorial uploads, so ecosystem/test_hub.py follows it, beside a stand-in Hub.
LOCAL_PAGES = [page for page in PAGES if page.name != "tutorial.md"]
PROMPT = "v3 v17 , v5 v8 , v9 v3 , v2 v5 , ? v9"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def commands(page):
    lines = "".join(blocks(page, "bash")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("search-transformer ")]


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("backbone"), "gpt2")


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_TASKS", dict(registry._TASKS))
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.syspath_prepend(ROOT / "examples")
    # A folder of this name is found before the Hub is asked.
    shutil.copytree(backbone, "distilbert/distilgpt2")
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    for split in ("train", "validation", "test"):
        write_jsonl(tmp_path / f"{split}.jsonl", lookup_rows())


def run_script(name, *arguments, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(f"examples/{name}", run_name="__main__")


def run_snippet(code):
    """Every `print` must be reached, and one with a comment must print just that comment."""
    printed = defaultdict(list)

    def record(*values, sep=" ", **_):
        printed[sys._getframe(1).f_lineno].append(sep.join(map(str, values)))

    exec(re.sub(r"max_steps=\d+", "max_steps=2", code), {"print": record})

    for number, line in enumerate(code.splitlines(), start=1):
        if line.lstrip().startswith("print("):
            assert printed[number], f"Never reached: {line}"
            if comment := line.partition("  # ")[2]:
                assert printed[number] == [comment], line


@pytest.mark.parametrize("page", [page for page in LOCAL_PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_snippets_run_and_print_what_their_comments_say(page):
    run_snippet("".join(blocks(page, "python")))


def notebook_code():
    cells = json.loads((ROOT / "examples/start.ipynb").read_text(encoding="utf-8"))["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


def test_the_notebook_runs(monkeypatch, short_answers):
    monkeypatch.chdir("examples")

    run_snippet(notebook_code())


@pytest.mark.slow
def test_the_notebook_trains_a_model_that_answers_about_new_people(monkeypatch):
    monkeypatch.chdir("examples")
    names = {}

    exec(notebook_code(), names)

    assert names["answer"].text == "Okon"
    assert names["trainer"].state.log_history[-1]["eval_accuracy"] >= 0.97


@pytest.mark.parametrize("code", ["print(12)  # 1", "print(1)  # 2\nprint(2)  # 1", "if False:\n    print(1)"])
def test_a_snippet_with_a_wrong_comment_or_an_unreached_print_fails(code):
    with pytest.raises(AssertionError):
        run_snippet(code)


def test_the_readme_has_a_printed_answer_and_commands_for_these_tests_to_find():
    """Pytest would only skip the tests of snippets and commands if no page matched."""
    assert re.search(r"^print\(.*  # ", "".join(blocks(ROOT / "README.md", "python")), re.M)
    assert {"train", "generate", "evaluate"} <= {command[0] for page in LOCAL_PAGES for command in commands(page)}


@pytest.mark.parametrize("page", [page for page in LOCAL_PAGES if commands(page)], ids=lambda page: page.name)
def test_commands_succeed(page, short_answers):
    for command in commands(page):
        if command[0] in ("train", "compare"):
            on_a_task = {"--task", "examples/chains.yaml"} & set(command)
            command += ["--max_steps", "2", *(["--task_size", "2"] if on_a_task else [])]
        elif command[0] == "evaluate" and "--task" in command:
            command += ["--num_examples", "12", "--sweeps", "false"]
        assert main(command) == 0, command


@pytest.mark.parametrize("recipe", ["demo.yaml", "babi_qa19.yaml", "countdown.yaml"])
def test_recipes_train(recipe, capsys, short_answers):
    data = ["--task_size", "2"] if "demo" in recipe else ["--train_file", "train.jsonl"]

    assert main(["train", "--config", f"examples/{recipe}", *data, "--max_steps", "2", "--output_dir", "run"]) == 0
    assert json.loads(capsys.readouterr().out)["train_steps"] == 2


@pytest.mark.parametrize(
    "script", [["train_on_pairs.py", "--train_file", "train.jsonl"], ["train_on_task.py"]], ids=["pairs", "task"]
)
def test_training_scripts_leave_a_model(script, monkeypatch):
    run_script(*script, "--output_dir", "run", "--max_steps", "2", "--use_cpu", monkeypatch=monkeypatch)

    searcher = AutoModelForCausalLM.from_pretrained("run").model.searcher
    # Both start at zero.
    assert (searcher.reader.query if "pairs" in script[0] else searcher.expansion.action).weight.any()


def test_the_script_for_pairs_builds_the_model_that_the_command_line_builds(monkeypatch):
    flags = ["--train_file", "train.jsonl", "--max_steps", "1", "--output_dir"]

    run_script("train_on_pairs.py", *flags, "script", monkeypatch=monkeypatch)
    assert main(["train", *flags, "command", "--validation_fraction", "0"]) == 0

    configs = [
        json.loads(Path(name, "config.json").read_text()) | {"use_cache": None} for name in ("script", "command")
    ]
    assert configs[0] == configs[1]
    assert Path("script/tokenizer.json").read_text() == Path("command/tokenizer.json").read_text()


def test_the_recipes_for_qa19_join_a_search_to_a_backbone(capsys):
    common = ["--train_file", "train.jsonl", "--validation_fraction", "0", "--max_steps", "2"]
    joined = ["--config", "examples/distilgpt2_qa19.yaml", "--search_from", "search", "--output_dir", "joined"]

    assert main(["train", "--config", "examples/babi_qa19.yaml", *common, "--output_dir", "search"]) == 0
    assert main(["train", *joined, *common]) == 0
    capsys.readouterr()
    assert main(["evaluate", "--model_name_or_path", "joined", "--test_file", "test.jsonl", "--sweeps", "false"]) == 0

    assert "one_step" in json.loads(capsys.readouterr().out)["controls"]


def test_the_backbone_table_scores_both_sides_on_new_names_and_perplexity_is_compared(monkeypatch, capsys):
    from reproduce import backbones, records

    monkeypatch.setattr(backbones, "generated_rows", lambda _: lookup_rows())
    monkeypatch.setattr(backbones, "rumours_test", lookup_rows)
    monkeypatch.setattr(backbones, "MINUTES", 1e-4)
    monkeypatch.setattr(backbones, "existing", lambda _, name: Path(name))
    search, alone = backbones.backbone_runs(Path(), Path("runs"))[:2]
    for file, rows in search.files.items():
        records.write_whole(file, "".join(json.dumps(row) + "\n" for row in rows()))

    assert main(["train", *map(str, search.train), "--output_dir", "run"]) == 0
    assert main(["evaluate", *map(str, search.evaluate), "--model_name_or_path", "run"]) == 0
    assert main(["train", *map(str, alone.train), "--output_dir", "alone"]) == 0
    assert main(["evaluate", *map(str, alone.evaluate), "--model_name_or_path", "alone"]) == 0
    config = AutoConfig.from_pretrained("run", backbone_name="distilbert/distilgpt2")
    config.save_pretrained("run")
    run_script("reproduce/perplexity.py", "run", "test.jsonl", monkeypatch=monkeypatch)

    assert search.evaluate[:2] == alone.evaluate[:2] == ["--test_file", Path("runs/prosqa_new_names.jsonl")]
    scores = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert scores["with the search"] == pytest.approx(scores["backbone"], rel=0.02)


@pytest.mark.parametrize("kind", ["facts", "known", "prose"])
def test_a_lengthened_prompt_keeps_its_sentences_in_order_and_gains_none_about_its_names(kind):
    from reproduce.long_prompts import lengthened

    tokenizer, rng = AutoTokenizer.from_pretrained("examples/checkpoints/prosqa"), random.Random(0)
    prompt = registry.get_task("prosqa").sample(rng, 3, 5).prompt
    own, all_of_them = (re.split(r"(?<=\.) ", text) for text in (prompt, lengthened(prompt, kind, 200, tokenizer, rng)))

    names = set(re.findall(r"\w+pus", prompt))
    assert [each for each in all_of_them if names & set(re.findall(r"\w+", each))] == own
    assert len(all_of_them) > len(own) if kind == "prose" else len(all_of_them) == len(own) + 200


def test_long_prompts_are_scored(monkeypatch, capsys):
    write_jsonl(Path("few.jsonl"), registry.get_task("prosqa").held_out("validation", 2))
    flags = "examples/checkpoints/prosqa", "few.jsonl", "--amounts", "0", "400"

    run_script("reproduce/long_prompts.py", "facts", *flags, monkeypatch=monkeypatch)

    short, long = json.loads(capsys.readouterr().out)
    assert short["accuracy"] == long["accuracy"] == 100 and short["tokens"] < 2048 < long["tokens"]


def test_each_architecture_of_the_comparison_trains_and_is_as_large_as_the_search():
    from reproduce.own_tasks import chains_runs

    runs = [run for run in chains_runs(Path(), Path()) if "seed" not in run.name]
    for run in runs:
        short = ["--max_steps", 1, "--task_size", 1, "--output_dir", run.name]
        assert main([str(argument) for argument in ["train", *run.train, *short]]) == 0

    sizes = [AutoModelForCausalLM.from_pretrained(run.name).num_parameters() for run in runs]
    assert sizes == pytest.approx(sizes[:1] * 5, rel=0.01)


def test_the_inspection_script_ends_on_the_answer(monkeypatch, capsys):
    model = ["--model_name_or_path", "examples/checkpoints/chains"]

    run_script("inspect_search.py", *model, "--prompt", PROMPT, monkeypatch=monkeypatch)

    assert capsys.readouterr().out.endswith("answer v17\n")


def test_the_shipped_model_answers_from_its_search_and_thinks_longer_on_more_hops(capsys):
    model = ["--model_name_or_path", "examples/checkpoints/chains"]
    scoring = ["--task", "chains", "--num_examples", "120", "--sweeps", "false"]

    assert main(["evaluate", *model, *scoring, "--only_controls", "one_step"]) == 0

    report = json.loads(capsys.readouterr().out)
    assert report["accuracy"] >= 0.97
    assert report["controls"]["one_step"]["accuracy"] < 0.6
    assert report["nodes_difficulty_correlation"] >= 0.97
    assert sum(path.stat().st_size for path in Path(model[1]).iterdir()) < 5_000_000


def test_reproduce_prints_a_table_from_finished_runs(monkeypatch, capsys):
    folder = Path(shutil.copytree("examples/checkpoints/chains", "runs/chains/latent_seed_1"))
    scoring = ["--task", "chains", "--num_examples", "12", "--sweeps", "false"]
    main(["evaluate", "--model_name_or_path", str(folder), *scoring])
    (folder / "report.json").write_text(capsys.readouterr().out)
    (folder / "train_results.json").write_text('{"train_cpu_seconds": 90, "train_steps": 7}')

    run_script("reproduce.py", "chains", "--only", "latent, seed 1", monkeypatch=monkeypatch)

    assert re.search(r"\| latent, seed 1 +\| 1.5 +\| 7 ", capsys.readouterr().out)
