"""Spans: the pieces of a text that hold a secret, found under any layer of escapes."""

import html
import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from flowtap_store.model.text import LABEL

_MAX_ESCAPE_LAYERS = 3
_ASCII_ESCAPE = re.compile(
    r'%[0-7][0-9a-fA-F]|\\u00[0-7][0-9a-fA-F]|\\["\\/nrtbf]|&(?:amp|quot|lt|gt|apos|#[0-9]{1,6}|#[xX][0-9a-fA-F]{1,5});'
)
_ANY_ESCAPE = re.compile(
    _ASCII_ESCAPE.pattern + r"|(?ai:%[c-f][0-9a-f](?:%[89ab][0-9a-f]){1,3}|%[0-9a-f]{2})"
    r"|\\u(?ai:d[89ab][0-9a-f]{2})\\u(?ai:d[c-f][0-9a-f]{2})|\\u[0-9a-fA-F]{4}"
)


class Span(NamedTuple):
    """Where a secret is in a text."""

    start: int
    end: int
    secret: str
    """What the text between stands for, with its escapes undone."""


type Finder = Callable[[str], Iterable[Span]]


def find_spans(text: str, *finders: Finder, placed: Iterable[Span] = (), ascii_only: bool = False) -> list[Span]:
    """Run finders under every layer of escapes. The result is in order, and never overlaps.

    Text in other scripts is nearly all escapes, which `ascii_only` leaves alone to save time.
    """
    escapes = _ASCII_ESCAPE if ascii_only else _ANY_ESCAPE
    found = [*placed, *_find_under_escapes(text, finders, escapes, _MAX_ESCAPE_LAYERS)]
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


def unescape(escape: str) -> str:
    """Undo one escape of a URL, of HTML or of JSON."""
    if escape[0] == "%":
        return unquote(escape, errors="surrogateescape")
    if escape[0] == "&":
        return html.unescape(escape)
    return str(json.loads(f'"{escape}"'))


def _find_under_escapes(
    text: str, finders: tuple[Finder, ...], escapes: re.Pattern[str], layers: int
) -> Iterator[Span]:
    for finder in finders:
        yield from finder(text)
    may_have_escapes = "%" in text or "\\" in text or "&" in text
    if not layers or not may_have_escapes:
        return
    # After each escape: the position in the unescaped text, and how many characters were removed so far.
    positions = [0]
    removed = [0]

    def replace(match: re.Match[str]) -> str:
        plain = unescape(match[0])
        removed.append(removed[-1] + len(match[0]) - len(plain))
        positions.append(match.end() - removed[-1])
        return plain

    def original_position(position: int) -> int:
        return position + removed[bisect_right(positions, position) - 1]

    unescaped = escapes.sub(replace, text)
    if len(positions) > 1:
        for span in _find_under_escapes(unescaped, finders, escapes, layers - 1):
            yield Span(original_position(span.start), original_position(span.end), span.secret)
