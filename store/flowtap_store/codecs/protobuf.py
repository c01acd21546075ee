"""Protobuf without a schema.

mitmproxy's content view is not used: it has no nesting limit, so 80 KB of nested messages crash the
process, and its output is YAML, which takes some 60 times as long to read back as to produce.
"""

import re
import struct
from collections.abc import Iterator
from typing import Any

from flowtap_store.model.codec import Codec
from flowtap_store.model.content import Content
from flowtap_store.model.json_values import gather
from flowtap_store.units import format_size

_MAX_DEPTH = 32
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_MEDIA_TYPE = re.compile(r"(?!.*json).*(protobuf|[/+]proto$)")


class ProtobufCodec(Codec):
    name = "protobuf"

    def accepts(self, content: Content) -> bool:
        return content.readable and _MEDIA_TYPE.match(content.media_type) is not None

    def decode(self, content: Content) -> Any:
        return decode_protobuf(content.data)


def decode_protobuf(data: bytes, depth: int = 0) -> dict[str, Any]:
    """Return the fields by number. A length-delimited field becomes text, a message or a placeholder.

    Raises:
        ValueError: It is not protobuf.
    """
    # Structure comes first, so that a false guess costs nothing at the levels below.
    fields = list(_fields(data))
    return gather(
        (number, _decode_delimited(value, depth) if isinstance(value, bytes) else value) for number, value in fields
    )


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
    """Read a fixed-width number. An integer that is read as a float comes out absurdly large or small."""
    (number,) = struct.unpack("<d" if len(chunk) == 8 else "<f", chunk)
    if 1e-9 < abs(number) < 1e15:
        return float(number if len(chunk) == 8 else f"{number:.7g}")
    return int.from_bytes(chunk, "little")


def _decode_delimited(data: bytes, depth: int) -> Any:
    """Guess whether a length-delimited field is text, a message or bytes."""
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
