"""The records of a mitmproxy dump. Each is a tnetstring: a length, a colon, the payload and a mark of its type."""

import io
import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from mitmproxy.io import tnetstring

from flowtap.formats.entries import EntryError, RecordingError, entry_limit, too_deep, too_large
from flowtap_store.settings import settings
from flowtap_store.units import MB

# mitmproxy checks a record only by using it, so any of these may come from a damaged one.
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, AssertionError, ArithmeticError)
NO_FLOW = "it is not a flow as mitmproxy writes them"

_PREFIX = re.compile(rb"[0-9]{1,12}:")


class CutBytes(bytes):
    """The start of a body that is longer than the limit."""

    whole_size: int


def read_records(file: io.BufferedReader) -> Iterator[tuple[int, Any]]:
    """Number the decoded records from 1. An EntryError stands for one that cannot be decoded.

    Raises:
        RecordingError: The file breaks off.
    """
    offset = 0
    for position in count(1):
        prefix, where = _read_prefix(file), f"after entry {position - 1}, at byte {offset}"
        if not prefix.strip() and not file.read(MB).strip():
            return
        if not _PREFIX.fullmatch(prefix):
            raise RecordingError(f"it is {'damaged' if file.peek() else 'cut short'} {where}")
        size = int(prefix[:-1]) + 1
        try:
            yield position, _record(file, prefix, size)
        except EOFError:
            raise RecordingError(f"it is cut short {where}") from None
        offset += len(prefix) + size


def _read_prefix(file: io.BufferedReader) -> bytes:
    digits = b""
    while (character := file.read(1)).isdigit() and len(digits) < 12:
        digits += character
    return digits + character


def _record(file: io.BufferedReader, prefix: bytes, size: int) -> Any:
    try:
        if size > max(MB, settings().max_body) and file.seekable():
            return _LargeRecord(file).read(prefix)
        if size > entry_limit():
            for passed in range(0, size, MB):
                _read_exactly(file, min(MB, size - passed))
            return too_large()
        return tnetstring.loads(prefix + _read_exactly(file, size))
    except EntryError as error:
        return error
    except RecursionError:
        return too_deep()
    except DAMAGE:
        return EntryError(NO_FLOW)


def _read_exactly(file: io.BufferedReader, size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise EOFError
    return data


class _LargeRecord:
    """Reads a record value by value, and of a long body only the start. It needs to seek, as types come last."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self._room = entry_limit()

    def read(self, prefix: bytes) -> Any:
        start, size = self._file.tell(), int(prefix[:-1])
        if self._file.seek(0, io.SEEK_END) <= start + size:
            raise EOFError
        self._file.seek(start)
        try:
            return self._value(prefix, start + size + 1)
        finally:
            self._file.seek(start + size + 1)

    def _value(self, prefix: bytes, parent_end: int) -> Any:
        start, size = self._file.tell(), int(prefix.removesuffix(b":"))
        if (end := start + size) >= parent_end:
            raise EntryError(NO_FLOW)
        if size <= settings().max_body:
            return tnetstring.loads(prefix + self._take(size + 1))
        self._file.seek(end)
        kind = self._file.read(1)
        self._file.seek(start)
        value = self._long_value(kind, size, end)
        self._file.seek(end + 1)
        return value

    def _long_value(self, kind: bytes, size: int, end: int) -> Any:
        if kind == b",":
            body = CutBytes(self._take(settings().max_body + 1))
            body.whole_size = size
            return body
        if kind not in b"]}":
            return tnetstring.loads(b"%d:%s" % (size, self._take(size + 1)))
        items = []
        while self._file.tell() < end:
            items.append(self._value(_read_prefix(self._file), end))
        return items if kind == b"]" else dict(zip(items[::2], items[1::2], strict=True))

    def _take(self, size: int) -> bytes:
        self._room -= size
        if self._room < 0:
            raise too_large()
        return self._file.read(size)
