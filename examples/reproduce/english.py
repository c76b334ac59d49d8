"""Puzzles in everyday English, for the shipped model: what something is, where one can get to, and who has what."""

import random
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

# fmt: off
PEOPLE = re.split(r"\s+", """Aaron Ada Amir Anna Ben Bianca Carlos Chloe Dan Diana Eli Emma Farah Felix Grace Gus Hana
    Henry Ines Ivan Jack Julia Kate Kofi Lena Liam Maya Mike Nina Noah Olga Omar Paul Priya Quinn Rosa Ravi Sam Sofia
    Tara Tom Uma Vera Victor Wendy Will Xena Yara Yusuf Zoe""")
TOWNS = re.split(r"\s+", """Ashby Athens Bath Bergen Boston Cairo Cork Delhi Denver Dover Essen Exeter Geneva Ghent
    Hanoi Hull Kyoto Lagos Leeds Lima Lyon Madrid Milan Nantes Naples Odense Oslo Oxford Perth Porto Quito Riga Rome
    Salem Seoul Split Turin Tunis Utrecht Vienna Wells York Zagreb Zurich""")
KINDS = re.split(r"\s+", """animal artist athlete baker beetle bird builder carnivore cat citizen climber cook creature
    dancer doctor driver eagle elf engineer farmer fish flower frog gardener giant goblin herbivore hunter insect judge
    knight lawyer lizard machine mammal monster musician nurse oak owl painter pet pilot pirate plant poet predator
    reader reptile robot runner sailor scientist singer snake soldier student swimmer teacher thief tree troll vehicle
    voter whale wizard worker writer""")
THINGS = re.split(r"\s+", """apple bag ball basket book bottle brush camera candle card coin cup envelope flag glove
    guitar hammer hat jacket key kite knife lamp laptop letter map mirror notebook orange parcel pen phone photo pillow
    radio ring rope scarf spoon ticket torch towel umbrella wallet watch""")
ROOMS = re.split(r"\s+", """attic bank barn bathroom beach bedroom cafe cellar church cinema garage garden gym hall
    harbour hospital hotel kitchen library market museum office park school shed shop station studio theatre yard""")
# fmt: on

# In each fact of two, 0 leads to 1. An @ stands for "a" or "an".
_IS_A = (
    *("{0} is @{1}", "{0} is @{1}", "{0} happens to be @{1}", "{0} is known to be @{1}", "we know that {0} is @{1}"),
    "{0} is also @{1}",
)
_RULES = (
    *("every {0} is @{1}", "every {0} is @{1}", "each {0} is @{1}", "any {0} is @{1}", "@{0} is always @{1}"),
    *("every {0} is also @{1}", "@{0} is @{1}", "@{0} is a kind of {1}", "@{0} is a type of {1}", "@{0} must be @{1}"),
    *("if something is @{0}, then it is @{1}", "if someone is @{0}, they are @{1}", "anyone who is @{0} is @{1}"),
    *("being @{0} makes you @{1}", "something is @{1} if it is @{0}", "one kind of {1} is the {0}"),
)
_WHAT = (
    *("is {start} @{first} or @{second}?", "is {start} @{first} or @{second}?", "is {start} @{first} or {second}?"),
    *("which is {start}, @{first} or @{second}?", "what is {start}, @{first} or @{second}?"),
    *("must {start} be @{first} or @{second}?", "does that make {start} @{first} or @{second}?"),
)
_WAYS = ("road", "train", "bus", "flight", "ferry", "path", "boat", "bridge")
_ROUTES = (
    *("there is a {way} from {0} to {1}", "a {way} goes from {0} to {1}", "a {way} runs from {0} to {1}"),
    *("the {way} from {0} goes to {1}", "the {way} from {0} leads to {1}", "a {way} leads from {0} to {1}"),
    *("there is a {way} to {1} from {0}", "{0} has a {way} to {1}", "{0} leads to {1}", "{1} can be reached from {0}"),
    *("you can {go} from {0} to {1}", "from {0} you can {go} to {1}", "you can {go} to {1} from {0}"),
    *("from {0}, a {way} takes you to {1}", "one can {go} from {0} to {1}"),
)
_GO = ("get", "go", "fly", "drive", "walk", "travel", "sail")
_WHERE_TO = (
    *("from {start}, can you {go} to {first} or {second}?", "can I {go} from {start} to {first} or to {second}?"),
    *(
        "starting in {start}, can I reach {first} or {second}?",
        "which can be reached from {start}, {first} or {second}?",
    ),
    *("if I start at {start}, can I {go} to {first} or {second}?", "can you reach {first} or {second} from {start}?"),
    *("which can you {go} to from {start}, {first} or {second}?", "from {start}, can I reach {first} or {second}?"),
)
_TAKES = (
    *("{0} has the {thing}", "{0} picked up the {thing}", "{0} took the {thing}", "{0} found the {thing}"),
    *("{0} bought @{thing}", "{0} has @{thing}", "{0} is holding the {thing}", "{0} had the {thing}"),
    *("{0} picks up the {thing}", "{0} takes the {thing}", "the {thing} is with {0}", "{0} found @{thing}"),
)
_GIVES = (
    *("{0} gave the {thing} to {1}", "{0} gave {1} the {thing}", "{0} handed the {thing} to {1}"),
    *("{0} passed the {thing} to {1}", "{0} lent the {thing} to {1}", "{0} sold the {thing} to {1}"),
    *("{0} gives the {thing} to {1}", "{0} hands {1} the {thing}", "{0} passes the {thing} to {1}"),
    *("{1} took the {thing} from {0}", "{1} got the {thing} from {0}", "{1} borrowed the {thing} from {0}"),
    *("{1} takes the {thing} from {0}", "{1} stole the {thing} from {0}"),
)
_MOVES = (
    *("{0} went to the {room}", "{0} walked to the {room}", "{0} is in the {room}", "{0} moved to the {room}"),
    *("{0} goes to the {room}", "{0} ran into the {room}", "{0} went back to the {room}", "{0} is at the {room}"),
    *("{0} left for the {room}", "{0} walks into the {room}", "{0} drove to the {room}"),
)
_WHO_HAS = ("who has the {thing}{now}?", "who is holding the {thing}{now}?", "who ends up with the {thing}?")
_WHERE_IS = ("where is {what}{now}?", "where is {what}{now}?", "where does {what} end up?", "where can I find {what}?")
_LATER = ("then ", "later ", "later, ", "after that, ", "next, ", "after lunch, ", "in the evening ")
_ASIDES = (
    *(
        "it was raining",
        "the weather is fine today",
        "here is a puzzle",
        "nobody else was around",
        "it is getting late",
    ),
    *("think about this", "that is all we know", "it was a long day", "these are the facts"),
)
_LEAD_INS = ("so ", "so, ", "now, ", "tell me: ", "question: ", "given all this, ")
_REMARKS = (
    *("can you explain why?", "can you tell me?", "do you know?", "what do you think?", "is that clear?", "thanks."),
    *("please explain.", "answer in one word.", "think about it.", "give me the answer.", "I am not sure.", "why?"),
)
MOST_HOPS = 5

Puzzle = tuple[list[str], str, str]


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


def deduction(rng: random.Random, hops: int) -> Puzzle:
    edges, count, decoy = _network(rng, hops)
    names = rng.sample(KINDS, count)
    # The second network starts with a person too, or else with one more kind.
    people = [0, hops + 1][: rng.choice([1, 2, 2])]
    for vertex, person in zip(people, rng.sample(PEOPLE, 2), strict=False):
        names[vertex] = person
    facts = [rng.choice(_IS_A if tail in people else _RULES).format(names[tail], names[head]) for tail, head in edges]
    first, second = rng.sample([names[hops], names[decoy]], 2)
    return facts, rng.choice(_WHAT).format(start=names[0], first=first, second=second), names[hops]


def route(rng: random.Random, hops: int) -> Puzzle:
    edges, count, decoy = _network(rng, hops)
    names = rng.sample(TOWNS, count)
    facts = [
        rng.choice(_ROUTES).format(names[tail], names[head], way=rng.choice(_WAYS), go=rng.choice(_GO))
        for tail, head in edges
    ]
    first, second = rng.sample([names[hops], names[decoy]], 2)
    return (
        facts,
        rng.choice(_WHERE_TO).format(start=names[0], first=first, second=second, go=rng.choice(_GO)),
        names[hops],
    )


def belongings(rng: random.Random, hops: int) -> Puzzle:
    """A story in the order of time. `hops` sets its length."""
    people, things = rng.sample(PEOPLE, rng.randint(2, 5)), rng.sample(THINGS, rng.randint(1, 3))
    holders, rooms, facts, moving = dict[str, str](), dict[str, str](), list[str](), rng.choice([0, 0.4, 0.6])
    while len(facts) <= 2 * hops or not holders:
        person, thing = rng.choice(people), rng.choice(things)
        later = rng.choice(_LATER) if facts and rng.random() < 0.25 else ""
        if rng.random() < moving:
            rooms[person] = rng.choice(ROOMS)
            facts.append(later + rng.choice(_MOVES).format(person, room=rooms[person]))
        elif holders.get(thing) != person:
            fact = rng.choice(_GIVES if thing in holders else _TAKES)
            facts.append(later + fact.format(holders.get(thing, person), person, thing=thing))
            holders[thing] = person
    now, thing = rng.choice(["", "", " now", " at the end"]), rng.choice(list(holders))
    if holders[thing] in rooms and rng.random() < 0.8:
        what = f"the {thing}" if rng.random() < 0.75 else holders[thing]
        return facts, rng.choice(_WHERE_IS).format(what=what, now=now), rooms[holders[thing]]
    return facts, rng.choice(_WHO_HAS).format(thing=thing, now=now), holders[thing]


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
    hops = rng.randint(1, MOST_HOPS)
    facts, question, answer = MAKERS[kind](rng, hops)
    sentences: list[str] = []
    for fact in facts:
        if sentences and rng.random() < 0.08:
            sentences[-1] += rng.choice([", and ", " and "]) + fact
        else:
            sentences.append(fact)
    if rng.random() < 0.2:
        sentences.insert(rng.randint(0, len(sentences)), rng.choice(_ASIDES))
    sentences = [f"{_written(sentence)}." for sentence in sentences]
    question = _written(rng.choice(_LEAD_INS) + question if rng.random() < 0.15 else question)
    question = question.removesuffix("?") if (is_bare := rng.random() < 0.05) else question
    question += f" {_written(rng.choice(_REMARKS))}" if not is_bare and rng.random() < 0.15 else ""
    sentences.insert(0 if not is_bare and rng.random() < 0.1 else len(sentences), question)
    return {"prompt": " ".join(sentences), "completion": answer, "difficulty": hops}


def english_rows(split: str, count: int, *kinds: str) -> Iterator[dict[str, Any]]:
    """The `kinds` take turns, by default all three. A prompt's checksum keeps it to one split."""
    rng, kinds = random.Random(split), kinds or tuple(MAKERS)
    for index in range(count):
        row = _row(rng, kinds[index % len(kinds)])
        while {0: "test", 1: "validation"}.get(zlib.crc32(row["prompt"].encode()) % 16, "train") != split:
            row = _row(rng, kinds[index % len(kinds)])
        yield row
