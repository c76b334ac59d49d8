"""Copy the results of reproduce.py to docs/results.json, and fill in the tables of the README and the docs.

python examples/publish_results.py runs/results.json
"""

import argparse
import json
from pathlib import Path

from reproduce.pages import PAGES, PUBLISHED, filled
from reproduce.records import write_whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, nargs="?", default=PUBLISHED, help="By default the published one.")
    text = parser.parse_args().file.read_text(encoding="utf-8")
    results = json.loads(text)
    if results["conditions"]["minutes"] is not None or results["conditions"]["commit"].endswith("-dirty"):
        parser.error("these runs had --minutes, or changes that were not committed; run reproduce.py without them")
    # All first, so that a missing run leaves every file as it was.
    texts = {page: filled(page.read_text(encoding="utf-8"), results) for page in PAGES}
    for file, new in {PUBLISHED: text, **texts}.items():
        write_whole(file, new)


if __name__ == "__main__":
    main()
