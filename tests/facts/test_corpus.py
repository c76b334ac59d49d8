"""The index of shared facts, beside a plain dictionary of mentions."""

import math
import random
from collections import Counter, defaultdict

import numpy as np
import pytest

from search_transformer.data import fact_index
from search_transformer.data.fact_index import index_facts
from search_transformer.facts import building, name_hash, runs_of, word_hash
from search_transformer.facts.corpus import SAMPLE_SIZE
from search_transformer.facts.ranking import best_facts


def random_facts(rng):
    words = ["is", "of", *(f"n{number}" for number in range(30))]
    sentences = [rng.choices(words, [30, 9, *[1] * 30], k=rng.randint(1, 6)) for _ in range(rng.randint(1, 150))]
    rows = [
        [" ".join(rng.choices(words[2:8], k=rng.randint(1, 4))) for _ in range(3)] for _ in range(rng.randint(0, 60))
    ]
    return sentences, rows


def mentions_of(corpus, name):
    """Those of its sample, and all of them."""
    (count,), _, _, (start,), (end,) = corpus.look_up(np.array([name_hash(name)[0]]))
    sample = corpus.mentions[start:end].tolist()
    rests = set(corpus.rests[start:end].tolist()) - {-1}
    others = [word for rest in rests for word in corpus.mentions[slice(*corpus.rest_starts[rest : rest + 2])]]
    assert count == len(sample) + len(others)
    return sample, sorted(sample + others)


@pytest.mark.parametrize("seed", range(6))
def test_the_index_has_every_mention_of_each_word_run_and_cell(seed, monkeypatch):
    monkeypatch.setattr(building, "_MENTIONS_A_PART", [50, 2**22][seed % 2])
    sentences, rows = random_facts(random.Random(seed))
    expected, first = defaultdict(list), 0
    for fact, longest in [*((sentence, 3) for sentence in sentences), *((row, 1) for row in rows)]:
        for start in range(len(fact)):
            for end in range(start + 1, min(start + longest, len(fact)) + 1):
                expected[" ".join(fact[start:end])].append(first + start)
        first += len(fact)

    corpus = index_facts([*map(" ".join, sentences), *rows])

    assert len(corpus.links) == len(expected)
    assert {name: mentions_of(corpus, name)[1] for name in expected} == expected
    assert mentions_of(corpus, "never mentioned") == ([], [])
    assert list(map(corpus.text, range(len(corpus)))) == [*map(" ".join, sentences), *map(" | ".join, rows)]


@pytest.mark.parametrize("as_text", [False, True])
def test_a_names_sample_starts_with_its_rarest_role(as_text):
    rows = [[f"app{number}", "libc"] for number in range(500)]
    rows.insert(400, ["libc", "gcc"])

    corpus = index_facts([f"{first} needs {last}." for first, last in rows] if as_text else rows)

    sample, everything = mentions_of(corpus, "LIBC")
    assert corpus.facts_at(np.array(sample)).tolist() == [400, *range(SAMPLE_SIZE)]
    assert len(everything) == 501


def test_bm25_equals_its_formula():
    sentences, _ = random_facts(random.Random(3))
    query, mean = ["n1", "n2", "of"], sum(map(len, sentences)) / len(sentences)

    def score(sentence):
        total, counts = 0, Counter(sentence)
        for term in query:
            having = sum(term in each for each in sentences)
            rarity = math.log(1 + (len(sentences) - having + 0.5) / (having + 0.5))
            total += rarity * counts[term] * 2.2 / (counts[term] + 1.2 * (0.25 + 0.75 * len(sentence) / mean))
        return total

    found = best_facts(index_facts(list(map(" ".join, sentences))), "N1 n2 of?", 10)

    assert [score(sentences[fact]) for fact in found] == pytest.approx(sorted(map(score, sentences))[:-11:-1])


@pytest.fixture
def builds(monkeypatch):
    calls, build = [], building.CorpusBuilder.build
    monkeypatch.setattr(building.CorpusBuilder, "build", lambda *given: calls.append(1) or build(*given))
    return calls


def test_an_index_is_built_once_for_training_and_for_asking_and_is_mapped_from_disk(tmp_path, builds, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "facts.csv").write_text("who,whom\nAnn,Bo\n")

    first = index_facts(file, cache_dir="cache")
    second = index_facts("facts.csv", known_tables=first.tables, cache_dir="cache")

    assert len(builds) == 1
    assert (second.text(0), second.place(0)) == ("who: Ann | whom: Bo", "facts.csv, line 2")
    assert all(isinstance(corpus.mentions.base, np.memmap) for corpus in (first, second))


@pytest.mark.parametrize("harm", ["changed facts", "flipped byte", "cut file", "lost file", "lost manifest"])
def test_a_stale_or_damaged_index_is_noticed_and_replaced(tmp_path, builds, harm, warnings_log):
    (file := tmp_path / "facts.txt").write_text("Ann knows Bo.\n")
    index_facts(file, cache_dir=tmp_path / "cache")
    (strings,) = tmp_path.glob("cache/*/strings.npy")
    content = strings.read_bytes()
    {
        "changed facts": lambda: file.write_text("Ann knows Cy.\n"),
        "flipped byte": lambda: strings.write_bytes(content[:-2] + b"x."),
        "cut file": lambda: strings.write_bytes(content[:-5]),
        "lost file": strings.unlink,
        "lost manifest": strings.with_name("index.json").unlink,
    }[harm]()

    corpus = index_facts(file, cache_dir=tmp_path / "cache")

    assert corpus.text(0) == file.read_text().strip()
    assert len(builds) == 2
    assert "built again" in warnings_log.text
    assert len(list(tmp_path.glob("cache/*/index.json"))) == 1


def test_too_many_lines_are_refused_before_any_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(fact_index, "MAX_FACTS", 5)
    monkeypatch.setattr(building.CorpusBuilder, "add", None)
    (file := tmp_path / "facts.txt").write_text("Ann knows Bo.\n" * 6)

    with pytest.raises(ValueError, match=r"facts\.txt: an index holds at most"):
        index_facts(file, cache_dir=tmp_path)


def test_too_many_words_are_refused_with_their_place(monkeypatch):
    monkeypatch.setattr(building, "MAX_WORDS", 7)

    with pytest.raises(ValueError, match="item 3: an index holds at most"):
        index_facts(["Ann knows Bo."] * 5)


@pytest.mark.parametrize("seed", range(5))
def test_the_hashes_of_all_runs_equal_those_made_word_by_word(seed):
    rng = np.random.default_rng(seed)
    words, continues = [f"w{each}" for each in rng.integers(9, size=7 * seed)], rng.random(7 * seed) < 0.8

    runs = runs_of(np.array(list(map(word_hash, words)), np.int64), continues, 4)

    spans = [(start, size) for size in range(1, 5) for start in range(len(words) - size + 1)]
    whole = [(start, size) for start, size in spans if continues[start + 1 : start + size].all()]
    assert runs.T.tolist() == [[start, size, name_hash(" ".join(words[start:][:size]))[0]] for start, size in whole]
