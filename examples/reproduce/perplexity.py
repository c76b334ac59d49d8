"""How much a pointer search changes its backbone's perplexity on unrelated text.

    python examples/reproduce/perplexity.py runs/backbones/prosqa_on_a_backbone path/to/gsm8k/test.jsonl

Each row's text, or its prompt, is cut in the middle. The search sees the first half, and the second is scored.
"""

import argparse
import json
import math

import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM, AutoTokenizer

from search_transformer.data import read_rows


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("file")
    parser.add_argument("--num_examples", type=int, default=200)
    args = parser.parse_args()
    model, tokenizer = (auto.from_pretrained(args.model) for auto in (AutoModelForCausalLM, AutoTokenizer))
    backbone = AutoModelForCausalLM.from_pretrained(model.config.backbone_name)

    losses: dict[str, list[float]] = {"with the search": [], "backbone": []}
    for row in read_rows(args.file)[: args.num_examples]:
        ids = tokenizer(row.get("text") or row["prompt"], return_tensors="pt").input_ids
        half = max(ids.shape[1] // 2, 1)
        for each, output in zip(losses.values(), (model(ids, prompt_length=half), backbone(ids)), strict=True):
            each += F.cross_entropy(output.logits[0, half - 1 : -1], ids[0, half:], reduction="none").tolist()
    print(json.dumps({name: math.exp(sum(each) / len(each)) for name, each in losses.items()}))


if __name__ == "__main__":
    main()
