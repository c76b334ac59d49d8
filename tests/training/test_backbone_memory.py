"""A frozen backbone reads each training row once."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from backbones import save_backbone
from helpers import lookup_rows, pair_batch, write_jsonl
from search_transformer.search.pointer.backbone import unread_states
from search_transformer.training import backbone_memory
from search_transformer.training.backbone_memory import BackboneMemory
from search_transformer_cli import main

PAIRS = [([1, 2, 3], [4]), ([5], [6, 7]), ([1, 2], [3, 4])]


def read(ids, mask, labels):
    return (ids + labels)[..., None].expand(-1, -1, 129).float()


def test_a_row_is_read_once_whatever_its_batch_and_its_padding():
    memory = BackboneMemory(read)

    for batch in (pair_batch(PAIRS[:2] * 2), pair_batch(PAIRS[::-1], "left")):
        real = batch["attention_mask"].bool()
        assert memory.recall(batch)[real].equal(read(*batch.values())[real])

    assert memory.num_read == 3


def test_a_full_memory_reads_the_other_rows_again(monkeypatch):
    monkeypatch.setattr(backbone_memory, "_MOST_BYTES", 1)
    memory, batch = BackboneMemory(read), pair_batch(PAIRS)

    assert memory.recall(batch).equal(memory.recall(batch))
    assert memory.num_read == 5


def test_under_a_time_limit_the_backbone_gets_half_of_it_and_the_user_is_told(monkeypatch, warnings_log):
    now = [0.0]

    def slowly(*arguments, **labels):
        now[0] += 20
        return read(*arguments, **labels)

    monkeypatch.setattr(backbone_memory, "process_time", lambda: now[0])
    memory, batch = BackboneMemory(slowly, is_rationed=True), pair_batch(PAIRS)

    assert memory.recall(batch)[1:].equal(unread_states(batch["attention_mask"])[1:])
    now[0] += 20
    memory.recall(batch)

    assert memory.num_read == 2 and "too slow to read every row" in warnings_log.text


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--freeze", "output"], ["--use_peft"]], ids=str)
def test_train_gives_a_backbone_a_pointer_search_that_learns_the_rows(flags, tmp_path, capsys):
    backbone, file = save_backbone(tmp_path / "backbone"), write_jsonl(tmp_path / "rows.jsonl", lookup_rows())
    data = ["--train_file", file, "--validation_file", file, "--output_dir", str(tmp_path / "run")]
    recipe = ["--max_steps", "100", "--nodes_per_step", "2", "--train_max_nodes", "2", "--learning_rate", "0.02"]

    assert main(["train", "--model_name_or_path", backbone, *data, *recipe, "--logging_steps", "100", *flags]) == 0

    printed, is_frozen = capsys.readouterr(), "--freeze" in flags
    assert json.loads(printed.out)["eval_accuracy"] == 1
    assert "Training a pointer search" in printed.err and ("'backbone_rows': 8" in printed.err) == is_frozen
    model, original = (AutoModelForCausalLM.from_pretrained(name) for name in (tmp_path / "run", backbone))
    ours, theirs = (each.layers[0].mlp.up_proj.weight for each in (model.model.output.blocks, original.model))
    assert ours.equal(theirs) == is_frozen
    if not is_frozen:
        inputs = AutoTokenizer.from_pretrained(backbone)("where is room3 ?", return_tensors="pt")
        adapted = AutoModelForCausalLM.from_pretrained(tmp_path / "run" / "adapter")
        torch.testing.assert_close(adapted(**inputs).logits, model(**inputs).logits, atol=1e-3, rtol=1e-3)
