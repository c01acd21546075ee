"""Reading the traffic a range of ids at a time, as both drop-in tool sets do.

- The ranges are of ids, not of times: Charles's flows are stored late, and its clock may differ from ours.
- A flow that was in flight when its range was read is also part of the first range read after it has ended.
- The filters of ranges consist of terms only, so that `filter_text` can write them into the store.
"""

import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from flowtap.api import Traffic
from flowtap_addon.mcp.pairing import Method
from flowtap_store import jobs
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import Filter
from flowtap_store.filter.terms import capture_term, term

LIVE_FLOWS = term("source", "file", negated=True) & term("method", *Method, negated=True)
"""What crossed a proxy. That includes MCP calls over HTTP. Those over stdio have methods of their own."""
NO_FLOWS: Filter = term("id", "0")

_PENDING = attributes.PENDING.is_true()
_FROM_CHARLES = term("source", "charles")
_MAX_IN_FLIGHT = 200  # A filter takes only so many values.
_TAP_LAG_SECONDS = 0.5  # A busy tap gathers flows for 0.3 seconds before it saves them.
_MAX_TAP_LAG_SECONDS = 2
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class ReadPosition:
    """How far a reader has come."""

    after: int = 0
    """The highest id that it has read."""
    in_flight: tuple[int, ...] = ()
    """The flows that it has read, but that had not ended yet."""


@dataclass(frozen=True, kw_only=True)
class IdRange:
    filter: Filter
    count: int
    repeated: int
    """How many of its flows were in flight in an earlier range."""
    unread: int
    """How many flows are in it or beyond it."""
    end: ReadPosition


def ids_above(flow_id: int) -> Filter:
    return term("id", f">{flow_id}")


def ids_up_to(flow_id: int) -> Filter:
    return term("id", f"<={flow_id}")


def imported_flows(capture_id: int | None) -> Filter:
    """Match the flows of an import. One that found no flows has no capture."""
    if not capture_id:
        return NO_FLOWS
    return capture_term(capture_id)


@contextmanager
def waiting_for_taps(traffic: Traffic) -> Iterator[None]:
    """After the block, which syncs Charles, wait until the taps have saved the request that the user just made.

    The tap's view of an exchange replaces Charles's under a new id, which must not fall into a later range. So where
    the two are chained, this also waits until they are paired. It has a limit: Charles answers some requests itself.
    """
    bookkeeping = traffic.bookkeeping
    last_id_before = bookkeeping.last_flow_id()
    yield
    taps = bookkeeping.running_tap_ids()
    if not taps:
        return
    just_synced = ids_above(last_id_before) & ids_up_to(bookkeeping.last_flow_id())
    unpaired = just_synced & _FROM_CHARLES & ~term("source", "tap", "mcp")
    deadline = time.monotonic() + _MAX_TAP_LAG_SECONDS
    jobs.sleep(_TAP_LAG_SECONDS)
    is_chained = traffic.count(attributes.in_captures(*taps) & _FROM_CHARLES) > 0
    while is_chained and traffic.count(unpaired) and time.monotonic() < deadline:
        jobs.sleep(_POLL_SECONDS)


def next_range(traffic: Traffic, filter: Filter, start: ReadPosition, limit: int | None = None) -> IdRange:
    """Return the matches from `start` on, or the first `limit` of them. `filter` must need no text search."""
    # This comes first, because any query may sync flows that the tap has yet to save.
    last_id = traffic.bookkeeping.last_flow_id()
    ended = matching_ids(traffic, filter & attributes.ID.one_of(*start.in_flight) & ~_PENDING)
    unread = filter & term("id", f">{start.after}", *map(str, ended))

    def count_up_to(flow_id: int) -> int:
        return traffic.count(unread & ids_up_to(flow_id))

    unread_count = count_up_to(last_id)
    count = unread_count
    if limit is not None and limit <= unread_count:
        count = limit
        last_id = bisect_left(range(last_id), limit, key=count_up_to)

    repeated = {flow_id for flow_id in ended if flow_id <= last_id}
    pending = traffic.page(filter & ids_above(start.after) & ids_up_to(last_id) & _PENDING, limit=_MAX_IN_FLIGHT)
    in_flight = set(start.in_flight) | {row.id for row in pending.rows}
    still_in_flight = sorted(in_flight - repeated)[-_MAX_IN_FLIGHT:]
    return IdRange(
        filter=unread & ids_up_to(last_id),
        count=count,
        repeated=len(repeated),
        unread=unread_count,
        end=ReadPosition(max(start.after, last_id), tuple(still_in_flight)),
    )


def count_between(traffic: Traffic, filter: Filter, one: ReadPosition, other: ReadPosition) -> int:
    low, high = sorted((one.after, other.after))
    return traffic.count(filter & ids_above(low) & ids_up_to(high))


def id_before_first(traffic: Traffic, filter: Filter) -> int:
    """Return the id just below the first match. If nothing matches, return one below that of any future flow."""
    first = next_range(traffic, filter, ReadPosition(), limit=1)
    if first.count:
        return first.end.after - 1
    return first.end.after


def matching_ids(traffic: Traffic, filter: Filter) -> list[int]:
    return [row.id for row in traffic.as_stored().rows(filter)]
