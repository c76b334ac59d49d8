"""The tables that the docs publish, each made from results.json."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from search_transformer.evaluation.tables import filled_columns, markdown_table, percent, with_interval

from .tables import control

CONTROLS = "cited_deleted", "others_deleted", "flipped_fact", "one_step", "no_nodes", "shortcut"


@dataclass
class Row:
    """
    Attributes:
        controlled: The name of the score that has the controls.
    """

    label: str
    run: str
    controlled: str = ""


class Figures:
    def __init__(self, results: dict[str, Any]) -> None:
        self.conditions = results["conditions"]
        self._runs = {name: run for runs in results["tables"].values() for name, run in runs.items()}

    def __getitem__(self, name: str) -> dict[str, Any]:
        if name not in self._runs:
            raise SystemExit(f"The docs publish the run {name!r}, which these results lack. Let reproduce.py finish.")
        return self._runs[name]

    def seeds(self, row: Row) -> list[dict[str, Any]]:
        others = (run for name, run in self._runs.items() if name.startswith(f"{row.run}, seed "))
        return [run["scores"][""] for run in (self[row.run], *others)]


def yes_or_no(value: bool) -> str:
    return "yes" if value else "no"


def accuracies(rows: list[Row], figures: Figures) -> str:
    """One seed has its interval, and several have a figure each."""

    def cells(row: Row) -> dict[str, str]:
        run, (first, *others) = figures[row.run], figures.seeds(row)
        each_seed = ", ".join(percent(each["accuracy"]) for each in (first, *others))
        return {
            "Test": row.label,
            "CPU minutes": f"{run['training']['train_cpu_seconds'] / 60:.1f}",
            "Search": each_seed if others else with_interval(first),
            "Plain": percent(figures[f"{row.run}, plain"]["scores"][""]["accuracy"]),
            "Our generator": yes_or_no(run["generated"]),
            "Scored before": yes_or_no(first["scored_before"]),
        }

    return filled_columns(list(map(cells, rows)))


def controls(rows: list[Row], figures: Figures) -> str:
    def cells(row: Row) -> dict[str, str]:
        scores = figures[row.run]["scores"]
        report = scores[row.controlled]
        made = scores[""].get("controls", {}) | report["controls"]
        own = {name: control(made[name]) if name in made else "" for name in CONTROLS}
        named = {name.replace("_", " ").capitalize(): cell for name, cell in own.items()}
        return {"Test": row.label, "Search": control(report), **named}

    return filled_columns(list(map(cells, rows)))


def by_hops(run: str, figures: Figures) -> str:
    levels = figures[run]["scores"][""]["by_difficulty"]
    header = ["Hops", *(str(level["difficulty"]) for level in levels)]
    return markdown_table(header, [["Accuracy", *(percent(level["accuracy"]) for level in levels)]])


def hotpotqa(figures: Figures) -> str:
    labels = {
        "BM25": "BM25",
        "cosine": "The encoder's cosine with the question",
        "cited": "The search's explanation",
        "filled up": "The same, filled up with the others that had most weight",
    }
    scores = figures["hotpotqa"]["scripts"]["sentences"]
    rows = (
        [label, f"{scores[name]['sentences']:.1f}", *(percent(scores[name][key]) for key in ("recall", "reader's F1"))]
        for name, label in labels.items()
    )
    table = markdown_table(["Sentences from", "How many", "Recall", "The reader's F1"], rows)
    return f"{table}\n\nThe search's own answers have an F1 of {percent(scores['own F1'])}."


def changes(labels: dict[str, str], figures: Figures) -> str:
    """Each of these runs beside the one that its name starts with."""

    def accuracy(name: str) -> str:
        return with_interval(figures[name]["scores"][""])

    rows = ([label, accuracy(name.partition(",")[0]), accuracy(name)] for name, label in labels.items())
    return markdown_table(["Test and change", "The defaults", "With the change"], rows)


def conditions(figures: Figures) -> str:
    text = "Commit {commit}, torch {torch} and transformers {transformers}. The processor: {processor}."
    return text.format_map(figures.conditions)


TEXT = [
    Row("`traits`", "traits"),
    Row("StepGame", "stepgame", controlled="sample"),
    Row("Kinship", "kinship"),
    Row("Birthdays", "birthdays"),
]
CHANGES_ON_TEXT = {
    "kinship, no offsets": "Kinship, without offsets",
    "birthdays, no offsets": "Birthdays, without offsets",
    "new wordings, encoder": "New wordings, with the encoder",
}

FIGURES: dict[str, Callable[[Figures], str]] = {
    "conditions": conditions,
    "text": partial(accuracies, TEXT),
    "controls on text": partial(controls, TEXT),
    "stepgame": partial(by_hops, "stepgame"),
    "changes on text": partial(changes, CHANGES_ON_TEXT),
    "hotpotqa": hotpotqa,
}
