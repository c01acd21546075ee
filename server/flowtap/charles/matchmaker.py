"""Pairing the flows in the store: which to load, and what is remembered of Charles's clock."""

from dataclasses import asdict, dataclass

from flowtap.charles.clock import TOLERANCE, Arrival, Clock, estimate_clock
from flowtap.charles.pairing import find_pairs
from flowtap.charles.sightings import Sighting
from flowtap_store.db.loading import in_batches
from flowtap_store.db.store import Store
from flowtap_store.db.unpaired import UnpairedFlows, UnpairedRow

_LONGEST_HOLD = 120
"""Seconds that the outer proxy may keep a request, by throttling or a breakpoint, and still have it paired."""
_ROWS_SEARCHED, _FLOWS_SAMPLED = 2000, 200
"""Of each side, for the clock's offset. They are the last that were stored, since their times may be hours apart."""

type _Version = tuple[int, int]
"""A flow's id and change number."""


@dataclass(frozen=True)
class Pairing:
    pairs: list[tuple[int, int]]
    clock: Clock | None = None
    """Charles's clock, if these pairs told something new of it."""


class Matchmaker:
    """Pairs stored flows. It remembers the single ones, which would otherwise be loaded again and again."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._tap = UnpairedFlows(store.database, at_charles=False)
        self._charles = UnpairedFlows(store.database, at_charles=True)
        self._loaded: dict[_Version, Sighting] = {}
        self._loaded_earlier: dict[_Version, Sighting] = {}

    def note_arrival(self, address: str, arrival: Arrival) -> None:
        with self._store.memos.edit(_memo_of(address)) as memo:
            memo["arrival"] = asdict(arrival)

    def find(self, address: str, changed_after: int, synced: float) -> Pairing:
        """The pairs that have become possible since a change number. `synced` is the time of the last sync."""
        memo = self._store.memos.read(_memo_of(address))
        known = Clock(**memo["clock"]) if "clock" in memo else None
        arrival = Arrival(**memo["arrival"]) if "arrival" in memo else None
        span = self._changed_span(changed_after, synced, _offset_of(known))
        if span is None:
            return Pairing([])
        self._loaded_earlier, self._loaded = self._loaded, {}
        clock = estimate_clock(*self._sample(), known, arrival)
        offset = _offset_of(clock)
        if abs(offset - _offset_of(known)) > TOLERANCE:
            span = self._changed_span(0, synced, offset) or span  # Earlier flows were tried with the wrong offset.
        pairs = find_pairs(*self._nearby(span, offset), clock)
        self._loaded_earlier = {}
        return Pairing(pairs, None if clock == known else clock)

    def save(self, address: str, pairing: Pairing) -> None:
        if not pairing.pairs:
            return
        self._store.pair(pairing.pairs)
        if pairing.clock:
            with self._store.memos.edit(_memo_of(address)) as memo:
                memo["clock"] = asdict(pairing.clock)

    def _changed_span(self, changed_after: int, synced: float, offset: float) -> tuple[float, float] | None:
        """The first and the last start of the unpaired flows that changed, by the tap's clock."""
        at_tap = self._tap.changed_span(changed_after, started_before=synced + _LONGEST_HOLD) or ()
        at_charles = self._charles.changed_span(changed_after) or ()
        starts = [*at_tap, *(start - offset for start in at_charles)]
        if not starts:
            return None
        return min(starts), max(starts)

    def _sample(self) -> tuple[list[Sighting], list[Sighting]]:
        """The tap's and Charles's latest views of URLs that both have."""
        charles = self._charles.newest_at_shared_endpoints(_ROWS_SEARCHED)
        if not charles:
            return [], []
        tap = self._tap.newest_at_shared_endpoints(_ROWS_SEARCHED)
        return self._load(_latest_sharing_a_url(tap, charles)), self._load(_latest_sharing_a_url(charles, tap))

    def _nearby(self, span: tuple[float, float], offset: float) -> tuple[list[Sighting], list[Sighting]]:
        """The tap's and Charles's views in and around `span` that may have a twin on the other side."""
        first, last = span[0] - _LONGEST_HOLD, span[1] + _LONGEST_HOLD
        charles = self._charles.started_between(first + offset, last + offset)
        if not charles:
            return [], []
        tap = _near(self._tap.started_between(first, last), charles, -offset)
        theirs = self._load(_near(charles, tap, offset))
        if not any(view.altered for view in theirs):
            hosts, paths = {row.host for row in charles}, {row.path for row in charles}
            tap = [row for row in tap if row.host in hosts or row.path in paths]
        return self._load(tap), theirs

    def _load(self, rows: list[UnpairedRow]) -> list[Sighting]:
        missing = []
        for row in rows:
            version = row.id, row.change
            if version in self._loaded_earlier:
                self._loaded[version] = self._loaded_earlier[version]
            elif version not in self._loaded:
                missing.append(row)
        for batch in in_batches(missing, lambda row: row.weight):
            flows = self._store.load([row.id for row in batch], max_frames=0)
            self._loaded |= {(row.id, row.change): Sighting.of(flows[row.id]) for row in batch if row.id in flows}
        return [self._loaded[row.id, row.change] for row in rows if (row.id, row.change) in self._loaded]


def _offset_of(clock: Clock | None) -> float:
    return clock.offset if clock else 0


def _latest_sharing_a_url(rows: list[UnpairedRow], others: list[UnpairedRow]) -> list[UnpairedRow]:
    urls = {other.folded_url for other in others}
    sharing = sorted((row for row in rows if row.folded_url in urls), key=lambda row: row.id)
    return sharing[-_FLOWS_SAMPLED:]


def _near(rows: list[UnpairedRow], others: list[UnpairedRow], shift: float) -> list[UnpairedRow]:
    """The rows that started near any of the others. `shift` turns the others' times into those of `rows`."""
    periods = {(other.started + shift) // _LONGEST_HOLD + step for other in others for step in (-1, 0, 1)}
    return [row for row in rows if row.started // _LONGEST_HOLD in periods]


def _memo_of(address: str) -> str:
    return f"charles clock {address}"
