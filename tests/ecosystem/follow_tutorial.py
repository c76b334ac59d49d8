"""Runs the tutorial's commands and snippets in order, with training cut to two steps."""

import re
import runpy
import shlex
from pathlib import Path

from search_transformer_cli import main

ROOT = Path(__file__).parents[2]
EXTRA = {
    "train": ["--max_steps", "2", "--max_nodes", "3", "--validation_fraction", "0.001"],
    "evaluate": ["--sweeps", "false"],
}

for language, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text("utf-8"), re.S):
    if language == "python":
        exec(block, {})
        continue
    for line in block.replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line.split(" > ")[0])
        if program == "python":
            runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
        else:
            assert main([*arguments, *EXTRA.get(arguments[0], [])]) == 0, line
