"""The `search-transformer` command. Nothing heavy is imported until its flags have been checked."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from importlib.metadata import version

from .terminal import MessageStream, ResultStream
from .usage import check_usage

_COMMANDS = {
    "train": "train a model on a file, a data set or a built-in task",
    "generate": "answer prompts, as JSON Lines",
    "evaluate": "score generated answers, with the controls",
    "compare": "train the search and a plain Transformer for equal time, and say which is better",
    "view": "draw a prompt's search as an HTML page",
    "preview": "print a file's rows as they are read, with a summary",
    "benchmark": "time the search against the paper's plain method and other models",
}
_LESS_MEMORY = {
    "train": "a lower --per_device_train_batch_size, --per_device_eval_batch_size or --max_nodes, ",
    "compare": "a lower --per_device_train_batch_size, --per_device_eval_batch_size or --max_nodes, ",
    "generate": "a lower --batch_size, --num_votes or --max_nodes, ",
    "evaluate": "a lower --batch_size, --num_votes or --max_nodes, ",
    "view": "a lower --max_nodes, ",
    "benchmark": "lower --batch_sizes, a lower --max_nodes, ",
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

    if isinstance(sys.stdout, io.TextIOWrapper):
        # JSON is UTF-8, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8")
    # Before any library is imported, since a logger keeps the stream that it finds then.
    with redirect_stdout(ResultStream(sys.stdout)), redirect_stderr(MessageStream(sys.stderr)):
        return _run(command, arguments[1:], argv is None)


def _run(command: str, arguments: Sequence[str], owns_process: bool) -> int:
    try:
        check_usage(command, arguments)
        # The bars for reading and writing weights would break into the command's own at every checkpoint.
        import_module("transformers.utils.logging").disable_progress_bar()
        module = import_module(f"{__name__}.{command}")
        if owns_process:
            # Each full collection would go through all the objects of torch and transformers again.
            gc.freeze()
        module.run(arguments)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would try to flush once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt as error:
        _report(f"\nsearch-transformer {command}: interrupted.", error)
        return 130
    except Exception as error:
        if (message := _explain(command, error)) is None:
            raise
        _report(f"search-transformer {command}: error: {message}", error)
        return 1
    return 0


def _explain(command: str, error: Exception) -> str | None:
    """None for an error that is ours and not the user's, which keeps its traceback."""
    if "torch" not in sys.modules and isinstance(error, ValueError):
        return str(error)
    from accelerate.utils.memory import should_reduce_batch_size

    # Loading and saving take any failure for a damaged file or a full disk, so their causes count too.
    for cause in (error, error.__cause__):
        if isinstance(cause, MemoryError) or should_reduce_batch_size(cause):
            detail = f" ({cause})" if str(cause) else ""
            return f"Out of memory{detail}. Use {_LESS_MEMORY.get(command, '')}shorter rows or a smaller model."
    return str(error) if isinstance(error, ValueError | OSError | FloatingPointError) else None


def _report(message: str, error: BaseException) -> None:
    """The trainer's note on an error says how the run can go on."""
    print(message, *getattr(error, "__notes__", ()), file=sys.stderr)
