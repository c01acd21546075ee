"""What a body means: its bytes, text and fields, each worked out on first use."""

import codecs
import json
import re
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import parse_qsl

import msgpack

from flowtap_store.codecs.multipart import Part, gather, multipart_parts
from flowtap_store.codecs.protobuf import GrpcFrame, decode_protobuf, grpc_frames
from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.compression import GZIP_MAGIC, Decompressed, decompress
from flowtap_store.model.json_values import JSON_DECODER
from flowtap_store.settings import settings
from flowtap_store.units import format_size


class Kind(StrEnum):
    EMPTY = "empty"
    UNRECORDED = "unrecorded"
    TEXT = "text"
    JSON = "json"
    FORM = "form"
    GRAPHQL = "graphql"
    MULTIPART = "multipart"
    MSGPACK = "msgpack"
    PROTOBUF = "protobuf"
    GRPC = "grpc"
    BINARY = "binary"


TEXT_KINDS = frozenset({Kind.TEXT, Kind.JSON, Kind.FORM, Kind.GRAPHQL})
PACKED_KINDS = frozenset({Kind.MSGPACK, Kind.PROTOBUF, Kind.GRPC})

_DECLARED = {
    r"grpc(?!-web-text)": Kind.GRPC,
    r"json": Kind.JSON,
    r"x-www-form-urlencoded": Kind.FORM,
    r"/graphql$": Kind.GRAPHQL,
    r"^multipart/": Kind.MULTIPART,
    r"msgpack|messagepack": Kind.MSGPACK,
    r"protobuf|[/+]proto$": Kind.PROTOBUF,
    r"^(image|audio|video|font)/(?!svg|.*mpegurl)|/(pdf|zip|wasm)$": Kind.BINARY,
}
_MOST_VALUES = 4_000_000
_JSON_START = re.compile(r"\s*+[\[{]")
_NOT_TEXT = re.compile("[\x00-\x06\x0e-\x1a\x1c-\x1f\udc80-\udcff]")
_WIDER_CHARSETS = {"gb2312": "gb18030", "gbk": "gb18030", "ascii": "utf-8", "shift_jis": "cp932"}


@lru_cache(maxsize=256)
def _declared_kind(media_type: str) -> Kind | None:
    return next((kind for pattern, kind in _DECLARED.items() if re.search(pattern, media_type)), None)


@lru_cache(maxsize=64)
def codec_for(charset: str | None) -> str:
    """The codec for a declared charset, widened as browsers do. Anything unknown is UTF-8."""
    try:
        name = codecs.lookup(charset or "utf-8").name
        b"\xff".decode(name, "replace")  # Python also has codecs that are no charsets, such as zip and idna.
    except (LookupError, ValueError):
        return "utf-8"
    return _WIDER_CHARSETS.get(name, name)


class Content:
    """A decoded body. A corrupt one has a `problem`, and text or a placeholder for its `value`."""

    def __init__(
        self,
        body: Body,
        *,
        media_type: str = "",
        charset: str | None = None,
        content_type: str = "",
        encoding: str = "",
        grpc_encoding: str = "",
    ) -> None:
        self.body = body
        self.media_type = media_type
        self.declared_kind = _declared_kind(media_type)
        self.codec = codec_for(charset)
        self._content_type = content_type
        self._grpc_encoding = grpc_encoding
        self._was_encoded = bool(encoding)
        self._encoding = "" if body.decompressed else encoding
        if not self._encoding and body.data.startswith(GZIP_MAGIC) and "zip" not in media_type:
            self._encoding = "gzip"  # Apps compress uploads and WebSocket frames without saying so.

    @cached_property
    def _decompressed(self) -> Decompressed:
        if not self._encoding:
            return Decompressed(self.body.data)
        return decompress(self.body.data, self._encoding, settings().max_decompressed)

    @property
    def data(self) -> bytes:
        """The bytes with the Content-Encoding undone, if they are `readable`."""
        return self._decompressed.data

    @property
    def size(self) -> int:
        """After decompression. Where masking changed a body that was sent plain, the size that it had."""
        return len(self.data) if self._was_encoded or self._encoding or self.body.is_cut else self.body.size

    @property
    def readable(self) -> bool:
        return self._decompressed.readable

    @property
    def complete(self) -> bool:
        """Whether `data` is all that was sent."""
        return self.body.state == BodyState.WHOLE and not (self.body.problem or self._decompressed.problem)

    @cached_property
    def text(self) -> str:
        return self._decode(self.data).removeprefix("\ufeff")

    def _decode(self, data: bytes) -> str:
        return data.decode(self.codec, "surrogateescape" if self.codec == "utf-8" else "replace")

    @cached_property
    def kind(self) -> Kind:
        """What it claims to be or, where that is vague, what it looks like."""
        if not self.body.is_recorded:
            return Kind.UNRECORDED
        if not self.data:
            return Kind.EMPTY
        declared = self.declared_kind
        if declared and declared not in TEXT_KINDS and self.readable:
            return declared
        sample = self._decode(self.data[:1024]).removeprefix("\ufeff")
        if len(_NOT_TEXT.findall(sample)) > len(sample) / 10:
            return Kind.BINARY
        if _JSON_START.match(sample) and self.media_type != "text/event-stream":
            return Kind.JSON  # Even under a form's type, which curl and many apps send by default.
        return declared if declared in TEXT_KINDS else Kind.TEXT

    @property
    def placeholder(self) -> str:
        if self.kind == Kind.UNRECORDED:
            return f"[not recorded, {format_size(self.body.size)}]" if self.body.size else "[not recorded]"
        size = len(self.data) if self.complete else self.body.size
        return f"[{self.media_type[:60] or 'binary'} {format_size(size)}]"

    @property
    def value(self) -> Any:
        """Fields where it decodes to some, else text, else a placeholder. None when it is empty."""
        return self._decoded[0] if self.body.fields is None else self.body.fields

    @property
    def problem(self) -> str | None:
        """Why `value` is less than what was sent."""
        if self.body.is_cut and not self.body.problem:
            return f"cut: {format_size(len(self.body.data))} of {format_size(self.body.size)} recorded"
        return self.body.problem or self._decompressed.problem or self._decoded[1]

    @cached_property
    def grpc_frames(self) -> list[GrpcFrame]:
        return list(grpc_frames(self.data, self._grpc_encoding, settings().max_decompressed))

    @cached_property
    def _decoded(self) -> tuple[Any, str | None]:
        fallback = self.text if self.kind in TEXT_KINDS else self.placeholder
        if self._has_too_many_values():
            return fallback, f"not decoded: more than {_MOST_VALUES:,} values"
        try:
            fields = self._fields()
            if _nested_deeper(fields, settings().max_nesting):
                raise RecursionError
        except (RecursionError, msgpack.StackError):
            return fallback, f"not decoded: nested deeper than the limit of {settings().max_nesting}"
        except (ValueError, TypeError, msgpack.UnpackException):
            return fallback, f"corrupt: not valid {self.kind}" if self.declared_kind == self.kind else None
        return fields, None

    def _has_too_many_values(self) -> bool:
        """A decoded value takes some thirty times the room of its shortest spelling."""
        separators = {Kind.JSON: ",[{", Kind.FORM: "&"}.get(self.kind, "")
        return sum(self.text.count(separator) for separator in separators) > _MOST_VALUES

    def _fields(self) -> Any:
        match self.kind:
            case Kind.JSON:
                return _json_values(self.text)
            case Kind.FORM:
                errors = "surrogateescape" if self.codec == "utf-8" else "replace"
                return gather(parse_qsl(self.text, keep_blank_values=True, encoding=self.codec, errors=errors))
            case Kind.GRAPHQL:
                return {"query": self.text}
            case Kind.MULTIPART:
                parts = multipart_parts(self.data, self._content_type)
                return gather((part.name, _part_value(part)) for part in parts)
            case Kind.MSGPACK:
                return _plain(msgpack.unpackb(self.data, strict_map_key=False, timestamp=1))
            case Kind.PROTOBUF:
                return decode_protobuf(self.data)
            case Kind.GRPC:
                return [self._grpc_value(frame) for frame in self.grpc_frames]
            case Kind.TEXT:
                return self.text
            case _:
                return None if self.kind == Kind.EMPTY else self.placeholder

    def _grpc_value(self, frame: GrpcFrame) -> Any:
        is_protobuf = not frame.is_trailers and "json" not in self.media_type
        message = Content(Body(frame.payload), media_type="application/protobuf" if is_protobuf else "")
        if problem := frame.problem or message.problem:
            return f"[gRPC message {format_size(len(frame.payload))}, {problem}]"
        return {} if message.value is None else message.value


def _json_values(text: str) -> Any:
    """One JSON value or, for JSON Lines, a list of them."""
    try:
        return JSON_DECODER.decode(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
    return [JSON_DECODER.decode(line) for line in text.split("\n") if line.strip()]


def _part_value(part: Part) -> Any:
    declared = part.headers.get_content_type() if "content-type" in part.headers else ""
    media_type = "" if declared.startswith("multipart/") else declared
    content = Content(Body(part.data), media_type=media_type, charset=part.headers.get_content_charset())
    value = content.value if part.data else ""
    if part.filename is None:
        return value
    return {"filename": part.filename, "type": declared, "size": len(part.data), "content": value}


def _plain(value: Any) -> Any:
    """Turn what msgpack has and JSON lacks into text."""
    match value:
        case dict():
            return {str(_plain(name)): _plain(child) for name, child in value.items()}
        case list():
            return [_plain(child) for child in value]
        case msgpack.ExtType():
            return f"[extension {value.code} {format_size(len(value.data))}]"
        case bytes():
            content = Content(Body(value))
            return content.text if content.kind in (*TEXT_KINDS, Kind.EMPTY) else content.placeholder
        case _:
            return value


def _nested_deeper(value: Any, limit: int) -> bool:
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    return True
