"""The framing that gRPC, gRPC-Web and Connect's streams share: a flag byte, a length, and the payload."""

import base64
import math
import re
import struct
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, NamedTuple

from flowtap_store.model.body import Body
from flowtap_store.model.compression import decompress
from flowtap_store.model.content import Content
from flowtap_store.model.json_values import gather, to_json
from flowtap_store.model.text import to_text, utf8
from flowtap_store.settings import settings

_PREFIX = struct.Struct(">BI")
_COMPRESSED_FLAG = 0x01
_CONNECT_END_FLAG = 0x02
_WEB_TRAILERS_FLAG = 0x80
_BASE64 = re.compile(rb"[A-Za-z0-9+/=\r\n]*+")
_BASE64_PIECE = re.compile(rb"[A-Za-z0-9+/]++")


class Frame(NamedTuple):
    """One message, or the trailers."""

    flags: int
    payload: bytes
    end: int = 0
    """Where the frame ends in its body."""
    problem: str | None = None

    @property
    def is_trailers(self) -> bool:
        """Whether this is the last frame of gRPC-Web or Connect, which says how the call ended."""
        return bool(self.flags & (_WEB_TRAILERS_FLAG | _CONNECT_END_FLAG)) and self.problem is None


def read_frames(content: Content) -> Iterator[Frame]:
    """Split a body into its frames, uncompressed. The limit on decompression counts for all of them together."""
    budget = settings().max_decompressed
    for frame in read_frames_as_sent(content):
        uncompressed = _uncompressed(frame, content, budget)
        if uncompressed is not frame:
            budget -= len(uncompressed.payload)
        yield uncompressed


def read_frames_as_sent(content: Content) -> Iterator[Frame]:
    """Split a body into its frames, and leave them compressed."""
    if not _is_base64(content):
        return _split(content.data)
    return _split_base64(content.data)


def write_frames(frames: list[Frame], content: Content) -> bytes:
    """Join frames into a body of the same kind as `content`."""
    data = b"".join(_PREFIX.pack(frame.flags, len(frame.payload)) + frame.payload for frame in frames)
    if _is_base64(content):
        return base64.b64encode(data)
    return data


def read_trailers(content: Content) -> dict[str, Any]:
    """Return the fields of the frame that ends a body, if it has one. No message is decompressed or decoded."""
    for frame in read_frames_as_sent(content):
        if frame.is_trailers:
            return decode_trailers(_uncompressed(frame, content, settings().max_decompressed))
    return {}


def decode_trailers(frame: Frame) -> dict[str, Any]:
    """Return the header lines of gRPC-Web's last frame, or the JSON object of Connect's."""
    if frame.flags & _WEB_TRAILERS_FLAG:
        lines = re.finditer(r"(?m)^([^:\r\n]++):([^\r\n]*+)", to_text(frame.payload))
        return gather((line[1].strip().lower(), line[2].strip()) for line in lines)
    value = Content(Body(frame.payload), "application/json").value
    if isinstance(value, dict):
        return value
    return {}


def with_status_only(trailers: Frame) -> Frame:
    """Return trailers without their texts, which may hold a secret."""
    fields = decode_trailers(trailers)
    error = fields.get("error")
    if trailers.flags & _WEB_TRAILERS_FLAG:
        text = f"grpc-status: {fields.get('grpc-status', 0)}\r\n"
    elif isinstance(error, dict):
        text = to_json({"error": {"code": error.get("code")}})
    else:
        text = "{}"
    return Frame(trailers.flags, utf8(text))


def _uncompressed(frame: Frame, content: Content, limit: int) -> Frame:
    if frame.problem or not frame.flags & _COMPRESSED_FLAG:
        return frame
    encoding = content.headers.get("grpc-encoding") or content.headers.get("connect-content-encoding") or "gzip"
    payload, problem, is_readable = decompress(frame.payload, encoding, limit)
    if not is_readable:
        payload = b""
    return Frame(frame.flags & ~_COMPRESSED_FLAG, payload, frame.end, problem)


def _is_base64(content: Content) -> bool:
    return "grpc-web-text" in content.media_type and _BASE64.fullmatch(content.data) is not None


def _split(data: bytes) -> Iterator[Frame]:
    position = 0
    while position < len(data):
        start = position + _PREFIX.size
        # A prefix that was cut short is padded so that its frame ends early too.
        flags, length = _PREFIX.unpack(data[position:start].ljust(_PREFIX.size, b"\xff"))
        position = start + length
        if position > len(data):
            yield Frame(flags, data[start:], len(data), "ends early")
        else:
            yield Frame(flags, data[start:position], position)


def _split_base64(text: bytes) -> Iterator[Frame]:
    """Split gRPC-Web's text form. The sender encodes piece by piece, so padding may come anywhere."""
    data = bytearray()
    data_starts = []
    text_starts = []
    for piece in _BASE64_PIECE.finditer(text):
        data_starts.append(len(data))
        text_starts.append(piece.start())
        digits = piece[0]
        if len(digits) % 4 == 1:  # It was cut short, and one digit is no byte.
            digits = digits[:-1]
        data += base64.b64decode(digits + b"==")
    for frame in _split(bytes(data)):
        index = bisect_left(data_starts, frame.end) - 1
        end = text_starts[index] + math.ceil((frame.end - data_starts[index]) * 4 / 3)
        yield frame._replace(end=end)
