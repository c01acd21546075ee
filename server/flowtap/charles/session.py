"""Copying Charles's session into the store, one export after another.

Entries have no ids, change while they are in flight, and vanish when the session is cleared. So a flow's key
comes from what never changes in its entry, and a ledger of the last export tells which entries changed.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sqlalchemy import select

from flowtap.charles.errors import CharlesError
from flowtap.formats.chlsj import flow_from_entry, is_control_entry
from flowtap.formats.entries import EntryError, Ignored
from flowtap.formats.fields import Fields, as_fields, as_headers, as_status, as_text
from flowtap.formats.interim import Listing, without_interims
from flowtap_store.db.loading import in_batches
from flowtap_store.db.saving import weight_of
from flowtap_store.db.store import Store
from flowtap_store.db.tables import BUCKET, FLOW
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.message import Message

VANISHED = "Interrupted: Charles's session ended while this flow was in flight"

_IDENTITY = ("clientAddress", "clientPort", "method", "host", "path", "query")
_TICKING = ("durations", "speeds")  # They move with the clock while an entry is in flight.
_SPANS_A_CLEAR = "prior to session being cleared"


class _Entry(NamedTuple):
    key: str
    spans_a_clear: bool
    """It was in flight when the session was cleared, and has lost what had passed until then."""
    flow: Flow | None
    """None if the store has it as it is."""


@dataclass
class Tally:
    entries: int = 0
    added: int = 0
    added_starts: list[float] = field(default_factory=list)
    """When the added entries began, by Charles's clock."""
    updated: int = 0
    unreadable: int = 0
    control_agents: set[str] = field(default_factory=set)
    """The user agents of the control requests that no earlier export showed."""


class Session:
    """Charles's current session, as the store knows it. Use it under the lock that all syncs share."""

    def __init__(self, store: Store, address: str) -> None:
        self._store = store
        self._address = address
        self._memo = f"charles session {address}"
        saved = store.memos.read(self._memo)
        self._ledger: dict[str, str] = saved.get("ledger", {})
        self.capture: int | None = saved.get("capture")
        self.tally = Tally()

    def absorb(self, export: Iterable[Any]) -> None:
        """Store what is new or changed. If the export breaks off, what came before the break is kept."""
        seen: dict[str, str] = {}
        breaks: list[CharlesError] = []
        capture = None
        listed = without_interims(map(as_fields, export), _listing_of)
        entries = self._read(_until_it_breaks(listed, breaks), seen)
        for batch in in_batches(entries, lambda entry: weight_of(entry.flow) if entry.flow else 0):
            capture = self._save(batch, capture)
        if breaks:
            self._remember(capture or self.capture, self._ledger | seen)
            raise breaks[0]
        self._interrupt(self._ledger.keys() - seen.keys())
        self._remember(capture, seen)

    def end(self) -> None:
        """Nothing more will be seen of this session: it was stopped, or Charles is gone."""
        self._interrupt(self._ledger.keys())
        self._remember(None, self._ledger)

    def _read(self, export: Iterable[Fields | Ignored], seen: dict[str, str]) -> Iterator[_Entry]:
        occurrences: Counter[str] = Counter()
        for entry in export:
            if isinstance(entry, Ignored):
                continue  # It takes no occurrence number, so the final entry keeps the key that it had in flight.
            start = as_fields(entry.get("times")).get("start")
            identity = _digest([start, *map(entry.get, _IDENTITY)])
            occurrences[identity] += 1
            key = f"charles-{identity}-{occurrences[identity]}"
            if is_control_entry(entry):
                if key not in self._ledger:
                    self.tally.control_agents.add(_user_agent(entry))
                seen[key] = ""
                continue
            fingerprint = _digest({name: value for name, value in entry.items() if name not in _TICKING})
            try:
                flow = None if self._ledger.get(key) == fingerprint else flow_from_entry(entry, key, Source.CHARLES)
            except EntryError:
                self.tally.unreadable += 1
                continue
            self.tally.entries += 1
            seen[key] = fingerprint
            yield _Entry(key, _SPANS_A_CLEAR in as_text(entry.get("notes")), flow)

    def _save(self, batch: list[_Entry], capture: int | None) -> int | None:
        """Known flows stay in their captures. New ones join them, unless none is known: then the session is new."""
        changed = [entry.flow for entry in batch if entry.flow]
        if capture and not changed:
            return capture
        stored = self._stored([entry.key for entry in batch])
        settled = (stored[entry.key] for entry in batch if entry.key in stored and not entry.spans_a_clear)
        capture = capture or next((row.capture_id for row in settled), None)
        by_capture: dict[int, list[Flow]] = {}
        for flow in changed:
            if row := stored.get(flow.key):
                lost_its_start = any(_SPANS_A_CLEAR in note for note in flow.notes)
                whole = _with_earlier_parts(flow, self._store.get(row.id)) if lost_its_start else flow
                by_capture.setdefault(row.capture_id, []).append(whole)
                self.tally.updated += 1
            else:
                capture = capture or self._store.captures.open(Source.CHARLES, f"Charles at {self._address}")
                by_capture.setdefault(capture, []).append(flow)
                self.tally.added += 1
                self.tally.added_starts.append(flow.started)
        for capture_id, flows in by_capture.items():
            self._store.save(capture_id, flows)
        return capture

    def _stored(self, keys: list[str], *conditions: Any) -> dict[str, Any]:
        rows = select(FLOW.c.key, FLOW.c.id, FLOW.c.capture_id).join_from(FLOW, BUCKET, BUCKET.c.id == FLOW.c.bucket_id)
        with self._store.database.read() as connection:
            return {row.key: row for row in connection.execute(rows.where(FLOW.c.key.in_(keys), *conditions))}

    def _interrupt(self, keys: Collection[str]) -> None:
        for batch in in_batches(keys, len):
            for row in self._stored(batch, BUCKET.c.pending).values():
                self._store.save(row.capture_id, [replace(self._store.get(row.id), pending=False, error=VANISHED)])

    def _remember(self, capture: int | None, ledger: dict[str, str]) -> None:
        if self.capture and capture != self.capture:
            self._store.captures.end(self.capture)
        if (capture, ledger) != (self.capture, self._ledger):
            with self._store.memos.edit(self._memo) as memo:
                memo.update(capture=capture, ledger=ledger)
        self.capture, self._ledger = capture, ledger


def _listing_of(entry: Fields) -> Listing:
    start = as_fields(entry.get("times")).get("start")
    exchange = _digest([start, *map(entry.get, ("method", "host", "path", "query"))])
    return Listing(exchange, as_status(as_fields(entry.get("response")).get("status")))


def _until_it_breaks(export: Iterable[Any], breaks: list[CharlesError]) -> Iterator[Any]:
    try:
        yield from export
    except CharlesError as error:
        breaks.append(error)


def _user_agent(entry: dict[str, Any]) -> str:
    header = as_fields(as_fields(entry.get("request")).get("header"))
    try:
        return as_headers(header.get("headers")).get("user-agent", "")
    except EntryError:
        return ""


def _digest(value: Any) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=10).hexdigest()


def _with_earlier_parts(flow: Flow, stored: Flow) -> Flow:
    """Put back what a clear took from an entry in flight: its frames, and a body that has become shorter."""
    request = max(flow.request, stored.request, key=lambda side: len(side.body.data))
    responses = [side for side in (flow.response, stored.response) if side]
    response = max(responses, key=lambda side: len(side.body.data), default=None)
    frames = [
        frame
        for sender in ("client", "server")  # Charles keeps a stream for each, without times.
        for frame in _joined(_sent_by(sender, stored), _sent_by(sender, flow))
    ]
    return replace(flow, request=request, response=response, frames=tuple(frames))


def _sent_by(sender: str, flow: Flow) -> list[Message]:
    return [frame for frame in flow.frames if frame.sender == sender]


def _joined(earlier: list[Message], later: list[Message]) -> list[Message]:
    """`earlier` ends with the start of `later`, if a sync since the clear has joined them already."""
    for start, frame in enumerate(earlier):
        if later and frame == later[0] and earlier[start:] == later[: len(earlier) - start]:
            return earlier[:start] + later
    return earlier + later
