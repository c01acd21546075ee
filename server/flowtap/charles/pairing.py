"""Finding the exchanges that both Charles and the tap saw, without marking the traffic.

The outer proxy holds an exchange for as long as the inner one does, so two views of it overlap in time. Among
views that overlap, those that agree in the most are paired first, each at most once and in order of time.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from sqlalchemy import ColumnElement, func, select

from flowtap_store.flow import Flow, Source
from flowtap_store.loading import in_batches
from flowtap_store.parts import Side
from flowtap_store.store import Store
from flowtap_store.tables import BUCKET, FLOW, to_micros

_ROUNDING = 0.003
_CLOCK_SKEW = 2
_LONGEST_HOLD = to_micros(120)
"""How long the outer proxy may keep a request, by throttling or a breakpoint, and still have it paired."""
_ALTERED = re.compile(r"rewrit|mapped|map remote", re.IGNORECASE)
_ANSWERED_LOCALLY = re.compile(r"map\W?local|to local\b|local file|blocked", re.IGNORECASE)


def was_answered_locally(flow: Flow) -> bool:
    """Whether Charles says that it answered in place of the next hop."""
    return any(_ANSWERED_LOCALLY.search(note) for note in flow.notes)


@dataclass(frozen=True, kw_only=True, slots=True)
class Sighting:
    """What pairing compares of a flow."""

    id: int
    start: float
    end: float
    method: str
    host: str
    target: str
    agent: str
    headers: int
    sent: int
    received: int | None
    """None while the flow is in flight."""
    altered: bool
    local: bool

    @classmethod
    def of(cls, flow: Flow) -> Self:
        request, is_tunnel = flow.request, flow.method == "CONNECT"

        def body(side: Side | None) -> bytes:
            return side.content.data if side and not is_tunnel else b""

        # Proxies pass these on untouched, and they tell equal requests of different users apart.
        own = [(name.lower(), value) for name, value in request.headers if name.lower().startswith(("x-", "auth"))]
        return cls(
            id=flow.id,
            start=flow.started,
            end=math.inf if flow.pending else flow.started + (flow.duration_ms or 0) / 1000,
            method=flow.method,
            host=f"{request.host}:{request.port}",
            target=request.target,
            agent=request.headers.get("user-agent", ""),
            headers=hash(frozenset([*own, *request.cookies])),
            sent=hash(body(request)),
            received=None if flow.pending else hash((flow.status, body(flow.response))),
            altered=any(_ALTERED.search(note) for note in flow.notes),
            local=was_answered_locally(flow),
        )

    @property
    def call(self) -> tuple[str, str, str]:
        return self.method, self.host, self.target

    @property
    def is_done(self) -> bool:
        return self.received is not None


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


_ROUNDS = (
    _Round(lambda view: (view.call, view.headers, view.sent, view.received), admits=lambda _: True),
    # One view is still in flight, or Charles rewrote a header or a body.
    _Round(lambda view: (view.call, view.headers, view.sent)),
    _Round(lambda view: view.is_done and (view.call, view.sent, view.received)),
    _Round(lambda view: view.is_done and (view.call, view.received)),
    _Round(lambda view: (view.call, view.sent)),
    _Round(lambda view: view.is_done and view.call),
    # The clocks disagree, or Charles's duration leaves out part of the exchange.
    _Round(lambda view: view.is_done and (view.call, view.headers, view.sent, view.received), _CLOCK_SKEW),
    _Round(lambda view: view.is_done and (view.call, view.sent, view.received), _CLOCK_SKEW),
    # Charles rewrote the URL.
    _Round(lambda view: view.is_done and (view.method, view.host, view.agent, view.received)),
    _Round(lambda view: view.is_done and (view.method, view.target, view.agent, view.received)),
    # Charles says that it changed something, so less has to agree.
    _Round(lambda view: view.is_done and view.received, admits=_was_altered),
    _Round(lambda view: view.is_done and view.call, _CLOCK_SKEW, _was_altered),
    _Round(lambda view: view.is_done and (view.method, view.agent, view.received), _CLOCK_SKEW, _was_altered),
    _Round(lambda view: view.is_done and view.method, admits=_was_altered),
)


def find_pairs(tap: list[Sighting], charles: list[Sighting]) -> list[tuple[int, int]]:
    """Return a tap id and a Charles id for each exchange that both saw."""
    pairs: list[tuple[int, int]] = []
    tap, charles = (sorted(side, key=lambda view: (view.start, view.id)) for side in (tap, charles))
    for shared, slack, admits in _ROUNDS:
        theirs = _grouped(filter(admits, charles), shared)
        for key, ours in _grouped(tap, shared).items():
            pairs += _overlapping(ours, theirs.get(key, []), slack)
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
        else:
            yield one.id, other.id
            one, other = next(ours, None), next(theirs, None)


class Matchmaker:
    """Pairs stored flows. It remembers the single ones, which would otherwise be loaded again and again."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[tuple[int, int], Sighting] = {}
        """By id and change number."""

    def pairs(self, changed_after: int, started_before: float) -> list[tuple[int, int]]:
        """The pairs that have become possible since a change number."""
        # Adding 0 keeps the planner on the few flows that changed, and off all those that started earlier.
        changed = (FLOW.c.change > changed_after, FLOW.c.started + 0 <= to_micros(started_before) + _LONGEST_HOLD)
        with self._store.database.read() as connection:
            span = _singles(func.min(FLOW.c.started + 0), func.max(FLOW.c.started + 0)).where(*changed)
            first, last = connection.execute(span).one()
            if first is None:
                return []
            columns = _singles(*FLOW.c["id", "change", "weight", "started", "path"], BUCKET.c.host)
            nearby = columns.where(FLOW.c.started.between(first - _LONGEST_HOLD, last + _LONGEST_HOLD))
            at_charles = BUCKET.c.source == Source.CHARLES.value
            charles = connection.execute(nearby.where(at_charles)).all()
            tap = _near(connection.execute(nearby.where(~at_charles)).all(), charles) if charles else []
        theirs = self._sight(_near(charles, tap))
        if not any(view.altered for view in theirs.values()):
            hosts, paths = {row.host for row in charles}, {row.path for row in charles}
            tap = [row for row in tap if row.host in hosts or row.path in paths]
        ours = self._sight(tap)
        self._known = ours | theirs
        return find_pairs(list(ours.values()), list(theirs.values()))

    def _sight(self, rows: list[Any]) -> dict[tuple[int, int], Sighting]:
        versions = {(row.id, row.change): row for row in rows}
        found = {version: self._known[version] for version in versions if version in self._known}
        unknown = [row for version, row in versions.items() if version not in found]
        for batch in in_batches(unknown, lambda row: row.weight):
            flows = self._store.load([row.id for row in batch], max_frames=0)
            found |= {(row.id, row.change): Sighting.of(flows[row.id]) for row in batch if row.id in flows}
        return found


def _singles(*columns: ColumnElement[Any]) -> Any:
    """Flows without a twin that may have crossed a proxy. MCP calls do so over HTTP, and not over stdio."""
    crossed = (BUCKET.c.source != Source.FILE.value) & ~BUCKET.c.replayed
    over_http = (BUCKET.c.source != Source.MCP.value) | FLOW.c.folded_url.startswith("http")
    joined = select(*columns).join_from(FLOW, BUCKET, BUCKET.c.id == FLOW.c.bucket_id)
    return joined.where(FLOW.c.twin_id.is_(None), crossed, over_http)


def _near(rows: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    periods = {other.started // _LONGEST_HOLD + step for other in others for step in (-1, 0, 1)}
    return [row for row in rows if row.started // _LONGEST_HOLD in periods]
