"""Say who answers for a package, where names have several words and share them."""

import random
import re
from collections.abc import Iterable, Mapping
from itertools import pairwise, product
from typing import Any

from .base import Example, Task, check_size
from .graphs import Edge, shuffled, walk

_GIVEN_NAMES = """
Ada Ali Ann Ben Carl Chen Dora Eli Eva Femi Gus Hana Ian Ines Jan Jean-Luc Jo Kai Lea Luis Mary Max Mei Nils Noor Omar
Paul Pia Raj Rosa Sam Tom Uma Vera Yuki Zoe
""".split()  # noqa: SIM905
_SURNAMES = """
Abara Berg Brandt Costa D'Arcy Diaz Dubois Fox Garcia Haddad Ito Jensen Khan Kim Kowal Lee Lloyd-Jones Lund Mbeki Moreau
Nagy Novak O'Hara O'Neil Okafor Park Patel Quinn Rossi Sato Silva Smith Tan Varga Weber Young
""".split()  # noqa: SIM905
_STEMS = [
    "".join(parts)
    for parts in product(("lib", "py", "gnu", "x"), ("c", "z", "ssl", "xml", "png", "tar"), ("", "2", "6", "3.11"))
]
_ENDINGS = ("", "-dev", "-doc", "-data", "-bin", "-utils")
_PART_OF, _MAINTAINS, _REPORTS_TO = "{0} is part of {1}.", "{1} maintains {0}.", "{0} reports to {1}."
_NEAREST, _HIGHEST = "Who looks after {0}?", "Who has the last word on {0}?"
_NOBODY = "nobody"
_MAX_SIZE, _NUM_LINES = 5, 3


class Maintainers(Task):
    """Packages are parts of others, people maintain them, and people report to people.

    One kind of question asks for the maintainer of the whole that a package is part of, and the other for the head of
    that person's line. A whole with no maintainer gives `nobody`. `Mary O'Neil` and `Mary Ann O'Neil` are two people,
    and `libc6` and `libc6-dev` two packages. `difficulty` counts the packages on the way, and `size` bounds that and
    the people in a line.
    """

    default_size = 3

    def sample(self, rng: random.Random, difficulty: int, size: int = default_size) -> Example:
        check_size("maintainers", difficulty, size, _MAX_SIZE)
        given, surnames = rng.sample(_GIVEN_NAMES, 4), rng.sample(_SURNAMES, 3)
        short = [" ".join(parts) for parts in product(given, surnames)]
        long = [" ".join(parts) for parts in product(given, given, surnames) if parts[0] != parts[1]]
        people = shuffled(rng, [*short, *rng.sample(long, 8)])
        packages = shuffled(rng, ["".join(parts) for parts in product(rng.sample(_STEMS, 3), _ENDINGS)])
        orphan, facts, starts = rng.randrange(2 * _NUM_LINES), [], []
        for line in range(_NUM_LINES):
            parts = [packages.pop() for _ in range(rng.randint(1, size) if line else difficulty)]
            staff = [people.pop() for _ in range(rng.randint(1, size))]
            facts += [_PART_OF.format(*edge) for edge in pairwise(parts)]
            facts += [_REPORTS_TO.format(*edge) for edge in pairwise(staff)]
            facts += [_MAINTAINS.format(parts[-1], staff[0])] * (line != orphan)
            starts.append(parts[0])
        prompt = " ".join([*shuffled(rng, facts), rng.choice((_NEAREST, _HIGHEST)).format(starts[0])])
        return Example(prompt=prompt, completion=_answer(prompt), difficulty=difficulty)

    def score(self, example: Mapping[str, Any], answer: str) -> bool:
        return answer.strip() == _answer(example["prompt"])

    def further_scores(self, example: Mapping[str, Any], answer: str) -> dict[str, bool]:
        names = {name for edge in _read(example["prompt"])[0] for name in edge}
        return {"invented": answer.strip() not in {*names, _NOBODY}}

    def shortcut(self, example: Mapping[str, Any]) -> str:
        """The maintainer of the very package, or else the first who is named."""
        edges, start, _ = _read(example["prompt"])
        maintained = {source: target for source, target in edges if _is_person(target) and not _is_person(source)}
        return maintained.get(start, next(iter(maintained.values())))

    def texts(self, size: int) -> Iterable[str | Mapping[str, Any]]:
        return [*super().texts(size), " ".join([*_GIVEN_NAMES, *_SURNAMES, *_STEMS])]

    def identity(self, example: Mapping[str, Any]) -> str:
        return repr(sorted(_read(example["prompt"])[0]))


def _is_person(name: str) -> bool:
    return " " in name


def _read(prompt: str) -> tuple[list[Edge], str, str]:
    """The steps upwards, the package that is asked about, and the kind of question."""

    def match(template: str, sentence: str) -> Any:
        return re.fullmatch(re.sub(r"\\{(\d)\\}", r"(?P<name\1>.+)", re.escape(template)), sentence)

    *facts, question = re.split(r"(?<=\.)\s+", prompt.strip())
    found = (match(template, fact) for fact in facts for template in (_PART_OF, _MAINTAINS, _REPORTS_TO))
    edges = [(each["name0"], each["name1"]) for each in found if each]
    kinds = [kind for kind in (_NEAREST, _HIGHEST) if match(kind, question)]
    if len(edges) != len(facts) or not kinds:
        raise ValueError(f"{prompt!r:.80} is not a problem such as 'Ann Lee maintains libz. Who looks after libz?'.")
    return edges, match(kinds[0], question)["name0"], kinds[0]


def _answer(prompt: str) -> str:
    edges, start, kind = _read(prompt)
    people = list(filter(_is_person, walk(edges, start))) or [_NOBODY]
    return people[0 if kind == _NEAREST else -1]
