"""Where a filter's text occurs in a flow, as field paths and snippets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from flowtap.analysis.read_context import ReadContext
from flowtap_store.codecs.big_json import value_inside
from flowtap_store.errors import NotFoundError
from flowtap_store.filter.masked_flow import MaskedFlow
from flowtap_store.filter.masked_hits import masked_hits
from flowtap_store.filter.text_hits import HitFinder, TextHit
from flowtap_store.filter.text_pattern import unescape_unicode
from flowtap_store.filter.text_search import TextSearch
from flowtap_store.model.field_path import format_path, value_at
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path, as_text
from flowtap_store.model.partial_view import partial_view
from flowtap_store.model.text import LABEL

_SHOWN_PER_SEARCH = 3
_COUNTED_PER_SEARCH = 1000
_CHARACTERS_AROUND = 40
_LARGEST_SHIFT = 24
_REST_OF_NAME = re.compile(r"""[\w.-]{0,40}\\?["']?\s?[:=]""")
_LONGEST_MATCH = 80
_LONGEST_LABEL = 30


@dataclass(frozen=True)
class FieldMatch:
    path: str
    snippet: str


def find_matches(
    context: ReadContext, flow: Flow, searches: Sequence[TextSearch]
) -> tuple[tuple[FieldMatch, ...], int]:
    """Return the first few matches of each search in a raw flow, and how many more fields match."""
    masked = None
    if searches and context.masked:
        masked = MaskedFlow(context.store.vault, flow)
    matches = []
    more = 0
    for search in searches:
        found = masked_hits(search, flow, masked) if masked else HitFinder(search).hits(flow)
        hits = list(islice(found, _COUNTED_PER_SEARCH))
        for hit in hits[:_SHOWN_PER_SEARCH]:
            text = hit.text
            if text is None:
                text = _text_at(masked.flow if masked else flow, hit)
            matches.append(_field_match(hit, text, search))
        more += len(hits[_SHOWN_PER_SEARCH:])
    return tuple(dict.fromkeys(matches)), more


def _text_at(flow: Flow, hit: TextHit) -> str:
    if hit.in_source:
        return flow.contents[hit.path].text
    try:
        return as_text(_value_at(flow, hit.path))
    except NotFoundError:  # The protocol shows the body in another shape.
        return ""


def _field_match(hit: TextHit, text: str, search: TextSearch) -> FieldMatch:
    """Cut a snippet from a hit's text. That is masked already, so no cut can expose part of a secret."""
    if not search.pattern.locate(text):
        text = unescape_unicode(text)
    start, end = search.pattern.locate(text) or _first_label_span(text)
    return FieldMatch(format_path(hit.path), _snippet_with_value(text, start, end))


def _snippet_with_value(text: str, start: int, end: int) -> str:
    """If a match is in a name, give its value some of the room before it."""
    if not _REST_OF_NAME.match(text, max(start, end - 1)):
        return snippet(text, start, end)
    lacking = len(text) - end - _CHARACTERS_AROUND
    return snippet(text, start, end, shift=max(0, min(lacking, _LARGEST_SHIFT)))


def _value_at(flow: Flow, path: Path) -> Any:
    """Return a field's value, without decoding more of the flow than holds it."""
    match path:
        case (str(name), "body", *steps) if name in flow.sides and flow.protocol.reply(flow) is None:
            return value_inside(flow.sides[name].content, tuple(steps))
        case ("messages", int(index), "data", *steps) if index < len(flow.messages):
            return value_inside(flow.messages[index].content, tuple(steps))
    return value_at(partial_view(flow, [path]), path)


def _first_label_span(text: str) -> tuple[int, int]:
    """Return where the first label is. A match that is missing from masked text is a secret, named whole."""
    label = LABEL.search(text)
    if label is None:
        return 0, 0
    return label.span()


def snippet(text: str, match_start: int, match_end: int, around: int = _CHARACTERS_AROUND, shift: int = 0) -> str:
    """Return the match with some text around it, `shift` characters further on. A label at either end is kept whole."""
    start = max(0, match_start - around + shift)
    end = min(match_end, match_start + _LONGEST_MATCH) + around + shift
    for label in LABEL.finditer(text, max(0, start - _LONGEST_LABEL), end + _LONGEST_LABEL):
        if label.start() < end and start < label.end():
            start = min(start, label.start())
            end = max(end, label.end())
    shown = text[start:end]
    if start > 0:
        shown = "…" + shown
    if end < len(text):
        shown += "…"
    return shown
