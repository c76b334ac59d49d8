"""The prompt as joining nodes see it: clauses, which are its sentences and what its brackets hold."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

from ..batch import true_columns
from .places import Places, number_words
from .sentences import ASKING_WEIGHT, Mark
from .tree import ByRow
from .words import MARK, TEXT_HASH, text_hash

_OPENING, _CLOSING = ([text_hash(each) for each in brackets] for brackets in ("([{", ")]}"))
# In order of value.
NUMBER_HASHES = [text_hash(str(number)) for number in range(1000)]


@dataclass
class Clauses(ByRow):
    """The members of each clause: every place once, and then those of the question again. All are (rows, members).

    Attributes:
        clauses: Numbers the clauses of each row. The question, which makes the answer, has the highest of the batch.
        symbols: Numbers the words. The two brackets of a pair are a word of their own. The one that opens is a member
            of the clause around them. The other is one of the clause between them, and so passes on its result.
        is_literal: A number, or a mark such as a full stop.
        may_conclude: Not true in the question, or in a sentence that asks it with a question mark.
        names: The place that stands for the member in an explanation: for a closing bracket, the first after the other.
    """

    places: torch.Tensor
    mask: torch.Tensor
    clauses: torch.Tensor
    symbols: torch.Tensor
    opens: torch.Tensor
    closes: torch.Tensor
    is_literal: torch.Tensor
    asks: torch.Tensor
    may_conclude: torch.Tensor
    names: torch.Tensor


def find_clauses(places: Places, spelled: torch.Tensor) -> Clauses:
    """`spelled` is what `Spellings` gives for the places' tokens."""
    mask, (rows, length) = places.mask, places.mask.shape
    index = torch.arange(length, device=mask.device).expand(rows, -1)
    opens, closes = _paired(*(_is_one_of(spelled, brackets) & mask for brackets in (_OPENING, _CLOSING)))
    openers = _openers(opens, closes)
    clauses = number_words(torch.where(openers < 0, places.sentences, length + openers) * mask)
    pairs = length + 1 + torch.where(opens, index, openers)
    symbols = number_words(torch.where(opens | closes, pairs, places.words))

    asking = torch.zeros_like(index).scatter_add(1, places.sentences, (places.question == ASKING_WEIGHT).long())
    is_asked = (asking.gather(1, places.sentences) > 0) & (openers < 0) & mask
    has_mark = ((spelled[MARK] == Mark.QUESTION_MARK) & mask).any(dim=1, keepdim=True)
    is_literal = _is_one_of(spelled, NUMBER_HASHES) | (spelled[MARK] > 0)
    asked, asked_mask = true_columns(is_asked)
    members = torch.cat([index, asked], dim=1)
    of_places = {"symbols": symbols, "opens": opens, "closes": closes, "is_literal": is_literal}
    return Clauses(
        members,
        torch.cat([mask, asked_mask], dim=1),
        F.pad(clauses, (0, asked.shape[1]), value=int(clauses.max()) + 1),
        **{name: each.gather(1, members) for name, each in of_places.items()},
        asks=F.pad(asked_mask, (length, 0)),
        may_conclude=F.pad(mask & ~opens & ~(is_asked & has_mark), (0, asked.shape[1])),
        names=torch.where(closes, openers + 1, index).gather(1, members),
    )


def _is_one_of(spelled: torch.Tensor, hashes: list[int]) -> torch.Tensor:
    return torch.isin(spelled[TEXT_HASH], spelled.new_tensor(hashes))


def _paired(opens: torch.Tensor, closes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Without the brackets that have no partner. All are (rows, places)."""

    def with_partner(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        lowest = F.pad((first.long() - second.long()).cumsum(dim=1), (1, 0)).cummin(dim=1).values
        return second & (lowest.diff(dim=1) == 0)

    return with_partner(closes.flip(1), opens.flip(1)).flip(1), with_partner(opens, closes)


def _openers(opens: torch.Tensor, closes: torch.Tensor) -> torch.Tensor:
    """(rows, places). The opening bracket of the clause that each place is a member of, or -1."""
    length, depths = opens.shape[1], (opens.long() - closes.long()).cumsum(dim=1)
    index = torch.arange(length, device=opens.device)
    # In order of depth and then of place, a clause's members come straight after its bracket.
    as_heading, as_member = depths * length + index, (depths - opens.long() + closes.long()) * length + index
    ranked, order = torch.cat([torch.where(opens, as_heading, -1), as_member], dim=1).sort(dim=1)
    latest = torch.where(order < length, ranked, -1).cummax(dim=1).values
    latest = torch.empty_like(latest).scatter(1, order, latest)[:, length:]
    return torch.where(latest < 0, -1, latest % length)
