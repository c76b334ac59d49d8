"""A folder laid out as on the Hub gives the rows that `datasets` finds in it, with their text as typed."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import pytest

from search_transformer.data.columns import Columns
from search_transformer.data.files import to_rows
from search_transformer.data.named_datasets import NamedDataset

HEADER, BODY = b"question,answer\n", b"agent,007\ncountry,NA\n"
RECORDS = [{"question": "agent", "answer": "007"}, {"question": "country", "answer": "NA"}]
LINES = "\n".join(map(json.dumps, RECORDS)).encode()


def zipped(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, rows in members.items():
            archive.writestr(f"{name}.csv", HEADER + rows)
    return content.getvalue()


def labels(*names):
    answer = {"name": "answer", "dtype": {"class_label": {"names": list(names)}}}
    return {"features": [{"name": "question", "dtype": "string"}, answer]}


@pytest.fixture
def read(tmp_path, monkeypatch):
    for name in ("HF_DATASETS_CACHE", "DOWNLOADED_DATASETS_PATH", "EXTRACTED_DATASETS_PATH"):
        monkeypatch.setattr(f"datasets.config.{name}", tmp_path / name)

    def read(name, content, config=None, info=None, encoding=None):
        folder = tmp_path / "data"
        folder.mkdir()
        (folder / name).write_bytes(content)
        card = {"configs": [{"config_name": "default", "data_files": name, **(config or {})}]}
        (folder / "README.md").write_text(f"---\n{json.dumps(card | ({'dataset_info': info} if info else {}))}\n---\n")
        records = NamedDataset(str(folder), encoding=encoding).records("train", Columns())
        return [row.get("completion", row.get("text")) for row in to_rows(records, Columns(), name)]

    return read


SAME_ROWS = {
    "zip": ("train.zip", zipped(a=b"agent,007\n", b=b"country,NA\n")),
    "bz2": ("train.csv.bz2", bz2.compress(HEADER + BODY)),
    "xz": ("train.jsonl.xz", lzma.compress(LINES)),
    "gz": ("train.tsv.gz", gzip.compress((HEADER + BODY).replace(b",", b"\t"))),
    "column_names": ("train.csv", BODY, {"column_names": ["question", "answer"]}),
    "sep": ("train.csv", (HEADER + BODY).replace(b",", b":"), {"sep": ":"}),
    "comment": ("train.csv", HEADER + b"# a, note\n" + BODY, {"comment": "#"}),
    "encoding": ("train.csv", (HEADER + BODY).decode().encode("cp037"), {"encoding": "cp037"}),
    "field": ("train.json", json.dumps({"old": RECORDS[:1], "rows": RECORDS}).encode(), {"field": "rows"}),
}


@pytest.mark.parametrize("case", SAME_ROWS)
def test_archives_and_the_options_of_a_card_are_followed(read, case):
    assert read(*SAME_ROWS[case]) == ["007", "NA"]


@pytest.mark.parametrize(
    ("name", "content", "names", "expected"),
    [
        ("train.csv", HEADER + b"a,1\nb,0\n", ["no", "yes"], ["yes", "no"]),
        ("train.csv", HEADER + b"a,yes\nb,no\n", ["no", "yes"], ["yes", "no"]),
        ("train.csv", HEADER + b"a,1\nb,0\n", ["1", "2"], ["2", "1"]),
        ("train.jsonl", b'{"question": "a", "answer": 1}\n{"question": "b", "answer": "1"}', ["1", "2"], ["2", "1"]),
    ],
)
def test_a_class_label_of_the_card_is_read_as_its_name(read, name, content, names, expected):
    assert read(name, content, info=labels(*names)) == expected


def test_a_value_that_is_no_class_label_is_refused(read):
    with pytest.raises(ValueError, match="line 3: 'answer' must hold one of its class labels: no, yes"):
        read("train.csv", HEADER + b"a,1\nb,2\n", info=labels("no", "yes"))


@pytest.mark.parametrize(("name", "header"), [("train.txt", ""), ("train.csv", "text\n")])
def test_the_encoding_that_is_asked_for_is_used(read, name, header):
    assert read(name, f"{header}река\n".encode("cp1251"), encoding="cp1251") == ["река"]


def test_what_datasets_cannot_read_is_reported_with_its_cause(read):
    with pytest.raises(ValueError, match=r"cannot read .*can't decode"):
        read("train.txt", b"\xff\n")


@pytest.mark.parametrize(
    ("name", "content", "config"),
    [
        ("train.jsonl", b'{"question": "a", "answer": "b\xffc"}', {}),
        ("train.csv", HEADER + b"a,b\xffc\n", {}),
        ("train.csv", b"a,b\xffc\n", {"column_names": ["question", "answer"]}),
        ("train.txt", b"b\xffc\n", {}),
    ],
)
@pytest.mark.parametrize(("errors", "expected"), [("ignore", "bc"), ("replace", "b\ufffdc")])
def test_the_cards_encoding_errors_is_followed(read, name, content, config, errors, expected):
    assert read(name, content, {**config, "encoding_errors": errors}) == [expected]


def test_an_unknown_encoding_errors_is_refused(read):
    with pytest.raises(ValueError, match="`encoding_errors`, 'skip', is unknown"):
        read("train.jsonl", LINES, {"encoding_errors": "skip"})
