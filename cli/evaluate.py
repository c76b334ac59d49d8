"""Score a model's generated answers, overall and by difficulty, and again under each control."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np

from search_transformer.configuration.values import option
from search_transformer.data.columns import Columns
from search_transformer.data.splitting import warn_of_overlap
from search_transformer.evaluation import evaluate_model
from search_transformer.evaluation.tables import format_report

from .data_flags import PROMPT_HASHES_NAME, VALIDATION_NAME
from .inference import InferenceArguments
from .parsing import Parser


@dataclass
class EvaluateArguments(InferenceArguments):
    validation_file: str | None = option("A file to score in place of --test_file.")
    completion_column: str | None = option("The column of answers, if it has none of the usual names.")
    controls: bool = option("Also score with the search or the facts tampered with.", True)
    only_controls: list[str] | None = option("Run only the controls of these names.")
    sweeps: bool = option("Also score with other values of U and of max_nodes.", True)
    format: Literal["json", "table"] = option("What to print.", "json")
    report_dir: str | None = option("Write the report there as JSON, as a table and as plots.")

    def __post_init__(self) -> None:
        if self.only_controls and not self.controls:
            raise ValueError("--only_controls has no effect, because --controls is off. Leave one of them out.")
        if self.test_file and self.validation_file:
            raise ValueError("Score one file at a time: give --test_file or --validation_file.")
        if self.report_dir is not None and find_spec("matplotlib") is None:
            raise ValueError("--report_dir draws plots, which need matplotlib. Install it, or the `plots` extra.")
        if self.validation_file:
            self.test_file, self.split = self.validation_file, "validation"
        held_out = Path(str(self.model_name_or_path), VALIDATION_NAME)
        if not (self.has_rows or self.task) and held_out.is_file():
            print(f"Scoring the rows that training held out, in {held_out}.", file=sys.stderr)
            self.test_file = str(held_out)
        super().__post_init__()


def run(arguments: Sequence[str]) -> None:
    (args,), _ = Parser("evaluate", EvaluateArguments).parse(arguments)
    task = args.get_task()
    rows: Sequence[Mapping[str, Any]]
    if args.has_rows:
        columns = Columns(args.prompt_column, args.completion_column, plain_text=False, context=args.context_column)
        rows = list(args.read(args.test_file, args.split, columns))
    elif task is not None:
        rows = args.problems(task, per_difficulty=100)
    else:
        raise ValueError("Name what to score with --test_file, --dataset_name or --task.")
    if (trained_on := Path(str(args.model_name_or_path), PROMPT_HASHES_NAME)).is_file():
        warn_of_overlap(np.load(trained_on), rows, "test")

    model, tokenizer = args.load()
    report = evaluate_model(
        model,
        tokenizer,
        args.rows_for(model, rows),
        task,
        args.only_controls or args.controls,
        args.sweeps,
        not args.disable_tqdm,
        **args.options(),
    )
    texts = {"json": json.dumps(report, indent=2), "table": format_report(report)}
    print(texts[args.format])
    if args.report_dir is not None:
        from search_transformer.evaluation.plots import save_plots

        folder = Path(args.report_dir)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "report.json").write_text(texts["json"] + "\n")
        (folder / "report.md").write_text(texts["table"] + "\n")
        save_plots({"model": report}, folder)
