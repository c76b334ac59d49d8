"""What a run leaves in `output_dir`, and how that reaches the Hub."""

import copy
import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from transformers import TrainingArguments
from transformers.trainer import TRAINER_STATE_NAME, TRAINING_ARGS_NAME
from transformers.utils import ADAPTER_CONFIG_NAME

from ..checkpoint.adapters import ORIGIN_NAME, holds_weights
from ..checkpoint.hub import explain_failed_upload, keeps_its_card, open_repo
from ..checkpoint.model_card import (
    CARD_NAME,
    SUMMARY_NAME,
    build_card,
    is_edited_card,
    merge_metadata,
    public_name,
    write_summary,
)
from ..checkpoint.parts import is_peft, is_quantised, is_search_model, without_peft
from ..checkpoint.remote_code import write_code
from ..data.rows import PLACE
from .trainer_internals import TrainerHooks

ADAPTER_FOLDER = "adapter"
# Trainer's names for what the card's metadata calls otherwise.
_CARD_KEYS = {"finetuned_from": "base_model", "dataset_tags": "datasets"}
# The last three name local folders, and those of earlier releases may hold a token.
_NOT_UPLOADED = ("checkpoint-*", "_*", f"*{TRAINING_ARGS_NAME}", TRAINER_STATE_NAME, f"{ADAPTER_FOLDER}/{CARD_NAME}")
_TIMINGS = ("_runtime", "_per_second", "_preparation_time")


class _Unsaved(str):
    """Pickles as None, since Trainer pickles its arguments into every folder that it saves."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def __deepcopy__(self, memo: dict) -> str:
        return self


def hide_hub_token(args: TrainingArguments) -> None:
    _hide(args, "hub_token")


def _hide(args: TrainingArguments, *names: str) -> None:
    for name in names:
        if isinstance(value := getattr(args, name), str):
            setattr(args, name, _Unsaved(value))


class PublishingTrainer(TrainerHooks):
    """Leaves a whole model with its card in `output_dir`, even when it trains an adapter."""

    model: Any
    hub_model_id: Any
    push_in_progress: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        hide_hub_token(self.args)
        folder = self._output_dir
        if holds_weights(folder) if self._saves_adapter_alone else (folder / ORIGIN_NAME).exists():
            raise FileExistsError(
                f"{folder} would hold a whole model and an adapter of two runs, which would be loaded together. Empty "
                "it, or choose another `output_dir`."
            )
        if self.args.push_to_hub and self.args.hub_strategy != "end":
            # Trainer's uploads during training cannot be told to leave the pickled arguments out.
            _hide(self.args, "output_dir", "resume_from_checkpoint")

    def describe_run(self) -> dict[str, Any]:
        """The card's `data`, and optionally the `prompt` of its snippet and whether that `is_chat`."""
        raise NotImplementedError

    @property
    def _output_dir(self) -> Path:
        return Path(str(self.args.output_dir))

    @property
    def _saves_adapter_alone(self) -> bool:
        """Merging would round the change to quantised weights away."""
        return is_peft(self.model) and is_quantised(self.model)

    @property
    def _repo_id(self) -> str:
        # Only the folder's own name: the card may be shared, and its path is nobody else's business.
        return self.hub_model_id or self.args.hub_model_id or self._output_dir.resolve().name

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

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **metadata: Any,
    ) -> Any:
        """As in `Trainer`, but the model is saved before the Hub is asked, and a card that was edited there is kept."""
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        self._save_without_upload()
        if not self.is_world_process_zero():
            return None
        self._hide_adapters_folder()
        api, revision = HfApi(token=token or self.args.hub_token), revision or self.args.hub_revision
        private = self.args.hub_private_repo if private is None else private

        # Until the Hub has shown its card, a retry must leave that card alone.
        skipped = [*_NOT_UPLOADED, CARD_NAME]
        origin = getattr(self.model, "origin", None) or {}
        if any(Path(origin.get(role, "")).is_absolute() for role in ("backbone", "encoder")):
            skipped.append(f"*{ORIGIN_NAME}")
        way_out = self._how_to_retry(skipped, revision, private)
        self.hub_model_id = open_repo(api, self._repo_id, private, revision, way_out)
        with explain_failed_upload(self.hub_model_id, way_out):
            if self.push_in_progress is not None:
                self.push_in_progress.wait_until_done()
            if not keeps_its_card(api, self.hub_model_id, revision):
                skipped.remove(CARD_NAME)
        self.create_model_card(**metadata)
        with explain_failed_upload(self.hub_model_id, self._how_to_retry(skipped, revision, private)):
            return api.upload_folder(  # type: ignore[call-overload]
                repo_id=self.hub_model_id,
                folder_path=self._output_dir,
                commit_message=commit_message,
                revision=revision,
                ignore_patterns=skipped,
                run_as_future=not blocking,
            )

    def _how_to_retry(self, skipped: list[str], revision: str | None, private: bool | None) -> str:
        """The command has no token: it would stay in logs and in the shell's history."""
        command = ["hf", "upload", self._repo_id, str(self._output_dir), "."]
        command += ["--private"] * bool(private) + (["--revision", revision] if revision else [])
        command += [word for pattern in skipped for word in ("--exclude", pattern)]
        return (
            f"the model is in {self._output_dir}. To retry, call `push_to_hub` again, or log in with `hf auth login` "
            f"and run: {shlex.join(command)}"
        )

    def _hide_adapters_folder(self) -> None:
        """peft records the path that the base model was loaded from."""
        for folder in (self._output_dir, self._output_dir / ADAPTER_FOLDER):
            if (path := folder / ADAPTER_CONFIG_NAME).exists():
                values = json.loads(path.read_bytes())
                if base := values.get("base_model_name_or_path"):
                    is_own = Path(base) == self._output_dir.resolve()
                    values["base_model_name_or_path"] = self._repo_id if is_own else public_name(base)
                    path.write_text(json.dumps(values, indent=2), encoding="utf-8")

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        if self.args.push_to_hub and is_peft(self.model) and self.args.hub_strategy != "end":
            raise ValueError("An adapter's checkpoints are not whole models. Set `hub_strategy` to 'end'.")
        if self.is_world_process_zero():
            way_out = "no training has begun. Check the name and the connection, and log in with `hf auth login`."
            api = HfApi(token=token or self.args.hub_token)
            private = self.args.hub_private_repo if private is None else private
            self.hub_model_id = open_repo(api, self._repo_id, private, self.args.hub_revision, way_out)

    def _prepare_upload(self, checkpoint: Path) -> None:
        if self.args.should_save and self.args.hub_strategy != "end":
            # Trainer uploads all of `output_dir`. These describe earlier weights, and the last push writes them anew.
            stale = [SUMMARY_NAME, TRAINER_STATE_NAME] + [CARD_NAME] * (
                not is_edited_card(self._output_dir / CARD_NAME)
            )
            for name in stale:
                (self._output_dir / name).unlink(missing_ok=True)
            # Trainer copies only the files that it knows from the checkpoint.
            if is_search_model(self.model):
                write_code(self._output_dir)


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
