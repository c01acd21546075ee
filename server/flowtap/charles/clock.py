"""How far Charles's clock is from the tap's. Charles does not tell its time, so the traffic must show it.

Two views that agree in everything suggest an offset: the one that puts the inner view within the outer one. But they
may also be two equal requests, of which each proxy saw one. So an offset is adopted only if it explains more views
than the present one, and if something rules out that chance. `_is_convincing` lists what does.

All values are in seconds. An offset is Charles's time minus the tap's.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from flowtap.charles.sightings import Sighting

TOLERANCE = 0.05
"""For rounding, drift, and the moments that a proxy takes to note a time."""

_SMALL_OFFSET = 5
"""Clocks are often this far apart, while an equal request seldom changes proxies so fast."""
_DATE_PRECISION = 2
_EXPORT_LAG = 5
"""How long after its start an entry may still be missing from an export."""
_EXCHANGES_TO_SET, _EXCHANGES_TO_CHANGE = 2, 4
_MOST_CANDIDATES = 8


@dataclass(frozen=True)
class Clock:
    offset: float = 0
    error: float = 0
    """How far the true offset may be from that."""


@dataclass(frozen=True, kw_only=True)
class Arrival:
    """The last sync that brought new entries. They began after the sync before it, whatever their times say."""

    first_start: float
    last_start: float
    """Of those entries, by Charles's clock."""
    previous_sync: float
    """By our clock. 0 if there was none."""
    synced: float

    def allows(self, offset: float) -> bool:
        began_in_time = self.last_start - offset <= self.synced + TOLERANCE
        return began_in_time and self.first_start - offset >= self.previous_sync - _EXPORT_LAG

    def came_before(self, tap: Sighting) -> bool:
        """Whether Charles's view of this exchange is yet to be synced. A start in the future tells nothing."""
        return self.synced + TOLERANCE < tap.start <= time.time()


class _Range(NamedTuple):
    """The offsets at which two views fit."""

    least: float
    most: float

    @property
    def middle(self) -> float:
        return (self.least + self.most) / 2

    @property
    def width(self) -> float:
        return self.most - self.least


def _nesting(tap: Sighting, charles: Sighting) -> _Range:
    return _Range(*sorted((charles.start - tap.start, charles.end - tap.end)))


def _overlapping(tap: Sighting, charles: Sighting) -> _Range:
    return _Range(charles.start - tap.end, charles.end - tap.start)


@dataclass
class _Group:
    """Views that agree in everything but their times, each side in order of time."""

    tap: list[Sighting] = field(default_factory=list)
    charles: list[Sighting] = field(default_factory=list)

    @property
    def is_dated(self) -> bool:
        """The origin answered them all in one second, by its own clock."""
        views = (self.tap[0], self.charles[0])
        return any(view.has_fresh_date for view in views) and not self.tap[0].mocked

    @property
    def is_unique(self) -> bool:
        """Each proxy saw this request once, so it is no poll."""
        return len(self.tap) == len(self.charles) == 1 and not self.tap[0].mocked

    def matches(self, clock: Clock, fit: Callable[[Sighting, Sighting], _Range]) -> Iterator[_Range]:
        slack = clock.error + TOLERANCE
        ours = theirs = 0
        while ours < len(self.tap) and theirs < len(self.charles):
            offsets = fit(self.tap[ours], self.charles[theirs])
            if clock.offset + slack < offsets.least:
                ours += 1
            elif clock.offset - slack > offsets.most:
                theirs += 1
            else:
                yield offsets
                ours += 1
                theirs += 1


class _Support(NamedTuple):
    """How many pairs of views fit an offset. Compared as a tuple, so the best evidence counts first."""

    dated: int
    unique: int
    """Not counting the dated ones."""
    total: int


def estimate_clock(
    tap: list[Sighting], charles: list[Sighting], known: Clock | None, arrival: Arrival | None
) -> Clock | None:
    """The clock that best explains these unpaired views. None while nothing has shown it."""
    if arrival:
        tap = [view for view in tap if not arrival.came_before(view)]
    groups = _groups(tap, charles)
    present = known or Clock()
    best_offset, best_support = None, _support(groups, present, _overlapping)
    for offset in _candidates(groups):
        support = _support(groups, Clock(offset), _nesting)
        if support > best_support and _is_convincing(offset, support, groups, known, arrival):
            best_offset, best_support = offset, support
    if best_offset == 0:
        return Clock()
    if best_offset is not None:
        return _measure(groups, Clock(best_offset))
    measured = _measure(groups, present)
    if measured is None:
        return known
    return min(present, measured, key=lambda clock: clock.error)


def _groups(tap: list[Sighting], charles: list[Sighting]) -> list[_Group]:
    groups: defaultdict[Hashable, _Group] = defaultdict(_Group)
    for view in _in_order(tap):
        groups[_content(view)].tap.append(view)
    for view in _in_order(charles):
        groups[_content(view)].charles.append(view)
    return [group for group in groups.values() if group.tap and group.charles]


def _in_order(views: list[Sighting]) -> list[Sighting]:
    """The views that can be evidence. All tunnels to a host look alike."""
    telling = (view for view in views if view.is_done and not view.local and view.method != "CONNECT")
    return sorted(telling, key=lambda view: view.start)


def _content(view: Sighting) -> Hashable:
    """The origin's date tells exchanges apart better than the request's headers, which Charles may have rewritten."""
    return view.call, view.agent, view.sent, view.received, view.date or view.headers


def _candidates(groups: list[_Group]) -> list[float]:
    """No offset, then those that most groups suggest. A group suggests one for its first views and for its last."""
    suggested = [_nesting(group.tap[end], group.charles[end]) for group in groups for end in (0, -1)]
    votes = Counter(round(offsets.middle, 1) for offsets in suggested)
    suggested.sort(key=lambda offsets: offsets.width, reverse=True)
    most_exact = {round(offsets.middle, 1): offsets.middle for offsets in suggested}
    ranked = sorted(votes, key=lambda rounded: (-votes[rounded], abs(rounded)))
    return [0, *(most_exact[rounded] for rounded in ranked[:_MOST_CANDIDATES])]


def _support(groups: list[_Group], clock: Clock, fit: Callable[[Sighting, Sighting], _Range]) -> _Support:
    dated = unique = total = 0
    for group in groups:
        count = len(list(group.matches(clock, fit)))
        total += count
        if group.is_dated:
            dated += count
        elif group.is_unique:
            unique += count
    return _Support(dated, unique, total)


def _is_convincing(
    offset: float, support: _Support, groups: list[_Group], known: Clock | None, arrival: Arrival | None
) -> bool:
    present = known or Clock()
    change = abs(offset - present.offset)
    if offset == 0 and (support.dated or support.total >= _EXCHANGES_TO_SET):
        return True  # The clocks agree again, as most do.
    if known is None and (support.dated or change <= _SMALL_OFFSET):
        return True
    if support.dated and change > _DATE_PRECISION:
        return True  # The origin answered both at once, yet the present offset puts them apart.
    if arrival and arrival.allows(offset) and not arrival.allows(present.offset):
        return True  # By the present offset, entries came before they began, or long after.
    # Several different exchanges agree. Among very many, a few would by chance.
    needed = _EXCHANGES_TO_CHANGE if known else _EXCHANGES_TO_SET
    possible = sum(group.is_unique and not group.is_dated for group in groups)
    if support.unique > possible / 2:
        return support.dated + support.unique >= needed
    return support.dated >= needed


def _measure(groups: list[_Group], clock: Clock) -> Clock | None:
    """The offset by the pair that fixes it most exactly, of those that fit `clock`."""
    ranges = [offsets for group in groups for offsets in group.matches(clock, _nesting)]
    if not ranges:
        return None
    narrowest = min(ranges, key=lambda offsets: offsets.width)
    return Clock(narrowest.middle, error=narrowest.width / 2)
