"""Files that only their owner can read. Windows ignores the modes; the user's profile is private there."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from filelock import FileLock


def make_private_folder(folder: Path) -> None:
    """Create `folder` and its missing parents. Folders that exist keep their permissions."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    for path in reversed(missing):
        path.mkdir(mode=0o700, exist_ok=True)


def create_private_file(path: Path) -> BinaryIO:
    """Open a new file for writing.

    Raises:
        FileExistsError: `path` is taken.
    """
    make_private_folder(path.parent)
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


def private_lock(path: Path, wait: float) -> "FileLock":
    """Return a lock between processes. Taking it raises `TimeoutError` after `wait` seconds."""
    from filelock import FileLock  # It is slow to import, and a question takes no lock.

    return FileLock(path, timeout=wait, mode=0o600)
