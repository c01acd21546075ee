"""Temporary files for the snapshots that do not fit into the recording queue's memory.

- The files have no names (on Windows they are deleted on close), so they vanish with the process, even if it is
  killed. Only their owner can read them.
- Many snapshots share a file, since macOS gives a process only 256 open files, sockets included.
- A file is closed, which frees its space, as soon as all of its records are released.
- Every call may wait for the disk. None is made on the event loop.
"""

import errno
import shutil
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

from flowtap_store.units import MB

MAX_SPILL = 4096 * MB
_MAX_FILES = 16


@dataclass(eq=False)
class _File:
    handle: IO[bytes]
    size: int = 0
    records: int = 0


class SpillRecord(NamedTuple):
    """Where a list of byte strings lies on disk."""

    file: _File
    start: int
    lengths: tuple[int, ...]


class Spill:
    """Writes records to temporary files, and reads them back. It is safe to share between threads."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder = folder
        self._limit = limit
        self._files: list[_File] = []
        self._lock = threading.Lock()

    def write(self, contents: Sequence[Sequence[bytes]]) -> list[SpillRecord]:
        """Write a record for each list of byte strings: all of them, or none.

        Raises:
            OSError: There is no space, or the folder cannot be written to.
        """
        with self._lock:
            self._check_space(sum(len(part) for part in chain.from_iterable(contents)))
            file = self._current_file()
            records = []
            try:
                # A buffer of its own, so that a failed write leaves no bytes behind that a later call would flush.
                with open(file.handle.fileno(), "wb", closefd=False) as output:
                    position = output.seek(file.size)
                    for parts in contents:
                        output.writelines(parts)
                        records.append(SpillRecord(file, position, tuple(map(len, parts))))
                        position += sum(records[-1].lengths)
            except OSError:
                self._close_if_unused(file)
                raise
            file.size = position
            file.records += len(records)
            return records

    def read(self, record: SpillRecord) -> list[bytes]:
        """Return the byte strings of a record.

        Raises:
            OSError: The disk failed.
        """
        with self._lock, open(record.file.handle.fileno(), "rb", closefd=False) as source:
            source.seek(record.start)
            return [source.read(length) for length in record.lengths]

    def release(self, record: SpillRecord) -> None:
        """Give up a record that will not be read again."""
        with self._lock:
            record.file.records -= 1
            self._close_if_unused(record.file)

    def close(self) -> None:
        """Close every file, which deletes it."""
        with self._lock:
            for file in list(self._files):
                self._close(file)

    def _check_space(self, size: int) -> None:
        used = size + sum(file.size for file in self._files)
        if used > self._limit:
            raise OSError(errno.EFBIG, "Its temporary files have reached their limit")
        # The store needs as much space again, to take these flows.
        if used > shutil.disk_usage(self._folder).free - size:
            raise OSError(errno.ENOSPC, "The disk is nearly full")

    def _current_file(self) -> _File:
        if not self._files or self._files[-1].size >= self._limit / _MAX_FILES:
            handle = tempfile.TemporaryFile(buffering=0, prefix="flowtap-", dir=self._folder)  # noqa: SIM115
            self._files.append(_File(handle))
        return self._files[-1]

    def _close_if_unused(self, file: _File) -> None:
        if file.records == 0 and file in self._files:
            self._close(file)

    def _close(self, file: _File) -> None:
        self._files.remove(file)
        with suppress(OSError):  # A network disk may report a failed write only now. Nothing in it is needed.
            file.handle.close()
