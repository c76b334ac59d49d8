"""A column of facts is read before the question, from files and from rows alike."""

import json

import pytest

from helpers import write_jsonl
from search_transformer import DataCollatorForSearch, build_tokenizer
from search_transformer.data import read_rows
from search_transformer_cli import main

FACTS, QUESTION = "Tom is a cat. Eve is a dog.", "Who is a cat?"
PAIR = {"prompt": QUESTION, "completion": "Tom"}


@pytest.fixture(params=["a file", "rows"])
def prompt(request, tmp_path):
    """The prompt that the last row is learned with."""

    def prompt(*rows):
        rows = read_rows(write_jsonl(tmp_path / "rows.jsonl", rows)) if request.param == "a file" else rows
        tokenizer = build_tokenizer(rows, min_rows=1)
        batch = DataCollatorForSearch(tokenizer)(rows[-1:])
        return tokenizer.decode(batch["input_ids"][batch["labels"] == -100])

    return prompt


@pytest.mark.parametrize("column", ["context", "passage", "story", "facts", "premises", "text"])
@pytest.mark.parametrize("facts", [FACTS, ["Tom is a cat.", "Eve is a dog."]], ids=["text", "a list"])
def test_facts_stand_before_the_question_with_no_notice(prompt, column, facts, warnings_log):
    assert prompt({column: facts, **PAIR}) == f"{FACTS} {QUESTION}"
    assert warnings_log.messages == []


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"facts": ["Tom is a cat", "Eve is a dog"]}, f"Tom is a cat\nEve is a dog\n{QUESTION}"),
        ({"premises": "Eve is a dog.", "story": "Tom is a cat."}, f"{FACTS} {QUESTION}"),
        ({"context": None, "story": " "}, QUESTION),
        ({"context": FACTS, "prompt": f"Read: {FACTS}\n{QUESTION}"}, f"Read: {FACTS}\n{QUESTION}"),
        ({"context": "Tom is a cat", "prompt": "If Tom is a cat, who is?"}, "Tom is a cat\nIf Tom is a cat, who is?"),
        ({"text": f"<s>[INST] {QUESTION} [/INST] Tom </s>"}, QUESTION),
        ({"text": f"<s>{QUESTION} s</s>", "completion": "s"}, QUESTION),
        ({"text": f"{QUESTION} Tom is."}, f"{QUESTION} Tom is. {QUESTION}"),
    ],
    ids=["no full stops", "two columns", "empty", "in the prompt", "quoted", "written out", "with tags", "an FAQ"],
)
def test_each_fact_is_read_once_and_an_answer_never(prompt, row, expected):
    assert prompt(PAIR, {**PAIR, **row}) == expected


def test_facts_open_a_chats_first_question(prompt):
    turns = {"system": "Be brief.", "user": QUESTION, "assistant": "Tom"}
    messages = [{"role": role, "content": text} for role, text in turns.items()]

    assert prompt({"messages": messages, "context": FACTS}) == f"Be brief. {FACTS} {QUESTION}"


def test_facts_that_are_no_text_are_refused(prompt):
    with pytest.raises(ValueError, match=r"'context' holds .* not text or a list of sentences"):
        prompt({**PAIR, "context": {"title": "Cats"}})


@pytest.mark.parametrize(
    ("header", "options", "expected"),
    [
        ("Context,question,answer", {}, "a. b?"),
        ("text,question,answer", {}, "a. b?"),
        ("text,question,answer", {"answers": False}, "a. b?"),
        ("story,q,r", {"prompt_column": "q", "completion_column": "r"}, "a. b?"),
        ("notes,question,answer", {"context_column": "notes"}, "a. b?"),
        ("input,question,answer", {"context_column": "input"}, "a. b?"),
        ("context,question,answer", {"context_column": ""}, "b?"),
        ("context,text,answer", {}, "a. b?"),
        ("id,text,label", {"completion_column": "label"}, "b?"),
    ],
)
def test_a_tables_columns_are_found_or_named(tmp_path, header, options, expected):
    (tmp_path / "a.csv").write_text(f"{header}\na.,b?,c\n")

    (row,) = read_rows(tmp_path / "a.csv", **options)

    assert (row["prompt"], row.get("completion", "c")) == (expected, "c")


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        ("text,question,label", {}, "cannot tell which columns"),
        ("story,question,answer", {"context_column": "notes"}, "no column 'notes'.*--context_column"),
    ],
)
def test_a_table_is_not_learned_without_its_questions_or_its_named_facts(tmp_path, header, options, message):
    (tmp_path / "a.csv").write_text(f"{header}\na.,b?,c\n")

    with pytest.raises(ValueError, match=message):
        read_rows(tmp_path / "a.csv", **options)


def test_the_collator_does_not_learn_a_text_without_its_question():
    collator = DataCollatorForSearch(build_tokenizer([FACTS]))

    with pytest.raises(ValueError, match="Row 0: only `text` would be learned"):
        collator([{"text": FACTS, "question": QUESTION, "answer": "Tom"}])


def test_every_command_takes_the_flag(tmp_path, capsys):
    file = write_jsonl(tmp_path / "rows.jsonl", [{"notes": FACTS, **PAIR}])
    flag, run = ["--context_column", "notes"], str(tmp_path / "run")

    assert main(["train", "--train_file", file, *flag, "--max_steps", "1", "--output_dir", run]) == 0
    scoring = ["--model_name_or_path", run, "--test_file", file]
    assert main(["evaluate", *scoring, "--context_column", "other"]) == 1
    capsys.readouterr()
    assert main(["preview", "--train_file", file, *flag]) == main(["generate", *scoring, *flag]) == 0

    assert [json.loads(line)["prompt"] for line in capsys.readouterr().out.splitlines()] == [f"{FACTS} {QUESTION}"] * 2
