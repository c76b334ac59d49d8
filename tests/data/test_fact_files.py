"""Shared facts, and lists of answers, as people save them."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from datasets import Dataset

from helpers import write_jsonl
from search_transformer.data import read_rows
from search_transformer.data.fact_index import index_facts

HEADER = ["film", "director", "year"]
ROWS = [["Salt, Wind", "Zoë Marsh", "1999"], ["007", "Zoë Marsh", "2004"], ["Low Tide", "Ib Holm", "1999"]]
FRAME = pd.DataFrame(ROWS, columns=HEADER)
TEXTS = [" | ".join(f"{name}: {cell}" for name, cell in zip(HEADER, row, strict=True)) for row in ROWS]
MARKDOWN = "".join(f"| {' | '.join(row)} |\n" for row in [HEADER, ["---"] * 3, *ROWS])
WRITERS = {
    "a.csv": lambda path: FRAME.to_csv(path, index=False),
    "excel.csv": lambda path: FRAME.to_csv(path, index=False, sep=";", encoding="cp1252", lineterminator="\r\n"),
    "marked.csv": lambda path: FRAME.to_csv(path, index=False, encoding="utf-8-sig"),
    "joined.csv": lambda path: path.write_text(FRAME[:1].to_csv(index=False) + FRAME[1:].to_csv(index=False), "utf-8"),
    "titled.csv": lambda path: path.write_text(f"sep=,\nFilms,,\n{FRAME.to_csv(index=False)}", "utf-8"),
    "a.tsv.gz": lambda path: FRAME.to_csv(path, index=False, sep="\t"),
    "unicode.txt": lambda path: FRAME.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "bars.txt": lambda path: FRAME.to_csv(path, index=False, sep="|"),
    "a.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "a.json": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "columns.json": lambda path: FRAME.to_json(path),
    "a.parquet": FRAME.to_parquet,
    "a.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "a.md": lambda path: path.write_text(MARKDOWN, "utf-8"),
    "titled.md": lambda path: path.write_text(f"# Films\n\n{MARKDOWN}", "utf-8"),
    "saved": lambda path: Dataset.from_pandas(FRAME).save_to_disk(path),
}


def texts(facts, *earlier, **options):
    corpus = index_facts(facts, *earlier, **options)
    return list(map(corpus.text, range(len(corpus))))


def places(facts):
    corpus = index_facts(facts)
    return list(map(corpus.place, range(len(corpus))))


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_table(tmp_path, name):
    WRITERS[name](tmp_path / name)

    assert texts(tmp_path / name) == TEXTS


@pytest.mark.parametrize("facts", [Dataset.from_pandas(FRAME), FRAME, FRAME.to_dict("records")], ids=type)
def test_a_table_in_memory_gives_the_same(facts):
    assert texts(facts) == TEXTS


def test_a_first_row_is_a_header_only_if_none_of_its_cells_comes_again(tmp_path, warnings_log):
    FRAME.to_csv(bare := tmp_path / "bare.csv", index=False, header=False)
    FRAME.to_csv(headed := tmp_path / "headed.csv", index=False)

    assert texts(bare) == texts(ROWS) == list(map(" | ".join, ROWS))
    assert not warnings_log.text
    assert places(headed) == [f"{headed}, line {number}" for number in (2, 3, 4)]
    assert "line 1 is read as the header" in warnings_log.text
    assert texts(headed, header=False) == list(map(" | ".join, [HEADER, *ROWS]))
    assert len(texts(bare, header=True)) == 2


def test_a_first_row_that_looks_like_the_others_is_never_lost(tmp_path, warnings_log):
    (file := tmp_path / "pairs.csv").write_text("Ann,Bo\nCy,Di\nEd,Flo\n")

    corpus = index_facts(file)

    assert list(map(corpus.string, corpus.words)) == ["Ann", "Bo", "Cy", "Di", "Ed", "Flo"]
    assert "read as the header, and as a fact too" in warnings_log.text
    assert texts(file, known_tables=index_facts([{"a": 1, "b": 2}]).tables) == ["Ann | Bo", "Cy | Di", "Ed | Flo"]


def test_columns_are_those_that_the_model_knows_in_any_order_and_with_no_header(tmp_path):
    known = index_facts(FRAME).tables
    FRAME[HEADER[::-1]].rename(columns=str.upper).to_csv(turned := tmp_path / "turned.csv", index=False)

    for corpus in (index_facts(facts, known_tables=known) for facts in (turned, ROWS)):
        assert corpus.tables == known
        assert list(map(corpus.string, corpus.words[:3])) == ROWS[0]


def test_no_row_is_taken_for_a_header_if_training_had_none(tmp_path):
    (file := tmp_path / "pairs.csv").write_text("ann,bo\ncy,di\n")

    assert texts(file, known_tables=index_facts([["a", "b"]]).tables) == ["ann | bo", "cy | di"]


def test_empty_cells_are_left_out_and_lists_and_numbers_are_cells():
    rows = [{"film": "Low Tide", "stars": ["Ib Holm", "Zoë"], "year": None}, {"film": 7, "year": 1.5, "seen": True}]

    assert texts(rows) == ["film: Low Tide | stars: Ib Holm | stars: Zoë", "film: 7 | year: 1.5 | seen: true"]


def test_each_sentence_of_a_text_has_its_line(tmp_path):
    text = "Dr. Holm lives in Bern, by the river\n\n- Bo is 3.5 years old\n\nAnn knows Bo. Cy knows\nnobody. Di left.\n"
    (file := tmp_path / "facts.txt.gz").write_bytes(gzip.compress(text.encode()))

    assert texts(file) == [
        *("Dr. Holm lives in Bern, by the river", "Bo is 3.5 years old", "Ann knows Bo."),
        *("Cy knows\nnobody.", "Di left."),
    ]
    assert places(file) == [f"{file}, line {number}" for number in (1, 3, 5, 5, 6)]


def test_a_table_of_one_column_holds_sentences(tmp_path):
    sentences = ["Ann knows Bo.", "Bo, her son, knows Cy."]
    pd.DataFrame({"fact": sentences}).to_csv(file := tmp_path / "facts.csv", index=False)

    assert texts(file) == texts(Dataset.from_dict({"text": sentences})) == sentences


def test_facts_are_added_after_the_earlier_ones(tmp_path):
    FRAME.to_csv(file := tmp_path / "a.csv", index=False)

    assert texts(["Ann knows Bo."], index_facts(file)) == [*TEXTS, "Ann knows Bo."]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "film,year\nSalt, Wind,1999\nLow Tide,1999\n", "line 2: the row has more cells"),
        ("a.csv", "Low Tide,1999\nSalt, Wind,1999\nEbb,1999\n", "line 2: the row has more cells"),
        ("a.csv", 'film,year\n"Salt,1999\n', "line 2: a quote is out of place"),
        ("a.txt", "\n \n", "holds no facts"),
        ("a.jsonl", '{"film": "A", "crew": {"director": "B"}}', "line 1: 'crew' holds"),
        ("a.pdf", "%PDF-1.7", "Cannot tell the format"),
    ],
)
def test_a_bad_file_gets_its_cause_and_its_place(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)

    with pytest.raises(ValueError, match=message):
        index_facts(tmp_path / name)


@pytest.mark.parametrize(
    ("facts", "message"), [("Ann knows Bo.", "pass sentences in a list"), ({"a": [1]}, "are a dict"), ([3], "item 1")]
)
def test_what_is_no_body_of_facts_is_refused(facts, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        index_facts(facts)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "python.csv", "json.csv", "numpy.csv", "squad.jsonl"])
def test_a_list_of_answers_is_read_from_each_format(tmp_path, name):
    lists, path = [["O'Neil", "007", "O'Neil"], ["Bo"], []], tmp_path / name
    cells = {
        "json.csv": map(json.dumps, lists),
        "numpy.csv": map(np.array, lists),
        "squad.jsonl": ({"text": each} for each in lists),
    }.get(name, lists)
    frame = pd.DataFrame({"question": ["a?", "b?", "c?"], "answers": list(cells)})
    {".csv": lambda: frame.to_csv(path, index=False), ".parquet": lambda: frame.to_parquet(path)}.get(
        path.suffix, lambda: write_jsonl(path, frame.to_dict("records"))
    )()

    assert [(row["completion"], row["answers"]) for row in read_rows(path)] == [
        ("O'Neil", ["O'Neil", "007"]),
        ("Bo", ["Bo"]),
        ("none", ["none"]),
    ]


@pytest.mark.parametrize("step", [1, -1])
def test_rows_with_one_answer_and_with_a_list_share_a_file(tmp_path, step):
    rows = [{"prompt": "a?", "completion": "yes"}, {"prompt": "b?", "answers": ["x", 1.5]}][::step]

    read = read_rows(write_jsonl(tmp_path / "a.jsonl", rows))[::step]

    assert [(row["completion"], row.get("answers")) for row in read] == [("yes", None), ("x", ["x", "1.5"])]


def test_a_blank_answer_in_a_list_is_refused_with_its_place(tmp_path):
    with pytest.raises(ValueError, match="line 1: 'answers' must be a list of answers"):
        read_rows(write_jsonl(tmp_path / "a.jsonl", [{"prompt": "a?", "answers": ["x", " "]}]))
