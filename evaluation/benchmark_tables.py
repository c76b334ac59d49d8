"""The benchmark's report as Markdown tables."""

from typing import Any

from .tables import filled_columns, markdown_table


def format_benchmark(report: dict[str, Any]) -> str:
    parts = [f"{report['device']}, {report['threads']} thread(s), {report['dtype']}."]
    for name, results in report["shapes"].items():
        shape = results["shape"]
        parts.append(
            f"**{name}**: width {shape['hidden_size']}, {shape['num_hidden_layers']} layer(s) a stack, "
            f"{shape['prompt_length']} prompt tokens, {shape['max_nodes']} nodes, {results['parameters']['search']:,} "
            f"parameters. Matrix products run at {results['flops_per_second'] / 1e9:.0f} GFLOPs a second."
        )
        parts += [_methods(results["batches"]), _after_prefill(results["batches"], shape["max_nodes"])]
    return "\n\n".join(parts)


def _milliseconds(result: dict[str, float], count: int = 1) -> str:
    median, least, most = (1000 * result.get(name, 0) / count for name in ("seconds", "least", "most"))
    digits = 0 if median >= 100 else 1 if median >= 10 else 2
    return f"{median:.{digits}f}" + (f" ({least:.{digits}f} to {most:.{digits}f})" if most else "")


def _methods(batches: list[dict[str, Any]]) -> str:
    modes = [mode for mode in ("inference", "training") if mode in batches[0]]

    def cells(results: dict[str, Any], method: str) -> list[str]:
        if (own := results.get(method)) is None:
            return [""] * 3
        memory = f"{own['peak_bytes'] / 1e6:,.1f}" if "peak_bytes" in own else ""
        split = f" in each of {own['passes']} passes" if own.get("passes", 1) > 1 else ""
        return [_milliseconds(own), f"{own['seconds'] / results['search']['seconds']:.2f}", memory + split]

    header = ["batch", "method", *(title for mode in modes for title in (f"{mode}, ms", "ratio", "peak MB"))]
    rows = [
        [batch["batch_size"], method, *(cell for mode in modes for cell in cells(batch[mode], method))]
        for batch in batches
        for method in batch["inference"]
    ]
    return markdown_table(header, rows)


def _after_prefill(batches: list[dict[str, Any]], nodes: int) -> str:
    def cells(batch: dict[str, Any]) -> dict[str, Any]:
        results = batch["after_prefill"]

        def ratio(first: str, second: str, factor: float = 1) -> str:
            known = first in results and second in results
            return f"{factor * results[first]['seconds'] / results[second]['seconds']:.2f}" if known else ""

        return {
            "batch": batch["batch_size"],
            "a node, ms": _milliseconds(results["nodes"], nodes),
            "a Llama token, ms": _milliseconds(results["token"]) if "token" in results else "",
            "node / token": ratio("nodes", "token", 1 / nodes),
            "pointer node / token": ratio("pointer_node", "token"),
            "compiled / not": ratio("nodes_compiled", "nodes"),
            "10 times the nodes": ratio("ten_times_the_nodes", "nodes"),
            "one late row / all late": ratio("one_halts_late", "all_halt_late"),
            "memory, 4 times the prompt": f"{results['memory_at_four_times_the_prompt']:.2f}",
        }

    return filled_columns([cells(batch) for batch in batches])
