"""Puzzles in everyday English, for the shipped model: what something is, where one can get to, and who has what."""

import random
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from search_transformer.tasks.graphs import Edge, distances

from . import english_wording as say

MOST_HOPS = 5
_CHOICE = re.compile(r"\(([^()]*)\)")

# The facts, the question and the answer.
Puzzle = tuple[list[str], str, str]


def _worded(rng: random.Random, wordings: str | Sequence[str], *names: str, **fields: str) -> str:
    text = wordings if isinstance(wordings, str) else rng.choice(wordings)
    while _CHOICE.search(text):
        text = _CHOICE.sub(lambda choice: rng.choice(choice[1].split("|")), text)
    return re.sub("#", lambda _: _made_up(rng), text).format(*names, **fields)


def _made_up(rng: random.Random) -> str:
    return "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(3))


def _names(rng: random.Random, count: int, names: list[str], before: str, after: str = "") -> list[str]:
    """Some have two words or three, some share a word with another, and some are words that the model cannot know."""
    found, longer, new = dict[str, None](), rng.choice([0, 0, 0.3, 0.7]), rng.choice([0, 0, 0.3, 1])

    def word(known: list[str]) -> str:
        made = _made_up(rng)
        return rng.choice(known) if rng.random() >= new else made.title() if known[0].istitle() else made

    while len(found) < count:
        words = [word(names)]
        while rng.random() < longer / len(words) ** 2 and len(words) < 3:
            if after and rng.random() < 0.5:
                words.append(word(after.split()))
            else:
                words.insert(0, word(before.split()))
        if len(words) == 2 and found and rng.random() < 0.25 and len(other := rng.choice([*found]).split()) == 2:
            place = rng.randrange(2)
            words[place] = other[place]
        found[" ".join(words)] = None
    return list(found)


def _called(rng: random.Random, count: int, names: list[str], common: list[str], *parts: str) -> list[str]:
    """`_names`, some or all of which may be `common` nouns, with their article."""
    share, nouns = rng.choice([0, 0, 0, 0.4, 1]), _names(rng, count, common, say.BEFORE_KINDS)
    pairs = zip(_names(rng, count, names, *parts), nouns, strict=True)
    return [f"the {noun}" if rng.random() < share else name for name, noun in pairs]


def _network(rng: random.Random, hops: int) -> tuple[list[tuple[int, int]], int, int]:
    """The edges, the number of vertices and the wrong candidate. Only `hops` can be reached from vertex 0.

    The candidate lies in a second network, of any shape, and one network may lead into a dead end of the other.
    """
    length = rng.choice([hops, hops, rng.randint(1, hops + 1)])
    own, other = list(range(hops + 1)), list(range(hops + 1, hops + length + 2))
    edges, decoy, count = [*pairwise(own), *pairwise(other)], other[-1], len(own) + len(other)
    for _ in range(rng.choice([0, 0, 1, 2, 3, 5])):
        side, rest = rng.sample([own, other], 2)
        old, kind = rng.choice(side), rng.random()
        if kind < 0.25:
            edges += [(old, count), (rng.choice(rest), count)]
        else:
            edges.append((old, count) if kind < 0.8 or old in (0, hops + 1) else (count, old))
            side.append(count)
        count += 1
    if rng.random() < 0.7:
        rng.shuffle(edges)
    return edges, count, decoy


def _with_denials(rng: random.Random, edges: list[Edge], hops: int, asked: list[int], count: int) -> list[Edge]:
    """Returns the denied ones: some of the `edges`, or new ones, which lead from the chain to one that is `asked`."""
    denied = []
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        if rng.random() < 0.5:
            denied.append(rng.choice([rng.choice(edges), (hops - 1, hops)]))
        elif (edge := (rng.choice([hops, rng.randint(0, hops), rng.randrange(count)]), rng.choice(asked))) not in edges:
            edges.insert(rng.randint(0, len(edges)), edge)
            denied.append(edge)
    return denied


def deduction(rng: random.Random, hops: int) -> Puzzle:
    wanted = rng.choice(["yes", "yes", "no", "no", "unknown", "unknown", "kind", "kind", "kind", "neither"])
    while True:
        edges, count, decoy = _network(rng, hops)
        count += (is_absent := rng.random() < 0.08)
        # The second network starts with a person too, or else with one more kind.
        people = [0, hops + 1][: rng.choice([0, 1, 1, 2, 2, 2, 2])]
        kinds = [vertex for vertex in range(1, count) if vertex not in people]
        asked = rng.sample([hops, count - 1 if is_absent else decoy], 2)
        if rng.random() < 0.2:
            asked[rng.randrange(2)] = rng.choice(kinds)
        denied = _with_denials(rng, edges, hops, asked, count)
        holding = [edge for edge in edges if edge not in denied]
        above = [distances(holding, vertex) for vertex in range(count)]
        # A denial holds both ways.
        apart = {*denied, *(edge[::-1] for edge in denied)}
        if asked[0] == asked[1] or any(one in each and two in each for each in above for one, two in apart):
            continue
        if wanted in ("kind", "neither"):
            right = [each for each in asked if each in above[0]]
            if len(right) == (wanted == "kind"):
                break
            continue
        is_denied = any((each, asked[0]) in apart for each in above[0])
        # One that is denied only by way of what it would imply is left out.
        is_refuted = any(one in above[0] and two in above[asked[0]] for one, two in apart)
        answer = "yes" if asked[0] in above[0] else "no" if is_denied else "unknown"
        if answer == wanted and is_denied == is_refuted:
            break

    names, share = _names(rng, count, say.KINDS, say.BEFORE_KINDS), rng.choice([0, 0, 0.3, 0.8])
    traits = {vertex for vertex in kinds if rng.random() < share}
    for vertex, trait in zip(traits, rng.sample(say.TRAITS, len(traits)), strict=True):
        names[vertex] = trait if rng.random() < 0.8 else _made_up(rng)
    for vertex, person in zip(people, _names(rng, 2, say.PEOPLE, say.BEFORE_PEOPLE, say.AFTER_PEOPLE), strict=False):
        names[vertex] = person
    with_article = [name if vertex in traits else f"@{name}" for vertex, name in enumerate(names)]

    def fact(edge: Edge) -> str:
        if edge[0] in people:
            return _worded(rng, say.IS_NOT if edge in denied else say.IS, names[edge[0]], a1=with_article[edge[1]])
        ends = edge[::-1] if edge in denied and rng.random() < 0.25 else edge
        noun = _worded(rng, "(thing|person|animal|creature)")
        nouns = [f"{names[each]} {noun}" if each in traits else names[each] for each in ends]
        fields = {"n0": nouns[0], "n1": nouns[1], "a0": with_article[ends[0]], "a1": with_article[ends[1]]}
        return _worded(rng, say.DENIED_RULES if edge in denied else say.RULES, **fields)

    fields = {
        "start": names[0] if people else _worded(rng, "(@|every ){}", names[0]),
        "afirst": with_article[asked[0]],
        "asecond": (names if rng.random() < 0.15 else with_article)[asked[1]],
    }
    question = _worded(rng, say.WHICH_KIND if wanted in ("kind", "neither") else say.IS_IT, **fields)
    return list(map(fact, edges)), question, names[right[0]] if wanted == "kind" else wanted


def route(rng: random.Random, hops: int) -> Puzzle:
    """The roads are one-way, and there are none but those that are named."""
    wanted = rng.choice(["yes", "yes", "no", "no", "town", "town", "town", "neither"])
    while True:
        edges, count, decoy = _network(rng, hops)
        count += (is_absent := rng.random() < 0.08)
        start, asked = 0, rng.sample([hops, count - 1 if is_absent else decoy], 2)
        denied = _with_denials(rng, edges, hops, asked, count)
        if rng.random() < 0.12:
            start, *asked = rng.sample(range(count), 3)
        reached = distances([edge for edge in edges if edge not in denied], start)
        right = [each for each in asked if each in reached]
        is_wanted = {"yes": asked[0] in right, "no": asked[0] not in right, "town": len(right) == 1}
        if is_wanted.get(wanted, not right) and all(tail != head for tail, head in edges):
            break
    names = _called(rng, count, say.TOWNS, say.ROOMS, say.BEFORE_TOWNS, say.AFTER_TOWNS)
    facts = [_worded(rng, say.DENIED_ROUTES if e in denied else say.ROUTES, names[e[0]], names[e[1]]) for e in edges]
    wordings, goal = say.CAN_IT, names[asked[0]]
    if wanted in ("town", "neither"):
        wordings, goal = (*wordings, *say.WHICH_TOWN), _worded(rng, "{} or (||||to ){}", goal, names[asked[1]])
    if rng.random() < 0.08:
        wordings = say.CAN_IT_FROM_HERE
        facts.insert(rng.choice([0, len(facts)]), _worded(rng, say.STARTS, names[start]))
    question = _worded(rng, wordings, start=names[start], goal=goal)
    return facts, question, names[right[0]] if wanted == "town" else wanted


def belongings(rng: random.Random, hops: int) -> Puzzle:
    """A story in the order of time. `hops` sets its length."""
    people = _called(rng, rng.randint(2, 5), say.PEOPLE, say.KINDS, say.BEFORE_PEOPLE, say.AFTER_PEOPLE)
    *things, absent = _names(rng, rng.randint(2, 4), say.THINGS, say.BEFORE_THINGS)
    places = [f"the {room}" for room in _names(rng, 4, say.ROOMS, say.BEFORE_ROOMS)]
    places += [*_names(rng, 1, say.TOWNS, say.BEFORE_TOWNS, say.AFTER_TOWNS), rng.choice(say.HOMES)][: rng.randrange(3)]
    moving, denying = rng.choice([0, 0.4, 0.6]), rng.choice([0, 0.3])
    holders, rooms, facts, length = dict[str, str](), dict[str, str](), list[str](), rng.randint(hops, 2 * hops + 1)
    while len(facts) < length or not holders:
        person, thing, room = map(rng.choice, (people, things, places))
        later, happens = _worded(rng, say.LATER) if facts and rng.random() < 0.25 else "", rng.random() >= denying
        if rng.random() < moving:
            if (old := rooms.get(person)) == room or (room in say.HOMES and not happens):
                continue
            wordings = say.GOES_HOME if room in say.HOMES else say.MOVES if happens else say.NO_MOVING
            if wordings is say.MOVES and holders.get(thing, person) == person and rng.random() < 0.3:
                wordings, holders[thing] = say.FETCHES, person
            elif wordings is say.MOVES and old not in (None, *say.HOMES) and rng.random() < 0.2:
                wordings = say.LEAVES
            facts.append(later + _worded(rng, wordings, person, room=room, thing=thing, old=str(old)))
            rooms |= {person: room} if happens else {}
        elif holders.get(thing) != person and (happens or thing in holders):
            wordings = say.TAKES if thing not in holders else say.GIVES if happens else say.NO_GIVING
            facts.append(later + _worded(rng, wordings, holders.get(thing, person), person, thing=thing))
            holders |= {thing: person} if happens else {}

    thing = absent if rng.random() < 0.04 else rng.choice(list(holders))
    holder, asks_whether = holders.get(thing), rng.random() < 0.35
    if rooms and rng.random() < (0.8 if holder in rooms else 0.3):
        who = holder if rng.random() < 0.7 else rng.choice(people)
        what, room = f"the {thing}" if who == holder else str(who), rooms.get(str(who))
        if not (asks_whether and room) or room in say.HOMES:
            return facts, _worded(rng, say.WHERE_IS, what=what), room or "unknown"
        asked = rng.choice([room, rng.choice([each for each in places[:4] if each != room])])
        return facts, _worded(rng, say.IS_IT_THERE, what=what, room=asked), "yes" if asked == room else "no"
    if not (asks_whether and holder):
        return facts, _worded(rng, say.WHO_HAS, what=thing), holder or "unknown"
    asked = rng.choice([holder, rng.choice([each for each in people if each != holder])])
    return facts, _worded(rng, say.HAS_HE, who=asked, what=thing), "yes" if asked == holder else "no"


MAKERS: dict[str, Callable[[random.Random, int], Puzzle]] = {
    "deduction": deduction,
    "routes": route,
    "belongings": belongings,
}


def _written(text: str) -> str:
    before, *rest = text.split("@")
    text = before + "".join(("an " if part[0] in "aeiou" else "a ") + part for part in rest)
    return text[0].upper() + text[1:]


def _row(rng: random.Random, kind: str) -> dict[str, Any]:
    def sometimes(chance: float, wordings: str | Sequence[str]) -> str:
        return _worded(rng, wordings) if rng.random() < chance else ""

    hops = rng.choice([1, 2, *range(1, MOST_HOPS + 1)])
    facts, question, answer = MAKERS[kind](rng, hops)
    sentences: list[str] = []
    for fact in facts:
        if sentences and rng.random() < 0.08:
            sentences[-1] += _worded(rng, "(, and| and|, but|;) ") + fact
        else:
            sentences.append(sometimes(0.05, say.OPENINGS) + fact + sometimes(0.05, say.CLOSINGS))
    if aside := sometimes(0.2, say.ASIDES):
        sentences.insert(rng.randint(0, len(sentences)), aside)
    sentences = [f"{_written(sentence)}." for sentence in sentences]
    question = _written(sometimes(0.15, say.LEAD_INS) + question)
    question = question.removesuffix("?") if (is_bare := rng.random() < 0.05) else question
    question += f" {_written(_worded(rng, say.REMARKS))}" if not is_bare and rng.random() < 0.1 else ""
    sentences.insert(0 if not is_bare and rng.random() < 0.1 else len(sentences), question)
    return {"prompt": " ".join(sentences), "completion": answer.removeprefix("the "), "difficulty": hops}


def english_rows(split: str, count: int, *kinds: str) -> Iterator[dict[str, Any]]:
    """The `kinds` take turns, by default all three. A prompt's checksum keeps it to one split."""
    rng, kinds = random.Random(split), kinds or tuple(MAKERS)
    for index in range(count):
        row = _row(rng, kinds[index % len(kinds)])
        while {0: "test", 1: "validation"}.get(zlib.crc32(row["prompt"].encode()) % 16, "train") != split:
            row = _row(rng, kinds[index % len(kinds)])
        yield row
