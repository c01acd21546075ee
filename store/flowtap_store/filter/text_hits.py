"""At which field paths a text search finds its pattern."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from flowtap_store.filter.json_hits import value_near_hits
from flowtap_store.filter.text_pattern import unescape_unicode
from flowtap_store.filter.text_search import TextSearch, url_lines
from flowtap_store.model.content import Content
from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import Headers
from flowtap_store.model.json_values import Path, as_text, leaves, walk
from flowtap_store.model.text import utf8


class TextHit(NamedTuple):
    """A place where a search found its pattern."""

    path: Path
    in_source: bool = False
    """The match is in the body's text, but within no single field."""
    text: str | None = None
    """The value, if the match is in a field of a body."""


class HitFinder:
    """Finds the hits of a search. `occurs_in` may replace its pattern's test of a text with a stricter one."""

    def __init__(self, search: TextSearch, occurs_in: Callable[[bytes], bool] | None = None) -> None:
        self._search = search
        self._occurs_in = occurs_in or search.pattern.occurs_in

    def hits(self, flow: Flow) -> Iterator[TextHit]:
        """Yield where the pattern occurs, the most specific place first. A joined text stands for its pieces."""
        repeats: set[Path] = set()
        for path, content in self._search.joined_contents(flow):
            if self._occurs_in_content(content):
                yield TextHit(path)
                repeats |= flow.joined[path].piece_paths
        yield from (hit for hit in self._hits_as_sent(flow) if hit.path not in repeats)

    def occurs(self, text: str) -> bool:
        """Whether a name or a value is a hit."""
        if self._occurs_in(utf8(text)):
            return True
        return "\\" in text and self._occurs_in(utf8(unescape_unicode(text)))

    def _occurs_in_content(self, content: Content) -> bool:
        return any(map(self._occurs_in, self._search.content_texts(content)))

    def _hits_as_sent(self, flow: Flow) -> Iterator[TextHit]:
        if "url" in self._search.parts:
            yield from self._url_hits(flow)
        in_messages = False
        if "message" in self._search.parts:
            for index, message in enumerate(flow.messages):
                for hit in self._content_hits(message.content, ("messages", index, "data")):
                    in_messages = True
                    yield hit
        for name, side in flow.sides.items():
            if f"{name}.header" in self._search.parts:
                yield from self._header_hits(side.headers, (name, "headers"))
                yield from self._header_hits(side.trailers, (name, "trailers"))
            # The messages of a stream are parts of its body, which would repeat their hits.
            repeats_messages = in_messages and not flow.frames and name == "response"
            if f"{name}.body" in self._search.parts and not repeats_messages:
                yield from self._content_hits(side.content, (name, "body"))
        if "remarks" in self._search.parts:
            yield from self._remark_hits(flow)

    def _url_hits(self, flow: Flow) -> list[TextHit]:
        if not self.occurs(url_lines(flow.url)):
            return []
        names = dict.fromkeys(name for name, value in flow.request.query if self.occurs(value))
        if not names:
            return [TextHit(("request", "url"))]
        return [TextHit(("request", "query", name)) for name in names]

    def _remark_hits(self, flow: Flow) -> list[TextHit]:
        remarks = {
            "request": {"method": flow.method},
            "error": flow.error,
            "notes": list(flow.notes),
            "rpc": flow.rpc,
            "tool": flow.tool,
        }
        return [TextHit(path) for path, value in leaves(remarks) if value and self.occurs(value)]

    def _header_hits(self, headers: Headers, root: Path) -> list[TextHit]:
        names = dict.fromkeys(name.lower() for name, value in headers if self.occurs(f"{name}: {value}"))
        return [TextHit((*root, name)) for name in names]

    def _content_hits(self, content: Content, root: Path) -> Iterator[TextHit]:
        """Yield the values that match. If none does, yield the names that match, or else the body as a whole."""
        if not self._occurs_in_content(content):
            return
        found = False
        fields = value_near_hits(content, self._search.pattern)
        for path, value in leaves(fields, root):
            if self.occurs(as_text(value)):
                found = True
                yield TextHit(path, text=as_text(value))
        if found:
            return
        for path, _ in walk(fields, root):
            if path != root and isinstance(path[-1], str) and self.occurs(path[-1]):
                found = True
                yield TextHit(path)
        if not found:
            yield TextHit(root, in_source=True)
