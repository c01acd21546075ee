"""The parts of a request that playback compares, by field path."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from flowtap_addon.rules.matching.xml_layout import xml_layout
from flowtap_store.codecs.grpc import GrpcCodec
from flowtap_store.codecs.json import JsonCodec
from flowtap_store.codecs.multipart import FormPart, MultipartCodec, read_parts
from flowtap_store.codecs.placeholder import Placeholder
from flowtap_store.codecs.xml import XmlCodec
from flowtap_store.errors import UsageError
from flowtap_store.model.body import Body
from flowtap_store.model.content import Content
from flowtap_store.model.field_path import PathPattern, is_within, parse_pattern
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import JSON_DECODER, Path, gather, leaves
from flowtap_store.model.sides import Request
from flowtap_store.model.text import with_plain_labels
from flowtap_store.protocols.graphql import is_graphql_query
from flowtap_store.secrets.discovery import has_packed_fields
from flowtap_store.units import format_size

type Fields = dict[Path, Any]

BODY: Path = ("request", "body")
COOKIES: Path = ("request", "cookies")
HEADERS: Path = ("request", "headers")

_READ_METHODS = ("GET", "HEAD", "OPTIONS")
_IGNORABLE = ("query", "body", "host", "headers", "cookies")
_ANY_VALUE = "<secret:ffffffffffff>"
"""A label that no response supplies, and that therefore matches any value."""
_STARS = re.compile(r"\*{4,}")
"""What masking leaves of a secret in a binary format, where a label does not fit."""


@dataclass(frozen=True)
class RawBytes:
    """A value that is compared byte for byte, such as an uploaded file."""

    text: str
    """One character for each byte, so that labels are found in it as in any other text."""

    def __str__(self) -> str:
        digest = hashlib.sha256(self.text.encode("latin-1")).hexdigest()
        return f"[{format_size(len(self.text))}, SHA-256 {digest[:12]}]"


class RequestFields:
    """The fields of one request, without those that the user ignores."""

    def __init__(self, flow: Flow, ignored: list[PathPattern]) -> None:
        self.flow = flow
        self.path = decoded_path(flow.request)
        self._ignored = ignored

    @cached_property
    def is_write(self) -> bool:
        return self.flow.method.upper() not in _READ_METHODS and not is_graphql_query(self.flow.request)

    @cached_property
    def url(self) -> Fields:
        return self._without_ignored(url_fields(self.flow.request))

    @cached_property
    def body(self) -> Fields:
        return self._without_ignored(body_fields(self.flow.request, self._is_ignored))

    @cached_property
    def headers(self) -> Fields:
        """The text of each header and of each cookie. The Referer is left out: it is another request's URL."""
        request = self.flow.request
        pairs = [((*HEADERS, name.lower()), value) for name, value in request.headers.without("cookie", "referer")]
        if not self._is_ignored((*HEADERS, "cookie")):
            pairs += [((*COOKIES, name), value) for name, value in request.cookies]
        values: dict[Path, list[str]] = {}
        for path, value in pairs:
            values.setdefault(path, []).append(value)
        return self._without_ignored({path: ", ".join(texts) for path, texts in values.items()})

    @cached_property
    def repeated_query(self) -> Fields:
        """The query's repeated names, with their values in the order sent."""
        repeated: Fields = {}
        for name, value in gather(self.flow.request.query).items():
            if isinstance(value, list):
                repeated["request", "query", name] = value
        return self._without_ignored(repeated)

    def body_to_compare_with(self, recorded: "RequestFields") -> Fields:
        """Return the body's fields. If `recorded` holds only a part of its body, return those in that part."""
        content = recorded.flow.request.content
        if content.complete:
            return self.body
        fields = self.body
        if not isinstance(content.codec, MultipartCodec):
            fields = {BODY: _raw_body(self.flow.request.content)}
        return {path: value for path, value in fields.items() if path in recorded.body}

    def _without_ignored(self, fields: Fields) -> Fields:
        if not self._ignored:
            return fields
        return {path: value for path, value in fields.items() if not self._is_ignored(path)}

    def _is_ignored(self, path: Path) -> bool:
        return any(is_within(path, pattern) for pattern in self._ignored)


def parse_ignored_path(text: str) -> PathPattern:
    """Read a field path, in which `[*]` and `*` stand for any index or name.

    Raises:
        UsageError: It names nothing that could be ignored.
    """
    field = text.strip().removeprefix("request.")
    if field.startswith("headers"):
        field = field.lower()
    path = parse_pattern(f"request.{field}")
    if not path or path[1] not in _IGNORABLE:
        raise UsageError(
            f"Cannot ignore {text[:200]!r}. Name a field of the request, such as request.query.ts, "
            "request.body.items[*].id or request.host."
        )
    return path


def decoded_path(request: Request) -> str:
    """Return the URL's path without its percent escapes. An escaped slash stays within its segment."""
    segments = (unquote(segment, errors="surrogateescape") for segment in request.path.split("/"))
    return "/".join(segment.replace("/", "%2F") for segment in segments) or "/"


def url_fields(request: Request) -> Fields:
    """Return the method and the parts of the URL. `request.host` includes the scheme and the port."""
    return {
        ("request", "method"): request.method.upper(),
        ("request", "host"): re.sub(r"^ws", "http", request.origin),
        ("request", "path"): decoded_path(request),
        **{("request", "query", name): value for name, value in gather(sorted(request.query)).items()},
    }


def body_fields(request: Request, is_ignored: Callable[[Path], bool] = lambda path: False) -> Fields:
    """Return every value in the body. What does not decode to fields or text is kept as `RawBytes`."""
    content = request.content
    if not content.data:
        return {}
    value = _body_value(content)
    if value == {} and not content.complete:
        return {}
    fields: Fields = {BODY: f"[{content.codec.name}]"}  # A form is not the same as JSON that has the same fields.
    for path, leaf in leaves(value, BODY):
        fields[path] = leaf
        if isinstance(leaf, str):  # XML in a JSON string has its labels escaped.
            fields[path] = with_plain_labels(leaf)
    if isinstance(content.codec, XmlCodec) and isinstance(value, dict):
        fields.update(xml_layout(content, BODY, is_ignored))
    if isinstance(value, list) and _is_json_lines(content):
        fields[BODY] = "[json lines]"
    if has_packed_fields(content):
        return _packed_fields(fields, content)
    return fields


def _body_value(content: Content) -> Any:
    if isinstance(content.codec, MultipartCodec):
        try:
            return _multipart_value(content)
        except ValueError:
            return _raw_body(content)
    if content.is_opaque or content.problem:
        return _raw_body(content)
    return _whole_value(content)


def _whole_value(content: Content) -> Any:
    """Return the decoded value, or the text if that would lose something, as JSON with a duplicate key does."""
    if isinstance(content.codec, JsonCodec) and content.codec.warnings(content):
        return content.text
    return content.value


def _is_json_lines(content: Content) -> bool:
    if not isinstance(content.codec, JsonCodec):
        return False
    text = content.text.strip()
    _, end_of_first_value = JSON_DECODER.raw_decode(text)
    return end_of_first_value < len(text)


def _raw_body(content: Content) -> RawBytes:
    text = content.data.decode("latin-1")
    if content.codec.is_length_prefixed:
        text = _STARS.sub(_ANY_VALUE, text)
    if not content.complete:
        text += _ANY_VALUE
    return RawBytes(text)


def _multipart_value(content: Content) -> dict[str, Any]:
    """Return the parts by name, so that the boundary is not compared."""
    parts = read_parts(content)
    if parts and not content.complete and not content.data.rstrip().endswith(b"--"):
        last = parts[-1]
        if last.filename is None or not last.data:
            parts.pop()  # It was cut, and only a file can be compared by its start.
    return gather((part.name, _part_value(part, is_whole=content.complete)) for part in parts)


def _part_value(part: FormPart, *, is_whole: bool) -> Any:
    content = Content(Body(part.data), part.content_type)
    text = part.data.decode("latin-1")
    if part.filename is not None:
        if not is_whole:
            text += _ANY_VALUE  # Browsers leave the content of files out of a HAR.
        return {"filename": part.filename, "type": content.media_type, "content": RawBytes(text)}
    if not part.data:
        return ""
    if isinstance(content.codec, MultipartCodec):
        return _nested_parts(content)
    if content.codec.is_length_prefixed or content.problem:
        return RawBytes(text)
    if isinstance(content.codec, XmlCodec):
        return content.text  # Its fields have no order and no namespaces.
    return _whole_value(content)


def _nested_parts(content: Content) -> list[Any]:
    """Return the parts of a part that is multipart itself, so that its boundary is not compared either."""
    inner_parts = read_parts(content)
    return [[inner.name, inner.filename, RawBytes(inner.data.decode("latin-1"))] for inner in inner_parts]


def _packed_fields(fields: Fields, content: Content) -> Fields:
    """Adjust the fields of MessagePack or protobuf, which decoding and masking leave inexact."""
    texts = {path: value for path, value in fields.items() if path != BODY and isinstance(value, str)}
    adjusted = fields | {path: _STARS.sub(_ANY_VALUE, text) for path, text in texts.items()}
    if _has_placeholder(fields, content):
        adjusted[BODY] = _raw_body(content)
    return adjusted


def _has_placeholder(fields: Fields, content: Content) -> bool:
    """Whether the decoder wrote a few words in place of some bytes: a name, a value or a whole gRPC message."""
    if isinstance(content.codec, GrpcCodec) and any(isinstance(message, str) for message in content.value):
        return True
    return any(isinstance(item, Placeholder) for path, value in fields.items() for item in (*path, value))
