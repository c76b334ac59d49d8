"""`--facts_file` in each command, and `load_facts` with the stock `Trainer` and `pipeline`."""

import json
import random
from pathlib import Path

import pytest
from transformers import Trainer, TrainingArguments, pipeline

from helpers import EXAMPLES, trained_model, write_jsonl
from search_transformer import (
    DataCollatorForSearch,
    SearchTransformerConfig,
    SearchTransformerForCausalLM,
    build_tokenizer,
)
from search_transformer.evaluation import SearchTrace, generate_answers
from search_transformer.tokenization import prepare_tokenizer
from search_transformer_cli import main

pytestmark = pytest.mark.usefixtures("short_answers")


def staff(seed):
    """A table of who works where, and for each team, the question of who is in it."""
    rng = random.Random(seed)

    def name():
        return "".join(rng.choices("bcdfgklmnprst", k=5)).capitalize()

    teams = {name(): [f"{name()} {name()}" for _ in range(rng.randint(1, 3))] for _ in range(60)}
    table = [[person, team, name()] for team, people in teams.items() for person in people]
    return table, [{"prompt": f"Who is in {team}?", "answers": people} for team, people in teams.items()]


def save(folder, seed):
    table, rows = staff(seed)
    (facts := folder / f"staff{seed}.csv").write_text(
        "".join(",".join(row) + "\n" for row in [["name", "team", "desk"], *table])
    )
    return str(facts), write_jsonl(folder / f"rows{seed}.jsonl", rows)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("staff")
    facts, rows = save(folder, 0)
    flags = [
        "--max_steps",
        "60",
        "--logging_steps",
        "20",
        "--train_max_depth",
        "3",
        "--output_dir",
        str(folder / "run"),
    ]
    assert main(["train", "--facts_file", facts, "--train_file", rows, *flags]) == 0
    return str(folder / "run")


def test_the_logged_loss_falls_and_the_logged_accuracy_rises_as_sets_are_learned(run):
    history = json.loads(Path(run, "trainer_state.json").read_text())["log_history"]
    losses, accuracies = ([logs[name] for logs in history if "loss" in logs] for name in ("loss", "answer_accuracy"))

    assert len(losses) == 3 and losses == sorted(losses, reverse=True)
    assert accuracies[-1] > 0.95


@pytest.mark.parametrize("more", [[], ["--show_tree"]])
def test_a_model_answers_from_new_facts_with_whole_sets_and_cites_their_lines(run, tmp_path, capsys, more):
    (facts, _), (table, rows) = save(tmp_path, 1), staff(1)
    row = next(row for row in rows if len(row["answers"]) == 3)

    assert (
        main(
            [
                "generate",
                "--model_name_or_path",
                run,
                "--facts_file",
                facts,
                "--prompt",
                row["prompt"],
                "--explain",
                *more,
            ]
        )
        == 0
    )

    line = json.loads(capsys.readouterr().out)
    assert sorted(line["answers"]) == sorted(row["answers"])
    assert line["completion"] == line["answers"][0]
    assert sorted(line["explanation"]) == sorted(
        f"name: {name} | team: {team} | desk: {desk} [{facts}, line {number}]"
        for number, (name, team, desk) in enumerate(table, start=2)
        if name in row["answers"]
    )


def test_a_second_file_and_a_row_in_the_prompt_add_facts(run, tmp_path, capsys):
    (more := tmp_path / "more.tsv").write_text("Ann Lee\tOwls\tK1\n")
    facts = ["--facts_file", save(tmp_path, 1)[0], str(more)]

    assert main(["generate", "--model_name_or_path", run, *facts, "--prompt", "Bo Ek\tOwls\tK2\nWho is in Owls?"]) == 0

    assert sorted(json.loads(capsys.readouterr().out)["answers"]) == ["Ann Lee", "Bo Ek"]


@pytest.mark.parametrize(
    ("prompt", "answers"),
    [
        ("What genres are the films that share a director with Low Tide at Noon?", ["Mystery"]),
        ("Who directed Unknown Picture?", []),
        ("What language is Nine Lanterns in?", []),
    ],
)
def test_the_shipped_model_gives_a_set_only_of_what_its_facts_say(prompt, answers, capsys):
    flags = ["--model_name_or_path", trained_model("films"), "--facts_file", EXAMPLES / "films.tsv"]

    assert main(["generate", *map(str, flags), "--prompt", prompt]) == 0

    assert json.loads(capsys.readouterr().out)["answers"] == answers


def test_evaluate_gives_hits_and_f1_and_the_answers_need_their_cited_facts(run, tmp_path, capsys):
    facts, rows = save(tmp_path, 2)

    assert (
        main(["evaluate", "--model_name_or_path", run, "--facts_file", facts, "--test_file", rows, "--sweeps", "0"])
        == 0
    )

    report = json.loads(capsys.readouterr().out)
    assert report["hits_at_1"] == report["accuracy"] > 0.9
    assert report["f1"] > 0.9
    assert (
        report["controls"]["cited_deleted"]["accuracy"] < 0.1 < 0.9 < report["controls"]["others_deleted"]["accuracy"]
    )


def test_view_draws_the_shared_facts_that_were_read(run, tmp_path):
    facts, trace = save(tmp_path, 1)[0], str(tmp_path / "trace.json")
    flags = ["--prompt", staff(1)[1][0]["prompt"], "--trace_file", trace, "--output_file", str(tmp_path / "page.html")]

    assert main(["view", "--model_name_or_path", run, "--facts_file", facts, *flags]) == 0

    assert "staff1.csv, line" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert f"team: {staff(1)[0][0][1]}" in repr(SearchTrace.load(trace))


def test_the_run_holds_no_name_of_the_facts_and_says_that_it_needs_them(run, capsys):
    shared = [file.read_bytes() for file in Path(run).iterdir() if file.is_file() and file.name != "_validation.jsonl"]

    assert main(["generate", "--model_name_or_path", run, "--prompt", "Who is in Owls?"]) == 1

    assert "Name them with --facts_file" in capsys.readouterr().err
    assert not any(cell.encode() in content for row in staff(0)[0] for cell in row for content in shared)
    assert "model.load_facts(" in Path(run, "README.md").read_text(encoding="utf-8")


def test_a_budget_of_nodes_beside_shared_facts_is_that_of_a_pointer_search(tmp_path):
    facts, rows = save(tmp_path, 0)
    flags = ["--max_steps", "1", "--train_max_nodes", "9", "--output_dir", str(tmp_path / "run")]

    assert main(["train", "--facts_file", facts, "--train_file", rows, *flags]) == 0

    config = SearchTransformerConfig.from_pretrained(tmp_path / "run")
    assert (config.action_space, config.train_max_nodes) == ("pointer", 9)


def test_a_run_is_not_resumed_with_other_facts(tmp_path, capsys):
    (facts, rows), folder = save(tmp_path, 0), tmp_path / "run"
    command = ["train", "--train_file", rows, "--max_steps", "2", "--output_dir", str(folder), "--facts_file"]
    assert main([*command, facts]) == 0
    (folder / "train_results.json").unlink()

    assert main([*command, save(tmp_path, 1)[0]]) == 1

    assert "facts checksum" in capsys.readouterr().err
    assert main([*command, facts]) == 0


def test_compare_gives_the_baseline_the_facts_that_bm25_finds(tmp_path, capsys):
    (facts, rows), (table, questions) = save(tmp_path, 0), staff(0)
    flags = ["--max_steps", "2", "--hidden_size", "16", "--output_dir", str(tmp_path / "runs"), "--format", "json"]
    asking = ["generate", "--model_name_or_path", str(tmp_path / "runs" / "plain"), "--prompt", questions[0]["prompt"]]

    assert main(["compare", "--facts_file", facts, "--train_file", rows, *flags]) == 0

    assert {"hits_at_1", "f1"} < json.loads(capsys.readouterr().out)["plain"].keys()
    assert main(asking) == 1
    assert "Name them with --facts_file" in capsys.readouterr().err
    asked = []
    with pytest.MonkeyPatch.context() as patch:
        watched = lambda *given, **options: asked.extend(given[2]) or generate_answers(*given, **options)  # noqa: E731
        patch.setattr("search_transformer_cli.generate.generate_answers", watched)
        assert main([*asking, "--facts_file", facts]) == 0
    assert f"name: {table[0][0]} | team: {table[0][1]}" in asked[0]["prompt"]
    capsys.readouterr()
    assert main(["evaluate", *asking[1:3], "--facts_file", facts, "--test_file", rows, "--max_new_tokens", "2"]) == 0
    assert json.loads(capsys.readouterr().out)["num_examples"] == len(questions)


def test_the_stock_trainer_and_a_pipeline_take_a_model_with_facts(tmp_path):
    table, rows = staff(0)
    tokenizer = build_tokenizer(rows, "word_bytes")
    config = SearchTransformerConfig(action_space="pointer", train_max_depth=3, **prepare_tokenizer(tokenizer))
    model = SearchTransformerForCausalLM(config).load_facts(table, tokenizer)
    args = TrainingArguments(
        tmp_path, max_steps=100, learning_rate=5e-3, remove_unused_columns=False, save_strategy="no"
    )

    Trainer(model, args, DataCollatorForSearch(tokenizer), train_dataset=rows).train()

    model.load_facts([["Ann Lee", "Owls", "K1"], ["Bo Ek", "Larks", "K2"]])
    answering = pipeline("text-generation", model, tokenizer=tokenizer, do_sample=False)
    assert answering("Who is in Larks?")[0]["generated_text"] == "Who is in Larks? Bo Ek"


@pytest.mark.slow
def test_the_benchmark_indexes_each_size_and_searches_it_as_far(capsys):
    assert main(["benchmark", "--num_facts", "400", "4000", "--repeats", "2", "--format", "json"]) == 0

    small, large = json.loads(capsys.readouterr().out)["facts"]
    assert (small["num_facts"], large["num_facts"]) == (400, 4000)
    assert large["num_nodes"] == pytest.approx(small["num_nodes"], rel=0.5)


def test_the_benchmark_refuses_more_facts_than_an_index_holds(capsys):
    assert main(["benchmark", "--num_facts", "30000000"]) == 1
    assert "at most 20,000,000 facts" in capsys.readouterr().err
