"""The model card, and the record of a training run that fills it in."""

import json
import os
import re
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

SUMMARY_NAME = "training_summary.json"
CARD_MARK = "<!-- Written by search-transformer. Remove this line, and your edits to this card are kept. -->"
_SHOWN_SETTINGS = (
    "utility_threshold",
    "max_nodes",
    "search_strategy",
    "expansion_attention",
    "child_penalty",
    "utility_target",
    "train_max_nodes",
    "train_node_selection",
    "backbone_name",
)
_SHOWN_IF_SET = ("max_depth", "max_children", "num_codes")
_USAGE = """from transformers import AutoModelForCausalLM, AutoTokenizer

name = {name!r}
model = AutoModelForCausalLM.from_pretrained(name, trust_remote_code=True)
tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=True)

inputs = {encode}
output = model.generate(**inputs, max_new_tokens={max_new_tokens})
print(tokenizer.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True))
print(model.search(**inputs).num_nodes)"""
_ENCODE_TEXT = 'tokenizer({!r}, return_tensors="pt")'
_ENCODE_CHAT = """tokenizer.apply_chat_template(
    [{{"role": "user", "content": {!r}}}], add_generation_prompt=True, return_tensors="pt"
)"""


def build_card(model: Any, name: str, **metadata: Any) -> str:
    """`name` is what the usage snippet loads. `metadata` adds to the card's own, as `license` or `tags` do."""
    config, summary = model.config, model.training_summary or {}
    given = {key: value for key, value in metadata.items() if value is not None}
    tags = given.pop("tags", [])
    if "/" in (config.backbone_name or ""):
        given.setdefault("base_model", config.backbone_name)
    data = ModelCardData(
        library_name="transformers",
        pipeline_tag="text-generation",
        tags=["search-transformer", "latent-reasoning", "custom_code", *([tags] if isinstance(tags, str) else tags)],
        **given,
    )
    settings = {setting: getattr(config, setting) for setting in _SHOWN_SETTINGS}
    settings |= {setting: value for setting in _SHOWN_IF_SET if (value := getattr(config, setting))}
    settings |= model._with_generation_defaults({})
    usage = _USAGE.format(
        name=name,
        encode=(_ENCODE_CHAT if summary.get("is_chat") else _ENCODE_TEXT).format(summary.get("prompt", "Your prompt")),
        max_new_tokens=min(model.generation_config.max_new_tokens or 32, config.max_sequence_length // 4),
    )
    sections = [
        f"---\n{data.to_yaml()}\n---",
        CARD_MARK,
        "# A Search Transformer",
        f"A language model of {model.num_parameters():,} parameters that grows a tree of latent nodes from the prompt "
        "before it answers ([Núñez-Molina et al., 2025](https://openreview.net/forum?id=Wg7JuJtw9M)).",
        "## Usage",
        _fenced(usage, "python"),
        "## Data",
        _listing(summary.get("data"), "Not recorded: `SearchTrainer` did not make these weights."),
        "## Metrics",
        _listing(summary.get("metrics"), "None were recorded for these weights."),
        "## Search settings",
        _listing({setting: value for setting, value in settings.items() if value is not None}, ""),
    ]
    return "\n\n".join(sections) + "\n"


def _listing(values: dict[str, Any] | None, otherwise: str) -> str:
    if not values:
        return otherwise
    shown = {name: float(f"{value:.4g}") if isinstance(value, float) else value for name, value in values.items()}
    return _fenced("\n".join(f"{name}: {value}" for name, value in shown.items()), "text")


def _fenced(text: str, language: str) -> str:
    """A fence longer than any run of backticks inside, so that a user's text stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def write_summary(summary: dict[str, Any] | None, folder: str | os.PathLike) -> None:
    if summary is None:
        Path(folder, SUMMARY_NAME).unlink(missing_ok=True)
    else:
        Path(folder, SUMMARY_NAME).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")


def read_summary(folder: str | os.PathLike) -> dict[str, Any] | None:
    path = Path(folder, SUMMARY_NAME)
    try:
        return json.loads(path.read_bytes()) if path.is_file() else None
    except ValueError as error:
        raise OSError(f"{path} is damaged ({error}). It only fills in the model card, so it can be deleted.") from error
