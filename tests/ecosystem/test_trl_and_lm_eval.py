import json
from pathlib import Path

import lm_eval
import pytest
import torch
from datasets import Dataset
from lm_eval.tasks import TaskManager
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

from helpers import gradients, lookup_rows, scrambled_model, write_jsonl
from search_transformer import DataCollatorForSearch, build_tokenizer
from search_transformer.evaluation.harness import SearchTransformerLM
from search_transformer.training.sft import SearchSFTTrainer

CHAINS = str(Path(__file__).parents[2] / "examples" / "checkpoints" / "chains")
ROWS = lookup_rows()
CHATS = [
    {"messages": [{"role": "user", "content": row["prompt"]}, {"role": "assistant", "content": row["completion"]}]}
    for row in ROWS
]


def new_trainer(folder, rows=ROWS, kind=SearchSFTTrainer, **arguments):
    tokenizer = build_tokenizer(ROWS)
    model = scrambled_model(vocab_size=len(tokenizer), prompt_end_token_id=None, train_node_selection="average")
    defaults = {"max_steps": 1, "bf16": False, "logging_steps": 1, "disable_tqdm": True, "save_strategy": "no"}
    args = SFTConfig(str(folder), **{**defaults, **arguments})
    return kind(model, args, train_dataset=Dataset.from_list(rows), processing_class=tokenizer)


@pytest.mark.parametrize("rows", [ROWS, CHATS], ids=["pairs", "chats"])
def test_a_step_of_trl_follows_both_losses_from_a_search_on_the_prompt_alone(rows, tmp_path):
    step = {"optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0, "lr_scheduler_type": "constant"}
    trainer = new_trainer(tmp_path, rows, per_device_train_batch_size=4, gradient_accumulation_steps=2, **step)
    model, searched = trainer.model.train(), []
    output = model(**DataCollatorForSearch(trainer.processing_class)(ROWS))
    grads = gradients(model, output.loss)
    expected = {name: weight.detach() - grads[name] for name, weight in model.named_parameters()}
    model.model.searcher.register_forward_pre_hook(lambda _, arguments: searched.extend(arguments[1].sum(1).tolist()))

    trainer.train()

    assert searched == [len(trainer.processing_class(row["prompt"]).input_ids) for row in ROWS]
    torch.testing.assert_close(dict(model.named_parameters()), expected, atol=1e-4, rtol=1e-3)
    assert trainer.state.log_history[0]["utility_loss"] == pytest.approx(output.utility_loss.item(), rel=1e-3)
    assert grads["model.searcher.transition.utility.weight"].any()


@pytest.mark.parametrize(
    "option", [{"packing": True}, {"padding_free": True}, {"loss_type": "dft"}, {"max_length": 5}], ids=str
)
def test_options_that_would_lose_the_boundary_a_loss_or_tokens_raise(option, tmp_path):
    with pytest.raises(ValueError, match=next(iter(option))):
        new_trainer(tmp_path, **option)


def test_trls_own_trainer_stops_before_the_search_sees_an_answer(tmp_path):
    with pytest.raises(ValueError, match="the search would see the answer"):
        new_trainer(tmp_path, kind=SFTTrainer).train()


def test_lm_eval_scores_a_local_task_by_likelihood_and_by_generation(tmp_path):
    rows = [
        {"prompt": "v3 v17 , v5 v8 , v9 v3 , v2 v5 , ? v9", "answer": "v17", "choices": ["v8", "v17"]},
        {"prompt": "v1 v2 , v7 v4 , ? v7", "answer": "v4", "choices": ["v4", "v2"]},
    ]
    files = {"data_files": {"test": write_jsonl(tmp_path / "rows.jsonl", rows)}, "cache_dir": str(tmp_path / "cache")}
    shared = {"dataset_path": "json", "dataset_kwargs": files, "test_split": "test", "doc_to_text": "prompt"}
    tasks = {
        "choose": {"output_type": "multiple_choice", "doc_to_choice": "choices", "metric_list": [{"metric": "acc"}]},
        "write": {"generation_kwargs": {"until": [","], "max_gen_toks": 4}, "metric_list": [{"metric": "exact_match"}]},
    }
    for name, task in tasks.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"task": name, "doc_to_target": "answer", **shared, **task}))

    def scores(knobs=""):
        manager = TaskManager(include_path=str(tmp_path), include_defaults=False)
        options = {"tasks": list(tasks), "task_manager": manager, "batch_size": 3, "bootstrap_iters": 0}
        results = lm_eval.simple_evaluate("search_transformer", f"pretrained={CHAINS}{knobs}", device="cpu", **options)
        return results["results"]["choose"]["acc,none"], results["results"]["write"]["exact_match,none"]

    assert scores() == (1, 1)
    assert scores(",max_nodes=0")[1] == 0


def test_lm_evals_likelihood_is_that_of_the_answer_after_a_search_on_the_context():
    model, tokenizer = AutoModelForCausalLM.from_pretrained(CHAINS), AutoTokenizer.from_pretrained(CHAINS)
    pairs = [([9, 8, 7, 6], [10, 11, 12]), ([9, 8], [7, 6, 10, 11, 12]), ([20], [21])]

    results = SearchTransformerLM(model, tokenizer=tokenizer, batch_size=3)._loglikelihood_tokens(
        [(None, *pair) for pair in pairs]
    )

    for (context, answer), (likelihood, _) in zip(pairs, results, strict=True):
        loss = model(torch.tensor([context + answer]), labels=torch.tensor([[-100] * len(context) + answer])).lm_loss
        assert likelihood == pytest.approx(-len(answer) * loss.item(), rel=1e-4)
