"""Say what follows about one of several people, from descriptions with pronouns and from rules in varied English."""

import random
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .base import Example, Task, check_size
from .graphs import shuffled
from .village import NAMES, ornate

TRAITS = re.split(
    r"\s+",
    """bold brave bright calm careful cheerful clever clumsy curious eager fair fierce frank gentle gloomy graceful
    greedy honest humble jealous jolly keen kind lazy lively loud loyal lucky modest nervous nimble patient polite
    proud quiet restless rich rude shy sleepy sly stern strong stubborn tall thrifty tidy vain wise witty""",
)
# The first sentence about a person has the name, and the later ones mostly a pronoun.
_DESCRIPTIONS = (
    "{who}{aside} is {traits}",
    "{who}{aside} has always been {traits}",
    "{who}{aside} is known all over town for being {traits}",
    "{who}{aside} strikes most people as {traits}",
    "everyone agrees that {who}{aside} is {traits}",
    "it is no secret that {who}{aside} can be very {traits}",
)
_RULES = (
    "if someone is {premises}, then they are {conclusion}",
    "anyone who is {premises} is sure to be {conclusion} as well",
    "people who are {premises} always turn out to be {conclusion}",
    "being {premises} makes a person {conclusion}",
    "show me a person who is {premises}, and I will show you one who is {conclusion}",
    "a person is {conclusion} whenever they are {premises}",
    "you can count on someone to be {conclusion} if they are {premises}",
)
# Each wording is followed by its denial.
_QUESTIONS = (
    ("Is {who} {trait}?", "Is it wrong to call {who} {trait}?"),
    ("Is it true that {who} is {trait}?", "Is it true that {who} is not {trait}?"),
    ("Would you say that {who} is {trait}?", "Would you say that {who} isn't {trait}?"),
    ("{who} is {trait}. Is that right?", "{who} is not {trait}. Is that right?"),
)
_MAX_SIZE, _PEOPLE, _PRONOUN_SHARE = 8, 3, 0.8
_TRAIT, _NAME = (re.compile(rf"\b(?:{'|'.join(words)})\b") for words in (TRAITS, NAMES))
_CONCLUSION_FIRST = re.compile("whenever they are|count on someone")

Rule = tuple[tuple[str, ...], str]


class Traits(Task):
    """Three people, each in two or three sentences, and `size` + 2 rules. Half of the questions are denied.

    One person has all that the proof needs, and another lacks one thing of it. Either may be asked about, so the rules
    say nothing of the answer. What does not follow is false. `difficulty` is the number of rules in the proof, plus 1.
    """

    default_size = 4

    def sample(self, rng: random.Random, difficulty: int, size: int = default_size) -> Example:
        check_size("traits", difficulty, size, _MAX_SIZE)
        fresh = iter(shuffled(rng, TRAITS))
        chain, needed, rules = [next(fresh)], list[str](), list[Rule]()
        for _ in range(difficulty - 1):
            sides = [next(fresh)] if len(needed) < 2 and rng.random() < 0.5 else []
            rules.append((tuple(shuffled(rng, [chain[-1], *sides])), next(fresh)))
            chain, needed = [*chain, rules[-1][1]], needed + sides
        needed, spare = [chain[0], *needed], [next(fresh) for _ in range(5)]
        while len(rules) < size + 2:
            rules.append((tuple(rng.sample(chain + spare, rng.randint(1, 2))), next(fresh)))
        lacking = rng.choice(needed)
        owned = [needed, [trait for trait in needed if trait != lacking], rng.sample(needed, len(needed) // 2)]
        owned = [shuffled(rng, own + rng.sample(spare, 4 - len(own))) for own in owned]
        names, holds, is_denied = rng.sample(NAMES, _PEOPLE), rng.random() < 0.5, rng.random() < 0.5
        people = [_description(rng, name, own) for name, own in zip(names, owned, strict=True)]
        question = rng.choice(_QUESTIONS)[is_denied].format(who=names[not holds], trait=chain[-1])
        parts = shuffled(rng, people + [_rule(rng, *rule) for rule in rules])
        answer = "yes" if holds != is_denied else "no"
        return Example(prompt=" ".join([*parts, question]), completion=answer, difficulty=difficulty)

    def score(self, example: Mapping[str, Any], answer: str) -> bool:
        people, rules, (who, trait, is_denied) = _read(example)
        return answer.strip() == ("yes" if (trait in _closure(people[who], rules)) != is_denied else "no")

    def shortcut(self, example: Mapping[str, Any]) -> str:
        """As if no rule applied."""
        people, _, (who, trait, is_denied) = _read(example)
        return "yes" if (trait in people[who]) != is_denied else "no"

    def texts(self, size: int) -> Iterable[str | Mapping[str, Any]]:
        return [*super().texts(size), " ".join(NAMES)]

    def identity(self, example: Mapping[str, Any]) -> str:
        people, rules, _ = _read(example)
        return repr((sorted(map(sorted, people.values())), sorted((sorted(needs), gives) for needs, gives in rules)))


def _description(rng: random.Random, name: str, traits: Sequence[str]) -> str:
    pronoun, cuts = rng.choice(("he", "she")), sorted(rng.sample(range(1, len(traits)), rng.randint(1, 2)))
    sentences = []
    for start, end in zip([0, *cuts], [*cuts, len(traits)], strict=True):
        who = pronoun if start and rng.random() < _PRONOUN_SHARE else name
        templates = [each if who == name else each.replace("{aside}", "") for each in _DESCRIPTIONS]
        sentences.append(ornate(rng, templates, who=who, traits=_listed(traits[start:end])))
    return " ".join(sentences)


def _rule(rng: random.Random, premises: Sequence[str], conclusion: str) -> str:
    return ornate(rng, _RULES, premises=_listed(premises), conclusion=conclusion)


def _listed(traits: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(traits[:-1]), traits[-1]]))


def _closure(traits: Iterable[str], rules: Sequence[Rule]) -> set[str]:
    known = set(traits)
    while new := {conclusion for premises, conclusion in rules if known.issuperset(premises)} - known:
        known |= new
    return known


def _read(example: Mapping[str, Any]) -> tuple[dict[str, list[str]], list[Rule], tuple[str, str, bool]]:
    """Each person's stated traits, the rules, and who and what is asked about, and whether that is denied."""
    prompt = example["prompt"]
    *sentences, question = prompt.removesuffix(". Is that right?").split(". ")
    people, rules, who = dict[str, list[str]](), list[Rule](), ""
    for sentence in sentences:
        traits = _TRAIT.findall(sentence)
        if (named := _NAME.search(sentence)) or re.search(r"(?i)\bs?he\b", sentence):
            people.setdefault(who := named[0] if named else who, []).extend(traits)
        elif traits:
            conclusion = traits.pop(0 if _CONCLUSION_FIRST.search(sentence) else -1)
            rules.append((tuple(traits), conclusion))
    name, trait = _NAME.search(question), _TRAIT.search(question)
    if name is None or trait is None or name[0] not in people:
        raise ValueError(f"{prompt!r:.80} ends in no question about one of its people, such as 'Is Ala kind?'.")
    return people, rules, (name[0], trait[0], re.search(r"\bnot\b|n't|wrong", question) is not None)
