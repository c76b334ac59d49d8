"""The models and the jobs that the benchmark times."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from ..baselines import BaselineForCausalLM, match_parameters
from ..configuration import SearchTransformerConfig
from ..configuration.checks import check_integer, check_node_count
from ..modeling_causal_lm import SearchTransformerForCausalLM
from ..search.noise import draw_gumbel
from .paper_method import plain_search

METHODS = ("search", "search_full", "paper", "llama", "universal", "continuous", "pointer")
VOCAB_SIZE = 256
_ANSWER_LENGTH, _SENTENCE_TOKENS = 2, 8


@dataclass(frozen=True)
class Shape:
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    prompt_length: int
    max_nodes: int
    token_mixing_width: int = 6

    def __post_init__(self) -> None:
        check_integer("prompt_length", self.prompt_length, minimum=2)
        check_node_count("max_nodes", self.max_nodes, minimum=2)


SHAPES = {"demo": Shape(64, 1, 2, 50, 9, 3), "medium": Shape(256, 4, 4, 256, 32), "wide": Shape(512, 2, 8, 128, 8)}


def _tokenizer() -> Any:
    """Token 0 is a full stop, and each other one a word."""
    words = {".": 0, **{f"w{token}": token for token in range(1, VOCAB_SIZE)}}
    tokenizer = Tokenizer(WordLevel(words, "w1"))
    tokenizer.pre_tokenizer = Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


def random_text(batch: int, length: int, device: torch.device) -> torch.Tensor:
    """(batch, length). Sentences of random words."""
    ids = torch.randint(1, VOCAB_SIZE, (batch, length), device=device)
    ids[:, _SENTENCE_TOKENS - 1 :: _SENTENCE_TOKENS] = 0
    return ids


class Workload:
    """Untrained models of one shape, with about equal parameters, and random prompts. Nothing halts early."""

    def __init__(self, shape: Shape, device: torch.device) -> None:
        self.shape, self.device = shape, device
        self._models: dict[str, Any] = {}
        self._settings: dict[str, Any] = {
            "vocab_size": VOCAB_SIZE,
            "hidden_size": shape.hidden_size,
            "num_hidden_layers": shape.num_hidden_layers,
            "num_attention_heads": shape.num_attention_heads,
            "token_mixing_width": shape.token_mixing_width,
            "max_position_embeddings": shape.prompt_length + shape.max_nodes + _ANSWER_LENGTH,
        }

    def model(self, method: str) -> Any:
        if method not in self._models:
            self._models[method] = self._build(method).to(self.device)
        return self._models[method]

    @cached_property
    def num_parameters(self) -> int:
        return self.model("search").num_parameters()

    def _build(self, method: str) -> Any:
        shape = self.shape
        if method == "llama":
            return self.llama(self.num_parameters)
        if method == "pointer":
            pointer = SearchTransformerForCausalLM(SearchTransformerConfig(action_space=method, **self._settings))
            pointer.read_vocabulary(_tokenizer())
            return pointer
        if method in ("universal", "continuous"):
            layers = shape.num_hidden_layers * (1 if method == "universal" else 3)
            settings = {**self._settings, "num_hidden_layers": layers, "architecture": method}
            baseline: Any = BaselineForCausalLM(match_parameters(self.num_parameters, **settings))
            if method == "universal":
                baseline.core.halting.bias.detach().fill_(-20)
            return baseline
        attention = "full" if method in ("search_full", "paper") else "causal"
        # Prompt dropout would spare the search most of the OT's work, and no other method has it.
        config = SearchTransformerConfig(**self._settings, expansion_attention=attention, prompt_dropout=0.0)
        model = SearchTransformerForCausalLM(config)
        return model.compile_search() if method == "search_compiled" else model

    def llama(self, num_parameters: int) -> LlamaForCausalLM:
        """As deep as the three stacks together. Its MLP takes up the rest of the parameters."""
        width, layers = self.shape.hidden_size, 3 * self.shape.num_hidden_layers
        per_layer = (num_parameters - (2 * VOCAB_SIZE + 1) * width) / layers
        values = {name: value for name, value in self._settings.items() if name != "token_mixing_width"}
        values |= {"num_hidden_layers": layers, "bos_token_id": None, "eos_token_id": None}
        return LlamaForCausalLM(LlamaConfig(**values, intermediate_size=round((per_layer / width - 4 * width - 2) / 3)))

    def _tokens(self, batch: int, extra: int = 0) -> torch.Tensor:
        return random_text(batch, self.shape.prompt_length + extra, self.device)

    def _nodes(self, method: str, given: int | None) -> int:
        """A pointer search makes many nodes in a step, and gets as many as in training."""
        own = self.model(method).config.train_max_nodes if method == "pointer" else self.shape.max_nodes
        return own if given is None else given

    @torch.no_grad()
    def infer(self, method: str, batch: int, max_nodes: int | None = None) -> None:
        """Read the prompts, think, and give the logits of the answer's first token."""
        model, ids, nodes = self.model(method).eval(), self._tokens(batch), self._nodes(method, max_nodes)
        if method == "llama":
            model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=nodes, do_sample=False)
        elif method == "paper":
            model(ids, search_output=plain_search(model, ids, nodes), logits_to_keep=1)
        else:
            halting = {"utility_threshold": math.inf} if hasattr(model, "search") else {}
            model(ids, max_nodes=nodes, logits_to_keep=1, **halting)

    def loss(self, method: str, batch: int, max_nodes: int | None = None) -> torch.Tensor:
        """On a short answer. The Llama learns to write its thinking tokens too."""
        model, length = self.model(method).train(), self.shape.prompt_length
        nodes = self._nodes(method, max_nodes)
        ids = self._tokens(batch, _ANSWER_LENGTH + nodes * (method == "llama"))
        labels = ids.index_fill(1, torch.arange(length, device=self.device), -100)
        if method == "llama":
            return model(ids, labels=labels, use_cache=False).loss
        if method == "paper":
            noise = draw_gumbel(batch, nodes * nodes, self.device).view(batch, nodes, nodes)
            found = plain_search(model, ids[:, :length], nodes, noise)
            return model(ids, labels=labels, search_output=found, skip_logits=True).loss
        return model(ids, labels=labels, max_nodes=nodes, skip_logits=True).loss

    def step_bytes(self, batch: int) -> tuple[int, int]:
        """What one step of the search must read, on average: the weights of ET and TT, and their keys and values."""
        searcher, shape = self.model("search").model.searcher, self.shape
        weights = sum(
            weight.nbytes for part in (searcher.expansion, searcher.transition) for weight in part.parameters()
        )
        slots = 2 * shape.prompt_length + shape.max_nodes // 2
        return weights, 4 * batch * slots * 2 * shape.num_hidden_layers * shape.hidden_size
