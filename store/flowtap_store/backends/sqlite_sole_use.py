"""Getting an SQLite file to oneself, while taps and servers keep running.

In WAL mode every open connection holds a lock, even an idle one. So a request file beside the store asks flowtap's
processes to close their connections after each use. A tap sees it at its next heartbeat, and then queues its flows.
"""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from flowtap_store.errors import StoreBusyError
from flowtap_store.private_files import create_private_file

WAIT_SECONDS = 20


def is_sole_use_requested(path: Path) -> bool:
    """A request expires, in case the process that made it was killed."""
    try:
        return abs(time.time() - os.path.getmtime(_request_file(path))) < WAIT_SECONDS  # noqa: PTH204 (every read looks)
    except OSError:
        return False


@contextmanager
def sole_use(path: Path) -> Iterator[None]:
    """Hold the only lock on a file, which has a rollback journal in place of its log meanwhile.

    Raises:
        StoreBusyError: Another program keeps the file open.
    """
    request = Path(_request_file(path))
    request.unlink(missing_ok=True)
    create_private_file(request).close()
    try:
        with closing(_connect_and_run(path, "PRAGMA journal_mode = DELETE", "BEGIN EXCLUSIVE")):
            yield
    finally:
        request.unlink(missing_ok=True)
        with suppress(StoreBusyError):  # Then whoever opens the store next does it.
            _connect_and_run(path, "PRAGMA journal_mode = WAL").close()


def _request_file(path: Path) -> str:
    return f"{path}.close-request"


def _connect_and_run(path: Path, *statements: str) -> sqlite3.Connection:
    """Try until nobody is in the way. A change of the journal mode does not always wait by itself."""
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
