"""A fresh pointer search on a frozen backbone, beside that backbone with LoRA, on test problems with new names."""

from functools import partial
from pathlib import Path

from search_transformer.data import read_rows

from .default_recipe import generated_rows, rumours_test
from .new_names import renamed_file
from .public_benchmarks import existing
from .runner import Run

MINUTES = 20.0
BACKBONES = {"distilgpt2": "distilbert/distilgpt2", "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
# A small batch, since the time allows only some hundreds of rows.
_LORA = ["--use_peft", "--per_device_train_batch_size", 2, "--pretrained_learning_rate", 1e-3, "--warmup_steps", 10]


def backbone_runs(data: Path, root: Path, minutes: float) -> list[Run]:
    """`data` holds ProsQA's test.jsonl."""
    runs = []
    for task, rows in {"prosqa": partial(read_rows, existing(data, "test.jsonl")), "rumours": rumours_test}.items():
        files = {root / f"{task}_train.jsonl": partial(generated_rows, task)} | renamed_file(root, task, rows)
        train, test = files
        for short, name in BACKBONES.items():
            # Validation rows would be scored for longer than the run trains.
            common = ["--train_file", train, "--max_cpu_minutes", minutes, "--validation_fraction", 0]
            search = ["--model_name_or_path", name, "--freeze", "output", *common]
            alone = ["--model_name_or_path", name, "--architecture", "plain", *_LORA, *common]
            scoring = ["--test_file", test, "--sweeps", False, "--max_new_tokens", 24, "--batch_size", 10]
            runs += [
                Run(f"{task}, {short}", search, [*scoring, "--only_controls", "one_step"], files=files),
                Run(f"{task}, {short}, LoRA", alone, [*scoring, "--controls", False], files=files),
            ]
    return runs
