"""What the runs on public test sets share."""

import json
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

from transformers import AutoModelForCausalLM

from search_transformer.baselines import match_parameters
from search_transformer.data import read_rows

from .records import RESULTS_NAME


def existing(folder: Path, name: str) -> Path:
    """Checked before any training starts."""
    if not (folder / name).is_file():
        raise SystemExit(f"There is no {folder / name}. docs/results.md says what --data_dir must hold.")
    return folder / name


def cpu_minutes(folder: Path) -> float:
    return json.loads((folder / RESULTS_NAME).read_text())["train_cpu_seconds"] / 60


def as_flags(values: dict[str, Any]) -> list[Any]:
    flags = []
    for key, value in values.items():
        written = json.dumps(value) if isinstance(value, dict) else value
        flags += [f"--{key}", *(written if isinstance(written, list) else [written])]
    return flags


def like_the_output_transformer(search_folder: Path) -> list[Any]:
    """The search's CPU time, and its OT, widened to its number of parameters."""
    search = AutoModelForCausalLM.from_pretrained(search_folder)
    config, blocks = search.config, search.config.text_config
    sizes = {
        "architecture": "plain",
        "hidden_size": config.hidden_size,
        "num_attention_heads": config.num_attention_heads,
        "num_hidden_layers": blocks.num_hidden_layers,
        "token_mixing_width": config.output_mixing_width,
    }
    matched = match_parameters(search.num_parameters(), vocab_size=config.vocab_size, **sizes)
    sizes["intermediate_size"] = matched.text_config.intermediate_size
    return as_flags(sizes | {"max_cpu_minutes": cpu_minutes(search_folder)})


def with_beams(scoring: list[Any], *counts: int) -> dict[str, list[Any]]:
    return {f"{count} beams": [*scoring, "--controls", False, "--num_beams", count] for count in counts}


def commonest_answer(train_file: Path, test_file: Path) -> float:
    ((answer, _),) = Counter(row["completion"] for row in read_rows(train_file)).most_common(1)
    return fmean(row["completion"] == answer for row in read_rows(test_file))
