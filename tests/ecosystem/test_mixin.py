"""Fetches the source distribution of the installed transformers, whose common model tests are not in the wheel."""

import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import transformers

# The mixin imports these two, which the source distribution leaves out.
NOT_SHIPPED = {"exporters/test_export.py": "ExportTesterMixin", "generation/test_utils.py": "GenerationTesterMixin"}


def run(*arguments, folder):
    result = subprocess.run([sys.executable, "-m", *arguments], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-2000:]
    return result.stdout


@pytest.mark.slow
def test_the_common_model_tests_of_transformers_pass(tmp_path):
    requirement = f"transformers=={transformers.__version__}"
    run("pip", "download", "--no-deps", "--no-binary", "transformers", requirement, folder=tmp_path)
    upstream = tmp_path / "upstream"
    for path, name in NOT_SHIPPED.items():
        (upstream / path).parent.mkdir(parents=True)
        (upstream / path).write_text(f"class {name}:\n    pass\n")
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as archive:
        source = archive.extractfile(f"transformers-{transformers.__version__}/tests/test_modeling_common.py")
        (upstream / "test_modeling_common.py").write_bytes(source.read())
    shutil.copy(Path(__file__).with_name("common_tests.py"), tmp_path)

    report = run("pytest", "-q", "-rsf", "common_tests.py", folder=tmp_path)

    print(report)
    assert int(re.search(r"(\d+) passed", report)[1]) >= 70
