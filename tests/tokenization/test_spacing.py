import json
import random
import re
import textwrap
import tracemalloc

import pytest
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

from helpers import trained_model
from search_transformer import DataCollatorForSearch, build_tokenizer
from search_transformer.data.chats import all_turns
from search_transformer.tasks import get_task
from search_transformer.tokenization import PROMPT_END_TOKEN, TextCodec
from search_transformer_cli import main

SPACES = [" ", "  ", "\t", "\n", "\r\n", "\r", " \n ", "\n\n", "\xa0", "\u2009", "\u3000", "\u2028", " \u200b"]
FACTS = [
    {"prompt": "Tom is a cat, Eve is a dog. Who is (now) a cat?", "completion": "Tom"},
    {"prompt": "Eve is a cat, Tom is 3. Who is a dog?", "completion": "not Eve, Tom"},
]
each_kind = pytest.mark.parametrize("kind", ["word", "char", "bpe"])
each_shipped_model = pytest.mark.parametrize(
    "name", ["chains", "prosqa", "prosqa_latent", "blocksworld", "blocksworld_latent"]
)


def retyped(text, rng):
    """Any white space for each gap and at the edges, and any or none beside punctuation."""
    text = re.sub(r"\s*([,.?()])\s*", lambda m: rng.choice(["", " "]) + m[1] + rng.choice(["", " "]), text)
    return rng.choice(["", "\ufeff", *SPACES]) + re.sub(r"\s+", lambda _: rng.choice(SPACES), text) + rng.choice(SPACES)


def without_rules(tokenizer):
    """As tokenizers were saved before they had spacing rules."""
    saved = json.loads(tokenizer.backend_tokenizer.to_str())
    steps = saved["normalizer"]["normalizers"]
    saved["normalizer"]["normalizers"] = steps[-2:] if steps[-1]["type"] == "Prepend" else []
    return type(tokenizer)(
        tokenizer_object=Tokenizer.from_str(json.dumps(saved)),
        chat_template=tokenizer.chat_template,
        **tokenizer.special_tokens_map,
    )


@pytest.mark.parametrize(
    ("kind", "phrases"), [("word", []), ("word", [r"\w+ is a", r"\w+[.?]"]), ("char", []), ("bpe", [])]
)
def test_spacing_that_training_never_had_changes_no_token(tmp_path, kind, phrases):
    rng, tokenizer = random.Random(0), build_tokenizer(FACTS, kind, phrases=phrases)
    tokenizer.save_pretrained(tmp_path)
    file_alone = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))

    for prompt in [row["prompt"] for row in FACTS] * 100:
        typed, ids = retyped(prompt, rng), tokenizer(prompt).input_ids
        assert file_alone.encode(typed).ids == ids, typed
        assert tokenizer.apply_chat_template([{"role": "user", "content": typed}])["input_ids"] == ids
        assert tokenizer(typed + PROMPT_END_TOKEN).input_ids[:-1] == ids


@each_kind
def test_the_training_rows_are_encoded_as_with_no_rules(kind):
    """So no spacing is lost that they tell apart, and their checksum lets an older run resume."""
    for seed in range(150):
        rng = random.Random(seed)
        gaps = rng.sample(["", " ", " ", *SPACES], rng.randint(1, 3))
        edges = rng.sample(["", "", "", *gaps], 2)
        pieces = rng.sample(["a", "bc", "7", "é", "e\u0301", "²", "_", "\x1c", "日", *",.-^]\\&😀"], 4)

        def text(rng=rng, gaps=gaps, edges=edges, pieces=pieces):
            words = [*rng.choices(pieces, k=rng.randint(0, 3)), "x"]
            rng.shuffle(words)
            return rng.choice(edges) + "".join(w + rng.choice(gaps) for w in words[1:]) + words[0] + rng.choice(edges)

        roles = ["system", "user", "assistant", "user", "assistant"]
        shapes = [
            lambda: {"prompt": text(), "completion": text()},
            lambda: {"text": text() + rng.choice(["", PROMPT_END_TOKEN + text()])},  # noqa: B023
            lambda: {"messages": [{"role": role, "content": text()} for role in roles]},  # noqa: B023
        ]
        rows = [shapes[seed % 3]() for _ in range(rng.choice([1, 2, 3, 40]))]
        tokenizer = build_tokenizer(rows, kind)

        ruled, plain = (DataCollatorForSearch(each) for each in (tokenizer, without_rules(tokenizer)))
        for row in all_turns(rows):
            assert ruled.encode(row, "") == plain.encode(row, ""), (seed, row)


@each_kind
@pytest.mark.parametrize(
    ("texts", "unseen"),
    [
        (["if a:\n    b = 1\n\nb = a"] * 60, "if a:\n    if b:\n        a = 1\n\nb = a"),
        (["# . #\n. @ .\n# . #", "@ . .\n. # .\n. . #"], "# . @\n# # .\n@ . ."),
        (["#  a#\n# # #"], "#   #\n#a  #"),
        (["a\tb c\nb\ta"], "b\ta b\nb\tc"),
        (["a - b", "a-b"], "b-b - b"),
        (["It is 5. So 0 is less."], "So 0.5 is less."),
    ],
)
def test_spacing_that_training_tells_apart_survives_in_new_text(kind, texts, unseen):
    tokenizer = build_tokenizer([{"prompt": text, "completion": "a"} for text in texts], kind)

    assert tokenizer(unseen).input_ids == without_rules(tokenizer)(unseen).input_ids


@each_kind
@pytest.mark.parametrize(
    ("trained", "typed"),
    [
        ("a b? ", "a b?"),
        ("a b:\n", "a b: "),
        ("a\r\nb", "a\nb"),
        ("a\nb a b", "a \r\n\r\n  b a\xa0b\n"),
        ("1+2=", "1 + 2 ="),
        ("a b. b a.\nWhy a?", "a b.\nb\na. Why a?"),
    ],
)
def test_a_prompt_gets_the_spacing_that_training_always_had(kind, trained, typed):
    tokenizer = build_tokenizer([{"prompt": trained, "completion": "c"}] * 50, kind)

    assert tokenizer(typed).input_ids == without_rules(tokenizer)(trained).input_ids


@each_kind
def test_an_answer_keeps_its_lines_where_the_prompts_have_none(kind):
    answer = "def f():\n\treturn  1\n\nf()"
    codec = TextCodec(build_tokenizer([{"prompt": "Write f.", "completion": answer}], kind))

    assert codec.decode_answer(codec.encode_answer("Write f.", answer, "")) == answer


@pytest.mark.parametrize("kind", ["char", "bpe"])
def test_a_list_of_symbols_says_nothing_of_the_spaces_between_them(kind):
    tokenizer = build_tokenizer(list("12+="), kind)

    assert [tokenizer.decode(tokenizer.encode(text)) for text in ("1+2=", "1 + 2 =")] == ["1+2=", "1 + 2 ="]


def test_a_char_tokenizer_keeps_the_space_before_answers_that_end_in_one():
    tokenizer = build_tokenizer([{"prompt": "a b?", "completion": "c "}], "char")

    assert tokenizer.decode(TextCodec(tokenizer).encode_answer("a b?", "c ", "")) == " c <|eos|>"


def test_the_rules_take_no_more_memory_for_a_longer_stream():
    def peak(count):
        rows = ({"prompt": " ".join(f"w{row}x{n}" for n in range(100)), "completion": "a"} for row in range(count))
        tracemalloc.start()
        build_tokenizer(rows, vocab_size=10)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(1200) < 1.2 * peak(400)


@each_kind
@pytest.mark.parametrize("name", ["chains", "reachability", "arithmetic", "prosqa", "blocksworld"])
def test_a_tasks_problems_are_encoded_as_with_no_rules(name, kind):
    task = get_task(name)
    tokenizer = build_tokenizer(task.texts(task.default_size), kind)

    assert_clean_text_is_unchanged(tokenizer, task)


def assert_clean_text_is_unchanged(tokenizer, task):
    rows = task.held_out("validation", 20, task.default_size)
    texts = [
        text for row in rows for text in (row["prompt"], " " + row["completion"], "{prompt} {completion}".format(**row))
    ]
    assert tokenizer(texts).input_ids == without_rules(tokenizer)(texts).input_ids


@each_shipped_model
def test_a_shipped_tokenizer_reads_a_prompt_however_it_is_typed(name):
    rng, task, tokenizer = (
        random.Random(0),
        get_task(name.removesuffix("_latent")),
        AutoTokenizer.from_pretrained(trained_model(name)),
    )

    assert_clean_text_is_unchanged(tokenizer, task)
    for prompt in (row["prompt"] for row in task.held_out("validation", 30, task.default_size)):
        for typed in (retyped(prompt, rng), textwrap.fill(prompt), " ".join(prompt.split())):
            assert tokenizer(typed).input_ids == tokenizer(prompt).input_ids, typed


@each_shipped_model
def test_a_shipped_model_answers_a_typed_prompt_as_it_does_the_clean_one(name, capsys):
    task, folder = get_task(name.removesuffix("_latent")), str(trained_model(name))
    (row,) = task.held_out("validation", 1, task.default_size)
    typed = retyped(row["prompt"], random.Random(0))
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    ask = pipeline("text-generation", model, tokenizer=tokenizer, do_sample=False)

    inputs = tokenizer(typed, return_tensors="pt")
    main(["generate", "--model_name_or_path", folder, "--prompt", row["prompt"], "--prompt", typed])
    clean, from_cli = (json.loads(line)["completion"] for line in capsys.readouterr().out.split("\n")[:2])
    answers = [
        from_cli,
        tokenizer.decode(model.generate(**inputs)[0, inputs.input_ids.shape[1] :], skip_special_tokens=True),
        ask(typed, return_full_text=False)[0]["generated_text"],
        ask([{"role": "user", "content": typed}])[0]["generated_text"][-1]["content"],
    ]

    assert task.score(row, clean)
    assert [answer.strip() for answer in answers] == [clean] * 4
