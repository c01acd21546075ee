"""The snapshots that wait for the store: in memory, and on disk once memory fills up.

- The snapshots of one flow leave in the order in which they came.
- `has_room`, `put` and `evict` never wait for the disk. A thread of its own moves snapshots there.
- While the disk does not take them, snapshots of flows in flight are dropped before finished flows are.
"""

import logging
import threading
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass

from flowtap_store.db.loading import BATCH_BYTES, BATCH_FLOWS
from flowtap_store.db.packing import pack_snapshot, unpack_snapshot
from flowtap_store.db.saving import data_weight, head_weight
from flowtap_store.db.spill import Spill, SpillRecord
from flowtap_store.model.flow import Flow
from flowtap_store.model.snapshots import earlier_bytes, is_in_flight, join_snapshots
from flowtap_store.units import KB, MB

logger = logging.getLogger(__name__)

_SMALL_DATA = 16 * KB
"""A snapshot with less data is joined with the next one, so that a slow stream does not queue a head per event."""
_SPILLED_WEIGHT = 500
"""The memory that a snapshot on disk still takes."""
_SPILL_BYTES_AT_ONCE = 4 * MB
_MIN_SPILL_BUFFER = 32 * MB
"""However small the limit, this much may wait for a disk that works. Traffic can bring it within 0.1 seconds."""
_SPILL_RETRY_SECONDS = 1


@dataclass(eq=False, slots=True)
class QueuedSnapshot:
    """One snapshot in the queue."""

    key: str
    in_flight: bool
    frames: int
    weight: int
    """The memory that it takes when it is not on disk."""
    earlier_bytes: int
    is_small: bool
    content: Flow | SpillRecord
    is_droppable: bool = False
    """Its flow's last snapshot has not come, so it must not take memory that a finished flow needs."""

    @classmethod
    def of(cls, flow: Flow) -> "QueuedSnapshot":
        """Return the item for a snapshot that is in memory."""
        data = data_weight(flow)
        return cls(
            key=flow.key,
            in_flight=is_in_flight(flow),
            frames=len(flow.frames),
            weight=head_weight(flow) + data,
            earlier_bytes=earlier_bytes(flow),
            is_small=data < _SMALL_DATA,
            content=flow,
        )

    @property
    def memory(self) -> int:
        """The memory that it takes now."""
        if isinstance(self.content, SpillRecord):
            return _SPILLED_WEIGHT
        return self.weight

    @property
    def saving_weight(self) -> int:
        """The memory that saving it takes. A flow's last snapshot is saved together with all of its earlier bytes."""
        if self.in_flight:
            return self.weight
        return self.weight + self.earlier_bytes


class WriteQueue:
    """Any thread may put snapshots in. One thread calls `take`, then `read`, and then `remove`."""

    def __init__(self, limit: int, spill: Spill) -> None:
        self._limit = limit
        self._spill_above = limit // 8  # The rest is for what arrives while the disk is busy.
        self._batch_weight = min(BATCH_BYTES, self._spill_above)
        self._spill = spill
        self._changed = threading.Condition()
        self._waiting: dict[str, list[QueuedSnapshot]] = {}
        self._taken: dict[str, list[QueuedSnapshot]] = {}
        self._memory = 0  # Of the items that wait and of those that are taken.
        self._droppable_memory = 0
        # These two are ordered sets of waiting items that are in memory.
        self._spillable: dict[QueuedSnapshot, None] = {}
        self._evictable: dict[QueuedSnapshot, None] = {}
        self._can_spill = True
        self._is_closed = False
        threading.Thread(target=self._keep_spilling, name="flowtap-spill", daemon=True).start()

    def is_short(self) -> bool:
        """Whether it is so short that nothing needs to go to disk."""
        return self._memory <= self._spill_above

    def has_room(self, item: QueuedSnapshot) -> bool:
        """Whether to take this item. The last one may pass the limit, or one that is larger could never be saved."""
        if item.in_flight:
            return self._memory < self._current_limit()
        return self._memory - self._droppable_memory < self._current_limit()

    def put(self, item: QueuedSnapshot) -> None:
        """Add a snapshot. It is joined with the one before it, if that is cheap."""
        with self._changed:
            items = self._waiting.setdefault(item.key, [])
            if items:
                joined = _joined_if_cheap(items[-1], item)
                if joined:
                    self._stop_counting(items.pop())
                    item = joined
            if item.in_flight:
                item.is_droppable = True
                self._evictable[item] = None
            else:
                self._protect(items)
            items.append(item)
            self._add_memory(item, item.memory)
            if not (item.in_flight and item.is_small):
                self._spillable[item] = None
            if self._should_spill():
                self._changed.notify()

    def evict(self) -> list[Flow]:
        """Remove snapshots of flows in flight, newest first, until the queue is within its limit. Return them."""
        evicted = []
        with self._changed:
            while self._evictable and self._memory > self._current_limit():
                item = next(reversed(self._evictable))
                assert isinstance(item.content, Flow), "only items in memory are evictable"
                evicted.append(item.content)
                self._stop_counting(item)
                self._waiting[item.key].remove(item)
                if not self._waiting[item.key]:
                    del self._waiting[item.key]
        return evicted

    def backlog(self) -> OrderedDict[str, int]:
        """Return how many snapshots of each flow are waiting, oldest flow first."""
        with self._changed:
            return OrderedDict((key, len(items)) for key, items in self._waiting.items())

    def take(self, backlog: OrderedDict[str, int]) -> list[QueuedSnapshot]:
        """Take the next batch of a `backlog`, and subtract it from that. Its items count as queued until `remove`."""
        batch: list[QueuedSnapshot] = []
        weight = 0
        with self._changed:
            while backlog and len(batch) < BATCH_FLOWS:
                key = next(iter(backlog))
                items = self._waiting.get(key)
                if items:
                    weight += items[0].saving_weight
                    if batch and weight > self._batch_weight:
                        break
                    batch.append(self._take_first(items))
                    backlog[key] -= 1
                if not items or backlog[key] == 0:
                    del backlog[key]
        return batch

    def read(self, batch: list[QueuedSnapshot]) -> list[Flow]:
        """Return one snapshot for each flow in a batch that was taken.

        Raises:
            OSError: The disk failed.
        """
        snapshots: dict[str, list[Flow]] = {}
        try:
            for item in batch:
                content = item.content
                if isinstance(content, SpillRecord):
                    content = unpack_snapshot(self._spill.read(content))
                snapshots.setdefault(item.key, []).append(content)
        finally:
            for item in batch:
                if isinstance(item.content, SpillRecord):
                    self._spill.release(item.content)
        return [join_snapshots(of_one_flow) for of_one_flow in snapshots.values()]

    def remove(self, keys: Iterable[str]) -> list[QueuedSnapshot]:
        """Remove the items of these flows that were taken, and return them."""
        items: list[QueuedSnapshot] = []
        with self._changed:
            for key in keys:
                items += self._taken.pop(key, [])
            for item in items:
                self._add_memory(item, -item.weight)
        return items

    def close(self) -> list[QueuedSnapshot]:
        """Empty and close the queue. Return the items that it still had, whether they were taken or not."""
        with self._changed:
            left = self.remove(list(self._taken))
            for items in self._waiting.values():
                for item in items:
                    self._stop_counting(item)
                    left.append(item)
            self._waiting.clear()
            self._is_closed = True
            self._changed.notify()
        return left

    def _current_limit(self) -> int:
        if self._can_spill:
            return max(self._limit, _MIN_SPILL_BUFFER)
        return self._limit

    def _protect(self, items: list[QueuedSnapshot]) -> None:
        """Keep the waiting snapshots of a finished flow from being dropped. It could no longer report the loss."""
        for item in items:
            if item.is_droppable:
                self._droppable_memory -= item.memory
                item.is_droppable = False
                self._evictable.pop(item, None)

    def _take_first(self, items: list[QueuedSnapshot]) -> QueuedSnapshot:
        item = items.pop(0)
        if not items:
            del self._waiting[item.key]
        self._stop_counting(item)
        self._add_memory(item, item.weight)
        self._taken.setdefault(item.key, []).append(item)
        return item

    def _add_memory(self, item: QueuedSnapshot, amount: int) -> None:
        self._memory += amount
        if item.is_droppable:
            self._droppable_memory += amount

    def _stop_counting(self, item: QueuedSnapshot) -> None:
        """Stop counting an item as waiting."""
        self._add_memory(item, -item.memory)
        self._spillable.pop(item, None)
        self._evictable.pop(item, None)

    def _should_spill(self) -> bool:
        return not self.is_short() and bool(self._spillable)

    def _keep_spilling(self) -> None:
        while not self._is_closed:
            try:
                self._spill_newest()
            except Exception as error:
                if self._can_spill:
                    cause = getattr(error, "strerror", None) or type(error).__name__
                    logger.warning("flowtap: The recording queue cannot move to disk: %s.", cause)
                with self._changed:
                    self._can_spill = False
                    self._changed.wait_for(lambda: self._is_closed, _SPILL_RETRY_SECONDS)
        self._spill.close()

    def _spill_newest(self) -> None:
        """Wait until memory fills up, and move some items to disk. The newest go, since they are needed last."""
        chosen: dict[QueuedSnapshot, Flow] = {}
        weight = 0
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or self._should_spill())
            for item in reversed(self._spillable):
                assert isinstance(item.content, Flow), "only items in memory are spillable"
                chosen[item] = item.content
                weight += item.weight
                if weight >= _SPILL_BYTES_AT_ONCE:
                    break
        if not chosen:
            return

        records = self._spill.write([pack_snapshot(flow) for flow in chosen.values()])

        unused = []
        with self._changed:
            self._can_spill = True
            for item, record in zip(chosen, records, strict=True):
                if item in self._spillable:
                    self._stop_counting(item)
                    item.content = record
                    self._add_memory(item, item.memory)
                else:  # It was taken, joined or evicted meanwhile.
                    unused.append(record)
        for record in unused:
            self._spill.release(record)


def _joined_if_cheap(earlier: QueuedSnapshot, later: QueuedSnapshot) -> QueuedSnapshot | None:
    """Join two snapshots of a flow, unless that would copy much data or read the disk."""
    if not (isinstance(earlier.content, Flow) and isinstance(later.content, Flow)):
        return None
    is_replaced = not later.earlier_bytes and not earlier.frames
    if earlier.is_small or is_replaced:
        return QueuedSnapshot.of(join_snapshots([earlier.content, later.content]))
    return None
