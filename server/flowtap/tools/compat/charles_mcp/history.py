"""The tools that list recordings and give their raw entries."""

from typing import Annotated

from pydantic import Field

from flowtap.analysis.listing import Row
from flowtap.formats.chlsj import entry_from_flow
from flowtap.tools.compat.bounded_json import Json, fit, render, search_gaps
from flowtap.tools.compat.charles_mcp.criteria import regex_value
from flowtap.tools.compat.charles_mcp.saved_files import all_recordings
from flowtap.tools.compat.charles_mcp.scope import NO_RECORDINGS, Sources
from flowtap.tools.toolset import READS, tool
from flowtap_store.filter.parser import quote
from flowtap_store.units import format_size

_MOST_ENTRIES = 100  # More would never fit.
_FOR_THE_REST = "analyze_recorded_traffic finds any entry, and get_traffic_entry_detail shows it."


@tool(READS)
def list_recordings(sources: Sources) -> str:
    """Use to find earlier traffic: the saved captures and the imported files, the latest last."""
    recordings = all_recordings(sources.traffic)
    items = (
        {"filename": one.name, "size": format_size(one.size), "size_bytes": one.size, "path": one.path}
        for one in recordings
    )
    fitted = fit(items, "These are the latest. Older ones still open by their path or file name.")
    warnings = fitted.warnings if recordings else [NO_RECORDINGS]
    return render({"items": fitted.items[::-1], "total_items": len(recordings), "warnings": warnings})


@tool(READS)
def get_recording_snapshot(
    sources: Sources, path: Annotated[str, Field(description="From list_recordings. Default: the latest")] = ""
) -> str:
    """Use for the raw Charles entries of a small recording. Of a large one, only the first fit."""
    return _raw_entries(sources, path, "", [])


@tool(READS)
def query_recorded_traffic(
    sources: Sources,
    host_contains: str = "",
    http_method: str = "",
    keyword_regex: Annotated[str, Field(description="RE2, in the URL, headers and bodies")] = "",
    keep_request: bool = True,
    keep_response: bool = True,
) -> str:
    """Use for the raw Charles entries of the latest recording that match."""
    given = {"host": host_contains.strip(), "method": http_method.strip()}
    terms = [f"{key}:{quote(text)}" for key, text in given.items() if text]
    if keyword_regex:
        terms.append(regex_value(keyword_regex))
    dropped = [side for side, kept in (("request", keep_request), ("response", keep_response)) if not kept]
    return _raw_entries(sources, "", " ".join(terms), dropped)


def _raw_entries(sources: Sources, path: str, terms: str, dropped: list[str]) -> str:
    def entry(row: Row) -> Json:
        whole = entry_from_flow(sources.traffic.flow(row.id))
        found = {"_match_location": {"line": 1, "content": row.matches[0].snippet}} if row.matches else {}
        return {name: value for name, value in whole.items() if name not in dropped} | found

    scope = sources.history(path)
    page = sources.traffic.page(f"{scope.window.filter} {terms}", sort="oldest", limit=_MOST_ENTRIES)
    fitted = fit(map(entry, page.rows), _FOR_THE_REST)
    result = {"source": "history", "path": scope.recording_path, "items": fitted.items, "total_items": page.total}
    result["truncated"] = bool(fitted.warnings or page.coverage)
    return sources.answer(result, *scope.warnings, *fitted.warnings, *search_gaps(page.coverage, page.unsearched))


TOOLS = [list_recordings, get_recording_snapshot, query_recorded_traffic]
