"""Copying Charles's session into the store, one export after another.

Entries have no ids, change while they are in flight, and disappear when the session is cleared. So a flow's key
comes from what never changes in its entry, and the fingerprints of the last export tell which entries changed.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from flowtap.charles.errors import CharlesError
from flowtap.formats.charles.chlsj import flow_from_entry, is_control_entry
from flowtap.formats.entries import EntryError, Ignored
from flowtap.formats.fields import JsonObject, as_fields, as_headers, as_status, as_string
from flowtap.formats.interim import ExchangeStatus, without_interims
from flowtap_store.db.loading import in_batches
from flowtap_store.db.lookups import find_by_keys
from flowtap_store.db.saving import weight_of
from flowtap_store.db.store import Store
from flowtap_store.model.error_kind import ErrorKind
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.message import Message
from flowtap_store.model.viewer_requests import is_viewer_request

SESSION_ENDED = "Interrupted: Charles's session ended while this flow was in flight"

_IDENTITY_FIELDS = ("clientAddress", "clientPort", "method", "host", "path", "query")
_TIMER_FIELDS = ("durations", "speeds")  # They change all the time while an entry is in flight.
_SPANS_A_CLEAR = "prior to session being cleared"  # Charles writes this in the notes.


class _Entry(NamedTuple):
    key: str
    spans_a_clear: bool
    """It was in flight when the session was cleared, and has lost what had passed until then."""
    flow: Flow | None
    """None if it has not changed since it was stored."""

    @property
    def weight(self) -> int:
        if self.flow is None:
            return 0
        return weight_of(self.flow)


@dataclass
class ExportCounts:
    entries: int = 0
    added: int = 0
    added_starts: list[float] = field(default_factory=list)
    """When the added entries began, by Charles's clock."""
    updated: int = 0
    unreadable: int = 0
    control_agents: set[str] = field(default_factory=set)
    """The user agents of the control requests that no earlier export showed."""


class StoredSession:
    """Charles's current session, as the store knows it. Use it under the lock that all syncs share."""

    def __init__(self, store: Store, address: str) -> None:
        self._store = store
        self._address = address
        self._memo_name = f"charles session {address}"
        saved = store.memos.read(self._memo_name)
        self._fingerprints: dict[str, str] = saved.get("ledger", {})
        self.capture: int | None = saved.get("capture")
        self.counts = ExportCounts()

    def save_export(self, export: Iterable[Any]) -> None:
        """Store what is new or changed.

        Raises:
            CharlesError: The export stopped early. The entries before that point are stored.
        """
        seen: dict[str, str] = {}
        errors: list[CharlesError] = []
        capture = None
        listed = without_interims(map(as_fields, export), _exchange_status)
        entries = self._read(_until_error(listed, errors), seen)
        for batch in in_batches(entries, lambda entry: entry.weight):
            capture = self._save(batch, capture)
        if errors:
            self._remember(capture or self.capture, self._fingerprints | seen)
            raise errors[0]
        self._interrupt(self._fingerprints.keys() - seen.keys())
        self._remember(capture, seen)

    def end(self) -> None:
        """End the session's capture and its flows in flight. The recording was stopped, or Charles is gone."""
        self._interrupt(self._fingerprints.keys())
        self._remember(None, self._fingerprints)

    def _read(self, export: Iterable[JsonObject | Ignored], seen: dict[str, str]) -> Iterator[_Entry]:
        """Yield the entries with their keys, and add each one's fingerprint to `seen`."""
        occurrences: Counter[str] = Counter()
        for entry in export:
            if isinstance(entry, Ignored):
                continue  # It takes no occurrence number, so the final entry keeps the key that it had in flight.
            start = as_fields(entry.get("times")).get("start")
            identity = _digest([start, *map(entry.get, _IDENTITY_FIELDS)])
            occurrences[identity] += 1
            key = f"charles-{identity}-{occurrences[identity]}"
            if is_control_entry(entry):
                if key not in self._fingerprints:
                    self.counts.control_agents.add(_user_agent(entry))
                seen[key] = ""
                continue
            fingerprint = _digest({name: value for name, value in entry.items() if name not in _TIMER_FIELDS})
            flow = None
            if self._fingerprints.get(key) != fingerprint:
                try:
                    flow = flow_from_entry(entry, key, Source.CHARLES)
                except EntryError:
                    self.counts.unreadable += 1
                    continue
                if is_viewer_request(flow.method, flow.url):
                    continue
            self.counts.entries += 1
            seen[key] = fingerprint
            yield _Entry(key, _SPANS_A_CLEAR in as_string(entry.get("notes")), flow)

    def _save(self, batch: list[_Entry], capture: int | None) -> int | None:
        """Save a batch, and return the session's capture. If no flow of the session is known, that is a new one."""
        changed = [entry.flow for entry in batch if entry.flow]
        if capture and not changed:
            return capture
        stored = find_by_keys(self._store.database, [entry.key for entry in batch])
        known = [stored[entry.key] for entry in batch if entry.key in stored and not entry.spans_a_clear]
        if not capture and known:
            capture = known[0].capture_id
        by_capture: dict[int, list[Flow]] = {}
        for flow in changed:
            row = stored.get(flow.key)
            if row:
                if any(_SPANS_A_CLEAR in note for note in flow.notes):
                    flow = _with_earlier_parts(flow, self._store.get(row.id))
                by_capture.setdefault(row.capture_id, []).append(flow)
                self.counts.updated += 1
            else:
                capture = capture or self._store.captures.open(Source.CHARLES, f"Charles at {self._address}")
                by_capture.setdefault(capture, []).append(flow)
                self.counts.added += 1
                self.counts.added_starts.append(flow.started)
        for capture_id, flows in by_capture.items():
            self._store.save(capture_id, flows)
        return capture

    def _interrupt(self, keys: Collection[str]) -> None:
        """Give an error to those of these flows that are still in flight."""
        for batch in in_batches(keys, len):
            for row in find_by_keys(self._store.database, batch).values():
                if row.pending:
                    flow = self._store.get(row.id)
                    ended = replace(flow, pending=False, error=SESSION_ENDED, error_kind=ErrorKind.INTERRUPTED)
                    self._store.save(row.capture_id, [ended])

    def _remember(self, capture: int | None, fingerprints: dict[str, str]) -> None:
        if self.capture and capture != self.capture:
            self._store.captures.end(self.capture)
        if (capture, fingerprints) != (self.capture, self._fingerprints):
            with self._store.memos.edit(self._memo_name) as memo:
                memo.update(capture=capture, ledger=fingerprints)
        self.capture = capture
        self._fingerprints = fingerprints


def _exchange_status(entry: JsonObject) -> ExchangeStatus:
    start = as_fields(entry.get("times")).get("start")
    exchange = _digest([start, *map(entry.get, ("method", "host", "path", "query"))])
    return ExchangeStatus(exchange, as_status(as_fields(entry.get("response")).get("status")))


def _until_error(export: Iterable[Any], errors: list[CharlesError]) -> Iterator[Any]:
    """Yield entries until an error, which is added to `errors`. The last batch can then still be saved."""
    try:
        yield from export
    except CharlesError as error:
        errors.append(error)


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
    frames: list[Message] = []
    for sender in ("client", "server"):  # Charles keeps a stream for each, without times.
        frames += _join_frames(_sent_by(sender, stored), _sent_by(sender, flow))
    return replace(flow, request=request, response=response, frames=tuple(frames))


def _sent_by(sender: str, flow: Flow) -> list[Message]:
    return [frame for frame in flow.frames if frame.sender == sender]


def _join_frames(earlier: list[Message], later: list[Message]) -> list[Message]:
    """Join two lists of frames. They overlap if a sync since the clear has joined them already."""
    for start, frame in enumerate(earlier):
        if later and frame == later[0] and earlier[start:] == later[: len(earlier) - start]:
            return earlier[:start] + later
    return earlier + later
