"""Explanations are checked by asking again with facts deleted."""

import random

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from helpers import trained_model
from search_transformer.evaluation import generate_answers
from search_transformer.evaluation.deletions import needed_facts


def needed(cited, others, holds):
    return needed_facts({7: (cited, others)}, lambda asked: [holds({*kept}) for _, kept in asked]).get(7)


@pytest.mark.parametrize("seed", range(20))
def test_the_facts_that_are_kept_are_one_whole_proof(seed):
    rng = random.Random(seed)
    facts, proofs = rng.sample(range(12), 12), [{*rng.sample(range(12), 3)} for _ in range(rng.randint(1, 3))]
    count = rng.randint(0, 8)

    kept = needed(facts[:count], facts[count:], lambda kept: any(proof <= kept for proof in proofs))

    assert {*kept} in proofs


def test_a_fact_stays_if_the_model_needs_it_among_all_the_others():
    assert needed([0, 1, 2], [3], lambda kept: 0 in kept and (1 in kept or 3 not in kept)) == [0, 1]


def test_an_answer_needs_no_facts_only_if_it_stands_on_none_and_without_the_cited_ones():
    assert needed([0], [1], lambda kept: True) == []
    assert needed([0], [1], lambda kept: 0 in kept or 1 not in kept) is None
    assert needed([], [0, 1], lambda kept: False) is None


def test_a_no_that_rests_on_finding_nothing_says_so_and_a_yes_does_not():
    folder, facts = trained_model("simplelogic"), "If keen then wary. If wary and icy then sly. Alice is keen."
    rows = [{"prompt": f"{facts} Is Alice {word}?"} for word in ("sly", "wary")]

    no, yes = generate_answers(
        AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder), rows, explain=True
    )

    assert (no.text, no.found_nothing, no.explanation) == ("no", True, ())
    assert (yes.text, yes.found_nothing, yes.explanation) == ("yes", False, ("Alice is keen.", "If keen then wary."))
