"""The Search Transformer's config."""

from typing import Any, ClassVar

from transformers import AutoConfig, PreTrainedConfig
from transformers.configuration_utils import SubConfigSpec

from .checks import check_choice, check_integer, check_positive, check_range, check_spelling
from .families import build_stack_config, check_stack_config, max_positions

FORMAT_VERSION = 1
TRAIN_NODE_SELECTIONS = ("average", "gumbel", "hard_gumbel")
SEARCH_STRATEGIES = ("learned", "depth_first", "random")

_STACKS = ("expansion_config", "transition_config", "text_config")
_SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 2048}
_VOCABULARY = {"vocab_size": 32000, "pad_token_id": None, "bos_token_id": None, "eos_token_id": None}


def _of_output_transformer(name: str, writable: bool = False) -> Any:
    """An attribute that lives in `text_config` alone, so that the two can never disagree."""

    def write(self: "SearchTransformerConfig", value: Any) -> None:
        if not writable and value != getattr(self.text_config, name):
            raise ValueError(f"`{name}` sizes three stacks and cannot be changed afterwards. Build a new config.")
        setattr(self.text_config, name, value)

    return property(lambda self: getattr(self.text_config, name), write)


class SearchTransformerConfig(PreTrainedConfig):
    """Sizes and settings of a Search Transformer. `docs/configuration.md` explains each default.

    `vocab_size`, `hidden_size`, `num_hidden_layers`, `num_attention_heads`, `intermediate_size`,
    `max_position_embeddings` and `block_type` (a transformers `model_type`) size all three stacks at once. Read back,
    they and the special token ids are the OT's. Nodes are as wide as the OT.

    Args:
        expansion_config, transition_config, text_config: The ET, the TT and the OT. A dict refines the sizes above; a
            config object is used as it is.
        expansion_attention: "full" lets an ET node see every node, as in the paper. "causal" lets it see only the
            earlier ones, so that each is run once.
        prompt_attention: How ET and TT read the prompt: "causal", "bidirectional", or "auto" to follow the family.
        token_mixing_width: Width of the causal convolution over the embeddings that ET and TT read. 0 for none.
        last_node_shortcut: Add the last node to the OT's input at the position that predicts the first answer token.
        search_strategy: "learned" lets the ET choose. "depth_first" always expands the last node, "random" any node.
        child_penalty: Subtracted from a node's expansion logit for each child that it has.
        utility_threshold: U at test time.
        halting_epsilon: The search halts once the utilities sum to U minus this.
        max_nodes: The most nodes that a search makes, not counting the root.
        root_utility: Count the root's utility, as the paper's example does.
        train_utility_threshold: U in training. None trains to the node budget.
        train_max_nodes: The node budget in training.
        train_extra_nodes: Each training batch adds between 0 and this many nodes to the budget, at random.
        train_node_selection: "average", "gumbel" or "hard_gumbel" (straight-through).
        gumbel_temperature: Of the Gumbel-softmax.
        utility_target: "attention" for the paper's true utilities, or "sufficiency".
        utility_cutoff: τ, for the "attention" targets.
        utility_loss_weight: Weight of the utility loss.
        prompt_dropout: Share of training rows in which the OT sees only the prompt's last token.
        node_gradient_clip: Largest norm of one example's gradient at one node. None for no clipping.
        prompt_end_token_id: The marker that may end a prompt.
        tie_word_embeddings: Use the token embeddings as the language-modelling head.
    """

    model_type = "search_transformer"
    sub_configs_defaults: ClassVar = {stack: SubConfigSpec(AutoConfig, model_type="gpt_neox") for stack in _STACKS}
    keys_to_ignore_at_inference: ClassVar = [
        "cache",
        "hidden_states",
        "search_output",
        "lm_loss",
        "utility_loss",
        "answer_correct",
    ]

    format_version: int = FORMAT_VERSION
    expansion_config: Any = None
    transition_config: Any = None
    text_config: Any = None
    expansion_attention: str = "causal"
    prompt_attention: str = "auto"
    token_mixing_width: int = 3
    last_token_shortcut: bool = True
    last_node_shortcut: bool = True
    search_strategy: str = "learned"
    child_penalty: float = 5.0
    utility_threshold: float = 2.0
    halting_epsilon: float = 0.1
    max_nodes: int = 32
    root_utility: bool = False
    train_utility_threshold: float | None = None
    train_max_nodes: int = 4
    train_extra_nodes: int = 3
    train_node_selection: str = "hard_gumbel"
    gumbel_temperature: float = 1.0
    utility_target: str = "sufficiency"
    utility_cutoff: float = 0.5
    utility_loss_weight: float = 0.5
    prompt_dropout: float = 0.9
    node_gradient_clip: float | None = 0.25
    prompt_end_token_id: int | None = None
    tie_word_embeddings: bool = False

    vocab_size = _of_output_transformer("vocab_size", writable=True)
    pad_token_id = _of_output_transformer("pad_token_id", writable=True)
    bos_token_id = _of_output_transformer("bos_token_id", writable=True)
    eos_token_id = _of_output_transformer("eos_token_id", writable=True)
    hidden_size = _of_output_transformer("hidden_size")
    num_hidden_layers = _of_output_transformer("num_hidden_layers")
    num_attention_heads = _of_output_transformer("num_attention_heads")
    max_position_embeddings = _of_output_transformer("max_position_embeddings")

    def __post_init__(self, **kwargs: Any) -> None:
        self._check_format_version()
        given = {name: kwargs.pop(name) for name in (*_SIZES, *_VOCABULARY, "intermediate_size") if name in kwargs}
        shared = {"model_type": kwargs.pop("block_type", "gpt_neox"), **_SIZES, **_VOCABULARY, **given}
        check_spelling(kwargs, {*dir(type(self)), *shared, "block_type", "name_or_path", "attn_implementation"})
        for stack in _STACKS:
            setattr(self, stack, build_stack_config(stack, getattr(self, stack), shared))
        if given.get("vocab_size", self.vocab_size) != self.vocab_size:
            raise ValueError(
                f"`vocab_size` is {given['vocab_size']}, but `text_config.vocab_size` is {self.vocab_size}. "
                "All stacks read the OT's vocabulary: set only one of the two."
            )
        for name in given.keys() & _VOCABULARY.keys():
            setattr(self, name, given[name])
        super().__post_init__(**kwargs)
        self.validate()

    @property
    def max_prompt_length(self) -> int:
        """In every stack, the nodes or the answer need a position after the prompt."""
        return min(max_positions(getattr(self, stack)) for stack in _STACKS) - 1

    @property
    def max_sequence_length(self) -> int:
        """Of prompt and answer together. Nodes share a position with the prompt's last token, and use none up."""
        return max_positions(self.text_config)

    def check_lengths(self, place: str, prompt_length: int, answer_length: int) -> None:
        if prompt_length > self.max_prompt_length or prompt_length + answer_length > self.max_sequence_length:
            answer = f" and the answer needs {answer_length}" if answer_length else ""
            raise ValueError(
                f"{place}: the prompt has {prompt_length} tokens{answer}, which leaves no room for the nodes and the "
                f"answer. This model takes a prompt of {self.max_prompt_length} tokens, and {self.max_sequence_length} "
                "with the answer. Shorten them, or build the model with a larger `max_position_embeddings`."
            )

    def validate(self) -> None:
        self._check_format_version()
        for stack in _STACKS:
            check_stack_config(stack, getattr(self, stack))
        check_choice("expansion_attention", self.expansion_attention, ("full", "causal"))
        check_choice("prompt_attention", self.prompt_attention, ("auto", "causal", "bidirectional"))
        check_choice("search_strategy", self.search_strategy, SEARCH_STRATEGIES)
        check_choice("train_node_selection", self.train_node_selection, TRAIN_NODE_SELECTIONS)
        check_choice("utility_target", self.utility_target, ("attention", "sufficiency"))
        check_positive("utility_threshold", self.utility_threshold)
        for name in ("train_utility_threshold", "node_gradient_clip"):
            if getattr(self, name) is not None:
                check_positive(name, getattr(self, name))
        for name in ("token_mixing_width", "train_extra_nodes"):
            check_integer(name, getattr(self, name), minimum=0)
        for name in ("max_nodes", "train_max_nodes"):
            check_integer(name, getattr(self, name), minimum=1)
        for name in ("child_penalty", "halting_epsilon", "utility_loss_weight"):
            check_range(name, getattr(self, name), 0)
        check_positive("gumbel_temperature", self.gumbel_temperature)
        check_range("utility_cutoff", self.utility_cutoff, 0, 1, strict=True)
        check_range("prompt_dropout", self.prompt_dropout, 0, 1)
        if self.prompt_end_token_id is not None:
            check_integer("prompt_end_token_id", self.prompt_end_token_id, minimum=0)
            check_range("prompt_end_token_id", self.prompt_end_token_id, 0, self.vocab_size - 1)

    def _check_format_version(self) -> None:
        check_integer("format_version", self.format_version, minimum=1)
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"This checkpoint has format version {self.format_version}, and this release reads up to version "
                f"{FORMAT_VERSION}. Upgrade search-transformer."
            )

    def to_diff_dict(self) -> dict[str, Any]:
        """Write the stacks in full, so that loading never depends on a default that a later release may change."""
        values = super().to_diff_dict()
        for stack in _STACKS:
            config = getattr(self, stack)
            values[stack] = {**config.to_diff_dict(), "model_type": config.model_type}
            values[stack].pop("transformers_version", None)
        return values
