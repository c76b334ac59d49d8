"""What ends a search: the loss of the utilities, whose targets are the OT's attention, and the price of weight."""

import math

import torch
import torch.nn.functional as F

from ...batch import running_shares
from .edges import LOUDER
from .prompts import add_up_by, take
from .sets import Reached
from .tree import FactTree
from .writing import Prediction, Writing

# A word has a target if it has at least this share of the largest share.
_USED_SHARE = 0.3
_ENOUGH = 0.9
# A word's state is as good as its final one at this cosine. Its weight may arrive long before what it has to say.
_SETTLED = 0.99
# A written token counts as much as the copy of a name with this weight.
_WRITTEN = 0.01
# Shared facts have no end, so weight that the answer does not need must learn to stop. A row that is surely right pays
# a price for its `Messages.costs`, and one that is still a guess is free to explore. One answer gains less from each
# fact than a set does.
_ANSWER_PRICE, _SET_PRICE = 0.0007, 0.005


@torch.no_grad()
def word_shares(writing: Writing, own: Prediction, surprises: torch.Tensor) -> torch.Tensor:
    """(batch, words), summing to 1. A copy uses its mention, and a written token the words that the OT attended to.

    The answer's wording is not what the search is for. So a token counts as much as it surprises the OT, and a copy as
    much as its mention is loud.

    Args:
        surprises: (batch, tokens so far). The negative log-probability of each label, or 0.
    """
    matches, attention, weights = writing.matches, writing.reading.attention, writing.context.weights
    loudness = writing.context.importance * weights / weights.amax(dim=1, keepdim=True)
    chosen = own.copied[matches.rows, matches.starts, matches.words, matches.forms] * (
        matches.agreed == matches.lengths
    )
    copies = torch.zeros_like(attention).index_put((matches.rows, matches.starts, matches.words), chosen, True)
    written = F.pad(own.emitted, (0, 1))[..., None] + 1e-12
    uses = (copies * loudness[:, None] + _WRITTEN * written * attention) / (copies.sum(dim=2, keepdim=True) + written)
    return F.normalize((uses * surprises[..., None]).sum(dim=1), p=1, dim=1, eps=1e-30)


def word_utility_loss(tree: FactTree, shares: torch.Tensor, chances: torch.Tensor) -> torch.Tensor:
    """(batch,). `shares`, (batch, words), are those of the latest nodes' words, and `chances` those of the answers.

    As in the paper, the search should have ended with the step by which the nodes held nearly all the attention.
    From then on, the words with most of it have the target. A word is held once it has about its final weight
    and state.
    """
    (live, mask), words, facts = tree.live_words(), tree.joined("words"), tree.facts
    steps = torch.repeat_interleave(words.new_tensor([len(step.words) for step in tree.steps]))
    weights, states = tree.joined("log_weights").detach().logsumexp(dim=1), tree.joined("states").detach().float()
    final = tree.latest[words]
    # The states are normalised, so this is their cosine.
    is_settled = (states * take(states, final)).mean(dim=1) > _SETTLED
    is_held = ((weights - weights[final]).abs() < math.log(LOUDER)) & is_settled
    arrivals = torch.zeros_like(facts.tokens).scatter_reduce(
        0, words[is_held], steps[is_held], "amin", include_self=False
    )
    held_by = running_shares(shares.new_zeros(len(shares), len(tree.steps)).scatter_add(1, arrivals[live], shares))
    is_used = shares >= _USED_SHARE * shares.amax(dim=1, keepdim=True)
    targets = torch.zeros_like(facts.loudness).index_put((live[mask],), (is_used * chances[:, None])[mask])
    targets = targets[words] * is_held * (held_by[facts.word_rows[words], steps] > _ENOUGH)
    losses = F.binary_cross_entropy_with_logits(tree.joined("utility_logits"), targets.clamp(0, 1), reduction="none")
    in_root = len(tree.steps[0].words)
    return add_up_by(losses[in_root:], facts.word_rows[words[in_root:]], tree.batch_size)


def price_of_answers(chances: torch.Tensor) -> torch.Tensor:
    """(batch,), like the `chances` of the right answers. The power is high, since a guess is often right."""
    return _ANSWER_PRICE * chances.detach() ** 6


def price_of_sets(reached: Reached, logits: torch.Tensor) -> torch.Tensor:
    """(batch,). A large set needs a large search, so its cost is scaled down as its loss is."""
    counts = reached.rows.bincount(minlength=len(logits))
    return _SET_PRICE * reached.recall(logits.detach()) ** 2 / counts.sqrt()
