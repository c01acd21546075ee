"""Finding the exchanges that both Charles and the tap saw, without marking the traffic.

The outer proxy holds an exchange for as long as the inner one does, so by one clock two views of it overlap in time.
Among views that overlap, those that agree in the most are paired first, each at most once and in order of time.

`find_pairs` does that on values. `FlowPairer` chooses the stored flows to give it, and saves the result.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from typing import NamedTuple

from flowtap.charles.clock import TOLERANCE, ClockOffset, NewEntries, estimate_clock
from flowtap.charles.pairing_key import PairingKey
from flowtap_store.db.loading import in_batches
from flowtap_store.db.store import Store
from flowtap_store.db.unpaired import UnpairedFlows, UnpairedRow

_ROUNDING_SECONDS = 0.003
_GAP_SECONDS = 2
"""How far apart two views may be, since Charles's duration can leave out a part of the exchange."""
_LONGEST_HOLD_SECONDS = 120
"""How long the outer proxy may hold a request, by throttling or a breakpoint, and still have it paired."""

# The clock's offset is estimated from the flows that each side stored last, since their times may be hours apart.
_ROWS_SEARCHED = 2000
_FLOWS_SAMPLED = 200

type _Version = tuple[int, int]
"""A flow's id and change number."""


def _was_forwarded(charles: PairingKey) -> bool:
    return not charles.answered_locally


def _was_rewritten(charles: PairingKey) -> bool:
    return charles.rewritten and not charles.answered_locally


class _Round(NamedTuple):
    """One attempt to pair the views that earlier rounds have left."""

    fields: tuple[str, ...]
    """The attributes of `PairingKey` in which both views must agree."""
    max_gap: float = _ROUNDING_SECONDS
    includes: Callable[[PairingKey], bool] = _was_forwarded
    """Which of Charles's views take part."""
    includes_pending: bool = False


def _rounds(may_have_gap: Callable[[PairingKey], bool]) -> list[_Round]:
    everything = ("request_line", "headers_hash", "request_hash", "response_hash")
    return [
        _Round(everything, includes=lambda _: True, includes_pending=True),
        _Round(everything, TOLERANCE),
        # One view is still in flight, or Charles rewrote a header or a body.
        _Round(("request_line", "headers_hash", "request_hash"), includes_pending=True),
        _Round(("request_line", "request_hash", "response_hash")),
        _Round(("request_line", "response_hash")),
        _Round(("request_line", "request_hash"), includes_pending=True),
        _Round(("request_line",)),
        # The views do not overlap.
        _Round((*everything, "date"), _GAP_SECONDS, may_have_gap),
        _Round(("request_line", "request_hash", "response_hash", "date"), _GAP_SECONDS, may_have_gap),
        # Charles rewrote the URL.
        _Round(("method", "host", "user_agent", "response_hash")),
        _Round(("method", "target", "user_agent", "response_hash")),
        # Charles says that it changed something, so less has to agree.
        _Round(("response_hash",), includes=_was_rewritten),
        _Round(("request_line",), _GAP_SECONDS, _was_rewritten),
        _Round(("method", "user_agent", "response_hash"), _GAP_SECONDS, _was_rewritten),
        _Round(("method",), includes=_was_rewritten),
    ]


def find_pairs(
    tap: list[PairingKey], charles: list[PairingKey], clock: ClockOffset | None = None
) -> list[tuple[int, int]]:
    """Return a tap id and a Charles id for each exchange that both saw. `clock` is Charles's, if it is known."""
    clock_error = clock.error if clock else 0
    if clock and clock.offset:
        charles = [replace(view, start=view.start - clock.offset, end=view.end - clock.offset) for view in charles]
        clock_error += _ROUNDING_SECONDS
    times_seen = Counter((view.request_line, view.date) for view in (*tap, *charles))

    def may_have_gap(view: PairingKey) -> bool:
        # With the clock known, an equal request nearby is more likely the next poll, unless the origin's date agrees.
        has_unique_date = view.date is not None and times_seen[view.request_line, view.date] <= 2
        return _was_forwarded(view) and (clock is None or has_unique_date)

    tap = sorted(tap, key=attrgetter("start", "id"))
    charles = sorted(charles, key=attrgetter("start", "id"))
    pairs: dict[int, int] = {}
    for this_round in _rounds(may_have_gap):
        charles_groups = _group(filter(this_round.includes, charles), this_round)
        for values, tap_group in _group(tap, this_round).items():
            charles_group = charles_groups.get(values)
            if charles_group:
                pairs.update(_pair_in_order(tap_group, charles_group, this_round.max_gap + clock_error))
        paired_at_charles = set(pairs.values())
        tap = [view for view in tap if view.id not in pairs]
        charles = [view for view in charles if view.id not in paired_at_charles]
    return list(pairs.items())


def _group(views: Iterable[PairingKey], this_round: _Round) -> dict[Hashable, list[PairingKey]]:
    read_fields = attrgetter(*this_round.fields)
    groups: dict[Hashable, list[PairingKey]] = defaultdict(list)
    for view in views:
        if view.is_done or this_round.includes_pending:
            groups[read_fields(view)].append(view)
    return groups


def _pair_in_order(tap: list[PairingKey], charles: list[PairingKey], max_gap: float) -> Iterator[tuple[int, int]]:
    tap_queue = deque(tap)
    charles_queue = deque(charles)
    while tap_queue and charles_queue:
        tap_view = tap_queue[0]
        charles_view = charles_queue[0]
        if tap_view.end + max_gap < charles_view.start:
            tap_queue.popleft()
        elif charles_view.end + max_gap < tap_view.start:
            charles_queue.popleft()
        elif _is_dated_before(tap_view, charles_view):
            tap_queue.popleft()
        elif _is_dated_before(charles_view, tap_view):
            charles_queue.popleft()
        else:
            yield tap_queue.popleft().id, charles_queue.popleft().id


def _is_dated_before(one: PairingKey, other: PairingKey) -> bool:
    """Whether the responses' dates show that these are two exchanges, and that `one` is the earlier."""
    if one.date is None or other.date is None or one.rewritten or other.rewritten:
        return False
    return one.date + 1 < other.date  # A proxy that writes its own date may do so in the next second.


@dataclass(frozen=True)
class FoundPairs:
    pairs: list[tuple[int, int]]
    new_clock: ClockOffset | None = None
    """Charles's clock, if these pairs changed what is known of it."""


class FlowPairer:
    """Pairs stored flows. It caches the keys of unpaired ones, which would otherwise be loaded at each sync."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._tap = UnpairedFlows(store.database, at_charles=False)
        self._charles = UnpairedFlows(store.database, at_charles=True)
        self._keys: dict[_Version, PairingKey] = {}
        self._previous_keys: dict[_Version, PairingKey] = {}

    def save_arrival(self, address: str, arrival: NewEntries) -> None:
        with self._store.memos.edit(_memo_name(address)) as memo:
            memo["arrival"] = asdict(arrival)

    def find(self, address: str, changed_after: int, synced: float) -> FoundPairs:
        """Return the pairs that have become possible since a change number. `synced` is the time of the last sync."""
        known_clock, arrival = self._read_memo(address)
        span = self._changed_span(changed_after, synced, _offset_of(known_clock))
        if span is None:
            return FoundPairs([])
        self._previous_keys = self._keys  # Only those that this call uses stay in the cache.
        self._keys = {}
        clock = estimate_clock(*self._load_sample(), known_clock, arrival)
        offset = _offset_of(clock)
        if abs(offset - _offset_of(known_clock)) > TOLERANCE:
            span = self._changed_span(0, synced, offset) or span  # Earlier flows were tried with the wrong offset.
        pairs = find_pairs(*self._load_candidates(span, offset), clock)
        self._previous_keys = {}
        if clock == known_clock:
            return FoundPairs(pairs)
        return FoundPairs(pairs, clock)

    def save(self, address: str, found: FoundPairs) -> None:
        if not found.pairs:
            return
        self._store.pair(found.pairs)
        if found.new_clock:
            with self._store.memos.edit(_memo_name(address)) as memo:
                memo["clock"] = asdict(found.new_clock)

    def _read_memo(self, address: str) -> tuple[ClockOffset | None, NewEntries | None]:
        memo = self._store.memos.read(_memo_name(address))
        clock = arrival = None
        if "clock" in memo:
            clock = ClockOffset(**memo["clock"])
        if "arrival" in memo:
            arrival = NewEntries(**memo["arrival"])
        return clock, arrival

    def _changed_span(self, changed_after: int, synced: float, offset: float) -> tuple[float, float] | None:
        """Return the first and the last start of the unpaired flows that changed, by the tap's clock."""
        at_tap = self._tap.changed_span(changed_after, started_before=synced + _LONGEST_HOLD_SECONDS) or ()
        at_charles = self._charles.changed_span(changed_after) or ()
        starts = [*at_tap, *(start - offset for start in at_charles)]
        if not starts:
            return None
        return min(starts), max(starts)

    def _load_sample(self) -> tuple[list[PairingKey], list[PairingKey]]:
        """Load the tap's and Charles's latest views of URLs that both have."""
        charles = self._charles.newest_at_shared_endpoints(_ROWS_SEARCHED)
        if not charles:
            return [], []
        tap = self._tap.newest_at_shared_endpoints(_ROWS_SEARCHED)
        return self._load(_latest_sharing_a_url(tap, charles)), self._load(_latest_sharing_a_url(charles, tap))

    def _load_candidates(self, span: tuple[float, float], offset: float) -> tuple[list[PairingKey], list[PairingKey]]:
        """Load the tap's and Charles's views in and around `span` that may have a twin on the other side."""
        first = span[0] - _LONGEST_HOLD_SECONDS
        last = span[1] + _LONGEST_HOLD_SECONDS
        charles = self._charles.started_between(first + offset, last + offset)
        if not charles:
            return [], []
        tap = _started_near(self._tap.started_between(first, last), charles, -offset)
        charles_views = self._load(_started_near(charles, tap, offset))
        if not any(view.rewritten for view in charles_views):
            hosts = {row.host for row in charles}
            paths = {row.path for row in charles}
            tap = [row for row in tap if row.host in hosts or row.path in paths]
        return self._load(tap), charles_views

    def _load(self, rows: list[UnpairedRow]) -> list[PairingKey]:
        missing = []
        for row in rows:
            version = row.id, row.change
            if version in self._previous_keys:
                self._keys[version] = self._previous_keys[version]
            elif version not in self._keys:
                missing.append(row)
        for batch in in_batches(missing, lambda row: row.weight):
            flows = self._store.load([row.id for row in batch], max_frames=0)
            for row in batch:
                if row.id in flows:
                    self._keys[row.id, row.change] = PairingKey.from_flow(flows[row.id])
        return [self._keys[row.id, row.change] for row in rows if (row.id, row.change) in self._keys]


def _offset_of(clock: ClockOffset | None) -> float:
    if clock is None:
        return 0
    return clock.offset


def _latest_sharing_a_url(rows: list[UnpairedRow], others: list[UnpairedRow]) -> list[UnpairedRow]:
    urls = {other.folded_url for other in others}
    sharing = [row for row in rows if row.folded_url in urls]
    sharing.sort(key=lambda row: row.id)
    return sharing[-_FLOWS_SAMPLED:]


def _started_near(rows: list[UnpairedRow], others: list[UnpairedRow], shift: float) -> list[UnpairedRow]:
    """Return the rows that started near any of the others. `shift` turns the others' times into those of `rows`."""
    periods: set[float] = set()
    for other in others:
        period = (other.started + shift) // _LONGEST_HOLD_SECONDS
        periods.update((period - 1, period, period + 1))
    return [row for row in rows if row.started // _LONGEST_HOLD_SECONDS in periods]


def _memo_name(address: str) -> str:
    return f"charles clock {address}"
