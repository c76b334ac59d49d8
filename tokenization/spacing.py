"""Learns how a text is spaced, and writes normalizers that give any other text the same spacing.

A gap is the white space between two other characters, and may be empty. A mark is a punctuation mark or a symbol. No
rule changes a text that was counted, so the vocabulary and the training ids are what they would be with no rules.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from tokenizers import Regex, normalizers

_LINE_BREAKS = "\n\r\v\f\x85\u2028\u2029"
_BLANKS = " \t\xa0\u1680\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200C)))
_SPACES = _BLANKS + _LINE_BREAKS
# Where text has a layout, a few sightings of a mark or a word do not show that it never stands at a line's edge.
_ENOUGH_SIGHTINGS = 50
_WORDS_WITH_RULES = 256
# Bounds on memory, for a stream with any number of different words.
_WORDS_COUNTED = _PENDING_GAPS = 2**14

# The patterns are read by Python too. Its \s also takes four control characters, which a gap never holds.
_SPACE, _VISIBLE = r"[\s\u200b\ufeff]", r"[^\s\u200b\ufeff]"
_BLANK, _BREAK = r"[\t \u00a0\u1680\u2000-\u200b\u202f\u205f\u3000\ufeff]", r"[\n-\r\u0085\u2028\u2029]"
_GAP = re.compile(rf"(?<=([^{_SPACES}]))([{_SPACES}]*)(\b\w+|[^\w{_SPACES}])")
_LINE_ENDINGS = {"\r\n": r"\r\n", "\n": r"(?<!\r)\n", "\r": r"\r(?!\n)"}
_INDENT = f"(?<={_BREAK}){_BLANK}+"
_SURPLUS = (
    rf"(?<={_BREAK})(?!(?<=\r)\n){_BLANK}*(?>\r\n|{_BREAK})",  # An empty line.
    f"(?<!{_BLANK}){_BLANK}+(?={_BREAK})",  # Spaces that end a line.
    _INDENT,
    f"(?<={_VISIBLE}{_BLANK}){_BLANK}+",  # Doubled spaces.
)
# The gap at each kind of place. MARK stands for the marks that it is beside.
_PLACES = {
    "before the mark": f"{_SPACE}*(?=MARK)",
    "before a letter": rf"(?<=MARK){_SPACE}*(?=\p{{L}})",
    "before a digit": f"(?<=MARK){_SPACE}*(?=[0-9])",
}


class Spacing:
    """Counts the gaps in texts.

    Args:
        kind: Of the tokenizer, as in `build_tokenizer`.
    """

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._pending: Counter[tuple[str, str, str]] = Counter()
        self._gaps: set[str] = set()
        self._by_mark: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._by_word: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._starts: set[str] = set()
        # By the last mark, or by "" after a word.
        self._ends: defaultdict[str, set[str]] = defaultdict(set)
        self._longest_answer: float = 0

    def count_gaps(self, text: str) -> None:
        self._pending.update(_GAP.findall(text))
        if len(self._pending) > _PENDING_GAPS:
            self._sort_pending()

    def count_edges(self, text: str, is_answer: bool = False) -> None:
        """Of a text that is encoded on its own."""
        start, body, end = _edges(text)
        self._starts.add(start)
        self._ends[body[-1] if body and _is_mark(body[-1]) else ""].add(end)
        if is_answer:
            self._longest_answer = max(self._longest_answer, len(text))
        elif start:
            self._longest_answer = float("inf")

    def count_fragment(self, text: str) -> None:
        """A text of unknown use: it may be cut short, be an answer, or stand between others."""
        self.count_gaps(text)
        self.count_edges(text)
        self._longest_answer = float("inf")
        start, body, end = _edges(text)
        if body:
            self.count_edges(body)
            # Only a word tokenizer has no other way to read it. For the rest, this form is possible but not sighted.
            sightings = int(self._kind == "word")
            self._pending[_GAP.findall(f"a{start or ' '}{body[:100]}")[0]] += sightings
            if _is_mark(body[-1]):
                for place in ("before a letter", "before a digit"):
                    self._by_mark[place, body[-1]][end or " "] += sightings

    def normalizers(self) -> list[normalizers.Normalizer]:
        """One for each gap that is written, since each costs a pass over every text."""
        self._sort_pending()
        rules: dict[str, list[str]] = {"": []}
        for gap, pattern in (*self._edge_rules(), *self._place_rules(), *self._general_rules()):
            rules.setdefault(gap, []).append(pattern)
        rules[""] = [f"(?={_SPACE})(?:{'|'.join(rules[''])})"]
        return [normalizers.Replace(Regex("|".join(patterns)), gap) for gap, patterns in rules.items()]

    def _sort_pending(self) -> None:
        for (left, gap, right), count in self._pending.items():
            self._gaps.add(gap)
            if _is_mark(right[0]):
                self._by_mark["before the mark", right][gap] += count
                continue
            if _is_mark(left):
                self._by_mark["before a digit" if "0" <= right[0] <= "9" else "before a letter", left][gap] += count
            if right.isalnum() and (right in self._by_word or len(self._by_word) < _WORDS_COUNTED):
                self._by_word[right][gap] += count
        self._pending.clear()

    def _has(self, pattern: str) -> bool:
        return any(re.search(pattern, f"a{gap}a") for gap in self._gaps.union(self._starts, *self._ends.values()))

    def _edge_rules(self) -> Iterator[tuple[str, str]]:
        # To a char tokenizer, the space before an answer is a token. Only its length tells an answer from a prompt.
        surplus = _space_not_in(self._starts - {" "})
        length = f"{{0,{self._longest_answer}}}" if self._longest_answer < 10_000 else "*"
        answer = rf"(?! (?!{surplus})[\s\S]{length}\z)" if self._kind == "char" else ""
        yield "", rf"\A{answer}{surplus}+"
        for gap, lasts in _grouped((last, min(gaps)) for last, gaps in self._ends.items() if len(gaps) == 1):
            # A lone letter gets no ending: `TextCodec` encodes one to learn whether a word brings its own space.
            last = "|".join(re.escape(mark) or r"[\s\S][\p{L}0-9]" for mark in lasts)
            yield gap, rf"(?<={last})(?!{re.escape(gap)}\z){_SPACE}*\z"
        space = _space_not_in(set().union(*self._ends.values()))
        yield "", rf"(?<!{space}){space}+\z"

    def _place_rules(self) -> Iterator[tuple[str, str]]:
        """Beside a mark or a word that always had one gap, any other gap becomes that one."""
        # In code, a line may start with anything, at any depth.
        if self._has(_INDENT):
            return
        has_layout = not self._gaps <= {"", " "}
        needed = _ENOUGH_SIGHTINGS if has_layout else 1
        places = []
        for place, pattern in _PLACES.items():
            counts = {mark: gaps for (where, mark), gaps in self._by_mark.items() if where == place}
            places += [
                (gap, pattern.replace("MARK", _one_of(marks))) for gap, marks in _grouped(_constant(counts, needed))
            ]
        if has_layout:
            common = [(word, gap) for word, gap in _constant(self._by_word, needed) if gap][:_WORDS_WITH_RULES]
            for gap, words in _grouped(common):
                space = f"{_SPACE}+" if gap == " " else rf"{_SPACE}*(?<![\w\p{{N}}])"
                places.append((gap, rf"{space}(?=(?:{'|'.join(words)})(?![\w\p{{N}}]))"))
        for gap, patterns in _grouped((pattern, gap) for gap, pattern in places):
            yield gap, f"(?<={_VISIBLE})(?!{re.escape(gap)}{_VISIBLE})(?:{'|'.join(patterns)})"

    def _general_rules(self) -> Iterator[tuple[str, str]]:
        """Kinds of white space that the texts have nowhere."""
        yield from (("", pattern) for pattern in _SURPLUS if not self._has(pattern))
        patterns = {space: re.escape(space) for space in _SPACES if space != " "} | _LINE_ENDINGS
        unseen = [space for space, pattern in patterns.items() if not self._has(pattern)]
        line_ending = next((ending for ending in _LINE_ENDINGS if ending not in unseen), " ")
        for gap, spaces in _grouped((space, " " if space in _BLANKS else line_ending) for space in unseen):
            yield from ((gap, _LINE_ENDINGS[space]) for space in spaces if space in _LINE_ENDINGS)
            if others := set(spaces) - _LINE_ENDINGS.keys():
                yield gap, _one_of(others)


def _one_of(characters: Iterable[str]) -> str:
    """White space is written as escapes, which a reader of tokenizer.json can see."""
    return "[" + "".join(rf"\u{ord(c):04x}" if c in _SPACES else re.escape(c) for c in sorted(characters)) + "]"


def _space_not_in(gaps: set[str]) -> str:
    return f"[{_SPACE}&&[^{_one_of(seen)}]]" if (seen := set().union(*gaps)) else _SPACE


def _is_mark(character: str) -> bool:
    return character != "_" and unicodedata.category(character)[0] in "PS"


def _edges(text: str) -> tuple[str, str, str]:
    """The white space at the start, the text between, and the white space at the end."""
    return text[: len(text) - len(text.lstrip(_SPACES))], text.strip(_SPACES), text[len(text.rstrip(_SPACES)) :]


def _constant(counts: dict[str, Counter[str]], needed: int) -> list[tuple[str, str]]:
    """Each key that had only one gap, at least `needed` times, with that gap. The commonest come first."""
    ranked = sorted(counts, key=lambda key: (-counts[key].total(), key))
    return [(key, min(counts[key])) for key in ranked if len(counts[key]) == 1 and counts[key].total() >= needed]


def _grouped(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, list[str]]]:
    """Each gap of (key, gap) pairs with its keys, in an order that does not depend on theirs."""
    groups = defaultdict(list)
    for key, gap in sorted(pairs):
        groups[gap].append(key)
    return sorted(groups.items())
