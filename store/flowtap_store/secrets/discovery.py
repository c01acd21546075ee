"""Which secrets a flow holds."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache

import re2

from flowtap_store.bodies.content import PACKED_KINDS, TEXT_KINDS, Content, Kind
from flowtap_store.flow import Flow, Source
from flowtap_store.parts import to_text
from flowtap_store.secrets.named import by_name
from flowtap_store.secrets.names import HINT
from flowtap_store.secrets.places import basic_password, in_form, in_header, in_url
from flowtap_store.secrets.shapes import SHAPE_HINT, by_shape
from flowtap_store.secrets.spans import Span, find_spans

_ANY_HINT = re2.compile(b"(?i:%s)|%s|@" % (HINT.pattern, SHAPE_HINT.pattern.encode()))


def _may_hold_secrets(text: str) -> bool:
    """Rules out `by_name` and `by_shape` in a tenth of their time."""
    return bool(text) and _ANY_HINT.search(text.encode("ascii", "replace")) is not None


def _secrets(text: str, placed: Iterable[Span] = ()) -> Iterator[str]:
    return (span.secret for span in find_spans(text, by_name, by_shape, placed=placed, ascii_only=True))


def text_secrets(text: str) -> set[str]:
    return set(_secrets(text)) - {""} if _may_hold_secrets(text) else set()


def carried_secrets(flow: Flow) -> set[str]:
    """The secrets in the URL, headers, cookies and a tool's arguments. It runs for every flow saved, so be quick."""
    url = flow.url
    found = set(_secrets(url, in_url(url))) if "=" in url or "@" in url else set()
    for side in flow.sides.values():
        for name, value in side.headers + side.trailers:
            found.update((_recalled_header_secrets if len(value) < 2000 else _header_secrets)(name, value))
    if flow.source == Source.MCP and flow.tool:
        found |= text_secrets(scannable_text(flow.request.content))
    return found - {""}


def _header_secrets(name: str, value: str) -> tuple[str, ...]:
    placed = [span.secret for span in in_header(name, value)]
    if placed and value[:6].lower() == "basic ":
        placed.append(basic_password(placed[0]) or "")
    return (*placed, *_secrets(value))


_recalled_header_secrets = lru_cache(maxsize=2048)(_header_secrets)  # An app sends the same headers over and over.


def scannable_text(content: Content) -> str:
    """The text in which a body's secrets can be found."""
    if content.kind in TEXT_KINDS:
        return content.text
    if content.kind in PACKED_KINDS:
        return json.dumps(content.value, ensure_ascii=False)
    return to_text(content.data) if content.kind == Kind.MULTIPART else ""


def placed_in(content: Content) -> Iterable[Span]:
    return in_form(content.text) if content.kind == Kind.FORM else ()


def flow_secrets(flow: Flow) -> set[str]:
    """Every secret that the flow gives away by place or by shape."""
    found = carried_secrets(flow)
    for content in [part.content for part in (*flow.sides.values(), *flow.frames)]:
        if _may_hold_secrets(text := scannable_text(content)) or content.kind == Kind.FORM:
            found.update(_secrets(text, placed_in(content)))
    return found
