"""The tools that report on Charles and control it."""

from typing import Annotated

from pydantic import Field

from flowtap.charles.errors import CharlesError
from flowtap.formats.fields import JsonObject
from flowtap.render.charles import render_reset, render_throttling
from flowtap.render.text import one_line
from flowtap.tools.arguments import Confirm
from flowtap.tools.compat.bounded_json import MAX_RESULT, render_json
from flowtap.tools.compat.charles_mcp.live_captures import LiveCapture
from flowtap.tools.compat.charles_mcp.state import CharlesMcpState
from flowtap.tools.toolset import ADDS, DESTROYS, READS, tool
from flowtap_store.errors import FlowtapError
from flowtap_store.model.flow import CHARLES_CONTROL_HOST
from flowtap_store.units import format_time

_PRESET_ALIASES = {"on": "3G", "start": "3G", "deactivate": "off"}


@tool(READS)
def charles_status(state: CharlesMcpState) -> str:
    """Use to check that Charles can be reached, and to find the active capture."""
    active_capture = _describe_capture(state.captures.active())
    charles = state.traffic.charles
    info = None
    error = None
    try:
        charles_state = charles.state()
        info = {"status": "connected", "recording": charles_state.recording, "throttling": charles_state.throttling}
    except CharlesError as failure:
        error = str(failure)
    settings = charles.settings
    config = {
        "proxy_url": f"http://{settings.address}",
        "base_url": f"http://{CHARLES_CONTROL_HOST}",
        "config_path": str(settings.config_path) if settings.config_path.exists() else "not_detected",
        "manage_charles_lifecycle": settings.manage_lifecycle,
    }
    result = {
        "config": config,
        "live_capture": {"active_capture": active_capture},
        "connected": not error,
        "charles_info": info,
        "error": error,
    }
    return render_json(result)


@tool(ADDS)
def throttling(
    state: CharlesMcpState, preset: Annotated[str, Field(description="3G 4G 5G fibre 100mbps 56k 256k, or off")]
) -> str:
    """Use to test a slow network: throttles Charles until off, a reset or this server's exit."""
    try:
        outcome = state.traffic.charles.set_throttling(_PRESET_ALIASES.get(preset.strip().lower(), preset))
    except FlowtapError as error:
        return one_line(f"Error: {error}", 2000)
    return f"Success: {render_throttling(outcome)}"


@tool(DESTROYS)
def reset_environment(state: CharlesMcpState, confirm: Confirm = False) -> str:
    """Use when done: undoes this program's changes to Charles, and its rules. Deletes no saved recording."""
    try:
        undone = state.traffic.reset(confirm=confirm)
    except CharlesError as error:
        raise CharlesError(f"Reset failed: {error}") from error
    return f"Environment reset completed. {render_reset(undone, confirmed=confirm)}"[:MAX_RESULT]


def _describe_capture(capture: LiveCapture | None) -> JsonObject | None:
    if capture is None:
        return None
    return {
        "capture_id": capture.id,
        "status": "active",
        "managed": capture.managed,
        "include_existing": capture.include_existing,
        "cursor": capture.cursor,
        "started_at": format_time(capture.started),
        "warnings": capture.start_warnings,
    }


TOOLS = [charles_status, throttling, reset_environment]
