"""Where a filter's text occurs in a flow, as field paths and snippets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from flowtap.analysis.evidence.quoting import MASKED, mask_names
from flowtap_store.codecs.big_json import value_inside
from flowtap_store.errors import NotFoundError
from flowtap_store.filter.text_search import TextHit, TextSearch, unescape_unicode
from flowtap_store.model.field_path import format_path, value_at
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path, as_text
from flowtap_store.model.partial_view import partial_view
from flowtap_store.model.text import LABEL
from flowtap_store.secrets.masking import Mask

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


def find_matches(flow: Flow, searches: Sequence[TextSearch], mask: Mask) -> tuple[tuple[FieldMatch, ...], int]:
    """Return the first few matches of each search, and how many more fields match."""
    if not searches:
        return (), 0
    matches = []
    more = 0
    for search in searches:
        hits = list(islice(search.hits(flow), _COUNTED_PER_SEARCH))
        matches += [_field_match(hit, search, mask) for hit in hits[:_SHOWN_PER_SEARCH]]
        more += len(hits[_SHOWN_PER_SEARCH:])
    return tuple(dict.fromkeys(matches)), more


def _field_match(hit: TextHit, search: TextSearch, mask: Mask) -> FieldMatch:
    """Cut the snippet from masked text, so that no cut can expose part of a secret."""
    member = mask.member_of_big_json(hit.path)  # First, since its search of the body does for the names too.
    path = mask_names(hit.path, mask.text)
    try:
        if member:
            text = as_text(member.value)
        elif hit.in_source:
            text = mask.flow().contents[path].text
        elif hit.text is not None and mask.leaves_unchanged(hit.path):
            text = hit.text
        else:
            text = as_text(_value_at(mask.flow(), path))
    except (NotFoundError, KeyError):  # The field's parent was masked as a whole.
        return FieldMatch(format_path(path), MASKED)
    if not search.pattern.locate(text):
        text = unescape_unicode(text)
    start, end = search.pattern.locate(text) or _first_label_span(text)
    return FieldMatch(format_path(path), _snippet_with_value(text, start, end))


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
    """Return where the first label is. A match that is missing from masked text was inside a secret."""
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
