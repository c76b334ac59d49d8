"""What a model with a head adds to a checkpoint: a pretrained start, a card, and the way to the Hub."""

import os
from typing import Any, Self

import torch

from .backbone import NameOrModel, convert_backbone
from .hub import push_model
from .model_card import SUMMARY_NAME, write_summary
from .pretrained import SearchTransformerPreTrainedModel, read_saved_json


class SharedModel(SearchTransformerPreTrainedModel):
    # The data and the metrics for the model card, while they still describe these weights.
    training_summary: dict[str, Any] | None = None
    # The rows that `resize_token_embeddings` added, which `lora_config` must not leave frozen.
    added_token_ids = range(0)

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
                stack comes from, `num_hidden_layers` how deep both are, and the other sizes shape fresh ones. Also
                the loading arguments of `from_pretrained`, such as `token` and `device_map`, which are not saved.
        """
        return convert_backbone(cls, backbone, encoder, search_from, dtype, settings)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        way_out = "It only fills in the model card, so it can be deleted."
        model.training_summary = read_saved_json(pretrained_model_name_or_path, SUMMARY_NAME, kwargs, way_out)
        return loaded

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> Any:
        first = self.added_token_ids[0] if self.added_token_ids else self.config.vocab_size
        embeddings = super().resize_token_embeddings(*args, **kwargs)
        self.added_token_ids = range(first, self.config.vocab_size)
        return embeddings

    def _save_extras(self, folder: str | os.PathLike) -> None:
        super()._save_extras(folder)
        write_summary(self.training_summary, folder)

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> Any:
        """As in transformers, with the model's code and its card. A card that a person wrote is kept."""
        return push_model(self, repo_id, **kwargs)
