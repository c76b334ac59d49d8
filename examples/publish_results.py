"""Copy the results of reproduce.py to docs/results.json, and fill in the tables of the README and the docs.

python examples/publish_results.py runs/results.json
"""

import argparse
import json
from pathlib import Path

from reproduce.pages import PAGES, PUBLISHED, filled, published
from reproduce.records import write_whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "files",
        type=Path,
        nargs="*",
        default=published(),
        help="By default the published ones. A table that the first lacks may come from another processor's file.",
    )
    texts = [file.read_text(encoding="utf-8") for file in parser.parse_args().files]
    results = list(map(json.loads, texts))
    first, *others = (each["conditions"] | {"processor": None} for each in results)
    if first["minutes"] is not None or first["commit"].endswith("-dirty"):
        parser.error("these runs had --minutes, or changes that were not committed; run reproduce.py without them")
    if differences := [name for other in others for name in first if other[name] != first[name]]:
        parser.error(f"the files differ in their {differences[0]}; only their processors may differ")
    # All first, so that a missing run leaves every file as it was.
    new = {page: filled(page.read_text(encoding="utf-8"), *results) for page in PAGES}
    for number, text in enumerate(texts, 1):
        new[PUBLISHED.with_stem(f"results_{number}") if number > 1 else PUBLISHED] = text
    for file, text in new.items():
        write_whole(file, text)
    for outdated in set(published()) - set(new):
        outdated.unlink()


if __name__ == "__main__":
    main()
