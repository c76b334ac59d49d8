"""Training renames words, so that a model can answer about names that it has never seen."""

import random

import pytest
import torch
from transformers import AutoTokenizer

from helpers import gradients, pair_batch, scrambled_pointer_model, write_jsonl
from search_transformer import SearchTransformerForCausalLM
from search_transformer.evaluation import generate_answers
from search_transformer_cli import main

ROWS = torch.tensor([[2, 3, 5, 9, 3, 5, 4, 0]]).expand(400, -1)


def renamed(model):
    return model.model.searcher.rename(model.model.embed_tokens(ROWS), ROWS > 0, ROWS)


@torch.no_grad()
def test_a_word_gets_one_new_embedding_in_all_its_forms_and_the_others_keep_theirs():
    model = scrambled_pointer_model()

    result = renamed(model)

    changed = (result.embeddings != model.model.embed_tokens(ROWS)).any(dim=2)
    assert changed.equal(result.is_hidden) and changed[:, :7].any(dim=0).all() and not changed[:, 7].any()
    assert changed[:, [0, 1, 2]].equal(changed[:, [3, 4, 5]])
    assert result.embeddings[changed[:, 0], 0].equal(result.embeddings[changed[:, 0], 3])
    assert (~changed.any(dim=1)).float().mean() > 0.5


@torch.no_grad()
def test_until_the_task_is_learned_only_words_with_a_capital_are_renamed():
    model = scrambled_pointer_model()
    model.model.searcher.progress.weight[0, 1:] = 0.3

    assert renamed(model).is_hidden.any(dim=0).equal(ROWS[0] == 5)


def test_a_rate_falls_if_its_word_matters_and_rises_if_not():
    model = scrambled_pointer_model()
    result = renamed(model)

    missed = (result.embeddings - model.model.embed_tokens(ROWS))[:, 1].square().sum(dim=1)

    slopes = gradients(model, (missed + result.loss).mean())["model.searcher.renaming.rates.weight"][:, 0]
    assert slopes[3] > 0 > slopes[4] and slopes[6] == 0 and not result.loss.any()


@pytest.mark.parametrize(
    ("options", "is_random"),
    [({}, True), ({"node_selection": "average"}, False), ({"gumbel_noise": torch.zeros(64, 20, 7)}, False)],
)
def test_nothing_is_renamed_where_the_caller_turns_noise_off_or_supplies_it(options, is_random):
    model, batch = scrambled_pointer_model().train(), pair_batch([([2, 3, 5, 9, 3, 5, 4], [3])] * 64)

    first, second = (model(**batch, **options).logits[:, :5] for _ in range(2))

    assert first.equal(second) != is_random


def test_the_search_is_renamed_alike_whatever_the_answer():
    model, trees = scrambled_pointer_model().train(), []
    for answer in ([3, 5], [7, 8]):
        torch.manual_seed(0)
        trees.append(dict(model(**pair_batch([([2, 3, 5, 9, 3, 5, 4], answer)] * 8)).search_output))

    torch.testing.assert_close(*trees, atol=0, rtol=0)


@pytest.mark.slow
def test_a_model_trained_with_the_defaults_answers_about_new_names(tmp_path):
    def rows(names, count):
        for a, b, c, d in (random.sample(names, 4) for _ in range(count)):
            facts = random.sample([f"{a} follows {b}.", f"{c} follows {d}."], 2)
            yield {"prompt": " ".join([*facts, f"Whom does {a} follow?"]), "completion": b}

    random.seed(0)
    file = write_jsonl(tmp_path / "rows.jsonl", rows(["Ann", "Bob", "Cy", "Dot", "Ed", "Flo", "Gil", "Hy"], 2000))
    assert main(["train", "--train_file", file, "--max_steps", "400", "--output_dir", str(tmp_path / "run")]) == 0
    model = SearchTransformerForCausalLM.from_pretrained(tmp_path / "run")
    new = list(rows(["Quentin", "Quincy", "Zoë", "Łukasz", "Annabel", "Xi", "Olumide"], 100))

    answers = generate_answers(model, AutoTokenizer.from_pretrained(tmp_path / "run"), new, max_new_tokens=12)

    assert sum(answer.text == row["completion"] for answer, row in zip(answers, new, strict=True)) >= 98
