"""What a model with a head adds to a checkpoint: a pretrained start, adapters, a card, and the way to the Hub."""

import os
from dataclasses import fields
from typing import Any

from transformers import GenerationConfig

from ..configuration import SearchTransformerConfig
from ..configuration.legacy import refuse_legacy
from ..configuration.values import DEVICE_ARGUMENTS, HUB_ARGUMENTS
from .adapters import ORIGIN_NAME, complete_adapters, holds_weights, offer_default_targets
from .assembly import convert_again
from .backbone import convert_backbone
from .hub import push_model
from .model_card import SUMMARY_NAME, write_summary
from .pretrained import SearchTransformerPreTrainedModel, read_saved_json
from .transformers_internals import ForgetsAdapters

_OF_THE_HUB = (*HUB_ARGUMENTS, "revision", "subfolder")
_WAY_OUT = "Copy or download the adapter again."


def _only(arguments: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: arguments[name] for name in names if name in arguments}


class AdaptableModel(SearchTransformerPreTrainedModel, ForgetsAdapters):
    # The names of the models that `from_backbone` built this one from. Only its adapters save them.
    origin: dict[str, Any] | None = None
    # The rows that `resize_token_embeddings` added, which an adapter must not leave frozen.
    added_token_ids = range(0)

    from_backbone: Any = classmethod(convert_backbone)

    @classmethod
    def _from_pretrained(cls, name: Any, *args: Any, **kwargs: Any) -> Any:
        if (model := cls._base_of_adapter(name, **kwargs)) is None:
            return super()._from_pretrained(name, *args, **kwargs)
        adapter = (kwargs.get("adapter_kwargs") or {}).get("_adapter_model_path", name)
        info = model.load_adapter(str(adapter), kwargs.get("adapter_name"), adapter_kwargs=_only(kwargs, *_OF_THE_HUB))
        if info.missing_keys:
            raise OSError(f"The adapter in {adapter} lacks weights, such as {min(info.missing_keys)}. {_WAY_OUT}")
        return (model, info.to_dict()) if kwargs.get("output_loading_info") else model

    @classmethod
    def _base_of_adapter(cls, name: Any, config: Any = None, **kwargs: Any) -> Any:
        """None unless `name` holds the adapter of a converted model."""
        if holds_weights(name) or (origin := read_saved_json(name, ORIGIN_NAME, kwargs, _WAY_OUT)) is None:
            return None
        settings = _only(kwargs, *_OF_THE_HUB, *{field.name for field in fields(SearchTransformerConfig)} - {"dtype"})
        config = config or SearchTransformerConfig.from_pretrained(name, **settings)
        loading = _only(kwargs, *HUB_ARGUMENTS, *DEVICE_ARGUMENTS, "dtype", "quantization_config")
        refuse_legacy(config)
        model = convert_again(cls, config, origin, **loading)
        if model.can_generate():
            model.generation_config = GenerationConfig.from_pretrained(name, **_only(kwargs, *_OF_THE_HUB))
        return model

    @property
    def peft_config(self) -> dict[str, Any]:
        offer_default_targets()
        return self._adapter_configs

    @peft_config.setter
    def peft_config(self, configs: dict[str, Any]) -> None:
        self._adapter_configs = configs
        complete_adapters(self, configs)

    @peft_config.deleter
    def peft_config(self) -> None:
        # The adapters may have been merged, so the weights no longer count as the backbone's.
        del self._adapter_configs
        self.origin = None
        self._save_whole_from_now_on()

    def resize_token_embeddings(
        self, new_num_tokens: int | None = None, pad_to_multiple_of: int | None = None, mean_resizing: bool = True
    ) -> Any:
        old_size = self.config.vocab_size
        first = self.added_token_ids[0] if self.added_token_ids else old_size
        embeddings = super().resize_token_embeddings(new_num_tokens, pad_to_multiple_of, mean_resizing)
        self.added_token_ids = range(first, self.config.vocab_size)
        if self.config.backbone_name is not None and not mean_resizing:
            # They were drawn as those of a new model are, which are many times larger than a backbone's.
            for layer in filter(None, (embeddings, self.get_output_embeddings())):
                layer.weight.data[old_size:].normal_(std=getattr(self.config.text_config, "initializer_range", 0.02))
                if getattr(layer, "bias", None) is not None:
                    layer.bias.data[old_size:].zero_()
        return embeddings


class SharedModel(AdaptableModel):
    # The data and the metrics for the model card, while they still describe these weights.
    training_summary: dict[str, Any] | None = None

    push_to_hub: Any = push_model

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        way_out = "It only fills in the model card, so it can be deleted."
        model.training_summary = read_saved_json(pretrained_model_name_or_path, SUMMARY_NAME, kwargs, way_out)
        return loaded

    def _save_extras(self, folder: str | os.PathLike) -> None:
        super()._save_extras(folder)
        write_summary(self.training_summary, folder)
