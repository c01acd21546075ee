"""Every place in one flow that carries a value, however it is encoded there."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote_plus, unquote

from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.content import Content
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path, as_text, walk
from flowtap_store.model.text import to_bytes, to_text
from flowtap_store.secrets.discovery import scannable_text
from flowtap_store.secrets.spans import Span, find_spans
from flowtap_store.secrets.values import MIN_LENGTH, base64_spellings

_ESCAPES = {"%": "URL-encoded", "\\": "JSON-escaped", "&": "HTML-escaped", "+": "URL-encoded"}
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9]+")
_BASE64, PARTIAL = "base64", "partial"


class Hit(NamedTuple):
    time: float
    path: Path
    sent: bool
    encoding: str | None
    is_whole: bool


class Needle:
    """A value in all its spellings."""

    def __init__(self, value: str) -> None:
        self.value = value
        # A plus and a space stand for each other in forms, and the value may have been copied from a URL.
        self._plain = list(dict.fromkeys([value, unquote(value), value.replace(" ", "+"), value.replace("+", " ")]))
        # What goes into base64 is often a form or JSON, which escaped the value first.
        wrapped = {value, quote_plus(to_bytes(value)), json.dumps(value)[1:-1]}
        self._base64 = sorted({one for text in wrapped for one in base64_spellings(text) if len(one) >= MIN_LENGTH})
        spellings = (*self._plain, *self._base64)
        self._anchors = {max(_NEVER_ESCAPED.findall(spelling), key=len, default="") for spelling in spellings}

    def may_be_in(self, text: str) -> bool:
        """Quick, and never wrongly false."""
        return any(anchor in text for anchor in self._anchors)

    def spans(self, text: str) -> list[Span]:
        return find_spans(text, self._find, ascii_only=self.value.isascii()) if self.may_be_in(text) else []

    def _find(self, text: str) -> Iterator[Span]:
        for spelling in (*self._plain, *self._base64):
            for match in re.finditer(re.escape(spelling), text):
                start, end = match.span()
                edges = (text[max(0, start - 1) : start + 1], text[end - 1 : end + 1])
                is_partial = any(len(edge) == 2 and edge.isascii() and edge.isalnum() for edge in edges)
                # After an escape such as %20, it is whole one layer down.
                is_partial &= not re.search(r"(%..|\\u....|\\[nrt])\Z", text[max(0, start - 6) : start])
                if spelling in self._base64:
                    yield Span(start, end, _BASE64)
                else:
                    yield Span(start, end, PARTIAL if is_partial else "")

    def find(self, text: str) -> tuple[str | None, bool] | None:
        """How it is encoded in `text`, and whether it stands there whole."""
        if not (spans := self.spans(text)):
            return None
        start, end, how = min(spans, key=lambda span: span.secret)
        if how == _BASE64:
            return how, True
        escapes = (name for mark, name in _ESCAPES.items() if text.count(mark, start, end) > self.value.count(mark))
        return next(escapes, None), how != PARTIAL


def find_hits(flow: Flow, needle: Needle) -> Iterator[Hit]:
    """Each place once, under its most specific name: a cookie is not also a header, nor an event a body."""
    time = flow.started
    if needle.may_be_in(flow.url):
        parts = {"path": flow.request.path, "query": flow.view["request"]["query"]}
        found = list(_within(parts, ("request",), needle, flow.url))
        found = found or list(_within(flow.url, ("request", "url"), needle))
        yield from (Hit(time, path, True, *how) for path, how in found)
    has_messages = not flow.frames and bool(flow.messages)
    for name, side in flow.sides.items():
        found = []
        if needle.may_be_in("\n".join(value for _, value in side.headers + side.trailers)):
            view = flow.view[name]
            found = list(_within(view["cookies"], (name, "cookies"), needle))
            covered = ("cookie", "set-cookie", ":path") if found else (":path",)
            for block in ("headers", "trailers"):
                headers = {header: value for header, value in view[block].items() if header not in covered}
                found += _within(headers, (name, block), needle)
        if not (has_messages and side.content.codec.is_stream):
            found += _in_content(side.content, (name, "body"), needle)
        yield from (Hit(time, path, name == "request", *how) for path, how in found)
    for index, message in enumerate(flow.messages):
        stop_if_cancelled()
        found = _in_content(message.content, ("messages", index, "data"), needle)
        found += _within(message.event_id, ("messages", index, "id"), needle) if message.event_id else ()
        yield from (Hit(message.time or time, path, message.sender == "client", *how) for path, how in found)


type _Found = tuple[Path, tuple[str | None, bool]]


def _in_content(content: Content, root: Path, needle: Needle) -> list[_Found]:
    if content.media_type.startswith(("image/", "audio/", "video/", "font/")) and content.is_opaque:
        return []
    source = scannable_text(content) or to_text(content.data)
    if not needle.may_be_in(source):
        return []
    return list(_within(content.value, root, needle, source)) or list(_within(source, root, needle))


def _within(value: Any, root: Path, needle: Needle, source: str = "") -> Iterator[_Found]:
    """`source` is the text that `value` was decoded from, which shows how the value was sent."""
    as_sent = needle.find(source) if source and needle.value not in source else None
    found_key: Path | None = None
    for path, item in walk(value, root):
        if found_key and path[: len(found_key)] == found_key:
            continue
        if len(path) > len(root) and path[-1] == needle.value:
            found_key, item = path, needle.value
        elif isinstance(item, dict | list):
            continue
        how = needle.find(as_text(item))
        if how:
            yield path, (how[0] or (as_sent[0] if as_sent and as_sent[0] != _BASE64 else None), how[1])
