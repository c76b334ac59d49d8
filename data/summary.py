"""Counts over rows as they pass, in memory that does not grow with them."""

import sqlite3
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import accumulate
from typing import Any

from .rows import Row
from .splitting import prompt_hash


def summarize_rows(rows: Iterable[Row], count_tokens: Callable[[Any], int]) -> str:
    """A few lines on the number of rows, their lengths in tokens, their duplicates and the commonest answer."""
    lengths: dict[str, Counter[int]] = {"prompt": Counter(), "completion": Counter(), "text": Counter()}

    def entries() -> Iterable[tuple[int, str]]:
        for row in rows:
            for role in lengths.keys() & row.keys():
                lengths[role][count_tokens(row[role])] += 1
            yield prompt_hash(row), row.get("completion", "").strip()

    # A database with no name lives in a temporary file.
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE rows (prompt INTEGER, answer TEXT)")
        database.executemany("INSERT INTO rows VALUES (?, ?)", entries())
        total, prompts, pairs, contradicted = database.execute(
            "SELECT SUM(n), COUNT(*), SUM(answers), SUM(answers > 1) FROM "
            "(SELECT COUNT(*) AS n, COUNT(DISTINCT answer) AS answers FROM rows GROUP BY prompt)"
        ).fetchone()
        answer, count = database.execute(
            "SELECT answer, COUNT(*) AS n FROM rows GROUP BY answer ORDER BY n DESC, answer LIMIT 1"
        ).fetchone()

    lines = [f"rows: {total}"]
    lines += [f"{role} tokens: {_spread(counts)}" for role, counts in lengths.items() if counts]
    lines.append(f"duplicate rows: {total - pairs}")
    if lengths["completion"]:
        lines.append(f"distinct prompts: {prompts}, of which {contradicted} have more than one answer")
        lines.append(f"commonest answer: {answer!r:.60}, in {count / total:.1%} of the rows")
    return "\n".join(lines)


def _spread(counts: Counter[int]) -> str:
    values = sorted(counts)
    median = values[bisect_left(list(accumulate(counts[value] for value in values)), counts.total() / 2)]
    return f"min {values[0]}, median {median}, max {values[-1]}"
