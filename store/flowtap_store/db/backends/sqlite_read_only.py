"""Reading an SQLite store that this user may not write to. Nothing in its folder is changed or created.

- With a log and its index (`-wal` and `-shm`), it is read in place, with locks, since its owner may be recording.
- With no log, it is read in place without locks. To take them, SQLite would create a log.
- With a log but no index, or with a journal, it is read from a temporary copy, in which SQLite recovers it.
- With an older schema, it is read from a temporary copy, which is migrated.

The owner may start or stop recording at any time, so each read chooses again if the files have changed.
"""

import shutil
import sqlite3
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import Engine, NullPool, create_engine

from flowtap_store.db import migrations
from flowtap_store.db.backends.base import LOCK_WAIT_SECONDS
from flowtap_store.db.backends.sqlite_files import file_size, file_uri, side_file
from flowtap_store.errors import StoreError

_COPY_BACKOFF_FACTOR = 10
"""A copy serves for at least this many times as long as it took to make, however often the store changes."""


class ReadOnlyFile:
    """Gives an engine that reads a store in place or from a copy, as its files allow."""

    def __init__(self, path: Path) -> None:
        self.engine = _unpooled_engine(self._connect)
        self._path = path
        self._choosing = threading.Lock()
        self._uri = ""
        self._chosen_for: list[tuple[str, int, int]] | None = None
        self._keep_until = 0.0
        self._delete_copy: Callable[[], object] = lambda: None

    def close(self) -> None:
        """Delete the temporary copy, if there is one."""
        self._delete_copy()
        self._chosen_for = None
        self._keep_until = 0.0

    def _connect(self) -> sqlite3.Connection:
        with self._choosing:
            state = self._state_of_files()
            if state != self._chosen_for and time.monotonic() >= self._keep_until:
                self.close()
                self._uri = self._choose_uri()
                self._chosen_for = state
            return _connect_to(self._uri)

    def _state_of_files(self) -> list[tuple[str, int, int]]:
        state = []
        for suffix in ("", "-wal", "-shm", "-journal"):
            with suppress(FileNotFoundError):
                status = side_file(self._path, suffix).stat()
                state.append((suffix, status.st_size, status.st_mtime_ns))
        return state

    def _choose_uri(self) -> str:
        in_place = self._uri_in_place()
        if in_place:
            with _unpooled_engine(lambda: _connect_to(in_place)).connect() as connection:
                if migrations.stored_revision(connection, str(self._path)) == migrations.REVISIONS[-1]:
                    return in_place

        began = time.monotonic()
        folder = tempfile.mkdtemp(prefix="flowtap-")
        self._delete_copy = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        copy = Path(folder) / "copy.db"
        self._copy_to(copy, in_place)
        with _unpooled_engine(lambda: _connect_to(file_uri(copy, "mode=rw"))).begin() as connection:
            migrations.upgrade(connection, str(self._path))
        ended = time.monotonic()
        if side_file(self._path, "-shm").exists():  # It is in use, and may change again before the next read.
            self._keep_until = ended + _COPY_BACKOFF_FACTOR * (ended - began)
        return file_uri(copy, "immutable=1")

    def _uri_in_place(self) -> str | None:
        log = side_file(self._path, "-wal")
        if log.exists() and side_file(self._path, "-shm").exists():
            return file_uri(self._path, "mode=ro&readonly_shm=1")
        if file_size(log) or file_size(side_file(self._path, "-journal")):
            return None
        return file_uri(self._path, "immutable=1")

    def _copy_to(self, copy: Path, in_place: str | None) -> None:
        if shutil.disk_usage(copy.parent).free < file_size(self._path):
            raise StoreError(
                f"The read-only store at {self._path} must be read from a copy, and {copy.parent.parent} has no room "
                "for one. Set TMPDIR to a folder that has, or open the store once as a user who may write to it."
            )
        if in_place:
            with closing(_connect_to(in_place)) as source, closing(sqlite3.connect(copy)) as target:
                source.backup(target)
            return
        for suffix in ("", "-wal", "-journal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(side_file(self._path, suffix), side_file(copy, suffix))


def _connect_to(uri: str) -> sqlite3.Connection:
    return sqlite3.connect(uri, uri=True, timeout=LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False)


def _unpooled_engine(connect: Callable[[], sqlite3.Connection]) -> Engine:
    return create_engine("sqlite://", creator=connect, poolclass=NullPool)
