"""Flags and YAML. A YAML file is turned into flags, so both are typed and checked by the same parser."""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from transformers import HfArgumentParser

from search_transformer.data.encoding import File

from .usage import CommandParser, check_needed, suggestion

_PATHS = ("config", "_file", "_dir", "_path", "_from", "_trace", "_checkpoint", "dataset_name")


class Parser(HfArgumentParser, CommandParser):
    def __init__(self, command: str, dataclasses: Any) -> None:
        super().__init__(dataclasses, prog=f"search-transformer {command}", allow_abbrev=False, add_help=False)
        self.command = command
        self.add_argument("--config", default=argparse.SUPPRESS)

    def parse(self, arguments: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
        """An instance of each dataclass, and the values of any flags that were added beside them."""
        known = self.parse_known(arguments)
        try:
            from_file = self._read_yaml(Path(known.config), arguments) if "config" in known else []
        except RecursionError:
            raise ValueError(
                f"{known.config} is nested too deeply, or holds itself. Write `flag: value` lines."
            ) from None
        _check_text(known := self.parse_known([*from_file, *arguments]))
        check_needed(self.command, known)
        parsed = self.parse_args_into_dataclasses([*from_file, *arguments], look_for_args_file=False)
        others = dict(vars(parsed[-1])) if isinstance(parsed[-1], argparse.Namespace) else {}
        others.pop("config", None)
        return [value for value in parsed if not isinstance(value, argparse.Namespace)], others

    def _read_yaml(self, path: Path, command_line: Sequence[str]) -> list[str]:
        """The flags that the file sets and the command line does not."""
        overridden = {argument.split("=")[0] for argument in command_line}
        try:
            # Nodes keep each value as it was typed: loaded, `3e-4` would become a string and `no` a boolean.
            with File(path, str(path), way_out="Save it as UTF-8.").open_text() as text:
                document = yaml.compose(text.read(), Loader=yaml.SafeLoader)
        except yaml.YAMLError as error:
            mark = getattr(error, "context_mark", None) or getattr(error, "problem_mark", None)
            place = f"{path}, line {mark.line + 1}" if mark else path
            cause = getattr(error, "problem", error)
            raise ValueError(f"{place}: not valid YAML ({cause}). Write `flag: value`, with a plain space.") from error
        if not isinstance(document, yaml.MappingNode):
            raise ValueError(f"{path} must hold `flag: value` lines, such as `max_steps: 1000`.")

        arguments, seen = [], set()
        for key, node in document.value:
            place, flag = f"{path}, line {key.start_mark.line + 1}", f"--{key.value}"
            action = self._option_string_actions.get(flag)
            if action is None or flag == "--config":
                names = [name.removeprefix("--") for name in self._option_string_actions]
                raise ValueError(f"{place}: unknown key {key.value!r}{suggestion(str(key.value), names)}.")
            if action.dest in seen:
                raise ValueError(f"{place}: {key.value!r} is set twice. Keep one.")
            seen.add(action.dest)
            if isinstance(node, yaml.SequenceNode):
                if not all(isinstance(item, yaml.ScalarNode) for item in node.value):
                    raise ValueError(f"{place}: {key.value} takes no nested list. Write plain values.")
                flags = [flag, *(item.value for item in node.value)]
            elif isinstance(node, yaml.MappingNode):
                flags = [f"{flag}={json.dumps(yaml.safe_load(yaml.serialize(_with_floats(node))))}"]
            elif node.tag.endswith(":null") and action.default is None:
                continue
            else:
                flags = [f"{flag}={node.value}"]
            try:
                if self.parse_known_args(flags)[1]:
                    self.error(f"{key.value} takes one value, not a list")
            except ValueError as error:
                raise ValueError(f"{place}: {error}") from error
            if overridden.isdisjoint(action.option_strings):
                arguments += flags
        return arguments


def _check_text(values: argparse.Namespace) -> None:
    """Python passes on the bytes of an argument that it cannot decode as surrogates, which only a path may hold."""
    for name, value in vars(values).items():
        if not name.endswith(_PATHS) and re.search(
            "[\ud800-\udfff]", json.dumps(value, ensure_ascii=False, default=str)
        ):
            raise ValueError(
                f"--{name} is not valid UTF-8. Set the terminal to UTF-8, or convert the text with `iconv`."
            )


def _with_floats(node: yaml.Node) -> yaml.Node:
    """A nested value has no flag to give it a type, and YAML 1.1 would take `1e-5` for a string."""
    if isinstance(node, yaml.ScalarNode):
        if node.style is None and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+", node.value):
            node.tag = "tag:yaml.org,2002:float"
    else:
        for child in node.value:
            _with_floats(child[1] if isinstance(node, yaml.MappingNode) else child)
    return node
