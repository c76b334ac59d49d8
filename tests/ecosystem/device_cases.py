"""Small models of each kind, and the results that must be the same on every device."""

import functools
from dataclasses import asdict

import torch
from accelerate.utils import send_to_device

from backbones import perturb_trainable, tiny_backbone
from helpers import gradients, lookup_rows, prompt_batch, scrambled, scrambled_model
from search_transformer import (
    DataCollatorForSearch,
    SearchTransformerForCausalLM,
    build_tokenizer,
)
from search_transformer.evaluation import generate_answers, trace_search
from search_transformer.tasks import get_task

# Unequal lengths give padding, and give the replicas unequal numbers of labels.
ROWS = [
    {"prompt": "where is n. " * (index % 3) + row["prompt"], "completion": row["completion"][: 1 if index % 3 else 3]}
    for index, row in enumerate(lookup_rows())
]
TOKENIZER = build_tokenizer([*ROWS, *get_task("chains").texts(1)], min_rows=1)
COLLATE = DataCollatorForSearch(TOKENIZER)
BATCH = COLLATE(ROWS[:4])
NO_NOISE = {"train_extra_nodes": 0, "train_node_selection": "average", "prompt_dropout": 0.0}


def assert_same(found, expected, where=""):
    """For nested results, which may hold text."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), where
        for name in expected:
            assert_same(found[name], expected[name], f"{where}/{name}")
    elif isinstance(expected, list | tuple):
        assert_same(dict(enumerate(found)), dict(enumerate(expected)), where)
    elif isinstance(expected, torch.Tensor | float):
        found = found.cpu() if torch.is_tensor(found) else found
        torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-3, msg=lambda text: f"{where}: {text}")
    else:
        assert found == expected, where


def from_scratch(**settings):
    defaults = {"vocab_size": len(TOKENIZER), "prompt_end_token_id": None, "num_hidden_layers": 1, "max_nodes": 3}
    defaults |= {"train_max_nodes": 2, "node_gradient_clip": 0.25}
    return scrambled_model(**{**defaults, **settings})


def pointer(**settings):
    sizes = {"vocab_size": len(TOKENIZER), "prompt_end_token_id": None, "max_nodes": 4, "train_max_nodes": 4}
    return scrambled("pointer", TOKENIZER, **sizes, nodes_per_step=2, **settings)


def converted(**settings):
    backbone = tiny_backbone("qwen3", vocab_size=len(TOKENIZER), num_hidden_layers=2)
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "max_nodes": 3, "train_max_nodes": 2}
    return perturb_trainable(SearchTransformerForCausalLM.from_backbone(backbone, **sizes, **settings))


MODELS = {
    "causal": functools.partial(from_scratch, num_hidden_layers=2, prompt_dropout=0.5),
    "full": functools.partial(from_scratch, expansion_attention="full", node_size=8, root_utility=True),
    "discrete": functools.partial(from_scratch, num_codes=2, codebook_size=32, expansion_config={"hidden_size": 8}),
    "converted": converted,
    "pointer": pointer,
    "checked": functools.partial(pointer, check_answers=True, output_mixing_width=3),
}


def training_step(model):
    # The simulated devices draw from the CPU's generator, so the noise is the same.
    torch.manual_seed(0)
    output = model.train()(**send_to_device(BATCH, model.device))
    return {**output, "gradients": gradients(model.eval(), output.loss)}


@torch.no_grad()
def inference(model):
    prompts = prompt_batch([TOKENIZER(row["prompt"]).input_ids for row in ROWS[:4]])
    prompts = send_to_device(prompts, model.device)
    options = {"max_new_tokens": 2, "pad_token_id": 0, "return_dict_in_generate": True, "output_logits": True}
    ways = {"greedy": {"num_beams": 1}, "beams": {"num_beams": 2}, "static": {"cache_implementation": "static"}}
    generated = {name: model.generate(**prompts, **options, **way) for name, way in ways.items()}
    return {
        **{name: (output.sequences, output.logits) for name, output in generated.items()},
        "search": model.search(**prompts),
        "trace": asdict(trace_search(model, TOKENIZER, ROWS[0]["prompt"], max_new_tokens=2)),
        "answers": [asdict(answer) for answer in generate_answers(model, TOKENIZER, ROWS[:4], max_new_tokens=2)],
    }
