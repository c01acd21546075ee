"""How whole endpoints changed from one capture or time window to another."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from flowtap.analysis.compare.split import Split
from flowtap.analysis.evidence.calls import Call, Endpoint, count_outcomes, ids_of
from flowtap.analysis.evidence.quoting import Quoter
from flowtap.analysis.summary import percentile_ms

_MOST_CHANGES_OF_A_KIND = 50
_NOTICEABLE_MS = 50
# How many times as long an endpoint must take to count as slower. Few flows, and the tail, vary more by chance.
_P50_FACTOR = 1.5
_P50_FACTOR_FOR_FEW_FLOWS = 2
_P95_FACTOR = 3
_ENOUGH_FLOWS_FOR_P50 = 10
_ENOUGH_FLOWS_FOR_P95 = 40


class ChangeKind(StrEnum):
    """The most serious comes first."""

    FAILING = "began to fail"
    SLOWER = "slowed down"
    APPEARED = "appeared"
    VANISHED = "vanished"
    RECOVERED = "recovered"
    FASTER = "sped up"


@dataclass(frozen=True, kw_only=True)
class Activity:
    """The totals of some flows."""

    count: int
    errors: int
    mocked: int
    replayed: int
    outcomes: dict[str, int]
    p50_ms: float | None
    p95_ms: float | None

    @classmethod
    def of(cls, calls: list[Call]) -> Self:
        known = sorted(call.duration for call in calls if call.duration >= 0)
        return cls(
            count=len(calls),
            errors=sum(call.failed for call in calls),
            mocked=sum(call.mocked for call in calls),
            replayed=sum(call.replayed for call in calls),
            outcomes=count_outcomes(calls),
            p50_ms=percentile_ms(known, 0.5),
            p95_ms=percentile_ms(known, 0.95),
        )


@dataclass(frozen=True, kw_only=True)
class EndpointChange:
    change: ChangeKind
    endpoint: str
    before: Activity
    after: Activity
    example: int


def endpoint_changes(
    before: dict[Endpoint, list[Call]], after: dict[Endpoint, list[Call]], quoter: Quoter
) -> tuple[list[EndpointChange], dict[ChangeKind, int]]:
    """Return the largest changes of each kind, and how many there are of each."""
    sizes_by_kind: dict[ChangeKind, dict[Endpoint, float]] = {kind: {} for kind in ChangeKind}
    for endpoint in sorted(before | after):
        for kind, size in _changes_with_sizes(before.get(endpoint, []), after.get(endpoint, [])):
            sizes_by_kind[kind][endpoint] = size
    changes = []
    for kind, sizes in sizes_by_kind.items():
        largest_first = sorted(sizes, key=sizes.__getitem__, reverse=True)
        for endpoint in largest_first[:_MOST_CHANGES_OF_A_KIND]:
            changes.append(_make_change(kind, endpoint, before.get(endpoint, []), after.get(endpoint, []), quoter))
    return changes, {kind: len(sizes) for kind, sizes in sizes_by_kind.items() if sizes}


def _make_change(
    kind: ChangeKind, endpoint: Endpoint, before: list[Call], after: list[Call], quoter: Quoter
) -> EndpointChange:
    calls = after or before
    if kind is ChangeKind.SLOWER:
        example = max(calls, key=lambda call: call.duration)
    else:
        example = max(calls, key=lambda call: (call.failed, call.duration))
    return EndpointChange(
        change=kind,
        endpoint=quoter.text(example.id, str(endpoint)),
        before=Activity.of(before),
        after=Activity.of(after),
        example=example.id,
    )


def _changes_with_sizes(before: list[Call], after: list[Call]) -> Iterator[tuple[ChangeKind, float]]:
    """Yield how one endpoint changed. A size only orders the changes of its own kind."""
    old = Activity.of(before)
    new = Activity.of(after)
    if not before:
        yield ChangeKind.APPEARED, new.count + 10 * new.errors
        return
    if not after:
        yield ChangeKind.VANISHED, old.count
        return
    if failure_rate_differs(before, after):
        rise = error_rate(after) - error_rate(before)
        if rise > 0:
            yield ChangeKind.FAILING, rise
        else:
            yield ChangeKind.RECOVERED, -rise
    lost_ms = _slowdown_ms(old, new)
    gained_ms = _slowdown_ms(new, old)
    if lost_ms:
        yield ChangeKind.SLOWER, lost_ms
    elif gained_ms:
        yield ChangeKind.FASTER, gained_ms


def error_rate(calls: list[Call]) -> float:
    return sum(call.failed for call in calls) / max(1, len(calls))


def failure_rate_differs(some: list[Call], others: list[Call]) -> bool:
    """Whether one group fails more often. If both have failures, the gap must be large, or too much for luck."""
    split = Split(ids_of(some), ids_of(others))
    failed = {call.id for call in some + others if call.failed}
    gap = abs(split.separation(failed))
    if gap == 0:
        return False
    one_never_fails = 0 in split.counts(failed)
    if one_never_fails or gap >= 0.5:
        return True
    return gap >= 0.02 and split.chance(failed) < 0.002


def _slowdown_ms(old: Activity, new: Activity) -> float:
    """Return how much longer the new flows take, or 0 if ordinary variation could explain it."""
    fewest_flows = min(old.count, new.count)
    if fewest_flows < _ENOUGH_FLOWS_FOR_P50:
        return _increase_ms(old.p50_ms, new.p50_ms, _P50_FACTOR_FOR_FEW_FLOWS)
    increase = _increase_ms(old.p50_ms, new.p50_ms, _P50_FACTOR)
    if not increase and fewest_flows >= _ENOUGH_FLOWS_FOR_P95:
        return _increase_ms(old.p95_ms, new.p95_ms, _P95_FACTOR)
    return increase


def _increase_ms(old_ms: float | None, new_ms: float | None, least_factor: float) -> float:
    if old_ms is None or new_ms is None or new_ms < max(old_ms * least_factor, old_ms + _NOTICEABLE_MS):
        return 0
    return new_ms - old_ms
