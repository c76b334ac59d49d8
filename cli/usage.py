"""A command's help, and the mistakes that show in its command line alone. Neither waits for torch to be imported."""

import argparse
import ast
import difflib
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from .declarations import Flag, description_of, flags_of

_COLUMNS = "prompt_column completion_column context_column"
_TRAINING = {
    "data": f"train_file dataset_name task facts_file validation_file test_file {_COLUMNS}",
    "model": "model_name_or_path encoder_name_or_path action_space hidden_size use_peft",
    "run": "output_dir max_cpu_minutes max_steps learning_rate per_device_train_batch_size seed overwrite_output_dir "
    "push_to_hub format",
}
_ANSWERING = {
    "model": "model_name_or_path facts_file",
    "rows": f"prompt test_file dataset_name split task task_size num_examples {_COLUMNS}",
    "answers": "explain min_confidence allowed_answers max_nodes max_new_tokens batch_size",
    "report": "show_tree controls sweeps format report_dir",
}
# What `--help` shows, of the flags that a command has.
_COMMON = {
    "train": _TRAINING,
    "compare": _TRAINING,
    "generate": _ANSWERING,
    "evaluate": _ANSWERING,
    "view": {
        "search": "model_name_or_path prompt facts_file completion utility_threshold max_nodes from_trace",
        "files": "output_file trace_file",
    },
    "preview": {"data": f"train_file dataset_name sheet_name encoding {_COLUMNS} text_column tokenizer_name_or_path"},
    "benchmark": {
        "what to time": "learn model_name_or_path test_file facts_file prompt_lengths num_facts shapes",
        "how": "learners seeds task_size max_cpu_minutes methods batch_sizes num_threads use_cpu format",
    },
}
# A command needs one flag of each group.
_NEEDED = {
    "train": {"what to train on": "train_file dataset_name task", "the folder for the run": "output_dir"},
    "compare": {"what to train on": "train_file dataset_name task"},
    "generate": {"the model": "model_name_or_path"},
    "evaluate": {"the model": "model_name_or_path"},
    "view": {"the model, or a saved trace,": "model_name_or_path from_trace"},
    "preview": {"the rows": "train_file dataset_name"},
}


class CommandParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. `{self.prog} --help` lists the usual flags, and --help_all the others.")

    def parse_known(self, arguments: Sequence[str]) -> argparse.Namespace:
        known, unknown = self.parse_known_args(arguments)
        if unknown:
            name = unknown[0].split("=")[0]
            self.error(f"Unknown argument {name}{suggestion(name, self._option_string_actions)}")
        return known


def suggestion(name: str, names: Iterable[str]) -> str:
    close = difflib.get_close_matches(name.lower(), [candidate for candidate in names if "-" not in candidate[2:]], n=1)
    return f" (did you mean {close[0]}?)" if close else ""


def check_needed(command: str, values: argparse.Namespace) -> None:
    for what, names in _NEEDED.get(command, {}).items():
        if not any(getattr(values, name, None) for name in names.split()):
            raise ValueError(f"Name {what} with --{' or --'.join(names.split())}.")


def check_usage(command: str, arguments: Sequence[str]) -> None:
    """Exits after printing any help that is asked for. The command's own parser then finds the finer mistakes."""
    shows_all, flags = not {"--help_all", "--help-all"}.isdisjoint(arguments), flags_of(command)
    usage, epilog = "%(prog)s [--config FILE] [--flag VALUE ...]", None if shows_all else "--help_all lists the others."
    parser = CommandParser(f"search-transformer {command}", usage, description_of(command), epilog, allow_abbrev=False)
    parser.add_argument("--help_all", "--help-all", action="help", help="show every flag and exit")
    parser.add_argument("--config", metavar="FILE", help="A YAML file of flags. The command line wins.")
    for title, names in {**_COMMON[command], "others": " ".join(flags)}.items():
        group = parser.add_argument_group(title)
        for name in (name for name in names.split() if name in flags):
            _add(group, name, flags.pop(name), shows_all or title != "others")
    values = parser.parse_known(arguments)
    if values.config is None:
        check_needed(command, values)


def _add(group: Any, name: str, flag: Flag, is_shown: bool) -> None:
    """With the other spellings that `HfArgumentParser` takes."""
    kinds, options = flag.kind.split(" | "), dict[str, Any](dest=name, metavar="VALUE")
    if "bool" in kinds:
        options["nargs"] = "?"
    elif "list[" in flag.kind:
        options["nargs"] = "+"
    elif flag.kind in ("int", "float"):
        options["type"] = int if flag.kind == "int" else float
    elif kinds[0].startswith("Literal"):
        options |= {"choices": ast.literal_eval(kinds[0].removeprefix("Literal")), "metavar": None}
    default = "" if flag.default in ("None", "False", "-1") else f" (default: {flag.default})"
    text = (flag.help.replace("%", "%%") + default) if is_shown else argparse.SUPPRESS
    group.add_argument(f"--{name}", help=text, **options)
    for spelling in [name, *[f"no_{name}"] * (flag.default == "True")]:
        own = options if spelling == name else {"action": "store_false", "dest": name}
        for alias in {spelling, spelling.replace("_", "-")} - {name}:
            group.add_argument(f"--{alias}", help=argparse.SUPPRESS, **own)
