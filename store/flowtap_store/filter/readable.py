"""Proving that masking leaves a place in a text readable, so that a match there needs no masked flow.

A place is readable if no secret of its own flow covers it, and none of the store's. The first never changes, so the
text index keeps it. The store learns more secrets all the time, so those are looked for when a search asks.
"""

import re
from functools import cached_property

from flowtap_store.filter.masked_flow import LABEL_IN_ANY_ESCAPING
from flowtap_store.filter.text_search import sent_texts
from flowtap_store.model.flow import Flow
from flowtap_store.model.text import to_text
from flowtap_store.secrets.known_values import MIN_LENGTH, KnownValues
from flowtap_store.secrets.masking import Mask
from flowtap_store.secrets.spans import Span, find_under_escapes
from flowtap_store.secrets.vault import Vault
from flowtap_store.secrets.wrapped_lines import may_be_wrapped_at

_LABEL = re.compile(LABEL_IN_ANY_ESCAPING.pattern.encode())
_MOST_LABELS = 1000
_LONGEST_REMEMBERED = 200
_MOST_REMEMBERED = 10_000

type Ranges = tuple[int, ...]
"""The start and the end of each range, in order."""


def readable_parts(flow: Flow, vault: Vault) -> dict[str, Ranges]:
    """Return, by part, the ranges of a flow's `sent_texts` that stay readable under masking."""
    if flow.joined:  # A secret may be split over its pieces, where no search of the text finds it.
        return {}
    masked = sent_texts(Mask(vault, flow).flow())
    return {part: _unchanged_ranges(text, masked[part]) for part, text in sent_texts(flow).items() if part in masked}


def _unchanged_ranges(raw: bytes, masked: bytes) -> Ranges:
    """Find the pieces between the labels in the raw text. One that fits in more than one place is left out."""
    pieces = _LABEL.split(masked, _MOST_LABELS)[::2]  # Between them are the labels' digits.
    last = len(pieces) - 1
    if last == 0 and raw == masked:
        return 0, len(raw)
    if last in (0, _MOST_LABELS):
        return ()
    # Masking puts quotes around the label of a number.
    pieces = [pieces[0].removesuffix(b'"'), *map(_without_quotes, pieces[1:-1]), pieces[-1].removeprefix(b'"')]
    earliest = _earliest_starts(raw, pieces)
    from_the_end = _earliest_starts(raw[::-1], [piece[::-1] for piece in reversed(pieces)])
    edges: list[int] = []
    for index, (piece, start, after) in enumerate(zip(pieces, earliest, reversed(from_the_end), strict=False)):
        if start + len(piece) + after == len(raw) and len(piece) > 2:
            # A regex may look at the character beside its match, which must not be a label's.
            edges += [start + (index > 0), start + len(piece) - (index < last)]
    return tuple(edges)


def _without_quotes(piece: bytes) -> bytes:
    return piece.removeprefix(b'"').removesuffix(b'"')


def _earliest_starts(text: bytes, pieces: list[bytes]) -> list[int]:
    """Return the first place at which each piece follows those before it. It is empty if they do not all fit."""
    if not text.startswith(pieces[0]):
        return []
    starts = []
    position = 0
    for piece in pieces:
        start = text.find(piece, position)
        if start < 0:
            return []
        starts.append(start)
        position = start + len(piece)
    return starts


class StoreSecrets:
    """Looks for the secrets that are masked in every flow, for one search of flows that are stored already."""

    def __init__(self, vault: Vault) -> None:
        self._shared = vault
        self._remembered: dict[bytes, list[Span]] = {}

    @cached_property
    def _vault(self) -> Vault:
        self._shared.catch_up(lazily=True)
        return self._shared

    def may_cover(self, text: bytes, start: int, end: int) -> bool:
        """Whether one of them may overlap or touch a range of a text.

        Few secrets have a quote or a line break. The others are looked for only up to the nearest of those.
        """
        vault = self._vault
        first, last = 0, len(text)
        if not vault.is_behind:
            if vault.with_quotes_or_lines and self._find(text, vault.with_quotes_or_lines):
                return True
            first, last = _up_to_quotes_or_lines(text, start, end)
        around = text[first:last]
        spans = self._spans_in(around)
        if not around.isascii():  # The spans count characters, not bytes.
            return bool(spans)
        # The label of a secret in a JSON number replaces all of the number.
        gaps = (around[end - first : span.start] + around[span.end : start - first] for span in spans)
        return any(not gap.strip(b"0123456789.eE+-") for gap in gaps)

    def _spans_in(self, data: bytes) -> list[Span]:
        if len(data) < MIN_LENGTH:
            return []
        spans = self._remembered.get(data)
        if spans is None:
            spans = self._find(data, self._vault.widespread, self._vault.from_mcp)
            if len(data) <= _LONGEST_REMEMBERED and len(self._remembered) < _MOST_REMEMBERED:
                self._remembered[data] = spans
        return spans

    def _find(self, data: bytes, *known: KnownValues) -> list[Span]:
        text = to_text(data)
        ascii_only = self._vault.widespread.are_ascii and self._vault.from_mcp.are_ascii
        self._vault.look_up_secrets_in(text, ascii_only=ascii_only)
        return list(find_under_escapes(text, [values.find for values in known if values], ascii_only=ascii_only))


def _up_to_quotes_or_lines(text: bytes, start: int, end: int) -> tuple[int, int]:
    """Widen a range of a text on each side, to just before a quote or a line break that is not within base64."""
    first = text.rfind(b'"', 0, start) + 1
    last = text.find(b'"', end)
    if last < 0:
        last = len(text)
    before = text.rfind(b"\n", first, start)
    while before >= 0 and may_be_wrapped_at(text, before):
        before = text.rfind(b"\n", first, before)
    after = text.find(b"\n", end, last)
    while after >= 0 and may_be_wrapped_at(text, after):
        after = text.find(b"\n", after + 1, last)
    if after >= 0:
        last = after
    return max(first, before + 1), last
