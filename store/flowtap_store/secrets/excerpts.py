"""Judging a few places of a big JSON body, with the result that judging all of it would have there.

A field is judged by the names on its path, and by the single values beside it and beside its parent. An excerpt keeps
all of those, and leaves out the other objects and lists.
"""

from collections.abc import Sequence
from typing import NamedTuple

from flowtap_store.codecs.big_json import BigJson, ByteRange
from flowtap_store.model.text import to_text
from flowtap_store.secrets.fields import JSON_START
from flowtap_store.secrets.finding import find_secrets, telling_names
from flowtap_store.secrets.judging import Context
from flowtap_store.secrets.known_values import MIN_LENGTH
from flowtap_store.secrets.recurrence import TooManyPlacesError
from flowtap_store.secrets.spans import JSON_ESCAPE, Span, unescape

_A_TELLING_NAME = '\n["password"]'
_HEAD_BYTES = 200
_MARGIN = MIN_LENGTH - 1
_LONGEST_ESCAPE = 12


class JudgedExcerpt(NamedTuple):
    text: str
    spans: list[Span]
    """Its secrets. Only those at the wanted places are sure to be the body's."""
    kept: list[ByteRange]

    def position_of(self, document: BigJson, place: int) -> int:
        """Return where in the text a byte of the document is."""
        before = [document.data[start : min(end, place)] for start, end in self.kept if start < place]
        return len(to_text(b"".join(before)))


def judge_excerpt(document: BigJson, wanted: Sequence[ByteRange], context: Context) -> JudgedExcerpt:
    """Find the secrets at some places of a document.

    Raises:
        TooManyPlacesError: They depend on the rest of it.
    """
    kept = document.cut_down(wanted)
    text = to_text(b"".join([document.data[start:end] for start, end in kept]))
    head = to_text(document.data[: document.whole.start + _HEAD_BYTES])
    start = len(to_text(document.data[: document.whole.start]))
    for json in (head, text):
        opening = JSON_START.search(json)
        if not opening or opening.start() != start:  # A list that starts with a number is read as prose.
            raise TooManyPlacesError
    spans = find_secrets(text, context)
    # Fields are judged only in a text that has a telling name somewhere.
    if not telling_names(text) and set(find_secrets(text + _A_TELLING_NAME, context)) != set(spans):
        raise TooManyPlacesError
    return JudgedExcerpt(text, spans, kept)


def text_around(document: BigJson, member: ByteRange) -> str:
    """Return a member's JSON with enough on each side to hold a piece of any secret that overlaps it.

    Such a secret is within the member's quotes, or has a quote in it.
    """
    data = document.data
    start = max(0, data.rfind(b'"', 0, member.start + 1))
    end = data.find(b'"', member.end - 1) + 1 or len(data)
    before = _readable(data[max(0, start - _MARGIN * _LONGEST_ESCAPE) : start])
    after = _readable(data[end : end + _MARGIN * _LONGEST_ESCAPE])
    return before[-_MARGIN:] + _readable(data[start:end]) + after[:_MARGIN]


def _readable(data: bytes) -> str:
    """Undo the escapes of characters beyond ASCII. As they are written, each would be a piece to search for."""

    def undo(escape: str) -> str:
        plain = unescape(escape)
        return escape if any(map(str.isascii, plain)) else plain

    return JSON_ESCAPE.sub(lambda escape: undo(escape[0]), to_text(data))
