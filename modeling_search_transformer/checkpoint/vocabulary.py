"""Relates the tokens of two vocabularies by their texts."""

from typing import Any

import torch
from transformers.utils import logging

from ..blocks.stack import normalize

_EXACT_FIT = 0.05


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
    texts = texts_of_tokens(target_tokenizer)
    # A word with no space before it opens a text, unless the target has a token of its own for that form.
    by_text = {text.lstrip(): token for token, text in texts.items()} | {text: token for token, text in texts.items()}
    pairs = {token: by_text[text] for token, text in texts_of_tokens(tokenizer).items() if text in by_text}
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


def texts_of_tokens(tokenizer: Any) -> dict[int, str]:
    """Each token's text as it stands after another. Decoded alone, a word may lose the space before it."""
    tokens = sorted(set(tokenizer.get_vocab().values()) - set(tokenizer.all_special_ids))
    once, twice = (tokenizer.decode([[token] * count for token in tokens]) for count in (1, 2))
    return {token: double[len(single) :] for token, single, double in zip(tokens, once, twice, strict=True)}
