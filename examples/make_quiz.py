"""Write quiz.csv, the tutorial's stand-in for a spreadsheet of your own. A question needs one fact or two."""

import csv
import random

PEOPLE = ["Ann", "Bob", "Cy", "Di", "Ed", "Flo", "Gus", "Hal"]
ROOMS = ["attic", "cellar", "garden", "hall", "kitchen", "study"]
THINGS = ["apple", "book", "cup", "key", "lamp", "map"]


def question(rng):
    people, rooms, things = (rng.sample(names, 2) for names in (PEOPLE, ROOMS, THINGS))
    facts = [f"The {thing} is with {person}." for person, thing in zip(people, things, strict=True)]
    facts += [f"{person} is in the {room}." for person, room in zip(people, rooms, strict=True)]
    rng.shuffle(facts)
    answers = {
        f"Who has the {things[0]}?": people[0],
        f"Where is {people[0]}?": rooms[0],
        f"Where is the {things[0]}?": rooms[0],
    }
    asked = rng.choice(list(answers))
    return " ".join([*facts, asked]), answers[asked]


if __name__ == "__main__":
    rng = random.Random(0)
    with open("quiz.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("Question", "Answer"), *(question(rng) for _ in range(20_000))])
