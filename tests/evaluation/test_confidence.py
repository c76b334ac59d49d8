"""How sure an answer is, why its search stopped, and what `generate` and `evaluate` make of that."""

import json
import math
import random
import re
from statistics import fmean

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from helpers import EXAMPLES, scrambled, trained_model
from search_transformer import DataCollatorForSearch, build_tokenizer
from search_transformer.baselines import BaselineConfig, BaselineForCausalLM
from search_transformer.evaluation import confidence, evaluate_model, generate_answers
from search_transformer.evaluation.metrics import accuracy_by_share_answered, calibration_error
from search_transformer.evaluation.tables import format_report
from search_transformer.tasks import get_task
from search_transformer_cli import main

FILMS = EXAMPLES / "films.tsv"
WHOLE = "Tom is a wumpus. Every wumpus is a zumpus. Max is a impus. Is Tom a zumpus or impus?"
BROKEN = WHOLE.replace("Every wumpus is a zumpus.", "Every rempus is a zumpus.")
CHAIN = "If keen then wary. If wary then sly. If sly then vain. Alice is keen. Is Alice {}?"


def shipped(name):
    model, tokenizer = (auto.from_pretrained(trained_model(name)) for auto in (AutoModelForCausalLM, AutoTokenizer))
    return model.load_facts(FILMS, tokenizer) if name == "films" else model, tokenizer


def ask(name, *prompts, **options):
    return list(generate_answers(*shipped(name), [{"prompt": prompt} for prompt in prompts], **options))


@pytest.mark.parametrize("kind", ["latent", "plain"])
def test_without_pointers_the_confidence_is_the_probability_of_the_answer(kind, monkeypatch):
    monkeypatch.setattr(confidence, "_MOST_LOGITS", 100)
    torch.manual_seed(0)
    tokenizer = build_tokenizer(["a b c d"], min_rows=1)
    sizes = {"vocab_size": len(tokenizer), "prompt_end_token_id": None}
    model = (
        scrambled(kind, **sizes)
        if kind == "latent"
        else BaselineForCausalLM(BaselineConfig(architecture=kind, **sizes)).eval()
    )
    rows = [{"prompt": prompt} for prompt in ("a", "b c d a", "d d")]

    for row, allowed in zip(rows, (["b"], ["c a", "c d"], ["a b c"]), strict=True):
        answer = list(generate_answers(model, tokenizer, rows, allowed_answers=allowed))[rows.index(row)]
        batch = DataCollatorForSearch(tokenizer)([{**row, "completion": answer.text}])
        expected = math.exp(-model(**batch).lm_loss.item() * int((batch["labels"] >= 0).sum()))
        assert answer.confidence == pytest.approx(expected, rel=1e-3)


def test_a_name_loses_its_confidence_with_the_facts_that_it_rests_on_unless_another_path_is_left():
    task, (model, tokenizer) = get_task("prosqa"), shipped("prosqa")
    rows = task.held_out("validation", 40, 4)
    answers = list(generate_answers(model, tokenizer, rows, explain=True))
    shorter = [
        {"prompt": re.sub("|".join(map(re.escape, answer.explanation)), "", row.prompt)}
        for row, answer in zip(rows, answers, strict=True)
    ]
    has_path = [task.score(row, answer.text) for row, answer in zip(shorter, answers, strict=True)]
    again = generate_answers(model, tokenizer, shorter)
    unfounded = [answer.confidence for answer, is_left in zip(again, has_path, strict=True) if not is_left]

    assert fmean(answer.confidence > 0.5 for answer in answers) >= 0.95
    assert len(unfounded) > 20 and max(unfounded) < 0.5


def test_a_report_gives_the_calibration_and_how_sure_the_model_is_under_each_control():
    rows = get_task("prosqa").held_out("validation", 20, 3)

    report = evaluate_model(*shipped("prosqa"), rows, controls=["no_nodes"], sweeps=False)

    assert (report["sure_rate"], report["controls"]["no_nodes"]["sure_rate"]) == (1, 0)
    assert 0 < report["calibration_error"] < 0.05
    assert report["by_share_answered"][-1]["accuracy"] == report["accuracy"]
    assert f"Calibration error: {report['calibration_error']:.3f}" in format_report(report)


def test_each_answer_of_a_set_is_sure_and_a_film_that_the_facts_lack_is_not():
    film = FILMS.read_text(encoding="utf-8").split("\t")[0]

    known, unknown = ask("films", f"Who acted in {film}?", "Who acted in Heat?")

    assert len(known.answers) > 1 and known.confidence > 0.9
    assert unknown.answers == () and unknown.confidence < 0.5


@pytest.mark.parametrize("name", ["prosqa", "simplelogic", "english", "films"])
def test_an_unrelated_question_gets_a_low_confidence(name):
    questions = ["What is the capital of Peru?", "Hello", "?", "How do I bake bread?", "Is it going to rain tomorrow?"]

    assert max(answer.confidence for answer in ask(name, *questions)) < 0.5


@pytest.mark.parametrize(
    ("prompt", "brackets_are_facts", "kept"),
    [("[MAX 1 [MIN 2 3 ] ]", True, 1), ("% > #. # > @. %?", False, 1), ("% > #. # > @. &?", False, 0)],
)
def test_a_question_of_marks_alone_is_strange_only_if_no_fact_mentions_one(
    prompt, brackets_are_facts, kept, monkeypatch
):
    torch.manual_seed(0)
    tokenizer = build_tokenizer([prompt], min_rows=1)
    settings = {"vocab_size": len(tokenizer), "prompt_end_token_id": None, "brackets_are_facts": brackets_are_facts}
    model = scrambled("pointer", tokenizer, **settings)

    def sure():
        return next(generate_answers(model, tokenizer, [{"prompt": prompt}], max_new_tokens=1)).confidence

    given = sure()
    monkeypatch.setattr(confidence, "_FAMILIARITY_POWER", 0)

    assert given / sure() == kept


def test_a_no_is_sure_only_if_its_search_ran_to_its_end():
    (ended,), (cut,) = ask("simplelogic", CHAIN.format("tame")), ask("simplelogic", CHAIN.format("tame"), max_nodes=1)

    assert (ended.text, ended.stop_reason, ended.hit_cap) == ("no", "nothing_new", False)
    assert (cut.stop_reason, cut.hit_cap) == ("max_nodes", True)
    assert cut.confidence < 0.5 < 0.9 < ended.confidence


def test_the_other_reasons_to_stop_are_told_apart():
    (model, tokenizer), rows = shipped("simplelogic"), [{"prompt": CHAIN.format("vain")}]
    assert next(generate_answers(model, tokenizer, rows, utility_threshold=0.1)).stop_reason == "utility"

    model.config.max_depth = 1
    (shallow,) = generate_answers(model, tokenizer, rows)

    assert shallow.stop_reason == "max_depth" and shallow.confidence < 0.5


def test_generate_withholds_an_answer_that_is_not_sure_enough(capsys):
    flags = ["generate", "--model_name_or_path", str(trained_model("prosqa")), "--prompt", WHOLE, BROKEN, "--explain"]

    assert main([*flags, "--min_confidence", "0.5"]) == 0

    given, withheld = map(json.loads, capsys.readouterr().out.splitlines())
    assert (given["completion"], given["stop_reason"]) == ("Tom is a zumpus.", "nothing_new")
    assert (withheld["completion"], withheld["explanation"]) == (None, [])
    assert withheld["confidence"] < 0.5 < given["confidence"]
    assert [each.withheld for each in ask("prosqa", WHOLE, BROKEN, min_confidence=0.5)] == [False, True]


@pytest.mark.parametrize("least", [50, -0.1, math.nan, "0.5", True])
def test_a_least_confidence_that_is_no_probability_is_refused(least):
    with pytest.raises(ValueError, match="from 0 to 1"):
        ask("prosqa", WHOLE, min_confidence=least)


def test_the_calibration_error_weighs_each_range_of_confidence_by_its_rows():
    assert calibration_error([1.0, 1.0, 0.25, 0.25], [True, True, False, False]) == pytest.approx(0.125)
    assert calibration_error([0.75] * 4, [True, True, True, False]) == pytest.approx(0)
    # Too sure in one range and too unsure in another is no calibration.
    assert calibration_error([0.9, 0.1], [False, True]) == pytest.approx(0.9)


@pytest.mark.parametrize("seed", range(3))
def test_each_point_of_the_curve_is_what_its_least_confidence_would_give(seed):
    rng = random.Random(seed)
    rows = [(round(rng.random(), 1), rng.random() < 0.7) for _ in range(50)]

    points = accuracy_by_share_answered(*zip(*rows, strict=True))

    assert len(points) > 5 and points[-1]["share_answered"] == 1
    for point in points:
        kept = [is_right for sure, is_right in rows if sure >= point["min_confidence"]]
        assert (point["share_answered"], point["accuracy"]) == pytest.approx((len(kept) / 50, fmean(kept)))
