"""Files that a user asks for. They are written whole or not at all, and by default only that user can read them."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from flowtap_store.atomic_files import Access, atomic_file
from flowtap_store.errors import RefusedError, UsageError
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.settings import settings


def new_export_path(suffix: str) -> Path:
    """Return an unused path in the exports folder."""
    name = f"flows-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}{suffix}"
    return settings().exports.expanduser().absolute() / name


@contextmanager
def export_file(path: Path, *, overwrite: bool = False, access: Access = Access.PRIVATE) -> Iterator[BinaryIO]:
    """Open a file to export into. If the export fails or is cancelled, what was at `path` stays as it was.

    Raises:
        RefusedError: The path is taken.
        UsageError: It cannot be written.
    """
    try:
        is_taken = path.is_symlink() or path.exists()
        if is_taken and not path.is_file():
            raise RefusedError(f"{path} is not a regular file. Name a new file.")
        if is_taken and not overwrite:
            raise RefusedError(f"{path} exists. Choose another name, or add --force to replace it.")
        with atomic_file(path, access=access, overwrite=overwrite) as out:
            yield out
            stop_if_cancelled()
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
