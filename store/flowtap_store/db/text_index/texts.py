"""What the index holds of a flow."""

import re
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from flowtap_store.filter import attributes
from flowtap_store.filter.filter import TermValue
from flowtap_store.filter.readable import Ranges
from flowtap_store.filter.text_pattern import TextPattern
from flowtap_store.filter.text_search import EVERY_PART, TextSearch
from flowtap_store.model.content import Content
from flowtap_store.model.flow import Flow
from flowtap_store.model.text import utf8

PRINTABLE_RUN = re.compile(rb"[ -~]{5,}")
HEAD_PARTS = ("request.header", "response.header", "remarks")


class TextKind(IntEnum):
    """A kind of text. Each has blocks of its own, so that a search of headers reads no bodies."""

    URL = 0
    HEAD = 1
    CONTENT = 2
    BINARY = 3
    """Only the printable runs of a body such as an image. The rest would double its size, and set every bit."""


class TextPlace(NamedTuple):
    """Where a flow has a text."""

    part: str = ""
    """The part of which every search reads this very text. A match in a text without one proves nothing."""
    readable: Ranges = ()
    """The ranges of the text that the flow's own secrets leave readable, as far as that is known."""


_ANY_TEXT = TextPattern((TermValue("", is_regex=True),))
"""A search for it reads a flow in every way that any search does."""
_IN_PART = {part: TextSearch(_ANY_TEXT, (part,)) for part in EVERY_PART}
_ANYWHERE = TextSearch(_ANY_TEXT, EVERY_PART)


def indexed_texts(flow: Flow, readable: Mapping[str, Ranges]) -> Iterator[tuple[TextKind, bytes, TextPlace]]:
    """Yield the texts to index. `readable` has the ranges of the flow's parts."""

    def place_in(part: str) -> TextPlace:
        return TextPlace(part, readable.get(part, ()))

    [searched_url] = _IN_PART["url"].texts(flow)
    yield TextKind.URL, searched_url, place_in("url")
    folded_url = utf8(attributes.URL.read(flow))
    if folded_url not in searched_url.lower():
        yield TextKind.URL, folded_url, TextPlace()
    for part in HEAD_PARTS:
        for text in _IN_PART[part].texts(flow):
            yield TextKind.HEAD, text, place_in(part)
    for message in flow.messages:
        yield TextKind.CONTENT, utf8(message.event or ""), TextPlace()
    bodies = {side.content: place_in(f"{name}.body") for name, side in flow.sides.items()}
    for content in _ANYWHERE.contents(flow):
        yield from _content_texts(content, bodies.get(content, TextPlace()))


def _content_texts(content: Content, place: TextPlace) -> Iterator[tuple[TextKind, bytes, TextPlace]]:
    """Yield the ways of reading a body. Only the first is at its `place`: some searches skip the others."""
    for text in _ANYWHERE.content_texts(content):
        if content.is_opaque:
            yield TextKind.BINARY, b"\n".join(PRINTABLE_RUN.findall(text)), TextPlace()
        else:
            yield TextKind.CONTENT, text, place
        place = TextPlace()


def incomplete_parts(flow: Flow) -> list[str]:
    """Return the parts of a flow in which a search may miss what was sent."""
    if not _ANYWHERE.may_have_missed(flow):
        return []
    return [part for part, search in _IN_PART.items() if search.may_have_missed(flow)]
