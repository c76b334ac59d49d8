"""The `search-transformer` command. Nothing heavy is imported until a command is chosen."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

_COMMANDS = {
    "train": "train a model on a JSON Lines file or on a built-in task",
    "generate": "answer prompts, as JSON Lines",
    "evaluate": "score generated answers, with the controls",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="search-transformer",
        description="Train and run Search Transformers. Results go to stdout; progress and warnings to stderr.",
        epilog="Each command lists its flags with --help, and also reads them from a YAML file given as --config.",
    )
    parser.add_argument("--version", action="version", version=version("search-transformer"))
    commands = parser.add_subparsers(dest="command", required=True)
    for name, description in _COMMANDS.items():
        commands.add_parser(name, help=description)
    command = parser.parse_args(arguments[:1]).command

    # The bars for reading and writing weights would break into the command's own at every checkpoint.
    import_module("transformers.utils.logging").disable_progress_bar()
    try:
        import_module(f"{__name__}.{command}").run(arguments[1:])
    except (ValueError, OSError, FloatingPointError) as error:
        print(f"search-transformer {command}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        hint = " Run the same command to resume from the last checkpoint." if command == "train" else ""
        print(f"\nsearch-transformer {command}: interrupted.{hint}", file=sys.stderr)
        return 130
    return 0
