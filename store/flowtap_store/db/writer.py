"""One thread that saves a live capture, behind a queue whose memory is bounded.

- `submit` never blocks and never raises, whatever state the store is in.
- Every finished flow is either saved or counted in `dropped`.
- While the store is locked, full or unreachable, the queue is kept and retried.
- A commit whose answer was lost is not repeated, which would double its frames.
- No caller waits for the store without a deadline, even if the thread is stuck inside a database call.
"""

import logging
import tempfile
import threading
import time
import uuid
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Unpack

from flowtap_store.db.captures import HEARTBEAT_SECONDS, CaptureDetails
from flowtap_store.db.database import RowConflictError
from flowtap_store.db.drop_notes import DropNote
from flowtap_store.db.spill import MAX_SPILL, Spill
from flowtap_store.db.store import Store
from flowtap_store.db.write_queue import QueuedSnapshot, WriteQueue
from flowtap_store.errors import NotFoundError, StoreBusyError, StoreError, StoreFullError
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.snapshots import head_only
from flowtap_store.settings import settings
from flowtap_store.units import counted

logger = logging.getLogger(__name__)

STALL_SECONDS = 25
"""How long a caller waits for a store that takes nothing."""
_GATHER_SECONDS = 0.1
_BUSY_GATHER_SECONDS = 0.3
_BUSY_FLOWS = 20
_RETRY_SECONDS = 0.5
_LOCK_WAIT_SECONDS = 2


@dataclass
class _Loss:
    """What a full queue has cost a flow that is in flight."""

    frames: int = 0
    bodies: set[str] = field(default_factory=set)
    """The sides whose bodies lost a piece."""


class Writer:
    """Saves one live capture. `max_queue` bounds the queue's memory, and `max_spill` its temporary files."""

    def __init__(
        self,
        store: Store,
        source: Source,
        name: str,
        details: CaptureDetails | None = None,
        *,
        max_queue: int | None = None,
        max_spill: int = MAX_SPILL,
    ) -> None:
        self.capture_id: int | None = None
        """Known once the store has answered."""
        self.capture_key = uuid.uuid4().hex
        self.dropped = 0
        self.dropped_parts = 0
        self._store = store
        self._source = source
        self._name = name
        self._details: CaptureDetails = details or {}
        self._started = time.time()
        self._changed = threading.Condition()
        self._queue = WriteQueue(max_queue or settings().max_queue, Spill(_spill_folder(store), max_spill))
        self._in_flight: set[str] = set()  # The keys of flows whose last snapshot has not been submitted.
        self._stored_in_flight: set[str] = set()  # The keys of flows whose last snapshot has not been saved.
        self._losses: defaultdict[str, _Loss] = defaultdict(_Loss)
        self._asked_round = 1  # The first round of writing opens the capture.
        self._done_round = 0
        self._hurry = True
        self._last_progress = time.monotonic()
        self._close_timeout: float | None = None
        self._has_stopped = False
        self._has_ended_capture = False
        self._problem: str | None = None
        threading.Thread(target=self._run, name="flowtap-writer", daemon=True).start()

    def submit(self, flow: Flow, *, block: bool = False) -> None:
        """Queue a snapshot. Its frames must be only the new ones, and its bodies may be pieces: see `snapshots`.

        `block` waits for the store to catch up, for flows that are read from a file.
        """
        item = QueuedSnapshot.of(flow)
        with self._changed:
            if block:
                self._wait_for_store(self._queue.is_short, STALL_SECONDS)
            if self._queue.has_room(item):
                self._enqueue(flow, item)
            else:
                self._refuse(flow, item)
            if not item.in_flight:
                for evicted in self._queue.evict():
                    self._count_lost_data(evicted)
            self._wake()

    def describe(self, **details: Unpack[CaptureDetails]) -> None:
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
            asked = self._asked_round
            self._changed.wait_for(lambda: self._done_round >= asked or self._has_stopped, timeout)
            return self._done_round >= asked

    def close(self, timeout: float = STALL_SECONDS) -> None:
        """Save the queue and end the capture. What cannot be saved is counted.

        It gives up once the store has taken nothing for `timeout` seconds, or at once if the disk is full.
        With a timeout of 0 the store gets one attempt, which may last `STALL_SECONDS`.
        """
        with self._changed:
            self._close_timeout = timeout
            self._last_progress = time.monotonic()
            self._changed.notify_all()
            is_slow = timeout > _LOCK_WAIT_SECONDS and not self._changed.wait_for(
                lambda: self._has_stopped, _LOCK_WAIT_SECONDS
            )
        if is_slow:
            logger.warning("flowtap: Saving the queue. Waiting up to %d seconds for the store.", timeout)
        with self._changed:
            self._wait_for_store(lambda: self._has_stopped, timeout or STALL_SECONDS)
            self._stop()
        if self.dropped or self.dropped_parts:
            if not self._has_ended_capture:
                note = DropNote(self.capture_key, self._source, self.dropped, self.dropped_parts)
                self._store.captures.drop_notes.leave(note)
            lost = f"{counted(self.dropped, 'flow')} and {self.dropped_parts} messages or bodies"
            logger.error("flowtap: %s passed unrecorded.", lost)  # As an error, it shows under `mitmdump -q` too.

    def _wait_for_store(self, condition: Callable[[], bool], stall_seconds: float) -> None:
        """Wait until `condition` holds, or the store has taken nothing for `stall_seconds`. Hold the lock."""
        while not condition():
            remaining = self._last_progress + stall_seconds - time.monotonic()
            if remaining <= 0:
                return
            self._changed.wait(remaining)

    def _wake(self) -> None:
        self._asked_round += 1
        if self._asked_round == self._done_round + 1:
            self._changed.notify_all()

    def _enqueue(self, flow: Flow, item: QueuedSnapshot) -> None:
        if flow.key in self._losses:
            item = QueuedSnapshot.of(self._with_loss(flow, is_last=not item.in_flight))
        self._queue.put(item)
        if item.in_flight:
            self._in_flight.add(flow.key)
        else:
            self._in_flight.discard(flow.key)

    def _refuse(self, flow: Flow, item: QueuedSnapshot) -> None:
        """Count what a full queue costs. A flow that was queued while in flight still gets its end, without data."""
        if item.in_flight:
            self._count_lost_data(flow)
        elif flow.key in self._in_flight:
            self._count_lost_data(flow)
            end = head_only(flow)
            self._enqueue(end, QueuedSnapshot.of(end))
        else:
            self.dropped += 1
            self.dropped_parts += len(flow.frames)
            self._losses.pop(flow.key, None)

    def _count_lost_data(self, snapshot: Flow) -> None:
        """Count the frames of a lost snapshot. Its bodies count only at the end, as a later one may have them."""
        loss = self._losses[snapshot.key]
        loss.frames += len(snapshot.frames)
        loss.bodies |= {name for name, side in snapshot.sides.items() if side.body.data}
        self.dropped_parts += len(snapshot.frames)

    def _with_loss(self, flow: Flow, *, is_last: bool) -> Flow:
        """Make a snapshot say what earlier ones lost."""
        loss = self._losses[flow.key]
        loss.bodies &= {name for name, side in flow.sides.items() if side.body.offset}
        if is_last:
            self.dropped_parts += len(loss.bodies)
            del self._losses[flow.key]
        lost = loss.frames + len(loss.bodies)
        if not lost:
            return flow
        note = f"{lost} of its messages and bodies passed unrecorded, as the recording queue was full."
        return replace(flow, lost_parts=lost, notes=(*flow.notes, note))

    def _run(self) -> None:
        try:
            self._save_until_closed()
            self._save([], last=True)
        except StoreBusyError:
            pass  # `close` can wait no longer. The cause has been logged.
        finally:
            with self._changed:
                self._stop()

    def _stop(self) -> None:
        """Count what is still queued as lost, and let nothing more be committed. Hold the lock."""
        self._has_stopped = True
        self._count_unsaved(self._queue.close())
        self._changed.notify_all()

    def _is_closing(self) -> bool:
        return self._close_timeout is not None

    def _save_until_closed(self) -> None:
        closing = False
        gather = _GATHER_SECONDS
        while not closing:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._asked_round > self._done_round or self._is_closing(), HEARTBEAT_SECONDS
                )
                # A transaction costs far more than a flow in it, so let some gather.
                self._changed.wait_for(lambda: self._hurry or self._is_closing(), gather)
                backlog = self._queue.backlog()
                self._hurry = False
                asked = self._asked_round
                closing = self._is_closing()
            gather = _BUSY_GATHER_SECONDS if len(backlog) >= _BUSY_FLOWS else _GATHER_SECONDS
            self._save_next_batch(backlog)  # An empty one is the heartbeat.
            while backlog:
                self._save_next_batch(backlog)
            with self._changed:
                self._done_round = asked
                self._changed.notify_all()

    def _save_next_batch(self, backlog: OrderedDict[str, int]) -> None:
        batch = self._queue.take(backlog)
        try:
            flows = self._queue.read(batch)
        except Exception as error:
            self._report_loss(error)
            self._drop([item.key for item in batch])
        else:
            self._save(flows)
        if not self._is_closing():
            self._merge_names()

    def _merge_names(self) -> None:
        try:
            self._store.name_merging.keep_up()
        except Exception as error:  # The flows are saved, and this thread must go on.
            self._report(f"Names in paths could not be merged: {type(error).__name__}.")

    def _save(self, flows: list[Flow], *, last: bool = False) -> None:
        """Save or count these flows.

        Raises:
            StoreBusyError: The writer is closing, and can wait no longer.
        """
        try:
            self._write_with_retries(flows, last=last)
        except StoreBusyError:
            raise
        except Exception as error:
            self._report_loss(error)
            if len(flows) > 1 and self.capture_id:
                for flow in flows:  # One bad flow must not cost its neighbours.
                    self._save([flow])
            else:
                self._drop([flow.key for flow in flows])

    def _write_with_retries(self, flows: list[Flow], *, last: bool) -> None:
        beats: set[int | None] = set()
        seem_new = self._stored_in_flight.isdisjoint(flow.key for flow in flows)
        while not self._has_stopped:
            timeout = self._close_timeout  # Read first, so that one whole attempt follows the call of `close`.
            try:
                return self._write(flows, beats, last=last, seem_new=seem_new)
            except RowConflictError:  # A finished flow has changed again, or our capture is gone.
                if not seem_new:
                    raise
                seem_new = False
            except NotFoundError:  # We were silent for so long that our capture was ended, and pruned.
                self.capture_id = None
            except StoreBusyError as error:
                if self._has_stopped:
                    raise
                self._report(f"{error} Flows are queued meanwhile.")
                stalled = time.monotonic() - self._last_progress
                if timeout is not None and (stalled > timeout or isinstance(error, StoreFullError)):
                    raise
                time.sleep(_RETRY_SECONDS)
        raise StoreBusyError

    def _write(self, flows: list[Flow], beats: set[int | None], *, last: bool, seem_new: bool) -> None:
        """Make one attempt to commit these flows.

        `beats` gathers the heartbeat of each attempt. If the store has one of them, it has the flows already.
        """
        captures = self._store.captures
        if self.capture_id is None:
            self.capture_id = captures.open(
                self._source,
                self._name,
                key=self.capture_key,
                details=self._details,
                live=True,
                started=self._started,
                wait=_LOCK_WAIT_SECONDS,
            )
        batch = self._store.prepare(self.capture_id, flows)
        with self._store.database.write_pipelined(_LOCK_WAIT_SECONDS) as connection:
            if seem_new and not beats:
                batch.write_as_new(connection)
            elif not beats or captures.last_beat(connection, self.capture_id) not in beats:
                batch.write(connection, append_frames=True)
            counts = {"dropped": self.dropped, "dropped_parts": self.dropped_parts}
            beats.add(captures.beat(connection, self.capture_id, self._details, **counts))
            if last:
                captures.end_live(connection, self.capture_id)
            if self._has_stopped:  # The store answered too late: `close` has counted these flows as lost.
                raise StoreBusyError
        with self._changed:
            self._problem = None
            self._has_ended_capture = last
            self._last_progress = time.monotonic()
            for item in self._queue.remove(flow.key for flow in flows):
                if item.in_flight:
                    self._stored_in_flight.add(item.key)
                else:
                    self._stored_in_flight.discard(item.key)
            self._changed.notify_all()

    def _drop(self, keys: list[str]) -> None:
        with self._changed:
            self._count_unsaved(self._queue.remove(keys))
            if keys:
                self._wake()
                self._changed.notify_all()

    def _count_unsaved(self, items: list[QueuedSnapshot]) -> None:
        """Count lost items. A flow that was stored while in flight loses only its end, and reads as interrupted."""
        ended = {item.key for item in items if not item.in_flight}
        self.dropped += len(ended - self._stored_in_flight)
        self.dropped_parts += len(ended & self._stored_in_flight) + sum(item.frames for item in items)
        self._stored_in_flight -= ended

    def _report_loss(self, error: Exception) -> None:
        cause = f"{type(error).__name__}."  # Its message might show traffic.
        if isinstance(error, StoreError):
            cause = str(error)
        self._report(f"Flows are passing unrecorded. {cause}")

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            self._problem = problem
            logger.warning("flowtap: %s", problem)


def _spill_folder(store: Store) -> Path:
    """Prefer an SQLite store's folder: the user chose it for traffic, and the temporary one may be in memory."""
    if store.database.path:
        return store.database.path.parent
    return Path(tempfile.gettempdir())
