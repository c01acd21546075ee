"""Small JSON documents that the processes of one machine share, and that survive a crash."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, select

from flowtap_store.db.database import Database
from flowtap_store.db.tables import MEMO


class Memos:
    def __init__(self, database: Database, machine: str) -> None:
        self._database = database
        self._machine = machine

    def read(self, name: str) -> dict[str, Any]:
        """A memo that was never written is empty."""
        with self._database.read() as connection:
            return self._read(connection, name)

    @contextmanager
    def edit(self, name: str, wait: float = 30) -> Iterator[dict[str, Any]]:
        """Change a memo in place, atomically. The whole store is locked meanwhile, so do nothing slow."""
        with self._database.write(wait) as connection:
            yield (value := self._read(connection, name))
            row = self._database.backend.insert(MEMO).values(machine=self._machine, name=name, value=value)
            connection.execute(row.on_conflict_do_update(index_elements=["machine", "name"], set_={"value": value}))

    def _read(self, connection: Connection, name: str) -> dict[str, Any]:
        query = select(MEMO.c.value).where(MEMO.c.machine == self._machine, MEMO.c.name == name)
        return connection.execute(query).scalar() or {}
