"""The names, flags and settings that have been released stay. Add to `released.json`, and never take from it."""

import dataclasses
import json
import re
from importlib import import_module
from pathlib import Path

import pytest

from search_transformer import SearchTransformerConfig
from search_transformer_cli import main

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", RELEASED["names"])
def test_released_names_import(name):
    module = import_module(name)

    assert [each for each in RELEASED["names"][name].split() if not hasattr(module, each)] == []


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_released_flags_are_taken(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])

    assert set(RELEASED["flags"][command].split()) - set(re.findall(r"--(\w+)", capsys.readouterr().out)) == set()


def test_released_settings_are_fields_of_the_config():
    fields = {field.name for field in dataclasses.fields(SearchTransformerConfig)}

    assert set(RELEASED["settings"].split()) - fields == set()
