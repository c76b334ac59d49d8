import gzip

import pytest
from datasets import Dataset

from search_transformer.data import read_rows

NARROW = ["Grüß“ is no word", "£5 or €6", "½ × ¾", "((a|b)&~c)^#", "plain"]  # noqa: RUF001
WIDE = ["∀x∃y ¬P ⊥", "山と川", "😀", "Привет"]


@pytest.fixture
def prompts(tmp_path):
    def prompts(content, **options):
        (tmp_path / "a.txt").write_bytes(content)
        return [row["prompt"] for row in read_rows(tmp_path / "a.txt", answers=False, **options)]

    return prompts


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_short_files_in_the_documented_encodings_are_read_rightly(prompts, encoding, warnings_log):
    for text in NARROW if encoding == "cp1252" else NARROW + WIDE:
        assert prompts(f"What is this?\n{text}\n".encode(encoding)) == ["What is this?", text]
    assert bool(warnings_log.text) == (encoding == "cp1252")


def test_windows_1252_is_found_far_into_a_file_and_the_notice_names_the_flag(prompts, warnings_log):
    content = ("a line of text\n" * 10_000 + "café\n").encode("cp1252")

    assert prompts(gzip.compress(content))[-1] == "café"
    assert "line 10001: the text is not UTF-8" in warnings_log.text
    assert "--encoding" in warnings_log.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
def test_a_character_across_the_end_of_the_sample_changes_nothing(prompts, encoding, monkeypatch):
    lines = ["The faces are", "😀山😀😀é" * 9, "and more"]

    for size in range(32, 96, 4):
        monkeypatch.setattr("search_transformer.data.encoding._CHUNK", size)
        assert prompts("\n".join(lines).encode(encoding)) == lines


@pytest.mark.parametrize("text", NARROW + WIDE)
def test_utf8_is_not_misread_however_short_it_is_or_with_a_stray_nul(prompts, text):
    assert prompts(text.encode()) == [text]
    for end in ("", "\n"):
        with pytest.raises(ValueError, match="line 1: a NUL character"):
            prompts(f"{text}\0{end}".encode())


def test_any_other_encoding_is_named(prompts):
    content = "山、川。\n\n".encode("shift_jis")

    assert prompts(content, encoding="shift_jis") == ["山、川。"]
    with pytest.raises(ValueError, match=r"a\.txt, line 1: the text is not UTF-8.*--encoding"):
        prompts(content)
    with pytest.raises(ValueError, match="line 1: the text is not ascii"):
        prompts(content, encoding="ascii")


@pytest.mark.parametrize("name", ["klingon", "base64"])
def test_an_encoding_that_does_not_exist_is_refused(prompts, name):
    with pytest.raises(ValueError, match=f"--encoding '{name}' is unknown"):
        prompts(b"a", encoding=name)


@pytest.mark.parametrize("save", [Dataset.to_parquet, Dataset.save_to_disk])
def test_an_encoding_for_what_is_not_text_is_refused(tmp_path, save):
    save(Dataset.from_dict({"text": ["a"]}), str(tmp_path / "rows"))

    with pytest.raises(ValueError, match="--encoding has no effect"):
        read_rows(tmp_path / "rows", encoding="cp1251")
