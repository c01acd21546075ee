"""Recordings: stopped live captures and imported files. A path is only ever looked up among these.

A saved file is an export. It is masked like any other, and never deleted. Questions about it go to the store, which
has the same flows raw, so no flow is stored twice.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from flowtap.api import Traffic
from flowtap.formats.export_files import export_file, new_export_path
from flowtap.tools.compat.id_ranges import imported_flows
from flowtap_store.errors import NotFoundError
from flowtap_store.filter.filter import Filter
from flowtap_store.filter.parser import parse_filter
from flowtap_store.filter.terms import filter_text

_MEMO = "charles-mcp recordings"


@dataclass(frozen=True, kw_only=True)
class ListedRecording:
    path: str
    added: float
    filter: Filter
    saved_count: int = 0
    """How many flows were written to it. 0 for an imported file."""

    @property
    def name(self) -> str:
        return Path(self.path).name

    @property
    def size(self) -> int:
        """The file's size, or 0 once it is gone. Its flows are then still in the store."""
        try:
            return Path(self.path).stat().st_size
        except OSError:
            return 0


def save_recording(traffic: Traffic, filter: Filter) -> str:
    """Export the matches to a new file, remember which flows it holds, and return its path."""
    path = new_export_path(".chlsj")
    with export_file(path) as out:
        count = traffic.export(filter, "chlsj", out)
    facts = {"added": path.stat().st_mtime, "filter": filter_text(filter), "flows": count}
    traffic.bookkeeping.add_to_memo(_MEMO, str(path), facts)
    return str(path)


def all_recordings(traffic: Traffic) -> list[ListedRecording]:
    """Return the saved and the imported files, newest first."""
    by_path = {}
    for path, capture in traffic.bookkeeping.imported_files().items():
        by_path[path] = ListedRecording(path=path, added=capture.started, filter=imported_flows(capture.id))
    for path, facts in traffic.bookkeeping.read_memo(_MEMO).items():
        filter = parse_filter(facts["filter"])
        by_path[path] = ListedRecording(path=path, added=facts["added"], filter=filter, saved_count=facts["flows"])
    return sorted(by_path.values(), key=lambda recording: recording.added, reverse=True)


def find_recording(traffic: Traffic, path: str) -> ListedRecording | None:
    """Return the recording with this path or file name. Without a path, return the latest, if there is any.

    Raises:
        NotFoundError: `path` names none.
    """
    name = path.removeprefix("package/")  # charles-mcp's folder.
    absolute = os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (pathlib's raise on odd input)
    for recording in all_recordings(traffic):
        if not path or recording.path == absolute or recording.name == name:
            return _import_if_pruned(traffic, recording)
    if path:
        raise NotFoundError(
            f"{path[:300]!r} is no saved or imported recording. list_recordings shows them, "
            "and `flowtap import FILE` adds one."
        )
    return None


def _import_if_pruned(traffic: Traffic, recording: ListedRecording) -> ListedRecording:
    """Read the flows back from the saved file, if the store no longer has them all."""
    if traffic.count(recording.filter) >= recording.saved_count:
        return recording
    report = traffic.import_file(recording.path)
    return replace(recording, filter=imported_flows(report.capture))
