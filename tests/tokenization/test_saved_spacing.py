"""Saved models read a prompt as people type it. Tokenizers that were saved with rules for spacing keep them."""

import json
import random
import re
import textwrap

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

from helpers import trained_model
from search_transformer.evaluation import generate_answers
from search_transformer.tasks import get_task
from search_transformer_cli import main

SPACES = [" ", "  ", "\t", "\n", "\r\n", "\r", " \n ", "\n\n", "\xa0", "\u2009", "\u3000", "\u2028", " \u200b"]
WITH_RULES = ["chains", "prosqa_format_1", "prosqa_latent", "blocksworld", "blocksworld_latent"]


def retyped(text, rng):
    """Any white space for each gap and at the edges, and any or none beside punctuation."""
    text = re.sub(r"\s*([,.?()])\s*", lambda m: rng.choice(["", " "]) + m[1] + rng.choice(["", " "]), text)
    return rng.choice(["", "\ufeff", *SPACES]) + re.sub(r"\s+", lambda _: rng.choice(SPACES), text) + rng.choice(SPACES)


@pytest.mark.parametrize("name", WITH_RULES)
def test_a_shipped_tokenizer_reads_a_prompt_however_it_is_typed(name):
    rng, task, tokenizer = (
        random.Random(0),
        get_task(name.partition("_")[0]),
        AutoTokenizer.from_pretrained(trained_model(name)),
    )

    for prompt in (row["prompt"] for row in task.held_out("validation", 30, task.default_size)):
        for typed in (retyped(prompt, rng), textwrap.fill(prompt), " ".join(prompt.split())):
            assert tokenizer(typed).input_ids == tokenizer(prompt).input_ids, typed


@pytest.mark.parametrize("name", [*WITH_RULES, "prosqa"])
def test_a_shipped_model_answers_a_typed_prompt_as_it_does_the_clean_one(name, capsys):
    task, folder = get_task(name.partition("_")[0]), str(trained_model(name))
    (row,) = task.held_out("validation", 1, task.default_size)
    typed = retyped(row["prompt"], random.Random(0))
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    ask = pipeline("text-generation", model, tokenizer=tokenizer, do_sample=False)

    inputs = tokenizer(typed, return_tensors="pt").to(model.device)
    main(["generate", "--model_name_or_path", folder, "--prompt", row["prompt"], "--prompt", typed])
    clean, from_cli = (json.loads(line)["completion"] for line in capsys.readouterr().out.split("\n")[:2])
    answers = [
        from_cli,
        tokenizer.decode(model.generate(**inputs)[0, inputs.input_ids.shape[1] :], skip_special_tokens=True),
        ask(typed, return_full_text=False)[0]["generated_text"],
        ask([{"role": "user", "content": typed}])[0]["generated_text"][-1]["content"],
    ]

    assert task.score(row, clean)
    assert [answer.strip() for answer in answers] == [clean] * 4


def test_a_plan_is_the_same_however_its_prompt_is_wrapped_or_spaced():
    task, folder = get_task("blocksworld"), trained_model("blocksworld")
    (row,) = task.held_out("validation", 1, task.default_size)
    prompt, saved_on_windows = row["prompt"], "\ufeff" + row["prompt"].replace("\n", "\r\n") + "\r\n"
    typed = [textwrap.fill(prompt, 40), prompt.replace("\n", " "), prompt.replace(" ", "  "), prompt.replace(", ", ",")]
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)

    rows = [{"prompt": each} for each in (prompt, saved_on_windows, *typed)]
    clean, *others = (answer.text for answer in generate_answers(model, tokenizer, rows))

    assert task.score(row, clean)
    assert others == [clean] * 5
