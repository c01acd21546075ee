"""Text search in a flow: whether a pattern occurs. `text_hits.py` says where.

A body matches in its text as sent, and in its decoded fields. So `"ok":true` is found, and so is `Köln`
where the body says `K\\u00f6ln` or `K%C3%B6ln`.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from urllib.parse import unquote_plus

import re2

from flowtap_store.errors import UsageError
from flowtap_store.filter.filter import AttributeCondition, Filter, TermValue
from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.content import Content
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path, walk
from flowtap_store.model.text import to_text, utf8
from flowtap_store.units import KB

EVERY_PART = ("url", "request.header", "request.body", "response.header", "response.body", "message", "remarks")
_UNICODE_ESCAPES = re.compile(r"(?<!\\)(?:\\++u[0-9a-fA-F]{4})++")
_HAS_SHORT_ESCAPE = re.compile(r'["\\/\x00-\x1f]')
_LONG_TEXT_BYTES = 2 * KB
_MOST_ESCAPED_CHARACTERS = 200


def unescape_unicode(text: str) -> str:
    """Undo `\\uXXXX`, at any depth of nesting."""
    if "\\" not in text:
        return text
    return _UNICODE_ESCAPES.sub(_decode_escapes, text)


def _decode_escapes(escapes: re.Match[str]) -> str:
    digits = re.sub(r"\\+u", "", escapes[0])
    return bytes.fromhex(digits).decode("utf-16-be", "replace")


def _regex_source(value: TermValue, *, folds_unicode: bool) -> str:
    if value.is_regex:
        return f"(?:{value.text})"
    if to_text(utf8(value.text)) != value.text:
        raise UsageError("A text in the filter has bytes that are not UTF-8. Search for the text beside them.")
    source = str(re2.escape(value.text))
    if folds_unicode and value.text.isascii():  # By itself it would match neither the Kelvin sign nor the long s.
        return re.sub("[KkSs]", lambda letter: f"(?-i:[{letter[0]}{letter[0].swapcase()}])", source)
    return source


def _hiding_escapes(values: tuple[TermValue, ...]) -> re.Pattern[bytes]:
    """Return a regex for the backslash escapes that may stand for a character of a match."""
    characters = "".join(value.text for value in values)
    if any(value.is_regex for value in values) or _HAS_SHORT_ESCAPE.search(characters):
        return re.compile(rb"\\")
    if not characters.isascii():
        return re.compile(rb"\\u")
    codes = sorted({b"%02x" % code for code in (characters.lower() + characters.upper()).encode()})
    return re.compile(rb"\\u00(?i:%b)" % b"|".join(codes))


def _with_any_escapes(value: TermValue) -> TermValue:
    """Return a regex for a text in which any character may be written as `\\uXXXX`, in any letter case."""
    pieces = []
    for character in value.text:
        cases = {character, character.lower(), character.upper(), *_cases().get(character.casefold(), ())}
        units = [case.encode("utf-16-be", "replace").hex(" ", 2).split() for case in sorted(cases)]
        escapes = ["".join(rf"\\+u{unit}" for unit in of_case) for of_case in units]
        pieces.append(f"(?:{re2.escape(character)}|{'|'.join(escapes)})")
    return TermValue("".join(pieces), is_regex=True)


@cache
def _cases() -> dict[str, list[str]]:
    """Return the letters that differ only in case, by their folded form. Some have three, as sigma does."""
    cases: dict[str, list[str]] = {}
    for letter in map(chr, range(0x10000)):
        if letter.lower() != letter.upper():
            cases.setdefault(letter.casefold(), []).append(letter)
    return cases


class TextPattern:
    """Matches any of a term's values, in any letter case and in linear time.

    Raises:
        UsageError: One of them is not a valid regex, or not valid text.
    """

    def __init__(self, values: tuple[TermValue, ...]) -> None:
        self.values = values
        is_plain = all(value.text.isascii() and not value.is_regex for value in values)
        options = re2.Options()
        if is_plain:  # Only ASCII letters then count as the same in another case.
            options.encoding = re2.Options.Encoding.LATIN1
        options.case_sensitive = False
        options.log_errors = False
        options.never_capture = True  # Finding where a group is takes a far slower engine.
        source = "|".join(_regex_source(value, folds_unicode=not is_plain) for value in values)
        try:
            self._regex = re2.compile(utf8(f"(?m){source}"), options)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace").partition(":")[0]
            raise UsageError(
                f"A regex in the filter is invalid: {reason}. It is RE2, without lookaround or backreferences."
            ) from None
        self._plain_texts: list[bytes] = []
        """The values in lower case, if they are all ASCII text."""
        if is_plain:
            self._plain_texts = [value.text.lower().encode() for value in values]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TextPattern) and self.values == other.values

    def __hash__(self) -> int:
        return hash(self.values)

    def __repr__(self) -> str:
        return f"<TextPattern of {len(self.values)}>"  # A value may be a secret.

    def occurs_in(self, data: bytes) -> bool:
        """Whether any of the values occurs in UTF-8 text."""
        # Calling RE2 takes long, but it is the quickest to find one value in a long text.
        if len(self._plain_texts) > 1 or (self._plain_texts and len(data) < _LONG_TEXT_BYTES):
            return any(map(data.lower().__contains__, self._plain_texts))
        return self._regex.search(data) is not None

    def may_be_escaped_in(self, data: bytes) -> bool:
        """Whether a text has a backslash escape that may hide a match."""
        if b"\\" not in data:
            return False
        if self.escaped:
            return self.escaped.occurs_in(data)
        return self._escapes.search(data) is not None

    @cached_property
    def escaped(self) -> "TextPattern | None":
        """For short texts beyond ASCII, the pattern with escapes. A body in their script may be all escapes."""
        characters = "".join(value.text for value in self.values)
        if any(value.is_regex for value in self.values) or _HAS_SHORT_ESCAPE.search(characters):
            return None
        if characters.isascii() or len(characters) > _MOST_ESCAPED_CHARACTERS:
            return None
        return TextPattern(tuple(map(_with_any_escapes, self.values)))

    @cached_property
    def _escapes(self) -> re.Pattern[bytes]:
        return _hiding_escapes(self.values)

    def find(self, data: bytes, position: int = 0) -> tuple[int, int] | None:
        """Return where the first match from a position on starts and ends, in bytes."""
        match = self._regex.search(data, position)
        if match is None:
            return None
        start, end = match.span()
        return start, end

    def locate(self, text: str) -> tuple[int, int] | None:
        """Return where the first match starts and ends, in characters."""
        data = utf8(text)
        span = self.find(data)
        if span is None:
            return None
        start, end = (len(data[:position].decode(errors="ignore")) for position in span)
        return start, end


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
