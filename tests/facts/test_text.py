"""Text is cut into facts and words, and a search starts from the right ones."""

import random
import textwrap
import unicodedata

import pytest
import torch

from search_transformer.facts import PromptSample, Role, WordIndex, common_words, cut_facts, find_roles, word_key


def cut(text, *length):
    return ["|".join(fact.words) for fact in cut_facts(text, *length)]


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        (
            "Al runs 3.5 km to St. Gallen. python3.11 needs libc6-dev.",
            ["Al|runs|3.5|km|to|St.|Gallen", "python3.11|needs|libc6-dev"],
        ),
        ("Max met Jan. Jan is left of K. Y is 4. it is no.", ["Max|met|Jan", "Jan|is|left|of|K", "Y|is|4", "it|is|no"]),
        ("J. R. Tolkien met John F. Kennedy. Dr. Lee left.", ["J.|R.|Tolkien|met|John|F.|Kennedy", "Dr.|Lee|left"]),
        ("- a b\n* c d.\r\n1. e f\n2) g\n\u2022 h\n-3 is low", ["a|b", "c|d", "e|f", "g", "h", "-|3|is|low"]),
        ('He said "go." \u00abTom\u00bb left! \u201eAnn\u201c\u3002Bo\u0964', ["He|said|go", "Tom|left", "Ann", "Bo"]),
        ("Anne-Lise O'Dwyer has Tom's 80-21.", ["Anne-Lise|O'Dwyer|has|Tom|'s|80|-|21"]),
        ("Al, a cat, sat. Who sat??", ["Al|,|a|cat|,|sat", "Who|sat"]),
        ("v1 v2 , v3 v4 , v2 or v4 ? v1", ["v1|v2", "v3|v4", "v2|or|v4|v1"]),
        ("Who ran? Al ran, Bo sat", ["Who|ran", "Al|ran|,|Bo|sat"]),
        ("\u6211\u662f\u732b\u3002\u8c01\uff1f", ["\u6211|\u662f|\u732b", "\u8c01"]),
        (" ?! ", []),
        ("Al ran. Bo sat\nWho ran?", ["Al|ran", "Bo|sat", "Who|ran"]),
        ("Notes\n\nAl ran. Bo\nsat\n- Cy hid\n- Di won", ["Notes", "Al|ran", "Bo|sat", "Cy|hid", "Di|won"]),
    ],
)
def test_where_facts_and_words_end(text, facts):
    assert cut(text) == facts


@pytest.mark.parametrize("ending", ["\n", "\r\n", " \n  "])
def test_wrapped_prose_has_the_facts_of_one_line(ending):
    text = "".join(f"Tom is a w{'u' * n}mpus. Every impus, says Ann Lee, is a zumpus. " for n in range(7)) + "Who is?"

    for width in range(20, 100):
        assert cut(ending.join(textwrap.wrap(text, width))) == cut(text)


def test_a_long_sentence_is_cut_at_its_commas_and_then_anywhere_and_loses_no_word():
    assert cut("Go. a b, c d e f g h; i. Stop, now.", 4) == ["Go", "a|b", "c|d|e|f", "g|h", "i", "Stop|,|now"]


def test_every_letter_of_any_text_is_in_one_word_which_stands_where_it_says():
    rng, parts = random.Random(0), ["a", "Bo", "St", "\u00e9", "e\u0301", "\u732b", "'s", *" .,?!-\n\"'3", ". ", ", "]
    for _ in range(500):
        text = "".join(rng.choices(parts, k=rng.randrange(30)))
        facts = cut_facts(text, 3)

        words = [(start, word, fact) for fact in facts for start, word in zip(fact.starts, fact.words, strict=True)]
        assert all(text.startswith(word, start) and fact.start <= start < fact.end for start, word, fact in words)
        assert all(1 <= len(fact.words) <= 3 for fact in facts)
        assert [*filter(str.isalpha, "".join(word for _, word, _ in words))] == [*filter(str.isalpha, text)]


def test_words_match_in_any_case_and_form():
    alike = [
        ["Zo\u00eb", unicodedata.normalize("NFD", "ZO\u00cb")],
        ["O'Neil", "o\u2019neil"],
        ["\uff34om", "TOM"],
        ["St.", "st"],
    ]

    assert [len(set(map(word_key, words))) for words in alike] == [1] * 4
    assert word_key("Zoe") != word_key("Zo\u00eb")


@pytest.mark.parametrize(
    ("text", "roles"),
    [
        ("a b. b c. c d. is a d?", "EPPQ"),
        ("is a d? a b. b c. c d.", "QPPE"),
        ("a b. is a c? is b c? b c.", "EQQE"),
        ("a b. b c. name a", "EPQ"),
        ("Hello there. a b. b c. is a c? Could you explain?", "PEPQP"),
        ("a b. b c. is a c. Why though?", "EPQP"),
        ("Hello there. Why though?", "EQ"),
    ],
)
def test_a_search_starts_from_the_questions_and_the_ends_and_passes_over_remarks(text, roles):
    assert "".join(Role(role).name[0] for role in find_roles(cut_facts(text), "is".__eq__)) == roles


def test_the_index_holds_every_run_that_occurs_twice_with_its_mentions_in_order():
    for _ in range(30):
        keys, continues = torch.randint(4, (25,)), torch.rand(25) < 0.8
        runs = {}
        for start, length in ((start, length) for start in range(25) for length in (1, 2, 3) if start + length <= 25):
            if continues[start + 1 : start + length].all():
                runs.setdefault(tuple(keys[start : start + length].tolist()), []).append(start)

        index = WordIndex.of(keys, continues, 3)

        links = [index.links == link for link in range(index.num_links)]
        found = {(int(index.lengths[link][0]), *index.words[link].tolist()) for link in links}
        assert found == {(len(run), *starts) for run, starts in runs.items() if len(starts) > 1}
        mentions, owners = index.mentions_at(torch.tensor([7, 3]))
        assert index.words[mentions].tolist() == [[7, 3][owner] for owner in owners] and len(mentions) == sum(
            start in (3, 7) for starts in runs.values() if len(starts) > 1 for start in starts
        )


def test_the_wording_that_all_prompts_share_is_quiet_and_rare_names_are_not_kept():
    prompts = [f"n{row} tells m{row % 4}. m{row % 4} tells k{row}. Who hears n{row}?" for row in range(40)]

    words = common_words(prompts, min_rows=10)

    assert words == {
        **{word: [1, 0.25] for word in ("tells", "who", "hears")},
        **{f"m{row}": [0.25, 1] for row in range(4)},
    }


def test_a_sample_is_spread_over_a_sorted_stream():
    sample = PromptSample()
    for number in range(5000):
        sample.add(number)

    assert 256 <= len(sample.prompts) < 512 and sample.prompts == list(range(0, 5000, 16))


@pytest.mark.parametrize("comma", ["", ","])
def test_a_list_of_statements_is_a_fact_for_each(comma):
    text = f"We know that Al was in Rome, Bo is in Oslo{comma} and the old cat has left."

    facts = cut_facts(text, lists=False)

    assert [text[fact.start : fact.end] for fact in facts] == [
        "We know that Al was in Rome",
        "Bo is in Oslo",
        "the old cat has left.",
    ]
    assert {fact.sentence for fact in facts} == {0}


@pytest.mark.parametrize(
    "text",
    [
        "Al has a red hat, a red coat and a red car.",
        "Al is kind, is shy and has a dog.",
        "Al is in Rome and Bo is in Oslo.",
        "Al is in Rome, and Bo is in Oslo.",
        "Four years later, Al is in Rome and Bo is in Oslo.",
        "Al is happy if the cat is red, the dog is red and the hen is red.",
        "Al went to the fair, bought three small pigs and drove them all home.",
    ],
)
def test_other_sentences_with_commas_stay_whole(text):
    assert len(cut_facts(text, lists=False)) == 1
