import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from transformers import AutoTokenizer, PreTrainedTokenizerFast, pipeline

from search_transformer import DataCollatorForSearch, build_tokenizer

TESTS = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "encode",
    [
        lambda tokenizer, text: tokenizer(text, return_tensors="pt"),
        lambda tokenizer, text: tokenizer(["a", text], padding=True),
        lambda tokenizer, text: tokenizer("a", text),
        lambda tokenizer, text: tokenizer(text.split(), is_split_into_words=True),
        lambda tokenizer, text: tokenizer.encode(text),
        lambda tokenizer, text: tokenizer.apply_chat_template([{"role": "user", "content": text}]),
        lambda tokenizer, text: pickle.loads(pickle.dumps(tokenizer))(text),
    ],
)
def test_unknown_words_are_named_in_one_warning(encode, warnings_log):
    tokenizer = build_tokenizer(["a b"], min_rows=1)

    encode(tokenizer, "a b")
    encode(tokenizer, "  zebra a\t ébène b zebra\n")

    (message,) = warnings_log.messages
    assert "does not know 'zebra', 'ébène'." in message


def test_the_warning_is_short_and_holds_no_control_character(warnings_log):
    build_tokenizer(["a b"], min_rows=1)("\x1b \u202e " + "x" * 999 + "".join(f" w{n}" for n in range(100)))

    (message,) = warnings_log.messages
    assert r"'\x1b', '\u202e'" in message and "'w6' and 93 more" in message
    assert message.isprintable() and len(message) < 400


def test_a_pipeline_names_them(warnings_log):
    pipeline("text-generation", str(TESTS.parent / "examples/checkpoints/chains"))("v3 v17 , V9 v3 , ? V9")

    assert "does not know 'V9'." in warnings_log.text


def test_a_tokenizer_that_was_saved_by_the_first_release_names_them(warnings_log):
    AutoTokenizer.from_pretrained(TESTS / "modeling/checkpoints/format_1")("zebra")

    assert "does not know 'zebra'." in warnings_log.text


def test_training_warns_once_for_all_its_rows(warnings_log):
    DataCollatorForSearch(build_tokenizer(["a b"], min_rows=1))(
        [{"prompt": f"a w{n}", "completion": "b"} for n in range(5)]
    )

    assert len(warnings_log.messages) == 1


def test_the_tokenizers_of_other_models_keep_the_stock_class(tmp_path):
    backend = build_tokenizer(["a b"], min_rows=1).backend_tokenizer
    PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="[UNK]").save_pretrained(tmp_path)

    assert type(AutoTokenizer.from_pretrained(tmp_path)) is PreTrainedTokenizerFast


@pytest.mark.slow
def test_a_saved_tokenizer_opens_without_the_package_and_keeps_its_spacing_rules(tmp_path):
    tokenizer = build_tokenizer(["a, b"], min_rows=1)
    tokenizer.save_pretrained(tmp_path)
    code = (
        "import sys; sys.modules['search_transformer'] = None; from transformers import AutoTokenizer;"
        r"print(AutoTokenizer.from_pretrained(sys.argv[1]).encode(' a ,  b\n'))"
    )

    result = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True, check=True)

    assert result.stdout.strip() == str(tokenizer.encode("a, b"))
