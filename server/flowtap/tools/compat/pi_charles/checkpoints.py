"""Checkpoints. Each is a mark, `checkpoint-N`, whose details hold the filter for its flows."""

import re
import threading
import time
from dataclasses import asdict, dataclass
from typing import Any

from flowtap.api import Traffic
from flowtap.formats.importing import ImportReport
from flowtap.tools.compat.bounded_json import Json, render
from flowtap.tools.compat.id_ranges import LIVE, NOTHING, Place, id_before, in_captures, next_window
from flowtap_store.units import format_time

_DETAILS_KEY = "checkpoint"
_UNLOCKED_SECONDS = 300


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    id: int
    read_at: str
    filter: str
    count: int
    start_time: str | None
    end_time: str | None
    is_reset: bool = False
    repeated: int = 0
    """How many of its flows an earlier harvest caught in flight."""
    after: int = 0
    """Where the next harvest starts."""
    in_flight: tuple[int, ...] = ()
    file: str | None = None
    first_id: int = 0
    """Of a file's flows, which are numbered from there."""

    def entry_id(self, flow_id: int) -> int | str:
        return f"rec:{self.file}:{flow_id - self.first_id}" if self.file else flow_id


class Archive:
    """The subject of every tool in this set: the checkpoints, and which of them this server has loaded."""

    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self._turn = threading.Lock()
        self._loaded: Checkpoint | None = None
        self._unlocked: dict[str, float] = {}

    def checkpoints(self) -> list[Checkpoint]:
        """Oldest first."""
        found = (mark.details[_DETAILS_KEY] for mark in self.traffic.marks() if _DETAILS_KEY in mark.details)
        return sorted((Checkpoint(**facts) for facts in found), key=lambda checkpoint: checkpoint.id)

    def loaded(self) -> Checkpoint | None:
        """After a restart, the latest."""
        return self._loaded or next(reversed(self.checkpoints()), None)

    def load(self, checkpoint: Checkpoint) -> None:
        self._loaded, self._unlocked = checkpoint, {}

    def total(self, *, with_files: bool) -> int:
        counts = {one.filter: one.count - one.repeated for one in self.checkpoints() if with_files or not one.file}
        return sum(counts.values())

    def unharvested(self) -> int:
        return next_window(self.traffic, LIVE, self._harvested()).count

    def harvest(self, *, fresh_start: bool) -> Checkpoint:
        with self._turn:
            window = next_window(self.traffic, LIVE, self._harvested())
            if fresh_start:
                return self._add(NOTHING, is_reset=True, after=window.end.after)
            return self._add(window.filter, repeated=window.repeated, **asdict(window.end))

    def add_recording(self, report: ImportReport) -> Checkpoint:
        filter = in_captures([report.capture])
        with self._turn:
            return self._add(filter, file=report.path.name, first_id=id_before(self.traffic, filter) + 1)

    def flow_id(self, entry_id: str) -> int | None:
        if re.fullmatch(r"[0-9]{1,18}", entry_id):
            return int(entry_id)
        if named := re.fullmatch(r"rec:(.+):([0-9]{1,17})", entry_id):
            # Files may share a name, so the loaded one comes first.
            for checkpoint in filter(None, [self._loaded, *reversed(self.checkpoints())]):
                flow_id = checkpoint.first_id + int(named[2])
                if checkpoint.file == named[1] and self.traffic.count(f"{checkpoint.filter} id:{flow_id}"):
                    return flow_id
        return None

    def unlock(self, keyword: str) -> None:
        self._unlocked[keyword.lower()] = time.monotonic() + _UNLOCKED_SECONDS

    def is_unlocked(self, keyword: str) -> bool:
        return self._unlocked.get(keyword.lower(), 0) > time.monotonic()

    def answer(self, result: Json, *warnings: str) -> str:
        self.traffic.charles.sync_if_due()  # An answer that needed no query must still say if Charles is unreadable.
        said = [*warnings, *self.traffic.caveats()]
        return render(result | {"warnings": said} if said else result)

    def _harvested(self) -> Place:
        last = next((one for one in reversed(self.checkpoints()) if not one.file), None)
        return Place(last.after, tuple(last.in_flight)) if last else Place()

    def _add(self, filter: str, **facts: Any) -> Checkpoint:
        first, last = (self.traffic.page(filter, sort=sort, limit=1) for sort in ("oldest", "newest"))
        checkpoint = Checkpoint(
            id=max((one.id for one in self.checkpoints()), default=0) + 1,
            read_at=format_time(time.time()),
            filter=filter,
            count=first.total,
            start_time=format_time(first.rows[0].started) if first.rows else None,
            end_time=format_time(last.rows[0].started) if last.rows else None,
            **facts,
        )
        self.traffic.store.marks.set(f"checkpoint-{checkpoint.id}", {_DETAILS_KEY: asdict(checkpoint)})
        self.load(checkpoint)
        return checkpoint
