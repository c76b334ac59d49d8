"""The objective of a pointer search: the answer's likelihood, summed over the tree, and what helps it to start."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from ..answer.check import without_question
from ..answer.copying import read_answer
from ..answer.mixture import PLAUSIBLE, Beliefs
from ..batch import IGNORE_INDEX, gather_tokens, length_mask
from ..blocks.stack import through
from ..configuration import SearchTransformerConfig
from ..outputs import SearchOutput
from ..search.paths import NEVER
from ..search.pointer import PointerSpace
from ..search.rounding import find_numbers
from ..torch_internals import is_replica, is_sharded
from .losses import ForwardPass, label_log_probs

_FORECAST_WEIGHT, _SPREAD_WEIGHT, _FOCUS_WEIGHT, _FORM_WEIGHT, _NUMBER_WEIGHT = 0.1, 1.0, 0.05, 1e-3, 2.0
# The weight of the answer from the shortest paths. Those of n links have an nth of it.
_STEP_WEIGHT = 2.2
# As a place to start from, a word that the guess takes for the answer counts this much.
_GUESSED_START = 0.1
# With the default recipe, the clock gets here in about 60 steps.
_SEARCH_STARTS = 0.55
# A smaller share of the answer counts as none.
_NO_SHARE = 0.1
# A node that has no share in the answer counts this many times in the utility loss. Otherwise a search would halt on a
# default that is right more often than not, before it has looked for what refutes it.
_FALSE_ALARM_COST = 5.0
# One row in this many is read again without its question.
_CHECKED_EVERY = 3


def is_waiting(space: PointerSpace, device: torch.device) -> bool:
    """Only the guess learns so far, and the nodes add nothing to the loss."""
    return bool(space.read_progress(device)[0] < _SEARCH_STARTS)


def is_resting(config: SearchTransformerConfig, space: PointerSpace, device: torch.device) -> bool:
    """Drawn for each training step. A search that has earned some trust never rests."""
    # Replicas and shards must all do the same, and would draw apart.
    if config.search_share == 1 or is_replica(space) or is_sharded(space):
        return False
    return bool(torch.rand(()) >= config.search_share) and not space.is_trusted(device)


def step_groups(found: SearchOutput, config: SearchTransformerConfig) -> torch.Tensor:
    """(batch, groups, n + 1). The nodes of each step before overtime, but the first, which only finds the question."""
    return found.steps[:, None] == _regular_steps(found, config)[1:]


def growing_groups(found: SearchOutput, config: SearchTransformerConfig) -> torch.Tensor:
    """(batch, groups, n + 1). The tree as it stood after each step before overtime."""
    return found.steps[:, None] <= _regular_steps(found, config)


def _regular_steps(found: SearchOutput, config: SearchTransformerConfig) -> torch.Tensor:
    last = min(int(found.steps.max()), math.ceil(config.train_max_nodes / config.nodes_per_step))
    return torch.arange(1, max(last, 1) + 1, device=found.steps.device)[:, None]


def settling_step(growing: Beliefs, counted: torch.Tensor) -> torch.Tensor:
    """(batch, 1). The step from which on the search gives its final answer, for the `counted` tokens, (batch, tail)."""
    final, so_far = growing.searched.argmax(dim=-1).tensor_split([1], dim=1)
    differs = ((so_far != final) & counted[:, None]).any(dim=2)
    steps = torch.arange(1, differs.shape[1] + 1, device=differs.device)
    return (steps * differs).amax(dim=1, keepdim=True) + 1


def beliefs_and_losses(
    model: Any, run: ForwardPass, believe: Callable[..., Beliefs], lm_head: Callable[[torch.Tensor], torch.Tensor]
) -> tuple[Beliefs, Any]:
    """The row losses are None without labels. `believe(run, groups)` answers from each group of nodes."""
    config, has_labels = model.config, run.layout.labels is not None
    if model.training and has_labels and config.search_share < 1 and run.found.nodes.shape[1] == 1:
        beliefs = believe(run)
        return beliefs, _resting_row_losses(config, run, beliefs, model.model.searcher, lm_head)
    groups = step_groups(run.found, config) if model.training and has_labels else None
    if run.found.premises is not None and groups is not None:
        groups = groups[:, :0]
    beliefs = believe(run, groups)
    if not has_labels:
        return beliefs, None
    with torch.no_grad():
        growing = believe(run, growing_groups(run.found, config))
    return beliefs, pointer_row_losses(config, run, beliefs, growing, groups, model.model.searcher, lm_head)


def pointer_row_losses(
    config: SearchTransformerConfig,
    run: ForwardPass,
    beliefs: Beliefs,
    growing: Beliefs,
    groups: torch.Tensor | None,
    space: PointerSpace,
    lm_head: Callable[[torch.Tensor], torch.Tensor],
) -> dict[str, torch.Tensor]:
    """As `row_losses`. `beliefs` are those of the tail. With `groups`, as in training, `loss` has all its terms.

    `growing` are the beliefs with `growing_groups`.
    """
    layout, found = run.layout, run.found
    all_labels: Any = layout.labels
    labels = layout.tail_labels
    counted, tokens = labels != IGNORE_INDEX, (all_labels != IGNORE_INDEX).sum(dim=1)

    def token_losses(log_probs: torch.Tensor) -> torch.Tensor:
        """(batch, groups, tail, columns) -> (batch, groups, tail)."""
        return -beliefs.columns.of_labels(log_probs, labels) * counted[:, None]

    def is_right(log_probs: torch.Tensor) -> torch.Tensor:
        return (beliefs.columns.are_likeliest(log_probs, labels) | ~counted).all(dim=1)

    own, guess = token_losses(torch.stack([beliefs.logits, beliefs.guess], dim=1)).unbind(dim=1)
    searched, in_prompt = token_losses(beliefs.searched), _prompt_loss(run, lm_head)
    # The tokens that the guess gets wrong are those that the search is for.
    need = F.normalize(guess.detach() + 1e-6 * counted, p=1, dim=1)
    is_found = is_right(beliefs.searched[:, 0])[:, None]
    settled = settling_step(growing, counted) * is_found
    # A node may have a share and say nothing. The search must not halt on one before the answer is right.
    shares = (beliefs.shares.detach() * need[..., None]).sum(dim=1) * (found.steps >= settled) * is_found
    follows_paths = found.premises is None
    # The utility of a joining search is not learned apart: it is the chance that the question's premises are known.
    utility = follows_paths * _share_loss(found, F.normalize(shares, p=1, dim=1)) / tokens
    lm = (token_losses(beliefs.final[:, None]).sum(dim=(1, 2)) + in_prompt) / tokens
    losses = {"lm_loss": lm, "utility_loss": utility, "answer_correct": is_right(beliefs.final)}
    if groups is None:
        return {"loss": lm + config.utility_loss_weight * utility, **losses}

    of_search = (own + searched[:, 0]).sum(dim=1)
    if follows_paths:
        of_search = of_search + _path_losses(run, space, beliefs, searched, need, settled, groups)
    else:
        of_search = of_search + _NUMBER_WEIGHT * _number_loss(run, space)
    outcomes = (-torch.stack([guess, searched[:, 0]], dim=-1).detach()).exp()
    forecasts = F.binary_cross_entropy_with_logits(beliefs.forecasts, outcomes, reduction="none").sum(dim=-1) * counted
    of_guess = (guess + _FORECAST_WEIGHT * forecasts).sum(dim=1) + in_prompt

    # A search that starts before the guess is learned points at plausible answers, and stays there. So it waits for a
    # weight that the optimiser raises at each step. Being a weight, it needs no schedule, and is saved and resumed.
    progress = space.read_progress(labels.device)
    clock, means = progress[0], progress[1:]
    has_started = not is_waiting(space, labels.device)
    ticking = 1e-3 * (clock.detach() - clock) * (clock.detach() < 2 * _SEARCH_STARTS)
    # Likewise, weights follow the trust and the rightness, for the search to read. No such term changes the loss.
    latest = torch.stack([(beliefs.trust * need).sum(dim=1), (-own.detach().sum(dim=1)).exp()], dim=1)
    following = 1e-3 * ((means - means.detach()) * (means.detach() - latest)).sum(dim=1)
    loss = (of_guess + has_started * of_search) / tokens + has_started * config.utility_loss_weight * utility
    if config.joins != "never":
        loss = loss + space.joins.expansion.counting_loss(run.places)
    if config.joins == "if_stalled":
        loss = loss + space.turns.loss(losses["answer_correct"])
    return {"loss": loss + ticking + following + _word_losses(config, run, space, beliefs, latest[:, 1]), **losses}


def _resting_row_losses(
    config: SearchTransformerConfig,
    run: ForwardPass,
    beliefs: Beliefs,
    space: PointerSpace,
    lm_head: Callable[[torch.Tensor], torch.Tensor],
) -> dict[str, torch.Tensor]:
    """As `pointer_row_losses`, in a training step with no nodes."""
    all_labels: Any = run.layout.labels
    labels = run.layout.tail_labels
    counted = labels != IGNORE_INDEX
    guess = -(beliefs.columns.of_labels(beliefs.guess[:, None], labels)[:, 0] * counted).sum(dim=1)
    lm = (guess + _prompt_loss(run, lm_head)) / (all_labels != IGNORE_INDEX).sum(dim=1)
    return {
        "loss": lm + _word_losses(config, run, space, beliefs, (-guess).exp()),
        "lm_loss": lm,
        "utility_loss": torch.zeros_like(lm),
        "answer_correct": (beliefs.columns.are_likeliest(beliefs.guess, labels) | ~counted).all(dim=1),
    }


def _word_losses(
    config: SearchTransformerConfig, run: ForwardPass, space: PointerSpace, beliefs: Beliefs, rightness: torch.Tensor
) -> torch.Tensor:
    """(batch,). What is learned of words with or without nodes. `rightness` is each right answer's probability."""
    labels: Any = run.layout.labels
    # Where no copy needs another form, the gradient is rounding noise, and the optimiser would follow it.
    changes = F.softplus(beliefs.form.float()).sum(dim=-1) * (run.layout.tail_labels != IGNORE_INDEX)
    loss = _FORM_WEIGHT * changes.sum(dim=1) + _writing_loss(config, run, space)
    if run.renamed is not None:
        loss = loss + run.renamed.loss + run.renamed.blame * (1 - rightness.detach())
    return loss / (labels != IGNORE_INDEX).sum(dim=1) + space.expansion.salience.counting_loss(run.places)


def check_loss(model: Any, run: ForwardPass, lm_head: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """(batch,). Teaches the OT some of the answers without their questions, for `AnswerCheck`."""
    labels: Any = run.layout.labels
    rows = slice(None, None, _CHECKED_EVERY)
    embeddings, layout = without_question(model, run.embeddings[rows], run.ids[rows], run.layout[rows])
    states = gather_tokens(model._read(embeddings, layout, needs_head=False)[1][-1], layout.tail_positions)
    losses = states.new_zeros(len(labels), dtype=torch.float32)
    losses[rows] = -label_log_probs(states, layout.tail_labels, lm_head).sum(dim=1)
    return losses / (labels != IGNORE_INDEX).sum(dim=1)


def _path_losses(
    run: ForwardPass,
    space: PointerSpace,
    beliefs: Beliefs,
    searched: torch.Tensor,
    need: torch.Tensor,
    settled: torch.Tensor,
    groups: torch.Tensor,
) -> torch.Tensor:
    """(batch,). What starts paths, and later makes them short. `searched` is each group's loss for each token."""
    found, counted = run.found, run.layout.tail_labels != IGNORE_INDEX
    doubt = 1 - beliefs.trust
    # Until it knows which way each link runs, longer paths mislead it, and would drown what the short ones teach.
    step_weights = _STEP_WEIGHT * groups.any(dim=2) / torch.arange(1, groups.shape[1] + 1, device=groups.device)
    each_step = (searched[:, 1:] * step_weights[..., None]).sum(dim=1)
    of_search = (doubt * each_step).sum(dim=1)
    of_search = of_search + _SPREAD_WEIGHT * (doubt * need).sum(dim=1) * _spread_loss(run, space, beliefs, need)
    # Shares are relative, so wrong turns and detours cost nothing. This makes a right answer's paths likely and short.
    path_log_probs = (beliefs.shares.detach() * found.path_log_probs[:, None].clamp_min(-30)).sum(dim=2)
    # No path counts as shorter than the answer needed, or the shares would drift to early nodes that say nothing.
    path_lengths = (beliefs.shares * found.steps.clamp_min(settled)[:, None]).sum(dim=2)
    # By the whole answer's probability, or the search would settle for the paths that get one token right.
    rightness = (-searched[:, 0].detach().sum(dim=1, keepdim=True)).exp()
    focus = (path_lengths - path_log_probs) * beliefs.trust * rightness * counted
    return of_search + _FOCUS_WEIGHT * focus.sum(dim=1)


def _number_loss(run: ForwardPass, space: PointerSpace) -> torch.Tensor:
    """(batch,). If the answer is a number, and the question joins a single node, that node should be this number."""
    found, spellings = run.found, space.reading.spellings
    answer = read_answer(spellings, run.ids, run.layout.prompt_length, run.layout.length)
    numbers = find_numbers(answer, through(spellings, answer.ids))[:, :1]
    premises = gather_tokens(found.premises, found.utilities.argmax(dim=1, keepdim=True))[:, 0]
    counted = (numbers >= 0) & ((premises > 0).sum(dim=1, keepdim=True) == 1)
    nodes = gather_tokens(found.nodes, premises[:, :1].clamp_min(0))[:, 0]
    return -(space.joins.transition.numbers.log_probs(nodes).gather(1, numbers.clamp_min(0)) * counted)[:, 0]


def _prompt_loss(run: ForwardPass, lm_head: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """(batch,). Summed over the labelled tokens of the prompt itself, which plain text has. The OT predicts them."""
    labels: Any = run.layout.labels
    is_prompt = length_mask(run.layout.prompt_length - 1, labels.shape[1])
    if run.label_log_probs is not None:
        return -(run.label_log_probs * (is_prompt & (run.label_log_probs > NEVER))).sum(dim=1)
    return -label_log_probs(run.states, labels.masked_fill(~is_prompt, IGNORE_INDEX), lm_head).sum(dim=1)


def _writing_loss(config: SearchTransformerConfig, run: ForwardPass, space: Any) -> torch.Tensor:
    """(batch,). Zeros, whose gradient marks the row's tokens as writable, and trains a backbone that is not frozen."""
    layout = run.layout
    in_row = length_mask(layout.length, run.ids.shape[1])
    in_answer = in_row & ~length_mask(layout.prompt_length, run.ids.shape[1])
    gains = (1e-4 * space.mixture.marks(run.ids) * (in_answer if config.corrects_backbone else in_row)).sum(dim=1)
    if run.backbone_states is not None and run.label_log_probs is not None:
        gains = gains + (run.label_log_probs.gather(1, layout.tail_positions) * layout.tail_mask).sum(dim=1)
    return gains.detach() - gains


def _share_loss(found: SearchOutput, shares: torch.Tensor) -> torch.Tensor:
    """(batch,). A node's target is its share of a right answer. Cross-entropy, since nearly all targets are 0.

    Steps after the first that has a share are left out. A node cannot know how often the answer will be found again.
    """
    is_early = shares.cumsum(dim=1) - shares < _NO_SHARE
    last = (found.steps * is_early).amax(dim=1, keepdim=True)
    counted = found.node_mask & (found.steps > 0) & (found.steps <= last)
    targets = F.normalize(shares * counted, p=1, dim=1)
    predicted = found.utilities.float().clamp(1e-7, 1 - 1e-6)
    costs = torch.where(targets < _NO_SHARE, _FALSE_ALARM_COST, 1.0)
    losses = -(targets * predicted.log() + costs * (1 - targets) * (-predicted).log1p())
    return (losses * counted).sum(dim=1)


def _spread_loss(run: ForwardPass, space: PointerSpace, beliefs: Beliefs, need: torch.Tensor) -> torch.Tensor:
    """(batch,). Keeps the first step open to the question's salient words, until the search knows where to start.

    A path that starts on an offered answer finds it again at once, whichever is right. So those words count little.
    """
    found, places = run.found, run.places
    positions = places.tokens.places.gather(1, found.positions.clamp(0, places.tokens.ids.shape[1] - 1))
    weights = (found.steps == 1) * (places.starts * space.expansion.salience(places)).gather(1, positions)
    if beliefs.columns.forms is not None:
        columns = beliefs.columns.index(run.evidence.node_ids)[:, None].expand(-1, need.shape[1], -1)
        is_guessed = (beliefs.guess.detach().gather(2, columns).exp() / PLAUSIBLE).clamp_max(1)
        weights = weights * (1 - (1 - _GUESSED_START) * (need[..., None] * is_guessed).sum(dim=1))
    return -(found.path_log_probs * weights).sum(dim=1) / weights.sum(dim=1).clamp_min(1e-6)
