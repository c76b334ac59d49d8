"""The private names of transformers, TRL and lm-eval that we rely on. A new release may drop or change any of them."""

import ast
import inspect
import re
from functools import cache
from importlib import import_module

import pytest

from helpers import ROOT

TRAINER, SFT, HFLM = "transformers.Trainer", "trl.SFTTrainer", "lm_eval.models.huggingface.HFLM"
DPO, TOKENIZER = "trl.DPOTrainer", "transformers.PreTrainedTokenizerFast"
# For each name: the parameters that we pass or read (None if it is no method), and what breaks without it.
RELIED_ON = {
    TRAINER: {
        "_get_dataloader": (
            "dataset description batch_size sampler_fn is_training",
            "one prediction for each turn of a chat, in order",
        ),
        "_get_train_sampler": ("train_dataset", "`group_by_length` on training rows of text"),
        "_get_eval_sampler": ("eval_dataset", "`group_by_length` on validation rows of text"),
        "_train_batch_size": (None, "the batch size under a curriculum"),
        "_run_epoch": ("model epoch", "exact resumption under `group_by_length`, and from a final checkpoint"),
        "_created_lr_scheduler": (None, "a fresh schedule for a second `train()`"),
        "_load_callback_state": ("", "the curriculum and the clock of a resumed run"),
        "_finalize_training": (
            "",
            "the weights that a run ends with, and the safety of a user's `checkpoint-` folders",
        ),
        "_save_checkpoint": ("model trial", "whole checkpoints, and the safety of a user's `checkpoint-` folders"),
        "_get_output_dir": ("trial", "the folder of a checkpoint"),
        "_push_from_checkpoint": ("checkpoint_folder", "the list of files in uploads during training"),
        "_internal_call": (None, "saving without an upload"),
    },
    SFT: {
        "_prepare_dataset": (
            "dataset processing_class args packing formatting_func dataset_name",
            "the prompt's end in `SearchSFTTrainer`'s rows",
        ),
    },
    DPO: {
        "_prepare_dataset": ("dataset processing_class args dataset_name", "the tokens of `SearchDPOTrainer`'s rows")
    },
    TOKENIZER: {"_encode_plus": ("text text_pair", "the messages that name unknown words and lone surrogates")},
    HFLM: {
        "_max_length": (None, "the harness's `max_length`"),
        "_loglikelihood_tokens": ("requests disable_tqdm override_bs", "hiding a continuation from the search"),
        "_model_generate": ("context max_length stop", "the search settings and the length of the harness's answers"),
    },
}


def param(library, *values):
    # Only `make test-all` installs lm-eval.
    marks = [pytest.mark.slow] * (library == HFLM)
    return pytest.param(library, *values, marks=marks, id=".".join([library.rsplit(".", 1)[1], *values]))


def load(library):
    module, name = library.rsplit(".", 1)
    return getattr(import_module(module), name)


@cache
def source(library):
    """Of the class and of its bases in the same package."""
    package = library.split(".")[0]
    return "".join(inspect.getsource(base) for base in load(library).__mro__ if base.__module__.startswith(package))


def private_names(library):
    """Methods, attributes and parameters."""
    return set(re.findall(r"(?:def |self\.|, )(_[a-z]\w*)(?=\(|:| = )", source(library)))


def names_in(path):
    """Those that the file defines as functions, reads or sets as attributes, or passes as keywords."""
    fields = {ast.FunctionDef: "name", ast.Attribute: "attr", ast.keyword: "arg", ast.arg: "arg"}
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    return {getattr(node, fields[type(node)]) for node in nodes if type(node) in fields}


@pytest.mark.parametrize(("library", "name"), [param(key, name) for key, names in RELIED_ON.items() for name in names])
def test_the_library_still_has_and_uses_the_name(library, name):
    parameters, ours = RELIED_ON[library][name]
    message = f"`{name}` of {library} has changed, which breaks {ours}."

    assert name in private_names(library), message
    # An override that nothing calls would fail silently.
    assert len(re.findall(rf"\b{name}\b", source(library))) > 1, message
    if parameters is not None:
        found = list(inspect.signature(getattr(load(library), name)).parameters)[1:]
        assert found[: len(parameters.split())] == parameters.split(), message


@pytest.mark.parametrize("keyword", ["is_training=True", "epoch=epoch"])
def test_trainer_passes_by_keyword_what_the_overrides_read_by_keyword(keyword):
    assert keyword in source(TRAINER), f"Trainer no longer passes `{keyword}`, which `trainer_internals.py` reads."


@pytest.mark.parametrize("library", [param(TRAINER), param(SFT), param(HFLM)])
def test_one_file_uses_the_private_names_and_all_are_listed(library):
    files = [ROOT / "evaluation" / "harness.py"] if library == HFLM else (ROOT / "training").glob("*.py")
    # TRL overrides some of Trainer's.
    private = private_names(library) - (private_names(TRAINER) if library == SFT else set())

    used = {path.name: names for path in files if (names := names_in(path) & private)}

    assert used == {"harness.py" if library == HFLM else "trainer_internals.py": set(RELIED_ON[library])}
