"""Every format, and every usual way of saving it, gives the same rows."""

import csv
import datetime
import gzip
import io
import json
import pickle
import random
import re
import tracemalloc
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, Json, List

from search_transformer.data import read_rows
from search_transformer.data.columns import Columns
from search_transformer.data.files import to_rows
from search_transformer.data.named_datasets import NamedDataset
from search_transformer.data.sources import path_records
from search_transformer.data.store import RowStore
from search_transformer.data.summary import summarize_rows

PAIRS = [
    ("The agent?", "007"),
    ("Half, in decimals", "0.50"),
    ("Namibia; its code", "NA"),
    ('Is "café" a word?', "true"),
    ("Two\nlines €", "1e3"),
]
RECORDS = [{"question": question, "answer": answer} for question, answer in PAIRS]


def table(header=("question", "answer"), delimiter=",", pairs=PAIRS):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *pairs])
    return text.getvalue()


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for number, row in enumerate(rows, start=1):
            for column, value in enumerate(row, start=1):
                value, style = value if isinstance(value, tuple) else (value, None)
                cell = sheet.cell(number, column, value)
                cell.number_format = style or cell.number_format
    book.save(content)
    return content.getvalue()


def parquet(columns):
    content = io.BytesIO()
    pq.write_table(columns, content)
    return content.getvalue()


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def pairs_of(rows):
    return [(row["prompt"], row["completion"]) for row in rows]


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_rows(tmp_path / name, **options)

    return read


SAME_ROWS = {
    "clean.csv": table(),
    "UPPER.CSV": table(),
    "tabs.tsv": table(delimiter="\t"),
    "semicolons.csv": table(delimiter=";"),
    "comma in a name.csv": table(("question", "answer", "Level (1, 2, 3)"), ";", [(*pair, 1) for pair in PAIRS]),
    "hint.csv": "sep=;\n" + table(delimiter=";"),
    "mark.csv": table().encode("utf-8-sig"),
    "excel unicode.txt": table(delimiter="\t").encode("utf-16"),
    "no mark.csv": table().encode("utf-16-be"),
    "windows.csv": table().replace("\n", "\r\n").encode("cp1252"),
    "empty rows.csv": "\n,\n" + table().replace("007\n", "007\n\n , \n") + ",\n",
    "title.csv": "Question\nMy quiz, 2026\n\n" + table(),
    "header twice.csv": table(pairs=PAIRS[:2]) + table(pairs=PAIRS[2:]),
    "case and spaces.csv": table((" Prompt ", "COMPLETION ")),
    "input and output.csv": table(("Input", "Output")),
    "spaced.csv": "question, answer\n" + table(pairs=PAIRS).split("\n", 1)[1].replace(",007", ", 007"),
    "notes.csv": table(("question", "answer", ""), pairs=[(*pair, "a note") for pair in PAIRS]),
    "notes.xlsx": workbook(Rows=[["question", "answer"], *([*pair, None, "a note"] for pair in PAIRS)]),
    "zipped.csv.gz": gzip.compress(table().encode(), mtime=0),
    "lines.jsonl": lines(RECORDS),
    "lines.json": lines(RECORDS).replace('"0.50"', "0.50").replace('"true"', "true").replace('"1e3"', "1e3"),
    "lines.data": lines(RECORDS).encode("utf-16"),
    "array.json": json.dumps(RECORDS),
    "bare numbers.json": json.dumps(RECORDS).replace('"0.50"', "0.50").replace('"1e3"', "1e3"),
    "not a number.json": json.dumps([{**record, "score": float("nan"), "note": "\ud83d"} for record in RECORDS]),
    "last comma.json": json.dumps(RECORDS, indent=2)[:-2] + ",\n]\n",
    "indented.JSON": json.dumps(RECORDS, indent=2),
    "objects.json": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps(pa.Table.from_pylist(RECORDS).to_pydict()),
    "indexed.json": json.dumps({key: dict(enumerate(row[key] for row in RECORDS)) for key in RECORDS[0]}),
    "table.parquet": parquet(pa.Table.from_pylist(RECORDS)),
    "book.xlsx": workbook(Notes=[["Read me"]], Rows=[["My quiz"], [], ["Question", "Answer"], *PAIRS]),
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_a_file_gives_its_rows_as_typed(read, name, warnings_log):
    assert pairs_of(read(name, SAME_ROWS[name])) == PAIRS
    assert ("Windows-1252" in warnings_log.text) == (name == "windows.csv")


@pytest.mark.parametrize("seed", range(3))
def test_random_text_survives_csv_tsv_and_json_across_chunks(read, seed, monkeypatch):
    monkeypatch.setattr("search_transformer.data.json_files._CHUNK", 7)
    rng = random.Random(seed)
    pairs = [tuple("a" + "".join(rng.choices('b ,;\t"\n\\[]{}é😀', k=9)) for _ in "qa") for _ in range(30)]
    array = json.dumps([{"prompt": prompt, "completion": answer} for prompt, answer in pairs], indent=seed or None)

    files = {"a.csv": table(pairs=pairs), "a.tsv": table(delimiter="\t", pairs=pairs), "a.json": array}

    assert [pairs_of(read(name, content)) for name, content in files.items()] == [pairs] * 3


def test_quotes_in_an_unquoted_tsv_are_text(read):
    assert pairs_of(read("a.tsv", 'question\tanswer\n"Hi" she said\t"\n')) == [('"Hi" she said', '"')]


def test_two_stray_quotes_do_not_join_the_rows_of_a_tsv(read, warnings_log):
    pairs = [("The ditto mark?", '"'), ("Two and two?", "4"), ("A foot?", '12"'), ("A yard?", "3 ft")]
    unquoted = "question\tanswer\n" + "".join(f"{question}\t{answer}\n" for question, answer in pairs)
    code = [("A loop?", "while True:\n\tpass")]

    assert pairs_of(read("a.tsv", unquoted)) == pairs
    assert "a.tsv, line 2: quotes do not enclose cells" in warnings_log.text
    assert pairs_of(read("b.tsv", table(delimiter="\t", pairs=code))) == code


@pytest.mark.parametrize("edge", ["|", ""], ids=["outer bars", "none"])
def test_a_markdown_table_gives_its_cells_without_its_rule(read, edge, warnings_log):
    rows = ["question | answer", ":-- | ---:", '"a" or b? | a \\| b', "- | -"]
    text = "# Quiz\n\n" + "".join(f"{edge} {row} {edge}\n" for row in rows) + "\nThe end.\n"

    assert pairs_of(read("a.md", text)) == [('"a" or b?', "a | b"), ("-", "-")]
    assert "line 8: text outside the table" in warnings_log.text


@pytest.mark.parametrize("position", range(4))
def test_a_line_of_prose_that_names_columns_is_no_header(read, position):
    prompts = ["Hello, you", "Why?", "How so?"]
    prompts.insert(position, "Problem, method, answer")

    assert [row["prompt"] for row in read("a.txt", "\n".join(prompts), answers=False)] == prompts


def test_difficulties_as_pandas_writes_them_are_read_and_others_are_named(read, warnings_log):
    levels = ["2.0", "", "-1", "2.5", "hard"]
    rows = [(index, "q", "a", level) for index, level in enumerate(levels)]

    found = read("a.csv", table(("", "question", "answer", "Difficulty"), pairs=rows))

    assert [row.get("difficulty") for row in found] == [2, None, -1, None, None]
    assert "line 5: a difficulty that is no integer, such as '2.5'" in warnings_log.text
    assert "not a column with no name" in warnings_log.text


def test_keys_that_the_first_row_lacks_are_read_or_named_once(read, warnings_log):
    later = {"instruction": "Sort.", "Input": "b a", "output": "a b", "Difficulty": 2, "hint": "abc"}

    rows = read("a.jsonl", lines([{"instruction": "Greet.", "output": "hi"}, later, later]))

    assert (rows[1]["prompt"], rows[1]["difficulty"]) == ("Sort.\n\nb a", 2)
    assert re.findall(r"line (\d): reading .* and not (.*?)\.", warnings_log.text) == [("2", "hint")]


def test_a_formula_is_read_as_its_saved_result_even_if_that_is_empty(read):
    book = workbook(Rows=[["instruction", "input", "output"], ["Add.", '=""', "=1+1"]])
    saved = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(book)) as source, zipfile.ZipFile(saved, "w") as target:
        for name in source.namelist():
            content = source.read(name).replace(b'<c r="B2">', b'<c r="B2" t="str">')
            target.writestr(name, re.sub(rb"(1\+1</f>)(<v ?/>|<v></v>)", rb"\1<v>2</v>", content))

    assert pairs_of(read("a.xlsx", saved.getvalue())) == [("Add.", "2")]


def test_numbers_in_typed_formats_read_as_they_are_shown(read, warnings_log):
    cells = [(7, "000"), (0.5, "0.00"), 3.0, 0.1 + 0.2, (0.125, "0%"), (-1234.5, "#,##0.00"), datetime.date(2026, 1, 2)]
    book = workbook(Rows=[["question", "answer"], *(["q", cell] for cell in cells)])
    floats = parquet(pa.table({"question": ["q"], "answer": pa.array([0.1], pa.float32())}))

    answers = [row["completion"] for row in read("a.xlsx", book) + read("a.parquet", floats)]

    assert answers == ["007", "0.50", "3", "0.3", "13%", "-1,234.50", "2026-01-02", "0.1"]
    assert "row 8: 'answer' holds a date" in warnings_log.text


def test_instructions_chats_and_plain_text(read, warnings_log):
    alpaca = table(("Instruction", "input", "output", "id"), pairs=[("Add.", "1 2", "3", 1), ("Greet.", "", "hi", 2)])
    turns = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, "abcd", strict=True)]

    assert pairs_of(read("a.csv", alpaca)) == [("Add.\n\n1 2", "3"), ("Greet.", "hi")]
    assert "and not id" in warnings_log.text
    assert pairs_of(read("a.jsonl", lines([{"Messages": turns}]))) == [(turns[:1], "b"), (turns[:3], "d")]
    assert read("a.jsonl", lines([{"messages": turns}]), answers=False)[0]["prompt"] == turns[:3]
    assert [row["text"] for row in read("a.txt", 'Question\n\n[1] one, "two"\r\n')] == ["Question", '[1] one, "two"']


@pytest.mark.parametrize("save", [Dataset.save_to_disk, Dataset.to_parquet])
def test_what_a_data_set_stores_as_json_is_parsed(tmp_path, save):
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    tools = [{"function": {"name": "add", "maximum": 9}}]
    features = Features(messages=List(Json()), tools=List({"function": Json()}))
    save(Dataset.from_list([{"messages": turns, "tools": tools}], features), str(tmp_path / "rows"))

    (row,) = read_rows(tmp_path / "rows")

    assert (row["prompt"], row["completion"], row["tools"]) == (turns[:1], "b", tools)


def test_saved_folders_and_data_sets_laid_out_as_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    labelled = Dataset.from_dict({"question": ["q"], "answer": [1]}).cast_column(
        "answer", ClassLabel(names=["no", "yes"])
    )
    DatasetDict(train=Dataset.from_list(RECORDS), dev=labelled).save_to_disk(tmp_path / "saved")
    for name, content in {"csv": table(pairs=PAIRS[:2]).encode(), "parquet": SAME_ROWS["table.parquet"]}.items():
        (tmp_path / f"as_{name}").mkdir()
        (tmp_path / f"as_{name}" / f"train.{name}").write_bytes(content)

    def named(name):
        return pairs_of(to_rows(NamedDataset(str(tmp_path / name)).records("train", Columns()), Columns(), name))

    assert pairs_of(read_rows(tmp_path / "saved")) == named("saved") == named("as_parquet") == PAIRS
    assert pairs_of(read_rows(tmp_path / "saved", split="validation")) == [("q", "yes")]
    assert named("as_csv") == PAIRS[:2]
    with pytest.raises(ValueError, match=r"has no test split\. It has: train, dev"):
        read_rows(tmp_path / "saved", split="test")


REFUSED = {
    "names.csv": (
        "q,a\n1,2\n",
        "line 1: cannot tell which columns to read. Those found are: q, a. Name them with --pro",
    ),
    "name in the data.csv": ("q,a\nWhat is this?,text\nAnd this?,more\n", "line 1: cannot tell which columns"),
    "two prompts.csv": ("question,input,answer\n1,2,3\n", "could be the column 'question' or 'input'. Name one with"),
    "same name.csv": ("question,answer,answer\n1,2,3\n", "could be the column 'answer' or 'answer'. Rename one"),
    "comma.csv": (table() + "one, two,three\n", "line 8: the row has more cells than the header's 2"),
    "commas.txt": ("question,answer\none, two,three\n", "line 2: the row has more cells than the header's 2"),
    "quote.csv": (table() + '"open,1\nnext,2\n', "line 8: a quote is out of place"),
    "key twice.jsonl": (lines(RECORDS) + '{"question": "a", "question": "b"}', "line 6: not valid JSON (the key"),
    "cut.json": (json.dumps(RECORDS, indent=1)[:-2], "line 21: not valid JSON (parse error: it is cut short"),
    "no comma.json": (json.dumps(RECORDS, indent=1).replace("},", "}"), "line 6: not valid JSON (parse error: after"),
    "text in an array.json": ('[{"input": "a", "output": "b"},\n"c"]', "line 2: the line is not a JSON object"),
    "more after a comma.json": (json.dumps(RECORDS)[:-1] + ",]\n" + lines(RECORDS), "line 1: not valid JSON"),
    "text after an array.json": (json.dumps(RECORDS) + '\n"c"', "line 2: the line is not a JSON object"),
    "one item.json": ('[\n{"input": "' + "x" * 16_000_001, "line 2: the row has over 16,000,000 characters"),
    "half.jsonl": ('{"question": "\\ud83d", "answer": "b"}', "line 1: 'question' holds half of an escaped"),
    "splits.json": (json.dumps({"train": RECORDS, "test": RECORDS}), "has rows under 'train' and 'test'"),
    "sheets.xlsx": (workbook(A=[["input", "output"]], B=[["input", "output"]]), "Choose one with --sheet_name"),
    "error.xlsx": (workbook(A=[["input", "output"], ["q", "#DIV/0!"]]), "row 2: 'output' holds the formula error"),
    "formulas.xlsx": (workbook(A=[["input", "output"], ["q", "a"], ["=A2", "=B2"]]), "a formula in cell A3 whose"),
    "tables.md": ("input|output\n---|---\na|b\n\nx|y\n---|---\n", "line 6: a second table starts"),
    "deep.csv": (table(["messages"], pairs=[["[" * 100_000]]), "line 2: lists or objects are nested too deeply"),
    "deep.json": ('[{"input": ' + "[" * 100_000, "line 1: lists or objects are nested too deeply"),
    "deep key.jsonl": (
        '{"messages": [{"role": "user", "content": "a", "notes": ' + "[" * 500 + "]" * 500 + "}]}",
        "line 1: lists or objects are nested too deeply",
    ),
    "half in a chat.jsonl": ('{"messages": [{"role": "user", "content": "\\ud83d"}]}', "holds half of an escaped"),
    "tools.jsonl": (lines([{"messages": [{"role": "user", "content": "a"}], "tools": {"a": 1}}]), "must hold a list"),
    "cut.xlsx": (SAME_ROWS["book.xlsx"][:500], "is damaged"),
    "cut.parquet": (SAME_ROWS["table.parquet"][:100], "is a damaged Parquet file"),
    "old.xls": (b"\xd0\xcf\x11\xe0", "Save it as plain xlsx or CSV"),
    "page.html": ("<html>", "Cannot tell the format"),
    "one line.jsonl": (lines(RECORDS) + "x" * 16_000_001, "line 6: the row has over 16,000,000 characters"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_is_ambiguous_or_broken_gets_its_cause_and_its_place(read, name):
    content, message = REFUSED[name]

    with pytest.raises(ValueError, match=re.escape(message)) as caught:
        read(name, content)

    assert name in str(caught.value)


@pytest.mark.parametrize("name", ["rows.csv", "rows.json"])
def test_memory_does_not_grow_with_the_rows(tmp_path, name, monkeypatch):
    monkeypatch.setattr("search_transformer.data.encoding._CHUNK", 2**14)
    monkeypatch.setattr("search_transformer.data.json_files._CHUNK", 2**14)

    def peak(count):
        pairs = [(f"question number {index} " * 5, str(index)) for index in range(count)]
        array = json.dumps([{"input": prompt, "output": answer} for prompt, answer in pairs], indent=0)
        (tmp_path / name).write_text(table(pairs=pairs) if name == "rows.csv" else array)
        tracemalloc.start()
        summary = summarize_rows(to_rows(path_records(tmp_path / name, Columns(), "", None), Columns(), name), len)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert summary.startswith(f"rows: {count}\n")
        return most

    assert peak(6000) < 1.5 * peak(600)


def test_a_store_is_a_list_that_can_be_narrowed_and_sent_to_a_worker():
    store = RowStore(RECORDS)

    assert (list(store), store[-1], store[1:3]) == (RECORDS, RECORDS[-1], RECORDS[1:3])
    assert list(pickle.loads(pickle.dumps(store.select([True, False] * 2 + [True])))) == RECORDS[::2]


def test_a_class_label_in_a_parquet_file_is_read_as_its_name(tmp_path):
    rows = Dataset.from_dict({"question": ["a", "b"], "answer": [1, 0]})
    rows.cast_column("answer", ClassLabel(names=["no", "yes"])).to_parquet(tmp_path / "a.parquet")

    assert pairs_of(read_rows(tmp_path / "a.parquet")) == [("a", "yes"), ("b", "no")]


def test_a_workbooks_escapes_are_read_as_the_characters_that_they_stand_for(read):
    book = workbook(Rows=[["question", "answer"], ["a_x000A_b_x000D__x000A_c_x000d_\nd_x0009_e", "First_x0020_Name"]])

    assert pairs_of(read("a.xlsx", book)) == [("a\nb\nc\nd\te", "First_x0020_Name")]
