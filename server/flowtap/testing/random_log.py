"""The random values that pytest's process has made, so that the tap can tell a fresh id from a constant one.

`uuid.uuid4` and `secrets` are watched where they get their bytes, so it does not matter how they were imported.
The log is a file beside the tap's store. It has only the first bytes of each value, since some are keys.
"""

import os
import random
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from flowtap.testing.patches import Patches

_FILE_NAME = "random.log"
_START_BYTES = 4


class RandomLogWriter:
    """Logs the random values of this process until it is closed."""

    def __init__(self, folder: Path) -> None:
        self._file = (folder / _FILE_NAME).open("ab", buffering=0)
        self._patches = Patches()
        self._patches.wrap(os, "urandom", self._log)
        self._patches.wrap(random.SystemRandom, "randbytes", self._log)

    def close(self) -> None:
        self._patches.undo()
        self._file.close()

    def _log(self, make: Callable[..., bytes], *arguments: Any, **options: Any) -> bytes:
        data = make(*arguments, **options)
        if len(data) >= _START_BYTES:
            with suppress(ValueError):  # Another thread has closed the log.
                self._file.write(data[:_START_BYTES])
        return data


class RandomLogReader:
    """The log, as the tap's process reads it."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / _FILE_NAME
        self._position = 0
        self._starts: set[bytes] = set()

    def has(self, data: bytes) -> bool:
        """Whether these bytes are a logged value, or the start of one."""
        with self._path.open("rb") as file:
            file.seek(self._position)
            while len(start := file.read(_START_BYTES)) == _START_BYTES:
                self._starts.add(start)
                self._position += _START_BYTES
        return data[:_START_BYTES] in self._starts
