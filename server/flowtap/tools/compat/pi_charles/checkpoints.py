"""Checkpoints. Each is a mark, `checkpoint-N`, whose details hold the filter for its flows."""

import re
import threading
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from flowtap.analysis.listing import Page
from flowtap.api import Traffic
from flowtap.formats.fields import JsonObject
from flowtap.formats.importing import ImportReport
from flowtap.tools.compat.bounded_json import render_json
from flowtap.tools.compat.id_ranges import (
    LIVE_FLOWS,
    NO_FLOWS,
    ReadPosition,
    id_before_first,
    imported_flows,
    next_range,
)
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import Filter
from flowtap_store.filter.terms import filter_text
from flowtap_store.units import format_time

_DETAILS_KEY = "checkpoint"
_UNLOCKED_SECONDS = 300


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """The field names are also the keys under which it is stored."""

    id: int
    read_at: str
    filter: str
    """As text. `PiCharlesState.flows_of` parses it."""
    count: int
    start_time: str | None
    end_time: str | None
    is_reset: bool = False
    repeated: int = 0
    """How many of its flows were in flight at an earlier harvest."""
    after: int = 0
    """Where the next harvest starts."""
    in_flight: tuple[int, ...] = ()
    file: str | None = None
    first_id: int = 0
    """The id of a file's first flow. pi-charles numbers a file's entries from 0."""

    def entry_id(self, flow_id: int) -> int | str:
        if self.file:
            return f"rec:{self.file}:{flow_id - self.first_id}"
        return flow_id


class PiCharlesState:
    """The first argument of every tool in this set: the checkpoints, and which of them this server has loaded."""

    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self._lock = threading.Lock()
        self._loaded: Checkpoint | None = None
        self._unlocked_until: dict[str, float] = {}
        """The keywords that `check_keyword_exists` was called with."""

    def checkpoints(self) -> list[Checkpoint]:
        """Return the checkpoints, oldest first."""
        marks = [mark for mark in self.traffic.marks() if _DETAILS_KEY in mark.details]
        checkpoints = [Checkpoint(**mark.details[_DETAILS_KEY]) for mark in marks]
        return sorted(checkpoints, key=lambda checkpoint: checkpoint.id)

    def loaded(self) -> Checkpoint | None:
        """Return the checkpoint that the tools work on. After a restart, that is the latest."""
        return self._loaded or next(reversed(self.checkpoints()), None)

    def load(self, checkpoint: Checkpoint) -> None:
        self._loaded = checkpoint
        self._unlocked_until = {}

    def flows_of(self, checkpoint: Checkpoint) -> Filter:
        return self.traffic.parse_filter(checkpoint.filter)

    def count_archived(self, *, with_files: bool) -> int:
        """Count the flows of all checkpoints. A file that was loaded twice counts once."""
        counts = {}
        for checkpoint in self.checkpoints():
            if with_files or not checkpoint.file:
                counts[checkpoint.filter] = checkpoint.count - checkpoint.repeated
        return sum(counts.values())

    def count_unharvested(self) -> int:
        return next_range(self.traffic, LIVE_FLOWS, self._end_of_last_harvest()).count

    def harvest(self, *, fresh_start: bool) -> Checkpoint:
        with self._lock:
            flows = next_range(self.traffic, LIVE_FLOWS, self._end_of_last_harvest())
            if fresh_start:
                return self._add(NO_FLOWS, is_reset=True, after=flows.end.after)
            return self._add(
                flows.filter, repeated=flows.repeated, after=flows.end.after, in_flight=flows.end.in_flight
            )

    def add_recording(self, report: ImportReport) -> Checkpoint:
        filter = imported_flows(report.capture)
        with self._lock:
            return self._add(filter, file=report.path.name, first_id=id_before_first(self.traffic, filter) + 1)

    def flow_id(self, entry_id: str) -> int | None:
        """Return the flow that an id from `Checkpoint.entry_id` stands for."""
        if re.fullmatch(r"[0-9]{1,18}", entry_id):
            return int(entry_id)
        in_file = re.fullmatch(r"rec:(?P<file>.+):(?P<index>[0-9]{1,17})", entry_id)
        if not in_file:
            return None
        # Files may share a name, so the loaded one comes first.
        for checkpoint in [self._loaded, *reversed(self.checkpoints())]:
            if checkpoint and checkpoint.file == in_file["file"]:
                flow_id = checkpoint.first_id + int(in_file["index"])
                if self.traffic.count(self.flows_of(checkpoint) & attributes.ID.one_of(flow_id)):
                    return flow_id
        return None

    def unlock(self, keyword: str) -> None:
        self._unlocked_until[keyword.lower()] = time.monotonic() + _UNLOCKED_SECONDS

    def is_unlocked(self, keyword: str) -> bool:
        return self._unlocked_until.get(keyword.lower(), 0) > time.monotonic()

    def answer(self, result: JsonObject, filter: Filter = NO_FLOWS, warnings: Sequence[str] = ()) -> str:
        """Write a result about the flows of `filter`, with its warnings and the caveats that concern those flows."""
        self.traffic.charles.sync_if_due()  # An answer that needed no query must still say if Charles is unreadable.
        warnings = [*warnings, *self.traffic.caveats(filter)]
        if warnings:
            result = result | {"warnings": warnings}
        return render_json(result)

    def _end_of_last_harvest(self) -> ReadPosition:
        for checkpoint in reversed(self.checkpoints()):
            if not checkpoint.file:
                return ReadPosition(checkpoint.after, tuple(checkpoint.in_flight))
        return ReadPosition()

    def _add(self, filter: Filter, **fields: Any) -> Checkpoint:
        """Store a new checkpoint, and load it."""
        oldest = self.traffic.page(filter, sort="oldest", limit=1)
        newest = self.traffic.page(filter, sort="newest", limit=1)
        last_id = max((checkpoint.id for checkpoint in self.checkpoints()), default=0)
        checkpoint = Checkpoint(
            id=last_id + 1,
            read_at=format_time(time.time()),
            filter=filter_text(filter),
            count=oldest.total,
            start_time=_time_of_first_row(oldest),
            end_time=_time_of_first_row(newest),
            **fields,
        )
        self.traffic.mark(f"checkpoint-{checkpoint.id}", {_DETAILS_KEY: asdict(checkpoint)})
        self.load(checkpoint)
        return checkpoint


def _time_of_first_row(page: Page) -> str | None:
    if not page.rows:
        return None
    return format_time(page.rows[0].started)
