"""How far Charles's clock is from the tap's. Charles does not report its time, so it is estimated from traffic.

Two views that agree in everything suggest an offset: the one that puts the inner view within the outer one. But they
may also be two equal requests, of which each proxy saw one. So an offset is adopted only if it explains more views
than the current one, and if something rules out that chance. `_is_convincing` lists what does.

All values are in seconds. An offset is Charles's time minus the tap's.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from flowtap.charles.pairing_key import PairingKey

TOLERANCE = 0.05
"""For rounding, drift, and the moments that a proxy takes to note a time."""

_SMALL_OFFSET = 5
"""Clocks are often this far apart, while an equal request seldom changes proxies so fast."""
_DATE_PRECISION = 2
_EXPORT_LAG = 5
"""How long after its start an entry may still be missing from an export."""
_EXCHANGES_TO_SET = 2
_EXCHANGES_TO_CHANGE = 4
_MOST_CANDIDATES = 8


@dataclass(frozen=True)
class ClockOffset:
    offset: float = 0
    error: float = 0
    """How far the true offset may be from that."""


@dataclass(frozen=True, kw_only=True)
class NewEntries:
    """The last sync that brought new entries. They began after the sync before it, whatever their times say."""

    first_start: float
    last_start: float
    """Of those entries, by Charles's clock."""
    previous_sync: float
    """By our clock. 0 if there was none."""
    synced: float

    def allows(self, offset: float) -> bool:
        """Whether, by this offset, the new entries began between the two syncs."""
        began_in_time = self.last_start - offset <= self.synced + TOLERANCE
        return began_in_time and self.first_start - offset >= self.previous_sync - _EXPORT_LAG

    def came_before(self, tap: PairingKey) -> bool:
        """Whether this sync came before the exchange, and so lacks Charles's view of it. Future starts are ignored."""
        return self.synced + TOLERANCE < tap.start <= time.time()


class _OffsetRange(NamedTuple):
    """The offsets at which two views fit."""

    low: float
    high: float

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2

    @property
    def width(self) -> float:
        return self.high - self.low


def _offsets_that_nest(tap: PairingKey, charles: PairingKey) -> _OffsetRange:
    return _OffsetRange(*sorted((charles.start - tap.start, charles.end - tap.end)))


def _offsets_that_overlap(tap: PairingKey, charles: PairingKey) -> _OffsetRange:
    return _OffsetRange(charles.start - tap.end, charles.end - tap.start)


@dataclass
class _Group:
    """Views that agree in everything but their times, each side in order of time."""

    tap: list[PairingKey] = field(default_factory=list)
    charles: list[PairingKey] = field(default_factory=list)

    @property
    def is_dated(self) -> bool:
        """Whether the origin's Date header shows that it answered them all in one second."""
        views = (self.tap[0], self.charles[0])
        return any(view.has_fresh_date for view in views) and not self.tap[0].mocked

    @property
    def is_unique(self) -> bool:
        """Whether each proxy saw this request once, so that it is not a poll."""
        return len(self.tap) == len(self.charles) == 1 and not self.tap[0].mocked

    def matches(
        self, clock: ClockOffset, fit: Callable[[PairingKey, PairingKey], _OffsetRange]
    ) -> Iterator[_OffsetRange]:
        """Yield the offsets of each pair of views that fits the clock."""
        margin = clock.error + TOLERANCE
        tap_index = charles_index = 0
        while tap_index < len(self.tap) and charles_index < len(self.charles):
            offsets = fit(self.tap[tap_index], self.charles[charles_index])
            if clock.offset + margin < offsets.low:
                tap_index += 1
            elif clock.offset - margin > offsets.high:
                charles_index += 1
            else:
                yield offsets
                tap_index += 1
                charles_index += 1


class _Support(NamedTuple):
    """How many pairs of views fit an offset. Compared as a tuple, so the best evidence counts first."""

    dated: int
    unique: int
    """Not counting the dated ones."""
    total: int


def estimate_clock(
    tap: list[PairingKey], charles: list[PairingKey], known: ClockOffset | None, arrival: NewEntries | None
) -> ClockOffset | None:
    """Return the clock that best explains these unpaired views, or None while there is no evidence."""
    if arrival:
        tap = [view for view in tap if not arrival.came_before(view)]
    groups = _groups(tap, charles)
    current = known or ClockOffset()
    best_offset = None
    best_support = _support(groups, current, _offsets_that_overlap)
    for offset in _candidate_offsets(groups):
        support = _support(groups, ClockOffset(offset), _offsets_that_nest)
        if support > best_support and _is_convincing(offset, support, groups, known, arrival):
            best_offset = offset
            best_support = support
    if best_offset == 0:
        return ClockOffset()
    if best_offset is not None:
        return _measure(groups, ClockOffset(best_offset))
    measured = _measure(groups, current)
    if measured is None:
        return known
    return min(current, measured, key=lambda clock: clock.error)


def _groups(tap: list[PairingKey], charles: list[PairingKey]) -> list[_Group]:
    groups: defaultdict[Hashable, _Group] = defaultdict(_Group)
    for view in _usable_views(tap):
        groups[_group_key(view)].tap.append(view)
    for view in _usable_views(charles):
        groups[_group_key(view)].charles.append(view)
    return [group for group in groups.values() if group.tap and group.charles]


def _usable_views(views: list[PairingKey]) -> list[PairingKey]:
    """Return the views that can be evidence, in order of time. Tunnels cannot: all to one host look alike."""
    usable = (view for view in views if view.is_done and not view.answered_locally and view.method != "CONNECT")
    return sorted(usable, key=lambda view: view.start)


def _group_key(view: PairingKey) -> Hashable:
    """Return what two views must share. The origin's date is preferred to headers, which Charles may rewrite."""
    return view.request_line, view.user_agent, view.request_hash, view.response_hash, view.date or view.headers_hash


def _candidate_offsets(groups: list[_Group]) -> list[float]:
    """Return 0, then the offsets that most groups suggest by their first and their last views."""
    suggested = []
    for group in groups:
        suggested.append(_offsets_that_nest(group.tap[0], group.charles[0]))
        suggested.append(_offsets_that_nest(group.tap[-1], group.charles[-1]))
    votes = Counter(round(offsets.middle, 1) for offsets in suggested)
    suggested.sort(key=lambda offsets: offsets.width, reverse=True)
    most_exact = {round(offsets.middle, 1): offsets.middle for offsets in suggested}
    ranked = sorted(votes, key=lambda rounded: (-votes[rounded], abs(rounded)))
    return [0, *(most_exact[rounded] for rounded in ranked[:_MOST_CANDIDATES])]


def _support(
    groups: list[_Group], clock: ClockOffset, fit: Callable[[PairingKey, PairingKey], _OffsetRange]
) -> _Support:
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
    offset: float, support: _Support, groups: list[_Group], known: ClockOffset | None, arrival: NewEntries | None
) -> bool:
    """Whether something rules out that the views fit this offset by chance."""
    current = known or ClockOffset()
    change = abs(offset - current.offset)
    if offset == 0 and (support.dated or support.total >= _EXCHANGES_TO_SET):
        return True  # The clocks agree again, as most do.
    if known is None and (support.dated or change <= _SMALL_OFFSET):
        return True
    if support.dated and change > _DATE_PRECISION:
        return True  # The origin answered both at once, yet the current offset puts them apart.
    if arrival and arrival.allows(offset) and not arrival.allows(current.offset):
        return True  # By the current offset, entries came before they began, or long after.
    # Several different exchanges agree. Among very many, a few would by chance.
    needed = _EXCHANGES_TO_CHANGE if known else _EXCHANGES_TO_SET
    possible = sum(group.is_unique and not group.is_dated for group in groups)
    if support.unique > possible / 2:
        return support.dated + support.unique >= needed
    return support.dated >= needed


def _measure(groups: list[_Group], clock: ClockOffset) -> ClockOffset | None:
    """Return the clock that the most exact pair gives, of the pairs that fit `clock`."""
    ranges: list[_OffsetRange] = []
    for group in groups:
        ranges += group.matches(clock, _offsets_that_nest)
    if not ranges:
        return None
    narrowest = min(ranges, key=lambda offsets: offsets.width)
    return ClockOffset(narrowest.middle, error=narrowest.width / 2)
