"""What a model with a head adds to a checkpoint: a pretrained start, a card, and the way to the Hub."""

import os
from pathlib import Path
from typing import Any, Self

import torch

from .backbone import NameOrModel, convert_backbone
from .hub import push_model
from .model_card import read_summary, write_summary
from .pretrained import SearchTransformerPreTrainedModel


class SharedModel(SearchTransformerPreTrainedModel):
    # The data and the metrics for the model card, while they still describe these weights.
    training_summary: dict[str, Any] | None = None

    @classmethod
    def from_backbone(
        cls,
        backbone: NameOrModel,
        *,
        encoder: NameOrModel | None = None,
        search_from: str | os.PathLike | None = None,
        dtype: torch.dtype | str | None = None,
        **settings: Any,
    ) -> Self:
        """Add a search to a pretrained causal language model, which becomes the OT and at first answers as before.

        Args:
            backbone: A Hub name, a folder, or a loaded model, which is copied.
            encoder: A pretrained encoder, whose first layers become ET and TT.
            search_from: A Search Transformer trained from scratch, whose ET and TT are taken with their settings.
            dtype: To load a named backbone in. By default float32.
            settings: Keywords of `SearchTransformerConfig`. `expansion_source` and `transition_source` say where each
                stack comes from, `num_hidden_layers` how deep both are, and the other sizes shape fresh ones.
        """
        return convert_backbone(cls, backbone, encoder, search_from, dtype, settings)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        if pretrained_model_name_or_path is not None:
            model = loaded[0] if isinstance(loaded, tuple) else loaded
            model.training_summary = read_summary(Path(pretrained_model_name_or_path, kwargs.get("subfolder") or ""))
        return loaded

    def _save_extras(self, folder: str | os.PathLike) -> None:
        super()._save_extras(folder)
        write_summary(self.training_summary, folder)

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> Any:
        """As in transformers, with the model's code and its card. A card that a person wrote is kept."""
        return push_model(self, repo_id, **kwargs)
