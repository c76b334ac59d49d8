"""Turns the results of runs into Markdown tables."""

from statistics import fmean
from typing import Any

from search_transformer.evaluation.report import CONTROLS
from search_transformer.evaluation.tables import filled_columns, markdown_table, percent, with_interval

FURTHER = ("f1", "optimal", "invented")


def hardest_third(result: dict[str, Any]) -> str:
    """The mean over the highest third of the difficulties, rounded to a whole number of them."""
    levels = [level["accuracy"] for level in result.get("by_difficulty", [])]
    return percent(fmean(levels[-max(round(len(levels) / 3), 1) :])) if levels else ""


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
        "hardest third": hardest_third(result),
        "nodes": f"{result['num_nodes']:.1f}",
        "rank corr.": "" if correlation is None else f"{correlation:.2f}",
        "branching": percent(result["branching_rate"]) if "last_node" in controls else "",
        "parameters": f"{result['num_parameters']:,}",
        "MFLOPs": f"{result['flops'] / 1e6:.1f}" if "flops" in result else "",
        **{key.replace("_", " "): control(controls[key]) if key in controls else "" for key in CONTROLS},
    }


def table(results: dict[str, dict[str, Any]], without: tuple[str, ...] = ()) -> str:
    return filled_columns([cells(name, result) | dict.fromkeys(without, "") for name, result in results.items()])


def plans_by_length(results: dict[str, dict[str, Any]]) -> str:
    columns = {
        name: {level["difficulty"]: level for level in result["by_difficulty"]} for name, result in results.items()
    }

    def cell(level: dict[str, Any] | None) -> str:
        rates = [] if level is None else [level["accuracy"], level["further_scores"]["optimal"]]
        return " / ".join(map(percent, rates)) + (f" ({level['num_examples']})" if level else "")

    lengths = sorted({length for levels in columns.values() for length in levels})
    rows = ([length, *(cell(levels.get(length)) for levels in columns.values())] for length in lengths)
    return markdown_table(["actions", *columns], rows)


def by_hops(results: dict[str, dict[str, Any]]) -> str:
    levels = {name: result.get("by_difficulty", []) for name, result in results.items()}
    hops = {str(each): "" for each in sorted({level["difficulty"] for own in levels.values() for level in own})}
    cells = ({str(level["difficulty"]): percent(level["accuracy"]) for level in own} for own in levels.values())
    return filled_columns([{"hops": name, **hops, **own} for name, own in zip(levels, cells, strict=True)])
