"""Compare ways to tell whether a prompt is like those that a pointer search on a backbone was trained on.

    python examples/reproduce/gates.py MODEL TRAIN_FILE FILE [FILE ...]

For each file, it prints the search's mean say in percent. A gate may learn from the training rows and the backbone.
"""

import argparse
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM, AutoTokenizer

from search_transformer.batch import Inputs
from search_transformer.data import read_rows
from search_transformer.evaluation.tables import markdown_table, percent
from search_transformer.search.pointer.backbone import summarise

TRAINING_ROWS, SCORED_ROWS, SAMPLES, SAMPLE_TOKENS = 300, 100, 100, 96


@torch.no_grad()
def read(model: Any, backbone: Any, ids: torch.Tensor) -> torch.Tensor:
    """The rule's say, the share of the first token that the OT keeps for itself, and the backbone's mean state."""
    answering = model.model._run(Inputs(ids), {}, None, None, None, None, False, None)[1]
    left = answering.writing.predict(model._head, torch.zeros(1, 1)).left[0]
    return torch.cat([answering.context.say, 1 - left, mean_state(backbone, ids)[0]])


@torch.no_grad()
def mean_state(backbone: Any, ids: torch.Tensor) -> torch.Tensor:
    return summarise(backbone.base_model(ids).last_hidden_state).mean(dim=1)


def by_distance(own: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    """Open up to twice the largest Mahalanobis distance among training rows that the fit has not seen."""
    fitted, others = own.tensor_split([2 * len(own) // 3])
    spread = fitted.T.cov()
    inverse = (spread + 0.1 * spread.diag().mean() * torch.eye(len(spread))).inverse()

    def distance(states: torch.Tensor) -> torch.Tensor:
        apart = states - fitted.mean(dim=0)
        return (apart @ inverse * apart).sum(dim=1).sqrt()

    return lambda states: (distance(states) < 2 * distance(others).max()).float()


def by_classifier(own: torch.Tensor, foreign: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    """Logistic regression, with the text that the backbone writes by itself as the other class."""
    layer, states = torch.nn.Linear(own.shape[1], 1), torch.cat([own, foreign])
    optimizer, labels = torch.optim.Adam(layer.parameters(), 0.01), (torch.arange(len(states)) < len(own)).float()
    for _ in range(1000):
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(layer(states)[:, 0], labels).backward()
        optimizer.step()
    return lambda states: layer(states).detach().sigmoid()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("train_file")
    parser.add_argument("files", nargs="+", type=Path)
    args = parser.parse_args()
    model, tokenizer = (auto.from_pretrained(args.model) for auto in (AutoModelForCausalLM, AutoTokenizer))
    backbone = AutoModelForCausalLM.from_pretrained(model.config.backbone_name)

    def prompts(file: Any, count: int) -> list[torch.Tensor]:
        rows = random.Random(0).sample(read_rows(file), count)
        return [tokenizer(row["prompt"], return_tensors="pt").input_ids for row in rows]

    torch.manual_seed(0)
    own = torch.cat([mean_state(backbone, ids) for ids in prompts(args.train_file, TRAINING_ROWS)])
    start = torch.full((SAMPLES, 1), backbone.config.bos_token_id)
    written = backbone.generate(start, do_sample=True, min_new_tokens=SAMPLE_TOKENS, max_new_tokens=SAMPLE_TOKENS)
    gates, rows = (by_distance(own), by_classifier(own, mean_state(backbone, written[:, 1:]))), []
    for file in args.files:
        results = torch.stack([read(model, backbone, ids) for ids in prompts(file, SCORED_ROWS)])
        says = [*results[:, :2].T, *(gate(results[:, 2:]) for gate in gates)]
        rows.append([f"{file.parent.name}/{file.name}", *(percent(float(each.mean())) for each in says)])
    print(markdown_table(["prompts", "the rule", "the OT", "distance", "classifier"], rows))


if __name__ == "__main__":
    main()
