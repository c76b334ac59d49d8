"""A search of shared facts, beside the search of a prompt that holds them all."""

import copy
import math
import pickle
import random

import pytest
import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM

from helpers import gradients, scrambled_model, scrambled_pointer_model
from search_transformer import DataCollatorForSearch, build_tokenizer
from search_transformer.facts import name_hash
from search_transformer.search.pointer.loss import price_of_answers, price_of_sets
from search_transformer.search.pointer.messages import LEAST_NEWS
from search_transformer.search.pointer.node_words import NodeWords
from search_transformer.search.pointer.sets import Reached, members

CLOSE = {"atol": 2e-4, "rtol": 2e-3}
WIDE = {"max_nodes": 500, "nodes_per_step": 100, "utility_threshold": math.inf}
TOKENIZER = build_tokenizer(["who knows likes sees the actors? |\tyes."], "word_bytes", min_rows=1)
NAMES = ["Ann", "Bo", "Cy", "Ann Lee", "Di Lee", "Ed", "Flo", "Gus", "Hal"]
TABLE = [["Salt. Wind", "likes", "Ann Lee"], ["Salt", "likes", "Bo"], ["The Actors", "sees", "Ann Lee"]]


def model_with(facts=None, **settings):
    sizes = {"vocab_size": len(TOKENIZER), "max_position_embeddings": 128, "prompt_end_token_id": None}
    return scrambled_pointer_model(TOKENIZER, **sizes, **settings).load_facts(facts)


def sentences(seed):
    """No word has more mentions than a sample holds, so none starts out louder than it would in a prompt."""
    rng = random.Random(seed)
    firsts, lasts = (rng.sample(NAMES, 6) for _ in range(2))
    return [f"{first} {rng.choice(['likes', 'sees'])} {last}." for first, last in zip(firsts, lasts, strict=True)]


def batch_of(*prompts, **answer):
    return DataCollatorForSearch(TOKENIZER)(
        [{"prompt": prompt, **(answer or {"completion": "Ann Lee"})} for prompt in prompts]
    )


def search(model, *prompts, **options):
    with torch.no_grad():
        return model.search(**TOKENIZER(list(prompts), padding=True, return_tensors="pt"), **{**WIDE, **options})


def facts_read(model, prompt, **options):
    own, corpus = model.model.searcher.read_prompt(TOKENIZER(prompt).input_ids), model.model.searcher.shared().corpus
    numbers = set(search(model, prompt, **options).facts[0].tolist())
    return [corpus.text(number - len(own.facts)) for number in sorted(numbers) if number >= len(own.facts)]


@pytest.mark.parametrize("seed", range(4))
def test_shared_facts_give_the_loss_and_the_gradient_of_a_prompt_that_holds_them(seed, monkeypatch):
    monkeypatch.setattr("search_transformer.search.pointer.space._LEAST_SHARED_NEWS", LEAST_NEWS)
    facts, model = sentences(seed), model_with(max_depth=4, train_max_nodes=500)
    # A prompt's first fact is a root, so a question opens it.
    rows = [(f"who knows {first}?", "Flo sees Ed.", "who knows Di Lee?") for first in ("Ann Lee", "Bo", "Zed")]

    pasted = model(**batch_of(*(" ".join([row[0], *facts, *row[1:]]) for row in rows)), **WIDE)
    shared = model.load_facts(facts)(**batch_of(*map(" ".join, rows)), **WIDE)

    assert shared.search_output.num_nodes.tolist() == pasted.search_output.num_nodes.tolist()
    assert shared.search_output.num_nodes.min() > 4
    torch.testing.assert_close(shared.loss, pasted.loss, **CLOSE)
    torch.testing.assert_close(gradients(model, shared.loss), gradients(model, pasted.loss), **CLOSE)


@torch.no_grad()
def test_a_row_does_not_depend_on_its_batch_and_generate_gives_the_logits_that_training_scored():
    model = model_with([*TABLE, *([f"n{number}", "sees", "Bo"] for number in range(30))], train_max_nodes=5)
    prompts = ["who likes Ann Lee?", "Bo?", "nobody", "x | sees | Salt\nwho sees x?"]
    options = {**WIDE, "max_nodes": 25, "nodes_per_step": 3}
    inputs = TOKENIZER(prompts, padding=True, return_tensors="pt")

    output = model.generate(**inputs, **options, max_new_tokens=3, return_dict_in_generate=True, output_logits=True)

    for row, prompt in enumerate(prompts):
        ids = torch.tensor([TOKENIZER(prompt).input_ids + output.sequences[row, -3:-1].tolist()])
        alone = model(ids, prompt_length=ids.shape[1] - 2, logits_to_keep=3, **options).logits[0]
        torch.testing.assert_close(torch.stack(output.logits)[:, row].exp(), alone.exp(), **CLOSE)


def test_a_questions_names_are_the_longest_cells_that_it_spells_and_its_rows_are_cells():
    searcher = model_with(TABLE).model.searcher
    searcher.lexicon().common_words["the"] = [1, 0.25]

    def words(prompt):
        read = searcher.read_prompt(TOKENIZER(prompt).input_ids)
        return [read.spellings[each] for each in read.words[:, 0]], read.facts[:, 0].tolist()

    assert words("who likes salt. wind or ANN LEE?") == (["who", "likes", "salt. wind", "or", "ANN LEE"], [5])
    assert words("who knows the actors")[0] == ["who", "knows", "the", "actors"]
    assert words("who knows The Actors")[0] == ["who", "knows", "The Actors"]
    for row in ("Di Lee | sees | Bo", "Di Lee\tsees\tBo", "| Di Lee | sees | Bo |"):
        assert words(f"{row}\nwho sees Di Lee?") == (["Di Lee", "sees", "Bo", "who", "sees", "Di Lee"], [3, 3])


def with_gates(model, logit):
    """The TT then passes weight between all the words of a fact, or none."""
    model.model.searcher.transition.offsets.weight.data[:, :2] = logit
    return model


def test_a_name_with_many_mentions_costs_its_sample_unless_they_pass_weight_on():
    model = model_with([*([f"app{number}", "libc"] for number in range(300)), ["libc", "gcc"]])

    shut, opened = (facts_read(with_gates(model, logit), "libc?", max_nodes=4000) for logit in (-20, 20))

    assert shut == [*(f"app{number} | libc" for number in range(8)), "libc | gcc"]
    assert len(opened) == 301


def test_facts_are_replaced_added_to_and_hidden():
    model = with_gates(model_with(["Ann sees Bo."]), 20)

    assert facts_read(model.load_facts(["Ann sees Cy."]), "Ann?") == ["Ann sees Cy."]
    assert facts_read(model.load_facts(["Cy likes Ed."], add=True), "Ann?") == ["Ann sees Cy.", "Cy likes Ed."]
    assert facts_read(model, "Ann?", hidden_facts=torch.tensor([[2, -1]])) == ["Ann sees Cy."]


def test_a_model_that_was_trained_with_facts_needs_some_and_holds_none(tmp_path):
    secret = [{"agent": f"Quillfeather{number}", "handler": "Marrowgate"} for number in range(40)]
    model = model_with(secret)
    model.train()(**batch_of("who knows Quillfeather3?", completion="yes")).loss.backward()
    model.save_pretrained(tmp_path)

    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)

    for without in (loaded, pickle.loads(pickle.dumps(model.eval())), copy.deepcopy(model).load_facts(None)):
        with pytest.raises(ValueError, match="trained with shared facts, and has none"):
            without.generate(**TOKENIZER("who knows Bo?", return_tensors="pt"))
    assert name_hash("Marrowgate")[0] in loaded.lexicon().fact_words
    kept = [repr(loaded.lexicon().arguments).encode(), *(file.read_bytes() for file in tmp_path.iterdir())]
    assert not any(word in each.lower() for word in (b"quillfeather", b"marrowgate") for each in kept)
    torch.testing.assert_close(
        dict(search(loaded.load_facts(secret), "Marrowgate?")), dict(search(model, "Marrowgate?"))
    )


def test_a_column_that_training_never_had_is_refused_until_the_model_is_trained_on_it():
    model, wider = model_with([{"a": "Ann", "b": "Bo"}]), [{"a": "Ann", "b": "Bo", "age": "7"}]
    model.train()(**batch_of("Ann?"))

    with pytest.raises(ValueError, match=r"not trained on: \['age'\]"):
        search(model.eval().load_facts(wider), "Ann?")
    model.train()(**batch_of("Ann?"))

    assert facts_read(model.eval(), "Ann?") == ["a: Ann | b: Bo | age: 7"]


def test_only_a_search_that_starts_at_the_question_takes_shared_facts():
    for model, message in (
        (scrambled_model(), "latent search"),
        (scrambled_pointer_model(searches_forward=True), "forward"),
    ):
        with pytest.raises(ValueError, match=message):
            model.load_facts(["Ann sees Bo."])


def node_words(model, prompts):
    found, searcher = search(model, *prompts, max_nodes=30), model.model.searcher
    inputs = TOKENIZER(prompts, padding=True, padding_side="right", return_tensors="pt")
    return NodeWords(searcher.facts_of(inputs.input_ids, inputs.attention_mask)[0], searcher.shared(), found)


def test_the_loss_of_sets_equals_its_plain_form():
    model = with_gates(model_with([*sentences(0), *TABLE]), 2)
    sets = [["ann lee", "Bo", "Salt. Wind", "Never Reached"], ["yes"], ["Di Lee", "Ann"]]
    words = node_words(model, ["who knows Ann Lee?", "Bo?", "Ed sees Di Lee. who sees Ed?"])
    logits = torch.randn(*words.mask.shape, 2, requires_grad=True)

    losses = Reached.of(sets, words).losses(logits, words)

    expected = []
    for row, (spellings, which) in enumerate(words.spellings()):
        count, (begins, goes_on) = int(words.mask[row].sum()), logits[row].T
        joins = [*(words.continues & ~words.is_cell)[row, :count].tolist(), False]
        spans = [(i, j) for i in range(count) for j in range(i + 1, count + 1) if all(joins[i + 1 : j])]
        total, reached, starts = 0 * begins[0], 0, set()
        for answer in sets[row]:
            own = [(i, j) for i, j in spans if " ".join(spellings[k] for k in which[i:j]).lower() == answer.lower()]
            odds = [begins[i].exp() for i, _ in own]
            for (i, j), each in zip(own, odds, strict=True):
                errors = F.softplus(-goes_on[i + 1 : j]).sum() + (F.softplus(goes_on[j]) if joins[j] else 0)
                total, starts = total + errors * (each / sum(odds)).detach(), starts | {i}
            total, reached = total + ((1 / sum(odds)).log1p() if own else 0), reached + bool(own)
        total = total + sum(F.softplus(begins[i]) for i in range(count) if i not in starts)
        expected.append(total / max(reached, 1) ** 0.5)
        assert reached == [3, 0, 2][row]
    torch.testing.assert_close(losses, torch.stack(expected), **CLOSE)
    torch.testing.assert_close(*(torch.autograd.grad(sum(each), logits)[0] for each in (losses, expected)), **CLOSE)


def test_members_are_whole_names_as_the_facts_spell_them_and_none_comes_twice():
    words = node_words(with_gates(model_with(["Ann sees Monsters, Inc today.", "ann likes Bo."]), 2), ["Ann?"])
    ((spellings, which),) = words.spellings()
    logits = {"Monsters": [3, -1], ",": [-1, 1], "Inc": [-1, 1], "Bo": [1, 1], "Ann": [2, 1], "ann": [0.5, 1]}

    (found,) = members(torch.tensor([[logits.get(spellings[each], [-1, -1]) for each in which]]), words)

    assert list(found) == ["Monsters, Inc", "Ann", "Bo"]


@pytest.mark.parametrize("seed", range(4))
def test_members_equal_their_plain_form(seed):
    torch.manual_seed(seed)
    model = with_gates(model_with([*sentences(seed), *TABLE]), 2)
    words = node_words(model, ["who knows Ann Lee?", "Bo?", "Ed sees Di Lee. who sees Ed?"])
    logits = torch.randn(*words.mask.shape, 2)

    found = [list(names.items()) for names in members(logits, words)]

    for row, (spellings, which) in enumerate(words.spellings()):
        joins, expected = [*(words.continues & ~words.is_cell & (logits[..., 1] > 0))[row].tolist(), False], {}
        for first in logits[row, :, 0].argsort(descending=True).tolist():
            if words.mask[row, first] and logits[row, first, 0] > 0:
                name = " ".join(spellings[each] for each in which[first : joins.index(False, first + 1)])
                expected.setdefault(name.lower(), (name, first))
        assert found[row] == list(expected.values())
    assert any(" " in name for names in found for name, _ in names)


def test_a_cell_is_not_cut_into_tokens_but_the_same_spelling_outside_a_row_is():
    searcher = model_with(TABLE).model.searcher
    token = searcher.lexicon().token_for("knows-it")

    prompt = searcher.read_prompt(TOKENIZER("knows-it | likes | sees-it\nwho knows-it?").input_ids)

    tokens = [(prompt.spellings[spelling], own) for spelling, _, own, _ in prompt.words.tolist()]
    assert token >= 0
    assert [tokens[0], tokens[2], tokens[4]] == [("knows-it", -1), ("sees-it", -1), ("knows-it", token)]


@torch.no_grad()
def test_of_several_answers_one_that_was_reached_is_learned():
    model = model_with(TABLE)

    def loss(*answers):
        batch = batch_of("who likes Salt?", answers=list(answers))
        return float(model(**batch, **WIDE).lm_loss * (batch["labels"] >= 0).sum())

    assert loss("Never Reached", "Bo") == pytest.approx(loss("Bo"), rel=1e-4)
    assert loss("Never Reached") > 2 * loss("Bo")


def test_a_common_name_starts_out_loud_and_an_equally_common_part_of_a_name_quiet():
    facts = [f"app{number} likes {name}." for number in range(40) for name in ("libc", f"Ann Lee{number}")]
    searcher = model_with([*facts, "libc likes gcc.", "Ann Bo likes gcc."]).model.searcher
    inputs = TOKENIZER("libc or Ann Bo?", return_tensors="pt")

    index = searcher.facts_of(inputs.input_ids, inputs.attention_mask)[0].index

    others = dict(
        zip(zip(index.words.tolist(), index.lengths.tolist(), strict=True), index.others.tolist(), strict=True)
    )
    assert others == {(0, 1): 2, (2, 1): 41, (2, 2): 1, (3, 1): 1}


def test_a_row_with_one_answer_beside_sets_learns_that_its_other_names_are_no_answers():
    model = model_with(TABLE)
    with_set, alone = {"prompt": "Bo?", "answers": ["Salt"]}, {"prompt": "who likes Ann Lee?"}

    def loss(**answer):
        return model(**DataCollatorForSearch(TOKENIZER)([with_set, alone | answer]), **WIDE).lm_loss

    torch.testing.assert_close(loss(completion="yes"), loss(answers=["yes"]))


def test_facts_that_would_hear_nothing_do_not_end_a_search_before_the_others_are_fetched():
    model = with_gates(model_with(["Ann Lee sees Bo.", *(f"Cy likes n{number}." for number in range(8))]), -20)
    reading, with_question = model.model.searcher.reading, model.model.searcher.reading._with_question

    def deaf_to_ann_lee(facts, states, asked, first, first_mention):
        is_deaf = facts.numbers[facts.word_facts[facts.index.words[first_mention:]]] == 1
        states, wholes, hearing = with_question(facts, states, asked, first, first_mention)
        return states, wholes, hearing * ~is_deaf

    reading._with_question = deaf_to_ann_lee

    assert facts_read(model, "Ann Lee or Cy?", nodes_per_step=1) == [f"Cy likes n{number}." for number in range(8)]


def test_steps_are_wider_outside_training_unless_their_width_is_given():
    model = with_gates(model_with([[f"app{number}", "libc"] for number in range(8)], shared_nodes_per_step=6), 20)

    def first_step(**options):
        return int((search(model, "libc?", **{"nodes_per_step": None, **options}).steps == 1).sum())

    assert (first_step(), first_step(nodes_per_step=2)) == (6, 2)
    model.train()
    assert first_step(max_nodes=None) == model.config.nodes_per_step


def test_training_gives_one_answer_more_nodes_than_a_set_but_only_for_loud_news():
    facts = [[f"app{number}", name] for number in range(5) for name in ("Ann", "Bo", "Cy", "Ed")]
    model = with_gates(model_with(facts, train_max_nodes=4, train_extra_nodes=0, nodes_per_step=2), 20).train()

    def num_nodes(loud, **answer):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("search_transformer.search.pointer.space._LEAST_SHARED_NEWS", loud)
            torch.manual_seed(0)
            return int(model(**batch_of("Ann, Bo, Cy or Ed?", **answer)).search_output.num_nodes)

    assert num_nodes(LEAST_NEWS, completion="yes") == 16
    assert num_nodes(math.inf, completion="yes") == num_nodes(LEAST_NEWS, answers=["app1"]) == 4


@torch.no_grad()
def costs_of_sending(weight):
    """For a name with one other mention, and one with 16, none of which is fetched."""
    model = model_with([["Ann", "Bo"], *([f"app{number}", "libc"] for number in range(16))])
    inputs = TOKENIZER(["Ann?", "libc?"], padding=True, padding_side="right", return_tensors="pt")
    memory = model.model.searcher.plant(None, inputs.attention_mask, inputs.input_ids)[1]
    sent = torch.full((2, 4, memory.messages.size), weight / 2)
    memory.messages.post(torch.arange(2), sent / memory.words.wholes[:, None, None])
    return memory.messages.costs()


def test_sending_costs_more_where_more_would_hear_it_nothing_if_it_is_faint_and_little_more_if_it_is_very_loud():
    faint, loud, loudest = map(costs_of_sending, (0.002, 0.3, 1.0))

    assert loud[1] / loud[0] == pytest.approx(4)
    assert not faint.any()
    assert ((loud < loudest) & (loudest < 1.1 * loud)).all()


def test_a_guess_pays_little_for_its_search_and_a_large_set_less_than_a_small_one():
    words = node_words(with_gates(model_with(TABLE), 2), ["Ann Lee?"] * 3)
    reached = Reached.of([["Salt. Wind"], ["Salt. Wind", "The Actors"], ["Never Reached"]], words)

    sure, guessed = price_of_answers(torch.tensor([1.0, 0.5]))
    small, large, missed = price_of_sets(reached, torch.full((*words.mask.shape, 2), 20.0))

    assert 0 < guessed < 0.02 * sure
    assert 0 == missed < large < small


def test_training_hardly_hears_a_weight_below_its_floor_and_answering_has_none(monkeypatch):
    model, inputs = with_gates(model_with(TABLE, max_depth=1), 2), TOKENIZER("Salt?", return_tensors="pt")

    def weight(floor, training):
        monkeypatch.setattr("search_transformer.search.pointer.space._LOG_FLOORS", (math.log(floor),) * 2)
        torch.manual_seed(0)
        found = model.train(training).search(**inputs)
        return found.word_log_weights[found.word_nodes > 0].exp().sum().item()

    assert weight(10, True) < 0.1 * weight(1e-4, True)
    assert weight(10, False) == weight(1e-4, False)
