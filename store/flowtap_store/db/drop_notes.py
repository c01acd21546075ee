"""Notes of how many flows a recorder dropped. It leaves one beside the store if it cannot save that count.

A note is an empty file with the counts in its name, since a full disk can usually still hold a name.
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
    """How much the recorder of one capture dropped."""

    capture_key: str
    source: Source
    dropped: int
    dropped_parts: int


class DropNotes:
    """The notes that belong to one store."""

    def __init__(self, database: Database) -> None:
        store = database.path
        if store is None:  # The notes of a PostgreSQL store are in the data folder.
            store = data_folder() / hashlib.sha256(str(database).encode()).hexdigest()[:16]
        self._folder = store.parent
        self._prefix = f"{store.name}.dropped-"

    def leave(self, note: DropNote) -> None:
        """Write a note, if the disk allows it."""
        with suppress(OSError):  # The recorder has logged the count too.
            create_private_file(self._path(note)).close()

    def all(self) -> list[DropNote]:
        """Return every note that has not been removed."""
        try:
            names = os.listdir(self._folder)  # noqa: PTH208 (every query looks, and this is far quicker)
        except OSError:
            return []
        notes = []
        for name in names:
            match = name.startswith(self._prefix) and _NOTE.fullmatch(name, len(self._prefix))
            if match:
                capture_key, source, dropped, dropped_parts = match.groups()
                notes.append(DropNote(capture_key, Source(source), int(dropped), int(dropped_parts)))
        return notes

    def remove(self, note: DropNote) -> None:
        """Delete a note whose counts are in the store."""
        with suppress(OSError):  # Applying a note again changes nothing.
            self._path(note).unlink()

    def _path(self, note: DropNote) -> Path:
        return self._folder / (self._prefix + "-".join(map(str, note)))
