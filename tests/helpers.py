import json
from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from search_transformer import SearchTransformerConfig, SearchTransformerForCausalLM
from search_transformer.search.runner import run_search

ROOT = Path(__file__).parents[1]
EXAMPLES, PAGES = ROOT / "examples", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
VOCAB = 24
MARKER = VOCAB - 1


def tiny_config(**settings):
    defaults = {
        "vocab_size": VOCAB,
        "hidden_size": 16,
        "num_attention_heads": 2,
        "num_hidden_layers": 2,
        "max_position_embeddings": 64,
        "max_nodes": 5,
        "prompt_end_token_id": MARKER,
    }
    return SearchTransformerConfig(**{**defaults, **settings})


def scrambled_model(**settings):
    """An eval-mode model with no weight left at zero, so that it branches, halts unevenly and hides no wrong path."""
    quiet = {"prompt_dropout": 0.0, "node_gradient_clip": None, "train_extra_nodes": 0, "child_penalty": 0.5}
    model = SearchTransformerForCausalLM(tiny_config(**{**quiet, **settings}))
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.15 * torch.randn_like(weight))
        model.model.searcher.transition.utility.bias.zero_()
        model.model.searcher.transition.utility.weight.mul_(3)
    return model.eval()


# Tokens 7 and 8 continue a word. 2 and 9 differ in a space, and 2 and 5 in a capital.
TOY_TOKENS = ["<pad>", " al", " bo", " cy", " di", " Bo", " ed", "xx", "yy", "bo", ",", ".", "?", "\n", "<unk>"]
COMMA, STOP, QUESTION_MARK = 10, 11, 12


def toy_tokenizer(size=VOCAB):
    """Any ids below `size` make a text."""
    tokens = [*TOY_TOKENS, *(f" w{chr(97 + token // 26)}{chr(97 + token % 26)}" for token in range(size))][:size]
    backend = Tokenizer(models.Unigram([(token, -1.0) for token in tokens], min(size - 1, TOY_TOKENS.index("<unk>"))))
    backend.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", common_words={"ed": [1, 0.25], "di": [0.6, 0.5]}
    )


def scrambled_pointer_model(tokenizer=None, **settings):
    sizes = {"action_space": "pointer", "num_hidden_layers": 1, "num_attention_heads": 4, "nodes_per_step": 4}
    sizes |= {"max_nodes": 12, "train_max_nodes": 12}
    model = SearchTransformerForCausalLM(tiny_config(**{**sizes, **settings}))
    return scramble_pointers(model, model.parameters(), tokenizer)


@torch.no_grad()
def scramble_pointers(model, weights, tokenizer=None):
    model.read_vocabulary(tokenizer or toy_tokenizer(model.config.vocab_size))
    for weight in weights:
        weight.add_(0.15 * torch.randn_like(weight))
    model.model.searcher.transition.utility[-1].bias.fill_(1.5)
    return model.eval()


def scrambled(kind, tokenizer=None, **settings):
    return scrambled_model(**settings) if kind == "latent" else scrambled_pointer_model(tokenizer, **settings)


each_action_space = pytest.mark.parametrize("action_space", ["latent", "pointer"])


def random_pairs(lengths=((5, 2), (1, 3), (8, 1), (3, 4))):
    return [tuple(torch.randint(1, MARKER, (n,)).tolist() for n in pair) for pair in lengths]


def pad(rows, side="right", value=0):
    width = max(map(len, rows))
    fills = [[value] * (width - len(row)) for row in rows]
    return torch.tensor([row + fill if side == "right" else fill + row for row, fill in zip(rows, fills, strict=True)])


def prompt_batch(prompts, side="left"):
    return {"input_ids": pad(prompts, side), "attention_mask": pad([[1] * len(row) for row in prompts], side)}


def pair_batch(pairs, side="right"):
    labels = pad([[-100] * len(prompt) + answer for prompt, answer in pairs], side, -100)
    return {**prompt_batch([prompt + answer for prompt, answer in pairs], side), "labels": labels}


def gumbel_noise(batch, nodes):
    return torch.distributions.Gumbel(0.0, 1.0).sample((batch, nodes, nodes))


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: torch.zeros_like(p) if p.grad is None else p.grad.clone() for name, p in model.named_parameters()}


def stack_inputs(stack):
    """Will hold the rows and the length of each input that `stack` runs."""
    shapes = []
    stack.input_projection.register_forward_pre_hook(lambda _, args: shapes.append(tuple(args[0].shape[:2])))
    return shapes


def watch_searches(monkeypatch):
    """Will hold the settings and the result of each search."""
    searches = []

    def watched(space, tree, memory, settings, *others):
        searches.append((settings, run_search(space, tree, memory, settings, *others)))
        return searches[-1][1]

    monkeypatch.setattr("search_transformer.modeling.run_search", watched)
    return searches


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return str(path)


def lookup_rows():
    """Eight pairs that a tiny model memorises in a few dozen steps."""
    return [{"prompt": f"where is room{i} ?", "completion": "nsew"[i % 4] + "," + "ns"[i // 4]} for i in range(8)]


def trained_model(name):
    """The folder of a shipped model, or of one that a release shipped."""
    return ROOT / ("tests/modeling" if name.endswith(("_latent", "_format_1")) else "examples") / "checkpoints" / name
