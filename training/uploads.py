"""A trainer's uploads. They send the model's own files by name, since its folder may hold data, logs and other runs."""

import glob
import json
import shlex
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import HfApi
from transformers import TrainingArguments
from transformers.trainer import TRAINER_STATE_NAME
from transformers.utils import (
    ADAPTER_CONFIG_NAME,
    ADAPTER_SAFE_WEIGHTS_NAME,
    CONFIG_NAME,
    GENERATION_CONFIG_NAME,
    SAFE_WEIGHTS_INDEX_NAME,
    SAFE_WEIGHTS_NAME,
    PushInProgress,
)

from ..checkpoint.adapters import ORIGIN_NAME
from ..checkpoint.hub import explain_failed_upload, open_repo
from ..checkpoint.model_card import CARD_NAME, SUMMARY_NAME, public_name
from ..checkpoint.parts import is_peft
from ..checkpoint.remote_code import CODE_MODULE
from ..search.pointer.encoder import ENCODER_FOLDER
from .trainer_internals import UploadHooks

# What resuming needs beside the model, where `hub_strategy` asks for checkpoints.
_TO_RESUME = ("optimizer.*", "scheduler.pt", "scaler.pt", "rng_state*.pth", "*_fsdp.bin", TRAINER_STATE_NAME)


class _Unsaved(str):
    """Pickles as None, since Trainer pickles its arguments into every folder that it saves."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def __deepcopy__(self, memo: dict) -> str:
        return self


def hide_hub_token(args: TrainingArguments) -> None:
    if isinstance(args.hub_token, str):
        args.hub_token = _Unsaved(args.hub_token)


class UploadingTrainer(UploadHooks):
    model: Any
    hub_model_id: Any
    push_in_progress: Any = None

    @property
    def _output_dir(self) -> Path:
        return Path(str(self.args.output_dir))

    @property
    def _repo_id(self) -> str:
        # Only the folder's own name: the card may be shared, and its path is nobody else's business.
        return self.hub_model_id or self.args.hub_model_id or self._output_dir.resolve().name

    def _saved_files(self) -> list[str]:
        """Those that `save_model` has just written to `output_dir`."""
        return self._model_files(self._output_dir, is_peft(self.model))

    def _may_replace_card(self, api: HfApi, revision: str | None) -> bool:
        return True

    def _model_files(self, folder: Path, is_adapter: bool) -> list[str]:
        """The names in `folder` of this model, or of its adapter, and of its tokenizer."""
        names = [CONFIG_NAME, GENERATION_CONFIG_NAME]
        if is_adapter:
            subfolders = ["" if name == "default" else f"{name}/" for name in self.model.peft_config]
            names += [each + name for each in subfolders for name in (ADAPTER_CONFIG_NAME, ADAPTER_SAFE_WEIGHTS_NAME)]
            origin = getattr(self.model, "origin", None) or {}
            is_local = any(Path(origin.get(role, "")).is_absolute() for role in ("backbone", "encoder"))
            names += [ORIGIN_NAME] * bool(origin and not is_local)
        else:
            names += [f"{CODE_MODULE}.py", SUMMARY_NAME, SAFE_WEIGHTS_NAME]
            if getattr(self.model.config, "encoder_name", None) is not None:
                names += [f"{ENCODER_FOLDER}/{name}" for name in self.model.base_model.searcher.encoder().file_names]
            if not (folder / SAFE_WEIGHTS_NAME).exists():
                shards = json.loads((folder / SAFE_WEIGHTS_INDEX_NAME).read_bytes())["weight_map"].values()
                names += [SAFE_WEIGHTS_INDEX_NAME, *sorted(set(shards))]
        if (tokenizer := self.processing_class or getattr(self.data_collator, "tokenizer", None)) is not None:
            # Each kind of tokenizer has files of its own.
            with TemporaryDirectory() as scratch:
                tokenizer.save_pretrained(scratch)
                names += sorted(path.relative_to(scratch).as_posix() for path in Path(scratch).rglob("*"))
        return [name for name in names if (folder / name).is_file()]

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        if self.is_world_process_zero():
            way_out = "no training has begun. Check the name and the connection, and log in with `hf auth login`."
            api = HfApi(token=token or self.args.hub_token)
            private = self.args.hub_private_repo if private is None else private
            self.hub_model_id = open_repo(api, self._repo_id, private, self.args.hub_revision, way_out)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **metadata: Any,
    ) -> Any:
        """As in `Trainer`, but the model is saved before the Hub is asked, and only its own files are sent."""
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        self._save_without_upload()
        if not self.is_world_process_zero():
            return None
        saved = self._saved_files()
        self._hide_local_paths(self._output_dir, saved)
        api, revision = HfApi(token=token or self.args.hub_token), revision or self.args.hub_revision
        private = self.args.hub_private_repo if private is None else private

        # Until the Hub has shown its card, a retry must leave that card alone.
        way_out = self._how_to_retry(saved, revision, private)
        self.hub_model_id = open_repo(api, self._repo_id, private, revision, way_out)
        with explain_failed_upload(self.hub_model_id, way_out):
            if self.push_in_progress is not None:
                self.push_in_progress.wait_until_done()
            cards = [CARD_NAME] * self._may_replace_card(api, revision)
        self.create_model_card(**metadata)
        # Listed again, since the card may have brought its summary.
        names = [*self._saved_files(), *cards]
        with explain_failed_upload(self.hub_model_id, self._how_to_retry(names, revision, private)):
            return api.upload_folder(  # type: ignore[call-overload]
                repo_id=self.hub_model_id,
                folder_path=self._output_dir,
                commit_message=commit_message,
                revision=revision,
                allow_patterns=list(map(glob.escape, names)),
                run_as_future=not blocking,
            )

    def _how_to_retry(self, names: list[str], revision: str | None, private: bool | None) -> str:
        """The command has no token: it would stay in logs and in the shell's history."""
        command = ["hf", "upload", self._repo_id, str(self._output_dir), "."]
        command += ["--private"] * bool(private) + (["--revision", revision] if revision else [])
        command += [word for name in names for word in ("--include", glob.escape(name))]
        return (
            f"the model is in {self._output_dir}. To retry, call `push_to_hub` again, or log in with `hf auth login` "
            f"and run: {shlex.join(command)}"
        )

    def _upload_checkpoint(self, checkpoint: Path) -> None:
        """In the background, and from a copy, since the checkpoint may be deleted meanwhile."""
        args = self.args
        if not self.is_world_process_zero() or args.hub_strategy == "end":
            return
        pending: Any = self.push_in_progress or PushInProgress()
        if not (pending.is_done() or args.hub_always_push):
            return
        self.callback_handler.on_push_begin(args, self.state, self.control)
        names = self._model_files(checkpoint, is_peft(self.model))
        sources = dict(zip(names, names, strict=True))
        if args.hub_strategy != "every_save":
            subfolder = "last-checkpoint" if args.hub_strategy == "checkpoint" else checkpoint.name
            names += [path.name for pattern in _TO_RESUME for path in checkpoint.glob(pattern) if path.is_file()]
            sources |= {f"{subfolder}/{name}": name for name in names}
        copy = TemporaryDirectory()
        for name, source in sources.items():
            Path(copy.name, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(checkpoint / source, Path(copy.name, name))
        self._hide_local_paths(Path(copy.name), list(sources))
        job = HfApi(token=args.hub_token).upload_folder(
            repo_id=self.hub_model_id,
            folder_path=copy.name,
            commit_message=f"Training in progress, step {self.state.global_step}",
            revision=args.hub_revision,
            run_as_future=True,
        )
        job.add_done_callback(lambda _: copy.cleanup())
        pending.jobs.append(job)
        self.push_in_progress = pending

    def _hide_local_paths(self, folder: Path, names: list[str]) -> None:
        """peft records the path that the base model was loaded from, and Trainer that of the best checkpoint."""
        keys = {ADAPTER_CONFIG_NAME: "base_model_name_or_path", TRAINER_STATE_NAME: "best_model_checkpoint"}
        for path in (folder / name for name in names if Path(name).name in keys):
            values, key = json.loads(path.read_bytes()), keys[path.name]
            if values.get(key):
                # A converted model's adapter names its own folder.
                is_own = path.parent == folder and Path(values[key], ORIGIN_NAME).exists()
                values[key] = self._repo_id if is_own else public_name(values[key])
                path.write_text(json.dumps(values, indent=2), encoding="utf-8")
