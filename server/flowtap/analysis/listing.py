"""Listing flows: a total, one page of rows, and cursors to the rest and to what comes next."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from flowtap.analysis.cursors import Cursor
from flowtap.analysis.matches import Match, find_matches
from flowtap.analysis.read_context import Coverage, ReadContext
from flowtap_store.db.loading import in_batches
from flowtap_store.db.queries import Entry, Order, Position, Query
from flowtap_store.filter.filter import Filter
from flowtap_store.model.flow import Flow
from flowtap_store.protocols.resource_class import resource_class


@dataclass(frozen=True, kw_only=True)
class Row:
    """A flow without its headers and bodies."""

    id: int
    capture: int
    source: str
    client: str | None
    started: float
    method: str
    url: str
    status: int | None
    duration_ms: float | None
    error: str | None
    failed: bool
    type: str
    resource_class: str
    request_size: int
    response_size: int
    flags: tuple[str, ...]
    """Those of `pending`, `truncated`, `mocked`, `replayed`, `websocket` and `sse` that hold."""
    rpc: str | None
    tool: str | None
    matches: tuple[Match, ...]
    more_matches: int
    cursor: str = ""
    """Continues the listing after this row."""


@dataclass(frozen=True, kw_only=True)
class Page:
    total: int
    """Of all pages. With a `coverage`, of those searched so far."""
    passed: int
    """How many of them were on earlier pages."""
    rows: list[Row]
    order: Order
    changes_only: bool
    more: str | None
    """The cursor to the next page, if there is one."""
    changes: str
    """The cursor to the flows that arrive or change from now on."""
    coverage: Coverage | None
    unsearched: list[int]
    """Flows that might match in a part that was cut, not recorded or not decompressed."""


def read_page(context: ReadContext, filter: str | Filter, order: Order, limit: int, cursor_text: str | None) -> Page:
    cursor = Cursor.parse(cursor_text, str(filter))
    through = context.store.last_change() if cursor.through is None else cursor.through
    cursor = replace(cursor, through=through, order=(order := cursor.order or order))
    query = context.store.query(filter, order)
    if cursor.after is not None:
        query = query.changed_between(cursor.after, through)

    coverage = resume = None
    unsearched: list[int] = []
    if query.needs_scan:
        scan = query.scan(cursor.position, context.seconds)
        matching = (entry for entry, _ in scan)
        entries = list(islice(matching, limit))
        remaining = len(entries) + sum(1 for _ in matching)
        unsearched = scan.unsearched
        if scan.timed_out:
            coverage, resume = Coverage(scan.examined, query.count(cursor.position)), scan.position
    else:
        remaining = query.count(cursor.position)
        entries = list(islice(query.entries(cursor.position, limit, remaining), limit)) if remaining else []
    if remaining > len(entries):
        resume = entries[-1].position if entries else None

    def continuing(position: Position, shown: int) -> str:
        return replace(cursor, position=position, passed=cursor.passed + shown).format(str(filter))

    cursors = {entry.id: continuing(entry.position, shown) for shown, entry in enumerate(entries, 1)}
    return Page(
        total=cursor.passed + max(remaining, len(entries)),
        passed=cursor.passed,
        rows=[replace(row, cursor=cursors[row.id]) for row in _rows(context, query, entries)],
        order=order,
        changes_only=cursor.after is not None,
        more=resume and continuing(resume, len(entries)),
        changes=Cursor(through).format(),
        coverage=coverage,
        unsearched=unsearched,
    )


def all_rows(context: ReadContext, filter: str | Filter, order: Order) -> Iterator[Row]:
    """Every match, however long that takes, in flat memory."""
    query = context.store.query(filter, order)
    return _rows(context, query, replace(context, seconds=None).entries(query))


def _rows(context: ReadContext, query: Query, entries: Iterable[Entry]) -> Iterator[Row]:
    for batch in in_batches(entries, lambda entry: entry.weight):
        ids = [entry.id for entry in batch]
        flows = context.store.load(ids) if query.searches else context.glance(ids)
        context.catch_up()
        for entry in batch:
            if flow := flows.pop(entry.id, None):
                yield _row(context, query, entry, flow)


def flags_of(flow: Flow) -> tuple[str, ...]:
    flags = {
        "pending": flow.pending,
        "truncated": flow.truncated,
        "mocked": flow.mocked,
        "replayed": flow.replayed,
        "websocket": flow.is_websocket,
        "sse": flow.is_sse,
    }
    return tuple(name for name, holds in flags.items() if holds)


def _row(context: ReadContext, query: Query, entry: Entry, flow: Flow) -> Row:
    mask, searches = context.mask(flow), query.searches
    matches, more_matches = find_matches(flow, searches, mask) if searches else ((), 0)
    return Row(
        id=flow.id,
        capture=flow.capture,
        source=flow.source.value,
        client=flow.client,
        started=flow.started,
        method=flow.method,
        url=mask.url(flow.url),
        status=flow.status,
        duration_ms=flow.duration_ms,
        error=mask.optional(flow.failure),
        failed=flow.failed,
        type=flow.response.media_type if flow.response else "",
        resource_class=resource_class(flow).value,
        request_size=entry.request_size,
        response_size=entry.response_size,
        flags=flags_of(flow),
        rpc=mask.optional(flow.rpc),
        tool=mask.optional(flow.tool),
        matches=matches,
        more_matches=more_matches,
    )
