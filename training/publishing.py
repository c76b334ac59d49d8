"""What a run leaves in `output_dir`, and how that reaches the Hub."""

import copy
import shlex
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from transformers import Trainer

from ..checkpoint.hub import explain_failed_upload
from ..checkpoint.model_card import CARD_MARK, build_card, write_summary
from ..checkpoint.parts import is_peft, is_search_model, without_peft
from ..checkpoint.remote_code import write_code
from ..data.rows import PLACE

ADAPTER_FOLDER = "adapter"
# Trainer's names for what the card's metadata calls otherwise.
_CARD_KEYS = {"finetuned_from": "base_model", "dataset_tags": "datasets"}
_NOT_UPLOADED = ("--exclude", "checkpoint-*", "--exclude", "_*")
_TIMINGS = ("_runtime", "_per_second", "_preparation_time")


class PublishingTrainer(Trainer):
    """Leaves a whole model with its card in `output_dir`, even when it trains an adapter."""

    model: Any

    def describe_run(self) -> dict[str, Any]:
        """The card's `data`, and optionally the `prompt` of its snippet and whether that `is_chat`."""
        raise NotImplementedError

    @property
    def _output_dir(self) -> Path:
        return Path(str(self.args.output_dir))

    def _current_metrics(self) -> dict[str, Any]:
        """Scores of the weights as they are now, and none of an earlier step's."""
        history = self.state.log_history
        if self.args.load_best_model_at_end:
            # Until training has ended, the last step's weights were scored and not the best ones.
            ends = [index for index, logs in enumerate(history) if "train_runtime" in logs]
            history = history[ends[-1] :] if ends else history
        return {
            name: value
            for logs in history
            if logs.get("step") == self.state.global_step and any(name.endswith("_loss") for name in logs)
            if not {"loss", "train_loss"} & logs.keys()
            for name, value in logs.items()
            if name not in ("step", "epoch") and not name.endswith(_TIMINGS)
        }

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Checkpoints hold an adapter alone. `output_dir` gets the merged model, with the adapter in a subfolder."""
        if not is_peft(self.model) or (output_dir is not None and Path(output_dir) != self._output_dir):
            super().save_model(output_dir, _internal_call)
            return
        super().save_model(str(self._output_dir / ADAPTER_FOLDER), _internal_call=True)
        if self.args.should_save:
            model = self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=True)
            copy.deepcopy(model).merge_and_unload().save_pretrained(self._output_dir)
            if self.processing_class is not None:
                self.processing_class.save_pretrained(self._output_dir)
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub(commit_message="Model save")

    def create_model_card(self, model_name: str | None = None, **metadata: Any) -> None:  # type: ignore[override]
        """Write `README.md`, unless a person wrote the one that is there. Keywords become the card's metadata."""
        model = without_peft(self.model)
        if not is_search_model(model):
            super().create_model_card(model_name=model_name, **metadata)
        elif self.is_world_process_zero():
            model.training_summary = {**self.describe_run(), "metrics": self._current_metrics()}
            self._output_dir.mkdir(parents=True, exist_ok=True)
            write_summary(model.training_summary, self._output_dir)
            card = self._output_dir / "README.md"
            if not card.exists() or CARD_MARK.encode() in card.read_bytes():
                metadata = {_CARD_KEYS.get(name, name): value for name, value in metadata.items()}
                # Only the folder's own name: the card may be shared, and its path is nobody else's business.
                name = self.hub_model_id or self._output_dir.resolve().name
                card.write_text(build_card(model, name, **metadata), encoding="utf-8")

    def push_to_hub(self, *args: Any, **kwargs: Any) -> Any:
        """As in `Trainer`. The model is saved first, and a failed upload says how to retry."""
        self.save_model(_internal_call=True)
        repo_id = self.hub_model_id or self.args.hub_model_id or self._output_dir.resolve().name
        command = shlex.join(["hf", "upload", repo_id, str(self._output_dir), ".", *_NOT_UPLOADED])
        way_out = f"the model is in {self._output_dir}. To retry, call `push_to_hub` again or run: {command}"
        with explain_failed_upload(repo_id, way_out):
            return super().push_to_hub(*args, **kwargs)

    def init_hf_repo(self, *args: Any, **kwargs: Any) -> None:
        if self.args.push_to_hub and is_peft(self.model) and self.args.hub_strategy != "end":
            raise ValueError("An adapter's checkpoints are not whole models. Set `hub_strategy` to 'end'.")
        way_out = "no training has begun. Check the name and the connection, and log in with `hf auth login`."
        explained = explain_failed_upload(self.args.hub_model_id or self._output_dir.resolve().name, way_out)
        # Without `args.push_to_hub` this is called from `push_to_hub`, which explains a failure itself.
        with explained if self.args.push_to_hub else nullcontext():
            super().init_hf_repo(*args, **kwargs)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        # Trainer copies only the files that it knows from the checkpoint.
        if self.args.should_save and is_search_model(self.model):
            write_code(self._output_dir)
        super()._push_from_checkpoint(checkpoint_folder)


def describe_rows(rows: Any, name: str) -> Mapping[str, Any]:
    """A data set's size and sources for the card. None of its text is published."""
    if rows is None:
        return {}
    facts = {f"{name} rows": len(rows) if hasattr(rows, "__len__") else "streamed"}
    if isinstance(rows, Sequence) and rows and (place := rows[0].get(PLACE)):
        facts[f"{name} file"] = Path(place.rsplit(", ", 1)[0]).name
    elif source := getattr(getattr(rows, "info", None), "dataset_name", None):
        facts[f"{name} data set"] = source
    return facts
