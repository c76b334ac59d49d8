"""Turns the results of runs into Markdown tables."""

import json
from typing import Any

from search_transformer.evaluation.report import CONTROLS
from search_transformer.evaluation.tables import filled_columns, percent, with_interval

FURTHER = ("f1", "optimal", "invented")


def control(scores: dict[str, Any]) -> str:
    """The accuracy, and for sets the F1. A search that is cut short may still find one of many answers."""
    return " / ".join(percent(scores[name]) for name in ("accuracy", "f1") if name in scores)


def cells(name: str, result: dict[str, Any]) -> dict[str, Any]:
    controls, correlation = result.get("controls", {}), result.get("nodes_difficulty_correlation")
    return {
        "run": name,
        "CPU min": f"{result['train_cpu_seconds'] / 60:.1f}",
        "steps": result["train_steps"],
        "level": result.get("curriculum_level", ""),
        "accuracy": with_interval(result),
        **{
            name: percent(result["further_scores"][name]) if name in result.get("further_scores", ()) else ""
            for name in FURTHER
        },
        "nodes": f"{result['num_nodes']:.1f}",
        "rank corr.": "" if correlation is None else f"{correlation:.2f}",
        "branching": percent(result["branching_rate"]) if "last_node" in controls else "",
        "parameters": f"{result['num_parameters']:,}",
        "MFLOPs": f"{result['flops'] / 1e6:.1f}" if "flops" in result else "",
        **{key.replace("_", " "): control(controls[key]) if key in controls else "" for key in CONTROLS},
    }


def table(runs: dict[str, Any]) -> str:
    """A row for each score of each run, and then what their scripts printed."""
    rows = [
        cells(", ".join(filter(None, [name, score])), run["training"] | report)
        for name, run in runs.items()
        for score, report in run["scores"].items()
    ]
    figures = (
        f"{name}, {key}: {json.dumps(each)}" for name, run in runs.items() for key, each in run["scripts"].items()
    )
    return "\n\n".join([*([filled_columns(rows)] if rows else []), *figures])
