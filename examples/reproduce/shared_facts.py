"""The runs whose questions share one body of facts: MetaQA's films, and the dependencies of Debian's packages."""

import csv
import gzip
import json
import random
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from search_transformer.data import read_rows
from search_transformer.data.rows import PLACE

from .default_recipe import PLAIN, explained, three_seeds
from .public_benchmarks import existing
from .records import write_whole
from .runner import Run, slug

MINUTES = {"metaqa": 11.5, "metaqa as sentences": 11.5, "all that it needs": 15.0, "does it need": 23.0}
SAMPLE_ROWS, PACKAGE_ROWS = 300, {"train": 10_000, "test": 1000}
SENTENCES = {
    "directed_by": "{} was directed by {}.",
    "has_genre": "{} has the genre {}.",
    "has_imdb_rating": "{} is rated as {}.",
    "has_imdb_votes": "{} is known as {}.",
    "has_tags": "{} is tagged with {}.",
    "in_language": "{} is spoken in {}.",
    "release_year": "{} came out in {}.",
    "starred_actors": "{} starred {}.",
    "written_by": "{} was written by {}.",
}
# Of each five packages, questions of each split name these.
SPLITS = {"train": (0, 1, 2), "validation": (3,), "test": (4,)}
MOST_HOPS = 5

Graph = dict[str, list[str]]


def films_as_sentences(table: Path) -> str:
    with gzip.open(table, "rt", encoding="utf-8") as lines:
        rows = csv.reader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
        return "".join(SENTENCES[relation].format(film, value) + "\n" for film, relation, value in rows)


@cache
def read_packages(file: Path) -> Graph:
    """What each package of a Debian `Packages` file depends on. Of alternatives, the first counts."""
    graph = {}
    for entry in file.read_text(encoding="utf-8").split("\n\n"):
        if name := re.search(r"^Package: (\S+)", entry, re.M):
            listed = ",".join(re.findall(r"^(?:Pre-)?Depends: (.+)", entry, re.M))
            needs = dict.fromkeys(re.findall(r"(?:^|,) *([^\s,:(]+)", listed))
            graph[name[1]] = [each for each in needs if each != name[1]]
    return graph


def distances(graph: Graph, package: str) -> dict[str, int]:
    """The hops to each other package that it needs."""
    found, pending = {package: 0}, [package]
    for each in pending:
        for needed in graph.get(each, ()):
            if needed not in found:
                found[needed] = found[each] + 1
                pending.append(needed)
    del found[package]
    return found


def is_in(split: str, package: str) -> bool:
    return zlib.crc32(package.encode()) % 5 in SPLITS[split]


def askable(graph: Graph, split: str) -> list[str]:
    return sorted(package for package, needs in graph.items() if needs and is_in(split, package))


def all_that_it_needs(graph: Graph, split: str) -> Iterator[dict[str, Any]]:
    packages = askable(graph, split)
    for package in random.Random(split).sample(packages, len(packages)):
        needs = distances(graph, package)
        hops = min(max(needs.values()), MOST_HOPS)
        yield {"prompt": f"What is everything that {package} needs?", "answers": list(needs), "difficulty": hops}


def does_it_need(graph: Graph, split: str) -> Iterator[dict[str, Any]]:
    """Each name is in as many rows with a yes as with a no, so that neither name alone tells anything."""
    rng, packages, needs = random.Random(split), askable(graph, split), cache(partial(distances, graph))

    def draw() -> tuple[str, str]:
        hops, wanted = rng.randint(1, MOST_HOPS), []
        while not wanted:
            package = rng.choice(packages)
            wanted = [each for each, distance in needs(package).items() if distance == hops and is_in(split, each)]
        return package, rng.choice(wanted)

    def lacks(package: str, other: str) -> bool:
        return other != package and other not in needs(package)

    while True:
        first, draws = draw(), (draw() for _ in range(100))
        for second in islice((each for each in draws if lacks(first[0], each[1]) and lacks(each[0], first[1])), 1):
            for (package, needed), (_, other) in ((first, second), (second, first)):
                hops = needs(package)[needed]
                yield {"prompt": f"Does {package} need {needed}?", "completion": "yes", "difficulty": hops}
                yield {"prompt": f"Does {package} need {other}?", "completion": "no", "difficulty": hops}


def shared(name: str, facts: Path, train: Path, test: Path, root: Path) -> list[Run]:
    """The search, and a plain Transformer on the facts that BM25 finds. A sample of the test rows gets the controls."""
    sample, scoring = root / f"{slug(name)}_sample.jsonl", ["--facts_file", facts, "--sweeps", False, "--test_file"]
    # A search of text fetches many facts, so small batches are faster.
    scoring = ["--batch_size", 32, *scoring] if facts.suffix == ".txt" else scoring
    files = {sample: lambda: map(without_place, random.Random(0).sample(read_rows(test), SAMPLE_ROWS))}
    flags = ["--facts_file", facts, "--train_file", train, "--max_cpu_minutes", MINUTES[name]]
    run = Run(name, flags, [*scoring, test, "--controls", False], {"sample": [*scoring, sample]}, files=files)
    baseline = Run(f"{name}, plain", [*flags, *PLAIN], [*scoring, sample], files=files)
    return [replace(each, generated=not name.startswith("metaqa")) for each in (run, baseline)]


def write_rows(file: Path, rows: Iterable[dict[str, Any]]) -> Path:
    write_whole(file, "".join(json.dumps(without_place(row)) + "\n" for row in rows))
    return file


def without_place(row: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name != PLACE}


def metaqa_runs(data: Path, root: Path) -> list[Run]:
    table, train, test = (
        existing(data / "metaqa", name) for name in ("facts.tsv.gz", "train.jsonl.gz", "test.jsonl.gz")
    )
    write_whole(sentences := root / "films.txt", films_as_sentences(table))
    of_two_hops = (
        write_rows(root / f"two_hops_{split}.jsonl", (row for row in read_rows(file) if row["difficulty"] == 2))
        for split, file in {"train": train, "test": test}.items()
    )
    run, baseline = shared("metaqa", table, train, test, root)
    searches = three_seeds(explained(run, data, test, "--facts_file", table))
    return [*searches, baseline, *shared("metaqa as sentences", sentences, *of_two_hops, root)]


def package_runs(data: Path, root: Path) -> list[Run]:
    graph, runs = read_packages(existing(data / "debian", "Packages")), []
    rows = "".join(f"{package},{needed}\n" for package, needs in graph.items() for needed in needs)
    write_whole(table := root / "packages.csv", f"package,needs\n{rows}")
    for name, make in {"does it need": does_it_need, "all that it needs": all_that_it_needs}.items():
        files = (
            write_rows(root / f"{slug(name)}_{split}.jsonl", islice(make(graph, split), count))
            for split, count in PACKAGE_ROWS.items()
        )
        runs += shared(name, table, *files, root)
    return runs
