"""The model card, and the record of a training run that fills it in."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCard, ModelCardData

from ..configuration.presets import LATENT_SETTINGS

SUMMARY_NAME = "training_summary.json"
CARD_NAME = "README.md"
_CARD_MARK = "<!-- Written by search-transformer ({}). Once you edit this card, it is no longer rewritten. -->"
# The cards of earlier releases, and those of Trainer, ask whoever edits them to remove these words.
_UNEDITED_MARKS = (
    "Written by search-transformer. Remove this line",
    "generated automatically according to the information the Trainer had access to",
)
_BLANK_DESCRIPTION = (
    "This is the model card of a 🤗 transformers model that has been pushed on the Hub. This model card has been "
    "automatically generated."
)
_SHOWN_SETTINGS = (
    *("utility_threshold", "max_nodes", "search_strategy", "expansion_attention", "child_penalty"),
    *("utility_target", "train_max_nodes", "train_node_selection", "backbone_name"),
)
_SHOWN_IF_SET = ("max_depth", "max_children", "num_codes")
_USAGE = """from transformers import AutoModelForCausalLM, AutoTokenizer

name = {name!r}
model = AutoModelForCausalLM.from_pretrained(name, trust_remote_code=True)
tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=True)
{facts}
inputs = {encode}
output = model.generate(**inputs, max_new_tokens={max_new_tokens})
print(tokenizer.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True))
print(model.search(**inputs).num_nodes)"""
_LOAD_FACTS = (
    'model.load_facts("facts.tsv")  # Your own, like those of training. This needs the search-transformer package.\n'
)
_ENCODE_TEXT = 'tokenizer({!r}, return_tensors="pt")'
_ENCODE_CHAT = """tokenizer.apply_chat_template(
    [{{"role": "user", "content": {!r}}}], add_generation_prompt=True, return_tensors="pt"
)"""


def build_card(model: Any, name: str, **metadata: Any) -> str:
    """`name` is what the usage snippet loads. `metadata` adds to the card's own, as `license` or `tags` do."""
    config, summary = model.config, model.training_summary or {}
    given = merge_metadata(summary.get("metadata", {}), {"tags": model.model_tags}, metadata)
    tags = given.pop("tags")
    if "/" in (config.backbone_name or ""):
        given.setdefault("base_model", config.backbone_name)
    data = ModelCardData(
        library_name="transformers",
        pipeline_tag="text-generation",
        tags=["search-transformer", "latent-reasoning", "custom_code", *tags],
        **given,
    )
    settings = {setting: getattr(config, setting) for setting in _SHOWN_SETTINGS}
    settings |= {setting: value for setting in _SHOWN_IF_SET if (value := getattr(config, setting))}
    if config.has_pointers:
        settings = {setting: value for setting, value in settings.items() if setting not in LATENT_SETTINGS}
        settings = {name: getattr(config, name) for name in ("action_space", "nodes_per_step")} | settings
        settings["encoder_name"] = config.encoder_name and public_name(config.encoder_name)
    settings |= model._with_generation_defaults({})
    usage = _USAGE.format(
        name=name,
        facts=_LOAD_FACTS * ("shared facts" in summary.get("data", {})),
        encode=(_ENCODE_CHAT if summary.get("is_chat") else _ENCODE_TEXT).format(summary.get("prompt", "Your prompt")),
        max_new_tokens=min(model.generation_config.max_new_tokens or 32, config.max_sequence_length // 4),
    )
    sections = [
        f"---\n{data.to_yaml()}\n---",
        _CARD_MARK.format(""),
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
    text = "\n\n".join(sections) + "\n"
    return text.replace(_CARD_MARK.format(""), _CARD_MARK.format(_checksum(text)), 1)


def merge_metadata(*sources: dict[str, Any]) -> dict[str, Any]:
    """A later value wins, except that tags add up."""
    merged: dict[str, Any] = {}
    tags: list[str] = []
    for source in sources:
        merged |= {key: value for key, value in source.items() if value is not None}
        more = merged.pop("tags", [])
        tags += [more] if isinstance(more, str) else more
    return {**merged, "tags": list(dict.fromkeys(tags))}


def is_edited_card(path: Path) -> bool:
    """Whether a person wrote or changed the card. Pushing a tokenizer leaves a blank form, which nobody wrote."""
    if not path.exists():
        return False
    text = path.read_text(encoding="utf-8", errors="replace")
    if mark := re.search(r"Written by search-transformer \((\w+)\)", text):
        return _checksum(text.replace(mark[1], "", 1)) != mark[1]
    data = ModelCardData(tags=[], library_name="transformers")
    blank = ModelCard.from_template(data, model_description=_BLANK_DESCRIPTION).content
    return _checksum(text) != _checksum(blank) and not any(words in text for words in _UNEDITED_MARKS)


def public_name(name: str) -> str:
    """For files that may be shared: a Hub name as it is, and a folder by its last part alone."""
    is_folder = name and (Path(name).exists() or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name))
    return Path(name).resolve().name if is_folder else name


def _checksum(text: str) -> str:
    # Spacing is left out, since the Hub's client reads a card and writes it again whenever it pushes.
    return hashlib.sha256("".join(text.split()).encode()).hexdigest()[:12]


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
    if not summary:
        Path(folder, SUMMARY_NAME).unlink(missing_ok=True)
    else:
        Path(folder, SUMMARY_NAME).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
