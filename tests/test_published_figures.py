"""The figures in the README and the docs are those of docs/results.json."""

import json
import runpy
import sys
from copy import deepcopy

import pytest

from helpers import EXAMPLES


@pytest.fixture
def pages(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    from reproduce import pages

    return pages


@pytest.fixture
def results(pages):
    return json.loads(pages.PUBLISHED.read_text(encoding="utf-8"))


@pytest.fixture
def publish(pages, results, tmp_path, monkeypatch):
    """Runs the script on `results` as they then are, and on any others, with one page of its own, which it returns."""
    page = tmp_path / "page.md"
    page.write_text("Before\n<!-- figures: text -->\nstale\n<!-- end -->\nAfter\n")
    monkeypatch.setattr(pages, "PAGES", [page])
    monkeypatch.setattr(pages, "PUBLISHED", tmp_path / "results.json")

    def run(*others):
        files = {tmp_path / f"new_{number}.json": each for number, each in enumerate([results, *others])}
        for file, each in files.items():
            file.write_text(json.dumps(each))
        monkeypatch.setattr(sys, "argv", ["publish_results.py", *map(str, files)])
        runpy.run_path(str(EXAMPLES / "publish_results.py"), run_name="__main__")
        return page.read_text()

    return run


@pytest.fixture
def elsewhere(results):
    other = deepcopy(results)
    other["conditions"]["processor"] = "An abacus"
    other["tables"]["text"]["traits"]["scores"][""]["accuracy"] = 0.123
    return other


def test_the_pages_have_the_published_figures_and_each_table_has_a_place(pages):
    texts = [page.read_text(encoding="utf-8") for page in pages.PAGES]
    results = [json.loads(file.read_text(encoding="utf-8")) for file in pages.published()]

    assert [pages.filled(text, *results) for text in texts] == texts
    assert {place[2] for text in texts for place in pages.PLACE.finditer(text)} == set(pages.FIGURES)


def test_a_row_has_each_seed_and_its_baseline_also_where_that_wins(publish, results, pages):
    for name, accuracy in {"traits": 0.1, "traits, seed 1": 0.2, "traits, seed 2": 0.3, "traits, plain": 0.9}.items():
        results["tables"]["text"][name]["scores"][""]["accuracy"] = accuracy
    results["tables"]["text"]["traits"]["scores"][""]["controls"]["shortcut"]["accuracy"] = 0.8

    first, *middle, last = publish().splitlines()

    (row,) = [line for line in middle if "traits" in line]
    assert [cell.strip() for cell in row.split("|")][3:8] == ["10.0, 20.0, 30.0", "90.0", "80.0", "yes", "no"]
    assert (first, last) == ("Before", "After") and "stale" not in middle
    assert json.loads(pages.PUBLISHED.read_text()) == results


def test_a_row_of_another_test_set_has_only_the_scores_on_that_set(results, pages):
    runs = results["tables"]["blocksworld"]
    for name, accuracy in {"blocksworld": 0.1, "blocksworld, seed 1": 0.2, "blocksworld, plain": 0.3}.items():
        runs[name]["scores"]["7 blocks"]["accuracy"] = accuracy
    del runs["blocksworld, seed 2"]["scores"]["7 blocks"]

    table = pages.filled("<!-- figures: plans -->\n<!-- end -->", results)

    (row,) = [line for line in table.splitlines() if "7 blocks" in line]
    search, _, baseline, rule = (cell.strip() for cell in row.split("|")[3:7])
    assert (search, baseline, rule) == ("10.0, 20.0", "30.0", "")


def test_the_hardest_third_counts_each_problem_of_the_highest_difficulties_once(results, pages):
    levels = [{"accuracy": accuracy, "num_examples": 10} for accuracy in (0, 0, 0, 0, 1, 0.5)]
    levels[-1]["num_examples"] = 40
    results["tables"]["chains"]["latent, plain"]["scores"][""]["by_difficulty"] = levels

    table = pages.filled("<!-- figures: latent -->\n<!-- end -->", results)

    (row,) = [line for line in table.splitlines() if "`plain`" in line]
    assert row.split("|")[3].strip() == "60.0"


def test_results_that_lack_a_run_are_not_published(publish, results, pages):
    del results["tables"]["text"]["traits, plain"]

    with pytest.raises(SystemExit, match="the run 'traits, plain', which these results lack"):
        publish()
    assert not pages.PUBLISHED.exists()


@pytest.mark.parametrize("change", [{"minutes": 1}, {"commit": "abc1234-dirty"}])
def test_a_trial_is_not_published(change, publish, results, pages, capsys):
    results["conditions"] |= change

    with pytest.raises(SystemExit):
        publish()
    assert "run reproduce.py without them" in capsys.readouterr().err and not pages.PUBLISHED.exists()


def test_a_table_from_another_processor_names_it_until_the_main_results_have_all_its_runs(
    publish, results, elsewhere, pages
):
    baseline = results["tables"]["text"].pop("traits, plain")
    page = publish(elsewhere)
    assert "12.3" in page and "On another processor: An abacus." in page
    assert [json.loads(file.read_text()) for file in pages.published()] == [results, elsewhere]

    results["tables"]["text"]["traits, plain"] = baseline
    page = publish(elsewhere)
    assert "12.3" not in page and "abacus" not in page
    assert publish() == page and pages.published() == [pages.PUBLISHED]


def test_a_search_and_its_baseline_are_never_from_two_processors(publish, results, elsewhere):
    del results["tables"]["text"]["traits, plain"], elsewhere["tables"]["text"]["traits"]

    with pytest.raises(SystemExit, match="the run 'traits, plain', which these results lack"):
        publish(elsewhere)


@pytest.mark.parametrize("name", ["commit", "torch", "minutes"])
def test_results_that_differ_in_more_than_the_processor_are_not_published_together(name, publish, elsewhere, capsys):
    elsewhere["conditions"][name] = "other"

    with pytest.raises(SystemExit):
        publish(elsewhere)
    assert f"the files differ in their {name}" in capsys.readouterr().err
