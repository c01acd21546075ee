"""The tools that summarize, filter and show the traffic of the loaded checkpoint."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Annotated

from pydantic import BeforeValidator, Field

from flowtap.analysis.body_entropy import BodyEntropy
from flowtap.analysis.listing import Page
from flowtap.analysis.summary import Group
from flowtap.formats.fields import JsonObject
from flowtap.render.text import mocked_and_replayed_lines
from flowtap.tools.arguments import Limit
from flowtap.tools.compat.bounded_json import fit_items, render_json, search_warnings
from flowtap.tools.compat.id_ranges import matching_ids
from flowtap.tools.compat.pi_charles import entries
from flowtap.tools.compat.pi_charles.checkpoints import Checkpoint, PiCharlesState
from flowtap.tools.toolset import READS, tool
from flowtap_store.errors import NotFoundError
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import Filter
from flowtap_store.filter.terms import term
from flowtap_store.http.origins import host_of
from flowtap_store.model.flow import Flow
from flowtap_store.model.url import split_url
from flowtap_store.settings import settings

Keyword = Annotated[str, Field(min_length=1)]

_MAX_ROWS = 50
_MAX_ROWS_BY_ENTROPY = 100
_TOP_COUNT = 10
_MAX_MATCHES_WITHOUT_CHECK = 30
_NO_DATA = {"warn": "There is no checkpoint yet. Call harvest_data() or load_recording()."}
_NO_ROWS = {"results": [], "total_matched": 0, "returned": 0}
_TRUNCATION_ADVICE = "Use a narrower filter, or `flowtap flows FILTER --all` for every match."
_FILTER_KEYS_BY_PLACE = {
    "url_path": "url",
    "req_header": "request.header",
    "req_body": "request.body",
    "res_header": "response.header",
    "res_body": "response.body",
    "message": "message",
}


@tool(READS)
def summarize_traffic(state: PiCharlesState) -> str:
    """Use for an overview of the loaded checkpoint: its commonest hosts, paths, statuses and methods."""
    checkpoint = state.loaded()
    if not checkpoint:
        return state.answer(_NO_DATA | {"total": 0})
    traffic = state.traffic
    filter = state.flows_of(checkpoint)
    summary = traffic.as_stored().summarize(filter, by="host,path,status,method")

    def most_common(key_of_group: Callable[[Group], str], key_of_flow: Callable[[Flow], str]) -> list[JsonObject]:
        """Count by the groups' raw keys, but show each key as one of its masked flows has it."""
        counts = Counter[str]()
        example_ids = {}
        for group in summary.groups:
            key = key_of_group(group)
            counts[key] += group.count
            example_ids[key] = group.example or 0
        return [
            {"key": key_of_flow(traffic.flow(example_ids[key])), "count": count}
            for key, count in counts.most_common(_TOP_COUNT)
        ]

    result = {
        "checkpoint_id": checkpoint.id,
        "total": summary.total.count,
        "top_hosts": most_common(lambda group: host_of(group.key[0]), lambda flow: flow.request.host),
        "top_paths": most_common(lambda group: _path_start(group.key[1]), lambda flow: _path_start(flow.request.path)),
        "status_dist": most_common(
            lambda group: group.key[2].removeprefix("pending"), lambda flow: str(flow.status or "unknown")
        ),
        "method_dist": most_common(lambda group: group.key[3], lambda flow: flow.method),
    }
    return state.answer(result, filter, mocked_and_replayed_lines(summary.total.mocked, summary.total.replayed))


@tool(READS)
def filter_by_host(state: PiCharlesState, host_keyword: str, limit: Limit = 15) -> str:
    """Use to list the newest requests whose host contains the keyword."""
    return _list_by(state, "host", host_keyword, limit)


@tool(READS)
def filter_by_path(state: PiCharlesState, path_keyword: str, limit: Limit = 15) -> str:
    """Use to list the newest requests whose path contains the keyword."""
    return _list_by(state, "path", path_keyword, limit)


@tool(READS)
def filter_by_method(state: PiCharlesState, method: Keyword, limit: Limit = 15) -> str:
    """Use to list the newest requests with this HTTP method."""
    return _list_by(state, "method", method, limit)


@tool(READS)
def filter_by_status(state: PiCharlesState, status_code: Annotated[int, Field(ge=0)], limit: Limit = 15) -> str:
    """Use to list the newest requests that were answered with this status."""
    return _list_by(state, "status", str(status_code), limit)


@tool(READS)
def check_keyword_exists(state: PiCharlesState, keyword: Keyword) -> str:
    """Use to learn cheaply where a text occurs. It also lets filter_by_keyword list a text with many matches."""
    checkpoint = state.loaded()
    if not checkpoint:
        return state.answer(_NO_DATA | {"total": 0, "matches": []})
    traffic = state.traffic
    filter = state.flows_of(checkpoint) & term(None, keyword, names=traffic.names)
    page = traffic.page(filter, limit=_MAX_ROWS)
    listed = attributes.ID.one_of(*(row.id for row in page.rows))
    ids_by_place = {}
    for place, key in _FILTER_KEYS_BY_PLACE.items():
        ids_by_place[place] = matching_ids(traffic, listed & term(key, keyword, names=traffic.names))
    matches = []
    for row in page.rows:
        places = [place for place, ids in ids_by_place.items() if row.id in ids]
        matches.append({"id": checkpoint.entry_id(row.id), "path": split_url(row.url)["path"], "hit_at": places})
    fitted = fit_items(matches, _TRUNCATION_ADVICE)
    state.unlock(keyword)
    result = {"total": page.total, "matches": fitted.items[::-1], "truncated": len(fitted.items) < page.total}
    warnings = fitted.warnings or _row_limit_warnings(page.total, _MAX_ROWS)
    return state.answer(result, filter, warnings + search_warnings(page.coverage, page.unsearched))


@tool(READS)
def filter_by_keyword(state: PiCharlesState, keyword: Keyword, limit: Limit = 10) -> str:
    """Use to list the newest requests with a text in any part. Above 30 matches, call check_keyword_exists first."""
    checkpoint = state.loaded()
    if not checkpoint:
        return state.answer(_NO_DATA | _NO_ROWS)
    filter = state.flows_of(checkpoint) & term(None, keyword, names=state.traffic.names)
    page = state.traffic.page(filter, limit=min(limit, _MAX_ROWS))
    if page.total > _MAX_MATCHES_WITHOUT_CHECK and not state.is_unlocked(keyword):
        message = f"{page.total} entries match. Call check_keyword_exists with this keyword first."
        return render_json({"error": "PRE_CHECK_REQUIRED", "message": message})
    return _answer_with_page(state, checkpoint, filter, page, limit)


@tool(READS)
def filter_by_encryption(
    state: PiCharlesState,
    threshold: Annotated[float | None, Field(ge=0, le=8, description="Bits per byte. Best left out")] = None,
    limit: Limit = 20,
) -> str:
    """Use to find bodies that look encrypted, the most random first. A threshold tests plain entropy instead."""
    checkpoint = state.loaded()
    if not checkpoint:
        return state.answer(_NO_DATA | _NO_ROWS)
    filter = state.flows_of(checkpoint)
    if threshold is None:
        filter &= attributes.ENCRYPTED.is_true()
    else:
        filter &= ~term("class", "image", "font", "media", "tunnel") & term("entropy", f">{threshold:f}")
    ranking = state.traffic.within(settings().search_seconds).rank_by_entropy(filter)
    shown = ranking.flows[: min(limit, _MAX_ROWS_BY_ENTROPY)]
    rows = (_row(state, checkpoint, measured.flow_id) | _entropy_fields(measured) for measured in shown)
    result, warnings = _listing(rows, len(ranking.flows), limit)
    return state.answer(result | {"threshold": threshold}, filter, warnings + search_warnings(ranking.coverage))


@tool(READS)
def get_raw_data(state: PiCharlesState, entry_id: Annotated[str, BeforeValidator(str)]) -> str:
    """Use for one entry's headers and bodies, by the id that a filter gave."""
    try:
        flow = state.traffic.flow(state.flow_id(entry_id) or 0)
    except NotFoundError:
        return render_json({"error": "NOT_FOUND", "entry_id": entry_id})
    entry, has_placeholder = entries.whole_entry(flow)
    shown_id = flow.id if entry_id.isdecimal() else entry_id
    result: JsonObject = {"entry": {"id": shown_id} | entry}
    advice = f"`flowtap show {flow.id} PATH` prints any part whole, and `flowtap export id:{flow.id}` all of it."
    if has_placeholder:
        result["truncated"] = True
        result["warnings"] = [f"output_truncated: A placeholder stands for a body. {advice}"]
    return render_json(result, advice)


def _path_start(path: str) -> str:
    """Return the first two segments of a path."""
    segments = [segment for segment in path.split("/") if segment]
    return "/" + "/".join(segments[:2])


def _entropy_fields(measured: BodyEntropy) -> JsonObject:
    return {
        "req_entropy": measured.request_entropy,
        "res_entropy": measured.response_entropy,
        "req_body_len": measured.request_size,
        "res_body_len": measured.response_size,
    }


def _list_by(state: PiCharlesState, key: str, text: str, limit: int) -> str:
    """Answer with the newest flows that match `key:text`. Empty text matches every flow."""
    checkpoint = state.loaded()
    if not checkpoint:
        return state.answer(_NO_DATA | _NO_ROWS)
    filter = state.flows_of(checkpoint)
    if text:
        filter &= term(key, text, names=state.traffic.names)
    page = state.traffic.page(filter, limit=min(limit, _MAX_ROWS))
    return _answer_with_page(state, checkpoint, filter, page, limit)


def _answer_with_page(state: PiCharlesState, checkpoint: Checkpoint, filter: Filter, page: Page, limit: int) -> str:
    rows = (_row(state, checkpoint, row.id) for row in page.rows)
    result, warnings = _listing(rows, page.total, limit)
    result["results"].reverse()  # pi-charles lists the newest last.
    return state.answer(result, filter, warnings + search_warnings(page.coverage, page.unsearched))


def _row(state: PiCharlesState, checkpoint: Checkpoint, flow_id: int) -> JsonObject:
    return entries.row(state.traffic.flow(flow_id), checkpoint.entry_id(flow_id))


def _listing(rows: Iterable[JsonObject], total: int, limit: int) -> tuple[JsonObject, list[str]]:
    """Return a result with the rows that fit, and warnings if they are fewer than the caller asked for."""
    fitted = fit_items(rows, _TRUNCATION_ADVICE)
    result: JsonObject = {"results": fitted.items, "total_matched": total, "returned": len(fitted.items)}
    warnings = fitted.warnings or _row_limit_warnings(min(total, limit), len(fitted.items))
    if warnings:
        result["truncated"] = True
    return result, warnings


def _row_limit_warnings(wanted: int, shown: int) -> list[str]:
    if wanted <= shown:
        return []
    return [f"output_truncated: At most {shown} entries are shown. {_TRUNCATION_ADVICE}"]


TOOLS = [
    summarize_traffic,
    filter_by_host,
    filter_by_path,
    filter_by_method,
    filter_by_status,
    check_keyword_exists,
    filter_by_keyword,
    filter_by_encryption,
    get_raw_data,
]
