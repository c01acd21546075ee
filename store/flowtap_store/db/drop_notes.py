"""What a recorder lost, left beside a store that would not take even that count when the recorder stopped.

A note is an empty file whose name says it all, since a full disk mostly still has room for a name.
"""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from flowtap_store.db.database import Database
from flowtap_store.model.flow import Source
from flowtap_store.private_files import create_private_file
from flowtap_store.settings import data_folder

_NOTE = re.compile(rf"(\w+)-({'|'.join(Source)})-([0-9]+)-([0-9]+)")


class DropNote(NamedTuple):
    capture_key: str
    source: Source
    dropped: int
    dropped_parts: int


class DropNotes:
    def __init__(self, database: Database) -> None:
        store = database.path or data_folder() / hashlib.sha256(str(database).encode()).hexdigest()[:16]
        self._folder, self._prefix = store.parent, f"{store.name}.dropped-"

    def leave(self, note: DropNote) -> None:
        with suppress(OSError):  # The recorder has logged the count too.
            create_private_file(self._path(note)).close()

    def all(self) -> list[DropNote]:
        try:
            names = os.listdir(self._folder)  # noqa: PTH208 (every query looks, and this is far quicker)
        except OSError:
            return []
        found = (_NOTE.fullmatch(name, len(self._prefix)) for name in names if name.startswith(self._prefix))
        return [DropNote(note[1], Source(note[2]), int(note[3]), int(note[4])) for note in found if note]

    def remove(self, note: DropNote) -> None:
        with suppress(OSError):  # Applying a note again changes nothing.
            self._path(note).unlink()

    def _path(self, note: DropNote) -> Path:
        return self._folder / (self._prefix + "-".join(map(str, note)))
