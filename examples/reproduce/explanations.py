"""Score a pointer search's explanations against a file's `steps`, and by deleting the sentences that they cite.

python examples/reproduce/explanations.py MODEL TEST_FILE
"""

import argparse
import json
import random
import re
from pathlib import Path
from statistics import fmean
from typing import Any

from transformers import AutoModelForCausalLM, AutoTokenizer

from search_transformer.evaluation import generate_answers


def score(model: Any, tokenizer: Any, rows: list[dict[str, Any]]) -> dict[str, float]:
    """Percentages of the rows that the model answers rightly. A row's last sentence is its question."""
    answers = generate_answers(model, tokenizer, rows, explain=True)
    right = [(row, set(a.explanation)) for row, a in zip(rows, answers, strict=True) if a.text == row["completion"]]
    rng, deleted = random.Random(0), {"cited": [], "others": []}
    for row, cited in right:
        *facts, question = re.split(r"(?<=\.) ", row["prompt"])
        others = sorted(set(facts) - cited)
        for name, gone in {"cited": cited, "others": rng.sample(others, min(len(cited), len(others)))}.items():
            deleted[name].append({**row, "prompt": " ".join([*(fact for fact in facts if fact not in gone), question])})

    def accuracy(changed: list[dict[str, Any]]) -> float:
        answers = generate_answers(model, tokenizer, changed)
        return fmean(answer.text == row["completion"] for row, answer in zip(changed, answers, strict=True))

    shares = {
        "same as the steps": fmean(cited == set(row["steps"]) for row, cited in right),
        "steps that are cited": fmean(len(cited & set(row["steps"])) / len(set(row["steps"])) for row, cited in right),
        **{f"right without the {name}": accuracy(changed) for name, changed in deleted.items()},
    }
    return {name: round(100 * share, 1) for name, share in shares.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("test_file", type=Path, help="JSON Lines with `prompt`, `completion` and `steps`.")
    args = parser.parse_args()
    rows = [json.loads(line) for line in args.test_file.read_text(encoding="utf-8").splitlines()]
    model, tokenizer = AutoModelForCausalLM.from_pretrained(args.model), AutoTokenizer.from_pretrained(args.model)
    print(json.dumps(score(model, tokenizer, rows)))


if __name__ == "__main__":
    main()
