"""bAbI qa19: distilgpt2 with a search, beside distilgpt2 fine-tuned alone for the same CPU time.

    python examples/compare_with_backbone.py --data_dir path/to/babi/qa19

The search is first trained from scratch, where a step is cheap, and then joined to the backbone. Both stages count
towards its time. A stage that has finished is not repeated.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerBase

from search_transformer.data import read_rows
from search_transformer_cli import main as command

from . import records
from .backbone_alone import count_correct, train_alone
from .public_benchmarks import existing
from .records import RESULTS_NAME
from .runner import EXAMPLES

LEARNING_RATE_ALONE = 2e-3


def needs_training(folder: Path, flags: list[Any]) -> bool:
    records.check(folder / RESULTS_NAME, flags)
    return records.begin(folder / RESULTS_NAME, flags)


def train_stage(recipe: str, folder: Path, *more: Any) -> float:
    """Returns the stage's CPU seconds."""
    flags = ["--config", EXAMPLES / recipe, *more]
    if needs_training(folder, flags) and command(["train", *map(str, flags), "--output_dir", str(folder)]):
        raise SystemExit(1)
    return json.loads((folder / RESULTS_NAME).read_text())["train_cpu_seconds"]


def accuracy(
    model: Any, tokenizer: PreTrainedTokenizerBase, rows: list[dict[str, Any]], swap_nodes: bool = False
) -> float:
    return round(100 * count_correct(model, tokenizer, rows, swap_nodes) / len(rows), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_dir", type=Path, required=True, help="Holds train.jsonl.gz and test.jsonl.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/babi"))
    parser.add_argument("--backbone", default="distilbert/distilgpt2")
    parser.add_argument("--max_steps", type=int, help="Cut both stages short, to try the script out.")
    args = parser.parse_args()
    torch.set_num_threads(1)
    search, joined, alone = (args.output_dir / name for name in ("qa19", "qa19_distilgpt2", "qa19_distilgpt2_alone"))
    train_file, test_file = (existing(args.data_dir, name) for name in ("train.jsonl.gz", "test.jsonl"))
    flags = ["--train_file", train_file, "--validation_fraction", 0]
    flags += ["--max_steps", args.max_steps] if args.max_steps else []

    seconds = train_stage("babi_qa19.yaml", search, *flags)
    flags += ["--search_from", search, "--model_name_or_path", args.backbone]
    seconds += train_stage("distilgpt2_qa19.yaml", joined, *flags)
    tokenizer = AutoTokenizer.from_pretrained(joined, padding_side="left")
    recipe = ["--model_name_or_path", args.backbone, "--train_file", train_file, "--cpu_minutes", seconds / 60]
    if needs_training(alone, [*recipe, "--learning_rate", LEARNING_RATE_ALONE]):
        train_alone(args.backbone, tokenizer, read_rows(train_file), seconds, LEARNING_RATE_ALONE, alone)

    test = read_rows(test_file)
    model = AutoModelForCausalLM.from_pretrained(joined)
    scores = {
        "CPU minutes each": round(seconds / 60, 1),
        "with search": accuracy(model, tokenizer, test),
        "with swapped nodes": accuracy(model, tokenizer, test, swap_nodes=True),
        "backbone alone": accuracy(AutoModelForCausalLM.from_pretrained(alone), tokenizer, test),
    }
    print(json.dumps(scores))
