"""Stretches of traffic as filters, for the tool sets that read it a piece at a time.

Stretches are ranges of ids, not of time: Charles's flows are stored late, and its clock may not be ours.
A flow that one stretch caught in flight is also part of the first stretch after it has ended.
"""

import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from flowtap.api import Traffic
from flowtap_addon.mcp.pairing import Method
from flowtap_store import jobs
from flowtap_store.model.flow import Source

LIVE = f"-source:file -method:{','.join(Method)}"
"""What crossed a proxy. That includes MCP calls over HTTP. Those over stdio have methods of their own."""
NOTHING = "id:0"

_MOST_IN_FLIGHT = 200  # A filter takes only so many values.
_TAP_LAG_SECONDS = 0.5  # A busy tap gathers flows for 0.3 seconds before it saves them.
_LONGEST_TAP_LAG_SECONDS = 2
_POLL_SECONDS = 0.05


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


def running_taps(traffic: Traffic) -> list[int]:
    return [capture.id for capture in traffic.store.captures.live() if capture.source == Source.TAP]


@contextmanager
def letting_taps_catch_up(traffic: Traffic) -> Iterator[None]:
    """Wrap the sync before a window, which would otherwise miss the request that the user has just made.

    The tap's view of an exchange also replaces Charles's, under a new id that must not fall into a later window.
    So where the two are chained, this waits for the pairing, with a limit: Charles answers some requests itself.
    """
    before = traffic.store.last_id()
    yield
    if not (taps := running_taps(traffic)):
        return
    unpaired = f"source:charles -source:tap,mcp id:>{before} id:<={traffic.store.last_id()}"
    deadline = time.monotonic() + _LONGEST_TAP_LAG_SECONDS
    jobs.sleep(_TAP_LAG_SECONDS)
    if traffic.count(f"{in_captures(taps)} source:charles"):
        while traffic.count(unpaired) and time.monotonic() < deadline:
            jobs.sleep(_POLL_SECONDS)


def next_window(traffic: Traffic, filter: str, start: Place, most: int | None = None) -> Window:
    """The matches from `start` on, or the first `most` of them. `filter` must need no search."""
    through = traffic.store.last_id()  # First, as any query may sync flows that the tap has yet to save.
    landed = ids_of(traffic, f"{filter} {among(start.in_flight)} -is:pending")
    unread = f"{filter} id:{','.join([f'>{start.after}', *map(str, landed)])}"
    count = total = traffic.count(f"{unread} id:<={through}")
    if most is not None and most <= total:
        count = most
        through = bisect_left(range(through), most, key=lambda id: traffic.count(f"{unread} id:<={id}"))
    repeated = {id for id in landed if id <= through}
    caught = traffic.page(f"{filter} id:{start.after + 1}..{through} is:pending", limit=_MOST_IN_FLIGHT).rows
    in_flight = sorted({*start.in_flight, *(row.id for row in caught)} - repeated)
    end = Place(max(start.after, through), tuple(in_flight[-_MOST_IN_FLIGHT:]))
    return Window(filter=f"{unread} id:<={through}", count=count, repeated=len(repeated), unread=total, end=end)


def count_between(traffic: Traffic, filter: str, one: Place, other: Place) -> int:
    after, through = sorted((one.after, other.after))
    return traffic.count(f"{filter} id:>{after} id:<={through}")


def id_before(traffic: Traffic, filter: str) -> int:
    """The id below the first match's. If nothing matches, the id below that of any flow yet to come."""
    first = next_window(traffic, filter, Place(), 1)
    return first.end.after - 1 if first.count else first.end.after


def among(ids: Iterable[int]) -> str:
    return f"id:{','.join(map(str, ids)) or 0}"


def in_captures(ids: Iterable[int | None]) -> str:
    values = ",".join(str(id) for id in ids if id)
    return f"capture:{values}" if values else NOTHING


def ids_of(traffic: Traffic, filter: str) -> list[int]:
    return [row.id for row in unmasked(traffic).rows(filter)]


def unmasked(traffic: Traffic) -> Traffic:
    """For ids and counts, which are far cheaper without masking. Show only text that `traffic` itself gave."""
    return Traffic(traffic.store)


def host_in(authority: str) -> str:
    host, _, port = authority.rpartition(":")
    return (host if port.isdecimal() else authority).strip("[]")
