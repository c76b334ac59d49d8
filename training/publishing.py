"""What a run leaves in `output_dir`: a whole model and its card."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi

from ..checkpoint.adapters import ORIGIN_NAME, holds_weights
from ..checkpoint.hub import keeps_its_card
from ..checkpoint.model_card import CARD_NAME, build_card, is_edited_card, merge_metadata, write_summary
from ..checkpoint.parts import is_peft, is_quantised, is_search_model, without_peft
from ..data.rows import PLACE
from .trainer_internals import TrainerHooks
from .uploads import UploadingTrainer, hide_hub_token

ADAPTER_FOLDER = "adapter"
# Trainer's names for what the card's metadata calls otherwise.
_CARD_KEYS = {"finetuned_from": "base_model", "dataset_tags": "datasets"}
_TIMINGS = ("_runtime", "_per_second", "_preparation_time")


class PublishingTrainer(TrainerHooks, UploadingTrainer):
    """Leaves a whole model with its card in `output_dir`, even when it trains an adapter."""

    model: Any
    _ends_with_best_weights = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        hide_hub_token(self.args)
        folder = self._output_dir
        if holds_weights(folder) if self._saves_adapter_alone else (folder / ORIGIN_NAME).exists():
            raise FileExistsError(
                f"{folder} would hold a whole model and an adapter of two runs, which would be loaded together. Empty "
                "it, or choose another `output_dir`."
            )

    def describe_run(self) -> dict[str, Any]:
        """The card's `data`, and optionally the `prompt` of its snippet and whether that `is_chat`."""
        raise NotImplementedError

    @property
    def _saves_adapter_alone(self) -> bool:
        """Merging would round the change to quantised weights away."""
        return is_peft(self.model) and is_quantised(self.model)

    def _current_metrics(self) -> dict[str, Any]:
        """Scores of the weights as they are now, and none of an earlier step's."""
        history = self.state.log_history
        if self._ends_with_best_weights:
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

    def _write_model(self, output_dir: str | None, may_upload: bool) -> None:
        merges = is_peft(self.model) and not self._saves_adapter_alone
        if not merges or (output_dir is not None and Path(output_dir) != self._output_dir):
            self._save_as_trainer_does(output_dir, may_upload)
            return
        self._save_as_trainer_does(str(self._output_dir / ADAPTER_FOLDER), may_upload=False)
        if self.args.should_save:
            model = self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=True)
            copy.deepcopy(model).merge_and_unload().save_pretrained(self._output_dir)
            if self.processing_class is not None:
                self.processing_class.save_pretrained(self._output_dir)
        if self.args.push_to_hub and may_upload:
            self.push_to_hub(commit_message="Model save")

    def create_model_card(self, model_name: str | None = None, **metadata: Any) -> None:  # type: ignore[override]
        """Write `README.md`, unless a person edited the one that is there. Keywords become the card's metadata."""
        model, card = without_peft(self.model), self._output_dir / CARD_NAME
        if not is_search_model(model):
            if not is_edited_card(card):
                super().create_model_card(model_name=model_name, **metadata)
        elif self.is_world_process_zero():
            # A model keeps its summary until it is trained further.
            known = model.training_summary or {}
            summary = known if known and not self.state.global_step else self.describe_run()
            metadata = {_CARD_KEYS.get(name, name): value for name, value in metadata.items()}
            model.training_summary = {
                **summary,
                "metrics": self._current_metrics() or summary.get("metrics", {}),
                "metadata": merge_metadata(known.get("metadata", {}), metadata),
            }
            self._output_dir.mkdir(parents=True, exist_ok=True)
            write_summary(model.training_summary, self._output_dir)
            if not is_edited_card(card):
                card.write_text(build_card(model, self._repo_id), encoding="utf-8")

    def _saved_files(self) -> list[str]:
        names = self._model_files(self._output_dir, self._saves_adapter_alone)
        if is_peft(self.model) and not self._saves_adapter_alone:
            adapter = self._model_files(self._output_dir / ADAPTER_FOLDER, is_adapter=True)
            names += [f"{ADAPTER_FOLDER}/{name}" for name in adapter]
        return names

    def _may_replace_card(self, api: HfApi, revision: str | None) -> bool:
        return not keeps_its_card(api, self.hub_model_id, revision)

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        if self.args.push_to_hub and is_peft(self.model) and self.args.hub_strategy != "end":
            raise ValueError("An adapter's checkpoints are not whole models. Set `hub_strategy` to 'end'.")
        super().init_hf_repo(token, private)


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
