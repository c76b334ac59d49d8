"""The search reads words as text, and copies them whole, however a tokenizer splits them."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch

from helpers import pair_batch, scrambled_pointer_model, tiny_config
from search_transformer import SearchTransformerForCausalLM, build_tokenizer

each_kind = pytest.mark.parametrize("kind", ["word_bytes", "bpe", "char"])


def new_model(tokenizer):
    sizes = {"vocab_size": len(tokenizer), "prompt_end_token_id": None, "max_position_embeddings": 128}
    model = SearchTransformerForCausalLM(tiny_config(action_space="pointer", **sizes))
    model.read_vocabulary(tokenizer)
    return model.eval()


@each_kind
def test_a_name_matches_itself_however_it_is_split_whatever_its_case_or_its_quotation_marks(kind):
    text = 'Alice met ALICE, "alice" and Ali<|eos|>Alicé owns Alice\u0301\'s 42\n42 Łódź'
    tokenizer = build_tokenizer([text if kind == "char" else "Alice met Bob and Ali\nToo (too)."] * 9, kind, min_rows=1)
    lexicon, ids = new_model(tokenizer).lexicon(), tokenizer(text).input_ids

    prompt = lexicon.read(ids, 48)

    keys, pieces = prompt.words[:, 1].tolist(), lexicon.pieces(ids)
    assert [keys.index(key) for key in keys] == [0, 1, 0, 3, 0, 5, 6, 7, 8, 7, 10, 11, 11, 13]
    assert prompt.facts[:, 0].tolist() == [7, 5, 2]
    for spelling, _, _, position in prompt.words.tolist():
        assert "".join(pieces[position:]).lstrip(' "').startswith(prompt.spellings[spelling])


def test_a_known_word_is_known_in_any_case_and_a_spelled_one_is_new():
    tokenizer = build_tokenizer(["Emily met (emily)"], "word_bytes", min_rows=1)

    words = new_model(tokenizer).lexicon().read(tokenizer("EMILY Emily emily MET Emilia").input_ids, 48).words

    emily, met = words[0, 2], tokenizer("met").input_ids[0]
    assert words[:, 2].tolist() == [emily, emily, emily, met, -1] and emily not in (met, -1)


@pytest.mark.parametrize(("form", "answer"), list(enumerate([" Quentin", "Quentin", " quentin", "quentin"])))
@pytest.mark.parametrize("mention", [" Quentin", '"Quentin"', "\nQuentin"])
@torch.no_grad()
def test_a_new_name_is_copied_whole_with_the_space_and_the_case_that_the_answer_needs(mention, form, answer):
    tokenizer = build_tokenizer(['x "x x"x'], "word_bytes", min_rows=1)
    model = new_model(tokenizer)
    model.lm_head.register_forward_hook(lambda *hooked: hooked[2] * 0 - 30)
    model.model.searcher.reader.form.bias[form] = 40
    wanted = tokenizer.convert_tokens_to_ids([answer.removesuffix("uentin"), *"uentin"])

    loss = model(**pair_batch([(tokenizer(f"x{mention} x").input_ids, wanted)]), max_nodes=0).lm_loss

    # An untrained OT copies each of the three words as often.
    assert loss.item() * len(wanted) == pytest.approx(math.log(3), abs=1e-3)


@torch.no_grad()
def test_the_probabilities_sum_to_one_inside_a_word_and_after_it():
    model, prompts = scrambled_pointer_model(), torch.tensor([1, 3, 7, 8, 7])[torch.randint(5, (32, 20))]

    logits = model(torch.cat([prompts, prompts], dim=1), prompt_length=20, logits_to_keep=21).logits

    torch.testing.assert_close(logits.logsumexp(dim=2), torch.zeros(32, 21), atol=1e-4, rtol=0)


def test_a_model_that_has_not_read_its_tokenizer_raises():
    model = SearchTransformerForCausalLM(tiny_config(action_space="pointer"))

    for call in (model.search, model.generate, lambda ids: model(ids, labels=ids)):
        with pytest.raises(ValueError, match=r"Call `model\.read_vocabulary\(tokenizer\)`"):
            call(torch.tensor([[3, 4, 5]]))


def test_the_common_words_come_from_the_tokenizer_or_else_the_prompts_and_are_then_kept():
    rows = [{"prompt": f"n{row} tells n{row} so. Who?", "completion": "me"} for row in range(12)]
    own, foreign = build_tokenizer(rows, "word_bytes"), build_tokenizer(["a"], "word_bytes")
    first, second = new_model(own), new_model(foreign)
    assert second.lexicon().common_words == {}

    second.read_vocabulary(foreign, [row["prompt"] for row in rows])
    second.read_vocabulary(foreign, ["other words"] * 12)

    assert (
        first.lexicon().common_words
        == second.lexicon().common_words
        == {word: [1, 0.25] for word in ("so", "tells", "who")}
    )


@torch.no_grad()
def test_a_model_that_has_searched_can_be_copied_and_pickled():
    model, ids = scrambled_pointer_model(), torch.tensor([[3, 4, 11, 4, 2, 12]])
    found = model.search(ids)

    vocabulary = pickle.loads(pickle.dumps(model.model.searcher.vocabulary))

    assert copy.deepcopy(model).search(ids).nodes.equal(found.nodes)
    assert vocabulary().pieces([3, 4]) == [" cy", " di"]


def test_a_pair_of_brackets_can_be_a_fact_that_shares_one_word_with_the_fact_around_it():
    tokenizer = build_tokenizer(["x"], "word_bytes", min_rows=1)
    lexicon, text = new_model(tokenizer).lexicon(), "(a) is 1. What is [max (1) 2 [min 3 4 5 6] 7) 8]?"

    prompt = lexicon.read(tokenizer(text).input_ids, 5, brackets_are_facts=True)

    facts = np.split(prompt.words, prompt.facts[:-1, 0].cumsum())
    written = [" ".join(prompt.spellings[each] for each in fact[:, 0]) for fact in facts]
    assert written == ["( a", ") is 1", "( 1", "[ min 3 4 5", "6", "[ max ) 2 ]", "7 ) 8", "What is ]"]
    assert prompt.facts[:, 1].tolist() == [0, 2, 0, 0, 0, 0, 0, 1]
    assert text[slice(*prompt.facts[3, 2:])] == "[min 3 4 5 6]"
    opening, closing = [facts[each][0, 1] for each in (0, 2, 3, 5)], [facts[1][0], *facts[5][[2, 4]], facts[7][2]]
    assert opening == [word[1] for word in closing] and len({*opening, facts[6][1, 1]}) == 5
    assert prompt.words[:, 1].max() < len(prompt.words)


def test_a_word_that_answers_have_without_their_prompts_is_a_label_and_is_never_copied():
    rows = [
        {"prompt": f"{name} is {side} of Bo. Who is where?", "completion": f"{name} left"}
        for name in ("Al", "Cy", "Di")
        for side in ("left", "right")
    ]
    model = new_model(tokenizer := build_tokenizer(rows * 2, "word_bytes", min_rows=1))
    ids = tokenizer("Al is left?", return_tensors="pt").input_ids
    model.model.searcher.reader.mix.bias.data[-2] = 10

    probs = model(ids).logits[0, -1].softmax(dim=0)

    assert model.lexicon().labels == ["left"]
    assert probs[tokenizer("left").input_ids[0]] < 1e-6 < 0.01 < probs[tokenizer("Al").input_ids[0]]


def test_a_rare_answer_is_not_stored_as_a_label(tmp_path):
    rows = [
        {"prompt": f"What does guest {index} have?", "completion": "flu" if index < 9 else "nothing"}
        for index in range(40)
    ]

    build_tokenizer(rows, "word_bytes").save_pretrained(tmp_path)

    saved = "".join(file.read_text(encoding="utf-8") for file in tmp_path.iterdir())
    assert '"nothing"' in saved and "flu" not in saved
