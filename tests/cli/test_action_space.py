"""`train` chooses the kind of search, and a pointer search explains itself."""

import json
import shutil

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from backbones import save_encoder
from helpers import lookup_rows, write_jsonl
from search_transformer.evaluation import generate_answers
from search_transformer.tasks import get_task
from search_transformer_cli import main
from search_transformer_cli.action_space import POINTER_RECIPE

pytestmark = pytest.mark.usefixtures("short_answers")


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
    assert {name: getattr(args, name) for name in POINTER_RECIPE} == POINTER_RECIPE | {"decay_ratio": 0.6}
    assert args.short_first_steps > 0 and args.max_steps == 2


@pytest.mark.parametrize("flags", [["--curriculum", "false"], ["--train_sampling_strategy", "sequential"]], ids=str)
def test_the_short_rows_do_not_come_first_if_another_order_is_asked_for(train, flags):
    assert train(*flags)[1].short_first_steps == 0


def test_an_encoder_reads_for_a_new_pointer_search_and_is_saved_with_it(train, tmp_path, capsys):
    config, _, _ = train("--encoder_name_or_path", save_encoder(tmp_path / "reader"))
    shutil.rmtree(tmp_path / "reader")

    assert (config.action_space, config.encoder_name) == ("pointer", "reader")
    assert main(["generate", "--model_name_or_path", str(tmp_path / "run"), "--prompt", "where is room1 ?"]) == 0
    assert str(tmp_path) not in (tmp_path / "run" / "README.md").read_text()


@pytest.mark.parametrize("flags", [["--architecture", "plain"], ["--action_space", "latent"]], ids=str)
def test_an_encoder_with_no_search_to_read_for_is_refused(flags, tmp_path, capsys):
    common = ["--task", "chains", "--encoder_name_or_path", "any", "--output_dir", str(tmp_path)]

    assert main(["train", *common, *flags]) == 1
    assert "needs a pointer search" in capsys.readouterr().err


def test_the_answers_do_not_choose_the_model(train, tmp_path):
    def model_for(answer):
        rows = [{"prompt": f"Add {a} to {a * 7}.", "completion": answer.format(a, a * 7, a * 8)} for a in range(60)]
        config = train("--overwrite_output_dir", rows=rows)[0]
        return {
            **config.to_dict(),
            "text_config": config.text_config.num_hidden_layers,
            "expansion_config": 0,
            "transition_config": 0,
        }

    assert model_for("yes") == model_for("{0}+{1} = {2}") == model_for("go " * 40)


@pytest.mark.slow
def test_the_defaults_learn_rules_with_several_premises(train, tmp_path):
    task, folder = get_task("simplelogic"), tmp_path / "run"
    train("--hidden_size", "48", "--max_steps", "700", rows=task.held_out("train", 6000, 2))
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    rows = task.held_out("validation", 100, 2)

    answers = generate_answers(model, tokenizer, rows)

    assert sum(answer.text == row.completion for answer, row in zip(answers, rows, strict=True)) >= 95


def test_on_a_task_a_pointer_search_takes_a_node_budget_and_a_latent_one_refuses_it(tmp_path, capsys):
    flags = ["train", "--task", "chains", "--task_size", "1", "--train_max_nodes", "4", "--max_steps", "1"]
    flags += ["--validation_file", write_jsonl(tmp_path / "few.jsonl", get_task("chains").held_out("validation", 2, 1))]

    assert main([*flags, "--output_dir", str(tmp_path / "latent")]) == 1
    assert "no effect on a task" in capsys.readouterr().err
    assert main([*flags, "--nodes_per_step", "2", "--output_dir", str(tmp_path / "pointer")]) == 0
    assert AutoConfig.from_pretrained(tmp_path / "pointer").train_max_nodes == 4


@pytest.mark.parametrize(
    "flag", [["--prompt_dropout", "0"], ["--train_max_nodes", "4"], ["--search_strategy", "best_first"]], ids=str
)
def test_a_setting_of_the_latent_search_chooses_it(train, flag):
    config, args, messages = train(*flag)

    assert (config.action_space, args.per_device_train_batch_size) == ("latent", 128)
    assert f"Training a latent search, since {flag[0]} is given" in messages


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
