"""Opening a recording. Its content decides the format, never its name."""

import io
import re
import zlib
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from flowtap.formats.entries import EntryResult, RecordingError, Skipped, check_expansion, not_a_recording
from flowtap.formats.interim import ExchangeStatus, without_interims
from flowtap.formats.registry import ALL_FORMATS
from flowtap_store.errors import NotFoundError
from flowtap_store.model.flow import Flow

_BUFFER_SIZE = 2**16
_GZIP_OR_ZLIB = re.compile(rb"\x1f\x8b\x08|\x78[\x01\x5e\x9c\xda]")


@dataclass(frozen=True)
class OpenedRecording:
    format: str
    results: Iterator[EntryResult]
    """Raises RecordingError at the point where the file cannot be read any further."""


def read_flows(path: Path) -> Iterator[Flow]:
    """Yield every flow of a recording in any format, holding one at a time.

    Raises:
        NotFoundError: There is no such file.
        RecordingError: It is unreadable, not a recording, or damaged anywhere.
    """
    with open_file(path) as file:
        for result in read_recording(file).results:
            if isinstance(result, Skipped):
                raise RecordingError(str(result))
            if isinstance(result, Flow):
                yield result


@contextmanager
def open_file(path: Path) -> Iterator[io.BufferedReader]:
    """Open a file, and add its name to any error that is raised while it is read."""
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


def read_recording(file: io.BufferedReader) -> OpenedRecording:
    """Find the format of an open file. Its entries are read as `results` is consumed.

    Raises:
        RecordingError: It is in no known format.
    """
    file = _decompressed(file)
    if not file.peek():
        raise RecordingError("it is empty")
    for format in ALL_FORMATS:
        if format.reader and format.recognises and format.recognises(file):
            return OpenedRecording(format.name, _read_entries(format.reader, file))
    raise not_a_recording()


@contextmanager
def open_again(file: io.BufferedReader) -> Iterator[io.BufferedReader]:
    """Open the file that a reader was given once more, at its start. For a reader that must look ahead."""
    with Path(file.name).open("rb") as again:
        yield _decompressed(again)


def _decompressed(file: io.BufferedReader) -> io.BufferedReader:
    if not _GZIP_OR_ZLIB.match(file.peek()):
        return file
    decompressed: Any = _DecompressedFile(file)
    return io.BufferedReader(decompressed, _BUFFER_SIZE)


def _read_entries(reader: str, file: io.BufferedReader) -> Iterator[EntryResult]:
    read = resolve_name(reader)
    try:
        yield from without_interims(read(file), _exchange_status)
    except UnicodeError:
        raise RecordingError("its text is cut short or damaged") from None


def _exchange_status(result: EntryResult) -> ExchangeStatus | None:
    # Without a start time, nothing shows that two entries belong to one exchange.
    if not isinstance(result, Flow) or not result.started:
        return None
    return ExchangeStatus(exchange=hash((result.started, result.method, result.url)), status=result.status)


class _DecompressedFile(io.RawIOBase):
    """Reads the content of a zlib or gzip file. If the file is cut short, the content ends early too."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.name = file.name
        self._file = file
        self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        self._produced = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        target = memoryview(buffer)
        data = self._decompress(len(target))
        self._produced += len(data)
        check_expansion(self._produced, self._file.tell() - len(self._inflater.unconsumed_tail))
        target[: len(data)] = data
        return len(data)

    def _decompress(self, size: int) -> bytes:
        """Return up to `size` more bytes. The result is empty only at the end."""
        while not self._inflater.eof:
            compressed = self._inflater.unconsumed_tail or self._file.read(_BUFFER_SIZE)
            try:
                data = self._inflater.decompress(compressed, size)
            except zlib.error:
                raise RecordingError(f"its compressed data is damaged before byte {self._file.tell()}") from None
            if data or not compressed:
                return data
        return b""
