"""The connection to a store, on SQLite or PostgreSQL: its transactions, and its errors in plain words."""

import errno
import os
import re
import sqlite3
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, exc, make_url

from flowtap_store.db.backends.base import LOCK_WAIT_SECONDS, Backend
from flowtap_store.db.backends.sqlite import SqliteBackend
from flowtap_store.db.text_index.builder import IndexBuilder
from flowtap_store.errors import StoreBusyError, StoreError, StoreFullError, UsageError

_OPENING_WAIT_SECONDS = 20
_CHECK_SECONDS = 2
# libpq gives no code for a failed login, only the server's words.
_LOGIN_REFUSED = re.compile("authentication failed|no password supplied|does not exist|pg_hba.conf|permission denied")
_MISTYPED_URL = re.compile(r"(^|[\\/])postgres(ql)?(\+\w+)?:|(^|\s)(host|dbname|password) ?=", re.IGNORECASE)
_TEMPORARY_ERRORS = exc.OperationalError | exc.InterfaceError | exc.TimeoutError | sqlite3.OperationalError | OSError
_BAD_PATH_CODES = (
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST),
    *(errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL, "SQLITE_CANTOPEN", "SQLITE_READONLY_DIRECTORY", "SQLITE_READONLY"),
)


class RowConflictError(StoreError):
    """A new row does not fit those that are stored."""


class Database:
    """Connects on first use, and then creates or migrates the schema.

    With `must_exist`, only a write creates the store. Until one has, each read raises `StoreMissingError`.
    """

    def __init__(self, location: str | os.PathLike[str], *, must_exist: bool = False) -> None:
        url = _parse_location(os.fspath(location))
        self.path: Path | None = None
        self.backend: Backend
        if url.drivername == "sqlite":
            self.path = Path(url.database or "")
            self.backend = SqliteBackend(self.path)
        else:
            from flowtap_store.db.backends.postgres import PostgresBackend  # Its dialect is slow to load.

            self.backend = PostgresBackend(url)
        self.location_with_password = os.fspath(self.path or location)
        """For a child process to open the same store. Never show it."""
        self.index_builder = IndexBuilder(self.location_with_password)
        self._must_exist = must_exist
        self._engine: Engine | None = None
        self._opening = threading.Lock()

    def __str__(self) -> str:
        """Return where the store is, without any password."""
        return self.backend.location

    def open(self, *, for_writing: bool = False) -> Engine:
        """Connect now, as the first read or the first write would.

        Raises:
            StoreBusyError: It is locked, full or unreachable.
            StoreMissingError: It must exist, and does not.
            StoreError: It is no flowtap store, is from a newer version, or is read-only and wanted for writing.
        """
        if for_writing and self.backend.is_open_read_only:
            self._check_permissions()
            self.close()  # It has been made writable since.
            self._engine = None
        if self._engine:
            return self._engine
        if for_writing:
            self._check_permissions()
        if not self._opening.acquire(timeout=_OPENING_WAIT_SECONDS):
            raise StoreBusyError(f"The store at {self} is unavailable: it is still being opened. Try again.")
        try:
            with self._translated_errors():
                self._engine = self._engine or self.backend.open(create=for_writing or not self._must_exist)
                return self._engine
        finally:
            self._opening.release()

    def check_writable(self) -> None:
        """Raise if the store will never take a write. One that is busy, or silent for a moment, passes.

        Raises:
            StoreError: It is no flowtap store, or this user may not write to it.
        """
        outcome: Future[None] = Future()

        def attempt() -> None:
            try:
                with self.write(wait=0.01):
                    pass
            except Exception as error:
                outcome.set_exception(error)
            else:
                outcome.set_result(None)

        with suppress(StoreBusyError, TimeoutError):
            self._check_permissions()  # Not in the thread: this refusal must not depend on the machine's speed.
            threading.Thread(target=attempt, name="flowtap-check", daemon=True).start()
            outcome.result(_CHECK_SECONDS)

    def close(self) -> None:
        """Close every connection."""
        self.index_builder.stop()
        if self._engine:
            self._engine.dispose()
        self.backend.close()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Open a transaction that sees one snapshot. Keep it short: SQLite's log cannot shrink meanwhile."""
        with self._translated_errors(), self.open().connect() as connection:
            self.backend.begin_read(connection)
            yield connection

    @contextmanager
    def write(self, wait: float = LOCK_WAIT_SECONDS) -> Iterator[Connection]:
        """Open a transaction that is the only writer while it lasts. It waits `wait` seconds for the lock."""
        with self._translated_errors(), self.open(for_writing=True).begin() as connection:
            self.backend.begin_write(connection, wait, may_use_reserve=False)
            yield connection

    @contextmanager
    def write_pipelined(self, wait: float) -> Iterator[Connection]:
        """Like `write`, but only a statement that returns rows waits for the server. So the lock is held briefly.

        An error may come from a later statement than the one that caused it, and `rowcount` is unknown.
        """
        with (
            self._translated_errors(),
            self.open(for_writing=True).connect() as connection,
            self.backend.pipeline(connection),
        ):
            self.backend.begin_write(connection, wait, may_use_reserve=False)
            yield connection
            connection.commit()

    @contextmanager
    def write_to_free_space(self) -> Iterator[Connection]:
        """Open one of a series of transactions that delete. It may use the disk space that `write` leaves free."""
        with self._translated_errors(), self.open(for_writing=True).begin() as connection:
            self.backend.begin_write(connection, LOCK_WAIT_SECONDS, may_use_reserve=True)
            began = time.monotonic()
            yield connection
        time.sleep((time.monotonic() - began) / 4)  # SQLite's writers do not queue, so give a tap time to write.

    def size(self) -> int:
        """Return the bytes that the store takes on disk."""
        with self.read() as connection:
            return self.backend.size(connection)

    def used_size(self) -> int:
        """Return the size without the parts that are known to be free."""
        with self.read() as connection:
            return self.backend.used_size(connection)

    def release_free_space(self) -> None:
        """Give back the space that is quick to give back, which makes room for further deleting."""
        with self._translated_errors():
            self.backend.release_free_space(self.open(for_writing=True))

    def tidy(self) -> None:
        """Make the space of deleted rows usable again. Unlike `compact`, it never holds up a tap."""
        with self._translated_errors():
            self.backend.tidy(self.open(for_writing=True))

    def compact(self) -> None:
        """Give the space of deleted rows back to the disk.

        Raises:
            StoreBusyError: Another program is in the way, or there is no room to work in. No data is lost.
        """
        with self._translated_errors():
            self.backend.compact(self.open(for_writing=True))

    def _check_permissions(self) -> None:
        with self._translated_errors():
            self.backend.check_permissions()

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        """Turn a driver's error into a `StoreError`. The cause is dropped, since its message may show traffic."""
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError, sqlite3.Error, OSError) as error:
            raise self._translated(error) from None

    def _translated(self, error: Exception) -> StoreError:
        cause = getattr(error, "orig", None) or error
        reason = _reason_of(cause)
        unavailable = f"The store at {self} is unavailable"
        unusable = f"The store at {self} cannot be used"
        match _code_of(cause):
            case "SQLITE_FULL" | "SQLITE_IOERR_WRITE" | "SQLITE_IOERR_SHMSIZE" | "53100" | errno.ENOSPC:
                return StoreFullError(f"{unavailable}: {reason}. Make room on its disk, or choose another with --db.")
            case "42501":  # insufficient_privilege
                return StoreError(f"{unusable} for this: {reason}. Connect as a role that may write to it.")
            case "3F000":  # invalid_schema_name
                return StoreError(f"{unusable}: {reason}. Create the schema in search_path, and grant its use.")
            case "25006":  # read_only_sql_transaction, as during a failover
                return StoreBusyError(f"{unavailable} for writing: {reason}. Connect to the primary, as a writer.")
            case code if code in _BAD_PATH_CODES and not self._engine:
                return StoreError(f"{unusable}: {reason}. Check its path and permissions, or choose another with --db.")
        if isinstance(error, exc.IntegrityError):
            return RowConflictError(f"{unusable}: {reason}. Choose another with --db.")
        if not self.path and not self._engine and _LOGIN_REFUSED.search(reason):
            return StoreError(f"{unusable}: {reason}. Check the URL's user, password and database.")
        if isinstance(error, _TEMPORARY_ERRORS) or getattr(error, "connection_invalidated", False):
            remedy = "Free it" if self.path else "Check its server"
            return StoreBusyError(f"{unavailable}: {reason}. {remedy}, or choose another with --db.")
        return StoreError(f"{unusable}: {reason}. Choose another with --db.")


def _reason_of(error: BaseException) -> str:
    if isinstance(error, exc.TimeoutError):
        return "all connections to it are waiting for an answer"
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.strerror} ({error.filename})"
    return str(error).partition("\n")[0].rstrip(".")


def _code_of(error: BaseException) -> object:
    """Return the code that SQLite, PostgreSQL or the operating system gave the error."""
    for name in ("sqlite_errorname", "sqlstate", "errno"):
        if hasattr(error, name):
            return getattr(error, name)
    return None


def _parse_location(location: str) -> URL:
    """Read a file's path or a URL. An error never repeats the text, since that may hold a password."""
    if "://" not in location and not _MISTYPED_URL.search(location):
        return URL.create("sqlite", database=str(Path(location).expanduser().absolute()))
    with suppress(exc.ArgumentError, ValueError):
        url = make_url(location)
        is_ambiguous = location.count("@") > 1 or "password=" in (url.password or "")
        if url.get_backend_name() in ("postgres", "postgresql") and not is_ambiguous:
            return url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() == "sqlite" and url.database:
            return _parse_location(url.database)
    raise UsageError("The store must be a file's path or a postgresql://USER:PASSWORD@HOST/NAME URL (escape @ as %40).")
