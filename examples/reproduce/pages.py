"""Fills each place in the docs between `<!-- figures: NAME -->` and `<!-- end -->` from the results."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from .figures import Figures, MissingRun
from .published import FIGURES

ROOT = Path(__file__).parents[2]
PUBLISHED, PAGES = ROOT / "docs/results.json", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PLACE = re.compile(r"(<!-- figures: (.+?) -->\n).*?(<!-- end -->)", re.S)


def published() -> list[Path]:
    """The main file, and then any from other processors."""
    return [PUBLISHED, *sorted(PUBLISHED.parent.glob("results_[0-9].json"))]


def filled(page: str, *results: dict[str, Any]) -> str:
    return PLACE.sub(lambda place: f"{place[1]}\n{_table(place[2], *results)}\n\n{place[3]}", page)


def _table(name: str, main: dict[str, Any], *others: dict[str, Any]) -> str:
    """From the first results that have all its runs, since a minute of one processor is not a minute of another."""
    try:
        return FIGURES[name](Figures(main))
    except MissingRun:
        for other in others:
            with suppress(MissingRun):
                return f"{FIGURES[name](Figures(other))}\n\nOn another processor: {other['conditions']['processor']}."
        raise
