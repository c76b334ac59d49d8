"""The settings that decide a run's weights, to tell a resumed run from another one in the same folder."""

import json
import re
from typing import Any

from ..checkpoint.parts import is_peft, shared_facts_of
from ..configuration.checks import MAX_NODES
from ..data.survey import Survey
from ..tasks import Task
from .arguments import SearchTrainingArguments

# The arguments that may change. Any other is compared, so one that transformers adds is too.
_HARMLESS = re.compile(
    # The run's length, and how it is resumed.
    r"max_steps|num_train_epochs|max_cpu_minutes|patience_steps|.*output_dir|.*_from_checkpoint|ignore_data_skip"
    # What is saved, logged, scored and uploaded.
    r"|(save|log|logging|eval|hub|trackio|do|include)_.*|.*_eval.*|prediction_loss_only|enable_jit_checkpoint"
    r"|push_to_hub|report_to|run_name|project|disable_tqdm|debug|skip_memory_metrics"
    # How the machine does the same sums.
    r"|(ddp|fsdp|torch).*|.*_checkpointing.*|use_cpu|use_cache|local_rank"
    r"|dataloader_(num_workers|pin_memory|persistent_workers|prefetch_factor|multiprocessing_context)"
)
_ADAPTER = ("r", "lora_alpha", "lora_dropout", "use_rslora", "use_dora")
# Saving, loading and Trainer write these themselves.
_BOOKKEEPING = (
    "transformers_version",
    "architectures",
    "dtype",
    "use_cache",
    "_name_or_path",
    "format_version",
    "_token_id",
)


def run_settings(model: Any, args: SearchTrainingArguments, survey: Survey | None, task: Task | None) -> dict[str, Any]:
    """A flat mapping that JSON stores unchanged. `task` is the one that generates the rows, if any."""
    config = _flatten(model.config.to_dict())
    settings = {name: value for name, value in config.items() if not name.endswith(_BOOKKEEPING)}
    settings.update({name: value for name, value in args.to_dict().items() if not _HARMLESS.fullmatch(name)})
    settings["number of processes"] = args.world_size
    settings["dtype of the weights"] = model.dtype
    adapter = model.active_peft_config if is_peft(model) else None
    settings.update({f"adapter's {name}": getattr(adapter, name, None) for name in _ADAPTER})
    settings["number of trained parameters"] = sum(
        weight.numel() for weight in model.parameters() if weight.requires_grad
    )
    settings["task"] = None if task is None else str(task)
    settings["training data checksum"] = None if survey is None else survey.fingerprint
    shared = shared_facts_of(model)
    settings["facts checksum"] = shared and shared.corpus.checksum
    if task is not None:
        settings.pop("train_max_nodes", None)
        settings["use of a node budget"] = has_node_budget(model)
    return json.loads(json.dumps(settings, default=str))


def has_node_budget(model: Any) -> bool:
    """Whether a curriculum may set `train_max_nodes`. The paper's preset has no budget, and must not be given one.

    A pointer search keeps its own, since a task's budget counts a chain's nodes.
    """
    return model.config.train_max_nodes < MAX_NODES and not getattr(model.config, "has_pointers", False)


def _flatten(values: dict, prefix: str = "") -> dict[str, Any]:
    flat = {}
    for name, value in values.items():
        flat.update(_flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {f"{prefix}{name}": value})
    return flat
