"""The model's code as one file, which a checkpoint carries so that it loads where this package is not installed."""

import ast
import os
from functools import cache
from pathlib import Path

CODE_MODULE = "modeling_search_transformer"
AUTO_MAP = {
    "AutoConfig": f"{CODE_MODULE}.SearchTransformerConfig",
    "AutoModel": f"{CODE_MODULE}.SearchTransformerModel",
    "AutoModelForCausalLM": f"{CODE_MODULE}.SearchTransformerForCausalLM",
    "AutoModelForSequenceClassification": f"{CODE_MODULE}.SearchTransformerForSequenceClassification",
}
# The check comes first, since an older transformers fails on the imports that follow it.
_CODE_HEADER = """# The modules of the search-transformer package (Apache-2.0), joined for `trust_remote_code=True`.
from transformers.utils.versions import require_version

require_version("transformers>=5.24", "This model needs a newer transformers. Run: pip install --upgrade transformers")
"""
_CODE_FOOTER = """

# `transformers serve` looks for a model's class in that package alone. It has several module objects, of one type.
type(import_module("transformers")).SearchTransformerForCausalLM = SearchTransformerForCausalLM
register_pipeline()
"""


def write_code(folder: str | os.PathLike) -> None:
    Path(folder, f"{CODE_MODULE}.py").write_text(joined_source(), encoding="utf-8")


@cache
def joined_source() -> str:
    """Each module after those that it imports, without those imports. So no two may define the same name."""
    here = Path(__file__)
    if here.stem == CODE_MODULE:
        return here.read_text(encoding="utf-8")
    package = here.parents[1]
    sources: dict[Path, str] = {}

    def add(path: Path) -> None:
        text = path.read_text(encoding="utf-8")
        lines = text.splitlines(keepends=True)
        dropped: set[int] = set()
        for node in ast.parse(text).body:
            if isinstance(node, ast.ImportFrom) and node.level:
                target = path.parents[node.level - 1].joinpath(*str(node.module).split("."))
                target = target / "__init__.py" if target.is_dir() else target.with_suffix(".py")
                if target not in sources:
                    add(target)
                dropped.update(range(node.lineno - 1, node.end_lineno or node.lineno))
        kept = "".join(line for number, line in enumerate(lines) if number not in dropped)
        sources[path] = "" if path.stem == "__init__" else f"\n\n# {path.relative_to(package).as_posix()}\n{kept}"

    add(package / "modeling_causal_lm.py")
    add(package / "modeling_classification.py")
    add(package / "generation" / "pipeline.py")
    return _CODE_HEADER + "".join(sources.values()) + _CODE_FOOTER
