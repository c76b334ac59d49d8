"""A pointer search whose facts a frozen, pretrained encoder reads."""

import copy
import json
import math
import shutil

import pytest
import torch

import pointer_reference as reference
from backbones import save_backbone, save_encoder, tiny_backbone
from helpers import STOP, gradients, pair_batch, prompt_batch, scrambled_pointer_model, tiny_config, toy_tokenizer
from search_transformer import SearchTransformerForCausalLM
from search_transformer.search.pointer import encoder as module
from search_transformer.search.pointer.backbone import summarise
from search_transformer.search.pointer.encoder import TextEncoder

CLOSE = {"atol": 2e-4, "rtol": 2e-3}
CPU = torch.device("cpu")
# Tokens from 15 on are ` waa`, ` wab` and so on.
PAIRS = [([1, 15, STOP, 16, 3, 7, STOP, 17, 1, STOP, 3, 7, 18, 12], [15, 20]), ([16, 4, STOP, 4, 19, 12], [4])]


@pytest.fixture
def folder(tmp_path):
    return save_encoder(tmp_path / "private" / "reader")


@pytest.fixture
def model(folder):
    return scrambled_pointer_model(encoder_name=folder, train_node_selection="average")


@torch.no_grad()
def test_a_word_is_the_mean_of_its_tokens_whatever_is_read_with_it(folder):
    encoder = TextEncoder(folder)

    states = encoder.read([("a",), ("ab", "c", "def"), ("longer", "than", "the", "other")], CPU)

    tokens = summarise(encoder.model(**encoder.tokenizer("ab c def", return_tensors="pt")).last_hidden_state[0])
    expected = [tokens[1:3].mean(dim=0), tokens[3], tokens[4:7].mean(dim=0)]
    torch.testing.assert_close(states[1:4], torch.stack(expected), **CLOSE)


def test_a_fact_that_is_too_long_for_the_encoder_is_read_to_its_end(folder):
    encoder, start = TextEncoder(folder), ("abcde",) * 20

    one, other = (encoder.read([(*start, last)], CPU) for last in "xy")

    assert one.any(dim=1).all() and not torch.allclose(one[-1], other[-1], atol=1e-2)


def test_each_distinct_fact_is_read_once_until_there_is_no_room(folder, monkeypatch):
    encoder = TextEncoder(folder)
    monkeypatch.setattr(module, "_KEPT_WORDS", 4)
    counts = []
    for texts in (["ab", "cd", "ab"], ["ab"], ["ef"], ["ab"], ["cd"]):
        encoder.read(list(map(tuple, texts)), CPU)
        counts.append(encoder.num_read)

    assert counts == [2, 2, 3, 3, 4]


def test_training_equals_the_reference_with_words_that_are_alike(model):
    options = {"max_nodes": 8, "nodes_per_step": 2, "utility_threshold": math.inf}

    loss = model.train()(**pair_batch(PAIRS), **options).lm_loss

    words = [reference.search(model, prompt, **options)[0] for prompt, _ in PAIRS]
    expected = -sum(reference.answer_log_prob(model, p, own, a) for (p, a), own in zip(PAIRS, words, strict=True)) / 3
    assert any(word.candidates for word in words[0])
    torch.testing.assert_close(loss, expected, **CLOSE)
    torch.testing.assert_close(gradients(model, loss), gradients(model, expected), **CLOSE)


@torch.no_grad()
def test_weight_reaches_a_fact_that_only_has_a_like_word(model):
    ids = torch.tensor([[15, STOP, 3, 7, 7, 7, STOP, 2, 3, 7, 7, 12]])

    found = [each.search(ids, utility_threshold=math.inf).facts for each in (model, scrambled_pointer_model())]

    assert 1 in found[0] and 1 not in found[1]


@pytest.mark.parametrize(
    "facts", [["al bo cy.", "cy di ed.", "waa wab."], [["al", "bo cy"], ["bo cy", "di"], ["ed", "waa"]]]
)
@torch.no_grad()
def test_shared_facts_are_read_as_those_of_a_prompt_and_only_when_they_are_fetched(model, facts, monkeypatch):
    encoder, texts = model.model.searcher.encoder(), []
    monkeypatch.setattr(
        encoder, "read", lambda some, device, read=encoder.read: texts.extend(some) or read(some, device)
    )
    model.load_facts(facts, toy_tokenizer(), progress=False)

    model.search(torch.tensor([[1, 12]]), utility_threshold=math.inf)

    wanted = [("al", "bo", "cy"), ("cy", "di", "ed")] if isinstance(facts[0], str) else [("bo cy",), ("di",)]
    assert set(texts) == {("al",), *wanted}


def test_a_saved_model_holds_its_encoder_and_not_its_path(model, folder, tmp_path):
    model.save_pretrained(tmp_path / "hub" / "mine")
    expected = model(**pair_batch(PAIRS)).logits
    shutil.rmtree(folder)

    loaded = SearchTransformerForCausalLM.from_pretrained(tmp_path / "hub", subfolder="mine")

    torch.testing.assert_close(copy.deepcopy(loaded)(**pair_batch(PAIRS)).logits, expected)
    assert json.loads((tmp_path / "hub" / "mine" / "config.json").read_text())["encoder_name"] == "reader"
    assert not any(b"private" in file.read_bytes() for file in (tmp_path / "hub").rglob("*.json"))


def test_a_saved_model_without_its_encoder_is_refused(model, tmp_path):
    model.save_pretrained(tmp_path / "mine")
    shutil.rmtree(tmp_path / "mine" / "encoder")

    with pytest.raises(OSError, match="its encoder"):
        SearchTransformerForCausalLM.from_pretrained(tmp_path / "mine")


def test_the_encoder_stays_frozen_and_drops_nothing_out_in_training(model):
    encoder = model.train().model.searcher.encoder().model

    slopes = gradients(model, model(**pair_batch(PAIRS)).loss)

    assert slopes["model.searcher.reading.encoded.weight"].any()
    assert not encoder.training and all(weight.grad is None for weight in encoder.parameters())


def test_settings_that_cannot_work_raise(folder, tmp_path):
    with pytest.raises(ValueError, match="latent search has no use for `encoder_name`"):
        tiny_config(encoder_name=folder)
    with pytest.raises(ValueError, match="backbone already reads"):
        SearchTransformerForCausalLM.from_backbone(tiny_backbone(), action_space="pointer", encoder_name=folder)
    with pytest.raises(ValueError, match="cannot be the encoder"):
        scrambled_pointer_model(encoder_name=save_backbone(tmp_path / "causal")).search(**prompt_batch([[1]]))
