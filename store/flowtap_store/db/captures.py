"""Captures: one run of the tap, one Charles session, one imported file or one MCP session."""

import os
import socket
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil
from sqlalchemy import Connection, Row, case, func, insert, select, update

from flowtap_store.db.database import Database
from flowtap_store.db.drop_notes import DropNote, DropNotes
from flowtap_store.db.saving import secret_columns, take_numbers
from flowtap_store.db.tables import BUCKET, CAPTURE, META, SECRET
from flowtap_store.db.updates import interrupt_pending
from flowtap_store.errors import NotFoundError, StoreError
from flowtap_store.model.flow import Source
from flowtap_store.model.text import storable
from flowtap_store.secrets.discovery import text_secrets
from flowtap_store.units import to_micros, to_seconds

HEARTBEAT_SECONDS = 5
_MISSED_HEARTBEATS = 12
_BRIEF_WAIT = 0.5


@dataclass(frozen=True, kw_only=True)
class Capture:
    id: int
    key: str
    source: Source
    name: str
    started: float
    ended: float | None
    live: bool
    """Its recorder is running."""
    machine: str
    pid: int | None
    flows: int
    errors: int
    dropped: int
    """Flows that passed but were not recorded."""
    dropped_parts: int
    """Messages and bodies that passed but were not recorded."""
    details: Mapping[str, Any]
    """Whatever its recorder wants known, such as where it listens."""

    @property
    def is_tap_run(self) -> bool:
        """Whether a tap recorded it. Replays have the same source, but no process of their own."""
        return self.source == Source.TAP and self.pid is not None


class Captures:
    def __init__(self, database: Database, machine: str) -> None:
        self._database = database
        self._machine = machine
        self.drop_notes = DropNotes(database)

    def open(
        self,
        source: Source,
        name: str,
        *,
        key: str | None = None,
        details: Mapping[str, Any] | None = None,
        live: bool = False,
        started: float | None = None,
        wait: float = 30,
    ) -> int:
        """Return the id of the capture with this `key`, which is created if there is none.

        A `live` capture belongs to this process: if that dies, its pending flows become interrupted.
        """
        key = storable(key or uuid.uuid4().hex)
        with self._database.write(wait) as connection:
            known: int | None = connection.execute(select(CAPTURE.c.id).where(CAPTURE.c.key == key)).scalar()
            if known:
                return known
            [capture_id], now = take_numbers(connection, "last_capture", 1), to_micros(time.time())
            row = insert(CAPTURE).values(id=capture_id, key=key, source=source.value, name=storable(name))
            row = row.values(started=to_micros(started) if started else now)
            row = row.values(dropped=0, dropped_parts=0, details=dict(details or {}))
            row = row.values(machine=self._machine, hostname=socket.gethostname())
            connection.execute(row.values(pid=os.getpid(), heartbeat=now) if live else row)
            self._learn_secrets(connection, capture_id, details or {})
            return capture_id

    def _learn_secrets(self, connection: Connection, capture_id: int, details: Mapping[str, Any]) -> None:
        """A server may repeat what its command line gave it."""
        if secrets := text_secrets("\n".join(value for value in details.values() if isinstance(value, str))):
            key = bytes.fromhex(connection.execute(select(META.c.label_key)).scalar_one())
            learnt = {"capture_id": capture_id, "change": take_numbers(connection, "last_change", 1)[0]}
            rows = [secret_columns(key, secret) | learnt for secret in secrets]
            connection.execute(self._database.insert(SECRET).on_conflict_do_nothing(), rows)

    def describe(self, capture_id: int, **details: Any) -> None:
        """Add to a capture's details."""
        with self._database.write() as connection:
            known = connection.execute(select(CAPTURE.c.details).where(CAPTURE.c.id == capture_id)).scalar()
            _update(connection, capture_id, details=(known or {}) | details)

    def beat(self, connection: Connection, capture_id: int, **columns: Any) -> int:
        """Report that a live capture's recorder still runs. Return what `last_beat` gives once that is committed."""
        _update(connection, capture_id, heartbeat=(now := to_micros(time.time())), ended=None, **columns)
        return now

    def last_beat(self, connection: Connection, capture_id: int) -> int | None:
        return connection.execute(select(CAPTURE.c.heartbeat).where(CAPTURE.c.id == capture_id)).scalar()

    def end(self, capture_id: int) -> None:
        with self._database.write() as connection:
            _update(connection, capture_id, ended=to_micros(time.time()))

    def end_live(self, connection: Connection, capture_id: int) -> None:
        """End a live capture at its last heartbeat. What is still pending will never be completed."""
        interrupt_pending(self._database, connection, capture_id)
        _update(connection, capture_id, ended=CAPTURE.c.heartbeat)

    def end_abandoned(self) -> None:
        """End the captures whose recorders died, and take in the counts of drops that any had to leave outside.

        A store that we cannot write to is left to someone who can.
        """
        with self._database.read() as connection:
            abandoned = self._abandoned(connection)
        with suppress(StoreError):
            for note in self.drop_notes.all():
                capture_id = self.open(note.source, note.source.value, key=note.capture_key, wait=_BRIEF_WAIT)
                with self._database.write(_BRIEF_WAIT) as connection:
                    _update(connection, capture_id, dropped=note.dropped, dropped_parts=note.dropped_parts)
                self.drop_notes.remove(note)
            if abandoned:
                with self._database.write(_BRIEF_WAIT) as connection:
                    for capture_id in self._abandoned(connection):  # Some may have reported while we waited.
                        self.end_live(connection, capture_id)

    def all(self) -> list[Capture]:
        """Newest first."""
        return self._read()

    def live(self) -> list[Capture]:
        return [capture for capture in self._read(_IS_UNENDED) if capture.live]

    def find(self, key: str) -> Capture | None:
        return next(iter(self._read(CAPTURE.c.key == storable(key))), None)

    def get(self, capture_id: int) -> Capture:
        """
        Raises:
            NotFoundError: There is no such capture.
        """
        if found := 0 < capture_id < 2**63 and self._read(CAPTURE.c.id == capture_id):
            return found[0]
        raise NotFoundError(f"There is no capture {capture_id}. List the captures to see their ids.")

    def dropped(self) -> int:
        noted = {note.capture_key: note.dropped for note in self.drop_notes.all()}
        with self._database.read() as connection:
            stored: dict[str, int] = {row.key: row.dropped for row in connection.execute(_DROPS)}
        return sum((stored | noted).values())

    def _abandoned(self, connection: Connection) -> list[int]:
        return [row.id for row in connection.execute(_UNENDED) if not _is_running(row, self._machine)]

    def _read(self, *conditions: Any) -> list[Capture]:
        errors = func.sum(case((BUCKET.c.failed, BUCKET.c.flows), else_=0))
        totals = select(BUCKET.c.capture_id, func.sum(BUCKET.c.flows), errors).group_by(BUCKET.c.capture_id)
        with self._database.read() as connection:
            rows = connection.execute(select(CAPTURE).where(*conditions).order_by(CAPTURE.c.id.desc())).all()
            counts = {row[0]: row[1:] for row in connection.execute(totals)} if rows else {}
        noted = {note.capture_key: note for note in self.drop_notes.all()}
        return [_capture(row, self._machine, noted.get(row.key), *counts.get(row.id, (0, 0))) for row in rows]


_IS_UNENDED = CAPTURE.c.ended.is_(None) & CAPTURE.c.pid.is_not(None)
_UNENDED = select(*CAPTURE.c["id", "machine", "hostname", "pid", "heartbeat"]).where(_IS_UNENDED)
_DROPS = select(*CAPTURE.c["key", "dropped"]).where(CAPTURE.c.dropped > 0)


def _update(connection: Connection, capture_id: int, **columns: Any) -> None:
    connection.execute(update(CAPTURE).where(CAPTURE.c.id == capture_id).values(**columns))


def _is_running(row: Row[Any], machine: str) -> bool:
    if (row.machine, row.hostname) != (machine, socket.gethostname()):  # Clones of one image share a host name.
        return time.time() - to_seconds(row.heartbeat) < HEARTBEAT_SECONDS * _MISSED_HEARTBEATS
    try:
        process = psutil.Process(row.pid)
        # A process that began after the last heartbeat has merely inherited the number.
        is_same = process.create_time() < to_seconds(row.heartbeat) + HEARTBEAT_SECONDS
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)


def _capture(row: Row[Any], machine: str, note: DropNote | None, flows: int, errors: int) -> Capture:
    return Capture(
        id=row.id,
        key=row.key,
        source=Source(row.source),
        name=row.name,
        started=to_seconds(row.started),
        ended=row.ended and to_seconds(row.ended),
        live=row.ended is None and row.pid is not None and _is_running(row, machine),
        machine=row.machine,
        pid=row.pid,
        flows=int(flows),
        errors=int(errors),
        dropped=(note or row).dropped,
        dropped_parts=(note or row).dropped_parts,
        details=row.details,
    )
