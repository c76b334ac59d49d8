"""The tokenizer that spells the words which it lacks."""

import random
import unicodedata

import pytest
from transformers import AutoTokenizer

from search_transformer import build_tokenizer

TEXTS = ["Tom is a cat, and (a) pet.\nWho is\ta cat?  Tom"]


def test_known_words_have_the_ids_of_the_word_kind():
    spelling, plain = (build_tokenizer(TEXTS, kind, min_rows=1) for kind in ("word_bytes", "word"))

    assert spelling(TEXTS[0]).input_ids == plain(TEXTS[0]).input_ids
    assert spelling.tokenize("Tom is a cow") == [" Tom", " is", " a", " c", "o", "w"]


def test_any_text_is_spelled_and_decoded_also_after_saving(tmp_path, warnings_log):
    build_tokenizer(TEXTS, "word_bytes", min_rows=1).save_pretrained(tmp_path)
    tokenizer, rng = AutoTokenizer.from_pretrained(tmp_path), random.Random(0)
    characters = [each for each in map(chr, [*range(0x530), *range(0x4E00, 0x4E20), 0x1F600]) if not each.isspace()]
    words = ["<0x41>", "\U0010ffff", *("".join(rng.choices(characters, k=5)) for _ in range(300))]

    for word in words:
        ids = tokenizer(word).input_ids
        assert tokenizer.unk_token_id not in ids
        assert tokenizer.decode(ids) == unicodedata.normalize("NFC", word)
    assert not warnings_log.text


def test_words_past_the_size_are_spelled_too():
    size = len(build_tokenizer(["x"], "word_bytes", min_rows=1)) + 3
    tokenizer = build_tokenizer(["often often often seen seen word4 word5 word6 once"], "word_bytes", size, min_rows=1)

    assert len(tokenizer) <= size and tokenizer.tokenize("often word6") == [" often", " w", *"ord6"]
    with pytest.raises(ValueError, match="at least"):
        build_tokenizer(TEXTS, "word_bytes", 100, min_rows=1)
