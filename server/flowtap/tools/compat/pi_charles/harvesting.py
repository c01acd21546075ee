"""The tools that make and load checkpoints, and the one that throttles Charles."""

from typing import Annotated

from pydantic import Field

from flowtap.charles.errors import AbsentError, CharlesError, LoginError, SilentError
from flowtap.charles.presets import OFF
from flowtap.formats.entries import RecordingError
from flowtap.formats.fields import JsonObject
from flowtap.render.transfers import problem_lines
from flowtap.tools.compat.bounded_json import fit_items, render_json
from flowtap.tools.compat.id_ranges import LIVE_FLOWS, waiting_for_taps
from flowtap.tools.compat.pi_charles.checkpoints import Checkpoint, PiCharlesState
from flowtap.tools.toolset import ADDS, DESTROYS, READS, tool
from flowtap_store.errors import FlowtapError, NotFoundError, RefusedError


@tool(DESTROYS)
def harvest_data(
    state: PiCharlesState,
    fresh_start: Annotated[bool, Field(description="Skip the traffic so far")] = False,
    clear_charles: Annotated[bool, Field(description="Then empty Charles's session. Ask the user")] = False,
) -> str:
    """Use first, and after each action: loads the traffic since the last harvest as a new checkpoint."""
    traffic = state.traffic
    warnings = []
    cleanup = {}
    sync_error = None
    with waiting_for_taps(traffic):
        try:
            in_session = traffic.charles.sync().entries
        except CharlesError as error:
            if not isinstance(error, AbsentError) and not _has_other_traffic(state):
                return render_json({"error": _error_code(error), "message": str(error)})
            sync_error = error
            in_session = traffic.count(LIVE_FLOWS)
            warnings.append(f"charles_not_synced: {error} The tap's traffic is harvested all the same.")
        if clear_charles:
            cleanup["charles_cleanup"] = _clear_charles(state, sync_error)
    checkpoint = state.harvest(fresh_start=fresh_start)
    result = {
        "checkpoint_id": checkpoint.id,
        "fresh_start": fresh_start,
        "new_entries": checkpoint.count,
        "total_archived": state.count_archived(with_files=False),
        "total_in_session": in_session,
        "hint": _hint(checkpoint),
    }
    return state.answer(result | cleanup, state.flows_of(checkpoint), warnings)


@tool(ADDS)
def load_recording(state: PiCharlesState, file_path: str) -> str:
    """Use for a saved file: loads a Charles session, a HAR or a mitmproxy dump as a new checkpoint."""
    try:
        report = state.traffic.import_file(file_path)
    except NotFoundError as error:
        return render_json({"error": "FILE_NOT_FOUND", "file_path": file_path, "message": str(error)})
    except RecordingError as error:
        return render_json({"error": "READ_FAILED", "message": str(error)})
    checkpoint = state.add_recording(report)
    result = {
        "checkpoint_id": checkpoint.id,
        "file": checkpoint.file,
        "loaded": checkpoint.count,
        **_time_span(checkpoint),
        "total_archived": state.count_archived(with_files=True),
    }
    return state.answer(result, state.flows_of(checkpoint), problem_lines(report))


@tool(READS)
def list_checkpoints(state: PiCharlesState) -> str:
    """Use to find an earlier harvest or recording to go back to."""
    checkpoints = state.checkpoints()
    loaded = state.loaded()
    advice = "These are the latest. Older ones still load by their ids."
    fitted = fit_items(map(_describe_checkpoint, reversed(checkpoints)), advice)
    result = {
        "total": len(checkpoints),
        "current_checkpoint_id": loaded.id if loaded else None,
        "total_archived": state.count_archived(with_files=False),
        "checkpoints": fitted.items[::-1],
    }
    return state.answer(result, warnings=fitted.warnings)


@tool(ADDS)
def load_checkpoint(state: PiCharlesState, checkpoint_id: int) -> str:
    """Use to go back: the other tools then work on that checkpoint's traffic."""
    by_id = {checkpoint.id: checkpoint for checkpoint in state.checkpoints()}
    if not by_id:
        return render_json({"error": "NO_CHECKPOINTS", "message": "There are none yet. Call harvest_data()."})
    if checkpoint_id not in by_id:
        return render_json({"error": "INVALID_ID", "message": f"Checkpoints run from {min(by_id)} to {max(by_id)}."})
    checkpoint = by_id[checkpoint_id]
    state.load(checkpoint)
    filter = state.flows_of(checkpoint)
    result = {
        "checkpoint_id": checkpoint.id,
        "read_at": checkpoint.read_at,
        "loaded": state.traffic.count(filter),
        **_time_span(checkpoint),
        "is_reset": checkpoint.is_reset,
        "hint": "Filters now work on this checkpoint. harvest_data() goes on with new traffic.",
    }
    return state.answer(result, filter)


@tool(ADDS)
def set_throttling(
    state: PiCharlesState,
    preset: Annotated[str, Field(description="One of Charles's, such as 3G or 56 kbps Modem. None turns it off")] = "",
) -> str:
    """Use to test a slow network: throttles Charles until turned off, or until this server exits."""
    result = {"action": "activate", "preset": preset or None}
    if preset.strip().lower() in ("", OFF):
        result["action"] = "deactivate"
        preset = OFF
    try:
        state.traffic.charles.set_throttling(preset)
    except FlowtapError as error:
        return render_json(result | {"success": False, "message": str(error)})
    return render_json(result | {"success": True})


def _has_other_traffic(state: PiCharlesState) -> bool:
    """Whether a harvest is of use even though Charles cannot be read."""
    return bool(state.traffic.bookkeeping.running_tap_ids() or state.count_unharvested())


def _error_code(error: CharlesError) -> str:
    if isinstance(error, SilentError):
        return "EXPORT_TIMEOUT"
    if isinstance(error, LoginError):
        return "AUTH_FAILED"
    return "EXPORT_FAILED"


def _clear_charles(state: PiCharlesState, sync_error: CharlesError | None) -> JsonObject:
    """Clear Charles's session, unless it could not be synced."""
    if sync_error:
        return {"ok": False, "cleared": False, "clear_error": str(sync_error)}
    try:
        state.traffic.charles.clear_session(confirm=True)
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


def _time_span(checkpoint: Checkpoint) -> JsonObject:
    return {"start_time": checkpoint.start_time, "end_time": checkpoint.end_time}


def _describe_checkpoint(checkpoint: Checkpoint) -> JsonObject:
    return {
        "id": checkpoint.id,
        "source": f"recording:{checkpoint.file}" if checkpoint.file else "live",
        "read_at": checkpoint.read_at,
        "count": checkpoint.count,
        "is_reset": checkpoint.is_reset,
        **_time_span(checkpoint),
    }


TOOLS = [harvest_data, load_recording, list_checkpoints, load_checkpoint, set_throttling]
