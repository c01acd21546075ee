"""The connection to SQLite or PostgreSQL. Everything that differs between the two is here."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite

from flowtap_store import migrations
from flowtap_store.errors import StoreBusyError, StoreError, UsageError
from flowtap_store.private_files import create_private_file
from flowtap_store.tables import META, METADATA

_LOCK_WAIT_SECONDS = 30
_MIGRATION_LOCK = 0x666C6F77  # Any number that all of flowtap's processes agree on.


class Database:
    """Connects on first use, and then creates or migrates the schema."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self._url = _parse_location(os.fspath(location))
        self.path = Path(self._url.database or "") if self._url.drivername == "sqlite" else None
        self._engine: Engine | None = None
        self._opening = threading.Lock()

    def __str__(self) -> str:
        """Where it is, without any password."""
        return str(self.path or self._url.set(drivername="postgresql", query={}))

    def open(self) -> Engine:
        """
        Raises:
            StoreBusyError: It is locked, full or unreachable.
            StoreError: It is no flowtap store, or one from a newer version.
        """
        with self._opening, self._translated_errors():
            if self._engine is None:
                engine = _sqlite_engine(self._url, self.path) if self.path else _postgres_engine(self._url)
                try:
                    self._prepare(engine)
                except BaseException:
                    engine.dispose()
                    raise
                self._engine = engine
            return self._engine

    def close(self) -> None:
        if self._engine:
            self._engine.dispose()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One consistent snapshot. Keep it short: SQLite's log cannot shrink while it is open."""
        with self._translated_errors(), (self._engine or self.open()).connect() as connection:
            connection.exec_driver_sql("BEGIN" if self.path else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection

    @contextmanager
    def write(self, wait: float = _LOCK_WAIT_SECONDS) -> Iterator[Connection]:
        """One transaction, and the only writer while it lasts. It waits `wait` seconds for its turn."""
        with self._translated_errors(), (self._engine or self.open()).begin() as connection:
            if self.path:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {wait * 1000:.0f}")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = {wait * 1000:.0f}")
                connection.execute(select(META.c.id).with_for_update())
            yield connection

    def insert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that offers `on_conflict_do_update` and `on_conflict_do_nothing`."""
        return sqlite.insert(table) if self.path else postgresql.insert(table)

    def size(self) -> int:
        """The bytes that it takes on disk."""
        with self.read() as connection:
            if not self.path:
                sizes = select(*(func.pg_total_relation_size(name) for name in METADATA.tables))
                return sum(connection.execute(sizes).one())
            return sum(file.stat().st_size for file in (self.path, Path(f"{self.path}-wal")) if file.exists())

    def compact(self) -> None:
        """Give the space of deleted rows back to the disk."""
        tables = ", ".join(METADATA.tables)
        statements = ["VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"] if self.path else [f"VACUUM FULL {tables}"]
        with self._translated_errors(), self.open().connect() as connection:
            if not self.path:
                connection.execution_options(isolation_level="AUTOCOMMIT")
            for statement in statements:
                connection.exec_driver_sql(statement)

    def _prepare(self, engine: Engine) -> None:
        with engine.connect() as connection:
            if migrations.is_current(connection, str(self)):
                return
        if not self.path:
            with engine.begin() as connection:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
                migrations.upgrade(connection, str(self))
            return
        # Two processes that switch to WAL at once fail at once, whatever the busy timeout.
        with (
            FileLock(f"{self.path}.lock", timeout=10 * _LOCK_WAIT_SECONDS, mode=0o600),
            engine.begin() as connection,
        ):
            self.path.chmod(0o600)  # The user may have made the empty file.
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            migrations.upgrade(connection, str(self))

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        """The causes are dropped: SQLAlchemy's own messages show the parameters, which are traffic."""
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError, OSError) as error:
            reason = str(getattr(error, "orig", None) or error).partition("\n")[0]
            if isinstance(error, exc.OperationalError | exc.InterfaceError | exc.TimeoutError | OSError):
                raise StoreBusyError(
                    f"The store at {self} is unavailable: {reason}. Free it, or choose another with --db."
                ) from None
            raise StoreError(f"The store at {self} cannot be used: {reason}. Choose another with --db.") from None


def _parse_location(location: str) -> URL:
    if "://" not in location:
        return URL.create("sqlite", database=str(Path(location).expanduser().absolute()))
    with suppress(exc.ArgumentError, ValueError):
        url = make_url(location)
        if url.get_backend_name() in ("postgres", "postgresql") and "@" not in (url.host or ""):
            return url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() == "sqlite" and url.database:
            return _parse_location(url.database)
    raise UsageError("The store must be a file's path or a postgresql://USER:PASSWORD@HOST/NAME URL (escape @ as %40).")


def _sqlite_engine(url: URL, path: Path) -> Engine:
    with suppress(FileExistsError):
        create_private_file(path).close()  # SQLite gives its side files the same permissions.
    # The driver's own transaction handling is off, since it would leave out reads and DDL.
    engine = create_engine(url, connect_args={"timeout": _LOCK_WAIT_SECONDS, "isolation_level": None}, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute(f"PRAGMA journal_size_limit = {2**26}")

    return engine


def _postgres_engine(url: URL) -> Engine:
    try:
        return create_engine(url, pool_pre_ping=True, connect_args={"connect_timeout": 10})
    except ImportError:
        raise StoreError("PostgreSQL needs flowtap's `postgres` extra. Install flowtap[postgres].") from None
