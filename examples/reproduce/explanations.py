"""Score a pointer search's confidence and its explanations, by asking again with facts deleted.

python examples/reproduce/explanations.py MODEL TEST_FILE [--facts_file TABLE] [--unrelated_file QUESTIONS]
"""

import argparse
import json
import random
from collections.abc import Iterable
from statistics import fmean
from typing import Any

from transformers import AutoModelForCausalLM, AutoTokenizer

from search_transformer.data import read_rows
from search_transformer.evaluation import Answer, generate_answers
from search_transformer.evaluation.answers import answer_prompts
from search_transformer.evaluation.confidence import SURE_ENOUGH
from search_transformer.evaluation.deletions import without_facts
from search_transformer.evaluation.metrics import calibration_error, mark
from search_transformer.evaluation.prompts import store_prompts
from search_transformer.tasks import get_task
from search_transformer.tokenization import TextCodec


def is_sure(answer: Answer) -> bool:
    return answer.confidence >= SURE_ENOUGH


def is_same(first: Answer, second: Answer) -> bool:
    return {*(first.answers or [first.text])} == {*(second.answers or [second.text])}


def share(values: Iterable[bool]) -> float | None:
    values = list(values)
    return round(100 * fmean(values), 1) if values else None


def score(model: Any, tokenizer: Any, rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Percentages. From "found nothing" on they are of the right answers, and after it of those that cite a fact."""
    codec, searcher = TextCodec(tokenizer), model.model.searcher
    corpus = searcher.shared() and searcher.shared().corpus

    def ask(prompts: list[Any], **options: Any) -> list[Answer]:
        return list(answer_prompts(model, codec, prompts, range(len(prompts)), **options))

    def from_cited(prompt: dict[str, Any], answer: Answer) -> list[Answer]:
        """From all of them, and then from all but each one."""
        if corpus is None:
            gone = [(), *([fact] for fact in answer.cited_facts)]
            return ask([without_facts(searcher, prompt, [*answer.other_facts, *each]) for each in gone])
        own = len(searcher.read_prompt(prompt["ids"]).facts)
        model.load_facts([corpus.text(fact - own).split(" | ") for fact in answer.cited_facts], progress=False)
        gone = [(), *([own + fact] for fact in range(len(answer.cited_facts)))]
        return ask([without_facts(searcher, prompt, each) for each in gone])

    prompts = list(store_prompts(model, codec, rows, None))
    answers = ask(prompts, explain=True)
    correct = mark(rows, [answer.text for answer in answers], None)
    right = [(prompt, answer) for prompt, answer, is_right in zip(prompts, answers, correct, strict=True) if is_right]
    citing = [(prompt, answer) for prompt, answer in right if not answer.found_nothing]
    without = ask([without_facts(searcher, prompt, answer.cited_facts) for prompt, answer in citing])
    alone = [from_cited(prompt, answer) if answer.cited_facts else [Answer("")] for prompt, answer in citing]
    searcher.use_facts(corpus)
    again = [(answer, *each) for (_, answer), *each in zip(citing, without, alone, strict=True)]
    return {
        "right": share(correct),
        "sure": share(map(is_sure, answers)),
        "calibration error": round(calibration_error([answer.confidence for answer in answers], correct), 3),
        "found nothing": share(answer.found_nothing for _, answer in right),
        "unsure without the cited": share(not is_sure(each) for each in without),
        "enough": share(is_same(answer, cited[0]) for answer, _, cited in again),
        "needed": share(not (is_same(answer, each) and is_sure(each)) for answer, each, _ in again),
        "none needless": share(
            not any(is_same(answer, each) and is_sure(each) for each in cited[1:]) for answer, _, cited in again
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("test_file", help="Rows with answers, or the name of a task.")
    parser.add_argument("--facts_file", help="A table with no header.")
    parser.add_argument("--unrelated_file", help="Questions on another subject.")
    parser.add_argument("--rows", type=int, default=500, help="A larger file is sampled.")
    args = parser.parse_args()

    def sample(file: str) -> list[Any]:
        rows = read_rows(file) if "." in file else get_task(file).held_out("test", args.rows)
        return random.Random(0).sample(rows, min(len(rows), args.rows))

    model, tokenizer = AutoModelForCausalLM.from_pretrained(args.model), AutoTokenizer.from_pretrained(args.model)
    if args.facts_file:
        model.load_facts(args.facts_file, tokenizer)
    scores = score(model, tokenizer, sample(args.test_file))
    if args.unrelated_file:
        unrelated = generate_answers(model, tokenizer, sample(args.unrelated_file))
        scores["sure of unrelated"] = share(map(is_sure, unrelated))
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
