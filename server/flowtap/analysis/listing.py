"""Listing flows: a total, one page of rows, and cursors to the rest and to what comes next."""

import math
import time
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from flowtap.analysis.cursors import Cursor
from flowtap.analysis.matches import FieldMatch, find_matches
from flowtap.analysis.path_hints import path_hint, with_path_hint
from flowtap.analysis.read_context import Coverage, ReadContext
from flowtap.analysis.selection import Selection
from flowtap_store.db.loading import in_batches
from flowtap_store.db.queries import FlowEntry, Order, Position, Query
from flowtap_store.decoders import configured_decoders
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import Filter
from flowtap_store.filter.keys import FLAGS
from flowtap_store.model.diff import ABSENT
from flowtap_store.model.error_kind import ErrorKind
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.sides import Request
from flowtap_store.model.snapshots import with_bodies
from flowtap_store.protocols.resource_class import resource_class
from flowtap_store.secrets.hints import current_hints
from flowtap_store.units import KB, MB

_LEAST_SECONDS_FOR_ROWS = 0.5
"""So that a question which has used up its time still gets ordinary rows."""
_HEAVY = 50 * KB
_MOST_LIGHT_FLOWS = 1000
_ROW_FLAGS = (
    "pending",
    "paused",
    "truncated",
    "mocked",
    "rewritten",
    "throttled",
    "replayed",
    "websocket",
    "sse",
    "llm",
)

type _Match = tuple[FlowEntry, Flow | None]
"""It has its flow if the scan had to load that."""


@dataclass(frozen=True, kw_only=True)
class ListedFlow:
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
    error_kind: ErrorKind | None
    failed: bool
    type: str
    resource_class: str
    request_size: int
    response_size: int
    flags: tuple[str, ...]
    """The values of `is:` that hold, such as `pending`, `mocked` and `rewritten`. Errors have fields of their own."""
    rpc: str | None
    tool: str | None
    operation: str | None
    matches: tuple[FieldMatch, ...]
    """The first fields in which the filter's text was found."""
    more_matches: int
    user_notes: tuple[str, ...] = ()
    value: Any = None
    """What `select` gives."""
    has_value: bool = False
    """False if nothing was selected, or the flow lacks it."""
    cursor: str = ""
    """Continues the listing after this row."""


@dataclass(frozen=True, kw_only=True)
class Page:
    total: int
    """The matches on all pages. With a `coverage`, only those that were found so far."""
    passed: int
    """How many of them were on earlier pages."""
    rows: list[ListedFlow]
    order: Order
    changes_only: bool
    more: str | None
    """The cursor to the next page, if there is one."""
    changes: str
    """The cursor to the flows that arrive or change from now on."""
    coverage: Coverage | None
    unsearched: list[int]
    """Flows that might match in a part that was cut, not recorded or not decompressed."""
    is_final: bool = False
    """Whether only finished imports can match, so that nothing will arrive or change."""
    select: str | None = None
    notes: tuple[str, ...] = ()
    """What is misleading about the `select`, or which paths the flows have in place of one that they all lack."""


class _PageRows(NamedTuple):
    rows: list[tuple[Position, ListedFlow]]
    remaining: int
    """The matches on this page and on later ones."""
    next_position: Position | None
    coverage: Coverage | None
    unsearched: list[int]


def read_page(
    context: ReadContext,
    filter: str | Filter,
    order: Order,
    limit: int,
    cursor_text: str | None,
    select: str | None = None,
    most_values: int | None = None,
) -> Page:
    """Return up to `limit` matches, from the start or from a cursor. A cursor keeps the order of its first page.

    The page also ends when the time is up or, with `select`, when it has `most_values` rows with a value.
    """
    cursor = Cursor.parse(cursor_text, str(filter))
    order = cursor.order or order
    through = cursor.through
    if through is None:
        through = context.store.last_change()
    query = context.query(filter, order)
    selection = _selection(context, query, select)
    if cursor.after is not None:
        query = query.changed_between(cursor.after, through)
    found = _find_rows(context, query, cursor.position, limit, selection, most_values)

    def cursor_at(position: Position, shown: int) -> str:
        return Cursor(cursor.after, through, order, position, cursor.passed + shown).format(str(filter))

    rows = [replace(row, cursor=cursor_at(position, shown)) for shown, (position, row) in enumerate(found.rows, 1)]
    more = None
    if found.next_position:
        more = cursor_at(found.next_position, len(rows))
    is_from_files = limit > 0 and cursor.after is None and all(row.source == Source.FILE for row in rows)
    page = Page(
        total=cursor.passed + max(found.remaining, len(rows)),
        passed=cursor.passed,
        rows=rows,
        order=order,
        changes_only=cursor.after is not None,
        more=more,
        changes=Cursor(after=through).format(),
        coverage=found.coverage,
        unsearched=found.unsearched,
        is_final=is_from_files and _only_finished_imports_match(context, query.filter),
    )
    if selection is None:
        return page
    notes = [*selection.caveats]
    if rows and all(row.value in (None, []) for row in rows):
        notes.append(selection.type_error or path_hint(context, query, selection.text))
    unsearched = [*selection.unsearched, *page.unsearched]
    return replace(page, select=selection.text, notes=tuple(note for note in notes if note), unsearched=unsearched)


def _selection(context: ReadContext, query: Query, select: str | None) -> Selection | None:
    if not select:
        return None
    with with_path_hint(context, query, select):
        return Selection(select)


def _only_finished_imports_match(context: ReadContext, filter: Filter) -> bool:
    captures = context.store.captures.all()
    may_match = filter.relaxed_to([attributes.CAPTURE_ID, attributes.TWIN_CAPTURE_ID, attributes.SOURCE])
    for capture in captures:
        is_finished_import = capture.source == Source.FILE and capture.details.get("flows") is not None
        next_flow = Flow(
            key="", source=capture.source, capture=capture.id, started=0, request=Request(method="", url="")
        )
        if not is_finished_import and may_match.matches(next_flow):
            return False
    return bool(captures)


def _find_rows(
    context: ReadContext,
    query: Query,
    start: Position | None,
    limit: int,
    selection: Selection | None,
    most_values: int | None,
) -> _PageRows:
    if not query.needs_scan:
        remaining = query.count(start)
        entries = []
        if remaining:
            entries = list(islice(query.entries(start, limit, remaining), limit))
        rows = _take_rows(context, _load_rows(context, query, entries, selection), most_values)
        return _PageRows(rows, remaining, _end_of(rows, remaining), None, [])
    scan = query.scan(start, context.seconds_left)
    remaining = 0

    def matches() -> Iterator[_Match]:
        nonlocal remaining
        for match in scan.all_matches():
            remaining += 1
            yield match

    # Rows are made as the scan goes. So its time limit covers them, and no flow is loaded twice.
    unseen = matches()
    batches = in_batches(islice(unseen, limit), lambda match: match[0].weight, most_bytes=MB)
    rows = _take_rows(context, _make_rows(context, query, batches, selection), most_values)
    for _ in unseen:
        pass
    if not scan.timed_out:
        return _PageRows(rows, remaining, _end_of(rows, remaining), None, scan.unsearched)
    next_position = _end_of(rows, remaining)
    if remaining == len(rows):
        next_position = scan.position
    return _PageRows(rows, remaining, next_position, Coverage(scan.examined, query.count(start)), scan.unsearched)


def _take_rows(
    context: ReadContext, rows: Iterable[tuple[Position, ListedFlow]], most_values: int | None
) -> list[tuple[Position, ListedFlow]]:
    """Take rows until there are enough values, or the time is up."""
    deadline = math.inf
    if context.seconds_left is not None:
        deadline = time.monotonic() + context.seconds_left + _LEAST_SECONDS_FOR_ROWS
    taken = []
    values = 0
    for position, row in rows:
        taken.append((position, row))
        values += row.has_value
        if (row.has_value and values == most_values) or time.monotonic() > deadline:
            break
    return taken


def _end_of(rows: list[tuple[Position, ListedFlow]], remaining: int) -> Position | None:
    """Return the position of the last row, if matches follow it."""
    if rows and remaining > len(rows):
        return rows[-1][0]
    return None


def all_rows(
    context: ReadContext, filter: str | Filter, order: Order, select: str | None = None
) -> Iterator[ListedFlow]:
    """Yield every match, with no time limit and in constant memory."""
    query = context.query(filter, order)
    entries = replace(context, seconds=None).entries(query)
    return (row for _, row in _load_rows(context, query, entries, _selection(context, query, select)))


def _load_rows(
    context: ReadContext, query: Query, entries: Iterable[FlowEntry], selection: Selection | None
) -> Iterator[tuple[Position, ListedFlow]]:
    reads_fields = bool(query.searches or selection)  # The text or the field may be in any body or frame.
    load = context.store.load if reads_fields else context.load_with_first_frames
    uses_light_flows = context.masked and not reads_fields and not configured_decoders()

    for batch in in_batches(entries, lambda entry: entry.weight):
        keys = {entry.id: _light_key(entry) for entry in batch if uses_light_flows and entry.weight > _HEAVY}
        light = {flow_id: context.light_flows.get(key) for flow_id, key in keys.items()}
        flows = load([entry.id for entry in batch if not light.get(entry.id)])
        context.catch_up()
        for entry in batch:
            flow = light.get(entry.id) or flows.pop(entry.id, None)
            if flow:  # Otherwise it was deleted meanwhile.
                row = _make_row(context, query, entry, flow, selection)
                if entry.id in light and not light[entry.id]:
                    _remember_if_light(context, query, entry, flow, row)
                yield entry.position, row


def _remember_if_light(context: ReadContext, query: Query, entry: FlowEntry, flow: Flow, row: ListedFlow) -> None:
    """Keep a flow without its bodies, if that makes the same row.

    A body may give away a secret in the URL, so all of it is searched. For a bundle, that is too slow to repeat.
    """
    if flow.frames or flow.originals or not all(side.content.is_text for side in flow.sides.values() if side.body.data):
        return  # A schema may yet change how a binary body is read.
    light = with_bodies(flow, lambda _, body: replace(body, data=b"", arrivals=()))
    if _make_row(context, query, entry, light, None) == row:
        if len(context.light_flows) >= _MOST_LIGHT_FLOWS:
            context.light_flows.clear()
        context.light_flows[_light_key(entry)] = light


def _light_key(entry: FlowEntry) -> Hashable:
    return entry._replace(rank=0), current_hints()


def _make_rows(
    context: ReadContext, query: Query, batches: Iterable[list[_Match]], selection: Selection | None
) -> Iterator[tuple[Position, ListedFlow]]:
    for batch in batches:
        loaded = context.store.load([entry.id for entry, flow in batch if flow is None])
        context.catch_up()
        for entry, scanned in batch:
            flow = scanned or loaded.pop(entry.id, None)
            if flow:  # Otherwise it was deleted meanwhile.
                yield entry.position, _make_row(context, query, entry, flow, selection)


def flags_of(flow: Flow) -> tuple[str, ...]:
    """Return the names of the flags that hold for a flow."""
    return tuple(name for name in _ROW_FLAGS if FLAGS[name].read(flow))


def _make_row(
    context: ReadContext, query: Query, entry: FlowEntry, flow: Flow, selection: Selection | None
) -> ListedFlow:
    mask = context.mask(flow)
    matches, more_matches = find_matches(context, flow, query.searches)
    value = ABSENT
    if selection:
        value = selection.read(flow, mask)
    return ListedFlow(
        id=flow.id,
        capture=flow.capture,
        source=flow.source.value,
        client=mask.optional(flow.client),
        started=flow.started,
        method=mask.text(flow.method),
        url=mask.url(flow.url),
        status=flow.status,
        duration_ms=flow.duration_ms,
        error=mask.optional(flow.failure),
        error_kind=flow.error_kind,
        failed=flow.failed,
        type=mask.media_type(flow.response) if flow.response else "",
        resource_class=resource_class(flow).value,
        request_size=entry.request_size,
        response_size=entry.response_size,
        flags=flags_of(flow),
        rpc=mask.optional(flow.rpc),
        tool=mask.optional(flow.tool),
        operation=mask.optional(flow.operation),
        matches=matches,
        more_matches=more_matches,
        user_notes=tuple(map(mask.text, flow.user_notes)),
        value=None if value is ABSENT else value,
        has_value=value is not ABSENT,
    )
