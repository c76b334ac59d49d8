"""A frozen, pretrained encoder that reads the facts for a pointer search. It is no part of the model's weights."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoModel, AutoTokenizer
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_NAME

from ...facts import WORDING, Prompt, SharedFacts, likenesses
from .backbone import summarise
from .prompts import Facts, add_up_by

ENCODER_FOLDER = "encoder"
# The states of so many words are kept, in a gigabyte. Beyond that, those that were used longest ago are read again.
_KEPT_WORDS = 2**21
_BATCH_TOKENS, _LONGEST_PART = 1024, 512

Text = tuple[str, ...]


class TextEncoder:
    """
    Args:
        options: For `from_pretrained`.

    Attributes:
        num_read: How many facts, cells and single words it has read.
        file_names: Those that `save` wrote.
    """

    def __init__(self, name_or_path: str | os.PathLike, **options: Any) -> None:
        options["trust_remote_code"] = False
        self.model, info = AutoModel.from_pretrained(
            name_or_path, dtype=torch.float32, output_loading_info=True, **options
        )
        self.tokenizer: Any = AutoTokenizer.from_pretrained(name_or_path, **options)
        lacks_weights = any("pooler" not in key for key in info["missing_keys"])
        if (
            type(self.model.config) not in MODEL_FOR_MASKED_LM_MAPPING
            or self.model.config.is_encoder_decoder
            or lacks_weights
        ):
            raise ValueError(
                f"{name_or_path} cannot be the encoder. Choose a whole checkpoint of an encoder alone, with its "
                "tokenizer, such as sentence-transformers/all-MiniLM-L6-v2."
            )
        self.num_read, self._num_kept, self._kept = 0, 0, dict[Text, np.ndarray]()
        self.file_names = list[str]()

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def save(self, folder: str | os.PathLike) -> None:
        self.model.save_pretrained(folder)
        of_tokenizer = self.tokenizer.save_pretrained(folder)
        self.file_names = [CONFIG_NAME, SAFE_WEIGHTS_NAME, *map(os.path.basename, of_tokenizer)]

    def read_facts(self, facts: Facts, shared: SharedFacts | None, first: int = 0) -> torch.Tensor:
        """(words, SUMMARY_WIDTH). Those of the prompts, or the shared ones from the `first` word on."""
        if shared is None or not first:
            words = [prompt.spellings[each] for prompt in facts.prompts for each in prompt.words[:, 0].tolist()]
            is_cell = np.concatenate([np.arange(len(prompt.words)) < prompt.num_cells for prompt in facts.prompts])
        else:
            own_sizes = facts.places.new_tensor([len(prompt.words) for prompt in facts.prompts])
            places = (facts.places - own_sizes[facts.word_rows])[first:].cpu().numpy()
            words = list(map(shared.spelling, shared.corpus.words[places].tolist()))
            is_cell = shared.corpus.columns[places] > 0
        # A cell is read alone, since a table has far fewer distinct cells than rows.
        starts = np.flatnonzero(np.diff(facts.word_facts[first:].cpu().numpy(), prepend=-1).astype(bool) | is_cell)
        texts = [tuple(words[start:end]) for start, end in pairwise([*starts.tolist(), len(words)])]
        return self.read(texts, facts.rows.device)

    def with_likenesses(self, prompt: Prompt, device: torch.device) -> Prompt:
        """Its names may also stand for the earlier ones that are like them when each is read alone."""
        is_name = prompt.commonness[:, 1] >= WORDING
        is_name[prompt.stand_ins[:, 0].astype(int)] = False
        places = np.flatnonzero(is_name)
        firsts = np.sort(places[np.unique(prompt.words[places, 1], return_index=True)[1]])
        if not len(firsts):
            return prompt
        states = self.read([(prompt.spellings[each],) for each in prompt.words[firsts, 0].tolist()], device)
        pairs = likenesses(prompt.words[:, 1], places, firsts, F.normalize(states, dim=1).cpu())
        return replace(prompt, stand_ins=np.concatenate([prompt.stand_ins, pairs]))

    def read(self, texts: Sequence[Text], device: torch.device) -> torch.Tensor:
        """(words of all the `texts`, SUMMARY_WIDTH)."""
        states = {text: self._kept.get(text) for text in dict.fromkeys(texts)}
        new = sorted((text for text, each in states.items() if each is None), key=_num_characters)
        for batch in _batches(new):
            states.update(zip(batch, self._encode(batch, device), strict=True))
        for text in states:
            self._kept.pop(text, None)
        self._kept.update(states)  # type: ignore[arg-type]
        self.num_read, self._num_kept = self.num_read + len(new), self._num_kept + sum(map(len, new))
        while self._num_kept > _KEPT_WORDS:
            self._num_kept -= len(self._kept.pop(next(iter(self._kept))))
        return torch.from_numpy(np.concatenate([states[text] for text in texts])).to(device)

    @torch.no_grad()
    def _encode(self, texts: list[Text], device: torch.device) -> list[np.ndarray]:
        """A word's state is the mean of its tokens'. A text that is too long for the encoder is read in parts."""
        inputs = self.tokenizer(
            [" ".join(text) for text in texts],
            padding=True,
            padding_side="right",
            truncation=True,
            max_length=min(self.tokenizer.model_max_length, self.model.config.max_position_embeddings, _LONGEST_PART),
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            return_tensors="pt",
        )
        parts, spans = inputs.pop("overflow_to_sample_mapping"), inputs.pop("offset_mapping")
        with torch.autocast(device.type, enabled=False):
            states = summarise(self.model.to(device)(**inputs.to(device)).last_hidden_state).cpu()
        # In the texts as if they were joined, with a space after each word.
        ends = torch.tensor([len(word) + 1 for text in texts for word in text]).cumsum(dim=0)
        sizes = torch.tensor(list(map(_num_characters, texts)))
        is_text = spans[..., 1] > spans[..., 0]
        token_ends = (sizes.cumsum(dim=0) - sizes)[parts, None] + spans[..., 1]
        words = torch.searchsorted(ends, token_ends[is_text], right=True)
        means = add_up_by(states[is_text], words, len(ends)) / words.bincount(minlength=len(ends)).clamp_min(1)[:, None]
        return [each.numpy().copy() for each in means.split(list(map(len, texts)))]


def _num_characters(text: Text) -> int:
    return sum(map(len, text)) + len(text)


def _batches(texts: list[Text]) -> Iterable[list[Text]]:
    """Of about `_BATCH_TOKENS` each. The `texts` come in order of length."""
    start = 0
    while start < len(texts):
        shortest = _num_characters(texts[start])
        some = texts[start : start + max(_BATCH_TOKENS // (shortest // 4 + 3), 1)]
        # A far longer text would have all the others padded to its length.
        batch = [text for text in some if _num_characters(text) <= 2 * shortest + 8]
        yield batch
        start += len(batch)
