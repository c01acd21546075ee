"""Totals and groups over everything that matches a filter."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import batched

from flowtap.analysis.lens import Coverage, Lens
from flowtap_store.buckets import Bucket, read_buckets
from flowtap_store.errors import choose
from flowtap_store.queries import Entry, Order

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


@dataclass
class _Tally:
    count: int = 0
    errors: int = 0
    pending: int = 0
    request_size: int = 0
    response_size: int = 0
    durations: list[int] = field(default_factory=list)
    example: tuple[bool, int, int] = (False, -1, 0)

    def add(self, entry: Entry) -> None:
        self.count += 1
        self.request_size += entry.request_size
        self.response_size += entry.response_size
        self.durations.append(entry.duration)
        if entry.duration >= self.example[1]:
            self.example = (False, entry.duration, entry.id)

    def merge(self, other: "_Tally", bucket: Bucket) -> None:
        self.count += other.count
        self.errors += other.count * bucket.failed
        self.pending += other.count * bucket.pending
        self.request_size += other.request_size
        self.response_size += other.response_size
        self.durations += other.durations
        self.example = max(self.example, (bucket.failed, *other.example[1:]))

    def group(self, key: tuple[str, ...]) -> Group:
        known = sorted(duration for duration in self.durations if duration >= 0)
        p50, p95, most = (percentile(known, share) / 1000 if known else None for share in (0.5, 0.95, 1))
        return Group(
            key=key,
            count=self.count,
            errors=self.errors,
            pending=self.pending,
            size=self.request_size + self.response_size,
            response_size=self.response_size,
            p50_ms=p50,
            p95_ms=p95,
            max_ms=most,
            example=self.example[2] or None,
        )


SORTS: dict[str, Callable[[Group], tuple[float, ...]]] = {
    "count": lambda group: (group.count, group.errors),
    "errors": lambda group: (group.errors, group.count),
    "duration": lambda group: (group.p95_ms or -1, group.max_ms or -1),
    "size": lambda group: (group.size, group.count),
}


def percentile(ordered: list[int], share: float) -> int:
    """By nearest rank, so it is always a value that occurred."""
    return ordered[math.ceil(len(ordered) * share) - 1]


def summarize(lens: Lens, filter: str, by: str, sort: str, limit: int | None) -> Summary:
    names = tuple(dict.fromkeys(choose("grouping", name, GROUPINGS) for name in (by or "endpoint").split(",")))
    sort = choose("sort", sort, SORTS)
    entries = lens.entries(lens.store.query(filter, Order.NEWEST))
    total, statuses = _Tally(), Counter[int]()
    tallies: dict[tuple[str, ...], _Tally] = defaultdict(_Tally)
    for bucket, path, tally in _tally_buckets(lens, entries, by_path="path" in names):
        tallies[tuple(GROUPINGS[name](bucket, path) for name in names)].merge(tally, bucket)
        total.merge(tally, bucket)
        if bucket.status:
            statuses[bucket.status] += tally.count
    groups = sorted((tallies[key].group(key) for key in sorted(tallies)), key=SORTS[sort], reverse=True)
    return Summary(
        by=names,
        sort=sort,
        total=total.group(()),
        statuses=dict(sorted(statuses.items())),
        groups=_masked(lens, groups[:limit]) if lens.masked and _SHOW_CAPTURED_TEXT & {*names} else groups[:limit],
        group_count=len(groups),
        coverage=entries.coverage,
    )


def _tally_buckets(lens: Lens, entries: Iterable[Entry], *, by_path: bool) -> list[tuple[Bucket, str, _Tally]]:
    def current_buckets() -> dict[int, Bucket]:
        with lens.store.database.read() as connection:
            return read_buckets(connection)

    # A tap may empty a bucket or start one meanwhile, so they are read again when one is missing.
    buckets = current_buckets()
    tallies: dict[tuple[int, str], _Tally] = defaultdict(_Tally)
    for entry in entries:
        if entry.bucket_id not in buckets:
            buckets |= current_buckets()
        tallies[entry.bucket_id, entry.path if by_path else ""].add(entry)
    return [(buckets[bucket], path, tally) for (bucket, path), tally in tallies.items() if bucket in buckets]


def _masked(lens: Lens, groups: list[Group]) -> list[Group]:
    """A path may hold a secret that only the rest of its flow gives away, so each group's example is asked."""
    masked = []
    lens.catch_up()
    for chunk in batched(groups, 10):
        examples = lens.glance([group.example for group in chunk if group.example])
        for group in chunk:
            mask = lens.mask(examples.pop(group.example or 0, None))
            masked.append(replace(group, key=tuple(mask.text(part) for part in group.key)))
    return masked
