"""Several sampled searches vote on an answer."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from ..configuration.checks import check_integer
from ..search.settings import SearchSettings
from ..search.strategies import RANKINGS


def voting_settings(config: Any, options: dict[str, Any], num_votes: int) -> dict[str, Any]:
    """The arguments of `search` for searches that can differ from one another."""
    check_integer("num_votes", num_votes, minimum=1)
    if num_votes == 1:
        return options
    if config.has_pointers:
        raise ValueError("A pointer search already follows many paths, so `num_votes` has no effect. Leave it out.")
    options = {"node_selection": "sample", **options}
    settings = SearchSettings(config, False, **options)
    if not settings.draws_noise or settings.search_strategy in RANKINGS or settings.gumbel_noise is not None:
        raise ValueError(
            "`num_votes` has no effect, because the searches of a prompt would all be alike. Use a strategy that "
            "leaves a choice, such as 'learned', and leave `node_selection` and `gumbel_noise` out."
        )
    return options


def winners(answers: Sequence[Hashable], num_votes: int) -> list[int]:
    """For each run of `num_votes` answers, the index of its commonest. A tie goes to the earliest."""
    chosen = []
    for start in range(0, len(answers), num_votes):
        votes = answers[start : start + num_votes]
        chosen.append(start + votes.index(Counter(votes).most_common(1)[0][0]))
    return chosen
