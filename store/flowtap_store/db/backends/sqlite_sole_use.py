"""Getting exclusive use of an SQLite file, while taps and servers keep running.

In WAL mode every open connection holds a lock, even an idle one. So a request file beside the store asks flowtap's
processes to close their connections. They then find the store locked, and a tap queues its flows.
"""

import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Engine, event
from sqlalchemy.pool import ConnectionPoolEntry

from flowtap_store.db.backends.sqlite_files import side_file
from flowtap_store.errors import StoreBusyError
from flowtap_store.private_files import create_private_file

WAIT_SECONDS = 20
_POLL_SECONDS = 1


def close_connections_on_request(engine: Engine, path: Path, *, until: threading.Event) -> None:
    """While sole use is requested, close the engine's idle connections, and each other one after its use."""
    request = _request_file(path)
    engine_reference = weakref.ref(engine)

    @event.listens_for(engine, "checkin")
    def close_after_use(_: Any, entry: ConnectionPoolEntry) -> None:
        if _is_fresh(request):
            entry.close()

    def close_idle() -> None:
        while not until.wait(_POLL_SECONDS) and engine_reference():
            if _is_fresh(request):
                _close_idle(engine_reference())

    threading.Thread(target=close_idle, name="flowtap-close-on-request", daemon=True).start()


@contextmanager
def sole_use(path: Path) -> Iterator[None]:
    """Hold the only lock on a file, which has a rollback journal in place of its log meanwhile.

    Raises:
        StoreBusyError: Another program keeps the file open.
    """
    request = _request_file(path)
    request.unlink(missing_ok=True)
    create_private_file(request).close()
    try:
        with closing(_connect_and_run(path, "PRAGMA journal_mode = DELETE", "BEGIN EXCLUSIVE")):
            yield
    finally:
        request.unlink(missing_ok=True)
        with suppress(StoreBusyError):  # Then whoever opens the store next does it.
            _connect_and_run(path, "PRAGMA journal_mode = WAL").close()


def _close_idle(engine: Engine | None) -> None:
    if engine:
        engine.pool.dispose()


def _request_file(path: Path) -> Path:
    return side_file(path, ".close-request")


def _is_fresh(request: Path) -> bool:
    """Whether there is a recent request. One expires, in case the process that made it was killed."""
    try:
        return abs(time.time() - request.stat().st_mtime) < WAIT_SECONDS
    except OSError:
        return False


def _connect_and_run(path: Path, *statements: str) -> sqlite3.Connection:
    """Run the statements, and retry while the file is locked. A change of the journal mode does not always wait."""
    deadline = time.monotonic() + WAIT_SECONDS
    while time.monotonic() < deadline:
        connection = sqlite3.connect(path, timeout=1, isolation_level=None)
        try:
            for statement in statements:
                connection.execute(statement).fetchall()
        except sqlite3.Error as error:
            connection.close()
            if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
            time.sleep(0.05)
        else:
            return connection
    raise StoreBusyError(
        f"The disk has no room for a copy of {path}, and another program has it open, so the file cannot shrink. "
        "New flows will use the freed space. To give it back to the disk, stop that program and prune again."
    )
