"""Words of several tokens: one place in the search, and one choice in the answer."""

import math

import pytest
import torch

from helpers import VOCAB, gradients, pair_batch, prompt_batch, scrambled_pointer_model, tiny_config
from search_transformer import SearchTransformerForCausalLM, build_tokenizer
from search_transformer.answer.copying import Spelling, read_answer
from search_transformer.evaluation import trace_search

CLOSE = {"atol": 2e-4, "rtol": 2e-3}
# Tokens that continue a word, as "ice" does after " Al".
SUFFIXES = (7, 8)
PAIRS = [
    ([1, 7, 3, 4, 7, 8, 11, 4, 7, 8, 5, 1, 8, 11, 1, 7, 12], [4, 7, 8, 1, 8]),
    ([3, 4, 3], [4, 7]),
    ([1, 7, 7], [1, 7, 7]),
]


@pytest.fixture
def model():
    model = scrambled_pointer_model()
    spellings = model.model.searcher.reading.spellings
    spellings.pieces[1:9] = torch.tensor([[token, 2, token in SUFFIXES, True] for token in range(1, 9)])
    return model


def places_of(text, tokenizer):
    config = tiny_config(action_space="pointer", vocab_size=len(tokenizer) + VOCAB, max_position_embeddings=128)
    model = SearchTransformerForCausalLM(config)
    model.read_vocabulary(tokenizer)
    ids = tokenizer(text, return_tensors="pt").input_ids
    return model.model.searcher.reading(model.model.embed_tokens(ids), ids >= 0, ids)


def test_a_name_matches_itself_however_it_is_split_whatever_its_case_or_the_space_before_it():
    tokenizer = build_tokenizer(["Alice met Bob and Ali\nToo (too)."] * 9, "bpe", min_rows=1)

    places = places_of("Alice met ALICE (alice) and Ali\nAlicé 42 Alicé's 42 A a", tokenizer)

    words = places.words[0].tolist()
    assert [words.index(word) for word in words] == [0, 1, 0, 3, 0, 5, 6, 7, 8, 9, 10, 9, 12, 13, 10, 15, 16]


@pytest.mark.parametrize(
    ("kind", "text", "count"), [("char", "ab ab", 6), ("bpe", "東京 東大", 4), ("word", "a  b\nc", 5)]
)
def test_characters_and_scripts_without_spaces_are_not_joined(kind, text, count):
    tokenizer = build_tokenizer([" 東", "京", "大"] * 9 if kind == "bpe" else [text], kind, min_rows=1)

    assert places_of(text, tokenizer).mask.sum() == count


@torch.no_grad()
def test_a_split_word_is_searched_as_one_token_with_their_sum_would_be(model):
    expansion, embeddings = model.model.searcher.expansion, model.model.embed_tokens.weight
    # What is learned about a word is kept under its id, which the two would not share.
    for table in (module for module in expansion.modules() if isinstance(module, torch.nn.Embedding)):
        table.weight[:] = table.weight[0].clone()
    for whole, pieces in {14: [1, 7], 15: [4, 7, 8], 16: [1, 8]}.items():
        embeddings[whole] = embeddings[pieces].sum(dim=0) / len(pieces) ** 0.5

    split, whole = (
        model.search(torch.tensor([ids]), utility_threshold=math.inf)
        for ids in (PAIRS[0][0], [14, 3, 15, 11, 15, 5, 16, 11, 14, 12])
    )

    torch.testing.assert_close(split.nodes, whole.nodes, **CLOSE)
    assert split.positions.equal(torch.tensor([0, 2, 3, 6, 7, 10, 11, 13, 14, 16, -1])[whole.positions])
    assert split.token_ids[0, 1:].tolist() == [PAIRS[0][0][position] for position in split.positions[0, 1:]]


def split_words(ids):
    starts = [index for index, token in enumerate(ids) if not (index and token in SUFFIXES and ids[index - 1] < 9)]
    return [ids[start:end] for start, end in zip(starts, [*starts[1:], len(ids)], strict=True)]


def test_the_rest_of_a_word_follows_from_the_choices_that_agree_with_it_so_far(model):
    (prompt, answer), reading = PAIRS[0], model.model.searcher.reading
    words, ids = split_words(prompt), torch.tensor([prompt + answer])
    scores = torch.randn(len(answer), VOCAB + len(words), requires_grad=True)
    written, copied = scores.softmax(dim=1).tensor_split([VOCAB], dim=1)
    fresh = written + copied @ torch.eye(VOCAB)[[word[0] for word in words]]
    asked = ids[:, : len(prompt)]
    tokens = reading(model.model.embed_tokens(asked), asked > 0, asked).tokens
    so_far = read_answer(reading.spellings, ids, torch.tensor([len(prompt)]), torch.tensor([ids.shape[1]]))

    spelling = Spelling.of(tokens, so_far, torch.arange(len(answer))[None])
    leads = spelling.first_ids[..., None] == torch.tensor([word[0] for word in words])
    origins = spelling.at_starts(copied[None, None]) * leads / spelling.of_first(fresh[None, None])
    probs = spelling.go_on(fresh[None, None], origins)[0, 0]

    expected = [fresh[0]]
    for done in range(1, len(answer)):
        begun = split_words(answer[:done])[-1]
        start = done - len(begun)
        sources = [(written[start, begun[0]], fresh[done])]
        for weight, word in zip(copied[start], words, strict=True):
            if word[: len(begun)] == begun:
                sources.append((weight, fresh[done] if word == begun else torch.eye(VOCAB)[word[len(begun)]]))
        expected.append(sum(weight * then for weight, then in sources) / sum(weight for weight, _ in sources))
    slopes = [
        torch.autograd.grad(each.log().sum(), scores, retain_graph=True) for each in (probs, torch.stack(expected))
    ]
    torch.testing.assert_close(probs, torch.stack(expected))
    torch.testing.assert_close(*slopes, **CLOSE)


@torch.no_grad()
def test_a_search_that_only_copies_gives_a_whole_word_the_probability_of_its_first_token(model):
    mixture = model.model.searcher.mixture
    mixture.lead.bias += 100
    mixture.copy_gate.bias += 100
    mixture.forecast.bias.copy_(torch.tensor([-50.0, 50.0]))

    probs = model(**pair_batch([([4, 7, 8, 5, 4, 7, 8], [4, 7, 8])])).logits[0, 6:9].exp()

    assert probs[0, 4] > 0.1 and probs[1, 7] > 0.99 and probs[2, 8] > 0.99


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_batch_has_the_loss_and_the_gradient_of_its_rows_alone(model, side):
    model.config.train_node_selection, tokens = "average", sum(len(answer) for _, answer in PAIRS)

    together = model.train()(**pair_batch(PAIRS, side)).loss
    apart = sum(model(**pair_batch([pair]), num_items_in_batch=tokens).loss for pair in PAIRS)

    torch.testing.assert_close(together, apart, **CLOSE)
    torch.testing.assert_close(gradients(model, together), gradients(model, apart), **CLOSE)


@pytest.mark.parametrize("step", [1, 2])
@torch.no_grad()
def test_a_cache_goes_on_in_the_middle_of_a_word(model, step):
    prompt, answer = PAIRS[0]
    ids = torch.tensor([prompt + answer])
    cache = model(ids[:, : len(prompt) + 1], prompt_length=len(prompt), use_cache=True).cache

    logits = [model(part, cache=cache).logits for part in ids[:, len(prompt) + 1 :].split(step, dim=1)]

    whole = model(ids, prompt_length=len(prompt)).logits[:, len(prompt) + 1 :]
    torch.testing.assert_close(torch.cat(logits, dim=1), whole, **CLOSE)
    torch.testing.assert_close(whole.logsumexp(dim=-1), torch.zeros(1, 4), atol=1e-4, rtol=0)


def test_beams_with_a_cache_equal_those_without(model):
    inputs, options = prompt_batch([prompt for prompt, _ in PAIRS]), {"max_new_tokens": 5, "num_beams": 3}

    assert model.generate(**inputs, **options).equal(model.generate(**inputs, **options, use_cache=False))


def test_a_trace_shows_a_whole_word_at_its_node():
    tokenizer = build_tokenizer(["Who met Bob?"] * 9, "bpe", min_rows=1)
    model = SearchTransformerForCausalLM(
        tiny_config(action_space="pointer", vocab_size=len(tokenizer), prompt_end_token_id=None)
    )
    model.read_vocabulary(tokenizer)

    trace = trace_search(model, tokenizer, "Zoe met Quentin?", max_nodes=4, max_new_tokens=1)

    assert {trace.tokens[node.position].strip() for node in trace.nodes[1:]} == {"Zoe", "met", "Quentin", "?"}
    assert "".join(trace.tokens) == "Zoe met Quentin?"


def copier(tokenizer, space, capital):
    """A model whose guess copies from a prompt's words alike, with the space and the case that are asked for."""
    config = tiny_config(action_space="pointer", vocab_size=len(tokenizer), prompt_end_token_id=None)
    model = SearchTransformerForCausalLM(config).eval()
    model.read_vocabulary(tokenizer)
    model.lm_head.register_forward_hook(lambda *hooked: hooked[2] * 0 - 30)
    signs = [2 * wanted - 1 for wanted in (space, not space, capital, not capital)]
    model.model.searcher.mixture.form.bias.data = 20.0 * torch.tensor(signs)
    return model


@pytest.mark.parametrize("answer", [" Quentin", "Quentin", " quentin", "quentin"])
@pytest.mark.parametrize("mention", [" Quentin", "(Quentin", " quentin", "(quentin"])
def test_a_new_name_is_copied_whole_with_the_space_and_the_case_that_the_answer_needs(mention, answer):
    tokenizer = build_tokenizer(["x (x x(x"], "word_bytes", min_rows=1)
    model = copier(tokenizer, answer[0] == " ", "Q" in answer)
    prompt = tokenizer(f"x{mention}").input_ids
    wanted = tokenizer.convert_tokens_to_ids([answer.removesuffix("uentin"), *"uentin"])

    loss = model(**pair_batch([(prompt, wanted)]), max_nodes=0).lm_loss

    assert loss.item() * len(wanted) == pytest.approx(math.log(2 + ("(" in mention)), abs=1e-3)


@torch.no_grad()
def test_the_search_and_not_the_guess_ends_a_name_that_it_began():
    tokenizer = build_tokenizer(["x x"], "word_bytes", min_rows=1)
    model, ids = copier(tokenizer, True, True), tokenizer("Quentin Quincy", return_tensors="pt").input_ids
    mixture, found = model.model.searcher.mixture, model.search(ids)
    mixture.copy_gate.bias += 100
    mixture.forecast.bias.copy_(torch.tensor([-50.0, 50.0]))
    # The search leads for the first word alone.
    mixture.position.weight.zero_()[0] = 100
    mixture.lead.weight.fill_(1)
    mixture.lead.bias.fill_(-100)

    for position, name in {0: "Quentin", 7: "Quincy"}.items():
        chosen = type(found)(**{**found, "node_mask": found.positions == position})
        output = model.generate(ids, search_output=chosen, max_new_tokens=len(name))
        assert tokenizer.decode(output[0, ids.shape[1] :]) == name


@torch.no_grad()
def test_rounding_gives_no_token_a_negative_probability_where_a_word_is_certain(model):
    mixture, prompts = model.model.searcher.mixture, torch.randint(1, 9, (64, 20))
    for layer in (mixture.lead, mixture.copy_gate):
        layer.bias += 100
    mixture.forecast.bias.copy_(torch.tensor([-50.0, 50.0]))
    # With no floor, the copies make up all of a first token's probability.
    mixture.writable.weight.zero_()[20] = 1

    assert model(torch.cat([prompts, prompts], dim=1), prompt_length=20, max_nodes=2).logits.isfinite().all()
