"""What a new tokenizer evens out: Unicode forms, line endings and stray spaces."""

import re

from tokenizers import Regex, normalizers

_INDENT = r"(?<=\n) +"
# Each kind of stray space, and what it becomes. Python and the tokenizers library read these patterns alike.
_STRAY_SPACES = {
    r"[\u200b\ufeff]": "",
    r"\t": " ",
    r"[\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]": " ",
    r"(?<! ) +(?=\n)": "",
    _INDENT: "",
    r"(?<=\S ) +": "",
    r"(?<=\S) (?=[.,;:?!](?!\S))": "",
}
_FORMS = [normalizers.NFC(), normalizers.Replace(Regex(r"\r\n?|[\u0085\u2028\u2029]"), "\n")]
_EVEN_FORMS = normalizers.Sequence(_FORMS)


def even_out(text: str) -> str:
    """In one Unicode form, with one kind of line ending, and without the space around it."""
    return _EVEN_FORMS.normalize_str(text).strip()


class Spacing:
    """A kind of space is stray only if no training text has it, since code and grids mean theirs.

    Args:
        spaces_lines: Whether the first word of a line gets a space before it, as the first word of a text does.
    """

    def __init__(self, spaces_lines: bool) -> None:
        self.spaces_lines = spaces_lines
        self._stray = dict(_STRAY_SPACES)
        self.normalizer = self._build()

    def see(self, text: str) -> None:
        # As it would stand after another word: a list of a task's words may hold a lone comma.
        text = f"a {even_out(text)}"
        for pattern in [pattern for pattern in self._stray if re.search(pattern, text)]:
            del self._stray[pattern]
            self.normalizer = self._build()

    def _build(self) -> normalizers.Normalizer:
        """A word carries the space before it. First words get one too, so that they are the same token as elsewhere."""
        steps = [*_FORMS, *(normalizers.Replace(Regex(pattern), space) for pattern, space in self._stray.items())]
        steps += [normalizers.Strip(left=_INDENT in self._stray), normalizers.Replace(Regex(r"\A(\s*\n| )"), "")]
        lines = [normalizers.Replace(Regex(r"\n(?!\n)"), "\n ")] * self.spaces_lines
        return normalizers.Sequence([*steps, *lines, normalizers.Prepend(" ")])
