"""The tools that summarize, filter and show the traffic of the loaded checkpoint."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Annotated

from pydantic import BeforeValidator, Field

from flowtap.analysis.listing import Page
from flowtap.analysis.read_context import Coverage
from flowtap.analysis.summary import Group
from flowtap.render.text import mocked_and_replayed_lines
from flowtap.tools.arguments import Limit
from flowtap.tools.compat.bounded_json import Json, fit, render, search_gaps
from flowtap.tools.compat.id_ranges import among, host_in, ids_of, unmasked
from flowtap.tools.compat.pi_charles import entries
from flowtap.tools.compat.pi_charles.checkpoints import Archive, Checkpoint
from flowtap.tools.toolset import READS, tool
from flowtap_store.errors import NotFoundError
from flowtap_store.filter.parser import quote
from flowtap_store.model.entropy import shannon_entropy
from flowtap_store.model.flow import Flow
from flowtap_store.model.url import split_url
from flowtap_store.settings import settings

Keyword = Annotated[str, Field(min_length=1)]

_MOST_ROWS, _MOST_BY_ENTROPY, _TOP = 50, 100, 10
_MOST_WITHOUT_CHECK = 30
_NO_DATA = {"warn": "There is no checkpoint yet. Call harvest_data() or load_recording()."}
_NO_ROWS = {"results": [], "total_matched": 0, "returned": 0}
_FOR_THE_REST = "Use a narrower filter, or `flowtap flows FILTER --all` for every match."
_PLACES = {
    "url_path": "url",
    "req_header": "request.header",
    "req_body": "request.body",
    "res_header": "response.header",
    "res_body": "response.body",
    "message": "message",
}


@tool(READS)
def summarize_traffic(archive: Archive) -> str:
    """Use for an overview of the loaded checkpoint: its commonest hosts, paths, statuses and methods."""
    if not (checkpoint := archive.loaded()):
        return archive.answer(_NO_DATA | {"total": 0})
    traffic = archive.traffic
    traffic.charles.sync_if_due()
    summary = unmasked(traffic).summarize(checkpoint.filter, by="host,path,status,method")

    def top(of_group: Callable[[Group], str], of_flow: Callable[[Flow], str]) -> list[Json]:
        counts, examples = Counter[str](), {}
        for group in summary.groups:
            key = of_group(group)
            counts[key] += group.count
            examples[key] = group.example or 0
        return [{"key": of_flow(traffic.flow(examples[key])), "count": n} for key, n in counts.most_common(_TOP)]

    result = {
        "checkpoint_id": checkpoint.id,
        "total": summary.total.count,
        "top_hosts": top(lambda group: host_in(group.key[0]), lambda flow: flow.request.host),
        "top_paths": top(lambda group: _section(group.key[1]), lambda flow: _section(flow.request.path)),
        "status_dist": top(
            lambda group: group.key[2].removeprefix("pending"), lambda flow: str(flow.status or "unknown")
        ),
        "method_dist": top(lambda group: group.key[3], lambda flow: flow.method),
    }
    return archive.answer(result, *mocked_and_replayed_lines(summary.total.mocked, summary.total.replayed))


@tool(READS)
def filter_by_host(archive: Archive, host_keyword: str, limit: Limit = 15) -> str:
    """Use to list the newest requests whose host contains the keyword."""
    return _filter(archive, _term("host", host_keyword), limit)


@tool(READS)
def filter_by_path(archive: Archive, path_keyword: str, limit: Limit = 15) -> str:
    """Use to list the newest requests whose path contains the keyword."""
    return _filter(archive, _term("path", path_keyword), limit)


@tool(READS)
def filter_by_method(archive: Archive, method: Keyword, limit: Limit = 15) -> str:
    """Use to list the newest requests with this HTTP method."""
    return _filter(archive, _term("method", method), limit)


@tool(READS)
def filter_by_status(archive: Archive, status_code: Annotated[int, Field(ge=0)], limit: Limit = 15) -> str:
    """Use to list the newest requests that were answered with this status."""
    return _filter(archive, f"status:{status_code}", limit)


@tool(READS)
def check_keyword_exists(archive: Archive, keyword: Keyword) -> str:
    """Use to learn cheaply where a text occurs. It also lets filter_by_keyword list a text with many matches."""
    if not (checkpoint := archive.loaded()):
        return archive.answer(_NO_DATA | {"total": 0, "matches": []})
    traffic, text = archive.traffic, quote(keyword)
    page = traffic.page(f"{checkpoint.filter} {text}", limit=_MOST_ROWS)
    shown = among(row.id for row in page.rows)
    hits = {place: ids_of(traffic, f"{shown} {key}:{text}") for place, key in _PLACES.items()}
    matches = (
        {
            "id": checkpoint.entry_id(row.id),
            "path": split_url(row.url)["path"],
            "hit_at": [place for place, ids in hits.items() if row.id in ids],
        }
        for row in page.rows
    )
    fitted = fit(matches, _FOR_THE_REST)
    archive.unlock(keyword)
    result = {"total": page.total, "matches": fitted.items[::-1], "truncated": len(fitted.items) < page.total}
    cuts = fitted.warnings or _capped(page.total, _MOST_ROWS)
    return archive.answer(result, *cuts, *search_gaps(page.coverage, page.unsearched))


@tool(READS)
def filter_by_keyword(archive: Archive, keyword: Keyword, limit: Limit = 10) -> str:
    """Use to list the newest requests with a text in any part. Above 30 matches, call check_keyword_exists first."""
    if not (checkpoint := archive.loaded()):
        return archive.answer(_NO_DATA | _NO_ROWS)
    page = _page(archive, f"{checkpoint.filter} {quote(keyword)}", limit)
    if page.total > _MOST_WITHOUT_CHECK and not archive.is_unlocked(keyword):
        message = f"{page.total} entries match. Call check_keyword_exists with this keyword first."
        return render({"error": "PRE_CHECK_REQUIRED", "message": message})
    return _newest(archive, checkpoint, page, limit)


@tool(READS)
def filter_by_encryption(
    archive: Archive,
    threshold: Annotated[float | None, Field(ge=0, le=8, description="Bits per byte. Best left out")] = None,
    limit: Limit = 20,
) -> str:
    """Use to find bodies that look encrypted, the most random first. A threshold tests plain entropy instead."""
    if not (checkpoint := archive.loaded()):
        return archive.answer(_NO_DATA | _NO_ROWS)
    term = "is:encrypted" if threshold is None else f"-class:image,font,media,tunnel entropy:>{threshold:f}"
    # Measured on raw flows, since a label has another entropy than its secret.
    query = archive.traffic.store.query(f"{checkpoint.filter} {term}")
    scan = query.scan(seconds=settings().search_seconds)
    measures = {flow.id: _measure(flow) for _, flow in scan}
    ranked = sorted(measures, key=lambda id: -max(measures[id]["req_entropy"], measures[id]["res_entropy"]))
    rows = (_row(archive, checkpoint, id) | measures[id] for id in ranked[: min(limit, _MOST_BY_ENTROPY)])
    result, cuts = _listing(rows, len(ranked), limit)
    coverage = Coverage(scan.examined, query.count()) if scan.timed_out else None
    return archive.answer(result | {"threshold": threshold}, *cuts, *search_gaps(coverage))


@tool(READS)
def get_raw_data(archive: Archive, entry_id: Annotated[str, BeforeValidator(str)]) -> str:
    """Use for one entry's headers and bodies, by the id that a filter gave."""
    try:
        flow = archive.traffic.flow(archive.flow_id(entry_id) or 0)
    except NotFoundError:
        return render({"error": "NOT_FOUND", "entry_id": entry_id})
    entry, replaced = entries.whole_entry(flow)
    result: Json = {"entry": {"id": flow.id if entry_id.isdecimal() else entry_id} | entry}
    rest = f"`flowtap show {flow.id} PATH` prints any part whole, and `flowtap export id:{flow.id}` all of it."
    if replaced:
        result |= {"truncated": True, "warnings": [f"output_truncated: A placeholder stands for a body. {rest}"]}
    return render(result, rest)


def _term(key: str, text: str) -> str:
    return f"{key}:{quote(text)}" if text else ""


def _section(path: str) -> str:
    return "/" + "/".join([segment for segment in path.split("/") if segment][:2])


def _measure(flow: Flow) -> dict[str, float]:
    bodies = {"req": flow.request.content.data, "res": flow.response.content.data if flow.response else b""}
    entropies = {f"{side}_entropy": round(shannon_entropy(data), 2) for side, data in bodies.items()}
    return entropies | {f"{side}_body_len": len(data) for side, data in bodies.items()}


def _filter(archive: Archive, term: str, limit: int) -> str:
    if not (checkpoint := archive.loaded()):
        return archive.answer(_NO_DATA | _NO_ROWS)
    return _newest(archive, checkpoint, _page(archive, f"{checkpoint.filter} {term}", limit), limit)


def _page(archive: Archive, filter: str, limit: int) -> Page:
    return archive.traffic.page(filter, limit=min(limit, _MOST_ROWS))


def _newest(archive: Archive, checkpoint: Checkpoint, page: Page, limit: int) -> str:
    result, cuts = _listing((_row(archive, checkpoint, row.id) for row in page.rows), page.total, limit)
    result["results"].reverse()
    return archive.answer(result, *cuts, *search_gaps(page.coverage, page.unsearched))


def _row(archive: Archive, checkpoint: Checkpoint, flow_id: int) -> Json:
    return entries.row(archive.traffic.flow(flow_id), checkpoint.entry_id(flow_id))


def _listing(rows: Iterable[Json], total: int, limit: int) -> tuple[Json, list[str]]:
    fitted = fit(rows, _FOR_THE_REST)
    result: Json = {"results": fitted.items, "total_matched": total, "returned": len(fitted.items)}
    if cuts := fitted.warnings or _capped(min(total, limit), len(fitted.items)):
        result["truncated"] = True
    return result, cuts


def _capped(wanted: int, most: int) -> list[str]:
    return [f"output_truncated: At most {most} entries are shown. {_FOR_THE_REST}"] if wanted > most else []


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
