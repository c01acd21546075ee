"""Text search in a flow: whether a pattern occurs, and at which field path.

A body matches in its text as sent, and in its decoded fields. So `"ok":true` is found, and so is `Köln`
where the body says `K\\u00f6ln` or `K%C3%B6ln`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

from flowtap_store.filter.patterns import Pattern, utf8
from flowtap_store.model.content import PACKED_KINDS, TEXT_KINDS, Content, Kind
from flowtap_store.model.field_path import Path, as_text, leaves
from flowtap_store.model.flow import Flow
from flowtap_store.model.sides import Headers

EVERY_PART = frozenset(
    {"url", "request.header", "request.body", "response.header", "response.body", "message", "remarks"}
)
_SPELLED_DIFFERENTLY = PACKED_KINDS | {Kind.FORM, Kind.MULTIPART}
_UNICODE_ESCAPES = re.compile(r"(?<!\\)(?:\\++u[0-9a-fA-F]{4})++")


def unescape_unicode(text: str) -> str:
    """Undo `\\uXXXX`, at any depth of nesting."""
    return _UNICODE_ESCAPES.sub(
        lambda run: bytes.fromhex(re.sub(r"\\+u", "", run[0])).decode("utf-16-be", "replace"), text
    )


class Hit(NamedTuple):
    path: Path
    in_source: bool = False
    """The match is in the body's text, but within no single field."""


@dataclass(frozen=True)
class TextSearch:
    pattern: Pattern
    parts: frozenset[str]

    def __call__(self, flow: Flow) -> bool:
        return any(map(self.pattern.occurs_in, self._texts(flow)))

    def is_blind_to(self, flow: Flow) -> bool:
        """Whether the pattern might be in a part of the flow that was cut, not recorded or not decompressed."""
        if "message" in self.parts and flow.truncated:
            return True
        return any(not side.content.complete for name, side in flow.sides.items() if f"{name}.body" in self.parts)

    def _texts(self, flow: Flow) -> Iterator[bytes]:
        if "url" in self.parts:
            yield utf8(f"{flow.url}\n{unquote_plus(flow.url)}")
        for name, side in flow.sides.items():
            if f"{name}.header" in self.parts:
                yield utf8(_lines(side.headers + side.trailers))
            if f"{name}.body" in self.parts and side.body.data:
                yield from self._content_texts(side.content)
        if "message" in self.parts:
            for message in flow.messages:
                yield utf8(message.event or "")
                yield from self._content_texts(message.content)
        if "remarks" in self.parts:
            yield utf8("\n".join(filter(None, (flow.method, flow.error, flow.rpc, flow.tool, *flow.notes))))

    def _content_texts(self, content: Content) -> Iterator[bytes]:
        is_utf8 = content.codec == "utf-8" or content.kind not in TEXT_KINDS
        yield (source := content.data if is_utf8 else utf8(content.text))
        has_escapes = b"\\" in source and (not self.pattern.is_alphanumeric or b"\\u00" in source)
        if content.declared_kind in _SPELLED_DIFFERENTLY or (has_escapes and content.kind == Kind.JSON):
            yield utf8("\n".join(_field_texts(content.value)))
        if has_escapes and content.kind in TEXT_KINDS:  # JSON that is cut short, inside a string, or an event.
            yield utf8(unescape_unicode(content.text))

    def hits(self, flow: Flow) -> Iterator[Hit]:
        """Where the pattern occurs, the most specific place first."""
        if "url" in self.parts:
            yield from self._url_hits(flow)
        in_messages = False
        if "message" in self.parts:
            for index, message in enumerate(flow.messages):
                for hit in self._content_hits(message.content, ("messages", index, "data")):
                    in_messages = True
                    yield hit
        for name, side in flow.sides.items():
            if f"{name}.header" in self.parts:
                yield from self._header_hits(side.headers, (name, "headers"))
                yield from self._header_hits(side.trailers, (name, "trailers"))
            if f"{name}.body" in self.parts and not (in_messages and not flow.frames and name == "response"):
                yield from self._content_hits(side.content, (name, "body"))
        if "remarks" in self.parts:
            remarks = {
                "request": {"method": flow.method},
                "error": flow.error,
                "notes": list(flow.notes),
                "rpc": flow.rpc,
                "tool": flow.tool,
            }
            yield from (Hit(path) for path, value in leaves(remarks) if value and self._occurs(value))

    def _occurs(self, text: str) -> bool:
        return any(self.pattern.occurs_in(utf8(spelling)) for spelling in {text, unescape_unicode(text)})

    def _url_hits(self, flow: Flow) -> Iterator[Hit]:
        if self._occurs(f"{flow.url}\n{unquote_plus(flow.url)}"):
            names = {name: None for name, value in flow.request.query if self._occurs(value)}
            yield from [Hit(("request", "query", name)) for name in names] or [Hit(("request", "url"))]

    def _header_hits(self, headers: Headers, root: Path) -> Iterator[Hit]:
        names = {name.lower(): None for name, value in headers if self._occurs(f"{name}: {value}")}
        return (Hit((*root, name)) for name in names)

    def _content_hits(self, content: Content, root: Path) -> Iterator[Hit]:
        if not any(map(self.pattern.occurs_in, self._content_texts(content))):
            return
        found = False
        for path, value in leaves(content.value, root):
            if self._occurs(value if isinstance(value, str) else as_text(value)):
                found = True
                yield Hit(path)
        if not found:
            named = (path for path in _keys(content.value, root) if self._occurs(str(path[-1])))
            yield from [Hit(path) for path in named] or [Hit(root, in_source=True)]


def _lines(headers: tuple[tuple[str, str], ...]) -> str:
    return "\n".join(map(": ".join, headers))


def _field_texts(value: Any) -> Iterator[str]:
    stack = [value]
    while stack:
        value = stack.pop()
        if isinstance(value, dict):
            yield from value
            stack += value.values()
        elif isinstance(value, list):
            stack += value
        else:
            yield str(value)


def _keys(value: Any, path: Path) -> Iterator[Path]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield (*path, name)
            yield from _keys(child, (*path, name))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from _keys(child, (*path, index))
