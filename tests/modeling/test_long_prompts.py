"""Prompts that are longer than the OT's limit, and batches of unlike lengths."""

import random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM, AutoTokenizer

from helpers import (
    EXAMPLES,
    each_action_space,
    gradients,
    pair_batch,
    prompt_batch,
    scrambled,
    scrambled_pointer_model,
    toy_tokenizer,
)
from search_transformer import SearchTransformerForSequenceClassification
from search_transformer.evaluation import generate_answers, trace_search
from search_transformer.generation import grouping

CLOSE = {"atol": 2e-4, "rtol": 2e-3}
CHECKPOINTS = EXAMPLES / "checkpoints"
FULL_STOP = 11


def sentences(length, words=10):
    ids = torch.randint(FULL_STOP + 3 if words > 10 else 1, words, (length,))
    ids[4::5] = FULL_STOP
    return ids.tolist()


def shipped(name):
    return [auto.from_pretrained(CHECKPOINTS / name) for auto in (AutoModelForCausalLM, AutoTokenizer)]


class Sizes(TorchDispatchMode):
    """Of every tensor that is made."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        output = func(*args, **(kwargs or {}))
        self.sizes += [each.numel() for each in tree_leaves(output) if torch.is_tensor(each)]
        return output


@pytest.fixture
def pairs():
    """The OT's limit is 64. Two prompts are far past it."""
    return [(sentences(length), sentences(3)) for length in (150, 9, 57, 56, 301)]


@pytest.mark.parametrize("is_training", [False, True])
def test_ten_times_the_prompt_needs_at_most_twelve_times_the_numbers(is_training):
    model = scrambled_pointer_model(vocab_size=4000, prompt_end_token_id=None, num_hidden_layers=2).train(is_training)

    def sizes(length):
        batch = pair_batch([(sentences(length, words=100), [1, 2])])
        with Sizes() as seen:
            if is_training:
                model(**batch, skip_logits=True).loss.backward()
            else:
                model.generate(batch["input_ids"], max_new_tokens=2, utility_threshold=99)
        return seen.sizes

    short, long = sizes(800), sizes(8000)

    assert max(long) <= 12 * max(short)
    assert sum(long) <= 12 * sum(short)


@pytest.mark.parametrize("side", ["left", "right"])
def test_long_and_short_rows_have_the_loss_and_the_gradient_that_they_have_alone(pairs, side):
    model = scrambled_pointer_model(train_node_selection="average").train()

    together = model(**pair_batch(pairs, side)).loss
    apart = sum(model(**pair_batch([pair]), num_items_in_batch=3 * len(pairs)).loss for pair in pairs)

    torch.testing.assert_close(together, apart, **CLOSE)
    torch.testing.assert_close(gradients(model, together), gradients(model, apart), **CLOSE)


@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"cache_implementation": "static"}], ids=str)
@torch.no_grad()
def test_generate_gives_the_logits_that_training_scored(pairs, options):
    model, prompts = scrambled_pointer_model(), [prompt for prompt, _ in pairs]

    wanted = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    output = model.generate(**prompt_batch(prompts), **wanted, **options)

    for row, prompt in enumerate(prompts):
        scored = model(**pair_batch([(prompt, output.sequences[row, -4:].tolist())])).logits[0, -5:-1]
        torch.testing.assert_close(torch.stack(output.logits, dim=1)[row], scored, **CLOSE)


def test_short_rows_beside_a_long_one_add_little_to_its_memory():
    # So long that its words outweigh the nodes of all rows, whose number does not depend on the length.
    model, long = scrambled_pointer_model(hidden_size=64).train(), (sentences(10_000), [1, 2])

    def largest(pairs):
        with Sizes() as seen:
            model(**pair_batch(pairs), skip_logits=True).loss.backward()
        return max(seen.sizes)

    assert largest([long, *[(sentences(10), [1, 2])] * 30]) < 1.2 * largest([long])


def test_the_limits_are_named():
    model, long = scrambled_pointer_model(), torch.tensor([sentences(200)])

    with pytest.raises(ValueError, match="1048577 tokens and the answer needs 1, but a pointer search takes at most"):
        model.generate(torch.ones(1, 2**20 + 1, dtype=torch.long))
    with pytest.raises(ValueError, match="the answer needs 64, but there is room for 63"):
        model.generate(long, max_new_tokens=64)
    with pytest.raises(ValueError, match="larger `max_position_embeddings`"):
        scrambled_pointer_model(output_reads_prompt=True).generate(long, max_new_tokens=1)
    assert model.generate(long, max_new_tokens=63).shape == (1, 263)
    assert model.generate(long).shape == (1, 220)


def test_a_classifier_takes_long_texts(pairs):
    model = SearchTransformerForSequenceClassification(scrambled_pointer_model(num_labels=3).config).eval()
    model.read_vocabulary(toy_tokenizer())

    together = model(**prompt_batch([prompt for prompt, _ in pairs]), labels=torch.arange(5) % 3).logits

    torch.testing.assert_close(together, torch.cat([model(torch.tensor([ids])).logits for ids, _ in pairs]), **CLOSE)


def test_the_shipped_model_finds_and_cites_three_facts_among_a_thousand():
    rng, needed = random.Random(0), ["Tom is a terpus.", "Every terpus is a brimpus.", "Every brimpus is a lempus."]
    names = [f"{first}{second}mpus" for first in ("ka", "di", "fo", "mu", "ze") for second in "bcdfghjklmnprstvz"]
    facts = [*needed, "Davis is a rorpus.", "Every rorpus is a scrompus."]
    facts += ["Every {} is a {}.".format(*rng.sample(names, 2)) for _ in range(1000)]
    rng.shuffle(facts)
    rows = [{"prompt": " ".join([*facts, "Is Tom a scrompus or lempus?"])}]

    (answer,) = generate_answers(*shipped("prosqa"), rows, explain=True)

    assert (answer.text, list(answer.explanation)) == ("Tom is a lempus.", needed)


def test_a_latent_trace_of_too_many_nodes_is_refused():
    with pytest.raises(ValueError, match="`max_nodes` is 4096, but a latent search is traced up to 2048"):
        trace_search(*shipped("chains"), "v1 is v2. v1?", max_nodes=4096)


@pytest.mark.parametrize(
    ("lengths", "groups"),
    [
        ([150, 250, 200] * 40, [list(range(120))]),
        ([30] * 50 + [2000] + [30] * 50, [[50], [*range(50), *range(51, 101)]]),
        ([100_000] * 3 + [10], [[0, 1], [2], [3]]),
    ],
)
def test_only_rows_of_very_different_lengths_or_too_many_tokens_are_parted(lengths, groups):
    assert grouping.like_lengths(lengths) == groups


@each_action_space
@pytest.mark.parametrize("options", [{}, {"num_beams": 2, "num_return_sequences": 2}, "given nodes"], ids=str)
def test_rows_that_are_answered_apart_get_the_same_answers(action_space, options, monkeypatch):
    model = scrambled(action_space, eos_token_id=[2, 3, 4, 5, 6], pad_token_id=2)
    prompts = prompt_batch([sentences(length) for length in (4, 50, 3, 20, 5)])
    options = {"search_output": model.search(**prompts)} if options == "given nodes" else options
    together, widths = model.generate(**prompts, max_new_tokens=6, **options), []

    def watch(_, __, call):
        if not call["cache"].get_seq_length():
            widths.append((call["input_ids"] > 0).sum(dim=1))

    model.register_forward_pre_hook(watch, with_kwargs=True)
    monkeypatch.setattr(grouping, "_CALL_COST", 10)

    assert model.generate(**prompts, max_new_tokens=6, **options).equal(together)
    assert [lengths.tolist() for lengths in widths] == [[50], [20], [4, 3, 5]]


def test_a_function_that_is_told_of_rows_keeps_the_batch_whole(monkeypatch):
    monkeypatch.setattr(grouping, "_CALL_COST", 0)
    prompts = prompt_batch([sentences(4), sentences(50)])

    output = scrambled("latent").generate(
        **prompts, max_new_tokens=1, prefix_allowed_tokens_fn=lambda row, _: [row + 1]
    )

    assert output[:, -1].tolist() == [1, 2]


def test_answers_keep_the_order_of_rows_that_were_parted(monkeypatch):
    model, tokenizer = shipped("prosqa")
    filler = "Every lorpus is a gerpus. "
    rows = [
        {"prompt": f"{filler * count}{name} is a terpus. Rex is a yimpus. Is {name} a yimpus or terpus?"}
        for name, count in (("Tom", 1), ("Bob", 30), ("Eva", 0), ("Max", 9))
    ]
    together = list(generate_answers(model, tokenizer, rows))

    monkeypatch.setattr(grouping, "_CALL_COST", 0)

    assert list(generate_answers(model, tokenizer, rows)) == together
    assert [answer.text[:3] for answer in together] == ["Tom", "Bob", "Eva", "Max"]
