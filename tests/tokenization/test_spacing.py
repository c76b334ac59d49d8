"""A new tokenizer evens out Unicode forms, line endings and stray spaces, and nothing else."""

import random
import re
import unicodedata

import pytest
from tokenizers import Tokenizer

from search_transformer import build_tokenizer
from search_transformer.evaluation.metrics import mark
from search_transformer.tasks import get_task
from search_transformer.tokenization import PROMPT_END_TOKEN, TextCodec

SPACES = [" ", "  ", "\t", "\xa0", "\u2009", "\u3000", " \u200b"]
BREAKS = ["\n", "\r\n", "\r", " \n ", "\u2028", "\t\r\n  "]
FACTS = [
    {"prompt": "Tom is a cat, Zoë is a dog. Who is (now) a cat?", "completion": "Tom"},
    {"prompt": "Zoë is a cat\nTom is 3\n\nWho is a dog?", "completion": "not Zoë, Tom"},
] * 10
each_kind = pytest.mark.parametrize("kind", ["word", "word_bytes", "char", "bpe"])


def retyped(text, rng):
    text = re.sub(r"[,.?]", lambda found: rng.choice(["", " "]) + found[0], text)
    text = re.sub(r" |\n+", lambda found: rng.choice(SPACES if found[0] == " " else BREAKS) * len(found[0]), text)
    edges = rng.choices(["", "\ufeff", *SPACES, *BREAKS], k=2)
    return unicodedata.normalize(rng.choice(["NFC", "NFD"]), text.join(edges))


def returned(tokenizer, text):
    return tokenizer.decode(tokenizer(text).input_ids)


@pytest.mark.parametrize(
    ("kind", "phrases"), [("word", []), ("word", [r"\w+ is a", r"\w+[.?]"]), ("char", []), ("bpe", [])]
)
def test_forms_line_endings_and_stray_spaces_change_no_token(tmp_path, kind, phrases):
    rng, tokenizer = random.Random(0), build_tokenizer(FACTS, kind, phrases=phrases)
    tokenizer.save_pretrained(tmp_path)
    file_alone = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))

    for prompt in [row["prompt"] for row in FACTS] * 10:
        typed, ids = retyped(prompt, rng), tokenizer(prompt).input_ids
        assert file_alone.encode(typed).ids == ids, typed
        assert tokenizer.apply_chat_template([{"role": "user", "content": typed}])["input_ids"] == ids
        assert tokenizer(typed + PROMPT_END_TOKEN).input_ids[:-1] == ids


@pytest.mark.parametrize("kind", ["word_bytes", "bpe"])
@pytest.mark.parametrize(
    "text", ["a@b.com", "Tom is 3.5,no?yes", "Tom is a cat\nWho is a cat\n\nTom", "x² ½ №5", "v3 .net ( a )"]
)
def test_new_text_comes_back_as_typed(kind, text):
    assert returned(build_tokenizer(FACTS[::2], kind), text) == text


@each_kind
def test_the_training_text_comes_back_as_typed(kind):
    for seed in range(100):
        rng = random.Random(seed)
        gaps = rng.sample(["", " ", "\n", "\n\n", " \n", "\n  ", *SPACES], 3)
        pieces = rng.sample(["a", "bc", "7", "é", "²", "_", "日", *",.-^]\\&😀"], 4)
        texts = ["x" + "".join(rng.choice(gaps) + rng.choice(pieces) for _ in range(5)) for _ in range(3)]

        tokenizer = build_tokenizer(texts, kind)

        assert [returned(tokenizer, text) for text in texts] == texts, seed


@each_kind
@pytest.mark.parametrize(
    ("text", "unseen"),
    [
        ("if a:\n    b = 1\n\nb = a", "if a:\n    if b:\n        a = 1\n\nb = a"),
        ("# . #\n. @ .\n# . #", "# . @\n# # .\n@ . ."),
        ("#  a#\n# # #", "#   #\n# a  #"),
        ("a\tb c\nb\ta", "b\ta b\nb\tc"),
    ],
)
def test_a_kind_of_space_that_training_has_survives_in_new_text(kind, text, unseen):
    tokenizer = build_tokenizer([{"prompt": text, "completion": "a"}], kind)

    assert returned(tokenizer, unseen) == unseen


def test_a_word_is_the_same_token_at_the_start_of_a_line():
    tokenizer = build_tokenizer(FACTS[::2], "word_bytes")

    assert tokenizer.tokenize("Tom is a cat\nZoë is a dog") == [
        *(" Tom", " is", " a", " cat", "\n"),
        *(" Zoë", " is", " a", " dog"),
    ]


def test_a_phrase_may_span_lines():
    assert build_tokenizer(["a.\nb c"] * 10, phrases=[r"\.\nb"]).tokenize("a.\nb c") == [" a", ".\nb", " c"]


@each_kind
def test_an_answer_keeps_its_lines_where_the_prompts_have_none(kind):
    answer = "def f():\n\treturn  1\n\nf()"
    codec = TextCodec(build_tokenizer([{"prompt": "Write f.", "completion": answer}], kind))

    assert codec.decode_answer(codec.encode_answer("Write f.", answer, "")) == answer


def test_an_answer_in_another_form_or_with_other_line_endings_is_right():
    rows = [{"completion": "Zoe\u0308\r\nTom"}] * 2

    assert mark(rows, ["Zoë\nTom", "Zoe\nTom"], None) == [True, False]


@each_kind
@pytest.mark.parametrize("name", ["chains", "reachability", "arithmetic", "prosqa", "blocksworld"])
def test_a_tasks_problems_come_back_as_they_are(name, kind):
    task = get_task(name)
    tokenizer = build_tokenizer(task.texts(task.default_size), kind, min_rows=1)

    for row in task.held_out("validation", 20):
        assert [returned(tokenizer, text) for text in (row.prompt, row.completion)] == [row.prompt, row.completion]
