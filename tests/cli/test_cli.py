import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import time

import pytest
import torch

from helpers import lookup_rows, write_jsonl
from search_transformer import SearchTrainer, SearchTransformerConfig, SearchTransformerForCausalLM
from search_transformer.search.latent.space import LatentSpace
from search_transformer_cli import main
from search_transformer_cli.model_flags import integer_or_none, number_or_none
from search_transformer_cli.parsing import Parser

pytestmark = pytest.mark.usefixtures("short_answers")
ROWS = lookup_rows()
SMALL = ["--hidden_size", "32", "--num_hidden_layers", "1", "--train_max_nodes", "1", "--train_extra_nodes", "1"]


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert code == status, err
        return err if status else out

    return run


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    data = write_jsonl(folder / "rows.jsonl", ROWS)
    flags = ["--max_steps", "80", "--tokenizer_min_rows", "1", *SMALL]
    assert main(["train", "--train_file", data, "--output_dir", str(folder / "run"), *flags]) == 0
    return folder


def test_a_trained_model_answers_in_a_new_process(trained, monkeypatch):
    # The tests' small workspace makes torch warn on a GPU, and a user's process does not have it.
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG")
    command = [sys.executable, "-m", "search_transformer_cli", "generate", "--model_name_or_path", trained / "run"]
    prompts = [row["prompt"] for row in ROWS[:2]]

    result = subprocess.run(
        [*command, "--prompt", prompts[0], "--prompt", prompts[1]], capture_output=True, text=True, check=True
    )

    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["prompt"], line["completion"]) for line in lines] == [(prompts[0], "n,n"), (prompts[1], "s,n")]
    assert result.stderr == ""


def test_generate_reads_a_file_and_takes_the_knobs(run, trained):
    knobs = ["--utility_threshold", "inf", "--max_nodes", 7]

    out = run("generate", "--model_name_or_path", trained / "run", "--test_file", trained / "rows.jsonl", *knobs)

    assert [json.loads(line)["num_nodes"] for line in out.splitlines()] == [7] * 8


def test_evaluate_scores_a_gzipped_file_with_the_controls(run, trained, tmp_path):
    renamed = "".join(json.dumps({"q": row["prompt"], "a": row["completion"]}) + "\n" for row in ROWS)
    (tmp_path / "test.jsonl.gz").write_bytes(gzip.compress(renamed.encode()))
    columns = ["--prompt_column", "q", "--completion_column", "a"]

    out = run("evaluate", "--model_name_or_path", trained / "run", "--test_file", tmp_path / "test.jsonl.gz", *columns)

    report = json.loads(out)
    assert (report["num_examples"], report["exact_match"]) == (8, 1)
    assert {"one_step", "no_nodes"} <= report["controls"].keys() and "swapped_nodes" not in report["controls"]


def test_yaml_is_typed_like_flags_and_flags_win(run, tmp_path):
    (tmp_path / "recipe.yaml").write_text(
        "task: chains\ntask_size: 2\nmax_steps: 50\nlearning_rate: 3e-4\nwarmup_steps: 0\nlogging_steps: 1\n"
        "curriculum: no\nnode_gradient_clip: null\nblock_type: bert\nexpansion_config: {num_hidden_layers: 3}\n"
    )

    metrics = json.loads(
        run("train", "--config", tmp_path / "recipe.yaml", "--output_dir", tmp_path / "run", "--max_steps", 2)
    )

    config, state = (
        json.loads((tmp_path / "run" / name).read_text()) for name in ("config.json", "trainer_state.json")
    )
    assert (metrics["train_steps"], metrics["curriculum_level"], state["log_history"][0]["learning_rate"]) == (
        2,
        2,
        3e-4,
    )
    assert (config["node_gradient_clip"], config["expansion_config"]["num_hidden_layers"]) == (None, 3)
    report = json.loads(
        run(
            "evaluate",
            "--model_name_or_path",
            tmp_path / "run",
            "--task",
            "chains",
            "--task_size",
            2,
            "--num_examples",
            6,
        )
    )
    assert [(level["difficulty"], level["num_examples"]) for level in report["by_difficulty"]] == [(1, 3), (2, 3)]


@pytest.mark.parametrize(
    ("architecture", "task"),
    [("plain", "chains"), ("universal", "arithmetic"), ("pause", "reachability"), ("continuous", "chains")],
)
def test_a_baseline_of_equal_size_trains_and_is_scored_by_the_same_commands(run, tmp_path, architecture, task):
    problems, folder = ["--task", task, "--task_size", 1], tmp_path / "run"
    flags = ["--architecture", architecture, "--match_parameters", "--max_steps", 2, "--max_nodes", 4]

    run("train", *problems, *flags, "--output_dir", folder)
    report = json.loads(run("evaluate", "--model_name_or_path", folder, *problems, "--num_examples", 4))

    config = json.loads((folder / "config.json").read_text())
    ours = SearchTransformerForCausalLM(SearchTransformerConfig(vocab_size=config["text_config"]["vocab_size"]))
    assert config["architecture"] == architecture
    assert report["num_parameters"] == pytest.approx(ours.num_parameters(), rel=0.005)
    assert set(report["controls"]) == {"flipped_fact", "shortcut"}
    assert "no search" in run("generate", "--model_name_or_path", folder, *problems, "--utility_threshold", 1, status=1)


def test_evaluate_writes_a_table_json_and_plots(run, trained, tmp_path):
    data = write_jsonl(tmp_path / "rows.jsonl", [{**row, "difficulty": index % 2} for index, row in enumerate(ROWS)])
    flags = ["--test_file", data, "--format", "table", "--report_dir", tmp_path / "report", "--max_nodes", 4]

    out = run("evaluate", "--model_name_or_path", trained / "run", *flags)

    assert re.search(r"\| all +\| 100.0 \(67.6 to 100.0\)", out)
    assert (tmp_path / "report" / "report.md").read_text() == out
    assert json.loads((tmp_path / "report" / "report.json").read_text())["accuracy"] == 1
    assert [path.read_bytes()[1:4] for path in (tmp_path / "report").glob("*.png")] == [b"PNG"] * 4


def test_a_model_trains_further_on_plain_text(run, trained, tmp_path):
    data = write_jsonl(tmp_path / "text.jsonl", [{"body": row["prompt"]} for row in ROWS])
    source = [
        "--model_name_or_path",
        trained / "run",
        "--train_file",
        data,
        "--validation_file",
        data,
        "--text_column",
        "body",
    ]

    metrics = json.loads(run("train", *source, "--output_dir", tmp_path / "run", "--max_steps", 2, "--max_nodes", 3))

    assert metrics["eval_loss"] > 0
    assert json.loads((tmp_path / "run" / "config.json").read_text())["max_nodes"] == 3


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([{"prompt": "", "completion": "a"}], [], "rows.jsonl, line 9: the prompt is empty"),
        ([{"prompt": "a", "completion": None}], [], "rows.jsonl, line 9: the row has no answer"),
        ([{"prompt": "a"}], [], "rows.jsonl, line 9: there is no column 'completion'"),
        (
            [{"prompt": "a " * 3000, "completion": "b"}],
            ["--action_space", "latent"],
            "rows.jsonl, line 9: the prompt has 3000 tokens",
        ),
        ([], ["--utility_threshold", "0"], "`utility_threshold` must be a number above 0"),
        ([], ["--utility_cutoff", "1"], "strictly between 0 and 1"),
        ([], ["--hidden_size", "30", "--num_attention_heads", "4"], "not a multiple"),
        ([], ["--architecture", "plain", "--child_penalty", "1"], "--child_penalty does not apply"),
        ([{"prompt": "a" * 1_000_001, "completion": "b"}], [], "line 9: the row's text has over 1,000,000 characters"),
        ([], ["--max_nodes", "5000", "--action_space", "latent"], "the limit is 4096"),
        ([], ["--max_nodes", "200000"], "the limit is 131072"),
        ([], ["--report_to", "swanlab"], "no such integration is installed"),
        ([], ["--max_step", "3"], "did you mean --max_steps?"),
        ([], ["--gradient_accumulation_steps", "-1"], "must be an integer of at least 1"),
        ([], ["--text_config", "[" * 100_000], "--text-config: the JSON is nested too deeply"),
        ([], ["--max_steps", "many"], "invalid int value"),
        ([], ["--learning_rate", "1e30", "--warmup_steps", "0"], "not finite"),
    ],
)
def test_train_reports_bad_input_in_one_message(run, tmp_path, rows, flags, message):
    data = write_jsonl(tmp_path / "rows.jsonl", ROWS + rows)

    assert message in run(
        "train", "--train_file", data, "--output_dir", tmp_path / "run", "--max_steps", 9, *flags, status=1
    )
    assert not (tmp_path / "run" / "config.json").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task: chains\nmax_stepz: 2", "line 2: unknown key 'max_stepz' (did you mean max_steps?)"),
        ("task: chains\nmax_steps: 2.5", "line 2: argument --max_steps"),
        ("seed: 1\nseed: 2", "line 2: 'seed' is set twice"),
        ("seed: [1, 2]", "line 1: seed takes one value"),
        ("- task", "must hold `flag: value` lines"),
        ("task: [", "not valid YAML"),
        ("freeze: [[output]]", "line 1: freeze takes no nested list"),
        pytest.param("task: " + "[" * 5000 + "]" * 5000, "recipe.yaml is nested too deeply", id="deep"),
        ("text_config: &loop {a: *loop}", "recipe.yaml is nested too deeply"),
    ],
)
def test_a_bad_yaml_file_is_reported_with_its_line(run, tmp_path, text, message):
    (tmp_path / "recipe.yaml").write_text(text)

    assert message in run("train", "--config", tmp_path / "recipe.yaml", status=1)


@pytest.mark.slow
def test_a_killed_run_resumes_in_a_new_process_and_ends_with_the_same_weights(tmp_path):
    def start(name):
        flags = ["--task", "chains", "--task_size", "3", "--curriculum_threshold", "0", "--tokenizer_kind", "bpe"]
        flags += ["--max_steps", "60", "--save_steps", "5", "--per_device_train_batch_size", "8"]
        command = [sys.executable, "-m", "search_transformer_cli", "train", *flags, "--output_dir", tmp_path / name]
        environment = {**os.environ, "OMP_NUM_THREADS": "1"}
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=environment)

    with start("killed") as process:
        while process.poll() is None and not (tmp_path / "killed" / "checkpoint-15").exists():
            time.sleep(0.01)
        process.kill()

    assert "Resuming from" in start("killed").communicate()[1]
    start("whole").communicate()
    killed, whole = ((tmp_path / name / "model.safetensors").read_bytes() for name in ("killed", "whole"))
    assert killed == whole


@pytest.mark.slow
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "google-bert/bert-base-cased"])
def test_a_hub_tokenizer_trains_and_spells_the_answers(run, trained, tmp_path, name):
    data, steps = trained / "rows.jsonl", ["--max_steps", 120, "--save_strategy", "no"]

    run("train", "--train_file", data, "--tokenizer_name_or_path", name, "--output_dir", tmp_path, *steps, *SMALL)
    out = run("generate", "--model_name_or_path", tmp_path, "--test_file", data)

    assert [json.loads(line)["completion"] for line in out.splitlines()] == [row["completion"] for row in ROWS]


def test_a_finished_run_is_not_overwritten(run, trained):
    err = run("train", "--train_file", trained / "rows.jsonl", "--output_dir", trained / "run", status=1)

    assert "already holds a finished run" in err


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
@pytest.mark.parametrize(
    "damage", [lambda path: path.write_bytes(path.read_bytes()[:90]), lambda path: path.unlink()], ids=["cut", "gone"]
)
def test_a_damaged_model_is_reported_by_name(run, trained, tmp_path, name, damage):
    folder = shutil.copytree(trained / "run", tmp_path / "copy")
    damage(folder / name)

    assert str(folder) in run("generate", "--model_name_or_path", folder, "--prompt", "where", status=1)


def test_an_empty_prompt_is_refused_and_an_unknown_word_reported(run, trained, warnings_log):
    command = ["generate", "--model_name_or_path", trained / "run", "--prompt"]

    assert "--prompt 1: the prompt is empty" in run(*command, "", status=1)
    run(*command, "where is Paris ?")
    assert re.search(r"1 token\(s\) that are unknown.*Paris", warnings_log.text)


def test_the_strategy_its_limits_and_votes_can_be_set_at_test_time(run, trained):
    def evaluate(*flags, status=0):
        source = ["--model_name_or_path", trained / "run", "--test_file", trained / "rows.jsonl"]
        quick = ["--sweeps", False, "--only_controls", "last_node", "--utility_threshold", "inf"]
        return run("evaluate", *source, *quick, *flags, status=status)

    full_tree = json.loads(evaluate("--search_strategy", "breadth_first", "--max_depth", 1, "--max_children", 3))
    one, three = (json.loads(evaluate("--max_nodes", 2, "--num_votes", votes)) for votes in (1, 3))

    assert (full_tree["num_nodes"], full_tree["branching_rate"]) == (3, pytest.approx(2 / 3))
    assert list(three["controls"]) == ["last_node"] and three["flops"] == 3 * one["flops"]
    assert "register_strategy" in evaluate("--search_strategy", "widest", status=1)
    assert "no effect" in evaluate("--search_strategy", "best_first", "--num_votes", 3, status=1)


@pytest.mark.parametrize("command", ["train", "generate", "evaluate", "view", "benchmark"])
def test_no_flag_takes_nan_or_a_negative_number(trained, tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    model, data = ["--model_name_or_path", trained / "run"], trained / "rows.jsonl"
    needed = {
        "train": ["--train_file", data, "--output_dir", "run", "--max_steps", 1],
        "generate": [*model, "--task", "chains", "--task_size", 1],
        "evaluate": [*model, "--task", "chains", "--task_size", 1],
        "view": [*model, "--prompt", "where"],
        "benchmark": ["--shapes", "demo", "--methods", "search", "--batch_sizes", 1, "--training", False],
    }[command]
    parsers = []
    with monkeypatch.context() as patch:
        patch.setattr(Parser, "parse", lambda parser, _: parsers.append(parser) or parser.error("Only its flags"))
        main([command, "--config", "unread.yaml"])
    numeric = [
        action.dest for action in parsers[0]._actions if action.type in (int, float, integer_or_none, number_or_none)
    ]

    def is_refused(name, value):
        others = [*model, "--use_peft"] if name.startswith("lora_") else []
        others += ["--architecture", "universal"] * (name == "ponder_loss_weight")
        status = main([str(argument) for argument in (command, *needed, *others, f"--{name}={value}")])
        return status == 1 and name in capsys.readouterr().err

    # An infinite threshold or time is no limit, and an infinite clip is none.
    unlimited = ("utility_threshold", "train_utility_threshold", "max_seconds", "max_memory_gb", "node_gradient_clip")
    cases = [(name, value) for name in numeric for value in ("nan", "-2", *["inf"] * (name not in unlimited))]
    assert "max_nodes" in numeric
    assert [case for case in cases if not is_refused(*case)] == []


@pytest.mark.parametrize(("flags", "advice"), [([], "It resumes from"), (["--save_strategy", "no"], "model is saved")])
def test_the_advice_after_an_interruption_of_the_final_scoring_holds(
    run, trained, tmp_path, monkeypatch, flags, advice
):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    data = trained / "rows.jsonl"
    command = ["train", "--train_file", data, "--test_file", data, "--output_dir", tmp_path, "--max_steps", 3, *flags]
    with monkeypatch.context() as patch:
        patch.setattr(SearchTrainer, "evaluate", interrupt)
        assert advice in run(*command, status=130)

    run("generate", "--model_name_or_path", tmp_path, "--prompt", "where")
    if not flags:
        metrics = json.loads(run(*command))
        assert metrics["train_steps"] == 3 and "test_exact_match" in metrics


@pytest.mark.parametrize(
    "allocate", [lambda: torch.empty(2**58, device="cpu"), lambda: bytearray(2**60)], ids=["torch", "python"]
)
@pytest.mark.parametrize("method", ["__init__", "plant"])
def test_running_out_of_memory_is_one_message(run, trained, monkeypatch, allocate, method):
    monkeypatch.setattr(LatentSpace, method, lambda *_, **__: allocate())

    err = run("generate", "--model_name_or_path", trained / "run", "--prompt", "where", status=1)

    assert "Out of memory" in err and "--batch_size" in err


@pytest.mark.parametrize(
    ("command", "flag"), [("generate", "--prompt"), ("view", "--prompt"), ("view", "--completion")]
)
def test_text_that_is_not_utf_8_is_refused_by_its_flag(run, trained, command, flag):
    err = run(command, "--model_name_or_path", trained / "run", "--prompt", "where", flag, "caf\udce9", status=1)

    assert f"{flag} is not valid UTF-8" in err


def test_an_adapters_checkpoint_answers_as_the_merged_model_and_resumes_only_with_its_settings(run, trained, tmp_path):
    command = ["train", "--model_name_or_path", trained / "run", "--use_peft", "--train_file", trained / "rows.jsonl"]
    command += ["--output_dir", tmp_path, "--max_steps", 1]
    run(*command)
    (tmp_path / "train_results.json").unlink()

    generate = "generate", "--prompt", "where", "--model_name_or_path"

    assert run(*generate, tmp_path / "checkpoint-1") == run(*generate, tmp_path)
    assert "lora_alpha (8 then, 4 now)" in run(*command, "--lora_alpha", 4, status=1)
    run(*command)


def test_a_shown_tree_costs_one_more_search_and_no_more_warnings(run, trained, monkeypatch, warnings_log):
    command = ["generate", "--model_name_or_path", trained / "run", "--prompt", "where is Paris ?"]
    plain, searches, plant = run(*command), [], LatentSpace.plant
    warnings = list(warnings_log.messages)
    warnings_log.clear()
    monkeypatch.setattr(LatentSpace, "plant", lambda *args: searches.append(1) or plant(*args))

    assert run(*command, "--show_tree") == plain
    assert (len(searches), len(warnings_log.messages)) == (2, len(warnings))
