"""Reads a command's flags from the source of its dataclasses. Importing those would take seconds, because of torch."""

import ast
import re
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_TRAINING = "SourceArguments", "ModelArguments", "SearchTrainingArguments"
_DATACLASSES = {"train": _TRAINING, "compare": (*_TRAINING, "CompareArguments"), "preview": ("TrainingDataArguments",)}
_ELSEWHERE = {
    "transformers": ["training_args.py"],
    "search_transformer": ["training/arguments.py", "configuration/*config*.py", "baselines/configuration.py"],
    "search_transformer_cli": ["*.py"],
}
SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "max_position_embeddings")
STACKS = ("expansion_config", "transition_config", "text_config")
_WITHOUT_FLAG = ("prompt_end_token_id", "architecture", "backbone_name", "encoder_name", "lm_head_bias")


@dataclass
class Flag:
    """`kind` is its annotation, with `bool` if it needs no value. `default` is as it is written."""

    kind: str
    help: str
    default: str = "None"


@cache
def _classes() -> dict[str, ast.ClassDef]:
    folders: Any = {package: find_spec(package) for package in _ELSEWHERE}
    files = (
        file
        for package, patterns in _ELSEWHERE.items()
        for pattern in patterns
        for file in Path(folders[package].origin).parent.glob(pattern)
    )
    nodes = (node for file in files for node in ast.parse(file.read_bytes()).body)
    return {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}


@cache
def _fields(name: str) -> dict[str, Flag]:
    """With those of its bases. A field is a value, or a call that takes its help and then its default."""
    if (node := _classes().get(name)) is None:
        return {}
    flags = {name: flag for base in node.bases for name, flag in _fields(ast.unparse(base)).items()}
    for field in (each for each in node.body if isinstance(each, ast.AnnAssign) and each.value):
        call: Any = field.value
        parts: dict[Any, Any] = {"default": call}
        if isinstance(call, ast.Call):
            parts = dict(zip(("metadata", "default"), call.args, strict=False)) | {
                k.arg: k.value for k in call.keywords
            }
        kind, text = ast.unparse(field.annotation), parts.get("metadata")
        if isinstance(text, ast.Dict):
            metadata = dict(zip(map(ast.unparse, filter(None, text.keys)), text.values, strict=True))
            kind, text = kind + " | bool" * ("'const'" in metadata), metadata.get("'help'")
        default = ast.unparse(parts["default"]) if "default" in parts else "None"
        flags[ast.unparse(field.target)] = Flag(kind, getattr(text, "value", ""), default)
    return flags


def model_flags() -> dict[str, Flag]:
    """One for each setting that a config's docstring describes, so that a name is learned once."""
    flags = {
        "block_type": Flag("str", "The family of stock blocks, such as gpt_neox, llama or bert."),
        **dict.fromkeys(SIZES, Flag("int", "Of the stacks of a new model, or of those that a backbone is given.")),
        **dict.fromkeys(STACKS, Flag("dict", "Refines one stack of a new model, as JSON or as a YAML mapping.")),
    }
    for config in ("SearchTransformerConfig", "BaselineConfig"):
        fields, text = _fields(config) | {"preset": Flag("str", "")}, ast.get_docstring(_classes()[config]) or ""
        for name, description in re.findall(r"^    (\w+): (.+(?:\n {8}.+)*)", text, re.M):
            if name not in _WITHOUT_FLAG:
                flags[name] = Flag(fields[name].kind, description)
    return flags


def flags_of(command: str) -> dict[str, Flag]:
    classes = _DATACLASSES.get(command, [f"{command.title()}Arguments"])
    flags = {name: flag for each in classes for name, flag in _fields(each).items() if not name.startswith("_")}
    return flags | (model_flags() if "ModelArguments" in classes else {})


@cache
def description_of(command: str) -> str | None:
    return ast.get_docstring(ast.parse(Path(__file__).with_name(f"{command}.py").read_bytes()))
