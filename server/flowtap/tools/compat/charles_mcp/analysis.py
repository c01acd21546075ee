"""The tools that count, group, filter and show the entries of a live capture or a recording."""

import time
from contextlib import suppress
from itertools import islice
from typing import Annotated

from pydantic import Field

from flowtap.formats.chlsj import without_nulls
from flowtap.tools.compat.bounded_json import MAX_RESULT, ROOM, Json, dumps, fit, render, truncation
from flowtap.tools.compat.charles_mcp import entries
from flowtap.tools.compat.charles_mcp.criteria import Criteria, Preset, ScanLimit, with_criteria
from flowtap.tools.compat.charles_mcp.live import Cursor
from flowtap.tools.compat.charles_mcp.matching import GroupBy, Matches, count_classes
from flowtap.tools.compat.charles_mcp.saved_files import all_recordings
from flowtap.tools.compat.charles_mcp.scope import Scope, SourceName, Sources
from flowtap.tools.compat.id_ranges import among
from flowtap.tools.toolset import READS, tool
from flowtap_store.errors import NotFoundError, UsageError
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import as_text
from flowtap_store.units import format_time

MaxItems = Annotated[int, Field(ge=1, le=200)]
RecordingPath = Annotated[str, Field(description="From list_recordings. Default: the latest")]

_LARGE_DETAIL = 12_000


@tool(READS)
@with_criteria
def query_live_capture_entries(
    sources: Sources,
    capture_id: str,
    *,
    criteria: Criteria,
    cursor: Cursor = None,
    since_seconds: Annotated[int | None, Field(ge=1, description="Only requests of the last so many seconds")] = None,
    include_body_preview: bool = True,
    max_items: MaxItems = 10,
) -> str:
    """Use to find requests in a live capture: summaries by priority, each with its entry_id. The cursor stays."""
    recent = f"since:{format_time(max(0, time.time() - since_seconds))}" if since_seconds else ""
    scope = sources.live(capture_id, cursor or 0, criteria.scan_limit, recent)
    return _query(sources, scope, criteria, max_items, previews=include_body_preview)


@tool(READS)
@with_criteria
def analyze_recorded_traffic(
    sources: Sources,
    *,
    criteria: Criteria,
    recording_path: RecordingPath = "",
    include_body_preview: bool = True,
    max_items: MaxItems = 10,
) -> str:
    """Use to find requests in a saved or imported recording: summaries by priority, each with its entry_id."""
    scope = sources.history(recording_path, criteria.scan_limit)
    return _query(sources, scope, criteria, max_items, previews=include_body_preview)


@tool(READS)
@with_criteria
def group_capture_analysis(
    sources: Sources,
    source: SourceName,
    group_by: GroupBy,
    *,
    criteria: Criteria,
    capture_id: str = "",
    recording_path: RecordingPath = "",
    max_groups: Annotated[int, Field(ge=0)] = 10,
) -> str:
    """Use first, for an overview: counts, sizes and errors by group, with sample entry ids."""
    scope = sources.scope(source, capture_id, recording_path, criteria.scan_limit)
    matches = Matches(sources.traffic, scope, criteria)
    total, groups = matches.groups(group_by)
    fitted = fit(islice(groups, min(max_groups, total)), "Narrow the filters to see the others.")
    truncated = len(fitted.items) < total or scope.is_limited or bool(matches.coverage or fitted.warnings)
    result = {"source": source, "group_by": group_by, "groups": fitted.items, **matches.counts()}
    return sources.answer(result | {"truncated": truncated}, *scope.warnings, *matches.warnings, *fitted.warnings)


@tool(READS)
def get_capture_analysis_stats(
    sources: Sources,
    source: SourceName,
    capture_id: str = "",
    recording_path: RecordingPath = "",
    preset: Preset = "api_focus",
    scan_limit: ScanLimit = None,
) -> str:
    """Use to see how much of a capture is API calls, pages, scripts and assets."""
    scope = sources.scope(source, capture_id, recording_path, scan_limit)
    counts = {"total_items": scope.window.unread, "scanned_count": scope.window.count}
    classes = count_classes(sources.traffic, scope)
    return sources.answer({"source": source, **counts, "classified_counts": classes, "preset": preset}, *scope.warnings)


@tool(READS)
def get_traffic_entry_detail(
    sources: Sources,
    source: SourceName,
    entry_id: str,
    capture_id: str = "",
    recording_path: str = "",
    include_full_body: bool = False,
    max_body_chars: Annotated[int, Field(ge=1)] = 2048,
) -> str:
    """Use for one entry's headers and bodies. Pass the capture_id or recording_path of its summary."""
    scope, flow = _locate(sources, source, entry_id, capture_id, recording_path)
    chars = min(max_body_chars, MAX_RESULT) if include_full_body else None
    detail = entries.detail(flow, scope.origin, chars)
    while chars and chars > 1000 and len(dumps(detail)) > ROOM:
        chars = chars * 4 // 5
        detail = entries.detail(flow, scope.origin, chars)
    warnings = scope.warnings + sources.traffic.caveats()
    rest = f"`flowtap show {flow.id} response.body` prints a whole body, or any other part."
    if (size := len(dumps(detail))) > _LARGE_DETAIL:
        warnings.insert(0, f"large_response:{size}_chars. A lower max_body_chars gives less.")
    if chars and chars < max_body_chars and detail["body_truncated"]:
        warnings.append(truncation(f"Bodies were cut at {chars} characters", rest))
    return render({"source": source, "entry_id": entry_id, "detail": detail, "warnings": warnings}, rest)


def _locate(sources: Sources, source: SourceName, entry_id: str, capture_id: str, path: str) -> tuple[Scope, Flow]:
    traffic, flow_id = sources.traffic, entries.flow_id_of(entry_id)
    if source == "history" and not path:
        holders = (one.path for one in all_recordings(traffic) if traffic.count(f"{one.filter} id:{flow_id}"))
        path = next(holders, "")
    scope = sources.scope(source, capture_id, path)
    with suppress(NotFoundError):
        flow = traffic.flow(flow_id)
        # Of two proxies' views of one exchange, the listed one may have changed since.
        if traffic.count(f"{scope.window.filter} {among([flow.id, flow.twin or flow.id])}"):
            return scope, flow
    place = scope.capture_id or path or "any recording"
    raise NotFoundError(f"Traffic entry {entry_id[:80]!r} was not found in {place}. Take one from a query's items.")


def _query(sources: Sources, scope: Scope, criteria: Criteria, most: int, *, previews: bool) -> str:
    traffic = sources.traffic
    matches, conditions = Matches(traffic, scope, criteria), criteria.conditions(traffic.store.vault)
    why = {
        "matched_fields": [condition.field for condition in conditions],
        "match_reasons": [condition.reason for condition in conditions] or [f"in preset `{criteria.preset}`"],
    }

    def row(flow: Flow) -> Json:
        chars, most_headers = criteria.max_preview_chars if previews else None, criteria.max_headers_per_side
        summary = entries.summary_row(flow, scope.origin, preview_chars=chars, most_headers=most_headers)
        return dict(without_nulls(summary | why | _json_results(flow, criteria)))

    advice = "Narrow the filters, or lower max_preview_chars and max_headers_per_side."
    fitted = fit((row(traffic.flow(id)) for id in matches.best(most)), advice)
    truncated = len(fitted.items) < matches.count or scope.is_limited or bool(matches.coverage or fitted.warnings)
    result = {"source": scope.source, "items": fitted.items, **matches.counts(), "next_cursor": scope.next_cursor}
    warnings = [*scope.warnings, *matches.warnings, *fitted.warnings]
    return sources.answer(without_nulls(result | {"truncated": truncated}), *warnings)


def _json_results(flow: Flow, criteria: Criteria) -> Json:
    results, most = {}, criteria.max_preview_chars
    for side, expression in criteria.json_queries.items():
        with suppress(UsageError):  # A label may stand where the query expects a number.
            text = as_text(flow[expression])
            results[f"{side}_json_result"] = text if len(text) <= most else f"{text[:most]}…"
    return results


TOOLS = [
    query_live_capture_entries,
    analyze_recorded_traffic,
    group_capture_analysis,
    get_capture_analysis_stats,
    get_traffic_entry_detail,
]
