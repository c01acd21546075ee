"""Writing a file in one step, so that a reader or a crash finds either the old content or the whole new content."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from pathlib import Path
from typing import BinaryIO

from flowtap_store.private_files import create_private_file


class Access(Enum):
    """Who may read the written file."""

    PRIVATE = auto()
    """Only its owner, whoever could read the file that it replaces."""
    KEPT_OR_PRIVATE = auto()
    """Whoever could before. A new file is private."""
    KEPT_OR_DEFAULT = auto()
    """Whoever could before. A new file follows the umask, as one that is meant to be shared should."""


@contextmanager
def atomic_file(path: Path, *, access: Access = Access.PRIVATE, overwrite: bool = True) -> Iterator[BinaryIO]:
    """Open a draft that becomes `path` when the block ends. If the block raises, `path` stays as it was.

    Missing folders are created. A symbolic link stays a link, and the file that it leads to is written.

    Raises:
        FileExistsError: `overwrite` is false, and the file exists when the block ends.
        OSError: The file cannot be written.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".flowtap-{uuid.uuid4().hex}")  # A rename is atomic only within one file system.
    keeps_access = access is not Access.PRIVATE and target.exists()
    if access is Access.KEPT_OR_DEFAULT and not keeps_access:
        draft.parent.mkdir(parents=True, exist_ok=True)
        file: BinaryIO = draft.open("xb")
    else:
        file = create_private_file(draft)
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if keeps_access:
            _copy_access(target, draft)
        if not overwrite:
            # Taking the name fails if it is taken. A hard link would do that too, but not on every file system.
            create_private_file(target).close()
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, *, access: Access = Access.PRIVATE) -> None:
    """Write `content` through `atomic_file`."""
    with atomic_file(path, access=access) as file:
        file.write(content)


def write_backup(folder: Path, name: str, content: bytes) -> Path:
    """Save a private copy of the file called `name` in `folder`, and return its path. Copies sort by their time."""
    backup = folder / f"{time.time_ns()}-{name}"
    with atomic_file(backup, overwrite=False) as file:
        file.write(content)
    return backup


def _copy_access(original: Path, copy: Path) -> None:
    shutil.copymode(original, copy)
    if hasattr(os, "chown"):  # Windows has none.
        status = original.stat()
        with suppress(PermissionError):  # Only root may give a file away.
            os.chown(copy, status.st_uid, status.st_gid)
