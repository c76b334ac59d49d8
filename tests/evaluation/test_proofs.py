"""The shipped SimpleLogic model: its answers, its proofs and their traces."""

import json
import re

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from helpers import trained_model
from search_transformer.evaluation import SearchTrace, generate_answers, trace_search
from search_transformer.tasks import get_task

FOLDER, TASK = trained_model("simplelogic"), get_task("simplelogic")
PROMPT = (
    "If keen then wary. If wary and tame then sly. If sly and icy then vain. If sly and wary then prim. "
    "Alice is keen. Alice is tame. Is Alice prim?"
)


@pytest.fixture(scope="module")
def shipped():
    return AutoModelForCausalLM.from_pretrained(FOLDER), AutoTokenizer.from_pretrained(FOLDER)


def test_each_yes_is_explained_by_a_proof_in_which_premises_come_first_and_nothing_is_spare(shipped):
    rows = TASK.held_out("validation", 48, 8)

    for row, answer in zip(rows, generate_answers(*shipped, rows, explain=True), strict=True):
        assert answer.text == row.completion
        if answer.text == "no":
            continue
        known, unused = set(), set()
        for sentence in answer.explanation:
            *premises, conclusion = re.findall(r"(?:If|and|then|is) ([\w-]+)", sentence)
            assert sentence in row.prompt and known.issuperset(premises)
            known, unused = known | {conclusion}, unused - set(premises) | {conclusion}
        assert unused == {row.prompt.split()[-1][:-1]}


def test_new_properties_are_proved_like_known_ones(shipped):
    prompt = "If zesty and quaint then gloomy. Alice is zesty. Alice is {}. Is Alice gloomy?"

    answers = generate_answers(*shipped, [{"prompt": prompt.format(word)} for word in ("quaint", "queasy")])

    assert [answer.text for answer in answers] == ["yes", "no"]


def test_a_trace_draws_the_proof_as_a_tree_and_keeps_it_when_saved(shipped, tmp_path):
    trace = trace_search(*shipped, PROMPT)
    trace.save(tmp_path / "trace.json")

    assert re.sub(r"● \d+ ", "", repr(trace)).splitlines()[1:7] == [
        "└─'If sly and wary then prim.'",
        "  ├─'If keen then wary.'",
        "  │ └─'Alice is keen.'",
        "  └─'If wary and tame then sly.'",
        "    ├─'Alice is tame.'",
        "    └─'If keen then wary.', as above",
    ]
    assert SearchTrace.load(tmp_path / "trace.json") == trace
    assert trace.explanation == list(next(generate_answers(*shipped, [{"prompt": PROMPT}], explain=True)).explanation)


def test_a_trace_whose_node_rests_on_a_later_one_is_refused(shipped, tmp_path):
    values = json.loads(trace_search(*shipped, PROMPT)._to_json())
    values["nodes"][2]["premises"] = [3]
    (tmp_path / "trace.json").write_text(json.dumps(values))

    with pytest.raises(ValueError, match="before its premise"):
        SearchTrace.load(tmp_path / "trace.json")


def test_a_chain_cannot_join_two_premises_and_a_larger_threshold_does_no_harm(shipped):
    def answer(**settings):
        return next(generate_answers(*shipped, [{"prompt": PROMPT}], **settings)).text

    assert (answer(nodes_per_step=1), answer(utility_threshold=8)) == ("yes", "yes")
    assert answer(nodes_per_step=1, search_strategy="depth_first") == "no"


def test_a_chain_misses_most_proofs_and_a_narrow_tree_or_a_larger_threshold_misses_none(shipped):
    rows = [row for row in TASK.held_out("validation", 48, 4) if row.completion == "yes"]

    def proved(**settings):
        return sum(answer.text == "yes" for answer in generate_answers(*shipped, rows, **settings))

    assert proved(nodes_per_step=1) == proved(utility_threshold=8) == len(rows)
    assert proved(nodes_per_step=1, search_strategy="depth_first") < len(rows) / 2
