"""Reports as plots. Needs the `plots` extra."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def save_plots(reports: Mapping[str, dict[str, Any]], folder: str | os.PathLike) -> None:
    """Plot accuracy and nodes against difficulty, and accuracy against compute and against the share answered.

    Each named report has a line, and a single one has its controls too. Rows with no difficulty get the last two plots.
    """
    curves = dict(reports)
    if len(reports) == 1:
        curves |= {
            name.replace("_", " "): scores for name, scores in next(iter(reports.values())).get("controls", {}).items()
        }

    if any(report["by_difficulty"] for report in reports.values()):
        axes = _axes("difficulty", "accuracy (%)")
        for name, scores in curves.items():
            levels = scores["by_difficulty"]
            x = [level["difficulty"] for level in levels]
            style = "o-" if name in reports else ".--"
            (line,) = axes.plot(x, [100 * level["accuracy"] for level in levels], style, label=name)
            if name in reports:
                low, high = ([100 * level["interval"][end] for level in levels] for end in (0, 1))
                axes.fill_between(x, low, high, color=line.get_color(), alpha=0.2)
        _save(axes, Path(folder, "accuracy_by_difficulty.png"))

        axes = _axes("difficulty", "mean nodes")
        for name, report in reports.items():
            axes.plot(
                *([level[key] for level in report["by_difficulty"]] for key in ("difficulty", "num_nodes")),
                "o-",
                label=name,
            )
        axes.set_ylim(bottom=0)
        _save(axes, Path(folder, "nodes_by_difficulty.png"))

    axes = _axes("MFLOPs an answer", "accuracy (%)")
    axes.set_xscale("log")
    for name, report in reports.items():
        sweeps = {f"{name}, {knob} swept": points for knob, points in report.get("sweeps", {}).items()}
        for label, points in (sweeps or {name: [report]}).items():
            axes.plot(
                [point["flops"] / 1e6 for point in points],
                [100 * point["accuracy"] for point in points],
                "o-",
                label=label,
            )
    _save(axes, Path(folder, "accuracy_by_compute.png"))

    axes = _axes("rows answered, the surest first (%)", "accuracy (%)")
    for name, report in reports.items():
        points = report.get("by_share_answered", ())
        axes.plot(*([100 * point[key] for point in points] for key in ("share_answered", "accuracy")), "o-", label=name)
    axes.set_xlim(0, 102)
    _save(axes, Path(folder, "accuracy_by_share_answered.png"))


def _axes(x_label: str, y_label: str) -> Any:
    axes = Figure(figsize=(8, 4), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    return axes


def _save(axes: Any, path: Path) -> None:
    axes.figure.legend(loc="outside right upper", frameon=False)
    axes.figure.savefig(path, dpi=110)
