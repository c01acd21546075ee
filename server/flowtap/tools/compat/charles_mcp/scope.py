"""What a call is about: a live capture or a recording, as a filter."""

from dataclasses import dataclass, field
from typing import Literal

from flowtap.api import Traffic
from flowtap.tools.compat.bounded_json import Json, render
from flowtap.tools.compat.charles_mcp.captures import LiveCaptures
from flowtap.tools.compat.charles_mcp.saved_files import find_recording
from flowtap.tools.compat.id_ranges import NOTHING, Place, Window, next_window

SourceName = Literal["live", "history"]

NO_RECORDINGS = "no_saved_recordings"


@dataclass(frozen=True, kw_only=True)
class Scope:
    source: SourceName
    window: Window
    capture_id: str | None = None
    recording_path: str | None = None
    next_cursor: int | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def is_limited(self) -> bool:
        return self.window.count < self.window.unread

    @property
    def warnings(self) -> list[str]:
        return [*self.notes, "scan_limit_reached"] if self.is_limited else self.notes

    @property
    def origin(self) -> Json:
        return {"capture_source": self.source, "capture_id": self.capture_id, "recording_path": self.recording_path}


class Sources:
    """The subject of every tool in this set."""

    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self.captures = LiveCaptures(traffic)

    def scope(self, source: SourceName, capture_id: str, recording_path: str, most: int | None = None) -> Scope:
        return self.live(capture_id, most=most) if source == "live" else self.history(recording_path, most)

    def live(self, capture_id: str, cursor: int = 0, most: int | None = None, terms: str = "") -> Scope:
        capture = self.captures.get(capture_id)
        notes = self.captures.refresh(capture)
        window, following = self.captures.window(capture, cursor, most, terms)
        return Scope(source="live", window=window, capture_id=capture.id, next_cursor=following, notes=notes)

    def history(self, path: str, most: int | None = None) -> Scope:
        recording = find_recording(self.traffic, path)
        return Scope(
            source="history",
            window=next_window(self.traffic, recording.filter if recording else NOTHING, Place(), most),
            recording_path=recording.path if recording else None,
            notes=[] if recording else [NO_RECORDINGS],
        )

    def answer(self, result: Json, *warnings: str) -> str:
        return render(result | {"warnings": [*warnings, *self.traffic.caveats()]})
