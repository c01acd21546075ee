"""Marks: named moments that `since:` and `until:` refer to. All machines on a store share them."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import delete, insert, select

from flowtap_store.db.database import Database
from flowtap_store.db.tables import MARK
from flowtap_store.errors import UsageError
from flowtap_store.units import to_micros, to_seconds

_LOOKS_LIKE_A_TIME = re.compile(r"[0-9.]+ ?(ms|s|m|min|h|d|w)|[0-9]{4}-[0-9]{2}-[0-9]{2}(T.*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Mark:
    name: str
    time: float
    details: Mapping[str, Any] = field(default_factory=dict)


class Marks:
    def __init__(self, database: Database) -> None:
        self._database = database

    def set(self, name: str, details: Mapping[str, Any] | None = None) -> Mark:
        """Name the present moment. A name that is taken, in any letter case, moves here.

        Raises:
            UsageError: A filter could not refer to this name.
        """
        name = name.strip()
        if not 0 < len(name) <= 80 or not name.isprintable() or name[0] == "~" or re.search(r'["\\]', name):
            raise UsageError("A mark's name has 1 to 80 printable characters, without quotes or a leading ~.")
        if _LOOKS_LIKE_A_TIME.fullmatch(name):
            raise UsageError(f"since:{name} would be read as a time. Choose a name such as before-login.")
        now, kept = to_micros(time.time()), dict(details or {})
        with self._database.write() as connection:
            connection.execute(delete(MARK).where(MARK.c.folded_name == name.lower()))
            connection.execute(insert(MARK).values(folded_name=name.lower(), name=name, time=now, details=kept))
        return Mark(name, to_seconds(now), kept)

    def all(self) -> list[Mark]:
        """Newest first."""
        with self._database.read() as connection:
            rows = connection.execute(select(MARK).order_by(MARK.c.time.desc()))
            return [Mark(row.name, to_seconds(row.time), row.details) for row in rows]

    def find(self, name: str) -> Mark | None:
        return next((mark for mark in self.all() if mark.name.lower() == name.strip().lower()), None)
