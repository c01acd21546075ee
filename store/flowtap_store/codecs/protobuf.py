"""Protobuf without a schema, and gRPC's framing.

mitmproxy's content view is not used: it has no nesting limit, so 80 KB of nested messages crash the
process, and its output is YAML, which takes some 60 times as long to read back as to produce.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from flowtap_store.codecs.multipart import gather
from flowtap_store.model.compression import decompress
from flowtap_store.units import format_size

_MAX_DEPTH = 32
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_GRPC_PREFIX = struct.Struct(">BI")
_GRPC_COMPRESSED, _GRPC_WEB_TRAILERS = 0x01, 0x80


class GrpcFrame(NamedTuple):
    payload: bytes
    end: int
    """Where the frame ends in its body."""
    is_trailers: bool = False
    problem: str | None = None


def decode_protobuf(data: bytes, depth: int = 0) -> dict[str, Any]:
    """Return the fields by number. A length-delimited field becomes text, a message or a placeholder.

    Raises:
        ValueError: It is not protobuf.
    """
    # Structure comes first, so that a false guess costs nothing at the levels below.
    fields = list(_fields(data))
    return gather((number, _guess(value, depth) if isinstance(value, bytes) else value) for number, value in fields)


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, position + count + 1
    raise ValueError("unfinished varint")


def _fields(data: bytes) -> Iterator[tuple[str, int | float | bytes]]:
    position = 0
    while position < len(data):
        tag, position = _varint(data, position)
        number, wire_type = tag >> 3, tag & 7
        if not 0 < number < 2**29 or wire_type not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
            raise ValueError("invalid tag")
        if wire_type == _VARINT:
            value, position = _varint(data, position)
            yield str(number), value - 2**64 if value >= 2**63 else value
            continue
        length = 8 if wire_type == _FIXED64 else 4
        if wire_type == _DELIMITED:
            length, position = _varint(data, position)
        chunk, position = data[position : position + length], position + length
        if len(chunk) < length:
            raise ValueError("unfinished field")
        yield str(number), chunk if wire_type == _DELIMITED else _fixed(chunk)


def _fixed(chunk: bytes) -> int | float:
    """Integers read as floats come out absurdly large or small, which tells the two apart."""
    (number,) = struct.unpack("<d" if len(chunk) == 8 else "<f", chunk)
    if 1e-9 < abs(number) < 1e15:
        return float(number if len(chunk) == 8 else f"{number:.7g}")
    return int.from_bytes(chunk, "little")


def _guess(data: bytes, depth: int) -> Any:
    text = data.decode("utf-8", "surrogateescape")
    if text.isprintable():
        return text
    is_prose = "".join(text.split()).isprintable()
    # Field 1 of a message starts with a newline when it is length-delimited.
    if depth < _MAX_DEPTH and (not is_prose or text[0] == "\n"):
        try:
            return decode_protobuf(data, depth + 1)
        except ValueError:
            pass
    if is_prose:
        return text
    return f"0x{data.hex()}" if len(data) <= 256 else f"[binary {format_size(len(data))}]"


def grpc_frames(data: bytes, encoding: str, limit: int) -> Iterator[GrpcFrame]:
    """Split a gRPC body into its messages, which together decompress to `limit` bytes at the most."""
    position = 0
    while position < len(data):
        start = position + _GRPC_PREFIX.size
        flags, length = _GRPC_PREFIX.unpack(data[position:start].ljust(_GRPC_PREFIX.size, b"\xff"))
        payload, position = data[start : start + length], start + length
        problem = "ends early" if position > len(data) else None
        if flags & _GRPC_COMPRESSED and not problem:
            payload, problem, readable = decompress(payload, encoding or "gzip", limit)
            payload = payload if readable else b""
            limit -= len(payload)
        yield GrpcFrame(payload, min(position, len(data)), bool(flags & _GRPC_WEB_TRAILERS), problem)


def join_grpc_frames(frames: list[GrpcFrame]) -> bytes:
    """The inverse of `grpc_frames`, without compression."""
    return b"".join(
        _GRPC_PREFIX.pack(_GRPC_WEB_TRAILERS if frame.is_trailers else 0, len(frame.payload)) + frame.payload
        for frame in frames
    )
