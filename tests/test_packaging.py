"""The package as a user installs it: outside the checkout, and beside other versions of the libraries."""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from helpers import lookup_rows, write_jsonl

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def run(*command, cwd):
    result = subprocess.run([str(part) for part in command], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def folder_of(environment, name):
    return Path(sysconfig.get_path(name, "venv", {"base": environment, "platbase": environment}))


@pytest.fixture
def clone(tmp_path):
    """A repository with the working tree's files, so that changes which are not yet committed are tested too."""
    folder = tmp_path / "clone"
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Test", cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readmes_programs_run_on_an_installed_copy(tmp_path, clone, source):
    target = f"git+{clone.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, clone, cwd=tmp_path)
        (target,) = tmp_path.glob("*.whl")
        top_level = {name.split("/")[0] for name in zipfile.ZipFile(target).namelist() if ".dist-info" not in name}
        assert top_level == {"search_transformer", "search_transformer_cli"}

    environment = tmp_path / "environment"
    python, command = (folder_of(environment, "scripts") / name for name in ("python", "search-transformer"))
    run(sys.executable, "-m", "venv", "--without-pip", environment, cwd=tmp_path)
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", target, cwd=tmp_path)
    shutil.rmtree(clone)
    # Borrows torch and the rest. A path added this way does not bring the editable install along.
    (folder_of(environment, "purelib") / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    assert str(environment) in run(python, "-c", "import search_transformer as s; print(s.__file__)", cwd=tmp_path)
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    code = "".join(re.findall(r"```python\n(.*?)```", readme, re.S))
    assert run(python, "-c", code, cwd=tmp_path).splitlines() == re.findall(r"  # (.*)", code)
    write_jsonl(tmp_path / "train.jsonl", lookup_rows())
    train, generate = (shlex.split(line) for line in re.findall(r"^search-transformer (.*)", readme, re.M))
    run(command, *train, "--max_steps", 2, cwd=tmp_path)
    assert '"explanation"' in run(command, *generate, cwd=tmp_path)


@pytest.mark.parametrize("end", ["oldest", "newest"])
def test_the_quick_tests_pass_at_each_end_of_the_declared_versions(tmp_path, end):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = [*project["dependencies"], *(project["optional-dependencies"][name][0] for name in ("peft", "trl"))]
    wanted = [
        f"{library.name}=={bound.version}" if end == "oldest" else str(library)
        for library in map(Requirement, declared)
        for bound in library.specifier
        if bound.operator == ">=" and library.name != "torch"
    ]
    python, site_packages = folder_of(tmp_path, "scripts") / "python", folder_of(tmp_path, "purelib")
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path, cwd=tmp_path)
    # Borrows the whole installation, so that pip adds only what differs from it.
    (site_packages / "installed.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")

    run(python, "-m", "pip", "install", "--upgrade", "--no-compile", *wanted, cwd=tmp_path)

    if not any(site_packages.glob("*.dist-info")):
        pytest.skip(f"The {end} versions are the installed ones, which the other tests use.")
    # A borrowed library may announce a plugin that the version in front of it lacks.
    run(python, "-m", "pytest", "-m", "not slow", "-p", "no:cacheprovider", "--disable-plugin-autoload", cwd=ROOT)
