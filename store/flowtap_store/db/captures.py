"""Captures: one run of the tap, one Charles session, one imported file or one MCP session."""

import os
import socket
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack, cast

from sqlalchemy import Connection, bindparam, case, func, update
from sqlmodel import col, select

from flowtap_store.db.database import Database
from flowtap_store.db.drop_notes import DropNote, DropNotes
from flowtap_store.db.saving import save_secrets, take_numbers
from flowtap_store.db.tables import BUCKET, CAPTURE, META, CaptureRow, row_session
from flowtap_store.db.updates import interrupt_pending
from flowtap_store.errors import NotFoundError, StoreError
from flowtap_store.model.flow import Source
from flowtap_store.model.text import storable
from flowtap_store.secrets.discovery import text_secrets
from flowtap_store.units import to_micros, to_seconds

OTHER_HOSTS = "other hosts"
"""The key of `ignored_flows` for the hosts past its limit."""
HEARTBEAT_SECONDS = 5
_MISSED_HEARTBEATS = 12
_BRIEF_WAIT_SECONDS = 0.5
_IS_UNENDED = col(CaptureRow.ended).is_(None) & col(CaptureRow.pid).is_not(None)
_BEAT = update(CAPTURE).where(CAPTURE.c.id == bindparam("capture"))  # Built once, since each batch of flows runs it.


class LastingDetails(TypedDict, total=False):
    """What stays true of a capture. Each key is a column of its row."""

    # An imported file.
    path: str
    format: str
    incomplete: bool
    flows: int | None
    """How many flows the file held. An import that has not finished lacks it."""
    # An MCP session.
    command: str
    """One argument a line."""
    url: str
    server: str
    client: str
    protocol: str
    exit_code: int


class RetentionState(TypedDict):
    """A tap's FLOWTAP_KEEP and FLOWTAP_MAX_STORE, and what came of them."""

    keep: str | None
    max_store: int | None
    deleted_flows: int
    problem: str | None


class CaptureDetails(LastingDetails, total=False):
    """Also the state of a running tap, which it reports as a whole with each heartbeat."""

    listening: list[str]
    proxy_port: int | None
    """The port on which it is an HTTP proxy for this machine, if it is one."""
    is_standalone: bool
    """Whether it runs by itself. The tap of one program ends with that program."""
    ca_file: str
    upstream: str | None
    tunnelled: dict[str, float]
    """Until when each host passes undecrypted."""
    rejecting: list[str]
    refused_clients: list[str]
    ignored_hosts: list[str]
    """The tap's FLOWTAP_IGNORE_HOSTS."""
    ignored_flows: dict[str, int]
    """How many requests or connections that setting kept out of the capture, by host."""
    retention: RetentionState
    mock_hits: dict[str, int]
    """The hits of each rule that the tap has loaded, by the rule's id."""
    rule_problems: dict[str, tuple[int, str]]
    """By a rule's id: how often it could not do all that it should, and the last reason."""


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
    details: CaptureDetails

    @property
    def is_tap_run(self) -> bool:
        """Whether a tap recorded it. Replays have the same source, but no process of their own."""
        return self.source == Source.TAP and self.pid is not None

    def hits_of(self, rule_id: int) -> int | None:
        """Return how often this tap has applied a rule, or None if it does not have the rule."""
        return self.details.get("mock_hits", {}).get(str(rule_id))

    def problems_of(self, rule_id: int) -> tuple[int, str] | None:
        return self.details.get("rule_problems", {}).get(str(rule_id))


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
        details: CaptureDetails | None = None,
        live: bool = False,
        started: float | None = None,
        wait: float = 30,
    ) -> int:
        """Return the id of the capture with this `key`, which is created if there is none.

        A `live` capture belongs to this process: if that dies, its pending flows become interrupted.
        """
        key = storable(key or uuid.uuid4().hex)
        details = details or {}
        with self._database.write(wait) as connection, row_session(connection) as session:
            known_id = session.exec(select(CaptureRow.id).where(CaptureRow.key == key)).first()
            if known_id:
                return known_id
            [capture_id] = take_numbers(connection, "last_capture", 1)
            row = CaptureRow(
                id=capture_id,
                key=key,
                source=source.value,
                name=storable(name),
                started=to_micros(started or time.time()),
                machine=self._machine,
                hostname=socket.gethostname(),
                dropped=0,
                dropped_parts=0,
                **_detail_columns(details),
            )
            if live:
                row.pid = os.getpid()
                row.heartbeat = to_micros(time.time())
            session.add(row)
            self._store_secrets(connection, capture_id, details)
            return capture_id

    def describe(self, capture_id: int, **details: Unpack[LastingDetails]) -> None:
        """Add to a capture's details."""
        with self._database.write() as connection:
            _update(connection, capture_id, **_lasting_columns(details))

    def beat(self, connection: Connection, capture_id: int, details: CaptureDetails, **columns: int) -> int:
        """Report that a live capture's recorder still runs. Return what `last_beat` gives once that is committed."""
        now = to_micros(time.time())
        values = {"heartbeat": now, "ended": None, **_detail_columns(details), **columns}
        connection.execute(_BEAT, {"capture": capture_id, **values})
        return now

    def last_beat(self, connection: Connection, capture_id: int) -> int | None:
        return connection.execute(select(CaptureRow.heartbeat).where(CaptureRow.id == capture_id)).scalar()

    def end(self, capture_id: int) -> None:
        with self._database.write() as connection:
            _update(connection, capture_id, ended=to_micros(time.time()))

    def end_live(self, connection: Connection, capture_id: int) -> None:
        """End a live capture at its last heartbeat. What is still pending will never be completed."""
        interrupt_pending(self._database, connection, capture_id)
        _update(connection, capture_id, ended=CaptureRow.heartbeat)

    def end_abandoned(self) -> None:
        """End the captures whose recorders died, and store the drop counts that recorders had to leave in files.

        A store that we cannot write to is left to someone who can.
        """
        with self._database.read() as connection:
            abandoned = self._abandoned_ids(connection)
        with suppress(StoreError):
            for note in self.drop_notes.all():
                self._store_drop_note(note)
            if abandoned:
                with self._database.write(_BRIEF_WAIT_SECONDS) as connection:
                    for capture_id in self._abandoned_ids(connection):  # Some may have reported while we waited.
                        self.end_live(connection, capture_id)

    def all(self) -> list[Capture]:
        """Return every capture, newest first."""
        return self._read()

    def live(self) -> list[Capture]:
        return [capture for capture in self._read(_IS_UNENDED) if capture.live]

    def live_on_this_machine(self) -> list[Capture]:
        return [capture for capture in self.live() if capture.machine == self._machine]

    def find(self, key: str) -> Capture | None:
        return next(iter(self._read(CaptureRow.key == storable(key))), None)

    def get(self, capture_id: int) -> Capture:
        """Return one capture.

        Raises:
            NotFoundError: There is no such capture.
        """
        if 0 < capture_id < 2**63:
            for capture in self._read(CaptureRow.id == capture_id):
                return capture
        raise NotFoundError(f"There is no capture {capture_id}. List the captures to see their ids.")

    def dropped(self) -> int:
        """Count the flows that passed unrecorded, in all captures."""
        noted = {note.capture_key: note.dropped for note in self.drop_notes.all()}
        with self._database.read() as connection:
            rows = connection.execute(select(CaptureRow.key, CaptureRow.dropped).where(CaptureRow.dropped > 0))
            stored: dict[str, int] = {row.key: row.dropped for row in rows}
        return sum((stored | noted).values())

    def _store_secrets(self, connection: Connection, capture_id: int, details: CaptureDetails) -> None:
        """Store the secrets in the capture's details, so that its flows mask them."""
        secrets = text_secrets("\n".join(value for value in details.values() if isinstance(value, str)))
        if not secrets:
            return
        label_key = bytes.fromhex(connection.execute(select(META.c.label_key)).scalar_one())
        save_secrets(self._database, connection, label_key, [(capture_id, secret) for secret in secrets])

    def _store_drop_note(self, note: DropNote) -> None:
        capture_id = self.open(note.source, note.source.value, key=note.capture_key, wait=_BRIEF_WAIT_SECONDS)
        with self._database.write(_BRIEF_WAIT_SECONDS) as connection:
            _update(connection, capture_id, dropped=note.dropped, dropped_parts=note.dropped_parts)
        self.drop_notes.remove(note)

    def _abandoned_ids(self, connection: Connection) -> list[int]:
        with row_session(connection) as session:
            rows = session.exec(select(CaptureRow).where(_IS_UNENDED))
            return [row.id for row in rows if not self._is_running(row)]

    def _read(self, *conditions: Any) -> list[Capture]:
        with self._database.read() as connection, row_session(connection) as session:
            rows = session.exec(select(CaptureRow).where(*conditions).order_by(col(CaptureRow.id).desc())).all()
            if not rows:
                return []
            totals = _flows_and_errors(connection)
        notes = {note.capture_key: note for note in self.drop_notes.all()}
        return [self._from_row(row, notes.get(row.key), *totals.get(row.id, (0, 0))) for row in rows]

    def _from_row(self, row: CaptureRow, note: DropNote | None, flows: int, errors: int) -> Capture:
        return Capture(
            id=row.id,
            key=row.key,
            source=Source(row.source),
            name=row.name,
            started=to_seconds(row.started),
            ended=row.ended and to_seconds(row.ended),
            live=row.ended is None and self._is_running(row),
            machine=row.machine,
            pid=row.pid,
            flows=flows,
            errors=errors,
            dropped=(note or row).dropped,
            dropped_parts=(note or row).dropped_parts,
            details=_read_details(row),
        )

    def _is_running(self, row: CaptureRow) -> bool:
        if row.pid is None or row.heartbeat is None:
            return False
        last_beat = to_seconds(row.heartbeat)
        # The host name alone does not identify a machine: clones of one image share it.
        if (row.machine, row.hostname) != (self._machine, socket.gethostname()):
            return time.time() - last_beat < HEARTBEAT_SECONDS * _MISSED_HEARTBEATS
        import psutil  # It is slow to import, and needed only while a recorder runs.

        try:
            process = psutil.Process(row.pid)
            # A process that began after the last heartbeat has merely inherited the number.
            is_same_process = process.create_time() < last_beat + HEARTBEAT_SECONDS
            return is_same_process and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error as error:
            return isinstance(error, psutil.AccessDenied)


def _update(connection: Connection, capture_id: int, **columns: Any) -> None:
    connection.execute(update(CaptureRow).where(col(CaptureRow.id) == capture_id).values(**columns))


def _flows_and_errors(connection: Connection) -> dict[int, tuple[int, int]]:
    """Count the flows and the errors of each capture."""
    failed = func.sum(case((BUCKET.c.failed, BUCKET.c.flows), else_=0))
    query = select(BUCKET.c.capture_id, func.sum(BUCKET.c.flows), failed).group_by(BUCKET.c.capture_id)
    return {capture_id: (int(flows), int(errors)) for capture_id, flows, errors in connection.execute(query)}


def _lasting_columns(details: Mapping[str, Any]) -> dict[str, Any]:
    columns = {name: value for name, value in details.items() if name in LastingDetails.__annotations__}
    return columns | {name: storable(value) for name, value in columns.items() if isinstance(value, str)}


def _detail_columns(details: CaptureDetails) -> dict[str, Any]:
    columns = _lasting_columns(details)
    tap_state = {name: value for name, value in details.items() if name not in columns}
    return columns | {"details": tap_state}


def _read_details(row: CaptureRow) -> CaptureDetails:
    columns = {name: getattr(row, name) for name in LastingDetails.__annotations__}
    lasting = {name: value for name, value in columns.items() if value is not None}
    return cast(CaptureDetails, lasting | row.details)
