"""Finding the exchanges that both Charles and the tap saw, without marking the traffic.

The outer proxy holds an exchange for as long as the inner one does, so by one clock two views of it overlap in time.
Among views that overlap, those that agree in the most are paired first, each at most once and in order of time.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from flowtap.charles.clock import TOLERANCE, Clock
from flowtap.charles.sightings import Sighting

_ROUNDING = 0.003
_GAP = 2
"""Seconds that may lie between two views, as Charles's duration can leave out part of the exchange."""


def _was_sent_on(charles: Sighting) -> bool:
    return not charles.local


def _was_altered(charles: Sighting) -> bool:
    return charles.altered and not charles.local


class _Round(NamedTuple):
    shared: Callable[[Sighting], Hashable]
    """What both views must agree in. A view for which it is false sits the round out."""
    slack: float = _ROUNDING
    admits: Callable[[Sighting], bool] = _was_sent_on
    """Which of Charles's views take part."""


def _rounds(may_cross_gap: Callable[[Sighting], bool]) -> list[_Round]:
    def everything(view: Sighting) -> Hashable:
        return view.call, view.headers, view.sent, view.received

    return [
        _Round(everything, admits=lambda _: True),
        _Round(lambda view: view.is_done and everything(view), TOLERANCE),
        # One view is still in flight, or Charles rewrote a header or a body.
        _Round(lambda view: (view.call, view.headers, view.sent)),
        _Round(lambda view: view.is_done and (view.call, view.sent, view.received)),
        _Round(lambda view: view.is_done and (view.call, view.received)),
        _Round(lambda view: (view.call, view.sent)),
        _Round(lambda view: view.is_done and view.call),
        # The views do not overlap.
        _Round(lambda view: view.is_done and (everything(view), view.date), _GAP, may_cross_gap),
        _Round(lambda view: view.is_done and (view.call, view.sent, view.received, view.date), _GAP, may_cross_gap),
        # Charles rewrote the URL.
        _Round(lambda view: view.is_done and (view.method, view.host, view.agent, view.received)),
        _Round(lambda view: view.is_done and (view.method, view.target, view.agent, view.received)),
        # Charles says that it changed something, so less has to agree.
        _Round(lambda view: view.is_done and view.received, admits=_was_altered),
        _Round(lambda view: view.is_done and view.call, _GAP, _was_altered),
        _Round(lambda view: view.is_done and (view.method, view.agent, view.received), _GAP, _was_altered),
        _Round(lambda view: view.is_done and view.method, admits=_was_altered),
    ]


def find_pairs(tap: list[Sighting], charles: list[Sighting], clock: Clock | None = None) -> list[tuple[int, int]]:
    """Return a tap id and a Charles id for each exchange that both saw. `clock` is Charles's, if it is known."""
    error = clock.error if clock else 0
    if clock and clock.offset:
        charles = [replace(view, start=view.start - clock.offset, end=view.end - clock.offset) for view in charles]
        error += _ROUNDING
    times_seen = Counter((view.call, view.date) for view in (*tap, *charles))

    def may_cross_gap(view: Sighting) -> bool:
        # With the clock known, an equal request nearby is more likely the next poll, unless the origin's date agrees.
        is_told_by_date = view.date is not None and times_seen[view.call, view.date] <= 2
        return _was_sent_on(view) and (clock is None or is_told_by_date)

    pairs: list[tuple[int, int]] = []
    tap, charles = (sorted(side, key=lambda view: (view.start, view.id)) for side in (tap, charles))
    for shared, slack, admits in _rounds(may_cross_gap):
        theirs = _grouped(filter(admits, charles), shared)
        for key, ours in _grouped(tap, shared).items():
            pairs += _overlapping(ours, theirs.get(key, []), slack + error)
        taken = {flow_id for pair in pairs for flow_id in pair}
        tap, charles = ([view for view in side if view.id not in taken] for side in (tap, charles))
    return pairs


def _grouped(views: Iterable[Sighting], shared: Callable[[Sighting], Hashable]) -> dict[Hashable, list[Sighting]]:
    groups = defaultdict(list)
    for view in views:
        if key := shared(view):
            groups[key].append(view)
    return groups


def _overlapping(tap: list[Sighting], charles: list[Sighting], slack: float) -> Iterator[tuple[int, int]]:
    ours, theirs = iter(tap), iter(charles)
    one, other = next(ours, None), next(theirs, None)
    while one and other:
        if one.end + slack < other.start:
            one = next(ours, None)
        elif other.end + slack < one.start:
            other = next(theirs, None)
        elif _is_dated_before(one, other):
            one = next(ours, None)
        elif _is_dated_before(other, one):
            other = next(theirs, None)
        else:
            yield one.id, other.id
            one, other = next(ours, None), next(theirs, None)


def _is_dated_before(one: Sighting, other: Sighting) -> bool:
    """Whether the responses' dates show that these are two exchanges, and that `one` is the earlier."""
    if one.date is None or other.date is None or one.altered or other.altered:
        return False
    return one.date + 1 < other.date  # A proxy that writes its own date may do so in the next second.
