"""Cuts a text into facts, and each fact into words. Unicode says where a word ends, and which marks end a sentence."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import regex

FACT_LENGTH = 48

_MARKER = r"(?:(?:[-*+\u2013\u2014]|\(?\d{1,3}[.)])\h+|\p{So}\h+|[\u2022\u2023\u2043]\h*)"
_LINE = regex.compile(rf"^\h*+{_MARKER}?+(.+)", regex.M)
_PARAGRAPH = regex.compile(rf"(?:.*\n(?!\s*?\n|\h*{_MARKER}))++.*|.+")
# A line break after a word or a comma, and the same in a line where an earlier sentence has ended.
_OPEN_END = regex.compile(r"(?<=[\w,;])\h*\r?\n")
_CUT_SENTENCE = regex.compile(r"\w[.!?] [^.!?\n]*[\w,;]\h*\r?\n\h*(\w)")
# In any script. A Latin stop needs a space after it, or `3.5` and `python3.11` would be cut.
_STOP = regex.compile(r"[.!?\u2026]++[\p{Quotation_Mark}\p{Pe}]*+(?=\s|$)|(?V1)[\p{STerm}--[.!?]]+\p{Quotation_Mark}*")
# Libraries' lists of abbreviations also hold names, such as Jan and K, and would join the facts that end with one.
_ABBREVIATION = regex.compile(
    r"(?<=\b(?i:st|mt|ft|mr|mrs|ms|dr|prof|vs|cf|approx|\pL\.\pL))\."
    r"|(?<=\b(?i:inc|ltd|co|corp|jr|sr|etc))\.(?= \p{Ll})"
    r"|(?<=(?:^|\p{Lu}\p{Ll}+ |\p{Lu}\. )\p{Lu})\.(?= \p{Lu}(?:\p{Ll}|\.))|(?<=\b\p{Lu})\.(?= \p{Lu}\.)"
)
_QUESTION_MARK = regex.compile(r"[?\uff1f\u061f\u037e\u00bf]")
_COMMA = regex.compile(r"(?<!\d)[,;]|[,;](?!\d)|[\uff0c\uff1b\u3001]")
# The clauses of a rule must stay together. So must a list of things or of deeds, which would lose its subject.
_AND, _CONDITION = regex.compile(r" and(?= )"), regex.compile(r"(?i)\b(?:if|then|when|whenever|unless|who|which)\b")
_STATEMENT = regex.compile(r"\s*+(?!that )(?:\S+\s+){1,4}(?:is|are|was|were|has|have|had|must|can|will)\s")
# The flag `w` asks for Unicode's word boundaries. A hyphen joins two words, and a possessive `'s` is a word itself.
_WORD = regex.compile(r"(?wV1)\S+?\b(?:(?<=\pL)[-\u2010\u2011]\w+?\b|(?<=\d)[-\u2010\u2011]\pL\w*?\b)*|\S")
_POSSESSIVE = regex.compile(r"(?i)(.+)(['\u2019]s)")
_NO_WORD = regex.compile(r"[\p{Quotation_Mark}\p{STerm}\p{Cf}`\u2026\u00bf\u00a1]+")
_WORD_CHARACTER = regex.compile(r"\w")
_PLAIN_MARKS = str.maketrans("\u2019\u02bc\u2010\u2011", "''--")


@dataclass
class Fact:
    """`start` and `end` are its place in the text, with its closing mark. `starts` are those of its `words`."""

    start: int
    end: int
    words: list[str]
    starts: list[int]
    sentence: int
    has_question_mark: bool


@lru_cache(maxsize=2**16)
def word_key(word: str) -> str:
    """The same for all cases and Unicode forms of a word."""
    folded = unicodedata.normalize("NFKC", word.removesuffix(".")).casefold()
    return unicodedata.normalize("NFKC", folded).translate(_PLAIN_MARKS)


def cut_words(text: str) -> tuple[list[str], list[int]]:
    """The words, and where each starts."""
    return _words(text, 0, len(text))


def cut_facts(text: str, fact_length: int = FACT_LENGTH, lists: bool = True) -> list[Fact]:
    """In the text's order. A sentence of more than `fact_length` words, or a list of statements, gives several.

    Args:
        lists: A text of one line with no full stop is cut at its commas.
    """
    text = _PARAGRAPH.sub(lambda found: _unwrapped(found[0]), text)
    lines = [line.span(1) for line in _LINE.finditer(text)]
    is_list = lists and len(lines) == 1 and _is_list(text[slice(*lines[0])])
    spans = _split(_COMMA, text, *lines[0]) if is_list else (each for line in lines for each in _sentences(text, *line))
    facts = []
    for number, (start, end) in enumerate(spans):
        asks = _QUESTION_MARK.search(text, start, end) is not None
        facts += [Fact(*piece, number, asks) for piece in _pieces(text, start, end, fact_length)]
    return facts


def ends_step(text: str, prompt: str) -> bool:
    """Whether the start of an answer's step is a whole line or sentence, judged without what comes after it.

    A full stop ends none where the `prompt` goes on from it without a space, as in `3.5` or `example.org`.
    """
    if not _WORD_CHARACTER.search(text):
        return False
    if "\n" in text.lstrip():
        return True
    last = max((stop for stop in _STOP.finditer(text)), key=lambda stop: stop.start(), default=None)
    if last is None or text[last.end() :].strip() or _ABBREVIATION.match(text, last.start()):
        return False
    is_marker = regex.fullmatch(rf"\s*{_MARKER}", f"{text} ")
    return not (is_marker or regex.search(rf"(?<!\w){regex.escape(text.split()[-1])}\w", prompt))


def _unwrapped(paragraph: str) -> str:
    """If it is prose that was wrapped, with spaces for the line breaks within its sentences.

    One line that ends in mid-sentence may just lack its full stop, unless the next starts in lower case.
    """
    following = _CUT_SENTENCE.findall(paragraph, overlapped=True)
    is_wrapped = len(following) > 1 or any(map(str.islower, following))
    return _OPEN_END.sub(lambda end: " " * len(end[0]), paragraph) if is_wrapped else paragraph


def _is_list(line: str) -> bool:
    """As in `a b , b c , a or c ? b`: it has commas, and no mark ends a sentence before its last word."""
    stops = (stop for stop in _STOP.finditer(line.rstrip()[:-1]) if not line[: stop.start()].endswith(" "))
    return bool(_COMMA.search(line)) and next(stops, None) is None and " . " not in line


def _split(pattern: regex.Pattern[str], text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    for mark in pattern.finditer(text, start, end):
        yield start, mark.start()
        start = mark.end()
    yield start, end


def _sentences(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    for stop in _STOP.finditer(text, start, end):
        if not _ABBREVIATION.match(text, stop.start(), end):
            yield start, stop.end()
            start = stop.end()
    yield start, end


def _pieces(text: str, start: int, end: int, most: int) -> Iterator[tuple[int, int, list[str], list[int]]]:
    """The span and the words of a sentence. A long one is cut at its commas, and then wherever it must be."""
    if statements := _statements(text, start, end):
        for span in statements:
            yield from _pieces(text, *span, most)
        return
    words, starts = _words(text, start, end)
    if len(words) <= most:
        if words:
            yield end - len(text[start:end].lstrip()), start + len(text[start:end].rstrip()), words, starts
    elif _COMMA.search(text, start, end):
        for span in _split(_COMMA, text, start, end):
            yield from _pieces(text, *span, most)
    else:
        for first in range(0, len(words), most):
            some, places = words[first : first + most], starts[first : first + most]
            yield places[0], places[-1] + len(some[-1]), some, places


def _statements(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """Their spans, if the sentence lists three or more, as in `Al is in Rome, Bo is in Oslo and Cy has left`."""
    *spans, last = _split(_COMMA, text, start, end)
    if not spans or len(joined := list(_split(_AND, text, *last))) != 2 or _CONDITION.search(text, start, end):
        return []
    spans += [span for span in joined if text[slice(*span)].strip()]
    # The first may be a mere opening, such as `As we know`.
    count = len(spans) - (_STATEMENT.search(text, *spans[0]) is None)
    return spans if count > 2 and all(_STATEMENT.match(text, *span) for span in spans[1:]) else []


def _words(text: str, start: int, end: int) -> tuple[list[str], list[int]]:
    words, starts = list[str](), list[int]()
    for chunk in text[start:end].split():
        start = text.index(chunk, start)
        if words and text[starts[-1] + len(words[-1])] == ".":
            # It ended no sentence, so it belongs to an abbreviation.
            words[-1] += "."
        for offset, word in _words_of_chunk(chunk):
            words.append(word)
            starts.append(start + offset)
        start += len(chunk)
    return words, starts


@lru_cache(maxsize=2**16)
def _words_of_chunk(chunk: str) -> tuple[tuple[int, str], ...]:
    """Of a text with no space, each with its offset."""
    words = []
    for found in _WORD.finditer(chunk):
        if owned := _POSSESSIVE.fullmatch(found[0]):
            words += [(found.start() + owned.start(part), owned[part]) for part in (1, 2)]
        elif not _NO_WORD.fullmatch(found[0]):
            words.append((found.start(), found[0]))
    return tuple(words)
