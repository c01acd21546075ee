"""Totals and groups over everything that matches a filter."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import batched

from flowtap.analysis.read_context import Coverage, ReadContext
from flowtap_store.db.buckets import Bucket
from flowtap_store.db.queries import Tally
from flowtap_store.errors import choose
from flowtap_store.filter.filter import Filter

GROUPINGS: dict[str, Callable[[Bucket, str], str]] = {
    "endpoint": lambda bucket, _: f"{bucket.method} {bucket.host}{bucket.endpoint}",
    "host": lambda bucket, _: bucket.host,
    "path": lambda _, path: path,
    "method": lambda bucket, _: bucket.method,
    "status": lambda bucket, _: str(bucket.status or ("pending" if bucket.pending else "")),
    "class": lambda bucket, _: bucket.resource_class,
    "type": lambda bucket, _: bucket.media_type,
    "client": lambda bucket, _: bucket.client,
    "capture": lambda bucket, _: str(bucket.capture_id),
    "tool": lambda bucket, _: bucket.tool or (bucket.rpc and f"({bucket.rpc})"),
}
_SHOW_CAPTURED_TEXT = frozenset({"endpoint", "host", "path", "tool"})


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


def percentile(ordered: list[int], share: float) -> int:
    """By nearest rank, so it is always a value that occurred."""
    return ordered[math.ceil(len(ordered) * share) - 1]


def summarize(context: ReadContext, filter: str | Filter, by: str, sort: str, limit: int | None) -> Summary:
    names = tuple(dict.fromkeys(choose("grouping", name, GROUPINGS) for name in (by or "endpoint").split(",")))
    sort = choose("sort", sort, SORTS)
    query = context.store.query(filter)
    entries = context.entries(query)
    tallies = list(
        query.tallies(by_path="path" in names, among=[entry.id for entry in entries] if entries.scan else None)
    )
    statuses = Counter[int]()
    grouped: dict[tuple[str, ...], list[Tally]] = defaultdict(list)
    for tally in tallies:
        grouped[tuple(GROUPINGS[name](tally.bucket, tally.path) for name in names)].append(tally)
        statuses[tally.bucket.status] += len(tally.durations)
    del statuses[0]
    groups = sorted((_group(key, grouped[key]) for key in sorted(grouped)), key=SORTS[sort], reverse=True)
    return Summary(
        by=names,
        sort=sort,
        total=_group((), tallies),
        statuses=dict(sorted(statuses.items())),
        groups=_masked(context, groups[:limit])
        if context.masked and _SHOW_CAPTURED_TEXT & {*names}
        else groups[:limit],
        group_count=len(groups),
        coverage=entries.coverage,
        unsearched=entries.scan.unsearched if entries.scan else [],
    )


def _group(key: tuple[str, ...], tallies: list[Tally]) -> Group:
    known = sorted(duration for tally in tallies for duration in tally.durations if duration >= 0)
    p50, p95, most = (percentile(known, share) / 1000 if known else None for share in (0.5, 0.95, 1))
    example = max(tallies, key=lambda tally: (tally.bucket.failed, tally.slowest), default=None)
    return Group(
        key=key,
        count=sum(len(tally.durations) for tally in tallies),
        errors=sum(len(tally.durations) for tally in tallies if tally.bucket.failed),
        pending=sum(len(tally.durations) for tally in tallies if tally.bucket.pending),
        mocked=sum(len(tally.durations) for tally in tallies if tally.bucket.mocked),
        replayed=sum(len(tally.durations) for tally in tallies if tally.bucket.replayed),
        size=sum(tally.request_size + tally.response_size for tally in tallies),
        response_size=sum(tally.response_size for tally in tallies),
        p50_ms=p50,
        p95_ms=p95,
        max_ms=most,
        example=example.slowest[1] if example else None,
    )


def _masked(context: ReadContext, groups: list[Group]) -> list[Group]:
    """A path may hold a secret that only the rest of its flow gives away, so each group's example is asked."""
    masked = []
    context.catch_up()
    for chunk in batched(groups, 10):
        examples = context.glance([group.example for group in chunk if group.example])
        for group in chunk:
            mask = context.mask(examples.pop(group.example or 0, None))
            masked.append(replace(group, key=tuple(mask.text(part) for part in group.key)))
    return masked
