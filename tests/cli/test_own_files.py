"""From a user's file to answers: preview, the validation split, pipes, logs and a full disk."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from datasets import Dataset, DatasetDict
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from helpers import lookup_rows, trained_model, write_jsonl
from search_transformer import SearchTrainer
from search_transformer.configuration.presets import PRESETS
from search_transformer.evaluation import SearchTrace
from search_transformer.training.checkpoints import begin_save
from search_transformer_cli import main
from search_transformer_cli.parsing import Parser

pytestmark = pytest.mark.usefixtures("short_answers")
CHAINS = trained_model("chains")
TINY = ["--hidden_size", 16, "--max_nodes", 2, "--per_device_train_batch_size", 4]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        code = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed

    return run


def parse(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("tokenizer", [[], ["--tokenizer_name_or_path", CHAINS]], ids=["words", "a tokenizer"])
def test_preview_prints_the_rows_and_counts_them(run, tokenizer):
    Path("rows.csv").write_text("Question;Answer;difficulty\nup?;007;1\nup?;007;1\nUP?;no;2\na b, c d;007;3\n")

    out, err = run("preview", "--train_file", "rows.csv", *tokenizer)

    assert parse(out)[2:] == [{"prompt": "UP?", "completion": "no"}, {"prompt": "a b, c d", "completion": "007"}]
    assert err.splitlines() == [
        "rows: 4",
        "prompt tokens: min 2, median 2, max 5",
        "completion tokens: min 1, median 1, max 1",
        "duplicate rows: 1",
        "distinct prompts: 2, of which 1 have more than one answer",
        "commonest answer: '007', in 75.0% of the rows",
    ]


def test_preview_writes_utf8_in_any_locale_and_stops_quietly_when_its_reader_does(tmp_path):
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"prompt": "café", "completion": "b"}] * 20_000)
    command = [sys.executable, "-m", "search_transformer_cli", "preview", "--train_file", rows]
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as process:
        assert "café".encode() in process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize(
    ("content", "status"),
    [
        ("question,answer,{0}\n{0},{0},x\n", 0),
        ("{0},other\na,b\n", 1),
        ("question,answer\na,b,{0}\n", 1),
        ('{{"input": "a", "output": "b"}}\n{{"input": "a", {1}: "b"}}\n', 1),
    ],
    ids=["cells", "header", "extra cell", "key"],
)
def test_control_characters_in_data_never_reach_the_terminal(run, content, status, warnings_log):
    text = "a\x1b[2J\x07\x7f\x9b\u202eb"
    Path("rows.csv").write_text(content.format(text, json.dumps(text)), encoding="utf-8")

    out, err = run("preview", "--train_file", "rows.csv", status=status)

    assert (out + err + "".join(warnings_log.messages)).replace("\n", "").isprintable()
    assert parse(out) == [{"prompt": text, "completion": text}] * (status == 0)


def test_encoding_is_a_flag_for_files_and_for_standard_input(run, monkeypatch):
    content = "question,answer\n山は?,富士\n".encode("shift_jis")
    Path("rows.csv").write_bytes(content)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))

    previewed, _ = run("preview", "--train_file", "rows.csv", "--encoding", "shift_jis")
    answered, _ = run("generate", "--model_name_or_path", CHAINS, "--encoding", "shift_jis")

    assert parse(previewed)[0]["prompt"] == parse(answered)[0]["prompt"] == "山は?"


def test_validation_is_split_off_by_prompt_and_evaluate_finds_it(run, monkeypatch, warnings_log):
    rows = [{"prompt": form.format(n), "completion": str(n % 3)} for n in range(40) for form in ("is {}", "IS  {}")]
    trained, check_rows = [], SearchTrainer.check_rows

    def spy(self, rows, name):
        trained.extend(row["prompt"].split()[1] for row in rows if name == "Training data")
        return check_rows(self, rows, name)

    monkeypatch.setattr(SearchTrainer, "check_rows", spy)
    data = write_jsonl(Path("rows.jsonl"), rows)

    out, _ = run("train", "--train_file", data, "--test_file", data, "--output_dir", "run", "--max_steps", 1, *TINY)

    held_out = [row["prompt"].split()[1] for row in parse(Path("run/_validation.jsonl").read_text())]
    assert (len(trained), len(held_out), set(trained) & set(held_out)) == (72, 8, set())
    assert "eval_exact_match" in json.loads(out)
    assert "72 of 80 test prompts also occur in the training data (first: rows.jsonl, line" in warnings_log.text
    warnings_log.clear()
    evaluate = ["evaluate", "--model_name_or_path", "run", "--controls", False, "--sweeps", False]
    assert json.loads(run(*evaluate).out)["num_examples"] == 8
    assert "also occur" not in warnings_log.text
    run(*evaluate, "--test_file", data)
    assert "72 of 80 test prompts also occur" in warnings_log.text


def test_a_named_data_set_brings_its_own_splits_and_tensorboard_gets_the_search_logs(run):
    rows = Dataset.from_list(lookup_rows())
    DatasetDict(train=rows, validation=rows.take(3), test=rows.take(2)).save_to_disk("data")
    logs = ["--report_to", "tensorboard", "--logging_steps", 1, "--max_steps", 2]

    run("train", "--dataset_name", "data", "--output_dir", "run", *logs, *TINY)

    assert "validation rows: 3" in Path("run/README.md").read_text(encoding="utf-8")
    assert len(parse(run("generate", "--model_name_or_path", "run", "--dataset_name", "data").out)) == 2
    events = EventAccumulator(str(min(Path("run").rglob("events.*")).parent)).Reload()
    assert {"train/utility_loss", "train/num_nodes", "eval/exact_match"} <= set(events.Tags()["scalars"])


@pytest.mark.parametrize("flags", [[], ["--test_file", "-"]], ids=["piped", "named"])
def test_generate_answers_standard_input_in_order(run, flags, monkeypatch):
    prompts = [f"v1 v2 , v{n} v{n + 20} , " + "v90 v91 , v92 v93 , " * (n % 2) + f"? v{n}" for n in range(10, 15)]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\r\n".join(prompts).encode())))

    out, _ = run("generate", "--model_name_or_path", CHAINS, "--batch_size", 2, *flags)

    assert [(line["prompt"], line["completion"]) for line in parse(out)] == [
        (prompt, f"v{n}") for n, prompt in enumerate(prompts, start=30)
    ]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("name", ["checkpoint-4/optimizer.pt", "checkpoint-4/tokenizer.json", "tokenizer.json"])
def test_a_full_disk_leaves_the_last_checkpoint_whole_and_the_run_resumes(run, name, monkeypatch):
    data = write_jsonl(Path("rows.jsonl"), lookup_rows())
    train = ["train", "--train_file", data, "--max_steps", 6, "--save_steps", 2, "--save_total_limit", 1, *TINY]
    # What a kill during a save leaves. It must not push the whole checkpoint out.
    begin_save(Path("run/checkpoint-9"))
    full, log = Path("run", name), SearchTrainer.log

    def fill_the_disk(self, *arguments):
        if self.state.global_step == 3:
            if "checkpoint" in name:
                begin_save(full.parent)
            full.symlink_to("/dev/full")
        log(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(SearchTrainer, "log", fill_the_disk)
        _, err = run(*train, "--logging_steps", 1, "--output_dir", "run", status=1)
    full.unlink(missing_ok=True)
    run(*train, "--output_dir", "run")
    run(*train, "--output_dir", "whole")

    assert f"It resumes from run/checkpoint-{2 if 'checkpoint' in name else 6}, which is whole" in err
    assert_close(load_file("run/model.safetensors"), load_file("whole/model.safetensors"), atol=0, rtol=0)


def test_a_preset_shapes_a_new_search_transformer_only(run):
    train = ["train", "--task", "chains", "--task_size", 1, "--max_steps", 1, "--output_dir", "run"]

    run(*train, *TINY, "--preset", "paper", "--child_penalty", 1)

    config = json.loads(Path("run/config.json").read_text())
    assert {name: config[name] for name in PRESETS["paper"]} == {**PRESETS["paper"], "child_penalty": 1}
    assert "--preset does not apply" in run(*train, "--preset", "paper", "--architecture", "plain", status=1).err
    for flag, value in {"--preset": "paper", "--action_space": "latent"}.items():
        assert f"{flag} shapes a new model" in run(*train, flag, value, "--model_name_or_path", "run", status=1).err


def test_yaml_takes_exponents_as_numbers_inside_a_stacks_config_too(tmp_path):
    (tmp_path / "a.yaml").write_bytes("# café\nstack: {eps: 1e-6, name: '1e-6'}\n".encode("cp1252"))
    parser = Parser("any", [])
    parser.add_argument("--stack", type=json.loads)

    assert parser.parse(["--config", str(tmp_path / "a.yaml")])[1] == {"stack": {"eps": 1e-6, "name": "1e-6"}}


def test_a_config_that_is_not_text_gets_no_advice_about_the_encoding_flag(run):
    Path("a.yaml").write_bytes("# 山、川。\n".encode("shift_jis"))

    _, err = run("train", "--config", "a.yaml", status=1)

    assert "Save it as UTF-8" in err and "--encoding" not in err


def test_a_shown_tree_keeps_the_rows_tools_and_the_strategy(run):
    shutil.copytree(CHAINS, "model")
    Path("model/chat_template.jinja").write_text("{{ tools[0].name }} {{ messages[0].content }}")
    row = {"prompt": [{"role": "user", "content": "v17 , v9 v3 , ? v9"}], "tools": [{"name": "v3"}]}
    command = ["generate", "--model_name_or_path", "model", "--test_file", write_jsonl(Path("rows.jsonl"), [row])]

    run(*command, "--trace_file", "trace.json", "--search_strategy", "breadth_first", "--max_nodes", 4)

    trace = SearchTrace.load("trace.json")
    assert "".join(trace.tokens).strip().startswith("v3 v17")
    assert [node.parent for node in trace.nodes] == [-1, 0, 0, 1, 1]


def test_a_run_that_fd6d41e_began_resumes_with_its_own_tokenizer_and_only_on_its_own_rows(run, warnings_log):
    shutil.copytree(Path(__file__).with_name("released_run"), "run")
    flags = ["--output_dir", "run", "--action_space", "latent", "--hidden_size", 8, "--num_attention_heads", 2]
    train = ["train", *flags, "--max_nodes", 2, "--train_file"]
    others, rows = write_jsonl(Path("other.jsonl"), lookup_rows()[1:]), write_jsonl(Path("rows.jsonl"), lookup_rows())

    assert "training data checksum" in run(*train, others, "--max_steps", 3, status=1).err
    assert json.loads(run(*train, rows, "--max_steps", 3).out)["train_steps"] == 3

    assert "Resuming from run/checkpoint-2" in warnings_log.text
    assert '" room3"' in Path("run/tokenizer.json").read_text(encoding="utf-8")
