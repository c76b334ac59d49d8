"""Train on a task of your own with `SearchTrainer`, which generates the rows and runs the curriculum.

python examples/train_on_task.py --output_dir runs/pointers --max_steps 300
"""

import random
from collections.abc import Mapping
from string import ascii_lowercase
from typing import Any

from transformers import HfArgumentParser, set_seed

from search_transformer import (
    SearchTrainer,
    SearchTrainingArguments,
    SearchTransformerConfig,
    SearchTransformerForCausalLM,
    build_tokenizer,
)
from search_transformer.tasks import Example, Task, register_task


class Pointers(Task):
    """Each letter stands for another or for a digit: `q = 7 ; b = q ; z = 2 ; k = z ; ? b` gives `7`."""

    default_size = 4

    def sample(self, rng: random.Random, difficulty: int, size: int) -> Example:
        letters, digits = rng.sample(ascii_lowercase, 2 * size), rng.sample("0123456789", 2)
        own, other = [digits[0], *letters[:size]], [digits[1], *letters[size:]]
        facts = [f"{chain[index + 1]} = {chain[index]} ;" for chain in (own, other) for index in range(size)]
        rng.shuffle(facts)
        return Example(prompt=" ".join([*facts, "?", own[difficulty]]), completion=own[0], difficulty=difficulty)

    def score(self, example: Mapping[str, Any], answer: str) -> bool:
        *facts, question = example["prompt"].split(" ; ")
        values, value = dict(fact.split(" = ") for fact in facts), question[-1]
        while value in values:
            value = values[value]
        return answer == value


def main() -> None:
    (args,) = HfArgumentParser(SearchTrainingArguments).parse_args_into_dataclasses()
    set_seed(args.seed)
    task = Pointers()
    register_task("pointers", task)

    tokenizer = build_tokenizer(task.texts(task.default_size), min_rows=1)
    model = SearchTransformerForCausalLM(SearchTransformerConfig(vocab_size=len(tokenizer)))
    validation = task.held_out("validation", 200)
    trainer = SearchTrainer(model, args, eval_dataset=validation, processing_class=tokenizer, task="pointers")
    trainer.train()
    print(trainer.evaluate())


if __name__ == "__main__":
    main()
