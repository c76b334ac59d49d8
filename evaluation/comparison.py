"""The search beside a baseline: a table, and a verdict. `reports` are by the model's name, the search's first."""

from typing import Any

from .metrics import is_ahead
from .tables import filled_columns, percent, with_interval

Reports = dict[str, dict[str, Any]]


def verdict(reports: Reports) -> str:
    (_, search), (name, baseline) = reports.items()
    gap = percent(abs(search["accuracy"] - baseline["accuracy"]))
    if all(report["interval"][0] <= report["commonest_answer_rate"] for report in reports.values()):
        return "Neither model is clearly better than always giving the commonest answer."
    if is_ahead(baseline, search):
        return f"The search is not worth it here: {name} is {gap} points ahead."
    if not is_ahead(search, baseline):
        return f"The search shows no gain here: a difference of {gap} points from {name} may be chance."
    if "one_beam" in search["controls"] and is_ahead(search, search["controls"]["one_beam"]):
        return f"The search is worth it here: it is {gap} points ahead of {name}, by checking its answers' steps."
    if not is_ahead(search, search["controls"]["no_nodes"]):
        return f"The model is {gap} points ahead of {name}, but not by searching: it does as well with no nodes."
    return f"The search is worth it here: it is {gap} points ahead of {name}, and needs its nodes for that."


def format_comparison(reports: Reports, split: str) -> str:
    def row(name: str, accuracy: str, report: dict[str, Any] | None = None) -> dict[str, Any]:
        return {
            "model": name,
            "accuracy % (95% interval)": accuracy,
            "CPU min": f"{report['train_cpu_seconds'] / 60:.1f}" if report else "",
            "steps": report["train_steps"] if report else "",
            "parameters": f"{report['num_parameters']:,}" if report else "",
            "MFLOPs": f"{report['flops'] / 1e6:.1f}" if report else "",
        }

    search = reports["search"]
    rows = [row(name, with_interval(report), report) for name, report in reports.items()]
    rows.append(row("commonest answer", percent(search["commonest_answer_rate"])))
    for name, scores in search["controls"].items():
        rows.append(row(name if name == "shortcut" else f"search, {name.replace('_', ' ')}", with_interval(scores)))
    return f"{filled_columns(rows)}\n\nScored on {search['num_examples']:,} {split} examples.\n{verdict(reports)}"
