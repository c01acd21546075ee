"""A store in a PostgreSQL database."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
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
    select,
    text,
)
from sqlalchemy.dialects import postgresql

from flowtap_store.db import migrations
from flowtap_store.db.backends.base import LOCK_WAIT_SECONDS, Backend, Upsert
from flowtap_store.db.tables import METADATA
from flowtap_store.errors import StoreBusyError, StoreError, StoreFullError, UsageError
from flowtap_store.units import KB

_MIGRATION_LOCK = 0x666C6F77  # Any number that all of flowtap's processes agree on.
_QUEUE_KEYS = f"{_MIGRATION_LOCK}, CAST(tableoid AS integer)"  # A database may hold several stores.
_PLACE_PARAMETERS = ("host", "port", "options")
_DISK_FULL = "53100"
_POOL_WAIT_SECONDS = 20
_DEFAULT_PARAMETERS = {
    "application_name": "flowtap",
    # A server that has vanished from the network is noticed within about half a minute, not hours.
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "30000",
}
# Sessions that may still see rows from before a transaction. Autovacuum's workers have no user, and do not count.
# A writer in any database does, since it holds back the snapshot of VACUUM itself.
_OLDER_SNAPSHOTS = text(
    "SELECT count(*) FROM ("
    "  SELECT backend_xmin FROM pg_stat_activity"
    "  WHERE usesysid IS NOT NULL AND pid <> pg_backend_pid() AND (datname = current_database() OR datname IS NULL)"
    "  UNION ALL SELECT backend_xid FROM pg_stat_activity"
    "  UNION ALL SELECT transaction FROM pg_prepared_xacts"
    "  UNION ALL SELECT xmin FROM pg_replication_slots"
    ") AS snapshot (oldest) WHERE age(oldest) > age(CAST(:transaction AS xid))"
)


class PostgresBackend(Backend):
    """Opens, locks and compacts a store in PostgreSQL."""

    empty_bytes = 300 * KB
    entry_bytes = 32

    def __init__(self, url: URL) -> None:
        place = {name: value for name, value in url.query.items() if name in _PLACE_PARAMETERS}
        super().__init__(str(url.set(drivername="postgresql", query=place)))
        self._url = url.set(query={**_DEFAULT_PARAMETERS, **url.query, "client_encoding": "utf8"})

    @override
    def open(self, *, create: bool) -> Engine:
        engine = _create_engine(self._url)
        try:
            self._migrate(engine, create=create)
        except BaseException:
            engine.dispose()
            raise
        return engine

    @override
    def close(self) -> None:
        """Do nothing: `open` makes only the engine."""

    @override
    def check_permissions(self) -> None:
        """Do nothing: only the server knows the permissions."""

    @override
    def begin_read(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    @override
    def begin_write(self, connection: Connection, wait: float, *, may_use_reserve: bool) -> None:
        # A machine that goes to sleep while it holds the lock must not block all the others forever.
        connection.exec_driver_sql(
            f"SELECT set_config('lock_timeout', '{max(1, wait * 1000):.0f}', true), "
            f"set_config('idle_in_transaction_session_timeout', '{LOCK_WAIT_SECONDS}s', true)"
        )
        connection.exec_driver_sql("SELECT id FROM meta FOR UPDATE")  # As text, so that a pipeline does not wait here.

    @override
    @contextmanager
    def pipeline(self, connection: Connection) -> Iterator[None]:
        import psycopg  # It needs the extra.

        driver: Any = connection.connection.driver_connection

        def wait_for_rows(_connection: Any, _cursor: Any, _sql: str, _values: Any, context: Any, _many: bool) -> None:
            compiled = context.compiled
            if compiled and (compiled.statement.is_select or compiled.effective_returning):
                pipeline.sync()

        event.listen(connection, "after_cursor_execute", wait_for_rows)
        pipelining = ExitStack()
        try:
            pipeline = pipelining.enter_context(driver.pipeline())
            # Those who wait for a row race for it, and some lose for long. This lock makes them take turns.
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_QUEUE_KEYS}) FROM meta")
            yield
            pipelining.close()
        except BaseException as error:
            connection.invalidate()  # Answers may still be on their way. Closing also frees the lock.
            with suppress(psycopg.Error):  # If the pipeline saw our error, it would log those that follow from it.
                pipelining.close()
            if isinstance(error, psycopg.Error):  # SQLAlchemy wraps only the errors of its own calls.
                raise exc.DBAPIError.instance(None, None, error, psycopg.Error) from None
            raise

    @staticmethod
    @override
    def insert(table: Table) -> Upsert:
        return postgresql.insert(table)

    @override
    def holds_bytes(self, column: ColumnElement[Any], wanted: bytes) -> ColumnElement[bool]:
        return func.pg_catalog.position(column, literal(wanted, LargeBinary)) > 0

    @override
    def stored_length(self, column: ColumnElement[Any]) -> ColumnElement[int]:
        return func.pg_column_size(column)  # PostgreSQL compresses long values.

    @override
    def size(self, connection: Connection) -> int:
        return sum(_table_sizes(connection).values())

    @override
    def used_size(self, connection: Connection) -> int:
        return self.size(connection)

    @override
    def release_free_space(self, engine: Engine) -> None:
        """Do nothing: PostgreSQL has no quick way to give space back."""

    @override
    def tidy(self, engine: Engine) -> None:
        with engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.exec_driver_sql(f"VACUUM (SKIP_LOCKED) {', '.join(METADATA.tables)}")

    @override
    def compact(self, engine: Engine) -> None:
        with engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            self._wait_for_older_snapshots(connection)
            sizes = _table_sizes(connection)
            # Each table is copied. The small ones go first, and so make room for the large ones.
            for table in sorted(sizes, key=lambda name: sizes[name]):
                self._rewrite_table(connection, table)

    def _rewrite_table(self, connection: Connection, table: str) -> None:
        try:
            connection.exec_driver_sql(f"VACUUM FULL {table}")
        except exc.OperationalError as error:
            if getattr(error.orig, "sqlstate", None) != _DISK_FULL:
                raise
            connection.exec_driver_sql(f"VACUUM {', '.join(METADATA.tables)}")
            raise StoreFullError(
                f"The server of {self.location} has no room for a copy of the table {table}, which shrinking it takes. "
                "New flows will use the freed space. To give it back to the disk, make room there and prune again."
            ) from None

    def _wait_for_older_snapshots(self, connection: Connection) -> None:
        """Wait until no session can see the deleted rows. Until then, VACUUM would silently keep them."""
        transaction = connection.exec_driver_sql("SELECT CAST(txid_current() & 4294967295 AS text)").scalar_one()
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while connection.execute(_OLDER_SNAPSHOTS, {"transaction": transaction}).scalar_one():
            if time.monotonic() > deadline:
                raise StoreBusyError(
                    f"A long transaction or a standby still needs the deleted rows of {self.location}, "
                    "so their space cannot be given back. Prune again once that has ended."
                )
            time.sleep(0.1)

    def _migrate(self, engine: Engine, *, create: bool) -> None:
        with engine.connect() as connection:
            revision = migrations.stored_revision(connection, self.location)
        if revision == migrations.REVISIONS[-1]:
            return
        if revision is None and not create:
            raise self.missing_error()
        with engine.begin() as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
            if encoding not in ("UTF8", "SQL_ASCII"):
                raise StoreError(f"{self.location} is in {encoding}, which cannot hold all text. Create it in UTF8.")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            migrations.upgrade(connection, self.location)


def _table_sizes(connection: Connection) -> dict[str, int]:
    sizes = select(*(func.pg_total_relation_size(name) for name in METADATA.tables))
    return dict(zip(METADATA.tables, connection.execute(sizes).one(), strict=True))


def _create_engine(url: URL) -> Engine:
    try:
        engine = create_engine(url, pool_pre_ping=True, pool_timeout=_POOL_WAIT_SECONDS)
    except ImportError:
        raise StoreError("PostgreSQL needs flowtap's `postgres` extra. Install flowtap[postgres].") from None
    except exc.ArgumentError:
        raise UsageError("The hosts and ports in the store's URL do not fit. Write HOST:PORT.") from None

    from flowtap_store.db.backends.postgres_deadlines import WatchedConnection  # It needs the extra.

    @event.listens_for(engine, "do_connect")
    def connect(_dialect: Any, _record: Any, arguments: Any, parameters: Any) -> WatchedConnection:
        return WatchedConnection.connect(*arguments, **parameters)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute(f"SET lock_timeout = '{LOCK_WAIT_SECONDS}s'")
        connection.commit()

    return engine
