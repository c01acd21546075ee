"""Protobuf without a schema: fields by their numbers, with types that are guesses.

mitmproxy's content view is not used: it has no nesting limit, so 80 KB of nested messages crash the
process, and its output is YAML, which takes some 60 times as long to read back as to produce.
"""

import re
import struct
from array import array
from collections.abc import Iterator
from itertools import islice
from typing import Any

from flowtap_store.codecs.placeholder import Placeholder
from flowtap_store.model.codec import MAX_VALUES, TooManyValuesError, check_value_count
from flowtap_store.model.json_values import gather
from flowtap_store.model.text import to_text
from flowtap_store.units import format_size

MAX_DEPTH = 32
_MAX_HEX_BYTES = 256
_HEX = re.compile(r"0x(?:[0-9a-fA-F]{2})++")

# The wire types.
VARINT = 0
FIXED64 = 1
DELIMITED = 2
FIXED32 = 5


class ValueCount:
    """Counts the values of one body, however many messages it has."""

    def __init__(self) -> None:
        self._count = 0

    def add(self, count: int) -> None:
        """Raise `TooManyValuesError` if these make the body too large to decode."""
        self._count += count
        check_value_count(self._count)


def decode_by_number(data: bytes, count: ValueCount, depth: int = 0) -> dict[str, Any]:
    """Return the fields by number. A length-delimited field becomes text, a message or a placeholder.

    Raises:
        ValueError: It is not protobuf.
    """
    # This whole level is read first, so that a wrong guess costs nothing at the levels below.
    raw_fields = list(islice(read_fields(data), MAX_VALUES + 1))
    count.add(len(raw_fields))
    fields = []
    for number, value in raw_fields:
        if isinstance(value, bytes):
            value = decode_delimited(value, count, depth)
        fields.append((str(number), value))
    return gather(fields)


def write_delimited(number: int, data: bytes) -> bytes:
    """Return a message that has one length-delimited field."""
    return _write_varint(number << 3 | DELIMITED) + _write_varint(len(data)) + data


def _write_varint(value: int) -> bytes:
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + _write_varint(value >> 7)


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


def read_fields(data: bytes) -> Iterator[tuple[int, int | float | bytes]]:
    """Yield the number and the value of each field of one message."""
    position = 0
    while position < len(data):
        tag, position = _read_varint(data, position)
        number = tag >> 3
        wire_type = tag & 7
        if not 0 < number < 2**29:
            raise ValueError("invalid field number")
        if wire_type == VARINT:
            value, position = _read_varint(data, position)
            yield number, signed(value)
        elif wire_type == DELIMITED:
            length, position = _read_varint(data, position)
            chunk, position = _read_bytes(data, position, length)
            yield number, chunk
        elif wire_type == FIXED64:
            chunk, position = _read_bytes(data, position, 8)
            yield number, decode_fixed(chunk)
        elif wire_type == FIXED32:
            chunk, position = _read_bytes(data, position, 4)
            yield number, decode_fixed(chunk)
        else:
            raise ValueError("invalid wire type")


def signed(varint: int) -> int:
    """Read a varint as a signed number. A negative one is sent as its two's complement."""
    if varint >= 2**63:
        return varint - 2**64
    return varint


def decode_fixed(chunk: bytes) -> int | float:
    """Guess whether a fixed-width number is a float. An integer that is read as one comes out very large or small."""
    is_double = len(chunk) == 8
    [number] = struct.unpack("<d" if is_double else "<f", chunk)
    if not 1e-9 < abs(number) < 1e15:
        return int.from_bytes(chunk, "little")
    if is_double:
        return float(number)
    return shortest_float32(number)


def shortest_float32(number: float) -> float:
    """Round a finite 32-bit float. Seven digits are enough for most of them, and nine tell all of them apart."""
    rounded = (float(f"{number:.{digits}g}") for digits in (7, 8, 9))
    return next(short for short in rounded if array("f", [short])[0] == number)


def decode_delimited(data: bytes, count: ValueCount, depth: int) -> Any:
    """Guess whether a length-delimited field is text, a message or bytes."""
    text = to_text(data)
    if text.isprintable():
        return text
    # Field 1 of a message starts with a newline when it is length-delimited.
    may_be_message = text[0] == "\n" or not _is_text(text)
    if may_be_message and depth < MAX_DEPTH:
        try:
            return decode_by_number(data, count, depth + 1)
        except TooManyValuesError:
            raise
        except ValueError:
            pass
    return decode_bytes(data)


def decode_bytes(data: bytes) -> str:
    """Return bytes as text if they are text, and otherwise as hex or as a placeholder."""
    text = to_text(data)
    if _is_text(text):
        return text
    if len(data) <= _MAX_HEX_BYTES:
        return f"0x{data.hex()}"
    return Placeholder(f"[binary {format_size(len(data))}]")


def stands_for_bytes(text: str) -> bool:
    """Whether a decoded text is hex or a placeholder, and so is not what was sent."""
    return isinstance(text, Placeholder) or _HEX.fullmatch(text) is not None


def _is_text(text: str) -> bool:
    return "".join(text.split()).isprintable()
