"""Opening a recording. Its content decides the format, never its name."""

import io
import json
import re
import zlib
from collections.abc import Buffer, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowtap.formats.chls import read_chls
from flowtap.formats.chlsj import read_chlsj
from flowtap.formats.chlsx import read_chlsx
from flowtap.formats.chlz import read_chlz
from flowtap.formats.entries import NO_RECORDING, Outcome, RecordingError, Skipped
from flowtap.formats.har_reading import read_har
from flowtap.formats.interim import Listing, without_interims
from flowtap_store.errors import NotFoundError
from flowtap_store.model.flow import Flow
from flowtap_store.settings import settings
from flowtap_store.units import format_size

type Reader = Callable[[io.BufferedReader], Iterator[Outcome]]

_BUFFER = 2**16
_COMPRESSED = re.compile(rb"\x1f\x8b\x08|\x78[\x01\x5e\x9c\xda]")
_MOST_EXPANSION = 500  # Real recordings shrink to a tenth or a twentieth. Deflate's utmost is 1,032.


def _read_mitm(file: io.BufferedReader) -> Iterator[Outcome]:
    from flowtap.formats.mitm_reading import read_mitm  # mitmproxy is slow to import.

    return read_mitm(file)


_BY_FIRST_BYTES: dict[bytes, tuple[str, Reader]] = {
    rb"PK(\x03\x04|\x05\x06)": ("chlz", read_chlz),
    rb"\xac\xed\x00\x05": ("chls", read_chls),
    rb"[0-9]{1,12}:[0-9]{1,3}:": ("mitm", _read_mitm),
}
_BY_FIRST_CHARACTER: dict[str, tuple[str, Reader]] = {
    "{": ("har", read_har),
    "[": ("chlsj", read_chlsj),
    "<": ("chlsx", read_chlsx),
}


@dataclass(frozen=True)
class Recording:
    format: str
    outcomes: Iterator[Outcome]
    """Raises RecordingError where the file breaks off."""


def read_flows(path: Path) -> Iterator[Flow]:
    """Every flow of a recording in any format, in flat memory.

    Raises:
        NotFoundError: There is no such file.
        RecordingError: It is unreadable, no recording, or damaged anywhere.
    """
    with open_file(path) as file:
        for outcome in read_recording(file).outcomes:
            if isinstance(outcome, Skipped):
                raise RecordingError(str(outcome))
            if isinstance(outcome, Flow):
                yield outcome


@contextmanager
def open_file(path: Path) -> Iterator[io.BufferedReader]:
    """Open a file, and put its name into whatever goes wrong while it is read."""
    try:
        if "\0" in str(path) or not path.exists():
            raise NotFoundError(f"There is no file {path}. Check the path; a relative one starts at {Path.cwd()}.")
        if not path.is_file():
            raise RecordingError("it is not a regular file. Give the path of the recording itself")
        with path.open("rb") as file:
            yield file
    except RecordingError as error:
        raise RecordingError(f"Cannot read {path}: {error}.") from None
    except OSError as error:
        raise RecordingError(f"Cannot read {path}: {error.strerror}.") from error


def read_recording(file: io.BufferedReader) -> Recording:
    """
    Raises:
        RecordingError: It is in no known format.
    """
    stream = _inflated(file) if _COMPRESSED.match(file.peek()) else file
    if not (head := stream.peek()):
        raise RecordingError("it is empty")
    first_character = head.decode(json.detect_encoding(head), "replace").lstrip()[:1]
    by_bytes = (found for pattern, found in _BY_FIRST_BYTES.items() if re.match(pattern, head))
    if not (found := next(by_bytes, _BY_FIRST_CHARACTER.get(first_character))):
        raise RecordingError(NO_RECORDING)
    name, read = found
    return Recording(name, _outcomes(read, stream))


def _outcomes(read: Reader, stream: io.BufferedReader) -> Iterator[Outcome]:
    try:
        yield from without_interims(read(stream), _listing_of)
    except UnicodeError:
        raise RecordingError("its text is cut short or damaged") from None


def _listing_of(outcome: Outcome) -> Listing | None:
    if not isinstance(outcome, Flow) or not outcome.started:  # Without a start, nothing ties two entries.
        return None
    return Listing(exchange=hash((outcome.started, outcome.method, outcome.url)), status=outcome.status)


def _inflated(file: io.BufferedReader) -> io.BufferedReader:
    raw: Any = _Inflating(file)
    return io.BufferedReader(raw, _BUFFER)


class _Inflating(io.RawIOBase):
    """A zlib or gzip file as what it holds. Where the file is cut short, so is that."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        self._produced = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        target, data = memoryview(buffer), b""
        while not data and not self._inflater.eof:
            piece = self._inflater.unconsumed_tail or self._file.read(_BUFFER)
            try:
                data = self._inflater.decompress(piece, len(target))
            except zlib.error:
                raise RecordingError(f"its compressed data is damaged before byte {self._file.tell()}") from None
            if not piece:
                break
        self._produced += len(data)
        limit = settings().max_decompressed
        if self._produced > max(limit, _MOST_EXPANSION * (self._file.tell() - len(self._inflater.unconsumed_tail))):
            raise RecordingError(
                f"it expands more than {_MOST_EXPANSION}-fold, past the limit of {format_size(limit)}. "
                "If you trust it, decompress it first"
            )
        target[: len(data)] = data
        return len(data)
