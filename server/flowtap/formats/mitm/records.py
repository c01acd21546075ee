"""The records of a mitmproxy dump. Each is a tnetstring: a length, a colon, the payload and one byte for its type."""

import io
import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from mitmproxy.io import tnetstring

from flowtap.formats.entries import EntryError, RecordingError, entry_limit, too_deep, too_large
from flowtap_store.settings import settings
from flowtap_store.units import MB

# mitmproxy does not validate a record, so using a damaged one may raise any of these.
DAMAGED_RECORD_ERRORS = (ValueError, TypeError, LookupError, AttributeError, AssertionError, ArithmeticError)

_MAX_DIGITS = 12
_PREFIX = re.compile(rb"[0-9]{1,%d}:" % _MAX_DIGITS)
_BYTES_TYPE = b","
_LIST_TYPE = b"]"
_DICT_TYPE = b"}"


class CutBytes(bytes):
    """The start of a body that is longer than the limit."""

    whole_size: int


def not_a_flow() -> EntryError:
    return EntryError("it is not a flow as mitmproxy writes them")


def read_records(file: io.BufferedReader) -> Iterator[tuple[int, Any]]:
    """Yield the decoded records, numbered from 1. An EntryError takes the place of one that cannot be decoded.

    Raises:
        RecordingError: The file cannot be read any further.
    """
    offset = 0
    for position in count(1):
        where = f"after entry {position - 1}, at byte {offset}"
        prefix = _read_prefix(file)
        if not prefix.strip() and not file.read(MB).strip():
            return
        if not _PREFIX.fullmatch(prefix):
            if file.peek():
                raise RecordingError(f"it is damaged {where}")
            raise RecordingError(f"it is cut short {where}")
        size = int(prefix[:-1]) + 1
        try:
            yield position, _read_record(file, prefix, size)
        except EOFError:
            raise RecordingError(f"it is cut short {where}") from None
        offset += len(prefix) + size


def _read_prefix(file: io.BufferedReader) -> bytes:
    """Read the digits of a length and the one byte after them, which should be a colon."""
    prefix = b""
    while True:
        byte = file.read(1)
        prefix += byte
        if not byte.isdigit() or len(prefix) > _MAX_DIGITS:
            return prefix


def _read_record(file: io.BufferedReader, prefix: bytes, size: int) -> Any:
    try:
        if size > max(MB, settings().max_body) and file.seekable():
            return _LargeRecordReader(file).read(prefix)
        if size > entry_limit():
            for skipped in range(0, size, MB):
                _read_exactly(file, min(MB, size - skipped))
            return too_large()
        return tnetstring.loads(prefix + _read_exactly(file, size))
    except EntryError as error:
        return error
    except RecursionError:
        return too_deep()
    except DAMAGED_RECORD_ERRORS:
        return not_a_flow()


def _read_exactly(file: io.BufferedReader, size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise EOFError
    return data


class _LargeRecordReader:
    """Reads a record one value at a time, and keeps only the start of a long body.

    It has to seek, because the type of a value comes after its payload.
    """

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self._budget = entry_limit()

    def read(self, prefix: bytes) -> Any:
        start = self._file.tell()
        end = start + int(prefix[:-1]) + 1
        if self._file.seek(0, io.SEEK_END) < end:
            raise EOFError
        self._file.seek(start)
        try:
            return self._read_value(prefix, end)
        finally:
            self._file.seek(end)

    def _read_value(self, prefix: bytes, parent_end: int) -> Any:
        start = self._file.tell()
        size = int(prefix.removesuffix(b":"))
        end = start + size
        if end >= parent_end:
            raise not_a_flow()
        if size <= settings().max_body:
            return tnetstring.loads(prefix + self._read_within_budget(size + 1))
        self._file.seek(end)
        value_type = self._file.read(1)
        self._file.seek(start)
        value = self._read_long_value(value_type, size, end)
        self._file.seek(end + 1)
        return value

    def _read_long_value(self, value_type: bytes, size: int, end: int) -> Any:
        if value_type == _BYTES_TYPE:
            body = CutBytes(self._read_within_budget(settings().max_body + 1))
            body.whole_size = size
            return body
        if value_type not in (_LIST_TYPE, _DICT_TYPE):
            return tnetstring.loads(b"%d:%s" % (size, self._read_within_budget(size + 1)))
        items = []
        while self._file.tell() < end:
            items.append(self._read_value(_read_prefix(self._file), end))
        if value_type == _LIST_TYPE:
            return items
        return dict(zip(items[::2], items[1::2], strict=True))

    def _read_within_budget(self, size: int) -> bytes:
        self._budget -= size
        if self._budget < 0:
            raise too_large()
        return self._file.read(size)
