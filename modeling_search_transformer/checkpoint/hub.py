"""Uploads a model with its card."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitInfo, HfApi
from huggingface_hub.errors import EntryNotFoundError, RevisionNotFoundError

from .model_card import CARD_MARK, build_card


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
    """The arguments are those of transformers' `push_to_hub`."""
    api = HfApi(token=token)
    way_out = "the model is unchanged. Call `push_to_hub` again, or keep it with `save_pretrained`."
    with TemporaryDirectory() as folder:
        model.save_pretrained(folder, max_shard_size=max_shard_size)
        with explain_failed_upload(repo_id, way_out):
            repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
            if revision is not None and not revision.startswith("refs/pr"):
                api.create_branch(repo_id, branch=revision, exist_ok=True)
            if not _has_own_card(api, repo_id, revision):
                tags = [*(model.model_tags or []), *([tags] if isinstance(tags, str) else tags or [])]
                Path(folder, "README.md").write_text(build_card(model, repo_id, tags=tags), encoding="utf-8")
            return api.upload_folder(
                repo_id=repo_id,
                folder_path=folder,
                commit_message=commit_message or "Upload model",
                commit_description=commit_description,
                revision=revision,
                create_pr=create_pr,
            )


def _has_own_card(api: HfApi, repo_id: str, revision: str | None) -> bool:
    """Whether a person wrote the card that is there. Pushing a tokenizer leaves one that nobody wrote."""
    try:
        text = Path(api.hf_hub_download(repo_id, "README.md", revision=revision)).read_text(encoding="utf-8")
    except (EntryNotFoundError, RevisionNotFoundError):
        return False
    return CARD_MARK not in text and "This model card has been automatically generated" not in text
