"""Uploads a model with its card."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitInfo, HfApi
from huggingface_hub.errors import RemoteEntryNotFoundError
from transformers.utils import logging

from .model_card import CARD_NAME, SUMMARY_NAME, build_card, is_edited_card


@contextmanager
def explain_failed_upload(repo_id: str | None, way_out: str) -> Iterator[None]:
    try:
        yield
    # The client raises its own errors, its HTTP library's, and plain ones for a failed LFS transfer.
    except Exception as error:
        cause = " ".join(str(error).split())
        raise OSError(f"The upload to {repo_id} failed ({cause}). Nothing is lost: {way_out}") from error


def push_model(
    model: Any,
    repo_id: str,
    *,
    commit_message: str | None = None,
    commit_description: str | None = None,
    private: bool | None = None,
    token: bool | str | None = None,
    revision: str | None = None,
    create_pr: bool = False,
    max_shard_size: int | str = "50GB",
    tags: list[str] | str | None = None,
) -> CommitInfo:
    """As transformers' `push_to_hub`, with the model's code and its card. A card that a person wrote is kept."""
    api = HfApi(token=token)
    way_out = "the model is unchanged. Call `push_to_hub` again, or keep it with `save_pretrained`."
    with TemporaryDirectory() as folder:
        model.save_pretrained(folder, max_shard_size=max_shard_size)
        repo_id = open_repo(api, repo_id, private, revision, way_out)
        with explain_failed_upload(repo_id, way_out):
            if not keeps_its_card(api, repo_id, revision):
                Path(folder, CARD_NAME).write_text(build_card(model, repo_id, tags=tags), encoding="utf-8")
            return api.upload_folder(
                repo_id=repo_id,
                folder_path=folder,
                commit_message=commit_message or "Upload model",
                commit_description=commit_description,
                revision=revision,
                create_pr=create_pr,
                # One that is not replaced would give these weights the scores of earlier ones.
                delete_patterns=SUMMARY_NAME,
            )


def open_repo(api: HfApi, repo_id: str, private: bool | None, revision: str | None, way_out: str) -> str:
    """Create the repository and its branch if they are missing, and return its full name."""
    with explain_failed_upload(repo_id, way_out):
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        # The Hub ignores `private` for a repository that exists.
        if not private or api.model_info(repo_id).private:
            if revision is not None and not revision.startswith("refs/pr"):
                api.create_branch(repo_id, branch=revision, exist_ok=True)
            return repo_id
    raise ValueError(
        f"A private upload was asked for, but {repo_id} exists and is public, so nothing was uploaded. Make it private "
        "in its settings on the Hub, or choose another name."
    )


def keeps_its_card(api: HfApi, repo_id: str, revision: str | None) -> bool:
    """Whether a person edited the card on the Hub. Raises if the Hub does not answer."""
    # Not through the cache, which would then answer for the Hub with an old copy.
    with TemporaryDirectory() as folder:
        with suppress(RemoteEntryNotFoundError):
            api.hf_hub_download(repo_id, CARD_NAME, revision=revision, local_dir=folder, force_download=True)
        if is_edited := is_edited_card(Path(folder, CARD_NAME)):
            logging.get_logger("transformers.search_transformer").warning(
                f"The card of {repo_id} was edited by hand, so it is kept and its figures are not updated. To replace "
                f"it, delete {CARD_NAME} on the Hub and push again."
            )
    return is_edited
