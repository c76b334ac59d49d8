"""Decide whether a property follows from facts and from rules with up to three premises (Zhang et al., 2022)."""

import random
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .base import Example, Task, check_size
from .graphs import shuffled

_PROPERTIES = """
absent agile airy amber ancient artful awake bashful bitter bland blunt bony breezy brisk bronze bulky burly candid
chatty chilly civil clammy coarse cosy crafty crisp curly dainty damp dapper deft dense dizzy drab dreamy drowsy dusty
eager earnest edgy feeble fickle fiery flimsy fluffy frosty frugal fussy gaunt genial giddy glossy grubby gruff hardy
hasty hearty hoarse humble husky icy idle jaunty jolly keen lanky lavish lean limber lofty lucid meek mellow merry misty
moody muddy nimble noble nosy pale perky placid plucky plump prim prudent quirky rigid rosy rowdy rugged rustic sandy
sleek sly smug snug sober solemn spry stern stocky sturdy sullen sunny tame timid vain wary wiry witty
big-hearted clear-headed far-sighted hard-working long-winded quick-footed soft-spoken well-read
""".split()  # noqa: SIM905
_MAX_SIZE, _MOST_PREMISES = 12, 3
_RULE, _FACT = re.compile(r"If (.+) then (\S+)\."), re.compile(r"Alice is (\S+)\.")
_QUESTION = re.compile(r"Is Alice (\S+)\?")

# Premises and a conclusion. A fact has no premises.
_Rule = tuple[tuple[str, ...], str]


class SimpleLogic(Task):
    """`If keen and wary then sly. Alice is keen. Alice is wary. Is Alice sly?` gives `yes`.

    `difficulty` is the depth of the shallowest proof, which is 0 for a stated fact. There are up to 3 * `size` + 6
    properties. A `no` is a `yes` with one word changed, so the number of rules and facts says nothing about the answer.
    """

    default_size = 6

    def sample(self, rng: random.Random, difficulty: int, size: int = default_size) -> Example:
        check_size("simplelogic", difficulty or 1, size, _MAX_SIZE)
        is_provable = rng.random() < 0.5
        while True:
            names = rng.sample(_PROPERTIES, rng.randint(max(difficulty, 1) + 3, 3 * size + 6))
            rules, asked = _theory(rng, names, difficulty), names[difficulty]
            # Tried for a `yes` too, or only a `no` would always be one word away from the other answer.
            if (broken := _broken(rng, rules, asked, names)) is not None:
                return _example(rules if is_provable else broken, asked, difficulty)

    def difficulties(self, size: int) -> Sequence[int]:
        return range(size + 1)

    def score(self, example: Mapping[str, Any], answer: str) -> bool:
        rules, asked = _read(example["prompt"])
        return answer.strip() == _answer(rules, asked)

    def shortcut(self, example: Mapping[str, Any]) -> str:
        """Look one rule ahead, or else say no."""
        rules, asked = _read(example["prompt"])
        facts = {conclusion for premises, conclusion in rules if not premises}
        is_near = any(conclusion == asked and facts.issuperset(premises) for premises, conclusion in rules)
        return "yes" if is_near else "no"

    def flip(self, rng: random.Random, example: Mapping[str, Any]) -> Example | None:
        """Change one word of a fact or a rule."""
        rules, asked = _read(example["prompt"])
        for changed in _changes(rng, rules, sorted({asked, *_names(rules)})):
            if _answer(changed, asked) != _answer(rules, asked):
                return _example(changed, asked, example.get("difficulty"))
        return None

    def texts(self, size: int) -> Iterable[str | Mapping[str, Any]]:
        return [*super().texts(size), " ".join(_PROPERTIES)]

    def identity(self, example: Mapping[str, Any]) -> str:
        return repr(sorted((sorted(premises), conclusion) for premises, conclusion in _read(example["prompt"])[0]))


def _theory(rng: random.Random, names: list[str], depth: int) -> list[_Rule]:
    """Rules and then facts, by which `names[depth]` has a proof of that depth and none shallower."""
    others = names[depth + 1 :]
    facts = [names[0], *rng.sample(others, rng.randrange(len(others) // 2 + 1))]
    rules: list[_Rule] = [((), fact) for fact in facts]
    for level in range(1, depth + 1):
        known = [name for name in (*facts[1:], *names[:level]) if name != names[level - 1]]
        premises = [names[level - 1], *rng.sample(known, min(rng.randrange(_MOST_PREMISES), len(known)))]
        rules.append((tuple(shuffled(rng, premises)), names[level]))
    for _ in range(rng.randint(1, 3 * len(names))):
        conclusion, *premises = rng.sample(names, rng.randint(2, _MOST_PREMISES + 1))
        if _depths([*rules, rule := (tuple(premises), conclusion)])[names[depth]] == depth:
            rules.append(rule)
    return sorted(shuffled(rng, rules), key=lambda rule: not rule[0])


def _changes(rng: random.Random, rules: list[_Rule], names: list[str]) -> Iterable[list[_Rule]]:
    """Some copies of the `rules`, each with one word changed."""
    for _ in range(10 * len(rules)):
        index, name = rng.randrange(len(rules)), rng.choice(names)
        words = [*rules[index][0], rules[index][1]]
        if name not in words:
            words[rng.randrange(len(words))] = name
            if (rule := (tuple(words[:-1]), words[-1])) not in rules:
                yield [*rules[:index], rule, *rules[index + 1 :]]


def _broken(rng: random.Random, rules: list[_Rule], asked: str, names: list[str]) -> list[_Rule] | None:
    return next((changed for changed in _changes(rng, rules, names) if asked not in _depths(changed)), None)


def _depths(rules: list[_Rule]) -> dict[str, int]:
    """That of the shallowest proof of each property that has one."""
    depths: dict[str, int] = {}
    for depth in range(len(rules)):
        known = set(depths)
        new = {name: depth for premises, name in rules if name not in known and known.issuperset(premises)}
        if not new:
            break
        depths |= new
    return depths


def _names(rules: list[_Rule]) -> set[str]:
    return {name for premises, conclusion in rules for name in (*premises, conclusion)}


def _answer(rules: list[_Rule], asked: str) -> str:
    return "yes" if asked in _depths(rules) else "no"


def _example(rules: list[_Rule], asked: str, difficulty: int | None) -> Example:
    said = [
        f"If {' and '.join(premises)} then {name}." if premises else f"Alice is {name}." for premises, name in rules
    ]
    prompt = " ".join([*said, f"Is Alice {asked}?"])
    return Example(prompt=prompt, completion=_answer(rules, asked), difficulty=difficulty)


def _read(prompt: str) -> tuple[list[_Rule], str]:
    *sentences, question = re.split(r"(?<=\.)\s+", prompt.strip())
    rules: list[_Rule] = []
    for sentence in sentences:
        if rule := _RULE.fullmatch(sentence):
            rules.append((tuple(rule[1].split(" and ")), rule[2]))
        elif fact := _FACT.fullmatch(sentence):
            rules.append(((), fact[1]))
    if len(rules) < len(sentences) or not (asked := _QUESTION.fullmatch(question)):
        raise ValueError(f"{prompt!r:.80} is not a problem such as 'If keen then sly. Alice is keen. Is Alice sly?'.")
    return rules, asked[1]
