"""The tools that start, read and stop a live capture."""

from typing import Annotated

from pydantic import Field

from flowtap.charles.errors import CharlesError
from flowtap.tools.compat.bounded_json import Json, fit, render
from flowtap.tools.compat.charles_mcp.entries import read_line
from flowtap.tools.compat.charles_mcp.scope import Sources
from flowtap.tools.toolset import ADDS, DESTROYS, READS, tool
from flowtap_store.errors import RefusedError

Cursor = Annotated[int | None, Field(ge=0, description="An earlier next_cursor, or 0 for the start")]
Limit = Annotated[int, Field(ge=1)]

_MOST_LINES = 200  # More would never fit.


@tool(DESTROYS)
def start_live_capture(
    sources: Sources,
    reset_session: Annotated[bool, Field(description="Empty Charles's session, and record. Ask the user")] = False,
    include_existing: Annotated[bool, Field(description="Include the traffic so far")] = False,
    adopt_existing: Annotated[bool, Field(description="Leave Charles's session alone, despite reset_session")] = False,
    start_recording_if_stopped: Annotated[bool, Field(description="Takes reset_session, as it empties Charles")] = True,
) -> str:
    """Use before the user acts: captures traffic from now on, and gives the capture_id for the other live tools."""
    with sources.captures.turn:
        capture = sources.captures.start(
            clear=reset_session and not adopt_existing,
            include_existing=include_existing,
            resume=start_recording_if_stopped,
        )
    facts = {"status": "active", "managed": capture.managed, "include_existing": include_existing}
    return render({"capture_id": capture.id, **facts, "warnings": capture.start_warnings})


@tool(ADDS)
def read_live_capture(sources: Sources, capture_id: str, cursor: Cursor = None, limit: Limit = 50) -> str:
    """Use to follow a capture: a short line for each new request. Moves the cursor, so each comes once."""
    with sources.captures.turn:
        result, warnings = _read(sources, capture_id, cursor, limit)
        capture = sources.captures.get(capture_id)
        capture.cursor, capture.was_reset = result["next_cursor"], False
    return sources.answer(result, *warnings)


@tool(READS)
def peek_live_capture(sources: Sources, capture_id: str, cursor: Cursor = None, limit: Limit = 50) -> str:
    """Use to see what read_live_capture would give, without moving the cursor."""
    result, warnings = _read(sources, capture_id, cursor, limit)
    return sources.answer(result, *warnings)


@tool(ADDS)
def stop_live_capture(sources: Sources, capture_id: str, persist: bool = True) -> str:
    """Use when done: ends the capture and saves it as a .chlsj. After stop_failed it is still readable; try again."""
    captures, error = sources.captures, None
    with captures.turn:
        capture = captures.get(capture_id)
        try:
            warnings = captures.stop(capture)
        except (CharlesError, RefusedError) as failure:
            error, warnings = str(failure), ["stop_recording_failed_after_retry"]
        if persist and not error:
            captures.save(capture)
    result = {
        "capture_id": capture.id,
        "status": "stop_failed" if error else "stopped",
        "persisted_path": capture.saved_as,
        "total_items": sources.traffic.count(capture.filter),
        "recoverable": bool(error),
        "active_capture_preserved": bool(error),
        "error": error,
    }
    return sources.answer(result, *warnings)


def _read(sources: Sources, capture_id: str, cursor: int | None, limit: int) -> tuple[Json, list[str]]:
    captures = sources.captures
    capture = captures.get(capture_id)
    warnings = captures.refresh(capture)
    cursor = capture.cursor if cursor is None else cursor
    window, following = captures.window(capture, cursor, min(limit, _MOST_LINES))
    lines = {flow.id: read_line(flow) for flow in sources.traffic.iter_flows(window.filter)}
    fitted = fit((lines[id] for id in sorted(lines)), "Read on from next_cursor.")
    if len(fitted.items) < len(lines):
        _, following = captures.window(capture, cursor, len(fitted.items))
    result = {
        "capture_id": capture.id,
        "status": capture.status,
        "items": fitted.items,
        "next_cursor": following,
        "total_new_items": window.unread,
        "truncated": len(fitted.items) < window.unread,
    }
    return result, warnings + fitted.warnings


TOOLS = [start_live_capture, read_live_capture, peek_live_capture, stop_live_capture]
