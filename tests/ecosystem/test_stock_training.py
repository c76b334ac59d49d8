"""A pointer search learns with no optimiser, schedule or curriculum of ours."""

import pytest
from datasets import Dataset
from transformers import Trainer, TrainingArguments
from trl import SFTConfig

from search_transformer import (
    DataCollatorForSearch,
    SearchTransformerConfig,
    SearchTransformerForCausalLM,
    build_tokenizer,
)
from search_transformer.evaluation import generate_answers
from search_transformer.tasks import get_task
from search_transformer.training import SearchSFTTrainer


def prosqa(split, count):
    """Of three hops or more, as ProsQA's own rows are."""
    rows = get_task("prosqa").held_out(split, count, 5)
    return [{"prompt": row.prompt, "completion": row.completion} for row in rows if row.difficulty >= 3]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["float32", "bfloat16", "SFT"])
def test_adamw_at_one_rate_learns_prosqa_in_400_steps(way, tmp_path):
    rows, unseen = prosqa("train", 5000), prosqa("validation", 300)
    tokenizer = build_tokenizer(rows, "word_bytes")
    model = SearchTransformerForCausalLM(SearchTransformerConfig(action_space="pointer", vocab_size=len(tokenizer)))
    run = {"max_steps": 400, "per_device_train_batch_size": 16, "learning_rate": 2e-3, "bf16": way == "bfloat16"}
    run |= {"output_dir": str(tmp_path), "use_cpu": True, "save_strategy": "no", "disable_tqdm": True}

    if way == "SFT":
        SearchSFTTrainer(model, SFTConfig(**run), None, Dataset.from_list(rows), processing_class=tokenizer).train()
    else:
        model.read_vocabulary(tokenizer)
        args = TrainingArguments(**run, remove_unused_columns=False)
        Trainer(model, args, DataCollatorForSearch(tokenizer), train_dataset=rows).train()

    answers = generate_answers(model, tokenizer, unseen)
    assert sum(each.text == row["completion"] for each, row in zip(answers, unseen, strict=True)) >= 0.98 * len(unseen)
