"""`train` chooses the kind of search, and a pointer search explains itself."""

import json
import shutil

import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

from helpers import lookup_rows, write_jsonl
from search_transformer.evaluation import generate_answers
from search_transformer.tasks import get_task
from search_transformer_cli import main


@pytest.fixture
def train(tmp_path, capsys):
    def run(*flags, rows=None):
        file = write_jsonl(tmp_path / "rows.jsonl", rows or lookup_rows())
        common = ["--train_file", file, "--validation_fraction", "0", "--hidden_size", "16", "--max_steps", "2"]
        assert main(["train", *common, "--output_dir", str(tmp_path / "run"), *flags]) == 0
        args = torch.load(tmp_path / "run" / "training_args.bin", weights_only=False)
        return AutoConfig.from_pretrained(tmp_path / "run"), args, capsys.readouterr().err

    return run


def test_pairs_get_a_pointer_search_and_its_recipe_unless_a_flag_says_otherwise(train):
    config, args, messages = train("--decay_ratio", "0.6")

    assert config.action_space == "pointer"
    assert "Training a pointer search" in messages
    assert (args.per_device_train_batch_size, args.train_sampling_strategy) == (32, "random")
    assert (args.decay_ratio, args.max_steps) == (0.6, 2)


@pytest.mark.parametrize(("flags", "joins"), [([], "if_stalled"), (["--joins", "always"], "always")])
def test_a_new_pointer_search_may_join_nodes(train, flags, joins):
    config, args, _ = train(*flags)

    assert (config.joins, args.ddp_find_unused_parameters) == (joins, True)


@pytest.mark.slow
def test_the_defaults_turn_to_joins_and_learn_rules_with_several_premises(train, tmp_path):
    task, folder = get_task("simplelogic"), tmp_path / "run"
    train("--hidden_size", "64", "--max_steps", "900", rows=task.held_out("train", 6000, 2))
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    rows = task.held_out("validation", 100, 2)

    answers = generate_answers(model, tokenizer, rows)

    assert sum(answer.text == row.completion for answer, row in zip(answers, rows, strict=True)) >= 95
    assert model.search(**tokenizer(rows[0].prompt, return_tensors="pt")).premises is not None


def test_on_a_task_a_pointer_search_takes_a_node_budget_and_a_latent_one_refuses_it(tmp_path, capsys):
    flags = ["train", "--task", "chains", "--task_size", "1", "--train_max_nodes", "4", "--max_steps", "1"]
    flags += ["--validation_file", write_jsonl(tmp_path / "few.jsonl", get_task("chains").held_out("validation", 2, 1))]

    assert main([*flags, "--output_dir", str(tmp_path / "latent")]) == 1
    assert "no effect on a task" in capsys.readouterr().err
    assert main([*flags, "--nodes_per_step", "2", "--output_dir", str(tmp_path / "pointer")]) == 0
    assert AutoConfig.from_pretrained(tmp_path / "pointer").train_max_nodes == 4


def test_rows_are_grouped_by_length_if_most_of_a_random_batch_would_be_padding(train):
    _, args, _ = train(rows=[{"prompt": "so " * count**2, "completion": "yes"} for count in range(1, 9)])

    assert args.train_sampling_strategy == "group_by_length"


@pytest.mark.parametrize(
    "flag", [["--prompt_dropout", "0"], ["--train_max_nodes", "4"], ["--search_strategy", "best_first"]], ids=str
)
def test_a_setting_of_the_latent_search_chooses_it(train, flag):
    config, args, messages = train(*flag)

    assert (config.action_space, args.per_device_train_batch_size) == ("latent", 128)
    assert f"Training a latent search, since {flag[0]} is given" in messages


@pytest.mark.parametrize(
    ("words", "flags", "sizes"), [(40, [], (4, 3)), (40, ["--nodes_per_step", "6"], (6, 1)), (30, [], (48, 1))], ids=str
)
def test_long_answers_get_a_narrow_search_and_a_deep_output_transformer(train, words, flags, sizes):
    config, _, messages = train(*flags, rows=[{**row, "completion": "go " * words} for row in lookup_rows()])

    assert (config.nodes_per_step, config.text_config.num_hidden_layers) == sizes
    assert ("the search is narrow" in messages) == (sizes == (4, 3)) == (config.output_mixing_width == 6)


def sums(answer):
    return [{"prompt": f"Add {a} to room7's {a * 7}.", "completion": answer.format(a, a * 7, a * 8)} for a in range(60)]


@pytest.mark.parametrize(
    ("rows", "flags", "is_calculated", "checks"),
    [
        (sums("{0}+{1} = {2}"), [], True, True),
        (sums("{0}+{1} = {2}"), ["--check_answers", "false"], True, False),
        (sums("{2}"), [], True, False),
        (sums("The sum = {2}"), [], True, False),
        (sums("{1}"), [], False, False),
        ([{**row, "completion": f"{int(row['completion']) % 23}"} for row in sums("{2}")], [], False, False),
    ],
    ids=["worked", "unchecked", "result", "words", "copied", "few"],
)
def test_calculated_answers_get_digits_and_depth(train, tmp_path, rows, flags, is_calculated, checks):
    config, _, messages = train(*flags, "--tokenizer_min_rows", "1", rows=rows)

    tokens = AutoTokenizer.from_pretrained(tmp_path / "run").tokenize("room7 14")
    assert tokens == ([" room7", " 1", "4"] if is_calculated else [" room7", " 14"])
    assert (config.text_config.num_hidden_layers == 3) == ("are calculated" in messages) == is_calculated
    assert config.check_answers == ("steps are checked" in messages) == checks


def test_a_word_is_matched_in_any_letter_case(train, tmp_path):
    train(rows=[{"prompt": "Emily is in. Where is emily?", "completion": "in"}] * 10)

    spellings = AutoModel.from_pretrained(tmp_path / "run").searcher.reading.spellings
    ids = AutoTokenizer.from_pretrained(tmp_path / "run")("Emily emily Where", return_tensors="pt").input_ids
    upper, lower, other = spellings(ids)[0, 0, :3]
    assert upper == lower != other


def test_plain_text_gets_a_latent_search(train):
    config, _, _ = train(rows=[{"text": f"a line of {count} words"} for count in range(8)])

    assert config.action_space == "latent"


def test_a_run_that_began_before_there_was_a_choice_resumes_as_a_latent_search(train, tmp_path):
    train("--action_space", "latent", "--save_steps", "1")
    (tmp_path / "run" / "train_results.json").unlink()
    shutil.rmtree(tmp_path / "run" / "checkpoint-2")
    file = tmp_path / "run" / "checkpoint-1" / "trainer_state.json"
    state = json.loads(file.read_text())
    for name in ("action_space", "nodes_per_step"):
        del state["stateful_callbacks"]["RunState"]["settings"][name]
    file.write_text(json.dumps(state))

    config, _, _ = train()

    assert config.action_space == "latent"


def test_a_latent_search_refuses_to_explain(train, tmp_path, capsys):
    train("--action_space", "latent")

    assert main(["generate", "--model_name_or_path", str(tmp_path / "run"), "--prompt", "where", "--explain"]) != 0
    assert "Only a pointer search can be explained" in capsys.readouterr().err
