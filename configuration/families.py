"""The families of stock transformers blocks that a stack can be built from."""

import copy
import math
from dataclasses import dataclass, field, fields
from typing import Any

from huggingface_hub.errors import StrictDataclassError
from transformers import CONFIG_MAPPING, PreTrainedConfig

from .checks import check_integer, check_positive, check_range


@dataclass(frozen=True)
class Family:
    """What a stack must know about its blocks.

    Attributes:
        mlp_output, attention_output: End the names of the last projections of each block's MLP and attention.
        is_encoder: ET and TT read the prompt in both directions.
        first_position: The position id of a text's first token.
        mlp_size: The config field for the MLP's width.
        defaults: Config values for a fresh stack.
    """

    mlp_output: str
    attention_output: str = "o_proj"
    is_encoder: bool = False
    first_position: int = 0
    mlp_size: str = "intermediate_size"
    defaults: dict[str, Any] = field(default_factory=dict)


_NO_BERT_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
_BERT_OUTPUTS = r"\d\.output\.dense", r"attention\.output\.dense"
_ROBERTA = Family(*_BERT_OUTPUTS, is_encoder=True, first_position=2, defaults=_NO_BERT_DROPOUT)

FAMILIES = {
    "gpt_neox": Family(
        "dense_4h_to_h",
        r"attention\.dense",
        defaults={
            "use_parallel_residual": False,
            "attention_bias": False,
            # Half of each head turns with position; the other half matches on content at any distance.
            "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.5},
        },
    ),
    "llama": Family("down_proj"),
    "mistral": Family("down_proj", defaults={"sliding_window": None}),
    "qwen2": Family("down_proj"),
    "qwen3": Family("down_proj"),
    "gpt2": Family(
        r"mlp\.c_proj",
        r"attn\.c_proj",
        mlp_size="n_inner",
        defaults={"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    ),
    "bert": Family(*_BERT_OUTPUTS, is_encoder=True, defaults=_NO_BERT_DROPOUT),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "eurobert": Family("down_proj", is_encoder=True, defaults={"mask_token_id": 0}),
}


# The blocks of any other backbone. They are never fresh, so no projection has to start at zero.
_PRETRAINED_ONLY = Family(mlp_output="(?!)", attention_output="(?!)")


def family_of(config: PreTrainedConfig) -> Family:
    return FAMILIES.get(config.model_type, _PRETRAINED_ONLY)


def get_family(model_type: str, stack: str) -> Family:
    if model_type not in FAMILIES:
        raise ValueError(
            f"`{stack}`: a stack cannot be built from {model_type!r} blocks. Choose one of: {', '.join(FAMILIES)}."
        )
    return FAMILIES[model_type]


def max_positions(config: PreTrainedConfig) -> int:
    """How many positions a stack can use. Stacks attend in full, which is right only within a sliding window."""
    limit = config.max_position_embeddings - family_of(config).first_position
    if (rope := getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
        # Past this length, the positions of all rows would change with the batch's longest.
        limit = min(limit, rope["original_max_position_embeddings"])
    return min(limit, getattr(config, "sliding_window", None) or limit)


def block_settings(model_type: str) -> set[str]:
    """The names that a family's config takes, beyond those of every config."""
    get_family(model_type, "block_type")
    config_class = CONFIG_MAPPING[model_type]
    names = {setting.name for setting in fields(config_class)} - {setting.name for setting in fields(PreTrainedConfig)}
    return names | set(config_class.attribute_map)


def build_stack_config(stack: str, given: dict | PreTrainedConfig | None, shared: dict[str, Any]) -> PreTrainedConfig:
    """Build one stack's config: `given` refines the `shared` sizes, which refine the family's defaults."""
    if isinstance(given, PreTrainedConfig):
        return copy.deepcopy(given)
    if not isinstance(given, dict | None):
        raise TypeError(f"`{stack}` must be a dict or a PreTrainedConfig, not a {type(given).__name__}.")
    values = copy.deepcopy(given or {})
    model_type = values.pop("model_type", shared["model_type"])
    family = get_family(model_type, stack)
    config_class = CONFIG_MAPPING[model_type]

    def native(names: dict[str, Any]) -> dict[str, Any]:
        aliases = {**config_class.attribute_map, "intermediate_size": family.mlp_size}
        return {aliases.get(name, name): value for name, value in names.items() if name != "model_type"}

    values = {**copy.deepcopy(family.defaults), **native(shared), **native(values)}
    width, heads = (values[name] for name in native({"hidden_size": None, "num_attention_heads": None}))
    _check_heads(stack, width, heads)
    # The deviation of torch's own initialisation. The usual 0.02 suits widths near 1,000 and stalls narrow stacks.
    values.setdefault("initializer_range", (3 * width) ** -0.5)
    values.setdefault(family.mlp_size, 2 * width)
    for name, value in {"num_key_value_heads": heads, "head_dim": width // heads}.items():
        if hasattr(config_class, name):
            values.setdefault(name, value)
    try:
        return config_class(**values)
    except StrictDataclassError as error:
        raise ValueError(f"`{stack}`: {' '.join(str(error).split())}") from error


def check_stack_config(stack: str, config: PreTrainedConfig) -> None:
    family = get_family(config.model_type, stack)
    for name in ("num_hidden_layers", "vocab_size", "max_position_embeddings"):
        check_integer(f"{stack}.{name}", getattr(config, name), minimum=1)
    if getattr(config, family.mlp_size) is not None:
        check_integer(f"{stack}.{family.mlp_size}", getattr(config, family.mlp_size), minimum=1)
    width, heads = config.hidden_size, config.num_attention_heads
    _check_heads(stack, width, heads)
    _check_numbers(stack, config)
    if heads % (getattr(config, "num_key_value_heads", None) or heads):
        raise ValueError(f"`{stack}.num_key_value_heads` must divide `num_attention_heads`, which is {heads}.")
    if rope := getattr(config, "rope_parameters", None):
        head_dim = getattr(config, "head_dim", None) or width // heads
        if int(head_dim * rope.get("partial_rotary_factor", 1.0)) % 2:
            raise ValueError(
                f"`{stack}` has heads of width {head_dim}, which rotary positions cannot split into pairs. Choose "
                "`hidden_size` and `num_attention_heads` so that their ratio is a multiple of 4."
            )
    if getattr(config, "add_cross_attention", False):
        raise ValueError(f"`{stack}` sets `add_cross_attention`, but a stack has no encoder to attend to. Unset it.")


def _check_numbers(stack: str, config: PreTrainedConfig) -> None:
    """transformers checks these for their type alone. Some published models have a token id of -1."""
    values = {setting.name: getattr(config, setting.name, None) for setting in fields(config)}
    for name, value in {**values, **(values.get("rope_parameters") or {})}.items():
        if type(value) in (int, float) and not name.endswith("_token_id"):
            check_range(f"{stack}.{name}", value, 0, 1 if "drop" in name else math.inf)
            if name in ("num_key_value_heads", "head_dim", "rope_theta"):
                check_positive(f"{stack}.{name}", value)


def _check_heads(stack: str, width: int, heads: int) -> None:
    check_integer(f"{stack}.hidden_size", width, minimum=1)
    check_integer(f"{stack}.num_attention_heads", heads, minimum=1)
    if width % heads:
        raise ValueError(
            f"`{stack}`: `hidden_size` ({width}) is not a multiple of `num_attention_heads` ({heads}). Change either."
        )
