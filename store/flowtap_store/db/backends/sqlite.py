"""A store in an SQLite file.

It is in WAL mode, and has `auto_vacuum = INCREMENTAL` unless flowtap 0.1.0 made it. Writes leave a little of the disk
free. On a disk with no room at all, not even a delete could be written.
"""

import shutil
import sqlite3
import threading
import time
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import Any, override

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Engine,
    LargeBinary,
    Table,
    create_engine,
    event,
    exc,
    func,
    literal,
)
from sqlalchemy.dialects import sqlite

from flowtap_store.db import migrations
from flowtap_store.db.backends.base import LOCK_WAIT_SECONDS, Backend, Upsert
from flowtap_store.db.backends.sqlite_files import file_size, first_unwritable, side_file
from flowtap_store.db.backends.sqlite_read_only import ReadOnlyFile
from flowtap_store.db.backends.sqlite_sole_use import close_connections_on_request, sole_use
from flowtap_store.errors import StoreBusyError, StoreError
from flowtap_store.private_files import create_private_file, private_lock
from flowtap_store.units import KB, MB

_RESERVE_BYTES = 256 * KB
_NEARLY_FULL_BYTES = 128 * MB
_QUICK_REBUILD_BYTES = 100 * MB
"""Rebuilding a store of this size holds up a tap for about a second."""
_MAX_PAGES = 2**32 - 2
_PAGES_PER_RELEASE = 2000


class SqliteBackend(Backend):
    """Opens, locks and compacts a store in an SQLite file."""

    empty_bytes = 100 * KB
    entry_bytes = 10

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path = path
        self._read_only_file: ReadOnlyFile | None = None
        self._closed = threading.Event()

    @override
    def open(self, *, create: bool) -> Engine:
        self.is_open_read_only = False
        self._closed.clear()
        if not create and not file_size(self._path):
            raise self.missing_error()
        self._create_file()
        if first_unwritable(self._path):
            return self._open_read_only()
        engine = _create_engine(self._path)
        try:
            self._migrate(engine, create=create)
            with engine.connect() as connection:
                if not _pragma(connection, "auto_vacuum"):  # Only such a file is ever shrunk in place.
                    close_connections_on_request(engine, self._path, until=self._closed)
        except BaseException:
            engine.dispose()
            raise
        return engine

    @override
    def close(self) -> None:
        self._closed.set()
        if self._read_only_file:
            self._read_only_file.close()

    @override
    def check_permissions(self) -> None:
        self._create_file()
        unwritable = first_unwritable(self._path)
        if unwritable:
            raise StoreError(
                f"The store at {self._path} cannot be written to, as {unwritable} is read-only. "
                "Make that writable, or choose another store with --db."
            )

    @override
    def begin_read(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    @override
    def begin_write(self, connection: Connection, wait: float, *, may_use_reserve: bool) -> None:
        if self._free_bytes() < _NEARLY_FULL_BYTES:
            _try_to_empty_log(connection, wait=0)
        _execute_with_timeout(connection, "BEGIN IMMEDIATE", wait)
        max_pages = _MAX_PAGES
        if not may_use_reserve:
            max_pages = self._pages_that_fit(connection)
        _pragma(connection, f"max_page_count = {max_pages}")

    @staticmethod
    @override
    def insert(table: Table) -> Upsert:
        return sqlite.insert(table)

    @override
    def holds_bytes(self, column: ColumnElement[Any], wanted: bytes) -> ColumnElement[bool]:
        return func.instr(column, literal(wanted, LargeBinary)) > 0

    @override
    def stored_length(self, column: ColumnElement[Any]) -> ColumnElement[int]:
        return func.length(column)

    @override
    def size(self, connection: Connection) -> int:
        return file_size(self._path) + file_size(side_file(self._path, "-wal"))

    @override
    def used_size(self, connection: Connection) -> int:
        used_pages = _pragma(connection, "page_count") - _pragma(connection, "freelist_count")
        return used_pages * _pragma(connection, "page_size")

    @override
    def release_free_space(self, engine: Engine) -> None:
        """Cut the free pages off the file, in steps whose log fits on the disk."""
        with engine.connect() as connection:
            unreleased = _pragma(connection, "freelist_count")
            while unreleased > 0 and _pragma(connection, "auto_vacuum"):
                self.begin_write(connection, LOCK_WAIT_SECONDS, may_use_reserve=True)
                # Moving one page also changes the pages that refer to it.
                fitting = self._free_bytes() // (8 * _pragma(connection, "page_size"))
                pages = max(1, min(fitting, _PAGES_PER_RELEASE))
                # The pragma moves a page for each row that is fetched, and SQLAlchemy would fetch none.
                with closing(connection.connection.cursor()) as cursor:
                    cursor.execute(f"PRAGMA incremental_vacuum({pages})")
                    cursor.fetchall()
                connection.commit()
                unreleased -= pages

    @override
    def tidy(self, engine: Engine) -> None:
        self.release_free_space(engine)
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()  # Writers go on during this part.
            _try_to_empty_log(connection, wait=0.1)

    @override
    def compact(self, engine: Engine) -> None:
        with engine.connect() as connection:
            self._empty_log(connection)
            used = self.used_size(connection)
            if _pragma(connection, "auto_vacuum"):
                if used < _QUICK_REBUILD_BYTES:
                    self._try_to_rebuild(connection)  # That also merges pages that are half empty.
                must_move_pages = False
            else:
                must_move_pages = file_size(self._path) > used and not self._try_to_rebuild(connection)
        if must_move_pages:
            self._shrink_in_place(engine)
        self.release_free_space(engine)
        with engine.connect() as connection:
            self._empty_log(connection)

    def _try_to_rebuild(self, connection: Connection) -> bool:
        """Run VACUUM if there is room for it, which also turns auto_vacuum on. Return whether it ran."""
        # It writes all that is kept twice: to a temporary file, and to the log.
        if self._free_bytes() < 2.2 * self.used_size(connection) + _RESERVE_BYTES:
            return False
        _pragma(connection, f"max_page_count = {_MAX_PAGES}")
        connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
        try:
            connection.exec_driver_sql("VACUUM")
        except exc.OperationalError as error:  # A quota, or the disk of the temporary file.
            if getattr(error.orig, "sqlite_errorname", None) in ("SQLITE_FULL", "SQLITE_IOERR_WRITE"):
                return False
            raise
        return True

    def _shrink_in_place(self, engine: Engine) -> None:
        from flowtap_store.db.backends.sqlite_shrinking import shrink_in_place  # Few processes ever need it.

        engine.dispose()
        with self._lock_file(), sole_use(self._path):
            shrink_in_place(self._path)

    def _empty_log(self, connection: Connection) -> None:
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while not _try_to_empty_log(connection, wait=0.2):  # Briefly, since writers are held up meanwhile.
            if time.monotonic() > deadline:
                raise StoreBusyError(
                    f"Another program keeps a transaction open on {self._path}, so the file cannot shrink. "
                    "End that, and prune again."
                )
            time.sleep(0.1)

    def _free_bytes(self) -> int:
        usage = shutil.disk_usage(self._path)
        if not usage.total:  # Some network and FUSE file systems do not tell.
            return 2**60
        return usage.free

    def _pages_that_fit(self, connection: Connection) -> int:
        """Return how many pages the store may grow to. A new page takes space twice: in the log, and in the file."""
        page_size = _pragma(connection, "page_size")
        pages = _pragma(connection, "page_count")
        only_in_log = max(0, pages * page_size - file_size(self._path))
        available = max(0, self._free_bytes() - only_in_log - _RESERVE_BYTES)
        return min(pages + available // (2 * page_size), _MAX_PAGES)

    def _create_file(self) -> None:
        with suppress(FileExistsError):
            create_private_file(self._path).close()  # SQLite gives its side files the same permissions.
        if self._path.is_dir():
            raise StoreError(f"{self._path} is a folder. Give --db the path of a file, such as one in that folder.")

    def _lock_file(self) -> AbstractContextManager[object]:
        """Return the lock that is held while the schema or the journal mode changes."""
        return private_lock(Path(f"{self._path}.lock"), wait=10 * LOCK_WAIT_SECONDS)

    def _open_read_only(self) -> Engine:
        self._read_only_file = ReadOnlyFile(self._path)
        try:
            self._read_only_file.engine.connect().close()
        except BaseException:
            self._read_only_file.close()
            raise
        self.is_open_read_only = True
        return self._read_only_file.engine

    def _migrate(self, engine: Engine, *, create: bool) -> None:
        with engine.connect() as connection:
            revision = migrations.stored_revision(connection, self.location)
            has_log = connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
        if revision == migrations.REVISIONS[-1] and has_log:
            return
        if revision is None and not create:
            raise self.missing_error()
        # Two processes that switch to WAL at once fail at once, whatever the busy timeout.
        with self._lock_file(), engine.begin() as connection:
            if not file_size(self._path):
                self._path.chmod(0o600)  # The user may have made the empty file.
                connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")  # Only possible before the first write.
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            migrations.upgrade(connection, self.location)


def _pragma(connection: Connection, pragma: str) -> int:
    return int(connection.exec_driver_sql(f"PRAGMA {pragma}").scalar_one())


def _execute_with_timeout(connection: Connection, statement: str, wait: float) -> Any:
    """Run a statement that waits up to `wait` seconds for a lock. Return its first value, if it has one."""
    connection.exec_driver_sql(f"PRAGMA busy_timeout = {wait * 1000:.0f}")
    try:
        result = connection.exec_driver_sql(statement)
        if not result.returns_rows:
            return None
        return result.scalar()
    finally:  # The connection's next user expects the usual timeout.
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {LOCK_WAIT_SECONDS * 1000}")


def _try_to_empty_log(connection: Connection, wait: float) -> bool:
    """Move the log's pages into the file. Return False if a reader or a writer is in the way."""
    is_blocked = _execute_with_timeout(connection, "PRAGMA wal_checkpoint(TRUNCATE)", wait)
    return not is_blocked


def _create_engine(path: Path) -> Engine:
    # The driver's own transaction handling is off, since it would leave out reads and DDL.
    options = {"timeout": LOCK_WAIT_SECONDS, "isolation_level": None}
    engine = create_engine(URL.create("sqlite", database=str(path)), connect_args=options, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA wal_autocheckpoint = 4000")  # Pages. Each checkpoint waits for the disk twice.
        connection.execute(f"PRAGMA journal_size_limit = {2**26}")
        # Some builds write zeros over every freed page, so that deleting takes as much room as is deleted.
        connection.execute("PRAGMA secure_delete = FAST")

    return engine
