"""A fresh pointer search on a frozen backbone, beside that backbone with LoRA, on test problems with new names."""

from functools import partial
from pathlib import Path

from search_transformer.data import read_rows

from .default_recipe import generated_rows, rumours_test
from .new_names import renamed_file
from .public_benchmarks import existing
from .runner import EXAMPLES, Run

MINUTES = 19.0
BACKBONES = {"distilgpt2": "distilbert/distilgpt2", "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
# A small batch, since the time allows only some hundreds of rows.
_LORA = ["--batch_size", 2, "--learning_rate", 1e-3]


def backbone_runs(data: Path, root: Path, minutes: float) -> list[Run]:
    """`data` holds ProsQA's test.jsonl."""
    runs = []
    for task, rows in {"prosqa": partial(read_rows, existing(data, "test.jsonl")), "rumours": rumours_test}.items():
        files = {root / f"{task}_train.jsonl": partial(generated_rows, task)} | renamed_file(root, task, rows)
        train, test = files
        for short, name in BACKBONES.items():
            common = ["--model_name_or_path", name, "--train_file", train]
            # Validation rows would be scored for longer than the run trains.
            search = [*common, "--freeze", "output", "--max_cpu_minutes", minutes, "--validation_fraction", 0]
            scoring = ["--test_file", test, "--sweeps", False, "--max_new_tokens", 24, "--batch_size", 10]
            alone = {"program": (EXAMPLES / "backbone_alone.py",), "files": files}
            runs += [
                Run(f"{task}, {short}", search, [*scoring, "--only_controls", "swapped_nodes"], files=files),
                Run(f"{task}, {short}, LoRA", [*common, "--cpu_minutes", minutes, *_LORA], scoring[:2], **alone),
            ]
    return runs
