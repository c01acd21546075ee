"""Secrets in a text that was streamed in pieces, such as a model's reply. No single piece may show one."""

import re
from collections import Counter
from collections.abc import Iterator

from flowtap_store.model.content import Content
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path, leaves
from flowtap_store.model.protocol import JoinedText, Piece
from flowtap_store.secrets.spans import CONTINUED, JSON_ESCAPE, Finder, Span, Unescaped

_JSON_STRING = re.compile(r'"((?:[^"\\\n]|\\.)*+)"(\s*+:)?')

type _Parts = dict[tuple[Path, Path], list[Span]]
"""The parts of secrets in each piece, by the piece's content and path."""


def spans_in_pieces(flow: Flow, find: Finder) -> dict[Content, list[Span] | None]:
    """Return where the bodies and frames hold parts of the secrets that `find` sees in the joined texts.

    A content gets None if it has such parts, but they cannot be located in its bytes.
    """
    parts: _Parts = {}
    for joined in flow.joined.values():
        for piece, part in _split(joined, list(find(joined.text))):
            parts.setdefault((piece.content, piece.path), []).append(part)
    if not parts:
        return {}
    contents = flow.contents
    carried: dict[Content, dict[Path, Content]] = {}
    for key, content in contents.items():
        carrier = content
        if key[0] == "messages" and not flow.frames:  # The message is a part of its side's body.
            carrier = flow.sides[content.side or "response"].content
        if carrier is not content or not content.codec.is_stream or flow.frames:
            carried.setdefault(carrier, {})[key] = content
    with_parts = {key for key, _ in parts}
    return {
        carrier: _locate(carrier, inside, parts)
        for carrier, inside in carried.items()
        if not with_parts.isdisjoint(inside)
    }


def _split(joined: JoinedText, spans: list[Span]) -> Iterator[tuple[Piece, Span]]:
    """Yield each part of each span, with the piece that holds it. The spans are in order."""
    index = 0
    start = 0
    for piece in joined.pieces:
        end = start + len(piece.text)
        while index < len(spans) and spans[index].start < end:
            span = spans[index]
            secret = span.secret if span.start >= start else CONTINUED
            if piece.text:
                yield piece, Span(max(span.start - start, 0), min(span.end, end) - start, secret)
            if span.end > end:
                break
            index += 1
        start = end


def _locate(carrier: Content, inside: dict[Path, Content], parts: _Parts) -> list[Span] | None:
    """Find the pieces in a text of JSON. Equal strings are told apart by counting them."""
    if not carrier.is_text:
        return None
    wanted: dict[tuple[str, int], list[Span]] = {}
    seen: Counter[str] = Counter()
    for key, content in inside.items():
        for path, value in leaves(content.value):
            if isinstance(value, str):
                seen[value] += 1
                if (key, path) in parts:
                    wanted[value, seen[value]] = parts[key, path]
    spans: list[Span] = []
    seen.clear()
    for match in _JSON_STRING.finditer(carrier.text):
        if not match[2]:
            string = Unescaped(match[1], JSON_ESCAPE, offset=match.start(1))
            seen[string.text] += 1
            spans += map(string.in_original, wanted.pop((string.text, seen[string.text]), ()))
    if wanted:
        return None
    return spans
