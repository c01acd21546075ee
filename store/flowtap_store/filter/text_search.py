"""Text search in a flow: whether a pattern occurs. `text_hits.py` says where.

A body matches in its text as sent, and in its decoded fields. So `"ok":true` is found, and so is `Köln`
where the body says `K\\u00f6ln` or `K%C3%B6ln`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote_plus

from flowtap_store.filter.filter import AttributeCondition, Filter
from flowtap_store.filter.text_pattern import TextPattern, unescape_unicode
from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.content import Content
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path, walk
from flowtap_store.model.text import to_text, utf8

EVERY_PART = ("url", "request.header", "request.body", "response.header", "response.body", "message", "remarks")


@dataclass(frozen=True)
class RegexMatch(AttributeCondition):
    """A regex occurs in one of the ways of writing an attribute. The databases' regexes differ, so SQL is not used."""

    pattern: TextPattern
    texts: Callable[[Flow], list[str]] = field(compare=False, repr=False)

    def matches(self, flow: Flow) -> bool:
        return any(self.pattern.occurs_in(utf8(text)) for text in self.texts(flow))


@dataclass(frozen=True)
class TextSearch(Filter):
    """The pattern occurs in one of some parts of the flow. `EVERY_PART` lists their names."""

    pattern: TextPattern
    parts: tuple[str, ...]

    def matches(self, flow: Flow) -> bool:
        return any(map(self.pattern.occurs_in, self.texts(flow)))

    def may_have_missed(self, flow: Flow) -> bool:
        """Whether the pattern might be in a part of the flow that was cut, not recorded or not decompressed."""
        if "message" in self.parts and flow.truncated:
            return True
        sides = [side for name, side in flow.sides.items() if f"{name}.body" in self.parts]
        return any(not side.content.complete for side in sides if side.body.data or side.body.state != BodyState.WHOLE)

    def texts(self, flow: Flow) -> Iterator[bytes]:
        """Yield every text of the flow that is searched. The text index must hold them all; see its `_FORMAT`."""
        if "url" in self.parts:
            yield utf8(url_lines(flow.url))
        for name, side in flow.sides.items():
            if f"{name}.header" in self.parts:
                yield utf8(header_lines(side.headers + side.trailers))
        for content in self.contents(flow):
            yield from self.content_texts(content)
        if "message" in self.parts:
            for message in flow.messages:
                yield utf8(message.event or "")
        if "remarks" in self.parts:
            yield utf8(remark_lines(flow.method, flow.error, flow.rpc, flow.tool, *flow.notes))

    def contents(self, flow: Flow) -> Iterator[Content]:
        """Yield the bodies, messages and joined texts that are searched."""
        for name, side in flow.sides.items():
            if f"{name}.body" in self.parts and side.body.data:
                yield side.content
        if "message" in self.parts:
            for message in flow.messages:
                yield message.content
        for _, content in self.joined_contents(flow):
            yield content

    def joined_contents(self, flow: Flow) -> Iterator[tuple[Path, Content]]:
        """Yield the texts that came in pieces, if a part that holds those pieces is searched."""
        in_body = "response.body" in self.parts and not flow.frames
        if in_body or ("message" in self.parts and flow.messages):
            for path, joined in flow.joined.items():
                yield path, Content(Body(utf8(joined.text)))

    def content_texts(self, content: Content) -> Iterator[bytes]:
        """Yield the ways of reading a body, the cheapest first."""
        source = content.data
        if content.charset != "utf-8" and content.is_text:
            source = utf8(content.text)
        yield source
        has_escapes = self.pattern.may_be_escaped_in(source)
        escaped = has_escapes and content.is_text and self.pattern.escaped and self.pattern.escaped.find(source)
        if escaped:  # The string around it is a part of the last text, and far quicker to make.
            end = source.find(b'"', escaped[1]) + 1 or len(source)
            yield utf8(unescape_unicode(to_text(source[source.rfind(b'"', 0, escaped[0]) + 1 : end])))
        has_labels = content.body.fields is not None  # The bytes of a masked binary body have only stars.
        if has_labels or content.codec.escapes_text(content) or (has_escapes and content.has_fields):
            yield utf8("\n".join(_field_texts(content)))
        if has_escapes and content.is_text:  # JSON that is cut short, inside a string, or an event.
            yield utf8(unescape_unicode(content.text))


def url_lines(url: str) -> str:
    """Return the URL as it was sent and, on a second line, with its escapes undone."""
    return f"{url}\n{unquote_plus(url)}"


def remark_lines(*remarks: str | None) -> str:
    return "\n".join(filter(None, remarks))


def header_lines(headers: tuple[tuple[str, str], ...]) -> str:
    return "\n".join(map(": ".join, headers))


def sent_bodies(flow: Flow) -> dict[str, bytes]:
    """Return, by side, the bodies that are searched as they are, and in which masking only puts labels."""
    bodies = {}
    for name, side in flow.sides.items():
        content = side.content
        if side.body.data and content.is_text and content.charset == "utf-8" and not content.codec.is_length_prefixed:
            bodies[name] = content.data
    return bodies


def sent_texts(flow: Flow) -> dict[str, bytes]:
    """Return, by part, how its first searched text starts. Only texts in which masking just puts labels are given."""
    lines = {"url": flow.url}
    for name, side in flow.sides.items():
        lines[f"{name}.header"] = header_lines(side.headers + side.trailers)
    texts = {part: text.encode() for part, text in lines.items() if text.isascii()}
    return texts | {f"{name}.body": data for name, data in sent_bodies(flow).items()}


def _field_texts(content: Content) -> Iterator[str]:
    """Yield every name and every scalar of a body, but for null, which Python would write as `None`."""
    for path, value in walk(content.value):
        if path and isinstance(path[-1], str):
            yield path[-1]
        if value is not None and not isinstance(value, dict | list):
            yield str(value)


def text_searches(filter: Filter) -> list[TextSearch]:
    """Return the filter's searches that are not negated. Their hits can be shown in a matching flow."""
    found = filter.conditions()
    return [condition for condition, is_negated in found if isinstance(condition, TextSearch) and not is_negated]
