"""What a model with a head adds to a checkpoint: a pretrained start, a card, and the way to the Hub."""

import os
from typing import Any

from .backbone import convert_backbone
from .hub import push_model
from .model_card import SUMMARY_NAME, write_summary
from .pretrained import SearchTransformerPreTrainedModel, read_saved_json


class SharedModel(SearchTransformerPreTrainedModel):
    # The data and the metrics for the model card, while they still describe these weights.
    training_summary: dict[str, Any] | None = None
    # The rows that `resize_token_embeddings` added, which `lora_config` must not leave frozen.
    added_token_ids = range(0)

    from_backbone: Any = classmethod(convert_backbone)
    push_to_hub: Any = push_model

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
