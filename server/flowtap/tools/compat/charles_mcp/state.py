"""The state that this set's tools share, and the scope of one call: a live capture or a recording."""

from dataclasses import dataclass, field
from typing import Literal

from flowtap.api import Traffic
from flowtap.formats.fields import JsonObject
from flowtap.tools.compat.bounded_json import render_json
from flowtap.tools.compat.charles_mcp.live_captures import LiveCaptures
from flowtap.tools.compat.charles_mcp.saved_files import find_recording
from flowtap.tools.compat.id_ranges import NO_FLOWS, IdRange, ReadPosition, next_range
from flowtap_store.filter.filter import EVERYTHING, Filter

SourceName = Literal["live", "history"]

NO_RECORDINGS = "no_saved_recordings"


@dataclass(frozen=True, kw_only=True)
class CallScope:
    """The flows that one call looks at."""

    source: SourceName
    flows: IdRange
    capture_id: str | None = None
    recording_path: str | None = None
    next_cursor: int | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def is_limited(self) -> bool:
        """Whether `scan_limit` left flows out."""
        return self.flows.count < self.flows.unread

    @property
    def warnings(self) -> list[str]:
        if self.is_limited:
            return [*self.notes, "scan_limit_reached"]
        return self.notes

    @property
    def origin_fields(self) -> JsonObject:
        return {"capture_source": self.source, "capture_id": self.capture_id, "recording_path": self.recording_path}


class CharlesMcpState:
    """The first argument of every tool in this set."""

    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self.captures = LiveCaptures(traffic)

    def scope(self, source: SourceName, capture_id: str, recording_path: str, limit: int | None = None) -> CallScope:
        if source == "live":
            return self.live_scope(capture_id, limit=limit)
        return self.history_scope(recording_path, limit)

    def live_scope(
        self, capture_id: str, cursor: int = 0, limit: int | None = None, filter: Filter = EVERYTHING
    ) -> CallScope:
        capture = self.captures.get(capture_id)
        notes = self.captures.refresh(capture)
        flows, next_cursor = self.captures.read_from(capture, cursor, limit, filter)
        return CallScope(source="live", flows=flows, capture_id=capture.id, next_cursor=next_cursor, notes=notes)

    def history_scope(self, path: str, limit: int | None = None) -> CallScope:
        recording = find_recording(self.traffic, path)
        if recording is None:
            flows = next_range(self.traffic, NO_FLOWS, ReadPosition())
            return CallScope(source="history", flows=flows, notes=[NO_RECORDINGS])
        flows = next_range(self.traffic, recording.filter, ReadPosition(), limit)
        return CallScope(source="history", flows=flows, recording_path=recording.path)

    def answer(self, result: JsonObject, filter: Filter, warnings: list[str]) -> str:
        """Write a result about the flows of `filter`, with its warnings and the caveats that concern those flows."""
        return render_json(result | {"warnings": warnings + self.traffic.caveats(filter)})
