"""The files of an SQLite store."""

import os
from pathlib import Path
from urllib.parse import quote


def side_file(path: Path, suffix: str) -> Path:
    """A file beside a database, such as its `-wal`. Links are followed first, as SQLite does."""
    return Path(os.path.realpath(path) + suffix)


def file_size(path: Path) -> int:
    """The size of a file, or 0 if there is none."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def file_uri(path: Path, options: str) -> str:
    """A URI for `sqlite3.connect`. Slashes are escaped too, or a Windows share's name would be read as a host."""
    return f"file:{quote(os.fsencode(path), safe='')}?{options}"


def first_unwritable(path: Path) -> Path | None:
    """The file or folder that keeps this user from writing to an existing store, if there is one."""
    log = side_file(path, "-wal")
    for needed in (log.parent, path, log, side_file(path, "-shm")):
        # A side file may vanish at any moment, so the look for it comes before and after.
        if needed.exists() and not os.access(needed, os.W_OK) and needed.exists():
            return needed
    return None
