"""The kinds of table that the docs publish, each made from results.json."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from search_transformer.evaluation.tables import filled_columns, markdown_table, percent, with_interval

from .tables import control

CONTROLS = "cited_deleted", "others_deleted", "flipped_fact", "one_step", "no_nodes"
LATENT_CONTROLS = "flipped_fact", "last_node", "random_parent", "no_nodes"


@dataclass
class Row:
    """
    Attributes:
        score: The name of the run's score that the row shows.
        controlled: The name of the score that has the controls, if that is another.
        baseline_score: The name of the baseline's score, if that is another.
        rule_run: The name of the run that scored the rule on these problems, if that is another.
    """

    label: str
    run: str
    score: str = ""
    controlled: str | None = None
    baseline_score: str = ""
    rule_run: str = ""


class Figures:
    def __init__(self, results: dict[str, Any]) -> None:
        self.conditions = results["conditions"]
        self._runs = {name: run for runs in results["tables"].values() for name, run in runs.items()}

    def __getitem__(self, name: str) -> dict[str, Any]:
        if name not in self._runs:
            raise SystemExit(f"The docs publish the run {name!r}, which these results lack. Let reproduce.py finish.")
        return self._runs[name]

    def seeds(self, row: Row) -> list[dict[str, Any]]:
        others = (run["scores"] for name, run in self._runs.items() if name.startswith(f"{row.run}, seed "))
        return [self[row.run]["scores"][row.score], *(each[row.score] for each in others if row.score in each)]

    def controlled(self, row: Row) -> dict[str, Any]:
        return self[row.run]["scores"][row.score if row.controlled is None else row.controlled]

    def baseline(self, row: Row, name: str) -> dict[str, Any]:
        return self[f"{row.run}, {name}"]["scores"][row.baseline_score or row.score]


Columns = dict[str, Callable[[Row, Figures], str]]


def yes_or_no(value: bool) -> str:
    return "yes" if value else "no"


def rule(row: Row, figures: Figures) -> str:
    """The task's shortcut. Rows with no task have the commonest answer."""
    scores = figures[row.rule_run or row.run]["scores"]
    if "shortcut" not in scores[""].get("controls", ()):
        return percent(scores[row.score]["commonest_answer_rate"])
    shortcut = scores[row.score].get("controls", {}).get("shortcut")
    return percent(shortcut["accuracy"]) if shortcut else ""


def plain(row: Row, figures: Figures) -> str:
    return percent(figures.baseline(row, "plain")["accuracy"])


def plain_with_f1(row: Row, figures: Figures) -> str:
    return control(figures.baseline(row, "plain"))


def lora(row: Row, figures: Figures) -> str:
    return with_interval(figures.baseline(row, "LoRA"))


def optimal(row: Row, figures: Figures) -> str:
    """Not every task knows its shortest plans."""
    further = (each.get("further_scores", {}) for each in figures.seeds(row))
    return ", ".join(percent(each["optimal"]) for each in further if "optimal" in each)


def under_control(name: str, row: Row, figures: Figures) -> str:
    return percent(figures.controlled(row)["controls"][name]["accuracy"])


def accuracy(row: Row, figures: Figures) -> str:
    """One seed has its interval, and several have a figure each."""
    first, *others = figures.seeds(row)
    return ", ".join(percent(each["accuracy"]) for each in (first, *others)) if others else with_interval(first)


def history(row: Row, figures: Figures) -> dict[str, str]:
    is_generated, was_scored = figures[row.run]["generated"], figures.seeds(row)[0]["scored_before"]
    return {"Our generator": yes_or_no(is_generated), "Scored before": yes_or_no(was_scored)}


BASELINES: Columns = {"Plain": plain, "Rule": rule}


def accuracies(rows: list[Row], figures: Figures, beside: Columns = BASELINES) -> str:
    def cells(row: Row) -> dict[str, str]:
        return {
            "Test": row.label,
            "CPU minutes": f"{figures[row.run]['training']['train_cpu_seconds'] / 60:.1f}",
            "Search": accuracy(row, figures),
            **{name: cell(row, figures) for name, cell in beside.items()},
            **history(row, figures),
        }

    return filled_columns(list(map(cells, rows)))


def hardest_third(report: dict[str, Any]) -> str:
    levels = report["by_difficulty"]
    hardest = levels[len(levels) * 2 // 3 :]
    return percent(fmean((each["accuracy"] for each in hardest), [each["num_examples"] for each in hardest]))


# Each from a report.
COLUMNS: dict[str, Callable[[dict[str, Any]], str]] = {
    "Hardest third": hardest_third,
    "Nodes": lambda report: f"{report['num_nodes']:.1f}",
    "MFLOPs": lambda report: f"{report['flops'] / 1e6:.1f}",
    "Branching": lambda report: percent(report["branching_rate"]),
    "Last node": lambda report: percent(report["controls"]["last_node"]["accuracy"]),
}


def side_by_side(heading: str, rows: list[Row], columns: list[str], figures: Figures) -> str:
    """Several models on one task, and what their rows have in common."""
    lines = (
        [row.label, accuracy(row, figures), *(COLUMNS[name](figures.seeds(row)[0]) for name in columns)] for row in rows
    )
    shared = {"Rule": rule(rows[0], figures), **history(rows[0], figures)}
    note = " ".join(f"{name}: {value}." for name, value in shared.items())
    return f"{markdown_table([heading, 'Accuracy', *columns], lines)}\n\n{note}"


def sweep(run: str, setting: str, figures: Figures) -> str:
    points = figures[run]["scores"][""]["sweeps"][setting]
    lines = [
        ["Accuracy", *(percent(each["accuracy"]) for each in points)],
        ["Nodes", *map(COLUMNS["Nodes"], points)],
    ]
    return markdown_table([f"`{setting}`", *(f"{each[setting]:g}" for each in points)], lines)


def controls(
    rows: list[Row], figures: Figures, names: tuple[str, ...] = CONTROLS, beside: Columns | None = None
) -> str:
    def cells(row: Row) -> dict[str, str]:
        report = figures.controlled(row)
        made = {name: control(scores) for name, scores in report["controls"].items()}
        named = {name.replace("_", " ").capitalize(): made.get(name, "") for name in names}
        others = {name: cell(row, figures) for name, cell in (beside or {}).items()}
        return {"Test": row.label, "Search": control(report), **named, **others}

    return filled_columns(list(map(cells, rows)))


def by_hops(run: str, figures: Figures, names: dict[str, str] | None = None) -> str:
    """`names` are the keys of further scores, each with the label of its line."""
    levels = figures[run]["scores"][""]["by_difficulty"]
    lines = [["Accuracy", *(percent(level["accuracy"]) for level in levels)]]
    for key, label in (names or {}).items():
        lines.append([label, *(percent(level["further_scores"][key]) for level in levels)])
    lines.append(["Nodes", *(f"{level['num_nodes']:.0f}" for level in levels)])
    return markdown_table(["Hops", *(str(level["difficulty"]) for level in levels)], lines)


def new_names(rows: list[Row], figures: Figures) -> str:
    lines = (
        [label, *(percent(figures[row.run]["scores"][score]["accuracy"]) for row in rows)]
        for label, score in {"The usual": "", "New": "new names"}.items()
    )
    return markdown_table(["Names", *(row.label for row in rows)], lines)


def long_prompts(rows: list[Row], figures: Figures) -> str:
    lines = (
        [
            row.label,
            f"`{name.rpartition(' ')[2]}`" if each["added"] else "nothing",
            f"{each['tokens']:,}",
            each["accuracy"],
            each["nodes"],
        ]
        for row in rows
        for name, scores in figures[row.run]["scripts"].items()
        if name.startswith("long prompts")
        for each in scores
    )
    return markdown_table(["Test", "Added", "Tokens", "Accuracy", "Nodes"], lines)


def explanations(rows: list[Row], columns: dict[str, str], figures: Figures) -> str:
    """`columns` has the heading of each of the script's figures."""

    def cells(own: dict[str, float]) -> list[str]:
        """All but the calibration error are percentages."""
        return [f"{own[name]:.{3 if name == 'calibration error' else 1}f}" for name in columns]

    lines = ([row.label, *cells(figures[row.run]["scripts"]["explanations"])] for row in rows)
    return markdown_table(["Test", *columns.values()], lines)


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
    rows = (
        [label, *(accuracy(Row(label, run), figures) for run in (name.partition(",")[0], name))]
        for name, label in labels.items()
    )
    return markdown_table(["Test and change", "The defaults", "With the change"], rows)


def perplexity(rows: list[Row], figures: Figures) -> str:
    scores = ((row.label, figures[row.run]["scripts"]["perplexity"]) for row in rows)
    lines = ([label, f"{each['backbone']:.2f}", f"{each['with the search']:.2f}"] for label, each in scores)
    return markdown_table(["Trained on", "The backbone alone", "With the search"], lines)


def conditions(figures: Figures) -> str:
    text = "Commit {commit}, torch {torch} and transformers {transformers}. The processor: {processor}."
    return text.format_map(figures.conditions)
