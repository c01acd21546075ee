"""Recordings: stopped live captures and imported files. A path is only ever looked up among these.

A saved file is an export, masked like any other and never deleted. Questions about it go to the store, which has
the same flows raw, so that none is stored twice.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from flowtap.api import Traffic
from flowtap.formats.export_files import export_file, new_export_path
from flowtap.tools.compat.id_ranges import in_captures
from flowtap_store.errors import NotFoundError
from flowtap_store.model.flow import Source

_MEMO = "charles-mcp recordings"


@dataclass(frozen=True, kw_only=True)
class Recording:
    path: str
    added: float
    filter: str
    flows: int = 0
    """How many were saved."""

    @property
    def name(self) -> str:
        return Path(self.path).name

    @property
    def size(self) -> int:
        """0 once the file is gone. Its flows are still in the store."""
        try:
            return Path(self.path).stat().st_size
        except OSError:
            return 0


def save_recording(traffic: Traffic, filter: str) -> str:
    path = new_export_path(".chlsj")
    with export_file(path) as out:
        flows = traffic.export(filter, "chlsj", out)
    with traffic.store.memos.edit(_MEMO) as saved:
        saved[str(path)] = {"added": path.stat().st_mtime, "filter": filter, "flows": flows}
    return str(path)


def all_recordings(traffic: Traffic) -> list[Recording]:
    """Newest first."""
    imported = (
        Recording(path=capture.details["path"], added=capture.started, filter=f"capture:{capture.id}")
        for capture in reversed(traffic.store.captures.all())
        if capture.source == Source.FILE and "path" in capture.details
    )
    saved = (Recording(path=path, **facts) for path, facts in traffic.store.memos.read(_MEMO).items())
    by_path = {recording.path: recording for recording in (*imported, *saved)}
    return sorted(by_path.values(), key=lambda recording: recording.added, reverse=True)


def find_recording(traffic: Traffic, path: str) -> Recording | None:
    """The recording with this path or file name. Without a path the latest, if there is any.

    Raises:
        NotFoundError: `path` names none.
    """
    name = path.removeprefix("package/")  # charles-mcp's folder.
    absolute = os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (pathlib's raise on odd input)
    for recording in all_recordings(traffic):
        if not path or recording.path == absolute or recording.name == name:
            return _whole(traffic, recording)
    if path:
        raise NotFoundError(
            f"{path[:300]!r} is no saved or imported recording. list_recordings shows them, "
            "and `flowtap import FILE` adds one."
        )
    return None


def _whole(traffic: Traffic, recording: Recording) -> Recording:
    """A saved file outlives the pruning of its flows, and then stands in for them."""
    if traffic.count(recording.filter) >= recording.flows:
        return recording
    capture = traffic.import_file(recording.path).capture
    return replace(recording, filter=in_captures([capture]))
