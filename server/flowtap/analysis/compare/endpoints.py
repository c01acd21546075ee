"""How whole endpoints changed from one capture or time window to another."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from flowtap.analysis.compare.clues import Split
from flowtap.analysis.evidence.groups import Call, Endpoint, outcomes
from flowtap.analysis.evidence.quoting import Quoter
from flowtap.analysis.summary import percentile

_NOTICEABLE_MS = 50
_SLOWER = 1.5
_ENOUGH_FOR_P95 = 40
_MOST_OF_A_KIND = 50


class Change(StrEnum):
    FAILING = "began to fail"
    SLOWER = "slowed down"
    APPEARED = "appeared"
    VANISHED = "vanished"
    RECOVERED = "recovered"
    FASTER = "sped up"


@dataclass(frozen=True, kw_only=True)
class Activity:
    count: int
    errors: int
    mocked: int
    replayed: int
    outcomes: dict[str, int]
    p50_ms: float | None
    p95_ms: float | None

    @classmethod
    def of(cls, calls: list[Call]) -> "Activity":
        known = sorted(call.duration for call in calls if call.duration >= 0)
        p50, p95 = (percentile(known, share) / 1000 if known else None for share in (0.5, 0.95))
        return cls(
            count=len(calls),
            errors=sum(call.failed for call in calls),
            mocked=sum(call.mocked for call in calls),
            replayed=sum(call.replayed for call in calls),
            outcomes=outcomes(calls),
            p50_ms=p50,
            p95_ms=p95,
        )

    @property
    def error_rate(self) -> float:
        return self.errors / (self.count or 1)


@dataclass(frozen=True, kw_only=True)
class EndpointChange:
    change: Change
    endpoint: str
    before: Activity
    after: Activity
    example: int


def endpoint_changes(
    before: dict[Endpoint, list[Call]], after: dict[Endpoint, list[Call]], quoter: Quoter
) -> tuple[list[EndpointChange], dict[Change, int]]:
    """Return the largest changes of each kind, the gravest kind first, and how many there are of each."""
    found: dict[Change, list[tuple[float, Endpoint]]] = {change: [] for change in Change}
    for endpoint in before | after:
        for change, size in _changes(before.get(endpoint, []), after.get(endpoint, [])):
            found[change].append((-size, endpoint))
    changes = []
    for change, sized in found.items():
        for _, endpoint in sorted(sized)[:_MOST_OF_A_KIND]:
            old, new = before.get(endpoint, []), after.get(endpoint, [])
            example = max(new or old, key=lambda call: (call.failed and change != Change.SLOWER, call.duration)).id
            name = quoter.text(example, str(endpoint))
            activities = {"before": Activity.of(old), "after": Activity.of(new)}
            changes.append(EndpointChange(change=change, endpoint=name, example=example, **activities))
    return changes, {change: len(sized) for change, sized in found.items() if sized}


def _changes(before: list[Call], after: list[Call]) -> Iterator[tuple[Change, float]]:
    old, new = Activity.of(before), Activity.of(after)
    if not before or not after:
        yield (Change.APPEARED if after else Change.VANISHED), old.count + new.count + 10 * new.errors
        return
    if failure_rate_differs(before, after):
        rise = new.error_rate - old.error_rate
        yield (Change.FAILING if rise > 0 else Change.RECOVERED), abs(rise)
    if delay := _delay(old, new):
        yield Change.SLOWER, delay
    elif gain := _delay(new, old):
        yield Change.FASTER, gain


def failure_rate_differs(some: list[Call], others: list[Call]) -> bool:
    """A first failure always counts. An endpoint that was flaky already must change by more than luck."""
    split = Split({call.id for call in some}, {call.id for call in others})
    failed = {call.id for call in (*some, *others) if call.failed}
    gap = abs(split.separation(failed))
    return gap > 0 and (0 in split.counts(failed) or gap >= 0.5 or (gap >= 0.02 and split.chance(failed) < 0.002))


def _delay(old: Activity, new: Activity) -> float:
    """The milliseconds lost, if they are too many for jitter. A tail needs many flows, and a wider margin."""
    fewest = min(old.count, new.count)
    measures = [(old.p50_ms, new.p50_ms, _SLOWER if fewest >= 10 else 2 * _SLOWER - 1)]
    if fewest >= _ENOUGH_FOR_P95:
        measures.append((old.p95_ms, new.p95_ms, 2 * _SLOWER))
    for was, now, factor in measures:
        if was is not None and now is not None and now >= max(was * factor, was + _NOTICEABLE_MS):
            return now - was
    return 0
