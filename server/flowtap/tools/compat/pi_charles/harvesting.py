"""The tools that make and load checkpoints, and the one that throttles Charles."""

from typing import Annotated

from pydantic import Field

from flowtap.charles.errors import AbsentError, CharlesError, LoginError, SilentError
from flowtap.charles.presets import OFF
from flowtap.formats.entries import RecordingError
from flowtap.render.transfers import problem_lines
from flowtap.tools.compat.bounded_json import Json, fit, render
from flowtap.tools.compat.id_ranges import LIVE, letting_taps_catch_up, running_taps
from flowtap.tools.compat.pi_charles.checkpoints import Archive, Checkpoint
from flowtap.tools.toolset import ADDS, DESTROYS, READS, tool
from flowtap_store.errors import FlowtapError, NotFoundError, RefusedError


@tool(DESTROYS)
def harvest_data(
    archive: Archive,
    fresh_start: Annotated[bool, Field(description="Skip the traffic so far")] = False,
    clear_charles: Annotated[bool, Field(description="Then empty Charles's session. Ask the user")] = False,
) -> str:
    """Use first, and after each action: loads the traffic since the last harvest as a new checkpoint."""
    traffic, warnings = archive.traffic, []
    sync_error = None
    with letting_taps_catch_up(traffic):
        try:
            in_session = traffic.charles.sync().entries
        except CharlesError as error:
            if not (isinstance(error, AbsentError) or running_taps(traffic) or archive.unharvested()):
                return render({"error": _code(error), "message": str(error)})
            sync_error = error
            in_session = traffic.count(LIVE)
            warnings.append(f"charles_not_synced: {error} The tap's traffic is harvested all the same.")
        cleanup = {"charles_cleanup": _clear(archive, sync_error)} if clear_charles else {}
    checkpoint = archive.harvest(fresh_start=fresh_start)
    result = {
        "checkpoint_id": checkpoint.id,
        "fresh_start": fresh_start,
        "new_entries": checkpoint.count,
        "total_archived": archive.total(with_files=False),
        "total_in_session": in_session,
        "hint": _hint(checkpoint),
    }
    return archive.answer(result | cleanup, *warnings)


@tool(ADDS)
def load_recording(archive: Archive, file_path: str) -> str:
    """Use for a saved file: loads a Charles session, a HAR or a mitmproxy dump as a new checkpoint."""
    try:
        report = archive.traffic.import_file(file_path)
    except NotFoundError as error:
        return render({"error": "FILE_NOT_FOUND", "file_path": file_path, "message": str(error)})
    except RecordingError as error:
        return render({"error": "READ_FAILED", "message": str(error)})
    checkpoint = archive.add_recording(report)
    result = {"checkpoint_id": checkpoint.id, "file": checkpoint.file, "loaded": checkpoint.count, **_span(checkpoint)}
    return archive.answer(result | {"total_archived": archive.total(with_files=True)}, *problem_lines(report))


@tool(READS)
def list_checkpoints(archive: Archive) -> str:
    """Use to find an earlier harvest or recording to go back to."""
    checkpoints, loaded = archive.checkpoints(), archive.loaded()
    fitted = fit(map(_listed, reversed(checkpoints)), "These are the latest. Older ones still load by their ids.")
    result = {
        "total": len(checkpoints),
        "current_checkpoint_id": loaded and loaded.id,
        "total_archived": archive.total(with_files=False),
        "checkpoints": fitted.items[::-1],
    }
    return archive.answer(result, *fitted.warnings)


@tool(ADDS)
def load_checkpoint(archive: Archive, checkpoint_id: int) -> str:
    """Use to go back: the other tools then work on that checkpoint's traffic."""
    by_id = {checkpoint.id: checkpoint for checkpoint in archive.checkpoints()}
    if not by_id:
        return render({"error": "NO_CHECKPOINTS", "message": "There are none yet. Call harvest_data()."})
    if not (checkpoint := by_id.get(checkpoint_id)):
        return render({"error": "INVALID_ID", "message": f"Checkpoints run from {min(by_id)} to {max(by_id)}."})
    archive.load(checkpoint)
    result = {
        "checkpoint_id": checkpoint.id,
        "read_at": checkpoint.read_at,
        "loaded": archive.traffic.count(checkpoint.filter),
        **_span(checkpoint),
        "is_reset": checkpoint.is_reset,
        "hint": "Filters now work on this checkpoint. harvest_data() goes on with new traffic.",
    }
    return archive.answer(result)


@tool(ADDS)
def set_throttling(
    archive: Archive,
    preset: Annotated[str, Field(description="One of Charles's, such as 3G or 56 kbps Modem. None turns it off")] = "",
) -> str:
    """Use to test a slow network: throttles Charles until turned off, or until this server exits."""
    turns_off = preset.strip().lower() in ("", OFF)
    result = {"action": "deactivate" if turns_off else "activate", "preset": preset or None}
    try:
        archive.traffic.charles.set_throttling(OFF if turns_off else preset)
    except FlowtapError as error:
        return render(result | {"success": False, "message": str(error)})
    return render(result | {"success": True})


def _code(error: CharlesError) -> str:
    if isinstance(error, SilentError):
        return "EXPORT_TIMEOUT"
    return "AUTH_FAILED" if isinstance(error, LoginError) else "EXPORT_FAILED"


def _clear(archive: Archive, sync_error: CharlesError | None) -> Json:
    """Clear Charles's session, unless the harvest could not take it in."""
    if sync_error:
        return {"ok": False, "cleared": False, "clear_error": str(sync_error)}
    try:
        archive.traffic.charles.clear_session(confirm=True)
    except (CharlesError, RefusedError) as error:
        return {"ok": False, "cleared": False, "clear_error": str(error)}
    return {"ok": True, "cleared": True}


def _hint(checkpoint: Checkpoint) -> str:
    if checkpoint.is_reset:
        return "Let the user act in the app, then call harvest_data()."
    if not checkpoint.count:
        return "Nothing is new. load_checkpoint goes back to earlier traffic, and load_recording opens a file."
    if checkpoint.repeated:
        return (
            f"{checkpoint.repeated} of these were in flight at an earlier harvest. summarize_traffic gives an overview."
        )
    return "summarize_traffic gives an overview."


def _span(checkpoint: Checkpoint) -> Json:
    return {"start_time": checkpoint.start_time, "end_time": checkpoint.end_time}


def _listed(checkpoint: Checkpoint) -> Json:
    return {
        "id": checkpoint.id,
        "source": f"recording:{checkpoint.file}" if checkpoint.file else "live",
        "read_at": checkpoint.read_at,
        "count": checkpoint.count,
        "is_reset": checkpoint.is_reset,
        **_span(checkpoint),
    }


TOOLS = [harvest_data, load_recording, list_checkpoints, load_checkpoint, set_throttling]
