"""The figures in the README and the docs are those of docs/results.json."""

import json
import runpy
import sys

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
    """Runs the script on `results` as they then are, with one page of its own, which it returns."""
    page, file = tmp_path / "page.md", tmp_path / "new.json"
    page.write_text("Before\n<!-- figures: text -->\nstale\n<!-- end -->\nAfter\n")
    monkeypatch.setattr(pages, "PAGES", [page])
    monkeypatch.setattr(pages, "PUBLISHED", tmp_path / "results.json")
    monkeypatch.setattr(sys, "argv", ["publish_results.py", str(file)])

    def run():
        file.write_text(json.dumps(results))
        runpy.run_path(str(EXAMPLES / "publish_results.py"), run_name="__main__")
        return page.read_text()

    return run


def test_the_pages_have_the_published_figures_and_each_table_has_a_place(pages, results):
    texts = [page.read_text(encoding="utf-8") for page in pages.PAGES]

    assert [pages.filled(text, results) for text in texts] == texts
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


def test_a_search_with_beams_stands_beside_a_baseline_with_as_many(results, pages):
    scores = results["tables"]["beyond"]["countdown, plain"]["scores"]
    scores[""]["accuracy"], scores["16 beams"]["accuracy"] = 0.1, 0.2

    table = pages.filled("<!-- figures: calculations -->\n<!-- end -->", results)

    (row,) = [line for line in table.splitlines() if "Countdown" in line]
    assert row.split("|")[4].strip() == "20.0"


def test_a_set_of_answers_stands_beside_the_f1_of_its_baseline(results, pages):
    results["tables"]["packages"]["all that it needs, plain"]["scores"][""] |= {"accuracy": 0.9, "f1": 0.1}

    table = pages.filled("<!-- figures: controls on shared facts -->\n<!-- end -->", results)

    (row,) = [line for line in table.splitlines() if "everything" in line]
    assert row.split("|")[-2].strip() == "90.0 / 10.0"


def test_a_fast_path_has_the_least_and_the_most_that_it_saves_on_the_models_that_have_it(results, pages):
    shares = {"a": {"direct pass": 0.3, "last layer": 0.2}, "b": {"direct pass": -0.02}, "c": {"direct pass": 0.1}}
    results["tables"]["speed"]["fast paths"]["scripts"]["times"] = shares

    table = pages.filled("<!-- figures: fast paths -->\n<!-- end -->", results)

    assert [line.split("|")[-2].strip() for line in table.splitlines()[4:6]] == ["-2 to 30", "20 to 20"]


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
