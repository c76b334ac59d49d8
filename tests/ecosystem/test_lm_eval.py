"""Only `make test-all` installs lm-eval, so each test imports it itself."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from helpers import trained_model, write_jsonl

pytestmark = pytest.mark.slow
CHAINS = str(trained_model("chains"))


def test_lm_eval_scores_a_local_task_by_likelihood_and_by_generation(tmp_path):
    import lm_eval
    from lm_eval.tasks import TaskManager

    import search_transformer.evaluation.harness  # noqa: F401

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
    from search_transformer.evaluation.harness import SearchTransformerLM

    model, tokenizer = AutoModelForCausalLM.from_pretrained(CHAINS), AutoTokenizer.from_pretrained(CHAINS)
    pairs = [([9, 8, 7, 6], [10, 11, 12]), ([9, 8], [7, 6, 10, 11, 12]), ([20], [21])]

    results = SearchTransformerLM(model, tokenizer=tokenizer, batch_size=3)._loglikelihood_tokens(
        [(None, *pair) for pair in pairs]
    )

    for (context, answer), (likelihood, _) in zip(pairs, results, strict=True):
        loss = model(torch.tensor([context + answer]), labels=torch.tensor([[-100] * len(context) + answer])).lm_loss
        assert likelihood == pytest.approx(-len(answer) * loss.item(), rel=1e-4)


def test_max_length_cuts_a_context_from_the_left_and_says_so(warnings_log):
    from search_transformer.evaluation.harness import SearchTransformerLM

    def likelihood(context, answer, **options):
        return SearchTransformerLM(CHAINS, device="cpu", **options)._loglikelihood_tokens([(None, context, answer)])[0][
            0
        ]

    cut = likelihood([9, 8, 7, 6, 12], [10, 11], max_length=4)

    assert cut == pytest.approx(likelihood([7, 6, 12], [10, 11]))
    assert cut != pytest.approx(likelihood([9, 8, 7, 6, 12], [10, 11]))
    assert "5 tokens is cut to its last 3" in warnings_log.text
    with pytest.raises(ValueError, match="`max_length` is 2"):
        likelihood([9], [10, 11, 12], max_length=2)


def test_the_stock_model_of_lm_eval_refuses_likelihoods_and_still_generates():
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    import search_transformer  # noqa: F401

    stock, prompt = HFLM(CHAINS, device="cpu"), "v1 v2 , v7 v4 , ? v7"

    for _ in range(2):
        with pytest.raises(ValueError, match="--model search_transformer"):
            stock.loglikelihood([Instance("loglikelihood", {}, (prompt, " v4"), 0)])
    assert stock.generate_until([Instance("generate_until", {}, (prompt, {"until": [","]}), 0)]) == ["v4"]
