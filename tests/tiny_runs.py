"""Training runs of a few steps, and ways to interrupt them."""

import pytest
from safetensors.torch import load_file
from transformers import TrainerCallback, set_seed

from helpers import lookup_rows, tiny_config
from search_transformer import SearchTrainer, SearchTrainingArguments, SearchTransformerForCausalLM, build_tokenizer
from search_transformer.tasks import get_task

ROWS = lookup_rows()


def new_model(tokenizer, **settings):
    set_seed(0)
    small = {"hidden_size": 32, "num_hidden_layers": 1, "train_max_nodes": 1, "train_extra_nodes": 1}
    config = tiny_config(vocab_size=len(tokenizer), prompt_end_token_id=None, **{**small, **settings})
    return SearchTransformerForCausalLM(config)


def new_trainer(output_dir, rows=ROWS, task=None, callbacks=None, eval_rows=None, model_settings=None, **arguments):
    tokenizer = build_tokenizer(get_task(task).texts(1) if task else ROWS, min_rows=1)
    defaults = {"max_steps": 8, "save_steps": 2, "per_device_train_batch_size": 3, "disable_tqdm": True}
    return SearchTrainer(
        new_model(tokenizer, **(model_settings or {})),
        SearchTrainingArguments(str(output_dir), **{**defaults, **arguments}),
        train_dataset=None if task else rows,
        eval_dataset=eval_rows,
        processing_class=tokenizer,
        task=task,
        callbacks=callbacks,
    )


class AfterStep(TrainerCallback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, args, state, control, model, **kwargs):
        if state.global_step == self.step:
            self.action(model)


def interrupt(model):
    raise KeyboardInterrupt


def run_until(step, output_dir, **arguments):
    """Returns the advice on how to go on."""
    with pytest.raises(KeyboardInterrupt) as raised:
        new_trainer(output_dir, callbacks=[AfterStep(step, interrupt)], **arguments).train()
    return " ".join(raised.value.__notes__)


def weights(folder):
    return load_file(folder / "model.safetensors")
