"""The tools that list recordings and give their raw entries."""

from typing import Annotated

from pydantic import Field

from flowtap.analysis.listing import ListedFlow
from flowtap.formats.charles.chlsj import entry_from_flow
from flowtap.formats.fields import JsonObject
from flowtap.tools.compat.bounded_json import fit_items, render_json, search_warnings
from flowtap.tools.compat.charles_mcp.saved_files import ListedRecording, all_recordings
from flowtap.tools.compat.charles_mcp.state import NO_RECORDINGS, CharlesMcpState
from flowtap.tools.toolset import READS, tool
from flowtap_store.errors import UsageError
from flowtap_store.filter.filter import EVERYTHING, Filter, TermValue
from flowtap_store.filter.terms import term
from flowtap_store.units import format_size

_MAX_ENTRIES = 100  # More would never fit.
_TRUNCATION_ADVICE = "analyze_recorded_traffic finds any entry, and get_traffic_entry_detail shows it."


@tool(READS)
def list_recordings(state: CharlesMcpState) -> str:
    """Use to find earlier traffic: the saved captures and the imported files, the latest last."""
    recordings = all_recordings(state.traffic)
    if not recordings:
        return render_json({"items": [], "total_items": 0, "warnings": [NO_RECORDINGS]})
    advice = "These are the latest. Older ones still open by their path or file name."
    fitted = fit_items(map(_describe_file, recordings), advice)
    return render_json({"items": fitted.items[::-1], "total_items": len(recordings), "warnings": fitted.warnings})


@tool(READS)
def get_recording_snapshot(
    state: CharlesMcpState, path: Annotated[str, Field(description="From list_recordings. Default: the latest")] = ""
) -> str:
    """Use for the raw Charles entries of a small recording. Of a large one, only the first fit."""
    return _raw_entries(state, path, EVERYTHING, [])


@tool(READS)
def query_recorded_traffic(
    state: CharlesMcpState,
    host_contains: str = "",
    http_method: str = "",
    keyword_regex: Annotated[str, Field(description="RE2, in the URL, headers and bodies")] = "",
    keep_request: bool = True,
    keep_response: bool = True,
) -> str:
    """Use for the raw Charles entries of the latest recording that match."""
    filter = EVERYTHING
    for key, text in (("host", host_contains.strip()), ("method", http_method.strip())):
        if text:
            filter &= term(key, text, names=state.traffic.names)
    if keyword_regex:
        filter &= _regex_search(keyword_regex)
    dropped_sides = []
    if not keep_request:
        dropped_sides.append("request")
    if not keep_response:
        dropped_sides.append("response")
    return _raw_entries(state, "", filter, dropped_sides)


def _describe_file(file: ListedRecording) -> JsonObject:
    return {"filename": file.name, "size": format_size(file.size), "size_bytes": file.size, "path": file.path}


def _regex_search(pattern: str) -> Filter:
    final_backslashes = len(pattern) - len(pattern.rstrip("\\"))
    if final_backslashes % 2:
        raise UsageError("The regex ends in a lone backslash. Double it, or remove it.")
    return term(None, TermValue(pattern, is_regex=True))


def _raw_entries(state: CharlesMcpState, path: str, filter: Filter, dropped_sides: list[str]) -> str:
    def raw_entry(row: ListedFlow) -> JsonObject:
        entry = entry_from_flow(state.traffic.flow(row.id))
        for side in dropped_sides:
            del entry[side]
        if row.matches:
            entry["_match_location"] = {"line": 1, "content": row.matches[0].snippet}
        return entry

    scope = state.history_scope(path)
    filter = scope.flows.filter & filter
    page = state.traffic.page(filter, sort="oldest", limit=_MAX_ENTRIES)
    fitted = fit_items(map(raw_entry, page.rows), _TRUNCATION_ADVICE)
    result = {
        "source": "history",
        "path": scope.recording_path,
        "items": fitted.items,
        "total_items": page.total,
        "truncated": bool(fitted.warnings or page.coverage),
    }
    warnings = scope.warnings + fitted.warnings + search_warnings(page.coverage, page.unsearched)
    return state.answer(result, filter, warnings)


TOOLS = [list_recordings, get_recording_snapshot, query_recorded_traffic]
