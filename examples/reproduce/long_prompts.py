"""Accuracy and time against the prompt's length, for models that were trained on short prompts alone.

    python examples/reproduce/long_prompts.py facts examples/checkpoints/prosqa path/to/prosqa/test.jsonl
    python examples/reproduce/long_prompts.py prose runs/default/qa2 path/to/babi/qa2/test.jsonl

Each problem's sentences keep their order, and other sentences are put between them. `facts` are those of other ProsQA
problems, with made-up names. `known` are facts about the ProsQA names that the problem does not use. `prose` is from
Python's language reference.
"""

import argparse
import json
import random
import re
import time
from collections.abc import Iterator
from itertools import count, cycle
from pathlib import Path
from pydoc_data.topics import topics
from statistics import fmean, median
from typing import Any

from transformers import AutoModelForCausalLM, AutoTokenizer

from search_transformer.data import read_rows
from search_transformer.evaluation import generate_answers
from search_transformer.tasks import get_task

_SENTENCE_END, _NAME = re.compile(r"(?<=\.) "), re.compile(r"\b(?!Every|Is)[A-Z]\w+|\w+pus")
_SYLLABLES = [onset + vowel for onset in "bdfgklmnprstvz" for vowel in "aeiou"]
# How much is added: facts, or tokens of prose.
AMOUNTS = {"facts": [0, 4000], "known": [4000], "prose": [0, 1000, 100_000]}


def other_facts(rng: random.Random, prompt: str) -> Iterator[str]:
    """Each problem that they come from has names of its own."""
    numbers = count(len(_SYLLABLES))
    while True:
        other, names = get_task("prosqa").sample(rng, 3, 5).prompt, {}
        for name in dict.fromkeys(_NAME.findall(other)):
            number, stem = next(numbers), ""
            while number:
                number, digit = divmod(number, len(_SYLLABLES))
                stem += _SYLLABLES[digit]
            names[name] = f"{stem.title()}n" if name.istitle() else f"{stem}mpus"
        yield from _SENTENCE_END.split(_NAME.sub(lambda old, names=names: names[old[0]], other))[:-1]


def known_facts(rng: random.Random, prompt: str) -> Iterator[str]:
    used = set(_NAME.findall(prompt))
    while True:
        facts = _SENTENCE_END.split(get_task("prosqa").sample(rng, 3, 8).prompt)[:-1]
        yield from (fact for fact in facts if not used & set(_NAME.findall(fact)))


def prose(rng: random.Random, prompt: str) -> Iterator[str]:
    text = " ".join(" ".join(topics.values()).split())
    sentences = [each for each in _SENTENCE_END.split(text) if re.fullmatch(r"[A-Z][\w ,;:()\"'-]{20,300}\.", each)]
    start = rng.randrange(len(sentences))
    return cycle(sentences[start:] + sentences[:start])


def lengthened(prompt: str, kind: str, amount: int, tokenizer: Any, rng: random.Random) -> str:
    source, added = {"facts": other_facts, "known": known_facts, "prose": prose}[kind](rng, prompt), []
    while amount > 0:
        added.append(next(source))
        amount -= len(tokenizer.encode(f" {added[-1]}", add_special_tokens=False)) if kind == "prose" else 1
    *facts, question = _SENTENCE_END.split(prompt)
    slots = set(rng.sample(range(len(facts) + len(added)), len(facts)))
    own, others = iter(facts), iter(added)
    return " ".join([*(next(own if slot in slots else others) for slot in range(len(facts) + len(added))), question])


def score(model: Any, tokenizer: Any, rows: list[Any], kind: str, amount: int) -> dict[str, float]:
    rng, results = random.Random(0), []
    for row in rows:
        prompt = lengthened(row["prompt"], kind, amount, tokenizer, rng)
        start = time.process_time()
        (answer,) = generate_answers(model, tokenizer, [{"prompt": prompt}], max_new_tokens=16)
        seconds, tokens = time.process_time() - start, len(tokenizer.encode(prompt, verbose=False))
        results.append((tokens, answer.text == row["completion"], answer.num_nodes, seconds))
    tokens, right, nodes, seconds = zip(*results, strict=True)
    return {
        "problems": len(rows),
        "tokens": round(fmean(tokens)),
        "accuracy": round(100 * fmean(right), 1),
        "nodes": round(fmean(nodes)),
        "seconds": round(median(seconds), 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=AMOUNTS)
    parser.add_argument("model")
    parser.add_argument("file", type=Path)
    parser.add_argument("--amounts", type=int, nargs="+", help="Facts to add, or tokens of prose.")
    parser.add_argument("--num_examples", type=int, default=200, help="Spread evenly over the file.")
    args = parser.parse_args()

    model, tokenizer = (auto.from_pretrained(args.model) for auto in (AutoModelForCausalLM, AutoTokenizer))
    rows = read_rows(args.file)
    rows, amounts = (
        rows[:: max(len(rows) // args.num_examples, 1)][: args.num_examples],
        args.amounts or AMOUNTS[args.kind],
    )
    print(json.dumps([{"added": amount, **score(model, tokenizer, rows, args.kind, amount)} for amount in amounts]))


if __name__ == "__main__":
    main()
