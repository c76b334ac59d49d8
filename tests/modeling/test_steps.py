"""With `steps_are_facts`, each finished step of the answer joins the facts, and the search runs again."""

import math

import pytest
import torch
import torch.nn.functional as F
from transformers import Trainer, TrainingArguments

import pointer_reference as reference
from backbones import tiny_backbone
from helpers import QUESTION_MARK, STOP, gradients, pair_batch, prompt_batch, scrambled_pointer_model, watch_searches
from search_transformer import (
    DataCollatorForSearch,
    SearchTransformerConfig,
    SearchTransformerForCausalLM,
    build_tokenizer,
)
from search_transformer.evaluation import generate_answers
from search_transformer.facts import STEPS_MARK, Role

CLOSE = {"atol": 2e-4, "rtol": 2e-3}
OPTIONS = {"max_nodes": 8, "nodes_per_step": 2, "utility_threshold": math.inf}
ROWS = [
    ([1, 3, STOP, 3, 4, 7, STOP, 1, 5, QUESTION_MARK], [[3, 4, 7, STOP], [5, 6, STOP], [6, 1, STOP], [20]]),
    ([2, 6, STOP, 6, QUESTION_MARK], [[2, 20]]),
    ([4, 5, STOP, 5, 15, STOP, 4], [[15, 16, STOP], [16, 4]]),
]
PAIRS = [(prompt, [token for step in steps for token in step]) for prompt, steps in ROWS]

# An untrained model then ends a step after most words.
SHORT_STEPS = {
    "sequence_bias": [[[token, STOP], 30.0] for token in (*range(1, 4), *range(5, 10), *range(15, 23))],
    "suppress_tokens": [0, 10, 12, 13, 14],
}


@pytest.fixture
def model():
    return scrambled_pointer_model(steps_are_facts=True, train_node_selection="average")


def new_model(tokenizer, *examples):
    config = SearchTransformerConfig(action_space="pointer", vocab_size=len(tokenizer), steps_are_facts=True)
    model = SearchTransformerForCausalLM(config)
    model.read_vocabulary(tokenizer, *examples)
    return model


@pytest.mark.parametrize(
    ("steps", "prompt"),
    [
        (["Go left.", " Go up!", " Stop"], "Where to?"),
        (["go left\n", "go up\n", "\nstop"], "Where to?"),
        (["1. Go left.", "\n2. Go up.", ""], "Where to?"),
        (["See Dr. Lee.", " Pay 3.5 at example.org.", " Leave"], "It is 3.5 at example.org. And then?"),
        (["It is 3.", " So 4.", ""], "It is 13.5. And then?"),
        (["左へ。", "上へ。", "止"], "どこ？"),  # noqa: RUF001
    ],
    ids=["sentences", "lines", "a list", "stops within words", "numbers", "Japanese"],
)
def test_a_step_ends_with_its_line_or_its_sentence_whatever_comes_after(steps, prompt):
    tokenizer = build_tokenizer([{"text": "go up"}], "word_bytes", min_rows=1)
    lexicon = new_model(tokenizer).lexicon()
    asked, answer = (tokenizer(text, add_special_tokens=False).input_ids for text in (prompt, "".join(steps)))

    starts = lexicon.step_starts(asked, answer)

    texts = [tokenizer.decode(answer[start:end]) for start, end in zip(starts, [*starts[1:], None], strict=True)]
    assert [text.strip() for text in texts] == [step.strip() for step in steps]
    for length in range(len(answer)):
        assert lexicon.step_starts(asked, answer[:length]) == [start for start in starts if start <= length]


def test_steps_come_before_the_question_which_stays_the_question_and_the_last_one_is_a_root():
    prompt, steps = "ann is in bern. bo is in cork. get ann to cork", "move ann. is that all? move bo."
    tokenizer = build_tokenizer([{"text": f"{prompt} {steps}"}], "word_bytes", min_rows=1)
    searcher = new_model(tokenizer, [prompt] * 10, [steps] * 10).model.searcher

    read = searcher.read_prompt([*tokenizer(prompt).input_ids, STEPS_MARK, *tokenizer(steps).input_ids])

    assert [(read.text[start:end], role) for _, role, start, end in read.facts] == [
        ("ann is in bern.", Role.END),
        ("bo is in cork.", Role.PLAIN),
        ("move ann.", Role.PLAIN),
        ("is that all?", Role.PLAIN),
        ("move bo.", Role.END),
        ("get ann to cork", Role.QUESTION),
    ]
    assert read.commonness[read.words[:, 0] == read.spellings.index("move")].tolist() == [[1, 0.25]] * 2


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_loss_and_its_gradient_are_those_of_the_reference_on_each_step_alone(model, side):
    loss = model.train()(**pair_batch(PAIRS, side), **OPTIONS).lm_loss

    expected = 0
    for prompt, steps in ROWS:
        for number, step in enumerate(steps):
            searched = [*prompt, *[STEPS_MARK] * bool(number), *(token for each in steps[:number] for token in each)]
            words, _ = reference.search(model, searched, **OPTIONS)
            expected = expected - reference.answer_log_prob(model, searched, words, step)
    expected = expected / sum(len(answer) for _, answer in PAIRS)
    torch.testing.assert_close(loss, expected, **CLOSE)
    torch.testing.assert_close(gradients(model, loss), gradients(model, expected), **CLOSE)


@pytest.mark.parametrize("is_given", [False, True], ids=["searched", "first nodes given"])
@torch.no_grad()
def test_the_logits_give_the_loss_and_the_nodes_are_those_of_the_prompt_alone(model, is_given):
    batch, found = pair_batch(PAIRS), model.search(**prompt_batch([prompt for prompt, _ in PAIRS]))

    output = model(**batch, search_output=found if is_given else None, output_hidden_states=True)

    whole = F.cross_entropy(output.logits[:, :-1].mT, batch["labels"][:, 1:])
    torch.testing.assert_close((output.lm_loss, model(**batch, skip_logits=True).lm_loss), (whole, whole), **CLOSE)
    assert output.search_output.num_nodes.equal(found.num_nodes)
    assert {each.shape[:2] for each in output.hidden_states} == {batch["input_ids"].shape}


@torch.no_grad()
def test_a_search_sees_the_earlier_steps_and_neither_its_own_nor_a_later_one(model, monkeypatch):
    (prompt, answer), searches = PAIRS[0], watch_searches(monkeypatch)
    changed = [*answer[:4], 4, *answer[5:]]

    first, second = (model(**pair_batch([(prompt, each)])).logits[0, len(prompt) - 1 :] for each in (answer, changed))

    roots = [found.word_states[:, :3].flatten(1) for _, found in searches]
    assert ((roots[0] - roots[1]).abs().amax(dim=1) > 1e-4).tolist() == [False, False, True, True]
    torch.testing.assert_close(first[:5], second[:5], **CLOSE)


def test_training_searches_two_steps_of_a_row_and_on_average_has_the_loss_of_them_all(monkeypatch):
    model, batch = scrambled_pointer_model(steps_are_facts=True), pair_batch(PAIRS)
    options = {"max_nodes": 2, "node_selection": "argmax", "utility_threshold": math.inf}
    whole, searches = model(**batch, **options).lm_loss, watch_searches(monkeypatch)

    losses = {round(model.train()(**batch, **options).lm_loss.item(), 4) for _ in range(30)}

    assert {len(found.nodes) for _, found in searches} == {2 + 1 + 2}
    # One of the first two steps, and one of the last two.
    assert len(losses) == 4 and sum(losses) / 4 == pytest.approx(whole.item(), abs=1e-3)


@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"cache_implementation": "static"}], ids=str)
@torch.no_grad()
def test_generate_gives_the_logits_of_whole_rows_and_keeps_its_options_for_every_step(model, options):
    prompts = [prompt for prompt, _ in PAIRS]
    wanted = {"max_new_tokens": 9, "output_logits": True, "return_dict_in_generate": True, **SHORT_STEPS}

    output = model.generate(**prompt_batch(prompts), **wanted, **options, max_nodes=2)

    answers = output.sequences[:, -9:]
    assert (answers == STOP).sum() > 3
    for row, prompt in enumerate(prompts):
        scored = model(**pair_batch([(prompt, answers[row].tolist())]), max_nodes=2).logits[0, -10:-1]
        torch.testing.assert_close(torch.stack(output.logits, dim=1)[row], scored, **CLOSE)


def test_beams_find_the_nodes_of_their_own_steps(model):
    call = {**prompt_batch([prompt for prompt, _ in PAIRS]), "max_new_tokens": 8, **SHORT_STEPS}

    cached, whole = (model.generate(**call, num_beams=3, num_return_sequences=3, use_cache=each) for each in (1, False))

    assert cached.equal(whole) and (cached[:, -8:] == STOP).sum() > 9


@torch.no_grad()
def test_a_cache_takes_several_steps_at_once(model):
    prompt, answer = PAIRS[0]
    cache = model(torch.tensor([prompt + answer[:2]]), prompt_length=len(prompt), use_cache=True).cache

    logits = model(torch.tensor([answer[2:]]), cache=cache).logits

    torch.testing.assert_close(logits, model(**pair_batch(PAIRS[:1])).logits[:, len(prompt) + 2 :], **CLOSE)


@pytest.mark.slow
def test_the_stock_trainer_teaches_it_a_walk_that_is_longer_than_any_in_training(tmp_path):
    def walk(seed, length):
        names = [f"n{each}" for each in torch.randperm(12, generator=torch.Generator().manual_seed(seed)).tolist()]
        facts = sorted(f"{names[each]} leads to {names[each + 1]}." for each in range(length))
        steps = [f"Visit {name}." for name in names[1 : length + 1]]
        return {"prompt": " ".join([*facts, f"Where to from {names[0]}?"]), "completion": " ".join(steps)}

    rows, longer = [walk(seed, 2 + seed % 3) for seed in range(600)], [walk(-seed, 7) for seed in range(1, 11)]
    tokenizer = build_tokenizer(rows, "word_bytes")
    model, settings = new_model(tokenizer), {"learning_rate": 4e-3, "remove_unused_columns": False}
    args = TrainingArguments(tmp_path, max_steps=200, save_strategy="no", use_cpu=True, **settings)

    Trainer(model, args, DataCollatorForSearch(tokenizer), rows).train()

    answers = list(generate_answers(model, tokenizer, longer, explain=True, max_new_tokens=30))
    right = [answer for answer, row in zip(answers, longer, strict=True) if answer.text == row["completion"]]
    assert len(right) >= 8
    for answer in right:
        assert " ".join(step for step, _ in answer.steps) == answer.text and answer.confidence > 0.5
        assert all(any(fact.endswith(f"to {step[6:]}") for fact in facts) for step, facts in answer.steps)
        assert len(answer.explanation) == len(answer.cited_facts) == 7

    # With one node a step, sampled nodes would be other ones each time that they were searched for.
    narrow = {"nodes_per_step": 1, "max_nodes": 3, "max_new_tokens": 30, "explain": True}
    model.generation_config.top_k = 1
    sampled, greedy = (list(generate_answers(model, tokenizer, longer, do_sample=on, **narrow)) for on in (True, False))
    assert sampled == greedy
    with pytest.raises(ValueError, match="cannot be sampled"):
        list(generate_answers(model, tokenizer, longer, node_selection="sample"))


def test_what_cannot_work_in_steps_raises(model):
    ids = torch.tensor([PAIRS[0][0]])

    with pytest.raises(ValueError, match="no plain text"):
        model(ids, labels=ids)
    with pytest.raises(ValueError, match="for one search"):
        model.search(ids, node_selection="sample", gumbel_noise=torch.zeros(1, 9, 9))
    with pytest.raises(ValueError, match="cannot search shared facts"):
        model.load_facts(["al bo."])
    with pytest.raises(ValueError, match="Leave one of them out"):
        scrambled_pointer_model(steps_are_facts=True, output_reads_prompt=True)
    with pytest.raises(ValueError, match="Leave one of them out"):
        SearchTransformerForCausalLM.from_backbone(tiny_backbone(), action_space="pointer", steps_are_facts=True)
    with pytest.raises(ValueError, match="A latent search has no use"):
        SearchTransformerConfig(steps_are_facts=True)
