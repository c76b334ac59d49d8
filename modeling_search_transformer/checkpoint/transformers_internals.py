"""What transformers privately remembers of an adapter that it loaded. It would spoil the saving of a merged model."""

from typing import Any

from transformers import PreTrainedModel


class ForgetsAdapters(PreTrainedModel):
    def load_adapter(self, *args: Any, **kwargs: Any) -> Any:
        # The adapter's renamings would be undone on every weight that is saved.
        renamings = getattr(self, "_weight_conversions", None)
        info = super().load_adapter(*args, **kwargs)
        self._weight_conversions = renamings
        return info

    def _save_whole_from_now_on(self) -> None:
        self._hf_peft_config_loaded = False
