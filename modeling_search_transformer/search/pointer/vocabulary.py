"""The tokenizer that a search has read, as a part of its weights."""

import hashlib
import json
import struct
import zlib
from weakref import WeakValueDictionary

import torch
from torch import nn
from transformers import initialization as init

from ...facts import Lexicon

# The digest and the size of what follows.
_HEADER = struct.Struct("16sQ")
# A buffer's shape must follow from the config. A compressed tokenizer needs about half of this.
_BYTES_A_TOKEN, _SPARE_BYTES = 32, 2**14
_LEXICONS: WeakValueDictionary[bytes, Lexicon] = WeakValueDictionary()


class Vocabulary(nn.Module):
    """Holds the `Lexicon` as bytes, so that it is saved, shared and adapted with the weights."""

    stored: torch.Tensor

    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        self.register_buffer("stored", torch.zeros(_SPARE_BYTES + _BYTES_A_TOKEN * vocab_size, dtype=torch.uint8))
        self._lexicon: Lexicon | None = None

    def reset_parameters(self) -> None:
        init.zeros_(self.stored)

    def resize(self, vocab_size: int) -> None:
        kept, self.stored = self.stored, Vocabulary(vocab_size).stored.to(self.stored.device)
        size = _HEADER.size + _HEADER.unpack(bytes(kept[: _HEADER.size].tolist()))[1]
        # A tokenizer that no longer fits is no longer this model's, and must be read again.
        if size <= len(self.stored):
            self.stored[:size] = kept[:size]

    def store(self, lexicon: Lexicon) -> None:
        packed = zlib.compress(json.dumps(lexicon.arguments).encode())
        data = _HEADER.pack(hashlib.sha256(packed).digest(), len(packed)) + packed
        if len(data) > len(self.stored):
            raise ValueError(
                f"The tokenizer takes {len(data):,} bytes, and the model has room for {len(self.stored):,}. Build the "
                f"model with a `vocab_size` of {(len(data) - _SPARE_BYTES) // _BYTES_A_TOKEN + 1}."
            )
        self.stored.copy_(torch.frombuffer(bytearray(data.ljust(len(self.stored), b"\0")), dtype=torch.uint8))

    def forward(self) -> Lexicon | None:
        """None until a tokenizer has been stored."""
        digest, size = _HEADER.unpack(bytes(self.stored[: _HEADER.size].tolist()))
        self._lexicon = _LEXICONS.get(digest)
        if size and self._lexicon is None:
            packed = bytes(self.stored[_HEADER.size : _HEADER.size + size].tolist())
            self._lexicon = _LEXICONS[digest] = Lexicon(*json.loads(zlib.decompress(packed)))
        return self._lexicon
