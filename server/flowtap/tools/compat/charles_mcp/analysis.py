"""The tools that count, group, filter and show the entries of a live capture or a recording."""

import time
from contextlib import suppress
from itertools import islice
from typing import Annotated

from pydantic import Field

from flowtap.formats.charles.chlsj import without_nulls
from flowtap.formats.fields import JsonObject
from flowtap.render.text import mocked_and_replayed_lines
from flowtap.tools.compat.bounded_json import (
    MAX_PAYLOAD,
    MAX_RESULT,
    fit_items,
    json_length,
    render_json,
    truncation_warning,
)
from flowtap.tools.compat.charles_mcp import entries
from flowtap.tools.compat.charles_mcp.criteria import Criteria, Preset, ScanLimit, with_criteria
from flowtap.tools.compat.charles_mcp.live import LiveCursor
from flowtap.tools.compat.charles_mcp.matching import EntrySearch, GroupBy, class_counts
from flowtap.tools.compat.charles_mcp.saved_files import all_recordings
from flowtap.tools.compat.charles_mcp.state import CallScope, CharlesMcpState, SourceName
from flowtap.tools.toolset import READS, tool
from flowtap_store.errors import NotFoundError, UsageError
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import EVERYTHING
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import as_text

MaxItems = Annotated[int, Field(ge=1, le=200)]
RecordingPath = Annotated[str, Field(description="From list_recordings. Default: the latest")]

_LARGE_DETAIL = 12_000
_MIN_BODY_CHARS = 1000


@tool(READS)
@with_criteria
def query_live_capture_entries(
    state: CharlesMcpState,
    capture_id: str,
    *,
    criteria: Criteria,
    cursor: LiveCursor = None,
    since_seconds: Annotated[int | None, Field(ge=1, description="Only requests of the last so many seconds")] = None,
    include_body_preview: bool = True,
    max_items: MaxItems = 10,
) -> str:
    """Use to find requests in a live capture: summaries by priority, each with its entry_id. The cursor stays."""
    recent = EVERYTHING
    if since_seconds and since_seconds < time.time():
        recent = attributes.started_since(time.time() - since_seconds)
    scope = state.live_scope(capture_id, cursor or 0, criteria.scan_limit, recent)
    return _summaries(state, scope, criteria, max_items, previews=include_body_preview)


@tool(READS)
@with_criteria
def analyze_recorded_traffic(
    state: CharlesMcpState,
    *,
    criteria: Criteria,
    recording_path: RecordingPath = "",
    include_body_preview: bool = True,
    max_items: MaxItems = 10,
) -> str:
    """Use to find requests in a saved or imported recording: summaries by priority, each with its entry_id."""
    scope = state.history_scope(recording_path, criteria.scan_limit)
    return _summaries(state, scope, criteria, max_items, previews=include_body_preview)


@tool(READS)
@with_criteria
def group_capture_analysis(
    state: CharlesMcpState,
    source: SourceName,
    group_by: GroupBy,
    *,
    criteria: Criteria,
    capture_id: str = "",
    recording_path: RecordingPath = "",
    max_groups: Annotated[int, Field(ge=0)] = 10,
) -> str:
    """Use first, for an overview: counts, sizes and errors by group, with sample entry ids."""
    scope = state.scope(source, capture_id, recording_path, criteria.scan_limit)
    matches = EntrySearch(state.traffic, scope, criteria)
    group_count, groups = matches.groups(group_by)
    fitted = fit_items(islice(groups, min(max_groups, group_count)), "Narrow the filters to see the others.")
    result = {
        "source": source,
        "group_by": group_by,
        "groups": fitted.items,
        **matches.count_fields(),
        "truncated": len(fitted.items) < group_count or matches.is_incomplete or bool(fitted.warnings),
    }
    return state.answer(result, matches.filter, matches.warnings + fitted.warnings)


@tool(READS)
def get_capture_analysis_stats(
    state: CharlesMcpState,
    source: SourceName,
    capture_id: str = "",
    recording_path: RecordingPath = "",
    preset: Preset = "api_focus",
    scan_limit: ScanLimit = None,
) -> str:
    """Use to see how much of a capture is API calls, pages, scripts and assets."""
    scope = state.scope(source, capture_id, recording_path, scan_limit)
    summary = state.traffic.summarize(scope.flows.filter, by="class")
    result = {
        "source": source,
        "total_items": scope.flows.unread,
        "scanned_count": scope.flows.count,
        "classified_counts": class_counts(summary),
        "preset": preset,
    }
    warnings = scope.warnings + mocked_and_replayed_lines(summary.total.mocked, summary.total.replayed)
    return state.answer(result, scope.flows.filter, warnings)


@tool(READS)
def get_traffic_entry_detail(
    state: CharlesMcpState,
    source: SourceName,
    entry_id: str,
    capture_id: str = "",
    recording_path: str = "",
    include_full_body: bool = False,
    max_body_chars: Annotated[int, Field(ge=1)] = 2048,
) -> str:
    """Use for one entry's headers and bodies. Pass the capture_id or recording_path of its summary."""
    scope, flow = _find_entry(state, source, entry_id, capture_id, recording_path)
    body_chars = None
    if include_full_body:
        body_chars = min(max_body_chars, MAX_RESULT)
    detail = entries.detail(flow, scope.origin_fields, body_chars)
    while body_chars and body_chars > _MIN_BODY_CHARS and json_length(detail) > MAX_PAYLOAD:
        body_chars = body_chars * 4 // 5
        detail = entries.detail(flow, scope.origin_fields, body_chars)

    warnings = scope.warnings + state.traffic.caveats()
    advice = f"`flowtap show {flow.id} response.body` prints a whole body, or any other part."
    size = json_length(detail)
    if size > _LARGE_DETAIL:
        warnings.insert(0, f"large_response:{size}_chars. A lower max_body_chars gives less.")
    if body_chars and body_chars < max_body_chars and detail["body_truncated"]:
        warnings.append(truncation_warning(f"Bodies were cut at {body_chars} characters", advice))
    return render_json({"source": source, "entry_id": entry_id, "detail": detail, "warnings": warnings}, advice)


def _find_entry(
    state: CharlesMcpState, source: SourceName, entry_id: str, capture_id: str, path: str
) -> tuple[CallScope, Flow]:
    traffic = state.traffic
    flow_id = entries.flow_id_of(entry_id)
    if source == "history" and not path:
        for recording in all_recordings(traffic):
            if traffic.count(recording.filter & attributes.ID.one_of(flow_id)):
                path = recording.path
                break
    scope = state.scope(source, capture_id, path)
    with suppress(NotFoundError):
        flow = traffic.flow(flow_id)
        # If both proxies saw the exchange, the scope may by now hold the other proxy's view of it.
        if traffic.count(scope.flows.filter & attributes.ID.one_of(flow.id, flow.twin or flow.id)):
            return scope, flow
    place = scope.capture_id or path or "any recording"
    raise NotFoundError(f"Traffic entry {entry_id[:80]!r} was not found in {place}. Take one from a query's items.")


def _summaries(state: CharlesMcpState, scope: CallScope, criteria: Criteria, limit: int, *, previews: bool) -> str:
    """Answer with a summary of each of the best matches."""
    traffic = state.traffic
    matches = EntrySearch(traffic, scope, criteria)
    given = criteria.given(traffic.names)
    match_fields = {
        "matched_fields": [criterion.field for criterion in given],
        "match_reasons": [criterion.reason for criterion in given] or [f"in preset `{criteria.preset}`"],
    }
    preview_chars = criteria.max_preview_chars if previews else None

    def summarize(flow_id: int) -> JsonObject:
        flow = traffic.flow(flow_id)
        summary = entries.summary_row(
            flow, scope.origin_fields, preview_chars=preview_chars, max_headers=criteria.max_headers_per_side
        )
        return dict(without_nulls(summary | match_fields | _json_query_results(flow, criteria)))

    advice = "Narrow the filters, or lower max_preview_chars and max_headers_per_side."
    fitted = fit_items(map(summarize, matches.top_ids(limit)), advice)
    result = {
        "source": scope.source,
        "items": fitted.items,
        **matches.count_fields(),
        "next_cursor": scope.next_cursor,
        "truncated": len(fitted.items) < matches.count or matches.is_incomplete or bool(fitted.warnings),
    }
    return state.answer(without_nulls(result), matches.filter, matches.warnings + fitted.warnings)


def _json_query_results(flow: Flow, criteria: Criteria) -> JsonObject:
    results = {}
    for side, expression in criteria.json_queries.items():
        try:
            text = as_text(flow[expression])
        except UsageError:  # A label may stand where the query expects a number.
            continue
        if len(text) > criteria.max_preview_chars:
            text = f"{text[: criteria.max_preview_chars]}…"
        results[f"{side}_json_result"] = text
    return results


TOOLS = [
    query_live_capture_entries,
    analyze_recorded_traffic,
    group_capture_analysis,
    get_capture_analysis_stats,
    get_traffic_entry_detail,
]
