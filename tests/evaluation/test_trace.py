import html
import json
import math
import re
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from browser import probed
from helpers import scrambled_model, trained_model
from reference import Reference
from search_transformer import build_tokenizer
from search_transformer.evaluation import SearchTrace, trace_search
from search_transformer.evaluation.trace import TraceNode
from search_transformer_cli import main

CHAINS = str(trained_model("chains"))
PROMPT = "v3 v17 , v5 v8 , v9 v3 , v2 v5 , ? v9"
MARKUP = '</script><img src=x onerror="document.title=1"> <b>é😀</b> &amp; <!-- TRACE_JSON'


def random_trace(prompt="a b c d", completion=None, max_nodes=5, **settings):
    tokenizer = build_tokenizer(["a b c d e f"], "bpe" if prompt == MARKUP else "word", min_rows=1)
    sizes = {"vocab_size": len(tokenizer), "prompt_end_token_id": None, "max_position_embeddings": 128}
    model = scrambled_model(**sizes, **settings)
    return trace_search(model, tokenizer, prompt, completion, max_nodes=max_nodes, max_new_tokens=2), model, tokenizer


@pytest.mark.parametrize("attention", ["causal", "full"])
def test_a_trace_holds_what_the_reference_computes(attention):
    _, model, tokenizer = random_trace(utility_target="attention", expansion_attention=attention)
    ids, reference = tokenizer("a b c d").input_ids, Reference(model)
    whole = reference.search(ids, math.inf, 5)
    threshold = whole.utilities[:4].sum().item() + model.config.halting_epsilon - 1e-4
    halted = reference.search(ids, threshold, 5)

    trace = trace_search(model, tokenizer, "a b c d", "e f", utility_threshold=threshold, max_new_tokens=1)

    targets = reference.losses(ids, halted, [*tokenizer("e f").input_ids, tokenizer.eos_token_id]).targets

    assert [node.parent for node in trace.nodes] == whole.parents
    assert trace.num_nodes == len(halted.nodes) - 1 == 3
    assert [node.utility for node in trace.nodes] == pytest.approx(whole.utilities.tolist(), abs=1e-4)
    assert trace.nodes[3].expansion_probs == pytest.approx(whole.probs[2].tolist(), abs=1e-3)
    assert [n.true_utility for n in trace.nodes if n.true_utility is not None] == pytest.approx(
        targets.tolist(), abs=1e-3
    )

    # The root is the first parent. The TT reads it with its action.
    prompt = reference.embed_for_search(ids)
    root = prompt[-1:] / prompt[-1].square().mean().sqrt()
    pair = root + reference.expand(prompt, root, [])[1]
    first = trace.nodes[1]
    for stack, node, shown in [
        (reference.et, root, first.expansion_attention),
        (reference.tt, pair, first.transition_attention),
    ]:
        weights = stack(torch.cat([prompt, node]), [0, 1, 2, 3, 4], torch.ones(5, 5).tril().bool())[1][:, :, -1, :4]
        assert shown == pytest.approx((weights / weights.sum(-1, keepdim=True)).mean((0, 1)).tolist(), abs=1e-3)


def test_the_shipped_models_trace_follows_the_chain():
    model, tokenizer = AutoModelForCausalLM.from_pretrained(CHAINS), AutoTokenizer.from_pretrained(CHAINS)

    right, wrong = (trace_search(model, tokenizer, PROMPT, answer, max_nodes=4) for answer in (None, "v8"))

    assert "".join(right.tokens) == PROMPT
    assert [(node.answer, node.true_utility) for node in right.nodes[1:]] == [("v3", 0), *[("v17", 1)] * 3]
    assert [node.true_utility for node in wrong.nodes] == [None, 0, 0, 0, 0]


def test_the_text_tree_nests_side_branches_and_ends_at_the_halt():
    nodes = [TraceNode(parent, 0.5 * (parent >= 0), None, "a", [1.0] * 9, [], []) for parent in (-1, 0, 1, 0, 1, 4)]

    lines = str(SearchTrace([], None, 2.0, 0.1, "sufficiency", nodes)).splitlines()

    assert [line.split(" from")[0] for line in lines[1:]] == ["├─● 1", "│ ├─● 2", "│ ● 4", "● 3"]


def test_the_commands_save_a_trace_and_draw_it_again(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    search = ["--model_name_or_path", CHAINS, "--prompt", PROMPT, "--max_nodes", "6"]

    assert main(["generate", *search, "--show_tree", "--trace_file", "trace.json"]) == 0
    out, err = capsys.readouterr()
    assert (
        main(["view", *search, "--output_file", "new/direct.html"]) == main(["view", "--from_trace", "trace.json"]) == 0
    )

    assert err.count("●") == json.loads(out)["num_nodes"] + 1
    assert Path("search.html").read_bytes() == Path("new/direct.html").read_bytes()
    assert not re.search(rb"https?:|\bsrc=|<link", Path("search.html").read_bytes())


@pytest.mark.parametrize("name", ["format_1.json", "format_2.json", "format_3.json"])
def test_a_released_trace_opens_whole_and_a_later_or_damaged_one_is_refused(tmp_path, name):
    released = Path(__file__).with_name("traces") / name
    values = json.loads(released.read_text())

    SearchTrace.load(released).save(tmp_path / "again.json")

    again = json.loads((tmp_path / "again.json").read_text())
    assert again["format_version"] == 4
    assert all(again[key] == value for key, value in values.items() if key not in ("format_version", "nodes"))
    assert all(old.items() <= new.items() for old, new in zip(values["nodes"], again["nodes"], strict=True))
    assert SearchTrace.load(tmp_path / "again.json") == SearchTrace.load(released)
    for change, message in [({"format_version": 5}, "Upgrade"), ({"nodes": values["nodes"][1:]}, "form no tree")]:
        (tmp_path / "bad.json").write_text(json.dumps(values | change))
        with pytest.raises(ValueError, match=message):
            SearchTrace.load(tmp_path / "bad.json")


def test_the_notebook_view_is_the_page_in_a_sandbox_and_no_text_can_end_its_script():
    trace = random_trace(MARKUP)[0]

    page = html.unescape(re.fullmatch(r'<iframe srcdoc="([^"]*)" sandbox="allow-scripts".*', trace._repr_html_())[1])

    assert page == trace.to_html()
    data = re.search(r'type="application/json">([^<]*)</script>', page)[1]
    assert "".join(json.loads(data)["tokens"]) == MARKUP


PROBE = """<script>
const look = () => ({
  status: byId("status").textContent, prompt: byId("prompt").textContent, rows: byId("rows").children.length,
  circles: new Set([...document.querySelectorAll("circle")].map((c) => c.cy.baseVal.value)).size,
  headers: [...document.querySelectorAll("th")].filter((th) => !th.hidden).map((th) => th.textContent),
  cells: [...byId("rows").children[1].children].map((td) => td.textContent),
  markup: document.querySelectorAll("img, b").length, page: getComputedStyle(document.body).backgroundColor,
});
const move = (id, value) => { byId(id).value = value; byId(id).dispatchEvent(new Event("input")); return look(); };
const seen = [look(), move("step", 1), move("threshold", 0.6), move("threshold", 1000)];
document.body.textContent = `PROBED${encodeURIComponent(JSON.stringify(seen))}PROBED`;
</script>"""


@pytest.mark.slow
@pytest.mark.parametrize(("max_nodes", "dark"), [(3, False), (64, True)])
def test_the_page_in_a_browser_with_no_network(tmp_path, max_nodes, dark):
    trace, model, tokenizer = random_trace(MARKUP, "<b>", max_nodes, num_codes=4 * dark)

    start, stepped, low, high = probed(trace.to_html() + PROBE, tmp_path, dark)

    early = int(model.search(**tokenizer(MARKUP, return_tensors="pt"), utility_threshold=0.6).num_nodes)
    assert (start["prompt"], start["markup"]) == (MARKUP, 0)
    assert (start["page"] == "rgb(255, 255, 255)") != dark
    cells = dict(zip(start["headers"], start["cells"], strict=True))
    assert cells.get("Codes", "") == " ".join(map(str, trace.nodes[1].codes)) and ("Codes" in cells) == dark
    shown = [trace.num_nodes + 1, 2, early + 1, max_nodes + 1]
    assert [view["rows"] for view in (start, stepped, low, high)] == shown
    assert [view["circles"] for view in (start, stepped, low, high)] == shown
    assert f"halts at node {early} " in low["status"]
    assert f"runs to its cap of {max_nodes} nodes" in high["status"]


def test_a_trace_says_that_its_answer_was_cut(warnings_log):
    tokenizer = AutoTokenizer.from_pretrained(CHAINS)

    trace_search(AutoModelForCausalLM.from_pretrained(CHAINS), tokenizer, PROMPT, max_new_tokens=1)

    assert "1 of 1 answers were cut" in warnings_log.text
