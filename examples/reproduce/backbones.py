"""A fresh pointer search on a frozen backbone, beside that backbone with LoRA, on test problems with new names."""

from functools import partial
from pathlib import Path

from search_transformer.data import read_rows

from .default_recipe import generated_rows, rumours_test
from .new_names import renamed_file
from .public_benchmarks import existing
from .runner import MODEL, SCRIPTS, Run

MINUTES, BACKBONE = 20.0, "distilbert/distilgpt2"
# A small batch, since the time allows only some hundreds of rows.
_LORA = ["--use_peft", "--per_device_train_batch_size", 2, "--pretrained_learning_rate", 1e-3, "--warmup_steps", 10]


def backbone_runs(data: Path, root: Path) -> list[Run]:
    runs, prosqa = [], partial(read_rows, existing(data / "prosqa", "test.jsonl"))
    scripts = {"perplexity": [SCRIPTS / "perplexity.py", MODEL, existing(data / "gsm8k", "test.jsonl")]}
    for task, rows in {"prosqa": prosqa, "rumours": rumours_test}.items():
        files = {root / f"{task}_train.jsonl": partial(generated_rows, task)} | renamed_file(root, task, rows)
        train, test = files
        # Validation rows would be scored for longer than the run trains.
        common = ["--model_name_or_path", BACKBONE, "--train_file", train, "--validation_fraction", 0]
        common += ["--max_cpu_minutes", MINUTES]
        scoring = ["--test_file", test, "--sweeps", False, "--max_new_tokens", 24, "--batch_size", 10]
        search, alone = [*common, "--freeze", "output"], [*common, "--architecture", "plain", *_LORA]
        runs += [
            Run(
                f"{task} on a backbone", search, [*scoring, "--only_controls", "one_step"], files=files, scripts=scripts
            ),
            Run(f"{task} on a backbone, LoRA", alone, [*scoring, "--controls", False], files=files),
        ]
    return runs
