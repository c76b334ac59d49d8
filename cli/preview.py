"""Print the training rows as they are read, as JSON Lines, and a summary of them on stderr."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from search_transformer.data.chats import TEMPLATE_COLUMNS
from search_transformer.data.rows import Row
from search_transformer.data.summary import summarize_rows
from search_transformer.tokenization.build import WORD_PATTERN

from .data_flags import TrainingDataArguments
from .loading import load_tokenizer
from .parsing import Parser

_ROWS_FOR_A_TOKENIZER = 10_000


def run(arguments: Sequence[str]) -> None:
    (args,), _ = Parser("preview", TrainingDataArguments).parse(arguments)
    rows = args.read(args.train_file, "train", args.columns)
    start = list(islice(rows, _ROWS_FOR_A_TOKENIZER))
    count = _token_counter(args, start)

    def count_tokens(text: Any) -> int:
        return count(text) if isinstance(text, str) else sum(count(message["content"]) for message in text)

    def printed() -> Iterator[Row]:
        for row in chain(start, rows):
            shown = {
                role: row[role]
                for role in ("prompt", "completion", "answers", "text", *TEMPLATE_COLUMNS)
                if role in row
            }
            print(json.dumps(shown, ensure_ascii=False))
            yield row

    summary = summarize_rows(printed(), count_tokens)
    sys.stdout.flush()
    print(summary, file=sys.stderr)


def _token_counter(args: TrainingDataArguments, rows: list[Row]) -> Callable[[str], int]:
    if args.tokenizer_name_or_path:
        args.refuse_new_tokenizer(args.tokenizer_name_or_path)
        tokenizer = load_tokenizer(args.tokenizer_name_or_path)
    elif args.tokenizer_kind in (None, "word", "word_bytes") and not (
        args.tokenizer_phrases or args.tokenizer_min_rows
    ):
        # Each word counts as one token, though a rare one will be spelled. This is many times quicker than a tokenizer.
        words = re.compile(WORD_PATTERN)
        return lambda text: len(words.findall(" " + text.removeprefix(" ")))
    else:
        tokenizer = args.new_tokenizer(rows)
    return lambda text: len(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])
