"""Base64 that is wrapped into lines, as e-mail, PEM, Android and the `base64` command write it."""

import re
from bisect import bisect_right

from flowtap_store.secrets.spans import Span

_SHORTEST_LINE = 60
_BREAK = re.compile(rf"\n(?<=[\w+/-]{{{_SHORTEST_LINE - 1}}}[\w+/\r-]\n)[ \t]*+", re.ASCII)
"""It starts with the line break, which Python finds far sooner than a long run of letters."""
_FULL_LINE = re.compile(rb'[^ "\n]{%d}' % _SHORTEST_LINE)


class Unwrapped:
    """A text without the line breaks that may be within base64."""

    def __init__(self, text: str) -> None:
        # For each line: where it starts in the unwrapped text, and how much was removed before it.
        self._starts = [0]
        self._removed = [0]
        lines = []
        position = 0
        for line_break in _BREAK.finditer(text):
            line = text[position : line_break.start()].removesuffix("\r")
            lines.append(line)
            position = line_break.end()
            self._starts.append(self._starts[-1] + len(line))
            self._removed.append(position - self._starts[-1])
        self.text = "".join([*lines, text[position:]])

    def across_lines(self, spans: list[Span]) -> list[Span]:
        """Return those spans of the unwrapped text that cross a line break, as spans of the original."""
        crossing = []
        for start, end, secret in spans:
            first_line = bisect_right(self._starts, start) - 1
            last_line = bisect_right(self._starts, end - 1) - 1
            if first_line != last_line:
                crossing.append(Span(start + self._removed[first_line], end + self._removed[last_line], secret))
        return crossing


def is_wrapped(text: str) -> bool:
    """Whether a text has a line break that may be within base64."""
    return "\n" in text and _BREAK.search(text) is not None


def may_be_wrapped_at(data: bytes, line_break: int) -> bool:
    """Whether a line break may be within base64, even if the line before it has escapes."""
    return _FULL_LINE.fullmatch(data, max(0, line_break - _SHORTEST_LINE), line_break) is not None
