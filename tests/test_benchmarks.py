"""The recipes of the public benchmarks, on made-up rows, and the models that they made, on generated problems."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

from backbones import save_backbone
from helpers import lookup_rows, write_jsonl
from search_transformer import DataCollatorForSearch, build_tokenizer
from search_transformer.tasks import get_task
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
    seen, few_problems = [], get_task("blocksworld").held_out("validation", 2)

    def run(line, **_):
        seen.append(line)
        is_own = line[1] == "-m"
        arguments = line[3:] if is_own else line[2:]
        if is_own:
            training = ["--max_steps", "2", "--per_device_train_batch_size", "4"]
            if any("blocksworld" in argument for argument in arguments):
                # An untrained model is slow to answer the hundreds of validation problems that the task would make.
                training += ["--validation_file", write_jsonl(Path("few.jsonl"), few_problems)]
            scoring = ["--max_new_tokens", "3", *(["--num_examples", "4"] if "--num_examples" in arguments else [])]
            arguments += training if arguments[0] == "train" else scoring
        with monkeypatch.context() as patch, open("stdout.txt", "w") as stdout:
            patch.setattr(sys, "stdout", stdout)
            patch.setattr(sys, "argv", [line[1], *arguments])
            status = main(arguments) if is_own else not runpy.run_path(line[1], run_name="__main__")
        return subprocess.CompletedProcess(line, status, Path("stdout.txt").read_text())

    monkeypatch.setattr("reproduce.runner.subprocess", type("InProcess", (), {"run": staticmethod(run), "PIPE": None}))
    return seen


def write_files(folder, names, rows):
    Path(folder).mkdir(parents=True)
    for name in names:
        write_jsonl(Path(folder, name), rows)


def test_a_benchmark_trains_equal_baselines_scores_them_and_is_not_run_twice(commands, capsys):
    write_files("data", ["validation.jsonl", "test.jsonl"], get_task("prosqa").held_out("test", 4, 2))

    reproduce("prosqa", "--data_dir", "data", "--jobs", "1")
    table, count = capsys.readouterr().out, len(commands)
    reproduce("prosqa", "--data_dir", "data", "--jobs", "1")

    assert (capsys.readouterr().out, len(commands)) == (table, count) and count == 6
    header, _, *lines = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    rows = [dict(zip(header, line, strict=True)) for line in lines]
    sizes = [int(row["parameters"].replace(",", "")) for row in rows]
    assert [row["run"] for row in rows] == ["search", "plain", "universal"]
    assert sizes == pytest.approx(sizes[:1] * 3, rel=0.01) and rows[0]["swapped nodes"] and rows[2]["shortcut"]
    seconds = json.loads(Path("runs/prosqa/search/train_results.json").read_text())["train_cpu_seconds"]
    given = [float(line[line.index("--max_cpu_minutes") + 1]) for line in commands if "--max_cpu_minutes" in line]
    assert given == [seconds / 60] * 2


def test_a_later_stage_goes_on_from_the_one_before_with_the_searchs_time_for_it(commands, tmp_path):
    from reproduce import public_benchmarks, runner

    stages = [tmp_path / "first.yaml", tmp_path / "second.yaml"]
    for stage in stages:
        stage.write_text("task: chains\ntask_size: 1\n")
    runs = public_benchmarks.with_baselines("search", "", stages, [], [])

    (_, search), (last, plain) = (runner.train(run, Path("runs")) for run in runs[:2])

    def values(flag):
        return [line[line.index(flag) + 1] for line in commands if flag in line]

    assert list(map(Path, values("--model_name_or_path"))) == [Path("runs/search"), Path("runs/plain")]
    assert last == Path("runs/plain_stage_2") and search["train_steps"] == plain["train_steps"] == 4
    assert 60 * sum(map(float, values("--max_cpu_minutes"))) == pytest.approx(search["train_cpu_seconds"])


@pytest.mark.slow
def test_the_other_benchmarks_run(commands, capsys):
    save_backbone(Path("distilbert/distilgpt2"), "gpt2")
    rows = [{**row, "prompt": f"{row['prompt']} {STORY} What color is Greg?"} for row in lookup_rows()]
    for folder in ("gsm8k", "svamp", "qa2", "qa16", "qa17", "qa18"):
        write_files(f"data/{folder}", ["train.jsonl.gz"], rows[:4])
        for name in ("validation.jsonl", "test.jsonl"):
            write_jsonl(Path("data", folder, name), rows[4:])
    for name in ("test.jsonl", "test_3_blocks.jsonl"):
        write_jsonl(Path("data", name), get_task("blocksworld").held_out("test", 3, 5))

    for table in ("maths", "babi", "blocksworld"):
        reproduce(table, "--data_dir", "data", "--jobs", "1")

    out, err = capsys.readouterr()
    assert all(row in out for row in ("backbone alone, SVAMP", "qa18, universal", "search, 7 blocks", "| actions"))
    assert "qa15, qa19" in err


def test_missing_files_and_problems_that_training_may_hold_stop_the_runner():
    write_files("data", ["test.jsonl", "test_3_blocks.jsonl"], get_task("blocksworld").held_out("train", 2))

    with pytest.raises(SystemExit, match=r"no data.validation\.jsonl"):
        reproduce("prosqa", "--data_dir", "data")
    with pytest.raises(SystemExit, match="does not leave out"):
        reproduce("blocksworld", "--data_dir", "data")


def test_more_babi_rows_are_true_varied_and_never_held_out(monkeypatch):
    from reproduce import babi_rows

    monkeypatch.setattr(babi_rows, "COPIES", 300)
    train = Path(write_jsonl(Path("train.jsonl"), [{"prompt": f"{STORY} What color is Greg?", "completion": "green"}]))
    rows = list(babi_rows.training_rows("qa16", train, []))
    own = [row for row in rows if re.search(r"(\w+) is a \w+\. What color is \1\?", row["prompt"])]
    held_out = Path(write_jsonl(Path("test.jsonl"), own[:1]))

    written = list(babi_rows.training_rows("qa16", train, [held_out]))

    for row in rows:
        kinds, colours = (dict(re.findall(rf"(\w+) is ({start}\w+)\.", row["prompt"])) for start in ("a ", ""))
        colours |= {kinds[name]: colour for name, colour in colours.items()}
        asked = re.search(r"What color is (.*)\?", row["prompt"])[1]
        assert row["completion"] == colours[asked if asked in colours else kinds[asked]]
    assert len({row["prompt"] for row in rows}) > 280 and 120 < len(own) < 180
    assert len(written) == 299 and own[0] not in written


def test_the_backbone_alone_resumes_from_its_checkpoint(monkeypatch):
    from reproduce import backbone_alone
    from transformers import AutoModelForCausalLM, AutoTokenizer

    save_backbone(Path("backbone"), "gpt2")
    monkeypatch.setattr(backbone_alone, "SAVE_STEPS", 2)

    def train(folder, readings):
        ticks = iter(range(readings))
        monkeypatch.setattr(backbone_alone, "time", type("Clock", (), {"process_time": lambda: next(ticks)}))
        backbone_alone.train_alone("backbone", AutoTokenizer.from_pretrained("backbone"), lookup_rows(), 4, 0.1, folder)
        return AutoModelForCausalLM.from_pretrained(folder).state_dict()

    with pytest.raises(StopIteration):
        train(Path("broken"), 6)

    torch.testing.assert_close(train(Path("broken"), 4), train(Path("whole"), 8))


@pytest.mark.parametrize(("name", "size"), [("prosqa", 6), ("blocksworld", 7)])
def test_a_recipes_tokenizer_knows_every_phrase_of_its_task(name, size):
    task, recipe = get_task(name), yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text())
    tokenizer = build_tokenizer(task.texts(task.default_size), phrases=recipe["tokenizer_phrases"])
    collator, rows = DataCollatorForSearch(tokenizer), task.held_out("train", 200, size)

    ids = collator(rows)["input_ids"][0]

    assert collator.num_unknown_tokens == 0
    assert tokenizer.decode(ids, skip_special_tokens=True) == f"{rows[0].prompt} {rows[0].completion}"


def test_blocksworlds_tokens_tell_a_goal_from_a_fact_of_the_start():
    task, recipe = get_task("blocksworld"), yaml.safe_load((EXAMPLES / "blocksworld.yaml").read_text())
    tokenizer = build_tokenizer(task.texts(6), phrases=recipe["tokenizer_phrases"])
    starts, goals = set(), set()

    for row in task.held_out("train", 50):
        tokens = tokenizer.tokenize(row.prompt)
        middle = tokens.index(".\nMy goal is to have that")
        starts.update(tokens[:middle])
        goals.update(tokens[middle:])

    assert starts and goals and not starts & goals


@pytest.mark.parametrize(
    ("name", "accuracy", "swapped", "further"),
    [("prosqa_latent", 0.935, 0.18, {}), ("blocksworld", 0.92, 0.0, {"optimal": 0.865})],
)
def test_the_shipped_models_answer_from_their_search(name, accuracy, swapped, further, capsys):
    """The problems are seeded. The margin of 5 in 200 is for a processor that rounds a near tie the other way."""
    folder = EXAMPLES / "checkpoints" / name
    task = name.removesuffix("_latent")
    scoring = ["--task", task, "--task_size", "5", "--num_examples", "200", "--sweeps", "false"]

    assert main(["evaluate", "--model_name_or_path", str(folder), *scoring, "--only_controls", "swapped_nodes"]) == 0

    report = json.loads(capsys.readouterr().out)
    assert report["accuracy"] == pytest.approx(accuracy, abs=0.025)
    assert report["controls"]["swapped_nodes"]["accuracy"] == pytest.approx(swapped, abs=0.025)
    assert report.get("further_scores", {}) == pytest.approx(further, abs=0.025)
    assert sum(path.stat().st_size for path in folder.iterdir()) < 10_000_000
