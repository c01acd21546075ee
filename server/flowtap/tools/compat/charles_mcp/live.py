"""The tools that start, read and stop a live capture."""

from typing import Annotated

from pydantic import Field

from flowtap.charles.errors import CharlesError
from flowtap.tools.compat.bounded_json import fit_items, render_json
from flowtap.tools.compat.charles_mcp.entries import short_line
from flowtap.tools.compat.charles_mcp.live_captures import LiveCapture
from flowtap.tools.compat.charles_mcp.state import CharlesMcpState
from flowtap.tools.toolset import ADDS, DESTROYS, READS, tool
from flowtap_store.errors import RefusedError

LiveCursor = Annotated[int | None, Field(ge=0, description="An earlier next_cursor, or 0 for the start")]
LineLimit = Annotated[int, Field(ge=1)]

_MAX_LINES = 200  # More would never fit.


@tool(DESTROYS)
def start_live_capture(
    state: CharlesMcpState,
    reset_session: Annotated[bool, Field(description="Empty Charles's session, and record. Ask the user")] = False,
    include_existing: Annotated[bool, Field(description="Include the traffic so far")] = False,
    adopt_existing: Annotated[bool, Field(description="Leave Charles's session alone, despite reset_session")] = False,
    start_recording_if_stopped: Annotated[bool, Field(description="Takes reset_session, as it empties Charles")] = True,
) -> str:
    """Use before the user acts: captures traffic from now on, and gives the capture_id for the other live tools."""
    with state.captures.lock:
        capture = state.captures.start(
            clear=reset_session and not adopt_existing,
            include_existing=include_existing,
            resume=start_recording_if_stopped,
        )
    result = {
        "capture_id": capture.id,
        "status": "active",
        "managed": capture.managed,
        "include_existing": include_existing,
        "warnings": capture.start_warnings,
    }
    return render_json(result)


@tool(ADDS)
def read_live_capture(state: CharlesMcpState, capture_id: str, cursor: LiveCursor = None, limit: LineLimit = 50) -> str:
    """Use to follow a capture: a short line for each new request. Moves the cursor, so each comes once."""
    with state.captures.lock:
        capture = state.captures.get(capture_id)
        answer, next_cursor = _read(state, capture, cursor, limit)
        capture.cursor = next_cursor
        capture.was_reset = False
    return answer


@tool(READS)
def peek_live_capture(state: CharlesMcpState, capture_id: str, cursor: LiveCursor = None, limit: LineLimit = 50) -> str:
    """Use to see what read_live_capture would give, without moving the cursor."""
    answer, _ = _read(state, state.captures.get(capture_id), cursor, limit)
    return answer


@tool(ADDS)
def stop_live_capture(state: CharlesMcpState, capture_id: str, persist: bool = True) -> str:
    """Use when done: ends the capture and saves it as a .chlsj. After stop_failed it is still readable; try again."""
    captures = state.captures
    error = None
    with captures.lock:
        capture = captures.get(capture_id)
        try:
            warnings = captures.stop(capture)
        except (CharlesError, RefusedError) as failure:
            error = str(failure)
            warnings = ["stop_recording_failed_after_retry"]
        if persist and not error:
            captures.save(capture)
    result = {
        "capture_id": capture.id,
        "status": "stop_failed" if error else "stopped",
        "persisted_path": capture.saved_as,
        "total_items": state.traffic.count(capture.filter),
        "recoverable": bool(error),
        "active_capture_preserved": bool(error),
        "error": error,
    }
    return state.answer(result, capture.filter, warnings)


def _read(state: CharlesMcpState, capture: LiveCapture, cursor: int | None, limit: int) -> tuple[str, int]:
    """Return the answer that lists the requests after `cursor`, and the cursor after those."""
    warnings = state.captures.refresh(capture)
    if cursor is None:
        cursor = capture.cursor
    flows, next_cursor = state.captures.read_from(capture, cursor, min(limit, _MAX_LINES))
    lines = {flow.id: short_line(flow) for flow in state.traffic.iter_flows(flows.filter)}
    fitted = fit_items([lines[flow_id] for flow_id in sorted(lines)], "Read on from next_cursor.")
    if len(fitted.items) < len(lines):
        _, next_cursor = state.captures.read_from(capture, cursor, len(fitted.items))
    result = {
        "capture_id": capture.id,
        "status": capture.status,
        "items": fitted.items,
        "next_cursor": next_cursor,
        "total_new_items": flows.unread,
        "truncated": len(fitted.items) < flows.unread,
    }
    # The caveats are about the whole capture: a tunnel that an earlier read listed may still hide requests.
    return state.answer(result, capture.filter, warnings + fitted.warnings), next_cursor


TOOLS = [start_live_capture, read_live_capture, peek_live_capture, stop_live_capture]
