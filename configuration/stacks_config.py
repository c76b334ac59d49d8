"""What the configs of the Search Transformer and of its baselines share: stacks of stock blocks, and their limits."""

from dataclasses import fields
from typing import Any, ClassVar

from transformers import CONFIG_MAPPING, PreTrainedConfig

from .checks import check_integer, check_keywords, check_node_count, check_positive, check_range
from .families import FAMILIES, block_settings, build_stack_config, check_stack_config, max_positions
from .values import make_shareable, plain_values

# Format 1 had another pointer search, which `legacy.py` opens. All else is the same.
FORMAT_VERSION = 2

_SIZES = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4, "max_position_embeddings": 2048}
_VOCABULARY = {"vocab_size": 32000, "pad_token_id": None, "bos_token_id": None, "eos_token_id": None}
_OF_EVERY_CONFIG = {
    *(setting.name for setting in fields(PreTrainedConfig)),
    *("model_type", "name_or_path", "_name_or_path", "torch_dtype", "num_labels", "output_attentions"),
    *("attn_implementation", "_attn_implementation"),
}
# Blocks with rotary positions read these, though their configs may have no such field.
_OF_ROTARY_BLOCKS = {"head_dim", "rope_theta", "rope_scaling", "partial_rotary_factor", "rotary_pct", "rotary_emb_base"}


def check_stack_keywords(stack: str, values: Any, model_type: str) -> None:
    """A dict that a config's `to_dict` made is taken as it is, like a saved config."""
    if isinstance(values, dict) and not values.keys() & {"transformers_version", "_name_or_path"}:
        known = block_settings(values.get("model_type", model_type))
        known |= _OF_ROTARY_BLOCKS if "rope_parameters" in known else set()
        check_keywords(values, {*known, *_OF_EVERY_CONFIG, *_SIZES, *_VOCABULARY, "intermediate_size"}, f"{stack}.")


def _of_output_transformer(name: str, writable: bool = False) -> Any:
    """An attribute that lives in `text_config` alone, so that the two can never disagree."""

    def write(self: "StacksConfig", value: Any) -> None:
        if not writable and value != getattr(self.text_config, name):
            raise ValueError(f"`{name}` sizes the stacks and cannot be changed afterwards. Build a new config.")
        setattr(self.text_config, name, value)

    return property(lambda self: getattr(self.text_config, name), write)


class StacksConfig(PreTrainedConfig):
    """Each sub-config is a stack. `SearchTransformerConfig` documents the fields."""

    keys_to_ignore_at_inference: ClassVar = [
        "cache",
        "hidden_states",
        "search_output",
        "num_steps",
        "lm_loss",
        "utility_loss",
        "answer_correct",
        "code_loss",
    ]
    # TRL reads this of any class that transformers does not have. Saving gives the config one of its own.
    auto_map: ClassVar[dict[str, str]] = {}

    format_version: int = FORMAT_VERSION
    text_config: Any = None
    token_mixing_width: int = 6
    max_nodes: int = 32
    train_max_nodes: int = 3
    train_extra_nodes: int = 1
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

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, plain_values(value))

    def __post_init__(self, **kwargs: Any) -> None:
        self._check_format_version()
        kwargs = plain_values(kwargs)
        block_type = kwargs.pop("block_type", "gpt_neox")
        for_stacks = {*_SIZES, *_VOCABULARY, "intermediate_size"}
        # A saved config is taken as it is: other versions of transformers write keys of their own.
        if self.transformers_version is None:
            for name in ("max_nodes", "train_max_nodes"):
                check_node_count(name, getattr(self, name), minimum=1, config=self)
            for_stacks |= block_settings(block_type)
            own = {*(setting.name for setting in fields(self)), *_OF_EVERY_CONFIG, "block_type", "auto_map"}
            check_keywords(kwargs, own | for_stacks)
            for stack in self.sub_configs:
                check_stack_keywords(stack, getattr(self, stack), block_type)
        given = {name: kwargs.pop(name) for name in list(kwargs) if name in for_stacks}
        shared = {"model_type": block_type, **_SIZES, **_VOCABULARY, **given}
        for stack in self.sub_configs:
            values = getattr(self, stack)
            if isinstance(values, dict) and self._is_of_other_family(stack, values.get("model_type", block_type)):
                values = CONFIG_MAPPING[values["model_type"]].from_dict(values)
            setattr(self, stack, build_stack_config(stack, values, shared))
        if given.get("vocab_size", self.vocab_size) != self.vocab_size:
            raise ValueError(
                f"`vocab_size` is {given['vocab_size']}, but `text_config.vocab_size` is {self.vocab_size}. "
                "All stacks read the OT's vocabulary: set only one of the two."
            )
        for name in given.keys() & _VOCABULARY.keys():
            setattr(self, name, given[name])
        super().__post_init__(**kwargs)
        self.validate()

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        """Every `from_pretrained` comes here, with its overrides as the keywords."""
        saved_type = config_dict.get("model_type", cls.model_type)
        if saved_type not in [getattr(base, "model_type", None) for base in cls.__mro__]:
            raise ValueError(
                f"This is a {saved_type!r} model, not a {cls.model_type!r} one. To load it as it is, use "
                "`AutoModelForCausalLM`. To add a search to a language model, use "
                "`SearchTransformerForCausalLM.from_backbone`."
            )
        if "preset" in kwargs:
            raise ValueError("`preset` shapes a new model, and cannot change a saved one. Leave it out.")
        for stack in cls.sub_configs.keys() & kwargs.keys() & config_dict.keys():
            check_stack_keywords(stack, kwargs[stack], config_dict[stack].get("model_type", "gpt_neox"))
        return super().from_dict(config_dict, **plain_values(kwargs))

    @property
    def max_prompt_length(self) -> int:
        """In every stack, the nodes or the answer need a position after the prompt."""
        return min(max_positions(getattr(self, stack)) for stack in self.sub_configs) - 1

    @property
    def max_sequence_length(self) -> int:
        """Of prompt and answer together. Nodes share a position with the prompt's last token, and use none up."""
        return max_positions(self.text_config)

    def answer_room(self, prompt_length: int) -> int:
        """The most tokens that can follow such a prompt."""
        return self.max_sequence_length - prompt_length

    def check_lengths(self, place: str, prompt_length: int, answer_length: int) -> None:
        if prompt_length > self.max_prompt_length or answer_length > self.answer_room(prompt_length):
            answer = f" and the answer needs {answer_length}" if answer_length else ""
            raise ValueError(f"{place}: the prompt has {prompt_length} tokens{answer}{self._limits(prompt_length)}")

    def _limits(self, prompt_length: int) -> str:
        return (
            f", which leaves no room for the nodes and the answer. This model takes a prompt of "
            f"{self.max_prompt_length} tokens, and {self.max_sequence_length} with the answer. Shorten them, or build "
            "the model with a larger `max_position_embeddings`."
        )

    def validate(self) -> None:
        self._check_format_version()
        make_shareable(self, *(getattr(self, stack) for stack in self.sub_configs))
        for name in (setting.name for setting in fields(self) if setting.type is bool):
            if getattr(self, name) not in (True, False, None):
                raise ValueError(f"`{name}` must be True or False, but is {getattr(self, name)!r}.")
        for stack in self.sub_configs:
            if not self._is_of_other_family(stack, getattr(self, stack).model_type):
                check_stack_config(stack, getattr(self, stack))
        for name in ("token_mixing_width", "train_extra_nodes"):
            check_integer(name, getattr(self, name), minimum=0)
        for name in ("max_nodes", "train_max_nodes"):
            check_integer(name, getattr(self, name), minimum=1)
        if self.node_gradient_clip is not None:
            check_positive("node_gradient_clip", self.node_gradient_clip)
        if self.prompt_end_token_id is not None:
            check_integer("prompt_end_token_id", self.prompt_end_token_id, minimum=0)
            check_range("prompt_end_token_id", self.prompt_end_token_id, 0, self.vocab_size - 1)

    def is_pretrained(self, stack: str) -> bool:
        """Whether `from_backbone` took the blocks of that sub-config from another model."""
        return False

    def _is_of_other_family(self, stack: str, model_type: str) -> bool:
        """Such a config is used as its backbone had it."""
        return model_type not in FAMILIES and self.is_pretrained(stack)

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
        for stack in self.sub_configs:
            config = getattr(self, stack)
            values[stack] = {**config.to_diff_dict(), "model_type": config.model_type}
            values[stack].pop("transformers_version", None)
        return values
