import math

import pytest
import torch
from transformers import AutoModelForCausalLM

from helpers import lookup_rows, prompt_batch, random_pairs, scrambled_model, tiny_config
from search_transformer import SearchTrainer, SearchTrainingArguments, SearchTransformerForCausalLM, build_tokenizer
from search_transformer.blocks.stack import normalize
from search_transformer.evaluation import SearchTrace, trace_search
from search_transformer.search.latent.quantizer import NodeQuantizer

DISCRETE = {"num_codes": 4, "codebook_size": 8}


def test_a_node_is_its_codes_and_nothing_more(tmp_path):
    scrambled_model(**DISCRETE).save_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path)

    found = model.search(**prompt_batch([prompt for prompt, _ in random_pairs()]), utility_threshold=1.5)

    made = found.parents >= 0
    books = normalize(model.model.searcher.transition.quantizer.codebooks.weight).view(4, 8, -1)
    assert not found.node_mask.all() and (found.codes[~made] == -1).all()
    torch.testing.assert_close(found.nodes[made], books[torch.arange(4), found.codes[made]].flatten(1))


def test_continuous_nodes_have_no_codes():
    assert "codes" not in scrambled_model().search(torch.tensor([[1, 2]]), utility_threshold=math.inf)


@pytest.mark.parametrize("guarded", [True, False])
def test_the_guard_brings_dead_codes_back(guarded):
    quantizer = NodeQuantizer(tiny_config(num_codes=2, codebook_size=16)).train(guarded)
    # The nodes lie close together, so at first a few entries are nearest to them all.
    nodes = 1 + 0.2 * torch.randn(256, 1, 16)
    optimizer = torch.optim.Adam(quantizer.parameters(), 0.03)

    for _ in range(500):
        optimizer.zero_grad()
        _, codes, losses = quantizer(nodes)
        losses.mean().backward()
        optimizer.step()

    used = [len(part.unique()) for part in codes.unbind(-1)]
    assert min(used) >= 15 if guarded else max(used) <= 8


def test_a_discrete_model_learns_logs_its_codebook_and_shows_its_codes(tmp_path):
    rows = lookup_rows()
    tokenizer = build_tokenizer(rows, min_rows=1)
    config = tiny_config(vocab_size=len(tokenizer), prompt_end_token_id=None, num_hidden_layers=1, **DISCRETE)
    args = SearchTrainingArguments(tmp_path, max_steps=120, logging_steps=40, learning_rate=0.02, use_cpu=True)
    trainer = SearchTrainer(SearchTransformerForCausalLM(config), args, None, rows, None, tokenizer)

    trainer.train()

    first, *_, last = (log for log in trainer.state.log_history if "loss" in log)
    assert trainer.evaluate(rows)["eval_exact_match"] == 1
    assert last["code_loss"] < first["code_loss"]
    assert 0 < last["codebook_use"] <= 1 < last["codebook_perplexity"] <= 8 * last["codebook_use"]
    trace = trace_search(trainer.model, tokenizer, rows[0]["prompt"])
    codes = trainer.model.eval().search(**tokenizer(rows[0]["prompt"], return_tensors="pt")).codes[0, 1].tolist()
    trace.save(tmp_path / "trace.json")
    assert [node.codes for node in SearchTrace.load(tmp_path / "trace.json").nodes[:2]] == [[], codes]
    assert f"codes {' '.join(map(str, codes))}," in str(trace)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_codes": 3}, "must divide"),
        ({"num_codes": 2, "codebook_size": 1}, "codebook_size"),
        ({"num_codes": 2, "train_node_selection": "average"}, "hard_gumbel"),
        ({"codebook_size": 8}, "no effect"),
    ],
)
def test_settings_that_cannot_work_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        tiny_config(**settings)
