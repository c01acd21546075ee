"""Spans: the pieces of a text that hold a secret, found under any layer of escapes."""

import html
import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from flowtap_store.model.text import LABEL, to_text

_MAX_ESCAPE_LAYERS = 3
_ASCII_ESCAPE = re.compile(
    r'%[0-7][0-9a-fA-F]|\\u00[0-7][0-9a-fA-F]|\\["\\/nrtbf]|&(?:amp|quot|lt|gt|apos|#[0-9]{1,6}|#[xX][0-9a-fA-F]{1,5});'
)
ANY_ESCAPE = re.compile(
    _ASCII_ESCAPE.pattern + r"|%(?ai:[c-f][0-9a-f](?:%[89ab][0-9a-f]){1,3}|[0-9a-f]{2})"
    r"|\\u(?ai:d[89ab][0-9a-f]{2})\\u(?ai:d[c-f][0-9a-f]{2})|\\u[0-9a-fA-F]{4}"
)
JSON_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\[\"\\/nrtbf]")
_COMMON_ESCAPES = {'\\"': '"', "\\n": "\n", "\\/": "/", "\\\\": "\\", "&amp;": "&", "&quot;": '"'}

SPARED = "<secret:000000000000>"
"""The `secret` of a span that must stay as it is. Like any label, it hides the spans inside it."""
CONTINUED = "\0continued"
"""The `secret` of a span that holds a later piece of a secret. The first piece gets the label, and this one nothing."""


class Span(NamedTuple):
    """Where a secret is in a text."""

    start: int
    end: int
    secret: str
    """What the text between stands for, with its escapes undone."""


type Finder = Callable[[str], Iterable[Span]]


def find_spans(text: str, *finders: Finder, placed: Iterable[Span] = (), ascii_only: bool = False) -> list[Span]:
    """Run finders under every layer of escapes, and add the `placed` spans. Return them in order, without overlaps."""
    found = list(placed)
    if finders:
        found += find_under_escapes(text, finders, ascii_only=ascii_only)
    if not found:
        return found
    # A label hides the spans inside it, and is then left out. So masking twice changes nothing.
    found += [Span(*label.span(), label[0]) for label in LABEL.finditer(text)]
    spans = []
    covered_until = 0
    for span in sorted(found, key=lambda span: (span.start, -span.end)):
        start = max(covered_until, span.start)
        if span.end > start:
            if not LABEL.fullmatch(span.secret):
                spans.append(Span(start, span.end, span.secret))
            covered_until = span.end
    return spans


def may_have_escapes(text: str) -> bool:
    return "%" in text or "\\" in text or "&" in text


def unescape(escape: str) -> str:
    """Undo one escape of a URL, of HTML or of JSON."""
    if escape in _COMMON_ESCAPES:
        return _COMMON_ESCAPES[escape]
    if escape[0] == "%":
        return to_text(bytes.fromhex(escape.replace("%", "")))
    if escape[0] == "&":
        return html.unescape(escape)
    return str(json.loads(f'"{escape}"'))


class Unescaped:
    """A text with one layer of escapes undone. `offset` is where the text starts within a larger one."""

    def __init__(self, text: str, escapes: re.Pattern[str], offset: int = 0) -> None:
        # After each escape: the position in the unescaped text, and what to add to it to get the original one.
        self._positions = [0]
        self._shifts = [offset]
        self._offset = offset
        self.text = text
        if may_have_escapes(text):
            self.text = escapes.sub(self._replace, text)
        self.has_changed = len(self._positions) > 1

    def _replace(self, escape: re.Match[str]) -> str:
        plain = unescape(escape[0])
        self._shifts.append(self._shifts[-1] + len(escape[0]) - len(plain))
        self._positions.append(self._offset + escape.end() - self._shifts[-1])
        return plain

    def in_original(self, span: Span) -> Span:
        """Return where a span of the unescaped text is in the original."""
        start, end = (place + self._shifts[bisect_right(self._positions, place) - 1] for place in span[:2])
        return Span(start, end, span.secret)


def escape_layers(text: str, *, ascii_only: bool) -> Iterator[str]:
    """Yield the texts that `find_under_escapes` searches."""
    yield text
    for _ in range(_MAX_ESCAPE_LAYERS):
        plain = Unescaped(text, _ASCII_ESCAPE if ascii_only else ANY_ESCAPE)
        if not plain.has_changed:
            return
        text = plain.text
        yield text


def find_under_escapes(
    text: str, finders: Sequence[Finder], *, ascii_only: bool, layers: int = _MAX_ESCAPE_LAYERS
) -> Iterator[Span]:
    """Run finders on a text, and under each layer of its escapes.

    Text in other scripts is nearly all escapes, which `ascii_only` leaves alone to save time.
    """
    for finder in finders:
        yield from finder(text)
    if layers and may_have_escapes(text):
        plain = Unescaped(text, _ASCII_ESCAPE if ascii_only else ANY_ESCAPE)
        if plain.has_changed:
            found = find_under_escapes(plain.text, finders, ascii_only=ascii_only, layers=layers - 1)
            yield from map(plain.in_original, found)
