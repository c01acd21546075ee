"""Stretches of traffic as filters, for the tool sets that read it a piece at a time.

Stretches are ranges of ids, not of time: Charles's flows are stored late, and its clock may not be ours.
A flow that one stretch caught in flight is also part of the first stretch after it has ended.
"""

import time
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass

from flowtap.analysis.summary import Summary
from flowtap.api import Traffic
from flowtap_store.flow import Source

LIVE = "source:tap,charles"
NOTHING = "id:0"

_MOST_IN_FLIGHT = 200  # A filter takes only so many values.
_TAP_LAG_SECONDS = 0.3  # A tap saves what it has gathered every tenth of a second.


@dataclass(frozen=True)
class Place:
    """How far a reader has come."""

    after: int = 0
    in_flight: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Window:
    filter: str
    count: int
    repeated: int
    """How many of its flows an earlier window caught in flight."""
    unread: int
    """Its own flows, and those that lie beyond it."""
    end: Place


def is_tapping(traffic: Traffic) -> bool:
    return any(capture.source == Source.TAP for capture in traffic.store.captures.live())


def wait_for_taps(traffic: Traffic) -> None:
    """Call after a sync. The tap's view of an exchange replaces Charles's, and must not fall into a later window."""
    if is_tapping(traffic):
        time.sleep(_TAP_LAG_SECONDS)


def next_window(traffic: Traffic, filter: str, start: Place, most: int | None = None) -> Window:
    """The matches from `start` on, or the first `most` of them. `filter` must need no search."""
    landed = ids_of(traffic, f"{filter} {among(start.in_flight)} -is:pending")
    unread = f"{filter} id:{','.join([f'>{start.after}', *map(str, landed)])}"
    through = last_id(traffic, filter, start.after)
    count = total = traffic.count(f"{unread} id:<={through}")
    if most is not None and most < total:
        count = most
        through = bisect_left(range(through), most, key=lambda id: traffic.count(f"{unread} id:<={id}"))
    repeated = {id for id in landed if id <= through}
    caught = traffic.page(f"{filter} id:{start.after + 1}..{through} is:pending", limit=_MOST_IN_FLIGHT).rows
    in_flight = sorted({*start.in_flight, *(row.id for row in caught)} - repeated)
    end = Place(max(start.after, through), tuple(in_flight[-_MOST_IN_FLIGHT:]))
    return Window(filter=f"{unread} id:<={through}", count=count, repeated=len(repeated), unread=total, end=end)


def last_id(traffic: Traffic, filter: str, least: int = 0) -> int:
    ids = range(traffic.store.last_change())  # Every new flow is a change too.
    return bisect_left(ids, True, lo=least, key=lambda id: not traffic.count(f"{filter} id:>{id}"))


def id_before(traffic: Traffic, filter: str) -> int:
    """The id below the first match's, or 0 if nothing matches."""
    return max(0, next_window(traffic, filter, Place(), 1).end.after - 1)


def among(ids: Iterable[int]) -> str:
    return f"id:{','.join(map(str, ids)) or 0}"


def ids_of(traffic: Traffic, filter: str) -> list[int]:
    return [row.id for row in traffic.rows(filter)]


def raw_summary(traffic: Traffic, filter: str, by: str, seconds: float) -> Summary:
    """For regrouping. Masking the keys would load a flow for each, so they are raw: show a masked example's."""
    return Traffic(traffic.store).within(seconds).summarize(filter, by=by)


def host_in(authority: str) -> str:
    host, _, port = authority.rpartition(":")
    return (host if port.isdecimal() else authority).strip("[]")
