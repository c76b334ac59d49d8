"""Fills each place in the docs between `<!-- figures: NAME -->` and `<!-- end -->` from the results."""

import re
from pathlib import Path
from typing import Any

from .figures import Figures
from .published import FIGURES

ROOT = Path(__file__).parents[2]
PUBLISHED, PAGES = ROOT / "docs/results.json", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PLACE = re.compile(r"(<!-- figures: (.+?) -->\n).*?(<!-- end -->)", re.S)


def filled(page: str, results: dict[str, Any]) -> str:
    figures = Figures(results)
    return PLACE.sub(lambda place: f"{place[1]}\n{FIGURES[place[2]](figures)}\n\n{place[3]}", page)
