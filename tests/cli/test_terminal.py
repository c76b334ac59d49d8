"""Text from files, flags and models reaches the terminal as text."""

import json
import subprocess
import sys
import unicodedata

import pytest
from tqdm import tqdm

from helpers import write_jsonl
from search_transformer_cli import main
from search_transformer_cli.terminal import MessageStream

ACTIVE = "a\x1b[2J\x07\r\x08\x7f\x9b31m\u202e\u2066b"


def controls(text):
    return {char for char in text if unicodedata.category(char) in ("Cc", "Cf") and char != "\n"}


def test_an_error_shows_a_columns_control_characters_as_escapes(tmp_path, capsys):
    data = write_jsonl(tmp_path / "rows.jsonl", [{ACTIVE: "1", "other": "2", "third": "3"}])

    assert main(["preview", "--train_file", data, "--prompt_column", "missing"]) == 1

    err = capsys.readouterr().err
    assert "[2J" in err and not controls(err)


def test_answers_and_trees_are_escaped_and_the_json_keeps_its_meaning(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("search_transformer.tokenization.TextCodec.decode_answer", lambda *_: ACTIVE)
    data, folder = write_jsonl(tmp_path / "rows.jsonl", [{"prompt": ACTIVE, "completion": "b"}]), str(tmp_path / "run")
    assert main(["train", "--train_file", data, "--output_dir", folder, "--max_steps", "1"]) == 0
    capsys.readouterr()

    assert main(["generate", "--model_name_or_path", folder, "--prompt", ACTIVE, "--show_tree"]) == 0

    out, err = capsys.readouterr()
    assert json.loads(out)["prompt"] == json.loads(out)["completion"] == ACTIVE
    assert "answer 'a\\x1b[2J" in err and not controls(out + err)


def test_progress_bars_still_move(capsys):
    stream = MessageStream(sys.stderr)

    with tqdm(total=1, file=stream), tqdm(total=1, file=stream):
        pass

    err = capsys.readouterr().err
    assert "\r" in err and "\x1b[A" in err and "\\u" not in err


@pytest.mark.slow
def test_a_librarys_warning_is_escaped_too(tmp_path):
    data = tmp_path / "\x1b[2J.csv"
    data.write_bytes("prompt,completion\ncafé au lait,crème brûlée\n".encode("cp1252"))
    command = [sys.executable, "-m", "search_transformer_cli", "preview", "--train_file", data]

    err = subprocess.run(command, capture_output=True, check=True).stderr.decode()

    assert "\\u001b[2J.csv" in err and not controls(err)
