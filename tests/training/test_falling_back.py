"""A run of a set length that loses what it has learned ends with the weights from before."""

import shutil
from types import SimpleNamespace

import pytest
import torch

from search_transformer.training import glances
from tiny_runs import ROWS, AfterStep, interrupt, new_trainer, run_until, weights

RUN = {"max_steps": 44, "save_steps": 14, "per_device_train_batch_size": 8, "warmup_steps": 1, "decay_ratio": 0.1}
RUN |= {"learning_rate": 0.02, "eval_rows": ROWS}
UNANSWERABLE = [{**row, "completion": row["prompt"]} for row in ROWS]


@pytest.fixture(autouse=True)
def _glances_often(monkeypatch):
    monkeypatch.setattr(glances, "CHECK_STEPS", 20)


def forget(model):
    torch.nn.init.zeros_(model.get_output_embeddings().weight)


def trained(folder, *callbacks, **changes):
    trainer = new_trainer(folder, callbacks=list(callbacks), **{**RUN, **changes})
    trainer.train()
    return trainer


def same(first, second):
    others = weights(second)
    return all(torch.equal(weight, others[name]) for name, weight in weights(first).items())


def test_a_run_that_falls_keeps_its_best_weights_and_says_so(tmp_path, warnings_log):
    trainer = trained(tmp_path, AfterStep(44, forget))

    best = trainer.state.best_global_step
    assert trainer.evaluate()["eval_accuracy"] == 1
    assert same(tmp_path, tmp_path / f"checkpoint-{best}") and not same(tmp_path, tmp_path / "checkpoint-44")
    assert f"fell from 100% at step {best} to 0% at the end" in warnings_log.text
    assert not trainer.args.load_best_model_at_end


def test_a_run_that_does_not_fall_keeps_its_last_weights_and_its_last_checkpoint(tmp_path):
    trainer = trained(tmp_path, save_total_limit=1)

    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-44"]
    assert same(tmp_path, tmp_path / "checkpoint-44") and trainer.state.best_model_checkpoint is None


def test_a_fall_that_chance_could_explain_keeps_the_last_weights(tmp_path):
    trained(tmp_path, AfterStep(44, forget), eval_rows=[ROWS[0], *UNANSWERABLE])

    assert same(tmp_path, tmp_path / "checkpoint-44")


@pytest.fixture(scope="module")
def interrupted(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(glances, "CHECK_STEPS", 20)
        run_until(43, folder := tmp_path_factory.mktemp("interrupted"), **RUN)
    return folder


def test_a_run_that_is_resumed_elsewhere_still_falls_back(interrupted, tmp_path):
    folder = shutil.copytree(interrupted, tmp_path / "copy")

    assert trained(folder, AfterStep(44, forget)).evaluate()["eval_accuracy"] == 1


def test_scores_on_other_validation_rows_are_no_fall(interrupted, tmp_path):
    folder = shutil.copytree(interrupted, tmp_path / "copy")

    trained(folder, eval_rows=UNANSWERABLE)

    assert same(folder, folder / "checkpoint-44")


def test_scores_of_another_verifier_are_no_fall(interrupted, tmp_path):
    trainer = new_trainer(folder := shutil.copytree(interrupted, tmp_path / "copy"), **RUN)
    trainer.task = SimpleNamespace(score=lambda row, text: False)

    trainer.train()

    assert same(folder, folder / "checkpoint-44")


def test_other_validation_rows_are_noticed_under_a_users_own_collator_too(tmp_path):
    def train(rows, *callbacks):
        trainer = new_trainer(tmp_path, callbacks=list(callbacks), **RUN | {"eval_rows": rows})
        trainer.data_collator = trainer.data_collator.__call__
        trainer.train()

    with pytest.raises(KeyboardInterrupt):
        train(ROWS, AfterStep(43, interrupt))
    train(UNANSWERABLE)

    assert same(tmp_path, tmp_path / "checkpoint-44")


def test_the_card_has_no_score_of_the_weights_that_fell(tmp_path):
    trainer = new_trainer(tmp_path, **RUN)
    trainer.add_callback(AfterStep(44, lambda model: (forget(model), trainer.evaluate())))

    trainer.train()

    assert trainer.model.training_summary["metrics"] == {}
    trainer.evaluate()
    trainer.create_model_card()
    assert trainer.model.training_summary["metrics"]["eval_accuracy"] == 1
