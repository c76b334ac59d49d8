"""The facts that a search starts from."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import chain

from .text import Fact, word_key

# A question of these words alone, such as `Is that right?` or `True or false?`, asks about the sentence before it.
_OF_TAGS = {"is", "isn't", "not", "that", "this", "it", "the", "statement", "claim", "so", "or"}
_OF_TAGS |= {"true", "false", "right", "wrong", "correct", "yes", "no"}


class Role(IntEnum):
    """A search starts from the questions, and from the text's first and last facts, which may ask without a mark."""

    PLAIN = 0
    QUESTION = 1
    END = 2


def find_roles(facts: Sequence[Fact], is_known: Callable[[str], bool]) -> list[Role]:
    """The questions are the sentences with a question mark, or else the last sentence.

    A sentence is passed over if most of its words are neither known nor mentioned again, as in a closing remark.
    """
    if facts[0].sentence == facts[-1].sentence:
        return [Role.QUESTION] * len(facts)
    mentions = Counter(map(word_key, chain.from_iterable(fact.words for fact in facts)))
    sentences = defaultdict(list)
    for index, fact in enumerate(facts):
        sentences[fact.sentence].append(index)

    def tells(sentence: list[int]) -> bool:
        words = [word for index in sentence for word in facts[index].words]
        return 2 * sum(mentions[word_key(word)] > 1 or is_known(word) for word in words) >= len(words)

    everything = list(sentences.values())
    first, last = next(filter(tells, everything), everything[0]), next(filter(tells, everything[::-1]), everything[-1])
    asked = [each for each in everything if facts[each[0]].has_question_mark and tells(each)] or [last]
    tags = [each[0] for each in asked if all(_OF_TAGS.issuperset(map(word_key, facts[one].words)) for one in each)]
    asked += [sentences[facts[start - 1].sentence] for start in tags if start]
    roles = [Role.PLAIN] * len(facts)
    roles[first[0]] = roles[last[-1]] = Role.END
    for index in (index for sentence in asked for index in sentence):
        roles[index] = Role.QUESTION
    return roles
