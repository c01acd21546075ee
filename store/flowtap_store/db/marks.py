"""Marks: named moments that `since:` and `until:` refer to. All machines on a store share them."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlmodel import col, select

from flowtap_store.db.database import Database
from flowtap_store.db.tables import MarkRow, row_session
from flowtap_store.errors import UsageError
from flowtap_store.units import to_micros, to_seconds

_MAX_NAME_LENGTH = 80
_LOOKS_LIKE_A_TIME = re.compile(r"[0-9.]+ ?(ms|s|m|min|h|d|w)|[0-9]{4}-[0-9]{2}-[0-9]{2}(T.*)?", re.IGNORECASE)
_BREAKS_A_FILTER = re.compile(r'\A~|["\\]')


@dataclass(frozen=True)
class Mark:
    name: str
    time: float
    details: Mapping[str, Any] = field(default_factory=dict)
    """What the tool that set it wants to remember, such as a checkpoint's flows."""


class Marks:
    def __init__(self, database: Database) -> None:
        self._database = database

    def set(self, name: str, details: Mapping[str, Any] | None = None) -> Mark:
        """Name the present moment. A name that is taken, in any letter case, moves here.

        Raises:
            UsageError: A filter could not refer to this name.
        """
        name = name.strip()
        _check_name(name)
        row = MarkRow(folded_name=name.lower(), name=name, time=to_micros(time.time()), details=dict(details or {}))
        with self._database.write() as connection, row_session(connection) as session:
            session.merge(row)
        return _from_row(row)

    def all(self) -> list[Mark]:
        """Return every mark, newest first."""
        with self._database.read() as connection, row_session(connection) as session:
            rows = session.exec(select(MarkRow).order_by(col(MarkRow.time).desc()))
            return [_from_row(row) for row in rows]

    def find(self, name: str) -> Mark | None:
        wanted = name.strip().lower()
        return next((mark for mark in self.all() if mark.name.lower() == wanted), None)


def _check_name(name: str) -> None:
    if not 0 < len(name) <= _MAX_NAME_LENGTH or not name.isprintable() or _BREAKS_A_FILTER.search(name):
        raise UsageError(
            f"A mark's name has 1 to {_MAX_NAME_LENGTH} printable characters, without quotes or a leading ~."
        )
    if _LOOKS_LIKE_A_TIME.fullmatch(name):
        raise UsageError(f"since:{name} would be read as a time. Choose a name such as before-login.")


def _from_row(row: MarkRow) -> Mark:
    return Mark(row.name, to_seconds(row.time), row.details)
