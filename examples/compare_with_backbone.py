"""bAbI qa19: distilgpt2 with a search, beside distilgpt2 fine-tuned alone for the same CPU time.

    python examples/compare_with_backbone.py --data_dir path/to/babi/qa19

The search is first trained from scratch, where a step is cheap, and then joined to the backbone. Both stages count
towards its time. A stage that has finished is not repeated.
"""

import argparse
import json
import random
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed

from search_transformer import DataCollatorForSearch
from search_transformer.data import read_rows
from search_transformer_cli import main as command

EXAMPLES = Path(__file__).parent
BATCH_SIZE = 16
WARMUP_STEPS = 10


def train_stage(recipe, folder, *flags):
    """Returns the stage's CPU seconds."""
    results = folder / "train_results.json"
    arguments = ["train", "--config", EXAMPLES / recipe, "--output_dir", folder, *flags]
    if not results.exists() and command([str(argument) for argument in arguments]):
        raise SystemExit(1)
    return json.loads(results.read_text())["train_cpu_seconds"]


def train_alone(name, tokenizer, rows, seconds, learning_rate, use_lora):
    """With the search's schedule and batch size, and as there with logits for the answer's positions alone."""
    set_seed(42)
    model = AutoModelForCausalLM.from_pretrained(name).eval()
    if use_lora:
        adapted = get_peft_model(model, LoraConfig(target_modules="all-linear", fan_in_fan_out=True))
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad])
    collator, start, step = DataCollatorForSearch(tokenizer), time.process_time(), 0
    while (left := 1 - (time.process_time() - start) / seconds) > 0:
        step += 1
        optimizer.param_groups[0]["lr"] = learning_rate * min(1, step / WARMUP_STEPS, left / 0.6)
        batch = collator(random.choices(rows, k=BATCH_SIZE))
        labels = batch.pop("labels")[:, 1:]
        states = model.base_model(**batch, use_cache=False).last_hidden_state[:, :-1]
        F.cross_entropy(model.lm_head(states[labels != -100]), labels[labels != -100]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return adapted.merge_and_unload() if use_lora else model


@torch.no_grad()
def accuracy(model, tokenizer, rows, swap_nodes=False):
    correct = 0
    for start in range(0, len(rows), 50):
        batch = rows[start : start + 50]
        inputs = tokenizer([row["prompt"] for row in batch], padding=True, return_tensors="pt")
        if swap_nodes:
            inputs["search_output"] = model.search(**{name: values.roll(1, dims=0) for name, values in inputs.items()})
        output = model.generate(**inputs, max_new_tokens=5, pad_token_id=tokenizer.pad_token_id)
        answers = tokenizer.decode(output[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
        correct += sum(answer.strip() == row["completion"] for answer, row in zip(answers, batch, strict=True))
    return round(100 * correct / len(rows), 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_dir", type=Path, required=True, help="Holds train.jsonl.gz and test.jsonl.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/babi"))
    parser.add_argument("--backbone", default="distilbert/distilgpt2")
    parser.add_argument("--max_steps", type=int, help="Cut both stages short, to try the script out.")
    args = parser.parse_args()
    torch.set_num_threads(1)
    search, joined, alone = (args.output_dir / name for name in ("qa19", "qa19_distilgpt2", "qa19_distilgpt2_alone"))
    train_file = args.data_dir / "train.jsonl.gz"
    flags = ["--train_file", train_file, "--validation_fraction", 0]
    flags += ["--max_steps", args.max_steps] if args.max_steps else []

    seconds = train_stage("babi_qa19.yaml", search, *flags)
    flags += ["--search_from", search, "--model_name_or_path", args.backbone]
    seconds += train_stage("distilgpt2_qa19.yaml", joined, *flags)
    tokenizer = AutoTokenizer.from_pretrained(joined, padding_side="left")
    if not (alone / "model.safetensors").exists():
        train_alone(args.backbone, tokenizer, read_rows(train_file), seconds, 2e-3, True).save_pretrained(alone)

    test = read_rows(args.data_dir / "test.jsonl")
    model = AutoModelForCausalLM.from_pretrained(joined)
    scores = {
        "CPU minutes each": round(seconds / 60, 1),
        "with search": accuracy(model, tokenizer, test),
        "with swapped nodes": accuracy(model, tokenizer, test, swap_nodes=True),
        "backbone alone": accuracy(AutoModelForCausalLM.from_pretrained(alone), tokenizer, test),
    }
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
