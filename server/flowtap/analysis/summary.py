"""Totals and groups over everything that matches a filter."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched

from flowtap.analysis.groups import MAX_GROUPS, Column, Group, Grouper, percentile_ms
from flowtap.analysis.path_hints import path_hint, with_path_hint
from flowtap.analysis.read_context import Coverage, ReadContext
from flowtap.analysis.selection import FieldReader, Selection, split_fields
from flowtap_store.db.buckets import Bucket
from flowtap_store.db.queries import BucketTotals, FlowEntry, Order, Query
from flowtap_store.errors import UsageError, choose, unknown
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import Filter
from flowtap_store.model.flow import Flow
from flowtap_store.model.protocol import BATCH_SEPARATOR
from flowtap_store.units import format_time, parse_duration, to_seconds

__all__ = ["GROUPINGS", "Group", "Summary", "TimeSteps", "percentile_ms", "summarize"]


def _status_key(tally: BucketTotals) -> str:
    if tally.bucket.status:
        return str(tally.bucket.status)
    if tally.bucket.pending:
        return "pending"
    return ""


def _tool_key(tally: BucketTotals) -> str:
    if tally.bucket.tool:
        return tally.bucket.tool
    if tally.bucket.rpc:
        return f"({tally.bucket.rpc})"
    return ""


def _page_key(tally: BucketTotals, *, with_capture: bool = False) -> str:
    if tally.page and with_capture:
        return f"{tally.page} of capture {tally.bucket.capture_id}"
    return str(tally.page or "")


def _time_key(step: int, tally: BucketTotals) -> str:
    return format_time(to_seconds(tally.first_started - tally.first_started % step))


GROUPINGS: dict[str, Column] = {
    "endpoint": lambda tally: f"{tally.bucket.method} {tally.bucket.host}{tally.bucket.endpoint}",
    "host": lambda tally: tally.bucket.host,
    "path": lambda tally: tally.path,
    "url": lambda tally: tally.url,
    "method": lambda tally: tally.bucket.method,
    "status": _status_key,
    "class": lambda tally: tally.bucket.resource_class,
    "type": lambda tally: tally.bucket.media_type,
    "version": lambda tally: tally.bucket.version,
    "client": lambda tally: tally.bucket.client,
    "capture": lambda tally: str(tally.bucket.capture_id),
    "tool": _tool_key,
    "operation": lambda tally: tally.bucket.operations.strip(BATCH_SEPARATOR),
    "page": _page_key,
}
"""The groupings that need no flow to be loaded. So is `time:10s`. Any other is a field."""
_MAY_HOLD_SECRETS = frozenset({"endpoint", "host", "path", "url", "tool", "operation", "method", "client", "type"})
_SORTED_BY_PATH = frozenset({"endpoint", "path", "url"})
_MEASURED_PARTS = {"llm.usage": ["llm.usage.input", "llm.usage.output", "llm.usage.cached"]}
_EXAMPLES_PER_LOAD = 10


@dataclass(frozen=True, kw_only=True)
class TimeSteps:
    """What a grouping by time shows over all its steps, also those beyond the limit."""

    position: int
    """Which part of each key is the time."""
    seconds: float
    busiest: Group | None
    first_error: int | None
    """The id of the first flow that failed."""
    errors_began: str | None
    errors_ended: str | None
    """When the last flow that failed started."""


@dataclass(frozen=True, kw_only=True)
class Summary:
    by: tuple[str, ...]
    sort: str
    total: Group
    statuses: dict[int, int]
    groups: list[Group]
    """With a time step, and unless `sort` says otherwise, they are in time order. A step without flows has none."""
    group_count: int
    """Including those beyond the limit."""
    ungrouped: int
    """Flows that are in the total, but whose values came after `MAX_GROUPS` others."""
    has_overlap: bool
    """Whether some flow has several values, and is in the group of each."""
    steps: TimeSteps | None
    notes: list[str]
    """What is misleading about a field, or which paths the flows have in place of one that they all lack."""
    coverage: Coverage | None
    unsearched: list[int]
    """Flows that might match, or have a field, in a part that was cut, not recorded or not decompressed."""


def _first_sum(group: Group) -> float:
    total = next(iter(group.measures.values())).sum
    if total is None:
        return -math.inf
    return total


SORTS: dict[str, Callable[[Group], tuple[float, ...]]] = {
    "count": lambda group: (group.items, group.errors),
    "errors": lambda group: (group.errors, group.count),
    "duration": lambda group: (group.p95_ms or -1, group.max_ms or -1),
    "size": lambda group: (group.size, group.count),
    "sum": lambda group: (_first_sum(group), group.count),
}


def summarize(
    context: ReadContext, filter: str | Filter, by: str, sort: str, limit: int | None, measure: str | None = None
) -> Summary:
    """Count the matches, in total and in groups, and add up the fields that `measure` lists.

    `by` lists `GROUPINGS`, a time step and fields, with commas between them.
    """
    sort = choose("sort", sort, SORTS)
    query = context.query(filter)
    plan = _Plan(context, query, by, measure)
    if sort == "sum" and not plan.measured:
        raise UsageError("There is no sum to sort by. Give a field as measure.")
    if "capture" in plan.by and query.leaves_out_copies:  # Each capture stays whole.
        counted = _Count(context.with_time_divided_by(2), query, plan)
        grouped = _Count(context, query.with_copies(), plan)
    else:
        counted = grouped = _Count(context, query, plan)

    total = counted.grouper.total.result(())
    groups = [totals.result(key) for key, totals in sorted(grouped.grouper.groups.items())]
    if context.hides_secrets_from_filters and not _SORTED_BY_PATH.isdisjoint(plan.by):
        groups.sort(key=lambda group: group.example or 0)  # The order of raw keys would spell out a secret in them.
    shown = _in_order(groups, sort, plan)[:limit]
    if context.masked and _MAY_HOLD_SECRETS.intersection(plan.by):
        shown = _in_order(sorted(_mask_keys(context, shown, plan.by), key=lambda group: group.key), sort, plan)
    return Summary(
        by=plan.by,
        sort=sort,
        total=total,
        statuses=dict(sorted(counted.grouper.statuses.items())),
        groups=shown,
        group_count=len(groups),
        ungrouped=grouped.grouper.ungrouped,
        has_overlap=grouped.grouper.has_overlap,
        steps=_time_steps(context, query, plan, groups, counted.grouper.error_times),
        notes=plan.reader.caveats + _notes_on_unknown_fields(context, query, plan, total, groups),
        coverage=counted.coverage or grouped.coverage,
        unsearched=counted.unsearched,
    )


class _Plan:
    """The checked groupings and measures of one summary."""

    def __init__(self, context: ReadContext, query: Query, by: str, measure: str | None) -> None:
        self.columns: dict[str, Column] = {}
        self.step: int | None = None
        """In microseconds."""
        self.time_position = 0
        self.fields: list[str] = []
        names: list[str] = []
        for text in split_fields(by) or ["endpoint"]:
            name = text.lower()
            if name in GROUPINGS:
                self.columns[name] = GROUPINGS[name]
            elif name.partition(":")[0] == "time":
                self._set_step(name)
                self.time_position = len(names)
            else:
                name = text
                with with_path_hint(context, query, text):
                    _check_grouping_field(text)
                self.fields.append(text)
            if name not in names:
                names.append(name)
        self.by = tuple(names)
        if "page" in names and "capture" not in names:  # Each capture numbers its own pages.
            captures = {bucket.capture_id for bucket in query.buckets().values()}
            self.columns["page"] = partial(_page_key, with_capture=len(captures) > 1)
        self.measured = [part for text in split_fields(measure or "") for part in _MEASURED_PARTS.get(text, [text])]
        for text in self.measured:
            with with_path_hint(context, query, text):
                _check_measured_field(text)
        self.reader = FieldReader(self.fields, self.measured)

    def _set_step(self, name: str) -> None:
        length = name.partition(":")[2]
        if self.step or not length:
            raise UsageError("Group by one time step, with its length: time:1s, time:10s or time:5m.")
        self.step = round(parse_duration(length, default_unit="s") * 1000) * 1000
        if not 0 < self.step < 2**62:
            raise UsageError("That time step is too short or too long. Write it like time:100ms or time:1d.")
        self.columns[name] = partial(_time_key, self.step)

    @property
    def has_fine_groups(self) -> bool:
        """Whether each flow may be a group of its own."""
        return bool(self.step or self.fields or "url" in self.by)


def _check_grouping_field(text: str) -> None:
    try:
        Selection(text)
    except UsageError:
        if not text.replace("-", "_").isidentifier():
            raise
        rejection = unknown("grouping", text, [*GROUPINGS, "time:10s"])
        raise UsageError(f"{rejection} Or give a field path, such as response.headers.server.") from None


def _check_measured_field(text: str) -> None:
    if text.lower() in ("size", "bytes", "count"):
        raise UsageError(
            "Counts and bytes are in every summary. To add up one kind of size, measure request_size, response_size "
            "or decoded_size."
        )
    Selection(text)


class _Count:
    """One pass over the matches, within the time limit."""

    def __init__(self, context: ReadContext, query: Query, plan: _Plan) -> None:
        max_groups = MAX_GROUPS if plan.has_fine_groups else math.inf
        self.grouper = Grouper(plan.by, plan.columns, plan.measured, max_groups)
        self.coverage: Coverage | None = None
        self.unsearched: list[int] = []
        self._context = context
        self._query = query
        if plan.fields or plan.measured:
            self._add_flows(plan.reader)
            return
        among = None
        if query.needs_scan or plan.has_fine_groups:
            among = self._matching_ids()
        by = plan.by
        for tally in query.tallies(
            by_path="path" in by, by_url="url" in by, by_page="page" in by, step=plan.step, among=among
        ):
            self.grouper.add_tally(tally)

    def _matching_ids(self) -> Iterator[int]:
        context = self._context.starting_now()
        entries = context.entries(self._query)
        for passed, entry in enumerate(entries):
            if passed and not entries.scan and context.seconds_left == 0:  # A scan watches the time itself.
                self.coverage = Coverage(passed, self._query.count())
                return
            yield entry.id
        self.coverage = entries.coverage
        self.unsearched = entries.unsearched

    def _add_flows(self, reader: FieldReader) -> None:
        buckets = self._query.buckets()
        scan = self._query.scan(seconds=self._context.seconds_left)
        self._context.catch_up()
        for entry, flow in scan:
            bucket = buckets.get(entry.bucket_id) or Bucket.of(flow, flow.capture)  # It may have been saved since.
            self.grouper.add_flow(_tally_of(entry, flow, bucket), flow, self._context.mask(flow), reader)
        self.unsearched = [*reader.unsearched, *scan.unsearched]
        if scan.timed_out:
            self.coverage = Coverage(scan.examined, self._query.count())


def _tally_of(entry: FlowEntry, flow: Flow, bucket: Bucket) -> BucketTotals:
    started = attributes.STARTED.read(flow)
    return BucketTotals(
        bucket=bucket,
        request_size=entry.request_size,
        response_size=entry.response_size,
        durations=[entry.duration],
        slowest=(entry.duration, entry.id),
        first_started=started,
        last_started=started,
        path=flow.request.path,
        url=flow.url,
        page=attributes.PAGE.read(flow),
    )


def _in_order(groups: list[Group], sort: str, plan: _Plan) -> list[Group]:
    ordered = sorted(groups, key=SORTS[sort], reverse=True)
    if plan.step and sort == "count":
        ordered.sort(key=lambda group: group.key[plan.time_position])
    elif plan.measured:
        ordered.sort(key=lambda group: not group.has_numbers)
    return ordered


def _time_steps(
    context: ReadContext, query: Query, plan: _Plan, groups: list[Group], error_times: list[int]
) -> TimeSteps | None:
    if not plan.step:
        return None
    first_error = began = ended = busiest = None
    if error_times:
        at_first = attributes.FAILED.is_true() & attributes.STARTED.one_of(error_times[0])
        entries = context.entries(context.query(query.filter & at_first, Order.OLDEST))
        first_error = next((entry.id for entry in entries), None)
        began, ended = (format_time(to_seconds(micros)) for micros in error_times)
    if len(plan.by) == 1:
        busiest = max(groups, key=lambda group: group.count, default=None)
    return TimeSteps(
        position=plan.time_position,
        seconds=to_seconds(plan.step),
        busiest=busiest,
        first_error=first_error,
        errors_began=began,
        errors_ended=ended,
    )


def _notes_on_unknown_fields(
    context: ReadContext, query: Query, plan: _Plan, total: Group, groups: list[Group]
) -> list[str]:
    if not total.count:
        return []
    lacking = [text for text in plan.fields if not any(group.key[plan.by.index(text)] for group in groups)]
    lacking += [text for text, measure in total.measures.items() if not measure.count]
    hints = [plan.reader.selections[text].type_error or path_hint(context, query, text) for text in lacking[:2]]
    # The flows that an expression does not fit are counted as missing, although they may have the field.
    hints += [plan.reader.selections[text].type_error or "" for text in plan.measured]
    return [hint for hint in dict.fromkeys(hints) if hint]


def _mask_keys(context: ReadContext, groups: list[Group], by: Sequence[str]) -> list[Group]:
    """Mask each key as the group's example flow would. Only the rest of a flow may show that its path has a secret."""
    masked = []
    context.catch_up()
    for batch in batched(groups, _EXAMPLES_PER_LOAD):
        examples = context.load_with_first_frames([group.example for group in batch if group.example])
        for group in batch:
            mask = context.mask(examples.get(group.example or 0))
            parts = dict(zip(by, group.key, strict=True))
            parts |= {name: mask.text(parts[name]) for name in _MAY_HOLD_SECRETS.intersection(by) - {"url"}}
            if "url" in parts:
                parts["url"] = mask.url(parts["url"])
            masked.append(replace(group, key=tuple(parts.values())))
    return masked
