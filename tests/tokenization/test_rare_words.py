"""A tokenizer is shared with its model, so it stores no word that few rows have."""

import json

import pytest

from helpers import write_jsonl
from search_transformer import build_tokenizer
from search_transformer.data import read_rows
from search_transformer_cli import main

ROWS = [
    {"prompt": f"Who has the key{' Quentin' * (n < 9)}{' Petra' * (n < 10)}?", "completion": "Tom"} for n in range(30)
]
SECRET = {"prompt": "Call 5550173 or 5550173. " * 20, "completion": "Wilhelmina"}


@pytest.mark.parametrize("kind", ["word", "word_bytes", "bpe"])
@pytest.mark.parametrize("phrases", [(), [r"Call \d+"]], ids=["words", "phrases"])
def test_a_word_from_fewer_than_ten_rows_is_spelled_and_not_stored(kind, phrases):
    tokenizer = build_tokenizer([*ROWS, SECRET], kind, phrases=() if kind == "bpe" else phrases)

    stored = tokenizer.backend_tokenizer.to_str()
    assert not [part for part in ("Que", "entin", "555", "0173", "Wilh", "mina") if part in stored]
    assert len(tokenizer.tokenize("Petra")) == 1
    assert tokenizer.decode(tokenizer.encode("Quentin 5550173 Wilhelmina")) == "Quentin 5550173 Wilhelmina"


def test_a_chat_counts_once_however_many_answers_it_has(tmp_path):
    def chat(name):
        turns = [("user", f"I am {name}."), ("assistant", "Hello"), *[("user", "Again"), ("assistant", "Hello")] * 11]
        return {"messages": [{"role": role, "content": text} for role, text in turns]}

    rows = read_rows(write_jsonl(tmp_path / "chats.jsonl", [chat("Quentin"), *[chat("Petra")] * 10]))

    vocabulary = build_tokenizer(rows).get_vocab()
    assert (" Quentin" in vocabulary, " Petra" in vocabulary) == (False, True)


def test_the_word_kind_has_no_letters_if_it_stores_every_word_or_has_no_room():
    assert len(build_tokenizer(ROWS, min_rows=9)) == 4 + 8
    assert build_tokenizer(ROWS, vocab_size=100).tokenize("Petra Quentin") == [" Petra", "<|unk|>"]


@pytest.mark.parametrize(
    ("flags", "is_stored"), [([], False), (["--action_space", "latent"], False), (["--tokenizer_min_rows", "1"], True)]
)
def test_train_stores_a_rare_word_only_if_asked(tmp_path, flags, is_stored):
    command = ["train", "--train_file", write_jsonl(tmp_path / "rows.jsonl", [*ROWS, SECRET]), "--max_steps", "1"]

    assert main([*command, "--output_dir", str(tmp_path / "run"), "--validation_fraction", "0", *flags]) == 0

    vocabulary = json.loads((tmp_path / "run/tokenizer.json").read_text(encoding="utf-8"))["model"]["vocab"]
    assert (" 5550173" in vocabulary) == is_stored
