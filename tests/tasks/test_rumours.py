import re

from search_transformer import build_tokenizer
from search_transformer.tasks import get_task

TASK = get_task("rumours")
EXAMPLES = TASK.held_out("validation", 150)


def test_the_verifier_reads_who_tells_whom_and_passes_over_other_sentences():
    facts = (
        "Ala, who runs the bakery, confides in Coro. These days Evik is kept informed by Coro. "
        "Isa tells Ala everything. Ala has never spoken to Isa."
    )
    example = {"prompt": f"Does a rumour from Ala reach Isa or Evik? {facts}", "completion": "Isa"}

    assert [name for name in ("Ala", "Coro", "Evik", "Isa") if TASK.score(example, name)] == ["Evik"]


def test_one_name_is_right_and_the_steps_alone_lead_to_it():
    for example in EXAMPLES:
        names = set(re.findall(r"[A-Z]\w+", example.prompt))
        assert [name for name in names if TASK.score(example, name)] == [example.completion]
        assert len(example.steps) == example.difficulty
        for step in example.steps:
            assert not TASK.score({"prompt": example.prompt.replace(step, "")}, example.completion)


def test_facts_run_to_thirty_words_and_the_question_stands_anywhere():
    assert max(len(step.split()) for example in TASK.held_out("train", 1000) for step in example.steps) >= 30
    places = [example.prompt.index("?") / len(example.prompt) for example in EXAMPLES if "?" in example.prompt]
    assert min(places) < 0.1 and max(places) > 0.99 and len(places) < len(EXAMPLES)


def test_the_shortcut_only_guesses_beyond_one_telling():
    examples = TASK.held_out("validation", 600)
    right = [TASK.score(example, TASK.shortcut(example)) for example in examples if example.difficulty > 1]

    assert 0.42 < sum(right) / len(right) < 0.58


def test_its_texts_hold_every_word():
    tokenizer = build_tokenizer(TASK.texts(3), min_rows=1)

    assert not any(tokenizer.unk_token_id in tokenizer(example.prompt).input_ids for example in EXAMPLES)
