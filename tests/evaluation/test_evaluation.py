from unittest.mock import patch

import pytest
import torch

from helpers import lookup_rows, scrambled_model
from search_transformer import SearchOutput, build_tokenizer
from search_transformer.baselines import BaselineConfig, BaselineForCausalLM
from search_transformer.evaluation import evaluate_model, generate_answers
from search_transformer.evaluation.flops import FlopMeter
from search_transformer.evaluation.metrics import correlation_at_equal_length, wilson_interval
from search_transformer.tasks import get_task
from search_transformer.tokenization import TextCodec
from search_transformer.training.statistics import selection_entropy

ROWS = lookup_rows()


@pytest.fixture
def _flops_of_few_prompts():
    """Here they are counted as users get them."""


@pytest.fixture
def tokenizer():
    return build_tokenizer(ROWS, min_rows=1)


@pytest.fixture
def model(tokenizer):
    return scrambled_model(vocab_size=len(tokenizer), prompt_end_token_id=3)


def test_answers_keep_their_order_whatever_the_batch_size(model, tokenizer):
    rows = [{"prompt": "is " * index + row["prompt"]} for index, row in enumerate(ROWS)]

    one_by_one, batched = (
        list(generate_answers(model, tokenizer, rows, batch_size=n, max_new_tokens=3)) for n in (1, 3)
    )

    assert one_by_one == batched
    assert len({answer.text for answer in batched}) > 1


def test_the_report_counts_what_was_generated(model, tokenizer):
    model.generation_config.suppress_tokens = [tokenizer.eos_token_id]
    options = {"max_new_tokens": 2, "utility_threshold": float("inf")}
    texts = [answer.text for answer in generate_answers(model, tokenizer, ROWS, **options)]
    rows = [
        {**row, "completion": text if index < 3 else "never", "difficulty": 1 + index // 4}
        for index, (row, text) in enumerate(zip(ROWS, texts, strict=True))
    ]

    report = evaluate_model(model, tokenizer, rows, **options)

    assert (report["accuracy"], report["exact_match"], report["num_nodes"], report["cap_hit_rate"]) == (
        3 / 8,
        3 / 8,
        5,
        1,
    )
    assert [(level["difficulty"], level["accuracy"]) for level in report["by_difficulty"]] == [(1, 0.75), (2, 0)]
    assert report["controls"]["no_nodes"]["num_nodes"] == 0
    budgets = report["sweeps"]["max_nodes"]
    assert [(point["max_nodes"], point["num_nodes"]) for point in budgets] == [(1, 1), (2, 2), (4, 4), (5, 5)]
    assert budgets[0]["flops"] < budgets[1]["flops"] < budgets[3]["flops"] == report["flops"]


def test_flops_are_those_of_the_matrix_products():
    sizes = {
        "vocab_size": 10,
        "hidden_size": 8,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "token_mixing_width": 0,
    }
    model = BaselineForCausalLM(BaselineConfig(architecture="universal", **sizes))

    flops = FlopMeter(model, [[1] * 5]).mean([2], max_nodes=2)

    projections, mlp, attention, halting, head = 4 * 8 * 8, 2 * 8 * 16, 2 * 5 * 8, 8, 8 * 10
    assert flops == 2 * (2 * 5 * (projections + mlp + attention + halting) + head)


@pytest.mark.parametrize(
    "lengths", [[2] * 96 + [6] * 96, [6] * 96 + [2] * 96, [2, 6] * 96], ids=["up", "down", "turns"]
)
def test_flops_are_the_mean_of_all_rows_however_the_file_is_sorted(lengths):
    model = scrambled_model()
    each = [FlopMeter(model, [[1] * length]).mean([length]) for length in (2, 6)]

    assert FlopMeter(model, [[1] * length for length in lengths]).mean(lengths) == sum(each) / 2 > each[0]


def test_rank_correlation():
    assert correlation_at_equal_length([(*pair, 5) for pair in [(1, 10), (2, 11), (3, 99)]]) == pytest.approx(1)
    assert correlation_at_equal_length([(*pair, 5) for pair in [(1, 1), (2, 3), (2, 2), (3, 2)]]) == pytest.approx(0.5)
    assert correlation_at_equal_length([(1, 5, 5), (2, 5, 5)]) is None and correlation_at_equal_length([]) is None


def test_nodes_that_only_follow_the_prompts_length_say_nothing_of_difficulty():
    rows = [(difficulty, length, length) for length in range(20) for difficulty in (length, length + 3)]

    assert correlation_at_equal_length(rows) is None
    assert correlation_at_equal_length([(hard, hard + length, length) for hard, _, length in rows]) > 0.9


def test_wilson_intervals():
    assert wilson_interval(50, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert wilson_interval(10, 10) == pytest.approx((0.7225, 1.0), abs=1e-4)


def test_selection_entropy_is_a_mean_over_a_rows_own_steps():
    probs = torch.tensor([[[1, 0, 0], [0.5, 0.5, 0]], [[1, 0, 0], [0, 0, 0]]])

    entropy = selection_entropy(SearchOutput(expansion_probs=probs, num_nodes=torch.tensor([2, 1])))

    assert entropy.tolist() == pytest.approx([0.6931 / 2, 0], abs=1e-4)


def test_a_report_keeps_each_answer_and_each_control_with_its_row_whatever_their_lengths(model, tokenizer):
    model.generation_config.suppress_tokens = [tokenizer.eos_token_id]
    rows = [{"prompt": "is " * (index * 5 % 8) + row["prompt"]} for index, row in enumerate(ROWS)]

    for control, options in [(None, {}), ("no_nodes", {"max_nodes": 0})]:
        answers = generate_answers(model, tokenizer, rows, max_new_tokens=3, **options)
        marked = [{**row, "completion": answer.text} for row, answer in zip(rows, answers, strict=True)]

        report = evaluate_model(model, tokenizer, marked, controls=["no_nodes"], sweeps=False, max_new_tokens=3)

        assert list(report["controls"]) == ["no_nodes"]
        assert (report["controls"][control] if control else report)["accuracy"] == 1
        assert (report if control else report["controls"]["no_nodes"])["accuracy"] < 1


def test_votes_give_the_commonest_answer_of_as_many_sampled_searches(model, tokenizer):
    model.config.search_strategy, model.config.utility_threshold = "random", 100.0
    torch.manual_seed(1)
    repeated = [row for row in ROWS for _ in range(5)]
    texts = [a.text for a in generate_answers(model, tokenizer, repeated, max_new_tokens=3, node_selection="sample")]

    torch.manual_seed(1)
    voted = [answer.text for answer in generate_answers(model, tokenizer, ROWS, max_new_tokens=3, num_votes=5)]

    assert voted == [max(texts[at : at + 5], key=texts[at : at + 5].count) for at in range(0, 40, 5)] != texts[::5]


def test_a_report_names_the_unknown_words_in_one_warning(model, tokenizer, warnings_log):
    chat = [{"from": "human", "value": ROWS[1]["prompt"] + " okapi zebra"}]
    rows = [{**ROWS[0], "prompt": "zebra " + ROWS[0]["prompt"]}, {**ROWS[1], "prompt": chat}, ROWS[2]]

    evaluate_model(model, tokenizer, rows, sweeps=False, max_new_tokens=1)

    assert [message for message in warnings_log.messages if "zebra" in message] == [
        "The prompts have 3 token(s) that are unknown to the model's tokenizer: 'zebra', 'okapi'."
    ]


def test_each_prompt_is_encoded_once_however_many_controls_run(model, tokenizer):
    with patch.object(TextCodec, "encode_prompt", autospec=True, side_effect=TextCodec.encode_prompt) as encode:
        list(generate_answers(model, tokenizer, ROWS, max_new_tokens=1))
        assert encode.call_count == len(ROWS)

        evaluate_model(model, tokenizer, ROWS, sweeps=False, max_new_tokens=1)
        assert encode.call_count == 2 * len(ROWS)


def test_a_bad_row_stops_the_call_before_any_answer(model, tokenizer):
    with pytest.raises(ValueError, match="Row 8: the prompt is empty"):
        next(generate_answers(model, tokenizer, [*ROWS, {"prompt": " "}], batch_size=1))


def test_controls_that_are_left_out_are_not_prepared():
    task = get_task("chains")
    tokenizer, rows = build_tokenizer(task.texts(2), min_rows=1), task.held_out("validation", 2, 2)
    model = scrambled_model(vocab_size=len(tokenizer))

    with patch.object(type(task), "flip") as flip, patch.object(type(task), "shortcut") as shortcut:
        evaluate_model(model, tokenizer, rows, task, controls=["no_nodes"], sweeps=False, max_new_tokens=1)

    assert not flip.called and not shortcut.called


@pytest.mark.parametrize(
    ("architecture", "max_nodes", "passes"),
    [("plain", None, 1), ("pause", None, 1), ("pause", 2, 1), ("continuous", 0, 1), ("universal", 3, 2)],
)
def test_only_a_baseline_that_halts_is_run_to_count_its_steps(tokenizer, architecture, max_nodes, passes):
    config = BaselineConfig(architecture=architecture, vocab_size=len(tokenizer), hidden_size=8, num_attention_heads=2)
    model, outputs = BaselineForCausalLM(config), []
    model.register_forward_hook(lambda _, args, output: outputs.append(output))

    answers = list(generate_answers(model, tokenizer, ROWS, max_new_tokens=1, max_nodes=max_nodes))

    # The last gives the confidence.
    assert len(outputs) == passes + 1
    assert [answer.num_nodes for answer in answers] == outputs[-1].num_steps.tolist()
