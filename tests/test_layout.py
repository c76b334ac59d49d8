"""Imports point one way."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODEL = "modeling_search_transformer"
BELOW_EVALUATION = {"configuration", "tokenization", MODEL, "tasks", "data", "baselines"}
MAY_IMPORT = {
    "configuration": set(),
    "tokenization": set(),
    "tasks": set(),
    MODEL: {"configuration"},
    "data": {"tokenization", "tasks"},
    "baselines": {"configuration", MODEL},
    "evaluation": BELOW_EVALUATION,
    "training": {*BELOW_EVALUATION, "evaluation"},
}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_those_below_it(folder):
    # The package's own `__init__` re-exports the public names of every folder.
    files = [path for path in (ROOT / folder).glob("*.py") if path != ROOT / MODEL / "__init__.py"]
    imported = set()
    for node in (node for path in files for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))):
        if isinstance(node, ast.ImportFrom) and node.level == (1 if folder == MODEL else 2):
            name = node.module.split(".")[0]
            imported.add(name if name in MAY_IMPORT else MODEL)

    assert files
    assert imported <= {folder, *MAY_IMPORT[folder]}


def test_importing_the_package_registers_the_model_and_leaves_the_trainer_for_later():
    code = (
        "import sys, search_transformer, transformers;"
        "print(type(transformers.AutoConfig.for_model('search_transformer')).__name__,"
        "'transformers.trainer' in sys.modules)"
    )

    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)

    assert result.stdout.split() == ["SearchTransformerConfig", "False"]
