"""A report as Markdown tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def filled_columns(rows: Sequence[Mapping[str, Any]]) -> str:
    """A table of the first row's keys, without those that are empty in every row."""
    columns = [column for column in rows[0] if any(row[column] != "" for row in rows)]
    return markdown_table(columns, ([row[column] for column in columns] for row in rows))


def percent(rate: float) -> str:
    return f"{100 * rate:.1f}"


def with_interval(scores: dict[str, Any]) -> str:
    low, high = map(percent, scores["interval"])
    return f"{percent(scores['accuracy'])} ({low} to {high})"


def format_report(report: dict[str, Any]) -> str:
    controls = report.get("controls", {})
    further = list(report.get("further_scores", {}))
    header = ["difficulty", "accuracy % (95% interval)", *further, "nodes"]
    names = [name.replace("_", " ") for name in controls]

    def line(label: Any, scores: dict[str, Any], others: Iterable[dict[str, Any] | None]) -> list[Any]:
        rates = ["" if other is None else percent(other["accuracy"]) for other in others]
        own = [percent(scores["further_scores"][name]) for name in further]
        return [label, with_interval(scores), *own, f"{scores['num_nodes']:.1f}", *rates]

    levels = [{level["difficulty"]: level for level in control["by_difficulty"]} for control in controls.values()]
    lines = [
        line(level["difficulty"], level, (control.get(level["difficulty"]) for control in levels))
        for level in report["by_difficulty"]
    ]
    correlation, branching = report["nodes_difficulty_correlation"], report["branching_rate"]
    parts = [
        markdown_table([*header, *names], [*lines, line("all", report, controls.values())]),
        f"{report['num_examples']:,} examples, {report['num_parameters']:,} parameters, {report['flops'] / 1e6:.1f} "
        f"MFLOPs an answer. Cap hit: {percent(report['cap_hit_rate'])}%. Always the commonest answer: "
        f"{percent(report['commonest_answer_rate'])}%."
        + ("" if branching is None else f" Expansions that branch: {percent(branching)}%.")
        + ("" if correlation is None else f" Rank correlation of nodes with difficulty: {correlation:.2f}."),
    ]
    if "calibration_error" in report:
        error, sure = report["calibration_error"], percent(report["sure_rate"])
        parts.append(f"Calibration error: {error:.3f}. Answers with a confidence of 0.5 or more: {sure}%.")
        points = report["by_share_answered"][::-4]
        rows = [[f"{p['min_confidence']:.4f}", percent(p["share_answered"]), percent(p["accuracy"])] for p in points]
        parts.append(markdown_table(["min_confidence", "answered %", "accuracy %"], rows))
    for name, points in report.get("sweeps", {}).items():
        rows = [[*line(f"{point[name]:g}", point, []), f"{point['flops'] / 1e6:.1f}"] for point in points]
        parts.append(markdown_table([name, *header[1:], "MFLOPs"], rows))
    return "\n\n".join(parts)
