import gzip

import pytest

from helpers import tiny_config, write_jsonl
from search_transformer import DataCollatorForSearch, build_tokenizer
from search_transformer.data import read_rows
from search_transformer.data.survey import survey_rows
from search_transformer.tokenization import PROMPT_END_TOKEN

GOOD = b'{"prompt": "a", "completion": "b"}\n'


@pytest.fixture
def collator():
    return DataCollatorForSearch(build_tokenizer(["a a a b b c"], min_rows=1))


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")])
def test_values_arrive_as_typed_with_their_line(tmp_path, pack):
    path = tmp_path / "rows.jsonl"
    path.write_bytes(
        pack(b'{"prompt": "007", "completion": 0.50, "difficulty": 2}\n\n{"prompt": 1e3, "completion": true}\n')
    )

    assert read_rows(path) == [
        {"prompt": "007", "completion": "0.50", "difficulty": 2, "_place": f"{path}, line 1"},
        {"prompt": "1e3", "completion": "true", "_place": f"{path}, line 3"},
    ]


def test_columns_can_be_named_and_text_is_recognised(tmp_path):
    path = write_jsonl(tmp_path / "rows.jsonl", [{"q": "a", "r": "b", "text": "a b", "steps": ["secret"]}])

    assert read_rows(path, "q", "r") == [{"prompt": "a", "completion": "b", "_place": f"{path}, line 1"}]
    assert read_rows(path)[0]["text"] == "a b"
    assert read_rows(path, text_column="q")[0]["text"] == "a"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no rows"),
        (
            GOOD + b'{"prompt": "a", "answer": "b"}',
            "line 2: there is no column 'completion'.*answer.*--completion_column",
        ),
        (GOOD + b'{"prompt": "a",', "line 2: not valid JSON"),
        (GOOD + b"[1]", "line 2: the line is not a JSON object"),
        (GOOD + b'{"prompt": ["a"], "completion": "b"}', "line 2: 'prompt' holds"),
        (GOOD.replace(b'"a"', '"é"'.encode()) * 3000 + b'{"prompt": "\xe9"}', "line 3001: the text is not.*--encoding"),
        (gzip.compress(GOOD * 50, mtime=0)[:-12], "damaged gzip"),
    ],
    ids=["empty", "column", "json", "array", "list", "encoding", "gzip"],
)
def test_a_bad_file_is_reported_with_its_place(tmp_path, content, message):
    path = tmp_path / "rows.jsonl"
    path.write_bytes(content)

    with pytest.raises(ValueError, match=f"rows.jsonl.*{message}"):
        read_rows(path)


def test_only_answers_are_labelled_and_plain_text_throughout(collator):
    a, b, c = collator.tokenizer("a b c").input_ids
    end, padding = collator.tokenizer.eos_token_id, collator.tokenizer.pad_token_id

    batch = collator(
        [
            {"prompt": "a b", "completion": "c"},
            {"text": "a b"},
            {"input_ids": [padding, a, b], "attention_mask": [0, 1, 1], "prompt_length": 1},
        ]
    )

    assert {name: tensor.tolist() for name, tensor in batch.items()} == {
        "input_ids": [[a, b, c, end], [a, b, end, padding], [a, b, padding, padding]],
        "attention_mask": [[1, 1, 1, 1], [1, 1, 1, 0], [1, 1, 0, 0]],
        "labels": [[-100, -100, c, end], [a, b, end, -100], [-100, b, -100, -100]],
    }


def test_a_marker_makes_text_a_pair(collator):
    assert collator([{"text": f"a{PROMPT_END_TOKEN} b"}])["labels"][0].ne(-100).tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": " ", "completion": "a"}, "the prompt is empty"),
        ({"prompt": "a", "completion": ""}, "the row has no answer"),
        ({"prompt": "a", "completion": None}, "the row has no answer"),
        ({"prompt": "a", "completion": 7}, "'completion' holds 7, which is not text"),
        ({"prompt": "a", "completion": "b<|eos|> c"}, "the answer has the end token"),
        ({"prompt": f"a{PROMPT_END_TOKEN} b", "completion": "c"}, "before its end"),
        ({"prompt": "a", "answer": "b"}, "there is no column 'completion'.*has: prompt, answer"),
        ({}, "remove_unused_columns=False"),
        ({"text": ""}, "the text is empty"),
        ({"prompt": "a a a a a", "completion": "b"}, "7 tokens and `max_length` is 6"),
    ],
)
def test_a_bad_row_is_refused(collator, row, message):
    collator.max_length = 6

    with pytest.raises(ValueError, match=f"Row 1: .*{message}"):
        collator([{"prompt": "a", "completion": "b"}, row])


def test_unknown_tokens_are_counted_and_reported(collator, warnings_log):
    rows = [{"prompt": "a", "completion": "b"}, {"prompt": "a x y", "completion": "z"}]

    collator(rows)
    survey = survey_rows(rows, collator, tiny_config().check_lengths, "Data")

    assert (collator.num_unknown_tokens, survey.unknown_tokens, survey.misspelt_answers) == (3, 3, 1)
    assert "Row 1 has 3 unknown token(s)" in warnings_log.text
    assert "Data: 3 of 8 tokens are unknown" in warnings_log.text
    assert "cannot spell 1 of 2 answers" in warnings_log.text
