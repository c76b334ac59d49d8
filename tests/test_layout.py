"""Imports point one way."""

import ast
import subprocess
import sys

import pytest

from helpers import ROOT

MODEL = "modeling_search_transformer"
BELOW_EVALUATION = {"facts", "configuration", "tokenization", MODEL, "tasks", "data", "baselines"}
MAY_IMPORT = {
    "facts": set(),
    "configuration": {"facts"},
    "tokenization": {"facts"},
    "tasks": set(),
    MODEL: {"facts", "configuration"},
    "data": {"facts", "tokenization", "tasks"},
    "baselines": {"configuration", MODEL},
    "evaluation": BELOW_EVALUATION,
    "training": {*BELOW_EVALUATION, "evaluation"},
}


# From the lowest up. A part imports only from itself and from those before it.
MODEL_PARTS = [
    *("torch_internals", "outputs", "batch", "blocks", "answer", "objectives", "search", "generation", "checkpoint"),
    *("modeling", "modeling_causal_lm", "modeling_classification"),
]


def imports_of(path):
    """The first name after `search_transformer` in each of a file's relative imports."""
    package = path.relative_to(ROOT).parts[:-1]
    package = package[1:] if package[0] == MODEL else package
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    relative = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.level]
    return {
        [*package[: len(package) + 1 - node.level], *(node.module or alias.name).split(".")][0]
        for node in relative
        for alias in node.names
    }


def files_of(folder):
    # The package's own `__init__` re-exports the public names of every folder.
    return [path for path in (ROOT / folder).rglob("*.py") if path != ROOT / MODEL / "__init__.py"]


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_those_below_it(folder):
    imported = {name if name in MAY_IMPORT else MODEL for path in files_of(folder) for name in imports_of(path)}

    assert folder in imported
    assert imported <= {folder, *MAY_IMPORT[folder]}


def test_each_part_of_the_model_imports_only_those_below_it():
    parts = {path: path.relative_to(ROOT / MODEL).parts[0].removesuffix(".py") for path in files_of(MODEL)}

    upward = {
        f"{path.relative_to(ROOT)} imports {name}"
        for path, part in parts.items()
        for name in imports_of(path) - {"facts", "configuration", *MODEL_PARTS[: MODEL_PARTS.index(part) + 1]}
    }

    assert set(parts.values()) == set(MODEL_PARTS)
    assert upward == set()
    assert imports_of(ROOT / MODEL / "search" / "latent" / "space.py") == {"batch", "blocks", "configuration", "search"}


def test_importing_the_package_registers_the_model_and_leaves_the_trainer_for_later():
    code = (
        "import sys, search_transformer, transformers;"
        "print(type(transformers.AutoConfig.for_model('search_transformer')).__name__,"
        "'transformers.trainer' in sys.modules)"
    )

    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)

    assert result.stdout.split() == ["SearchTransformerConfig", "False"]
