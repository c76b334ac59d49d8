import json
import math
import runpy
from collections import Counter
from unittest.mock import patch

import pytest
import torch

from helpers import EXAMPLES, gradients, gumbel_noise, pair_batch, random_pairs, scrambled_model, write_jsonl
from search_transformer import shipped_model
from search_transformer.evaluation import length_benchmark
from search_transformer.evaluation.answers_benchmark import format_answers
from search_transformer.evaluation.benchmark import format_steps
from search_transformer.evaluation.flops import count_flops
from search_transformer.evaluation.meters import peak_bytes, time_jobs
from search_transformer.evaluation.paper_method import plain_search
from search_transformer.evaluation.workloads import METHODS, SHAPES, Shape, Workload
from search_transformer_cli import main
from search_transformer_cli.learning_time import LEARNERS, format_learning

TINY = ["--shapes", "demo", "--hidden_size", "16", "--prompt_length", "6", "--max_nodes", "2", "--repeats", "2"]


def test_the_plain_method_computes_what_the_fast_path_does():
    model = scrambled_model(expansion_attention="full").train()
    batch, noise = pair_batch(random_pairs([(6, 2)] * 3)), gumbel_noise(3, 4)

    fast = model(**batch, max_nodes=4, utility_threshold=math.inf, gumbel_noise=noise)
    plain = model(**batch, search_output=plain_search(model, batch["input_ids"][:, :6], 4, noise))

    results = [(output.logits, output.loss, gradients(model, output.loss)) for output in (fast, plain)]
    torch.testing.assert_close(*results, atol=2e-4, rtol=2e-3)


def test_the_memory_meter_counts_what_is_held_at_once_and_no_views():
    def job():
        for _ in range(3):
            torch.ones(1000).view(10, -1).add_(1) * 2

    assert peak_bytes(job) == 8000


def test_causal_attention_is_counted_in_both_passes():
    query = torch.randn(1, 2, 8, 4, requires_grad=True)

    def job():
        torch.nn.functional.scaled_dot_product_attention(query, query, query, is_causal=True).sum().backward()

    assert count_flops(job) == 2 * count_flops(job, skip_masked=True) == 6 * (2 * 2 * 8 * 8 * 4)


def test_jobs_report_their_median_and_spread():
    own_times = iter([3.0, 1.0, 8.0])

    assert time_jobs({"a": lambda: next(own_times)}, 3, 60)["a"] == {"seconds": 3, "least": 1, "most": 8, "runs": 3}


@pytest.mark.parametrize("name", SHAPES)
def test_the_llama_and_the_baselines_have_as_many_parameters_as_the_search(name):
    with torch.device("meta"):
        work = Workload(SHAPES[name], torch.device("meta"))
        counts = [work.model(method).num_parameters() for method in ("llama", "universal", "continuous")]

    assert counts == pytest.approx([work.num_parameters] * 3, rel=0.01)


def test_the_command_gives_each_method_the_times_of_its_own_job(capsys, monkeypatch):
    # A clock that only the jobs move: a run lasts its method's number, and a hundredth more each time.
    now, runs = [0.0], Counter()

    def timed(job):
        def run(self, method, batch, max_nodes=None):
            if max_nodes is None:
                runs[job, method] += 1
                now[0] += (METHODS.index(method) + 1) * (1 + runs[job, method] / 100)
            return job(self, method, batch, max_nodes)

        return run

    def clock():
        now[0] += 1e-6
        return now[0]

    for name in ("infer", "loss"):
        monkeypatch.setattr(Workload, name, timed(getattr(Workload, name)))
    for module in ("meters", "benchmark"):
        monkeypatch.setattr(f"search_transformer.evaluation.{module}.clock", clock)
    monkeypatch.setattr("search_transformer.evaluation.benchmark._MOST_BYTES", 1)
    assert main(["benchmark", *TINY, "--batch_sizes", "2", "--format", "json"]) == 0

    report = json.loads(capsys.readouterr().out)
    (batch,) = report["shapes"]["demo"]["batches"]
    # Before the two timed runs come a warm-up and, in training, a run for one row's memory. Training has two passes.
    for mode, first, passes in (("inference", 1.02, 1), ("training", 1.03, 2)):
        assert list(batch[mode]) == [*METHODS, "limit"]
        for number, result in enumerate((batch[mode][method] for method in METHODS), start=1):
            expected = [passes * number * (first + later) for later in (0, 0.005, 0.01)]
            assert [result["least"], result["seconds"], result["most"]] == pytest.approx(expected, abs=1e-4)
            assert result["peak_bytes"] > 0
    assert batch["training"]["paper"]["passes"] == 2
    assert 2 < batch["training"]["limit"]["flops"] / batch["inference"]["limit"]["flops"] < 6
    assert "in each of 2 passes" in format_steps(report["shapes"])


def test_each_length_is_measured_and_the_llama_stops_at_its_own(capsys, monkeypatch):
    monkeypatch.setattr(length_benchmark, "LLAMA_TOKENS", 100)

    assert main(["benchmark", "--prompt_lengths", "30", "300", "--repeats", "2", "--format", "json"]) == 0

    rows = json.loads(capsys.readouterr().out)["lengths"]
    assert [(row.pop("prompt_length"), *row) for row in rows] == [
        (30, "inference", "training", "llama"),
        (100, "llama"),
        (300, "inference", "training"),
    ]
    assert all(rows[2][job]["peak_bytes"] > 2 * rows[0][job]["peak_bytes"] for job in ("inference", "training"))


def test_the_time_to_learn_is_given_only_for_a_run_that_gets_there(capsys, tmp_path):
    constant = [{"prompt": f"Is {number} there?", "completion": "yes"} for number in range(100)]
    noise = [{"prompt": f"Is {number} there?", "completion": f"a{number}"} for number in range(100)]
    files = [str(write_jsonl(tmp_path / f"{name}.jsonl", rows)) for name, rows in {"a": constant, "b": noise}.items()]

    def runs(file, minutes, *learners):
        flags = ["--learners", *learners, "--seeds", "1", "--max_cpu_minutes", minutes, "--format", "json"]
        assert main(["benchmark", "--learn", file, *flags]) == 0
        return json.loads(capsys.readouterr().out)["learning"]

    learned, failed = runs(files[0], "10", "pointer"), runs(files[1], "0.001", *LEARNERS)

    (run,) = learned[files[0]]["pointer"]
    assert run["accuracy"] == 1 and 0 < run["seconds"] < 600
    assert [(run["seconds"], run["accuracy"]) for (run,) in failed[files[1]].values()] == [(None, 0)] * 4
    assert format_learning(failed).count("over 0.06") == 8


@pytest.mark.parametrize(
    "flags",
    [
        ["--shapes", "huge"],
        ["--methods", "llama"],
        ["--batch_sizes", "0"],
        ["--repeats", "1"],
        ["--seeds", "1"],
        ["--learners", "llama", "--learn", "chains"],
        ["--repeats", "3", "--learn", "chains"],
        ["--bf16", "--prompt_lengths", "10"],
        ["--prompt_lengths", "2000000"],
    ],
)
def test_bad_flags_are_named(flags, capsys):
    assert main(["benchmark", *flags]) == 1
    assert flags[0].removeprefix("--") in capsys.readouterr().err


def test_turning_a_fast_path_off_to_measure_it_changes_the_work_and_not_the_result():
    paths = runpy.run_path(str(EXAMPLES / "reproduce" / "fast_paths.py"))["PATHS"]
    work = Workload(Shape(16, 2, 2, 12, 3), torch.device("cpu"))
    model, logits = work.model("search"), []
    model.lm_head.register_forward_hook(lambda _, __, output: logits.append(output.detach().mean(dim=0)))

    def run(job):
        torch.manual_seed(1)
        model.zero_grad()
        with torch.profiler.profile() as profile:
            job(work, 8)
        return len(profile.profiler.kineto_results.events()), logits[-1], [weight.grad for weight in model.parameters()]

    for name, (job, *switch) in paths.items():
        with patch.object(*switch):
            operations, *plain = run(job)
        fast_operations, *fast = run(job)

        assert operations != fast_operations, name
        torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", ["simplelogic", "blocksworld"])
def test_turning_a_fast_path_of_the_pointer_search_off_changes_no_result(name):
    script = runpy.run_path(str(EXAMPLES / "reproduce" / "fast_paths.py"))
    work = script["Puzzles"](name)
    fast = {job: job(work, 2) for job in {job for job, *_ in script["POINTER_PATHS"].values()}}

    for path, (job, *switch) in script["POINTER_PATHS"].items():
        with patch.object(*switch):
            assert job(work, 2) == fast[job], path


def test_a_models_answers_are_timed_and_scored_beside_the_limit(capsys, tmp_path):
    rows = [{"prompt": "Which films share a writer with Nine Lanterns?", "answers": ["Low Tide at Noon"]}]
    rows += [{"prompt": "Who directed Winter Freight?", "answers": ["Nobody"]}]
    films = [
        "--model_name_or_path",
        shipped_model("films"),
        "--test_file",
        str(write_jsonl(tmp_path / "a.jsonl", rows)),
    ]
    films += ["--facts_file", str(EXAMPLES / "films.tsv"), "--format", "json"]

    def answers(*flags):
        assert main(["benchmark", *films, *flags]) == 0
        return json.loads(capsys.readouterr().out)["answers"]

    whole, capped = answers(), answers("--max_nodes", "1")

    assert (whole["accuracy"], capped["accuracy"], capped["num_nodes"]) == (0.5, 0, 1)
    assert whole["limit_seconds"] > 0 and "multiple of the limit" in format_answers(whole)
