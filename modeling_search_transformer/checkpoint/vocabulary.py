"""Relates tokens by their texts: those of two vocabularies, and the spellings of one word."""

import re
from typing import Any

import torch
from transformers.utils import logging

from ..blocks.stack import normalize
from ..search.sentences import Mark, mark_of
from ..search.words import text_hash

_EXACT_FIT = 0.05
# Thai and Lao, Burmese, Khmer, and Chinese and Japanese.
_UNSPACED_SCRIPTS = r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u9fff]"


@torch.no_grad()
def fit_prompt_projection(
    embeddings: torch.Tensor, targets: torch.Tensor, tokenizer: Any, target_tokenizer: Any
) -> torch.Tensor:
    """The least-squares map from each token's normalised embedding to the target embedding of the same text.

    Args:
        embeddings: (tokenizer's vocabulary, hidden_size).
        targets: (target_tokenizer's vocabulary, node_size).

    Returns:
        (node_size, hidden_size). It is exact while the texts are fewer than `hidden_size`.
    """
    texts = _token_texts(target_tokenizer)
    # A word with no space before it opens a text, unless the target has a token of its own for that form.
    by_text = {text.lstrip(): token for token, text in texts.items()} | {text: token for token, text in texts.items()}
    pairs = {token: by_text[text] for token, text in _token_texts(tokenizer).items() if text in by_text}
    if not pairs:
        raise ValueError("The search's tokenizer shares no token with the backbone's. Start from a fresh search.")

    # On the CPU, since not every device has float64.
    inputs, wanted = normalize(embeddings[list(pairs)].cpu().double()), targets[list(pairs.values())].cpu().double()
    solution = torch.linalg.lstsq(inputs, wanted, driver="gelsd").solution
    error = float((inputs @ solution - wanted).norm() / wanted.norm())
    matched = set(pairs.values())
    split = [text for token, text in texts.items() if token not in matched]
    if split or error > _EXACT_FIT:
        logging.get_logger("transformers.search_transformer").warning(
            f"The search will read the prompt differently until it is trained further: {len(split)} of its "
            f"{len(texts)} tokens are not one token of the backbone's ({split[:5]}), and the rest are fitted with a "
            f"relative error of {error:.2f}."
        )
    return solution.T.to(targets.dtype)


def read_spellings(tokenizer: Any, vocab_size: int) -> dict[str, torch.Tensor]:
    """The buffers of `Spellings`."""
    if len(tokenizer) > vocab_size:
        raise ValueError(
            f"The tokenizer has {len(tokenizer)} tokens, but the model's `vocab_size` is {vocab_size}. Use the model's "
            "own tokenizer, or call `resize_token_embeddings`."
        )
    word_ids, firsts = list(range(vocab_size)), dict[str, int]()
    # The special tokens of a chat template stand between its sentences.
    separators = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    marks = [Mark.FULL_STOP if token in separators else Mark.NONE for token in range(vocab_size)]
    texts, pieces = _token_texts(tokenizer), [(0, 0, False, False)] * vocab_size
    # Whoever chose a token for each character wants to point at characters.
    joins = any(len(text) > 1 for text in texts.values())
    for token, text in texts.items():
        marks[token], piece = mark_of(text), text.strip().casefold().replace("\ufffd", f"\ufffd{token}")
        joins_left, joins_right = _is_letter(text[:1]), _is_letter(text[-1:]) or text == " "
        pieces[token] = text_hash(piece), len(piece), joins and joins_left, joins and joins_right
        # A part of a character has no text of its own. Single letters keep their case, since A and a may be two things.
        if (word := text.strip()) and "\ufffd" not in word:
            word_ids[token] = firsts.setdefault(word.casefold() if len(word) > 1 else word, token)
    tables = {"word_ids": word_ids, "marks": marks, "pieces": pieces, "forms": _forms(texts, vocab_size)}
    return {name: torch.tensor(table) for name, table in tables.items()}


def _forms(texts: dict[int, str], vocab_size: int) -> list[list[int]]:
    """`Spellings.forms`. Two tokens are each other's form, or neither is."""
    forms = [[token, token, False, False] for token in range(vocab_size)]
    by_text = {text: token for token, text in texts.items() if "\ufffd" not in text}
    for text, token in by_text.items():
        word = text.removeprefix(" ")
        forms[token][2:] = word != text, word[:1].isupper()
        lower = text.removesuffix(word) + word[:1].lower() + word[1:]
        for kind, other in enumerate(by_text.get(each, token) for each in (word, lower)):
            if _is_letter(word[:1]) and (forms[token][kind], forms[other][kind]) == (token, other):
                forms[token][kind], forms[other][kind] = other, token
    return forms


def _is_letter(character: str) -> bool:
    """Or a digit, or a part of a character. Not in the scripts that put no space between words."""
    return bool(re.match(r"[\w\ufffd]", character)) and not re.match(_UNSPACED_SCRIPTS, character)


def _token_texts(tokenizer: Any) -> dict[int, str]:
    """Each token's text as it stands after another. Decoded alone, a word may lose the space before it."""
    tokens = sorted(set(tokenizer.get_vocab().values()) - set(tokenizer.all_special_ids))
    once, twice = (tokenizer.decode([[token] * count for token in tokens]) for count in (1, 2))
    return {token: double[len(single) :] for token, single, double in zip(tokens, once, twice, strict=True)}
