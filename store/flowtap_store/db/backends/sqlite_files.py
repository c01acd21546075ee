"""The files of an SQLite store.

`folders` imports this module while the settings load, so it must import nothing of flowtap.
"""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote


def side_file(path: Path, suffix: str) -> Path:
    """Return the path of a file beside a database, such as its `-wal`. Links are followed first, as SQLite does."""
    return Path(os.path.realpath(path) + suffix)


def file_size(path: Path) -> int:
    """Return the size of a file, or 0 if there is none."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def file_uri(path: Path, options: str) -> str:
    """Return a URI for `sqlite3.connect`. Slashes are escaped too, or a Windows share would be read as a host."""
    return f"file:{quote(os.fsencode(path), safe='')}?{options}"


def first_unwritable(path: Path) -> Path | None:
    """Return the file or folder that keeps this user from writing to an existing store, if there is one."""
    log = side_file(path, "-wal")
    for needed in (log.parent, path, log, side_file(path, "-shm")):
        # A side file may vanish at any moment, so its existence is checked before and after.
        if needed.exists() and not os.access(needed, os.W_OK) and needed.exists():
            return needed
    return None


def may_hold_flows(path: Path) -> bool:
    """Whether a store has flows, or might have. It is neither created nor migrated."""
    try:
        if path.stat().st_size == 0:
            return False
        with closing(sqlite3.connect(file_uri(path, "mode=rw"), uri=True, timeout=1)) as connection:
            return connection.execute("SELECT 1 FROM flow LIMIT 1").fetchone() is not None
    except OSError:
        return False
    except sqlite3.Error:
        return True  # It is locked or damaged.
