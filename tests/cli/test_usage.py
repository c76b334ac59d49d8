"""Help and usage errors, which come from the source of the commands' dataclasses."""

import re
import subprocess
import sys
from unittest.mock import patch

import pytest

from search_transformer_cli import _COMMANDS, main
from search_transformer_cli.parsing import Parser
from search_transformer_cli.usage import _COMMON, CommandParser, check_usage


def listed(capsys, *arguments):
    with pytest.raises(SystemExit, match="0"):
        main(arguments)
    return set(re.findall(r"^  --(\w+)", capsys.readouterr().out, re.M)) - {"help_all"}


def parser_at(kind, method, job):
    with patch.object(kind, method, autospec=True, side_effect=SystemExit) as stop, pytest.raises(SystemExit):
        job()
    return stop.call_args[0][0]


@pytest.mark.parametrize("command", _COMMANDS)
def test_the_help_has_few_flags_and_the_whole_help_has_those_that_the_command_takes(command, capsys):
    with patch("search_transformer_cli.check_usage"):
        real = parser_at(Parser, "parse", lambda: main([command]))
    quick = parser_at(CommandParser, "parse_known", lambda: check_usage(command, []))

    few, every = listed(capsys, command, "--help"), listed(capsys, command, "--help_all")

    assert 8 <= len(few) <= 25 and few < every
    assert every == {action.dest for action in real._actions}
    for spelling, action in real._option_string_actions.items():
        own = quick._option_string_actions[spelling]
        # It must never refuse what the command takes.
        assert own.nargs in (action.nargs, "?" if action.nargs is None else "", "+" if action.nargs is None else "")
        assert own.type in (None, action.type) and own.choices in (None, list(action.choices or ()))


def test_each_flag_that_a_group_names_is_shown_by_some_command(capsys):
    shown = set().union(*(listed(capsys, command, "--help") for command in _COMMANDS))

    assert {name for groups in _COMMON.values() for names in groups.values() for name in names.split()} <= shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--help", "evaluate"),
        ("train --help_all", "--adam_beta1"),
        ("train --max_step 3", "did you mean --max_steps?"),
        ("train --max_steps many", "invalid int value"),
        ("train --task chains", "Name the folder for the run with --output_dir"),
        ("evaluate --format xml", "invalid choice"),
        ("generate --prompt", "expected at least one argument"),
    ],
)
def test_help_and_usage_errors_import_no_heavy_library(arguments, message):
    command = [sys.executable, "-X", "importtime", "-m", "search_transformer_cli", *arguments.split()]

    result = subprocess.run(command, capture_output=True, text=True)

    assert message in result.stdout + result.stderr and result.returncode == ("--help" not in arguments)
    assert re.findall(r"\| +(argparse|torch|transformers|numpy)$", result.stderr, re.M) == ["argparse"]
