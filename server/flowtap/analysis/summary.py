"""Totals and groups over everything that matches a filter."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import batched, chain

from flowtap.analysis.read_context import Coverage, MatchingEntries, ReadContext
from flowtap_store.db.queries import BucketTotals, Query
from flowtap_store.errors import choose
from flowtap_store.filter.filter import Filter
from flowtap_store.model.protocol import BATCH_SEPARATOR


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


GROUPINGS: dict[str, Callable[[BucketTotals], str]] = {
    "endpoint": lambda tally: f"{tally.bucket.method} {tally.bucket.host}{tally.bucket.endpoint}",
    "host": lambda tally: tally.bucket.host,
    "path": lambda tally: tally.path,
    "method": lambda tally: tally.bucket.method,
    "status": _status_key,
    "class": lambda tally: tally.bucket.resource_class,
    "type": lambda tally: tally.bucket.media_type,
    "client": lambda tally: tally.bucket.client,
    "capture": lambda tally: str(tally.bucket.capture_id),
    "tool": _tool_key,
    "operation": lambda tally: tally.bucket.operations.strip(BATCH_SEPARATOR),
}
_MAY_HOLD_SECRETS = frozenset({"endpoint", "host", "path", "tool", "operation"})
_SORTED_BY_PATH = frozenset({"endpoint", "path"})
_EXAMPLES_PER_LOAD = 10


@dataclass(frozen=True, kw_only=True)
class Group:
    key: tuple[str, ...]
    """One value for each grouping; empty where a flow has none."""
    count: int
    errors: int
    pending: int
    mocked: int
    replayed: int
    size: int
    """Bytes of bodies and messages, both ways."""
    response_size: int
    p50_ms: float | None
    p95_ms: float | None
    max_ms: float | None
    example: int | None
    """The id of its slowest failed flow or, if none failed, of its slowest."""


@dataclass(frozen=True, kw_only=True)
class Summary:
    by: tuple[str, ...]
    sort: str
    total: Group
    statuses: dict[int, int]
    groups: list[Group]
    group_count: int
    """Including those beyond the limit."""
    coverage: Coverage | None
    unsearched: list[int]
    """Flows that might match in a part that was cut, not recorded or not decompressed."""


SORTS: dict[str, Callable[[Group], tuple[float, ...]]] = {
    "count": lambda group: (group.count, group.errors),
    "errors": lambda group: (group.errors, group.count),
    "duration": lambda group: (group.p95_ms or -1, group.max_ms or -1),
    "size": lambda group: (group.size, group.count),
}


def percentile_ms(ordered_micros: list[int], share: float) -> float | None:
    """Return a percentile of sorted durations, or None if there are none. It is always a value that occurred."""
    if not ordered_micros:
        return None
    return ordered_micros[math.ceil(len(ordered_micros) * share) - 1] / 1000


def summarize(context: ReadContext, filter: str | Filter, by: str, sort: str, limit: int | None) -> Summary:
    """Count the matches, in total and in groups. `by` names one or more of `GROUPINGS`, with commas between them."""
    asked = [choose("grouping", name, GROUPINGS) for name in (by or "endpoint").split(",")]
    groupings = tuple(dict.fromkeys(asked))
    sort = choose("sort", sort, SORTS)
    query = context.query(filter)
    entries = context.entries(query)
    tallies = _add_up(query, entries, groupings)
    grouped = tallies
    if "capture" in groupings and query.leaves_out_copies:  # Each capture stays whole.
        whole = query.with_copies()
        grouped = _add_up(whole, context.entries(whole), groupings)

    statuses = Counter[int]()
    for tally in tallies:
        if tally.bucket.status:
            statuses[tally.bucket.status] += len(tally.durations)
    by_key: dict[tuple[str, ...], list[BucketTotals]] = defaultdict(list)
    for tally in grouped:
        key = tuple(GROUPINGS[name](tally) for name in groupings)
        by_key[key].append(tally)
    groups = [_make_group(key, by_key[key]) for key in sorted(by_key)]
    if context.hides_secrets_from_filters and not _SORTED_BY_PATH.isdisjoint(groupings):
        groups.sort(key=lambda group: group.example or 0)  # The order of raw keys would spell out a secret in them.
    groups.sort(key=SORTS[sort], reverse=True)
    shown = groups[:limit]
    if context.masked and _MAY_HOLD_SECRETS.intersection(groupings):
        shown = sorted(_mask_keys(context, shown), key=lambda group: group.key)
        shown.sort(key=SORTS[sort], reverse=True)
    return Summary(
        by=groupings,
        sort=sort,
        total=_make_group((), tallies),
        statuses=dict(sorted(statuses.items())),
        groups=shown,
        group_count=len(groups),
        coverage=entries.coverage,
        unsearched=entries.unsearched,
    )


def _add_up(query: Query, entries: MatchingEntries, groupings: tuple[str, ...]) -> list[BucketTotals]:
    scanned_ids = None
    if entries.scan:
        scanned_ids = [entry.id for entry in entries]
    return list(query.tallies(by_path="path" in groupings, among=scanned_ids))


def _make_group(key: tuple[str, ...], tallies: list[BucketTotals]) -> Group:
    durations = chain.from_iterable(tally.durations for tally in tallies)
    known = sorted(duration for duration in durations if duration >= 0)
    example = None
    if tallies:
        worst = max(tallies, key=lambda tally: (tally.bucket.failed, tally.slowest))
        _duration, example = worst.slowest
    return Group(
        key=key,
        count=sum(len(tally.durations) for tally in tallies),
        errors=sum(len(tally.durations) for tally in tallies if tally.bucket.failed),
        pending=sum(len(tally.durations) for tally in tallies if tally.bucket.pending),
        mocked=sum(len(tally.durations) for tally in tallies if tally.bucket.mocked),
        replayed=sum(len(tally.durations) for tally in tallies if tally.bucket.replayed),
        size=sum(tally.request_size + tally.response_size for tally in tallies),
        response_size=sum(tally.response_size for tally in tallies),
        p50_ms=percentile_ms(known, 0.5),
        p95_ms=percentile_ms(known, 0.95),
        max_ms=percentile_ms(known, 1),
        example=example,
    )


def _mask_keys(context: ReadContext, groups: list[Group]) -> list[Group]:
    """Mask each key as the group's example flow would. Only the rest of a flow may show that its path has a secret."""
    masked = []
    context.catch_up()
    for batch in batched(groups, _EXAMPLES_PER_LOAD):
        examples = context.load_with_first_frames([group.example for group in batch if group.example])
        for group in batch:
            mask = context.mask(examples.pop(group.example or 0, None))
            masked.append(replace(group, key=tuple(mask.text(part) for part in group.key)))
    return masked
