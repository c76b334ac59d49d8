"""What the docs name exists: links and their anchors, files, and names in the code."""

import dataclasses
import pkgutil
import re
from pathlib import Path

import pytest
from transformers import PreTrainedConfig

from helpers import PAGES, ROOT
from search_transformer import SearchTransformerConfig

FOLDERS = [ROOT / "docs", *(folder for folder in ROOT.iterdir() if folder.is_dir() and any(folder.glob("*.py")))]
PATHS = [*ROOT.iterdir(), *(path for folder in FOLDERS for path in folder.rglob("*"))]
FENCED = re.compile(r"```.*?```", re.S)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def code_spans(page):
    """A table row that links to another site names that site's files, and is left out."""
    return re.findall(r"`([^`]+)`", re.sub(r"^\|.*\]\(https?:.*", "", prose(page), flags=re.M))


def sections(page):
    """The text under each heading, by its anchor, as GitHub derives that."""
    _, *parts = re.split(r"^#+ (.*)", prose(page), flags=re.M)
    anchors = (re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in parts[::2])
    return dict(zip(anchors, parts[1::2], strict=True))


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in sections(target)):
            broken.append(link)
    return broken


def missing_files(page, source):
    """A path may start in any folder. A file that the code writes is named there in quotes."""
    folders = "|".join(folder.name for folder in FOLDERS)
    named = {span for span in code_spans(page) if re.fullmatch(rf"[\w./]+\.(py|yaml)|({folders})/[\w./]*", span)}
    named |= set(re.findall(r"(?<= )examples/[\w./]*\w", page.read_text(encoding="utf-8")))
    return sorted(name for name in named if f'"{name}"' not in source and not any(p.match(name) for p in PATHS))


def unknown_names(page, source):
    """Names in snake_case or CamelCase that occur neither in the project's Python nor in the page's own snippets."""
    known = set(re.findall(r"\w+", " ".join([source, *FENCED.findall(page.read_text(encoding="utf-8"))])))
    known |= {path.stem for path in PATHS}
    names = {name for name in re.findall(r"\w+", " ".join(code_spans(page))) if re.search(r"\w_\w|[a-z][A-Z]", name)}
    # Trainer puts the prefix on a metric's name.
    return sorted(name for name in names if not {name, name.removeprefix("eval_")} & known)


@pytest.fixture(scope="module")
def source():
    """The tests are part of it, since they hold the names of other libraries that the docs rely on."""
    files = [path for path in PATHS if path.suffix == ".py" and path != Path(__file__)]
    return " ".join(path.read_text(encoding="utf-8") for path in files)


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    assert broken_links(page) == []


@each_page
def test_named_files_exist(page, source):
    assert missing_files(page, source) == []


@each_page
def test_code_names_exist(page, source):
    assert unknown_names(page, source) == []
    for name in re.findall(r"\bsearch_transformer(?:_cli)?(?:\.\w+)+", " ".join(code_spans(page))):
        pkgutil.resolve_name(name)


def test_the_checks_find_what_is_wrong_with_a_page(tmp_path, source):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `U` slider\n[a](#the-u-slider) [b](page.md#slider) [c](gone.md) `tasks/base.py` `tasks/gone.py`\n"
        "`--max_nodes` `ax_nodes` `SearchTrainer.gone_method`\n```sh\npython examples/gone.py\n```"
    )

    assert broken_links(page) == ["page.md#slider", "gone.md"]
    assert missing_files(page, source) == ["examples/gone.py", "tasks/gone.py"]
    assert unknown_names(page, source) == ["ax_nodes", "gone_method"]


def test_every_setting_is_documented_under_its_whole_name():
    documented = {re.sub(r"^(--|config\.)", "", span) for page in PAGES for span in code_spans(page)}
    inherited = {field.name for field in dataclasses.fields(PreTrainedConfig)}

    names = {field.name for field in dataclasses.fields(SearchTransformerConfig)} - inherited
    assert "max_nodes" in names
    assert names - documented == set()
