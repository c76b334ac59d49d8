import dataclasses
import json
import math
import re

import pytest
import torch
from datasets import Dataset
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    EarlyStoppingCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

from search_transformer import (
    DataCollatorForSearch,
    SearchTrainingArguments,
    build_tokenizer,
)
from tiny_runs import ROWS, AfterStep, interrupt, new_model, new_trainer, run_until, weights

TEXTS = [{"text": f"{row['prompt']} {row['completion']}"} for row in ROWS]


def answer(model, tokenizer, prompt):
    inputs = tokenizer(prompt, return_tensors="pt")
    return tokenizer.decode(
        model.generate(**inputs, max_new_tokens=8)[0, inputs.input_ids.shape[1] :], skip_special_tokens=True
    )


@pytest.mark.parametrize("rows", [ROWS, TEXTS], ids=["pairs", "plain_text"])
def test_the_stock_trainer_teaches_it_the_answers(tmp_path, rows):
    tokenizer = build_tokenizer(rows, min_rows=1)
    model, data = new_model(tokenizer), Dataset.from_list(rows)
    args = TrainingArguments(
        str(tmp_path), max_steps=90, learning_rate=1e-2, remove_unused_columns=False, save_strategy="no", use_cpu=True
    )
    trainer = Trainer(model, args, DataCollatorForSearch(tokenizer), data, data, processing_class=tokenizer)

    trainer.train()

    assert [answer(model, tokenizer, row["prompt"]) for row in ROWS] == [row["completion"] for row in ROWS]
    assert trainer.predict(data).predictions.shape == (8, 8, len(tokenizer))


def test_label_smoothing_in_the_stock_trainer_raises_rather_than_show_the_search_the_answer(tmp_path):
    tokenizer = build_tokenizer(ROWS, min_rows=1)
    args = TrainingArguments(str(tmp_path), remove_unused_columns=False, label_smoothing_factor=0.1, use_cpu=True)

    with pytest.raises(ValueError, match="label_smoothing_factor"):
        Trainer(new_model(tokenizer), args, DataCollatorForSearch(tokenizer), ROWS).train()


def test_a_run_logs_the_search_scores_generated_answers_and_leaves_a_loadable_model(tmp_path):
    wrong = [{**row, "completion": "n,e"} for row in ROWS[:2]]
    trainer = new_trainer(tmp_path, max_steps=80, per_device_train_batch_size=8, save_steps=80, logging_steps=20)

    trainer.train()

    first, *_, last = (entry for entry in trainer.state.log_history if "loss" in entry)
    for entry in (first, last):
        weighted = trainer.model.config.utility_loss_weight * entry["utility_loss"]
        assert entry["loss"] == pytest.approx(entry["lm_loss"] + weighted, rel=1e-4)
        assert 1 < entry["num_nodes"] < 2
        assert 0 < entry["selection_entropy"] < math.log(2)
    assert first["cap_hit_rate"] == 1 > last["cap_hit_rate"]
    assert trainer.evaluate(ROWS + wrong)["eval_exact_match"] == 0.8
    model, tokenizer = AutoModelForCausalLM.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    assert answer(model, tokenizer, ROWS[5]["prompt"]) == "s,s"


@pytest.mark.parametrize(
    "arguments",
    [
        {"task": "chains", "task_size": 6, "curriculum_threshold": 0.0, "gradient_accumulation_steps": 2},
        {"eval_rows": ROWS, "eval_strategy": "epoch", "restore_callback_states_from_checkpoint": True},
        {"train_sampling_strategy": "group_by_length"},
        {"rows": TEXTS, "save_steps": 3, "use_muon": False},
        {
            "rows": [{**row, "size": index} for index, row in enumerate(ROWS)],
            "curriculum_column": "size",
            "curriculum_threshold": 0.0,
        },
    ],
    ids=["task", "pairs", "grouped_in_the_second_epoch", "text_at_the_end_of_an_epoch", "column_curriculum"],
)
def test_an_interrupted_run_resumes_by_itself_and_ends_with_the_same_weights(tmp_path, arguments):
    expected = new_trainer(tmp_path / "whole", **arguments).train().metrics
    run_until(5, tmp_path / "resumed", **arguments)
    first_step = AfterStep(1, interrupt)

    metrics = new_trainer(tmp_path / "resumed", callbacks=[first_step], **arguments).train().metrics

    torch.testing.assert_close(weights(tmp_path / "resumed"), weights(tmp_path / "whole"), rtol=0, atol=0)
    assert metrics.get("curriculum_level") == expected.get("curriculum_level") != 1


def test_a_run_that_a_callback_pauses_resumes_but_one_that_stops_early_has_finished(tmp_path):
    class Pause(TrainerCallback):
        def on_save(self, args, state, control, **kwargs):
            control.should_training_stop = True

    assert new_trainer(tmp_path / "paused", callbacks=[Pause()]).train().global_step == 2
    assert new_trainer(tmp_path / "paused").train().global_step == 8

    watching = {"eval_rows": ROWS, "eval_strategy": "steps", "eval_steps": 2, "metric_for_best_model": "loss"}
    impatient = EarlyStoppingCallback(early_stopping_threshold=100.0)
    assert new_trainer(tmp_path / "early", callbacks=[impatient], **watching).train().global_step == 4
    with pytest.raises(FileExistsError):
        new_trainer(tmp_path / "early").train()


def test_a_checkpoint_whose_save_was_cut_short_is_passed_over(tmp_path, warnings_log):
    run_until(5, tmp_path)
    (tmp_path / "checkpoint-4" / "trainer_state.json").write_text('{"global')

    assert new_trainer(tmp_path).train().global_step == 8
    assert f"Resuming from {tmp_path / 'checkpoint-2'}" in warnings_log.text


@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.pt", "scheduler.pt", "rng_state.pth"])
@pytest.mark.parametrize(
    "damage", [lambda path: path.write_bytes(b"half"), lambda path: path.unlink()], ids=["cut", "gone"]
)
def test_resuming_from_a_damaged_checkpoint_is_refused(tmp_path, name, damage):
    run_until(3, tmp_path)
    damage(tmp_path / "checkpoint-2" / name)

    with pytest.raises(OSError, match=r"checkpoint-2, which is damaged.*Delete that folder"):
        new_trainer(tmp_path).train()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rate": 0.1}, "learning_rate"),
        ({"warmup_steps": 1}, "warmup_steps"),
        ({"lr_scheduler_type": "cosine"}, "lr_scheduler_type"),
        ({"decay_ratio": 0.1}, "decay_ratio"),
        ({"max_grad_norm": 0.1}, "max_grad_norm"),
        ({"adam_beta2": 0.9}, "adam_beta2"),
        ({"dataloader_drop_last": True}, "dataloader_drop_last"),
        ({"rows": ROWS[1:]}, "training data checksum"),
        ({"model_settings": {"hidden_size": 16}}, "hidden_size"),
    ],
)
def test_another_run_does_not_resume_from_this_ones_checkpoint(tmp_path, change, message):
    run_until(3, tmp_path)

    with pytest.raises(ValueError, match=f"other settings.*{message}"):
        new_trainer(tmp_path, **change).train()


def test_a_finished_run_is_replaced_only_on_request(tmp_path):
    new_trainer(tmp_path, max_steps=4).train()
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    with pytest.raises(FileExistsError, match="overwrite_output_dir"):
        new_trainer(tmp_path, max_steps=6).train()
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before

    new_trainer(tmp_path, max_steps=2, overwrite_output_dir=True).train()
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-2"]
    assert json.loads((tmp_path / "train_results.json").read_text())["train_steps"] == 2


def test_a_saved_model_is_not_replaced_either(tmp_path):
    new_model(build_tokenizer(ROWS, min_rows=1)).save_pretrained(tmp_path)

    with pytest.raises(FileExistsError):
        new_trainer(tmp_path).train()


@pytest.mark.parametrize(("step", "message"), [(3, "loss of step 4 is not finite"), (4, "weights are not finite")])
def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, step, message):
    poison = AfterStep(step, lambda model: model.lm_head.weight.data.fill_(math.nan))

    with pytest.raises(FloatingPointError, match=f"{message}.*checkpoint-2"):
        new_trainer(tmp_path, callbacks=[poison], save_total_limit=1).train()

    assert [path.name for path in tmp_path.glob("[!_]*")] == ["checkpoint-2"]
    assert all(weight.isfinite().all() for weight in weights(tmp_path / "checkpoint-2").values())


def test_a_bad_row_stops_the_run_before_its_first_step(tmp_path):
    rows = [*ROWS, {"prompt": "is " * 70, "completion": "n,n"}]
    trainer = new_trainer(tmp_path, rows)

    with pytest.raises(ValueError, match="Row 8: the prompt has 70 tokens"):
        trainer.train()
    assert trainer.state.global_step == 0


@pytest.mark.parametrize("container", [list, Dataset.from_list])
def test_text_rows_can_be_grouped_by_length(tmp_path, container):
    rows = container(
        [{**row, "prompt": "where " * 10 * (index % 2) + row["prompt"]} for index, row in enumerate(ROWS * 4)]
    )
    sizes = {"per_device_train_batch_size": 2, "per_device_eval_batch_size": 2}

    def mixed_batches(strategy):
        trainer = new_trainer(tmp_path, rows, eval_rows=rows, train_sampling_strategy=strategy, **sizes)
        loaders = trainer.get_train_dataloader(), trainer.get_eval_dataloader()
        return [sum(not batch["attention_mask"].all() for batch in loader) for loader in loaders]

    # The sampler sorts the rows in four lots, and in each the two lengths can meet in one batch.
    assert max(mixed_batches("group_by_length")) <= 4 < min(mixed_batches("sequential"))


def test_a_sampling_strategy_that_a_curriculum_overrides_brings_a_warning(tmp_path, warnings_log):
    new_trainer(tmp_path, task="chains", task_size=1, max_steps=1, train_sampling_strategy="group_by_length").train()

    assert "`train_sampling_strategy` has no effect" in warnings_log.text


def test_the_curriculum_sets_the_node_budget(tmp_path):
    settings = {"train_extra_nodes": 0}
    trainer = new_trainer(
        tmp_path,
        task="chains",
        task_size=3,
        curriculum_threshold=0.0,
        curriculum_replay=0.0,
        max_steps=4,
        logging_steps=1,
        model_settings=settings,
    )

    trainer.train()

    assert [entry["num_nodes"] for entry in trainer.state.log_history if "loss" in entry] == [2, 3, 4, 4]


def test_a_time_budget_ends_the_run_and_its_schedule(tmp_path, monkeypatch):
    clock = iter(range(0, 10_000, 6))
    monkeypatch.setattr("search_transformer.training.run_state.process_time", lambda: next(clock))
    trainer = new_trainer(tmp_path, max_steps=-1, max_cpu_minutes=1, warmup_steps=0, decay_ratio=0.5, logging_steps=1)

    assert trainer.train().global_step == 10
    rates = [entry["learning_rate"] for entry in trainer.state.log_history if "loss" in entry]
    assert rates[0] == rates[5] == trainer.args.learning_rate > 2 * rates[-1]


@pytest.mark.parametrize(
    "argument",
    [
        {"label_smoothing_factor": 0.1},
        {"remove_unused_columns": True},
        {"optim": "sgd"},
        {"max_steps": 0},
        {"curriculum_threshold": 88},
    ],
    ids=lambda argument: next(iter(argument)),
)
def test_arguments_that_cannot_work_raise(tmp_path, argument):
    with pytest.raises(ValueError, match=next(iter(argument))):
        SearchTrainingArguments(str(tmp_path), **argument)


@pytest.mark.parametrize("value", [math.nan, math.inf, -2])
def test_no_number_may_be_negative_or_not_finite(tmp_path, value):
    numeric = [
        f.name for f in dataclasses.fields(SearchTrainingArguments) if f.type in (int, float, int | None, float | None)
    ]

    assert {"gradient_accumulation_steps", "max_grad_norm", "save_total_limit", "max_cpu_minutes"} < set(numeric)
    for name in numeric:
        with pytest.raises(ValueError, match=f"`{name}` must be"):
            SearchTrainingArguments(str(tmp_path), **{name: value})


def test_weights_in_float16_that_diverge_are_blamed_rather_than_the_rate(tmp_path):
    trainer = new_trainer(
        tmp_path, callbacks=[AfterStep(1, lambda model: model.lm_head.weight.data.fill_(1e4).mul_(10))]
    )
    trainer.model.half()

    with pytest.raises(FloatingPointError, match="`dtype` bfloat16 or float32") as raised:
        trainer.train()
    assert "learning_rate" not in str(raised.value)


def test_the_bar_of_a_time_budget_counts_to_the_steps_that_fit(tmp_path, monkeypatch, capsys):
    clock = iter(range(0, 10_000, 15))
    monkeypatch.setattr("search_transformer.training.run_state.process_time", lambda: next(clock))

    new_trainer(tmp_path, max_steps=-1, max_cpu_minutes=1, disable_tqdm=False).train()

    assert set(re.findall(r"\r *\d+%\|.*?\| \d+/(\d+) ", capsys.readouterr().err)) == {"4"}


@pytest.mark.parametrize(
    "container", [list, lambda rows: Dataset.from_list(rows).to_iterable_dataset()], ids=["list", "stream"]
)
@pytest.mark.parametrize("size", [2, 3, 16])
def test_every_turn_of_a_chat_is_predicted_and_scored_in_order(tmp_path, container, size):
    def chat(*rows):
        turns = [turn for row in rows for turn in (("user", row["prompt"]), ("assistant", row["completion"]))]
        return {"messages": [{"role": role, "content": text} for role, text in turns]}

    chats = container([chat(*ROWS[:2]), chat(ROWS[2]), chat(*ROWS[3:6]), chat(*ROWS[6:])])
    trainer = new_trainer(tmp_path, per_device_eval_batch_size=size, train_sampling_strategy="group_by_length")

    output = trainer.predict(chats)
    trainer.compute_metrics = lambda scored: {"turns": len(scored.predictions)}

    answers = [trainer.tokenizer.decode(ids[ids != -100], skip_special_tokens=True).strip() for ids in output.label_ids]
    assert answers == [row["completion"] for row in ROWS]
    assert len(output.predictions) == trainer.evaluate(chats)["eval_turns"] == 8


@pytest.mark.parametrize("action", ["train", "evaluate"])
@pytest.mark.parametrize("case", ["text", "tokens", "another collator"])
def test_only_rows_that_are_known_to_be_plain_text_bring_no_warning(tmp_path, warnings_log, case, action):
    rows = [{"input_ids": [5, 6, 7, 8]}] * 3 if case == "tokens" else TEXTS
    trainer = new_trainer(tmp_path, rows, eval_rows=rows, max_steps=1)
    if case == "another collator":
        trainer.data_collator = trainer.data_collator.__call__

    getattr(trainer, action)()

    assert ("labelled from its first token" in warnings_log.text) == (case != "text")


def test_grouping_by_length_encodes_no_row_again(tmp_path, monkeypatch):
    encoded, encode = [], DataCollatorForSearch.encode
    monkeypatch.setattr(DataCollatorForSearch, "encode", lambda *args: encoded.append(1) or encode(*args))

    def count(strategy):
        encoded.clear()
        new_trainer(tmp_path / strategy, max_steps=1, train_sampling_strategy=strategy).train()
        return len(encoded)

    assert count("group_by_length") == count("random")
