"""`compare` trains the search and a baseline for equal time, and its verdict follows the evidence."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from backbones import save_backbone
from helpers import trained_model, write_jsonl
from search_transformer import SearchTrainer, build_tokenizer
from search_transformer.data import read_rows
from search_transformer.evaluation.comparison import verdict
from search_transformer.evaluation.metrics import wilson_interval
from search_transformer_cli import compare, main

pytestmark = pytest.mark.usefixtures("short_answers")


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"prompt": f"is {a} {b} odd?", "completion": "ny"[b % 2]} for a in range(6) for b in range(6)]
    file = write_jsonl(tmp_path / "rows.jsonl", rows)
    return ["compare", "--train_file", file, "--hidden_size", "16", "--max_steps", "2"]


def test_both_models_get_the_same_time_sizes_and_rows(command, tmp_path, capsys):
    rows = [{"prompt": f"{count} odd?", "completion": "ny"[count % 2]} for count in (0, 2, 4, 5)]
    flags = ["--test_file", write_jsonl(tmp_path / "test.jsonl", rows), "--nodes_per_step", "5", "--format", "json"]

    assert main([*command, *flags]) == 0

    result, folder = json.loads(capsys.readouterr().out), tmp_path / "runs" / "compare"
    search, plain = (AutoConfig.from_pretrained(folder / name) for name in ("search", "plain"))
    assert (search.nodes_per_step, plain.architecture, plain.hidden_size) == (5, "plain", 16)
    args = torch.load(folder / "plain" / "training_args.bin", weights_only=False)
    assert args.per_device_train_batch_size == 16
    assert 60 * args.max_cpu_minutes == pytest.approx(result["search"]["train_cpu_seconds"])
    assert result["plain"]["train_cpu_seconds"] >= 60 * args.max_cpu_minutes
    assert {(result[name]["num_examples"], result[name]["commonest_answer_rate"]) for name in ("search", "plain")} == {
        (4, 0.75)
    }
    assert result["verdict"].startswith("Neither model")


@pytest.mark.parametrize(
    ("flags", "share"), [([], 0.4), (["--learning_rate", "0.01"], 1), (["--action_space", "latent"], 1)], ids=str
)
def test_a_pointer_searchs_baseline_has_a_lower_rate_unless_a_flag_sets_one(command, flags, share):
    assert main([*command, *flags]) == 0

    search, plain = (
        torch.load(f"runs/compare/{name}/training_args.bin", weights_only=False) for name in ("search", "plain")
    )
    assert plain.learning_rate == pytest.approx(share * search.learning_rate)
    assert search.per_device_train_batch_size == plain.per_device_train_batch_size


@pytest.mark.parametrize("flags", [["--freeze", "output"], ["--use_peft"]], ids=str)
def test_a_backbones_baseline_is_that_backbone_fine_tuned_with_no_search(command, flags, tmp_path, capsys):
    backbone = save_backbone(tmp_path / "backbone", tokenizer=build_tokenizer(read_rows(command[2]), min_rows=1))

    assert main([*command, "--model_name_or_path", backbone, *flags, "--format", "json"]) == 0

    result, tuned = json.loads(capsys.readouterr().out), AutoModelForCausalLM.from_pretrained("runs/compare/backbone")
    assert result["backbone"]["train_cpu_seconds"] >= result["search"]["train_cpu_seconds"]
    ids = torch.tensor([[4, 5, 6, 7]])
    output = tuned(ids, prompt_length=2, output_hidden_states=True)
    torch.testing.assert_close(output.logits, tuned.lm_head(output.hidden_states[-1]))
    assert (output.logits - AutoModelForCausalLM.from_pretrained(backbone)(ids).logits).abs().max() > 1e-5


def test_an_interrupted_baseline_costs_none_of_the_search_and_a_finished_comparison_is_kept(
    command, monkeypatch, capsys, warnings_log
):
    report = compare._report

    def interrupt(trainer, *others):
        if not hasattr(trainer.model, "search"):
            raise KeyboardInterrupt
        return report(trainer, *others)

    with monkeypatch.context() as patch:
        patch.setattr(compare, "_report", interrupt)
        assert main(command) == 130
    capsys.readouterr()

    assert main(command) == 0

    out = capsys.readouterr().out
    assert warnings_log.text.count("Resuming from") == 2
    assert all(f"| {name} " in out for name in ("search", "plain", "commonest answer", "search, no nodes"))
    assert main(command) == 1
    assert "already holds a finished run" in capsys.readouterr().err


@pytest.mark.parametrize("interrupted", ["search", "plain"])
def test_an_interrupted_comparison_that_replaces_another_resumes_as_its_message_says(
    command, interrupted, monkeypatch, capsys
):
    assert main(command) == 0
    old, evaluate = Path("runs/compare/plain/train_results.json").read_text(), SearchTrainer.evaluate

    def interrupt(trainer, *others, **options):
        if trainer.args.output_dir.endswith(interrupted):
            raise KeyboardInterrupt
        return evaluate(trainer, *others, **options)

    with monkeypatch.context() as patch:
        patch.setattr(SearchTrainer, "evaluate", interrupt)
        assert main([*command, "--overwrite_output_dir"]) == 130
    assert "again without `overwrite_output_dir`" in capsys.readouterr().err

    assert main(command) == 0
    assert Path("runs/compare/plain/train_results.json").read_text() != old


def test_a_model_in_the_baselines_folder_stops_the_comparison_before_it_trains(command, capsys):
    shutil.copytree(trained_model("chains"), "runs/compare/plain")

    assert main(command) == 1

    assert "plain already holds a finished run or a model" in capsys.readouterr().err
    assert not Path("runs/compare/search").exists()


def test_train_fine_tunes_a_backbone_alone_and_refuses_the_flags_of_a_search(command, tmp_path, capsys):
    backbone = save_backbone(tmp_path / "backbone", tokenizer=build_tokenizer(read_rows(command[2]), min_rows=1))
    train = ["train", *command[1:3], "--max_steps", "2", "--model_name_or_path", backbone, "--architecture", "plain"]

    assert main([*train, "--output_dir", "alone"]) == 0
    assert main([*train, "--output_dir", "other", "--max_nodes", "4"]) == 1

    assert "--max_nodes does not apply" in capsys.readouterr().err
    tuned = AutoModelForCausalLM.from_pretrained("alone")
    output = tuned(torch.tensor([[4, 5, 6, 7]]), prompt_length=2, output_hidden_states=True)
    torch.testing.assert_close(output.logits, tuned.lm_head(output.hidden_states[-1]))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--architecture", "pause"], "leave --architecture out"),
        (["--push_to_hub"], "leave --push_to_hub out"),
        (["--lr_scheduler_type", "linear"], "Equal time needs"),
        (["--validation_fraction", "0"], "no rows to score"),
    ],
    ids=str,
)
def test_what_cannot_be_compared_is_refused_before_training(command, flags, message, tmp_path, capsys):
    assert main([*command, *flags]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


def scores(right):
    return {"accuracy": right / 200, "interval": wilson_interval(right, 200), "commonest_answer_rate": 0.3}


@pytest.mark.parametrize(("one_beam", "end"), [(130, "by checking its answers' steps."), (188, "with no nodes.")])
def test_the_verdict_credits_a_check_only_if_one_beam_does_worse(one_beam, end):
    controls = {"no_nodes": scores(190), "one_beam": scores(one_beam)}

    assert verdict({"search": {**scores(190), "controls": controls}, "plain": scores(120)}).endswith(end)


@pytest.mark.parametrize(
    ("search", "no_nodes", "plain", "start"),
    [
        (190, 100, 120, "The search is worth it here: it is 35.0 points ahead of plain"),
        (190, 188, 120, "The model is 35.0 points ahead of plain, but not by searching"),
        (130, 20, 120, "The search shows no gain here: a difference of 5.0 points"),
        (120, 20, 190, "The search is not worth it here: plain is 35.0 points ahead"),
        (62, 0, 10, "Neither model"),
    ],
)
def test_the_verdict(search, no_nodes, plain, start):
    controls = {"no_nodes": scores(no_nodes), "one_step": scores(0)}

    assert verdict({"search": {**scores(search), "controls": controls}, "plain": scores(plain)}).startswith(start)
