"""One thread that saves a live capture, behind a queue bounded in bytes.

- `submit` never blocks and never raises, whatever state the store is in.
- Every finished flow is either saved or counted in `dropped`.
- While the store is locked, full or unreachable, the queue is kept and retried.
- A commit whose answer was lost is not repeated, which would double its frames.
"""

import logging
import threading
import time
import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from flowtap_store.bodies.body import Body
from flowtap_store.captures import HEARTBEAT_SECONDS
from flowtap_store.drop_notes import DropNote
from flowtap_store.errors import NotFoundError, StoreBusyError, StoreError, StoreFullError
from flowtap_store.flow import Flow, Source
from flowtap_store.loading import in_batches
from flowtap_store.parts import Message, Side
from flowtap_store.saving import weight_of
from flowtap_store.settings import settings
from flowtap_store.store import Store
from flowtap_store.units import counted

logger = logging.getLogger(__name__)

_GATHER_SECONDS = 0.1
_BUSY_GATHER_SECONDS, _BUSY_FLOWS = 0.3, 20
_RETRY_SECONDS = 0.5
_TURN_SECONDS = 2


@dataclass
class _Queued:
    flow: Flow
    frames: list[Message]
    weight: int
    frames_weight: int


class Writer:
    def __init__(
        self,
        store: Store,
        source: Source,
        name: str,
        details: Mapping[str, Any] | None = None,
        *,
        max_queue: int | None = None,
    ) -> None:
        self.capture_id: int | None = None
        """Known once the store has answered."""
        self.capture_key = uuid.uuid4().hex
        self.dropped = 0
        self.dropped_parts = 0
        self._store = store
        self._source, self._name, self._details = source, name, dict(details or {})
        self._started = time.time()
        self._max_queue = max_queue or settings().max_queue
        self._changed = threading.Condition()
        self._queue: dict[str, _Queued] = {}
        self._weight = 0  # Of the queue, and of what is being written.
        self._in_flight: set[str] = set()
        self._stored_pending: set[str] = set()
        self._lost_parts: Counter[str] = Counter()
        self._asked, self._done = 1, 0  # Rounds of writing. The first opens the capture.
        self._hurry = True
        self._give_up_at: float | None = None
        self._has_given_up = self._has_ended = False
        self._problem: str | None = None
        self._thread = threading.Thread(target=self._run, name="flowtap-writer", daemon=True)
        self._thread.start()

    def submit(self, flow: Flow, *, block: bool = False) -> None:
        """Queue a snapshot, which replaces an earlier one. Its `frames` must be only those new since.

        `block` waits for room instead of dropping, for flows that are read from a file.
        """
        weight = weight_of(flow)
        with self._changed:
            if block:
                self._changed.wait_for(lambda: not self._weight or self._weight + weight <= self._max_queue)
            elif self._weight + weight > self._max_queue:
                if not (remains := self._overrun(flow)):
                    return
                flow, weight = remains, weight_of(remains)
            if lost := self._lost_parts[flow.key]:
                note = f"{lost} of its messages and bodies passed unrecorded, as the recording queue was full."
                flow = replace(flow, lost_parts=lost, notes=(*flow.notes, note))
            self._enqueue(flow, weight)

    def describe(self, **details: Any) -> None:
        """Add to the capture's details."""
        with self._changed:
            self._details = self._details | details
            self._wake()

    def flush(self, timeout: float = 30) -> bool:
        """Wait until all that was submitted is saved. Return whether it is."""
        with self._changed:
            self._hurry = True
            self._wake()
            self._changed.notify_all()
            asked = self._asked
            return self._changed.wait_for(lambda: self._done >= asked, timeout)

    def close(self, timeout: float = 60) -> None:
        """Save the queue and end the capture, waiting up to `timeout` seconds for a store that is busy but not full."""
        with self._changed:
            self._give_up_at = time.monotonic() + timeout
            self._changed.notify_all()
        self._thread.join(_TURN_SECONDS)
        if self._thread.is_alive() and timeout > _TURN_SECONDS:
            logger.warning("flowtap: Saving the queue. Waiting up to %d seconds for the store.", timeout)
        self._thread.join()
        if self.dropped or self.dropped_parts:
            if not self._has_ended:
                note = DropNote(self.capture_key, self._source, self.dropped, self.dropped_parts)
                self._store.captures.drop_notes.leave(note)
            lost = f"{counted(self.dropped, 'flow')} and {self.dropped_parts} messages or bodies"
            logger.error("flowtap: %s passed unrecorded.", lost)  # As an error, it shows under `mitmdump -q` too.

    def _wake(self) -> None:
        self._asked += 1
        if self._asked == self._done + 1:
            self._changed.notify_all()

    def _overrun(self, flow: Flow) -> Flow | None:
        """Count what a full queue costs. A flow that is stored as pending still gets its end, without its bodies."""
        self._wake()
        if not flow.pending and flow.key not in self._in_flight:
            self.dropped += 1
            self.dropped_parts += len(flow.frames)
            del self._lost_parts[flow.key]
            return None
        bodies = 0 if flow.pending else sum(bool(side.body.data) for side in flow.sides.values())
        self.dropped_parts += len(flow.frames) + bodies
        self._lost_parts[flow.key] += len(flow.frames) + bodies
        return None if flow.pending else _without_data(flow)

    def _enqueue(self, flow: Flow, weight: int) -> None:
        frames_weight = sum(len(frame.body.data) + 300 for frame in flow.frames)
        queued = _Queued(flow, list(flow.frames), weight, frames_weight)
        if earlier := self._queue.get(flow.key):
            self._weight -= earlier.weight - earlier.frames_weight
            earlier.frames += flow.frames
            queued = _Queued(
                flow, earlier.frames, weight + earlier.frames_weight, frames_weight + earlier.frames_weight
            )
        self._queue[flow.key] = queued
        self._weight += weight
        if flow.pending:
            self._in_flight.add(flow.key)
        else:
            self._in_flight.discard(flow.key)
            del self._lost_parts[flow.key]
        self._wake()

    def _run(self) -> None:
        closing, gather = False, _GATHER_SECONDS
        while not closing:
            with self._changed:
                self._changed.wait_for(lambda: self._asked > self._done or self._give_up_at, HEARTBEAT_SECONDS)
                # A transaction costs far more than a flow in it, so let some gather.
                self._changed.wait_for(lambda: self._hurry or self._give_up_at, gather)
                queue, self._queue, self._hurry = self._queue, {}, False
                asked, closing = self._asked, self._give_up_at is not None
            gather = _BUSY_GATHER_SECONDS if len(queue) >= _BUSY_FLOWS else _GATHER_SECONDS
            if not queue:
                self._save([])
            for batch in in_batches((queue.pop(key) for key in list(queue)), lambda queued: queued.weight):
                self._save(
                    [replace(item.flow, frames=tuple(item.frames)) if item.frames else item.flow for item in batch]
                )
                with self._changed:
                    self._weight -= sum(item.weight for item in batch)
                    self._changed.notify_all()
            if closing:
                self._save([], last=True)
            with self._changed:
                self._done = asked
                self._changed.notify_all()

    def _save(self, flows: list[Flow], *, last: bool = False) -> None:
        try:
            self._write_patiently(flows, last=last)
        except StoreBusyError:
            self._has_given_up = True
            self._drop(flows)
        except Exception as error:
            cause = str(error) if isinstance(error, StoreError) else f"{type(error).__name__}."
            self._report(f"Flows are passing unrecorded. {cause}")
            if len(flows) > 1 and self.capture_id:
                for flow in flows:  # One bad flow must not cost its neighbours.
                    self._save([flow])
            else:
                self._drop(flows)

    def _write_patiently(self, flows: list[Flow], *, last: bool) -> None:
        """
        Raises:
            StoreBusyError: The writer is closing, and can wait no longer.
        """
        if self._has_given_up:
            raise StoreBusyError
        beats: set[int | None] = set()
        while True:
            give_up_at = self._give_up_at
            try:
                return self._write(flows, beats, last=last)
            except NotFoundError:  # We were silent for so long that our capture was ended, and pruned.
                self.capture_id = None
            except StoreBusyError as error:
                self._report(f"{error} Flows are queued meanwhile.")
                if give_up_at and (time.monotonic() > give_up_at or isinstance(error, StoreFullError)):
                    raise
                time.sleep(_RETRY_SECONDS)

    def _write(self, flows: list[Flow], beats: set[int | None], *, last: bool) -> None:
        """`beats` gathers the heartbeat of each attempt at these flows. If the store has one, it has the flows."""
        captures = self._store.captures
        if self.capture_id is None:
            self.capture_id = captures.open(
                self._source,
                self._name,
                key=self.capture_key,
                details=self._details,
                live=True,
                started=self._started,
                wait=_TURN_SECONDS,
            )
        batch = self._store.prepare(self.capture_id, flows)
        with self._store.database.write(_TURN_SECONDS) as connection:
            if not beats or captures.last_beat(connection, self.capture_id) not in beats:
                batch.write(connection, append_frames=True)
            counts = {"dropped": self.dropped, "dropped_parts": self.dropped_parts}
            beats.add(captures.beat(connection, self.capture_id, details=self._details, **counts))
            if last:
                captures.end_live(connection, self.capture_id)
        self._problem, self._has_ended = None, last
        self._stored_pending |= {flow.key for flow in flows if flow.pending}
        self._stored_pending -= {flow.key for flow in flows if not flow.pending}

    def _drop(self, flows: list[Flow]) -> None:
        """A flow that is stored as pending loses only its end, and will read as interrupted."""
        ended = {flow.key for flow in flows if not flow.pending}
        with self._changed:
            self.dropped += len(ended - self._stored_pending)
            self.dropped_parts += len(ended & self._stored_pending) + sum(len(flow.frames) for flow in flows)
            self._stored_pending -= ended
            if flows:
                self._wake()

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            self._problem = problem
            logger.warning("flowtap: %s", problem)


def _without_data(flow: Flow) -> Flow:
    def emptied[S: Side](side: S) -> S:
        return replace(side, body=Body.unrecorded(side.body.size)) if side.body.data else side

    response = flow.response and emptied(flow.response)
    return replace(flow, request=emptied(flow.request), response=response, frames=())
