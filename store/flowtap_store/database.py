"""The connection to SQLite or PostgreSQL. Everything that differs between the two is here."""

import errno
import os
import re
import sqlite3
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite

from flowtap_store import migrations
from flowtap_store.errors import StoreBusyError, StoreError, StoreFullError, UsageError
from flowtap_store.private_files import create_private_file
from flowtap_store.tables import META, METADATA

_LOCK_WAIT_SECONDS = 30
_MIGRATION_LOCK = 0x666C6F77  # Any number that all of flowtap's processes agree on.
_PLACE_PARAMETERS = ("host", "port", "options")
_POSTGRES_DEFAULTS = {
    "application_name": "flowtap",
    # A server that has vanished from the network is noticed within about half a minute, not hours.
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "30000",
}
# libpq gives no code for a failed login, only the server's words.
_LOGIN_REFUSED = re.compile("authentication failed|no password supplied|does not exist|pg_hba.conf|permission denied")
_MISTYPED_URL = re.compile(r"(^|[\\/])postgres(ql)?(\+\w+)?:|(^|\s)(host|dbname|password) ?=", re.IGNORECASE)


class Database:
    """Connects on first use, and then creates or migrates the schema."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self._url = _parse_location(os.fspath(location))
        self.path = Path(self._url.database or "") if self._url.drivername == "sqlite" else None
        self._engine: Engine | None = None
        self._opening = threading.Lock()

    def __str__(self) -> str:
        """Where it is, without any password."""
        place = {name: value for name, value in self._url.query.items() if name in _PLACE_PARAMETERS}
        return str(self.path or self._url.set(drivername="postgresql", query=place))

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

    def check_writable(self, wait: float = 2) -> None:
        """Refuse a store that will never take a write. One that is busy, or silent for `wait` seconds, passes.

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

        threading.Thread(target=attempt, name="flowtap-check", daemon=True).start()
        with suppress(StoreBusyError, TimeoutError):
            outcome.result(wait)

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
                try:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                finally:  # The connection's next user may be more patient.
                    connection.exec_driver_sql(f"PRAGMA busy_timeout = {_LOCK_WAIT_SECONDS * 1000}")
            else:
                # A machine that falls asleep during its turn must not hold up all the others for good.
                connection.exec_driver_sql(
                    f"SET LOCAL lock_timeout = {max(1, wait * 1000):.0f}; "
                    f"SET LOCAL idle_in_transaction_session_timeout = '{_LOCK_WAIT_SECONDS}s'"
                )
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
                encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
                if encoding not in ("UTF8", "SQL_ASCII"):
                    raise StoreError(f"{self} is in {encoding}, which cannot hold all text. Create it in UTF8.")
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
            raise self._translated(error) from None

    def _translated(self, error: Exception) -> StoreError:
        cause = getattr(error, "orig", None) or error
        reason = str(cause).partition("\n")[0].rstrip(".")
        unavailable, unusable = f"The store at {self} is unavailable", f"The store at {self} cannot be used"
        match _code_of(cause):
            case "SQLITE_FULL" | "SQLITE_IOERR_WRITE" | "SQLITE_IOERR_SHMSIZE" | "53100" | errno.ENOSPC:
                return StoreFullError(f"{unavailable}: {reason}. Make room on its disk, or choose another with --db.")
            case "42501":  # insufficient_privilege
                return StoreError(f"{unusable} for this: {reason}. Connect as a role that may write to it.")
            case "3F000":  # invalid_schema_name
                return StoreError(f"{unusable}: {reason}. Create the schema in search_path, and grant its use.")
            case "25006":  # read_only_sql_transaction, as during a failover
                return StoreBusyError(f"{unavailable} for writing: {reason}. Connect to the primary, as a writer.")
        if not self.path and not self._engine and _LOGIN_REFUSED.search(reason):
            return StoreError(f"{unusable}: {reason}. Check the URL's user, password and database.")
        passing = exc.OperationalError | exc.InterfaceError | exc.TimeoutError | OSError
        if isinstance(error, passing) or getattr(error, "connection_invalidated", False):
            remedy = "Free it" if self.path else "Check its server"
            return StoreBusyError(f"{unavailable}: {reason}. {remedy}, or choose another with --db.")
        return StoreError(f"{unusable}: {reason}. Choose another with --db.")


def _code_of(error: BaseException) -> object:
    return next((getattr(error, name) for name in ("sqlite_errorname", "sqlstate", "errno") if hasattr(error, name)), 0)


def _parse_location(location: str) -> URL:
    """A URL that is mistyped or ambiguous is refused unseen, since its password would be shown as a name."""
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


def _sqlite_engine(url: URL, path: Path) -> Engine:
    with suppress(FileExistsError):
        create_private_file(path).close()  # SQLite gives its side files the same permissions.
    # The driver's own transaction handling is off, since it would leave out reads and DDL.
    engine = create_engine(url, connect_args={"timeout": _LOCK_WAIT_SECONDS, "isolation_level": None}, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA wal_autocheckpoint = 4000")  # Pages. Each checkpoint waits for the disk twice.
        connection.execute(f"PRAGMA journal_size_limit = {2**26}")

    return engine


def _postgres_engine(url: URL) -> Engine:
    url = url.set(query={**_POSTGRES_DEFAULTS, **url.query, "client_encoding": "utf8"})
    try:
        engine = create_engine(url, pool_pre_ping=True)
    except ImportError:
        raise StoreError("PostgreSQL needs flowtap's `postgres` extra. Install flowtap[postgres].") from None
    except exc.ArgumentError:
        raise UsageError("The hosts and ports in the store's URL do not fit. Write HOST:PORT.") from None

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute(f"SET lock_timeout = '{_LOCK_WAIT_SECONDS}s'")
        connection.commit()

    return engine
