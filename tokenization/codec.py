"""Prompts and answers to token ids and back, for any tokenizer."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokenizers import decoders, models
from transformers import PreTrainedTokenizerBase

from .build import PLAIN_CHAT_TEMPLATE, PROMPT_END_TOKEN
from .chat_template import ChatTemplate
from .unknown_words import refuse_surrogates

# A small model's step takes about as long as encoding its batch, and answers and epochs repeat their texts.
_REMEMBERED_TEXTS = 2**15

Prompt = str | Sequence[Mapping[str, Any]]

_BLANKS = {"prompt": "the prompt is empty", "completion": "the row has no answer", "text": "the text is empty"}


def refuse_blanks(row: Mapping[str, Any], place: str) -> None:
    for column, problem in _BLANKS.items():
        if isinstance(text := row.get(column), str) and not text.strip():
            raise ValueError(f"{place}: {problem}. Write one, or remove the row.")


def prepare_tokenizer(tokenizer: PreTrainedTokenizerBase) -> dict[str, Any]:
    """Give a Hub tokenizer the end token, pad token and chat template that it lacks, and return its config values."""
    if tokenizer.chat_template is None:
        tokenizer.chat_template = PLAIN_CHAT_TEMPLATE
    if tokenizer.eos_token is None:
        tokenizer.add_special_tokens({"eos_token": tokenizer.sep_token or "<|eos|>"})
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return {
        "vocab_size": len(tokenizer),
        "pad_token_id": tokenizer.pad_token_id,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "prompt_end_token_id": tokenizer.get_vocab().get(PROMPT_END_TOKEN),
    }


class TextCodec:
    """The one place that says which tokens a prompt and an answer are, for training and for generation alike.

    A prompt is exactly `tokenizer(prompt)`, or what `apply_chat_template` makes of a chat, whether that comes as
    messages or as the template's text. Its answer is encoded apart from it, so no token spans the boundary.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer
        self._template = ChatTemplate(tokenizer)
        self._recent: dict[tuple[str, bool], list[int]] = {}
        end_id = tokenizer.sep_token_id if tokenizer.eos_token_id is None else tokenizer.eos_token_id
        if end_id is None:
            raise ValueError(
                "The tokenizer has no end token, so the model could not learn where an answer stops. Add one with "
                "`tokenizer.add_special_tokens({'eos_token': '<|eos|>'})` before you size the model's vocabulary."
            )
        self.end_id: int = end_id
        self.pad_id: int = end_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        vocabulary = tokenizer.get_vocab()
        self.marker_id: int | None = vocabulary.get(PROMPT_END_TOKEN)
        # GPT-2 names its end token as the unknown one, and never uses it for that.
        self._unknown_id = None if tokenizer.unk_token_id == end_id else tokenizer.unk_token_id
        self._supplies_space = self._encode("a a", "") == 2 * self._encode("a", "")
        model = getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None)
        prefix = model.continuing_subword_prefix if isinstance(model, models.WordPiece) else None
        self._word_piece_prefix = prefix
        self._continuations = {
            vocabulary[token]: vocabulary[prefix + token]
            for token in vocabulary
            if prefix and prefix + token in vocabulary
        }

    def encode_prompt(self, prompt: Prompt, place: str) -> list[int]:
        """`place` names the row in errors."""
        is_text, prompt = isinstance(prompt, str), self._render(prompt, place)
        refuse_blanks({"prompt": prompt.replace(PROMPT_END_TOKEN, "")}, place)
        if PROMPT_END_TOKEN in prompt.removesuffix(PROMPT_END_TOKEN):
            raise ValueError(f"{place}: the prompt has {PROMPT_END_TOKEN} before its end. Remove it.")
        special_tokens = is_text and not self._is_rendered(prompt)
        return self._encode(prompt.removesuffix(PROMPT_END_TOKEN), place, special_tokens)

    def encode_answer(self, prompt: Prompt, answer: str, place: str) -> list[int]:
        """The answer as it follows `prompt`: after one space, and closed by the end token."""
        refuse_blanks({"completion": answer}, place)
        if not isinstance(prompt, str):
            answer = self._template.answer_text(prompt, answer, place)
        spaced = self._supplies_space or self._render(prompt, place)[-1:].isspace() or answer[:1].isspace()
        ids = self._encode(answer if spaced else " " + answer, place)
        if self._continuations:
            ids = self._join_word_pieces(answer, ids)
        if ids[-1:] == [self.end_id]:
            ids.pop()
        refuse_blanks({"completion": answer if ids else ""}, place)
        if self.end_id in ids or self.marker_id in ids:
            raise ValueError(f"{place}: the answer has the end token or {PROMPT_END_TOKEN} inside it. Remove it.")
        return [*ids, self.end_id]

    def encode_text(self, text: str, place: str) -> list[int]:
        refuse_blanks({"text": text}, place)
        ids = self._encode(text, place, special_tokens=not self._is_rendered(text))
        return ids if ids[-1:] == [self.end_id] else [*ids, self.end_id]

    def decode_answer(self, ids: Sequence[int]) -> str:
        """The text up to the end token, without the space around it. Unknown tokens stay visible."""
        kept = list(ids)
        if self.end_id in kept:
            kept = kept[: kept.index(self.end_id)]
        if self._word_piece_prefix:
            # The tokenizer's own decoder would remove the space before a comma.
            decoder = decoders.WordPiece(self._word_piece_prefix, cleanup=False)
            return decoder.decode(self.tokenizer.convert_ids_to_tokens(kept)).strip()
        return str(self.tokenizer.decode(kept, clean_up_tokenization_spaces=False)).strip()

    def reasoning_marks(self, prompt: Prompt) -> list[tuple[str, str]]:
        """For `split_reasoning`. Only a chat's template can write reasoning."""
        return [] if isinstance(prompt, str) else self._template.reasoning_marks(prompt)

    def count_unknown(self, ids: Sequence[int]) -> int:
        return 0 if self._unknown_id is None else ids.count(self._unknown_id)

    def _render(self, prompt: Prompt, place: str) -> str:
        return prompt if isinstance(prompt, str) else self._template.prompt_text(prompt, place)

    def _is_rendered(self, text: str) -> bool:
        """A chat template writes its own special tokens, and the tokenizer would add them again."""
        openers = filter(None, (self.tokenizer.bos_token, self.tokenizer.cls_token))
        return text.lstrip().startswith(tuple(map(str, openers)))

    def _encode(self, text: str, place: str, special_tokens: bool = False) -> list[int]:
        key = text, special_tokens
        if key not in self._recent:
            refuse_surrogates(text, place)
            if len(self._recent) >= _REMEMBERED_TEXTS:
                self._recent.clear()
            # The model checks lengths against its own limit, so the tokenizer's warning would mislead.
            self._recent[key] = self.tokenizer(text, add_special_tokens=special_tokens, verbose=False)["input_ids"]
        return list(self._recent[key])

    def _join_word_pieces(self, answer: str, ids: list[int]) -> list[int]:
        """WordPiece decodes `s,e` as `s , e`. The `##` form of a token records that no space came before it."""
        spans = self.tokenizer(answer, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        return [
            self._continuations.get(token, token) if index and spans[index - 1][1] == spans[index][0] else token
            for index, token in enumerate(ids)
        ]
