"""The parts of SQLite's file format that moving a page needs: https://www.sqlite.org/fileformat2.html

Pages are numbered from 1, and numbers are big-endian. Nothing here does I/O.
"""

import struct
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

# Offsets in the database header, which starts page 1.
HEADER_BYTES = 100
CHANGE_COUNTER = 24
PAGE_COUNT = 28
FIRST_TRUNK = 32
FREE_PAGE_COUNT = 36
SCHEMA_COOKIE = 40
VERSION_VALID_FOR = 92

LOCK_BYTE = 2**30
"""The page that holds this offset is never used."""

# The types of b-tree pages. The fourth, an index leaf, needs no special handling.
_INDEX_INTERIOR = 2
_TABLE_INTERIOR = 5
_TABLE_LEAF = 13
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
_JOURNAL_HEADER_BYTES = 512
_INTEGER_TYPES = (1, 2, 3, 4)
"""The serial types of a record that stand for an integer of as many bytes."""


class PageKind(Enum):
    """What a page that is in use holds."""

    SCHEMA = auto()
    """A page of the b-tree of `sqlite_schema`, whose rows name the roots of the other b-trees."""
    BTREE = auto()
    OVERFLOW = auto()


class Pointer(NamedTuple):
    """The place in a page at which the number of another page is written."""

    offset: int
    width: int
    to_kind: PageKind


def read_number(data: bytes, offset: int, width: int = 4) -> int:
    """Read an unsigned number of `width` bytes."""
    return int.from_bytes(data[offset : offset + width])


def page_size_of(header: bytes) -> int:
    """Return the size of every page, from the database header."""
    size = read_number(header, 16, 2)
    if size == 1:  # 65,536 does not fit into two bytes.
        return 65536
    return size


def usable_size_of(header: bytes) -> int:
    """Return the size of a page without the bytes that are reserved at its end."""
    return page_size_of(header) - header[20]


def pointers_in(page: bytes, number: int, kind: PageKind, usable_size: int) -> Iterator[Pointer]:
    """Yield every pointer in a page that is in use."""
    if kind == PageKind.OVERFLOW:
        if read_number(page, 0):
            yield Pointer(0, 4, PageKind.OVERFLOW)
        return

    header = HEADER_BYTES if number == 1 else 0
    page_type = page[header]
    is_interior = page_type in (_INDEX_INTERIOR, _TABLE_INTERIOR)
    cell_list = header + 8
    if is_interior:
        yield Pointer(header + 8, 4, kind)  # The rightmost child.
        cell_list += 4
    for cell in struct.unpack_from(f">{read_number(page, header + 3, 2)}H", page, cell_list):
        position = cell
        if is_interior:
            yield Pointer(position, 4, kind)
            position += 4
        if page_type == _TABLE_INTERIOR:
            continue
        payload_size, position = _read_varint(page, position)
        if page_type == _TABLE_LEAF:
            _, position = _read_varint(page, position)  # The rowid.
        local_size = _local_payload_size(payload_size, page_type, usable_size)
        if local_size < payload_size:
            yield Pointer(position + local_size, 4, PageKind.OVERFLOW)
        if kind == PageKind.SCHEMA:
            yield from _root_pointer(page, position)


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return the value, and the position after it."""
    value = 0
    for index in range(position, position + 8):
        value = value << 7 | data[index] & 0x7F
        if data[index] < 0x80:
            return value, index + 1
    return value << 8 | data[position + 8], position + 9


def _local_payload_size(payload_size: int, page_type: int, usable_size: int) -> int:
    """Return how much of a payload is in its cell. The rest is in overflow pages."""
    max_local = usable_size - 35
    if page_type != _TABLE_LEAF:
        max_local = (usable_size - 12) * 64 // 255 - 23
    if payload_size <= max_local:
        return payload_size
    min_local = (usable_size - 12) * 32 // 255 - 23
    remainder = min_local + (payload_size - min_local) % (usable_size - 4)
    if remainder <= max_local:
        return remainder
    return min_local


def _root_pointer(page: bytes, record: int) -> Iterator[Pointer]:
    """Yield the `rootpage` of a row of `sqlite_schema`, which follows three texts. A view has none."""
    header_size, position = _read_varint(page, record)
    value = record + header_size
    for _ in range(3):
        text_type, position = _read_varint(page, position)
        value += (text_type - 13) // 2
    root_type, _ = _read_varint(page, position)
    if root_type in _INTEGER_TYPES and read_number(page, value, root_type):
        yield Pointer(value, root_type, PageKind.BTREE)


def freelist_trunks(free_pages: list[int], usable_size: int) -> dict[int, bytes]:
    """Return the start of each trunk page of a freelist, by page number. The first page is the first trunk."""
    group_size = 1 + usable_size // 4 - 8  # The trunk and its leaves. SQLite leaves the last six entries unused.
    trunks = {}
    next_trunk = 0
    for start in reversed(range(0, len(free_pages), group_size)):
        trunk, *leaves = free_pages[start : start + group_size]
        trunks[trunk] = struct.pack(f">{2 + len(leaves)}I", next_trunk, len(leaves), *leaves)
        next_trunk = trunk
    return trunks


def journal_header(record_count: int, nonce: int, page_count: int, page_size: int) -> bytes:
    """Return the start of a rollback journal."""
    fields = struct.pack(">5I", record_count, nonce, page_count, _JOURNAL_HEADER_BYTES, page_size)
    return (_JOURNAL_MAGIC + fields).ljust(_JOURNAL_HEADER_BYTES, b"\0")


def journal_record(number: int, page: bytes, nonce: int) -> bytes:
    """Return the record that saves one page in a rollback journal."""
    checksum = (nonce + sum(page[len(page) - 200 : 0 : -200])) % 2**32
    return number.to_bytes(4) + page + checksum.to_bytes(4)
