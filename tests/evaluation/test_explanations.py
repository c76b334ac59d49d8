"""A pointer search's explanations, traces and page."""

import json
import re

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from browser import probed
from helpers import scrambled_pointer_model, trained_model
from search_transformer import build_tokenizer
from search_transformer.evaluation import SearchTrace, evaluate_model, generate_answers, trace_search
from search_transformer.tasks import get_task
from search_transformer_cli import main

PROSQA = trained_model("prosqa")
MARKUP = '</script><img src=x onerror="document.title=1"> <b>é😀</b>. &amp; <!-- TRACE_JSON. <i>'
PROBE = """<script>document.title = ["PROBED", encodeURIComponent(JSON.stringify({
  prompt: byId("prompt").textContent, markup: document.querySelectorAll("img, b, i").length,
  nodes: document.querySelectorAll("svg g").length, onPath: document.querySelectorAll("svg g.path").length,
  cited: [...document.querySelectorAll("li")].map((item) => item.textContent) })), "PROBED"].join("");</script>"""


def scrambled(kind="word"):
    tokenizer = build_tokenizer(["a b c d e f .", "a.b c. d"] if kind == "bpe" else ["a b c d e f ."], kind, min_rows=1)
    sizes = {"vocab_size": len(tokenizer), "prompt_end_token_id": None, "max_position_embeddings": 128}
    return scrambled_pointer_model(tokenizer, **sizes), tokenizer


def test_the_shipped_model_cites_a_chain_of_facts_from_the_person_to_its_answer():
    model, tokenizer = AutoModelForCausalLM.from_pretrained(PROSQA), AutoTokenizer.from_pretrained(PROSQA)
    rows, proofs = get_task("prosqa").held_out("validation", 60, 5), 0

    for row, answer in zip(rows, generate_answers(model, tokenizer, rows, explain=True), strict=True):
        assert all(sentence in row["prompt"] for sentence in answer.explanation)
        question = row["prompt"].rpartition(". ")[2]
        # From the cited facts alone, the verifier must reach the same answer.
        proofs += get_task("prosqa").score({"prompt": " ".join([*answer.explanation, question])}, answer.text)

    assert proofs >= 57


def test_the_answer_needs_the_cited_facts_and_several_steps_and_not_the_other_facts():
    model, tokenizer = AutoModelForCausalLM.from_pretrained(PROSQA), AutoTokenizer.from_pretrained(PROSQA)
    rows = [row for row in get_task("prosqa").held_out("validation", 100, 5) if row.difficulty > 2]

    report = evaluate_model(model, tokenizer, rows, get_task("prosqa"), sweeps=False)

    scores = {name: control["accuracy"] for name, control in report["controls"].items()}
    assert min(report["accuracy"], scores["others_deleted"], scores["flipped_fact"]) > 0.95
    assert max(scores["cited_deleted"], scores["one_step"], scores["no_nodes"]) < 0.8
    assert model.config.max_depth is None


def test_a_batch_a_trace_and_the_command_line_explain_alike(capsys):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(PROSQA), AutoTokenizer.from_pretrained(PROSQA)
    rows = get_task("prosqa").held_out("validation", 3, 4)

    answers = list(generate_answers(model, tokenizer, rows, explain=True))
    traces = [trace_search(model, tokenizer, row["prompt"]) for row in rows]
    main(["generate", "--model_name_or_path", str(PROSQA), "--explain", "--prompt", *(row["prompt"] for row in rows)])

    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    for answer, trace, line in zip(answers, traces, lines, strict=True):
        assert list(answer.explanation) == trace.explanation == line["explanation"] != []
        assert (answer.num_nodes, answer.text) == (trace.num_nodes, trace.nodes[trace.num_nodes].answer)


def test_a_trace_draws_the_path_and_the_dead_ends():
    prompt = (
        "Tom is a wumpus. Every wumpus is a rempus. Every wumpus is a zumpus. Max is a impus. Is Tom a zumpus or impus?"
    )

    trace = trace_search(AutoModelForCausalLM.from_pretrained(PROSQA), AutoTokenizer.from_pretrained(PROSQA), prompt)

    lines = re.sub(r"● \d+ ", "", repr(trace)).splitlines()
    assert lines[1:3] == ["└─'Every wumpus is a zumpus.'", "  └─'Tom is a wumpus.'"]
    assert "○ dead end 'Every wumpus is a rempus.'" in lines[3:]


def test_a_trace_survives_saving_and_refuses_a_node_outside_its_prompt(tmp_path):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(PROSQA), AutoTokenizer.from_pretrained(PROSQA)
    prompt = "Tom is a wumpus. Every wumpus is a zumpus. Max is a impus. Is Tom a zumpus or impus?"
    trace, file = trace_search(model, tokenizer, prompt), tmp_path / "trace.json"
    trace.save(file)
    saved = json.loads(file.read_text())

    assert saved["format_version"] == 4
    assert SearchTrace.load(file) == trace
    assert repr(trace).count("●") >= len(trace.path) > 0

    saved["nodes"][1]["position"] = 99
    file.write_text(json.dumps(saved))
    with pytest.raises(ValueError, match="outside the prompt"):
        SearchTrace.load(file)


@pytest.mark.slow
def test_the_page_draws_the_tree_and_keeps_text_as_text(tmp_path):
    prompt = f"{MARKUP} Tom is a wumpus. Every wumpus is a zumpus. Every wumpus is a rempus. Is Tom a zumpus or impus?"
    trace = trace_search(AutoModelForCausalLM.from_pretrained(PROSQA), AutoTokenizer.from_pretrained(PROSQA), prompt)

    assert probed(trace.to_html() + PROBE, tmp_path) == {
        "prompt": prompt,
        "markup": 0,
        "nodes": 1 + len(trace.path) + repr(trace).count("dead end"),
        "onPath": len(trace.path) + 1,
        "cited": trace.explanation,
    }
