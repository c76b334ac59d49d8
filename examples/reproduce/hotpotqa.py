"""Score the sentences that a pointer search cites on HotpotQA, beside those that BM25 and an encoder's cosines pick.

python examples/reproduce/hotpotqa.py TEST_FILE MODEL
"""

import argparse
import json
import math
import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from datasets import Dataset
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForQuestionAnswering, AutoTokenizer

from search_transformer.evaluation import generate_answers
from search_transformer.facts import cut_facts, cut_words, word_key

ENCODER, READER = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-cased-distilled-squad"
PICKED, LONGEST_ANSWER = 5, 30
SATURATION, BY_LENGTH = 1.2, 0.75


@dataclass
class Problem:
    """`spans` are those of the sentences before the last line, which is the `question`."""

    row: dict[str, Any]
    question: str
    spans: list[tuple[int, int]]

    @classmethod
    def of(cls, row: dict[str, Any]) -> "Problem":
        text, _, question = row["prompt"].rpartition("\n")
        sentences = [list(parts) for _, parts in groupby(cut_facts(text), lambda fact: fact.sentence)]
        return cls(row, question, [(parts[0].start, parts[-1].end) for parts in sentences])

    @property
    def sentences(self) -> list[str]:
        return [self.row["prompt"][start:end] for start, end in self.spans]

    def recall(self, picked: list[int]) -> float:
        """A picked sentence counts for a supporting one if they share half of the shorter."""
        steps = [(start := self.row["prompt"].index(step), start + len(step)) for step in self.row["steps"]]
        spans = [self.spans[each] for each in picked]
        return fmean(any(2 * (min(b, d) - max(a, c)) >= min(b - a, d - c) for c, d in spans) for a, b in steps)


def best_first(scores: list[float]) -> list[int]:
    return sorted(range(len(scores)), key=lambda each: -scores[each])


def by_bm25(problem: Problem) -> list[int]:
    asked, *counts = (Counter(map(word_key, cut_words(text)[0])) for text in (problem.question, *problem.sentences))
    having, usual = Counter(word for each in counts for word in each), fmean(each.total() for each in counts)

    def gain(word: str, own: Counter[str]) -> float:
        rarity = math.log1p((len(counts) - having[word] + 0.5) / (having[word] + 0.5))
        return rarity * own[word] / (own[word] + SATURATION * (1 + BY_LENGTH * (own.total() / usual - 1)))

    return best_first([sum(gain(word, own) for word in asked) for own in counts])


def by_cosine(problem: Problem, encoder: Any, tokenizer: Any) -> list[int]:
    """A sentence's vector is the mean of its tokens', as this encoder was trained."""
    texts = [problem.question, *problem.sentences]
    order, vectors = torch.tensor(list(map(len, texts))).argsort(), []
    for some in order.split(8):
        inputs = tokenizer([texts[each] for each in some], padding=True, truncation=True, return_tensors="pt")
        vectors.append((encoder(**inputs).last_hidden_state.float() * inputs.attention_mask[..., None]).sum(dim=1))
    directions = F.normalize(torch.cat(vectors)[order.argsort()], dim=1)
    return best_first((directions[1:] @ directions[0]).tolist())


def by_search(problem: Problem, model: Any, tokenizer: Any) -> tuple[str, list[int], list[int]]:
    """Its answer, the sentences that it cites, and those followed by the others that it read, the loudest first."""
    (answer,) = generate_answers(model, tokenizer, [problem.row], explain=True)
    inputs = tokenizer(problem.row["prompt"], return_tensors="pt")
    found, read = model.search(**inputs), model.model.searcher.read_prompt(inputs.input_ids[0].tolist())
    loudest = found.facts[0, found.path_log_probs[0, 1:].argsort(descending=True, stable=True) + 1].tolist()
    # The model's text may differ from the prompt in its spaces.
    places = [place for place, character in enumerate(problem.row["prompt"]) if not character.isspace()]

    def sentences(facts: list[int]) -> list[int]:
        starts = (places[len("".join(read.text[: read.facts[fact, 2]].split()))] for fact in facts)
        each = (number for start in starts for number, span in enumerate(problem.spans) if span[0] <= start < span[1])
        return list(dict.fromkeys(each))

    return answer.text, sentences([*answer.cited_facts]), sentences([*answer.cited_facts, *loudest])


def read_answer(problem: Problem, picked: list[int], reader: Any, tokenizer: Any) -> str:
    """The likeliest span of the `picked` sentences, which the reader gets in the prompt's order."""
    if not picked:
        return ""
    text = " ".join(problem.sentences[each] for each in sorted(picked))
    inputs = tokenizer(problem.question, text, truncation=True, return_offsets_mapping=True, return_tensors="pt")
    output = reader(inputs.input_ids)
    inside = torch.tensor([each == 1 for each in inputs.sequence_ids()])
    allowed = (inside[:, None] & inside).triu().tril(LONGEST_ANSWER - 1)
    scores = (output.start_logits.float().T + output.end_logits.float()).masked_fill(~allowed, -math.inf)
    first, last = divmod(int(scores.argmax()), len(scores))
    return text[inputs.offset_mapping[0, first, 0] : inputs.offset_mapping[0, last, 1]]


def word_f1(answer: str, right: str) -> float:
    """Over the words, without case, punctuation and articles, as HotpotQA is scored."""
    plain = (text.lower().translate(str.maketrans("", "", string.punctuation)) for text in (answer, right))
    given, wanted = (Counter(re.sub(r"\b(a|an|the)\b", " ", text).split()) for text in plain)
    return 2 * (given & wanted).total() / max(given.total() + wanted.total(), 1)


def load(auto: Any, name: str, **options: Any) -> tuple[Any, Any]:
    return auto.from_pretrained(name, **options), AutoTokenizer.from_pretrained(name)


@torch.no_grad()
def score(problems: list[Problem], search: Any, encoder: Any, reader: Any) -> Iterator[tuple[str, Any]]:
    picks, own = defaultdict(list), []
    for problem in problems:
        picks["BM25"].append(by_bm25(problem))
        picks["cosine"].append(by_cosine(problem, *encoder))
        answer, cited, filled = by_search(problem, *search)
        own.append(word_f1(answer, problem.row["completion"]))
        picks["cited"].append(cited)
        picks["filled up"].append(filled)
    yield "own F1", fmean(own)
    for name, rankings in picks.items():
        pairs = [(problem, ranking[:PICKED]) for problem, ranking in zip(problems, rankings, strict=True)]
        recall = fmean(each.recall(picked) for each, picked in pairs if each.row["steps_are"] == "sentence")
        f1 = fmean(word_f1(read_answer(each, picked, *reader), each.row["completion"]) for each, picked in pairs)
        yield name, {"sentences": fmean(len(picked) for _, picked in pairs), "recall": recall, "reader's F1": f1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("test_file")
    parser.add_argument("model")
    parser.add_argument("--dtype", default="float32", help="Of the cosines' encoder and of the reader.")
    args = parser.parse_args()
    search = load(AutoModelForCausalLM, args.model)
    encoder = load(AutoModel, ENCODER, dtype=args.dtype)
    reader = load(AutoModelForQuestionAnswering, READER, dtype=args.dtype)
    print(json.dumps(dict(score(list(map(Problem.of, Dataset.from_json(args.test_file))), search, encoder, reader))))


if __name__ == "__main__":
    main()
