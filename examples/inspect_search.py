"""Print the tree that a model builds for a prompt, and the answer that it would give after each node.

python examples/inspect_search.py --model_name_or_path examples/checkpoints/chains \
    --prompt "v3 v17 , v5 v8 , v9 v3 , v2 v5 , ? v9"
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from search_transformer import SearchOutput


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model_name_or_path", required=True)
    parser.add_argument("--prompt", required=True)
    args = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(args.model_name_or_path)
    tokenizer = AutoTokenizer.from_pretrained(args.model_name_or_path)
    inputs = tokenizer(args.prompt, return_tensors="pt")
    found = model.search(**inputs)

    for node in range(1, int(found.num_nodes[0]) + 1):
        so_far = SearchOutput(nodes=found.nodes[:, : node + 1], node_mask=found.node_mask[:, : node + 1])
        answer_ids = model.generate(**inputs, search_output=so_far)[0, inputs.input_ids.shape[1] :]
        answer = tokenizer.decode(answer_ids, skip_special_tokens=True)
        print(f"node {node}: parent {found.parents[0, node]}, utility {found.utilities[0, node]:.2f}, answer {answer}")


if __name__ == "__main__":
    main()
