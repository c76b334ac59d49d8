"""The shipped English model, its card, and the puzzles that it learned from."""

import random
import re
import unicodedata
from functools import partial

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from helpers import EXAMPLES, trained_model
from search_transformer.evaluation import generate_answers
from search_transformer.tasks import get_task
from search_transformer.tasks.graphs import distances


@pytest.fixture(autouse=True)
def _with_examples(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def answers(name, rows):
    model, tokenizer = (auto.from_pretrained(trained_model(name)) for auto in (AutoModelForCausalLM, AutoTokenizer))
    return [answer.text for answer in generate_answers(model, tokenizer, rows)]


def test_it_can_do_what_its_card_says():
    folder = trained_model("english")
    able = (folder / "README.md").read_text(encoding="utf-8").partition("## What it cannot do")[0]
    shown = re.findall(r"^\| .* \| (.*\?) \| ([\w ]+) \|$", able, re.M)

    assert len(shown) == 9
    assert answers("english", [{"prompt": puzzle} for puzzle, _ in shown]) == [answer for _, answer in shown]
    assert sum(path.stat().st_size for path in folder.iterdir()) < 10_000_000


@pytest.mark.parametrize("name", ["english", "prosqa"])
def test_a_shipped_pointer_model_answers_about_names_that_it_never_saw(name):
    from reproduce.english import english_rows
    from reproduce.new_names import PATTERNS, with_new_names

    own = english_rows("validation", 100) if name == "english" else get_task(name).held_out("validation", 100, 4)
    rows = list(with_new_names(own, PATTERNS[name]))

    assert not any(re.search(rf"\b({PATTERNS[name]})\b", row["completion"]) for row in rows if name == "english")
    assert sum(text == row["completion"] for text, row in zip(answers(name, rows), rows, strict=True)) >= 98


def test_each_name_of_a_row_gets_one_new_name_and_keeps_its_capital():
    from reproduce.new_names import with_new_names

    (row,) = with_new_names([{"prompt": "Ann met Bo. Annie met ann.", "completion": "Bo"}], "(?i:Ann|Bo)")

    first, second, again = re.fullmatch(r"(\w+) met (\w+)\. Annie met (\w+)\.", row["prompt"]).groups()
    assert (first.lower(), second) == (again, row["completion"]) and len({first, second, again, "Ann", "Bo"}) == 5


def test_only_the_right_candidate_can_be_reached():
    from reproduce.english import _network

    rng = random.Random(0)
    for hops in [1, 2, 3, 4, 5] * 100:
        edges, _, decoy = _network(rng, hops)
        reached = distances(edges, 0)
        assert reached[hops] == hops and decoy not in reached


@pytest.mark.parametrize("kind", ["deduction", "routes", "belongings"])
def test_each_kind_of_puzzle_has_names_of_several_words_and_denials_that_do_not_give_its_answer_away(kind):
    from reproduce.english import english_rows

    rows = list(english_rows("validation", 600, kind))
    denied = [row["completion"] for row in rows if re.search(r"\b(no|not|never)\b", row["prompt"], re.I)]

    assert any(" " in row["completion"] for row in rows)
    assert denied.count("yes") > 10 and 10 < denied.count("no") < len(denied) / 2


KEY = "Alice has the key. Alice gave the key to {}. Who has the key?"
PUZZLES = {
    "english": (["Zo\u00eb has the key", "Zo\u00eb gave the key to Bob", "Eve has the map"], "Who has the key", "Bob"),
    "prosqa": (
        ["Zo\u00eb is a wumpus", "Every wumpus is a zumpus", "Max is a impus"],
        "Is Zo\u00eb a impus or zumpus",
        "Zo\u00eb is a zumpus.",
    ),
    "simplelogic": (["If keen then wary", "If wary then sly", "Alice is keen"], "Is Alice sly", "yes"),
}


@pytest.mark.parametrize("name", PUZZLES)
def test_the_way_that_a_puzzle_is_typed_changes_no_answer_of_a_shipped_model(name):
    facts, question, answer = PUZZLES[name]
    plain, quoted = f"{'. '.join(facts)}. {question}", re.compile(r"\b(Bob|wumpus|wary)\b")
    prompts = [plain + end for end in ("?", "", "??", "? Can you explain why?", "?\nThanks!")]
    prompts += [change(f"{plain}?") for change in (str.upper, str.lower, partial(unicodedata.normalize, "NFD"))]
    prompts += [quoted.sub(marks, f"{plain}?") for marks in ('"\\1"', "\u00ab\\1\u00bb", "\u2018\\1\u2019")]
    prompts.append(f"{plain}?".replace(facts[1], facts[1].replace(" ", "\n", 1)))
    for marker in ("", "- ", "* ", "\u2022 ", "{}. "):
        prompts.append(
            "".join(f"{marker.format(number)}{fact}\r\n" for number, fact in enumerate(facts, 1)) + f"{question}?"
        )

    assert {text.lower() for text in answers(name, [{"prompt": prompt} for prompt in prompts])} == {answer.lower()}


def test_a_name_is_copied_whole_and_cited_as_it_is_written():
    names = ["Anne-Lise", "O'Dwyer", "D\u2019Arcy", "\u0141\u00f3d\u017a", "python3.11"]
    model, tokenizer = (
        auto.from_pretrained(trained_model("english")) for auto in (AutoModelForCausalLM, AutoTokenizer)
    )

    found = generate_answers(model, tokenizer, [{"prompt": KEY.format(name)} for name in names], explain=True)

    assert [(each.text, each.explanation[-1]) for each in found] == [
        (name, f"Alice gave the key to {name}.") for name in names
    ]
