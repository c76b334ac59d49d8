"""Fine-tune and score a stock language model with no search, as the baseline for one that was given a search.

    python examples/backbone_alone.py train --model_name_or_path M --train_file F --cpu_minutes 4 --output_dir D
    python examples/backbone_alone.py evaluate --model_name_or_path D --test_file F

An interrupted training resumes.
"""

import argparse
import json
import random
import time
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from tqdm.auto import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerBase, set_seed

from search_transformer import DataCollatorForSearch
from search_transformer.data import read_rows
from search_transformer.evaluation.metrics import wilson_interval
from search_transformer.tokenization import prepare_tokenizer

from .records import RESULTS_NAME, write_whole

BATCH_SIZE = 16
WARMUP_STEPS = 10
SAVE_STEPS = 25


def train_alone(
    name: str,
    tokenizer: PreTrainedTokenizerBase,
    rows: list[dict[str, Any]],
    seconds: float,
    learning_rate: float,
    folder: Path,
    batch_size: int = BATCH_SIZE,
) -> None:
    """With LoRA and the search's schedule, and as there with logits for the answer's positions alone."""
    set_seed(42)
    model = AutoModelForCausalLM.from_pretrained(name).eval()
    config = LoraConfig(target_modules="all-linear", fan_in_fan_out=model.config.model_type == "gpt2")
    adapted = get_peft_model(model, config)
    trained = {key: weight for key, weight in model.named_parameters() if weight.requires_grad}
    optimizer, collator = torch.optim.AdamW(trained.values()), DataCollatorForSearch(tokenizer)
    step, spent, checkpoint = 0, 0.0, folder / "checkpoint.pt"
    folder.mkdir(parents=True, exist_ok=True)
    if checkpoint.exists():
        step, spent, weights, optimizer_state, random_state = torch.load(checkpoint)
        model.load_state_dict(weights, strict=False)
        optimizer.load_state_dict(optimizer_state)
        random.setstate(random_state)

    while (left := 1 - spent / seconds) > 0:
        step, start = step + 1, time.process_time()
        optimizer.param_groups[0]["lr"] = learning_rate * min(1, step / WARMUP_STEPS, left / 0.6)
        batch = collator(random.choices(rows, k=batch_size))
        labels = batch.pop("labels")[:, 1:]
        states = model.base_model(**batch, use_cache=False).last_hidden_state[:, :-1]
        F.cross_entropy(model.lm_head(states[labels != -100]), labels[labels != -100]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        spent += time.process_time() - start
        if step % SAVE_STEPS == 0:
            torch.save((step, spent, trained, optimizer.state_dict(), random.getstate()), folder / "checkpoint.partial")
            (folder / "checkpoint.partial").replace(checkpoint)
    adapted.merge_and_unload().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    write_whole(folder / RESULTS_NAME, json.dumps({"train_cpu_seconds": spent, "train_steps": step}))


@torch.no_grad()
def count_correct(
    model: Any,
    tokenizer: PreTrainedTokenizerBase,
    rows: list[dict[str, Any]],
    swap_nodes: bool = False,
    progress: bool = False,
) -> int:
    correct = 0
    for start in tqdm(range(0, len(rows), 50), disable=not progress):
        batch = rows[start : start + 50]
        inputs = tokenizer([row["prompt"] for row in batch], padding=True, padding_side="left", return_tensors="pt")
        if swap_nodes:
            inputs["search_output"] = model.search(**{name: values.roll(1, dims=0) for name, values in inputs.items()})
        output = model.generate(**inputs, max_new_tokens=24, pad_token_id=tokenizer.pad_token_id)
        answers = tokenizer.decode(output[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
        correct += sum(answer.strip() == row["completion"] for answer, row in zip(answers, batch, strict=True))
    return correct


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    train, evaluate = commands.add_parser("train"), commands.add_parser("evaluate")
    for command in (train, evaluate):
        command.add_argument("--model_name_or_path", required=True)
        command.add_argument("--disable_tqdm", choices=["true", "false"], default="false")
    train.add_argument("--train_file", required=True)
    train.add_argument("--output_dir", type=Path, required=True)
    train.add_argument("--cpu_minutes", type=float, required=True)
    train.add_argument("--learning_rate", type=float, default=2e-3)
    train.add_argument("--batch_size", type=int, default=BATCH_SIZE)
    evaluate.add_argument("--test_file", required=True)
    args = parser.parse_args()
    name = args.model_name_or_path
    tokenizer = AutoTokenizer.from_pretrained(name)
    prepare_tokenizer(tokenizer)

    if args.command == "train":
        rows = read_rows(args.train_file)
        train_alone(name, tokenizer, rows, 60 * args.cpu_minutes, args.learning_rate, args.output_dir, args.batch_size)
        return
    # Like lengths in a batch need less padding.
    rows = sorted(read_rows(args.test_file), key=lambda row: len(row["prompt"]))
    model = AutoModelForCausalLM.from_pretrained(name)
    correct = count_correct(model, tokenizer, rows, progress=args.disable_tqdm == "false")
    scores = {"accuracy": correct / len(rows), "interval": wilson_interval(correct, len(rows))}
    print(json.dumps({**scores, "num_nodes": 0, "num_parameters": model.num_parameters()}))
