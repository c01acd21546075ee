"""Protobuf without a schema.

mitmproxy's content view is not used: it has no nesting limit, so 80 KB of nested messages crash the
process, and its output is YAML, which takes some 60 times as long to read back as to produce.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from flowtap_store.codecs.placeholder import Placeholder
from flowtap_store.model.codec import Codec
from flowtap_store.model.content import Content
from flowtap_store.model.json_values import gather
from flowtap_store.model.text import to_text
from flowtap_store.units import format_size

_MAX_DEPTH = 32
_MAX_HEX_BYTES = 256
_MEDIA_TYPE = re.compile(r"(?!.*json).*(protobuf|[/+]proto$)")

# The wire types.
_VARINT = 0
_FIXED64 = 1
_DELIMITED = 2
_FIXED32 = 5


class ProtobufCodec(Codec):
    """Decodes a message to its fields, by their numbers. The types of the values are guesses."""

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
    # This whole level is read first, so that a wrong guess costs nothing at the levels below.
    raw_fields = list(_read_fields(data))
    fields = []
    for number, value in raw_fields:
        if isinstance(value, bytes):
            value = _decode_delimited(value, depth)
        fields.append((str(number), value))
    return gather(fields)


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return the value, and the position after it."""
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, position + count + 1
    raise ValueError("unfinished varint")


def _read_bytes(data: bytes, position: int, length: int) -> tuple[bytes, int]:
    """Return the bytes, and the position after them."""
    end = position + length
    if end > len(data):
        raise ValueError("unfinished field")
    return data[position:end], end


def _read_fields(data: bytes) -> Iterator[tuple[int, int | float | bytes]]:
    """Yield the number and the value of each field of one message."""
    position = 0
    while position < len(data):
        tag, position = _read_varint(data, position)
        number = tag >> 3
        wire_type = tag & 7
        if not 0 < number < 2**29:
            raise ValueError("invalid field number")
        if wire_type == _VARINT:
            value, position = _read_varint(data, position)
            if value >= 2**63:  # A negative number is sent as its two's complement.
                value -= 2**64
            yield number, value
        elif wire_type == _DELIMITED:
            length, position = _read_varint(data, position)
            chunk, position = _read_bytes(data, position, length)
            yield number, chunk
        elif wire_type == _FIXED64:
            chunk, position = _read_bytes(data, position, 8)
            yield number, _decode_fixed(chunk)
        elif wire_type == _FIXED32:
            chunk, position = _read_bytes(data, position, 4)
            yield number, _decode_fixed(chunk)
        else:
            raise ValueError("invalid wire type")


def _decode_fixed(chunk: bytes) -> int | float:
    """Guess whether a fixed-width number is a float. An integer that is read as one comes out very large or small."""
    is_double = len(chunk) == 8
    [number] = struct.unpack("<d" if is_double else "<f", chunk)
    if not 1e-9 < abs(number) < 1e15:
        return int.from_bytes(chunk, "little")
    if is_double:
        return float(number)
    # Seven digits are enough for most 32-bit floats, and nine tell all of them apart.
    rounded = (float(f"{number:.{digits}g}") for digits in (7, 8, 9))
    return next(short for short in rounded if struct.pack("<f", short) == chunk)


def _decode_delimited(data: bytes, depth: int) -> Any:
    """Guess whether a length-delimited field is text, a message or bytes."""
    text = to_text(data)
    if text.isprintable():
        return text
    is_text_with_line_breaks = "".join(text.split()).isprintable()
    # Field 1 of a message starts with a newline when it is length-delimited.
    may_be_message = not is_text_with_line_breaks or text[0] == "\n"
    if may_be_message and depth < _MAX_DEPTH:
        with suppress(ValueError):
            return decode_protobuf(data, depth + 1)
    if is_text_with_line_breaks:
        return text
    if len(data) <= _MAX_HEX_BYTES:
        return f"0x{data.hex()}"
    return Placeholder(f"[binary {format_size(len(data))}]")
