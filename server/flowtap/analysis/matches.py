"""Where a filter's text occurs in a flow, as field paths and snippets."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from flowtap_store.errors import NotFoundError
from flowtap_store.filter.text_search import TextHit, TextSearch, unescape_unicode
from flowtap_store.model.field_path import format_path, value_at
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import as_text
from flowtap_store.model.text import LABEL
from flowtap_store.secrets.masking import Mask

SHOWN_PER_TERM = 3
COUNTED_PER_TERM = 1000
_CONTEXT = 40
_LONGEST_MATCH = 80


@dataclass(frozen=True)
class Match:
    path: str
    snippet: str


def find_matches(flow: Flow, searches: Sequence[TextSearch], mask: Mask) -> tuple[tuple[Match, ...], int]:
    """Return the first few matches of each search, and how many more fields match."""
    shown = mask.flow()  # Snippets are cut from masked text, so that no cut can expose part of a secret.
    matches: dict[Match, None] = {}
    more = 0
    for search in searches:
        hits = list(islice(search.hits(flow), COUNTED_PER_TERM))
        matches |= dict.fromkeys(_match(hit, search, shown, mask) for hit in hits[:SHOWN_PER_TERM])
        more += len(hits[SHOWN_PER_TERM:])
    return tuple(matches), more


def _match(hit: TextHit, search: TextSearch, shown: Flow, mask: Mask) -> Match:
    path = tuple(mask.text(step) if isinstance(step, str) else step for step in hit.path)
    try:
        text = shown.contents[path].text if hit.in_source else as_text(value_at(shown.view, path))
    except (NotFoundError, KeyError):  # Masking took the field's parent.
        return Match(format_path(path), "[masked]")
    if not search.pattern.locate(text):
        text = unescape_unicode(text)
    label = LABEL.search(text)
    start, end = search.pattern.locate(text) or (label.span() if label else (0, 0))
    start, end = max(0, start - _CONTEXT), min(end, start + _LONGEST_MATCH) + _CONTEXT
    for label in LABEL.finditer(text, max(0, start - 30), end + 30):  # Half a label is of no use.
        if label.start() < end and start < label.end():
            start, end = min(start, label.start()), max(end, label.end())
    before, after = "…" if start > 0 else "", "…" if end < len(text) else ""
    return Match(format_path(path), before + text[start:end] + after)
