"""Queries for the flows that may yet be paired: those of Charles and of the tap that have no twin.

Here "the tap" includes MCP calls over HTTP, which may cross Charles too. Times are epoch seconds, each by the clock
of the proxy that recorded the flow.
"""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, func, select, tuple_

from flowtap_store.db.database import Database
from flowtap_store.db.tables import BUCKET, FLOW
from flowtap_store.model.flow import Source
from flowtap_store.units import to_micros, to_seconds


class UnpairedRow(NamedTuple):
    """What pairing needs to know of a flow before it loads it."""

    id: int
    change: int
    weight: int
    started: float
    host: str
    path: str
    folded_url: str


class UnpairedFlows:
    """The unpaired flows of one side: Charles's, or the tap's."""

    def __init__(self, database: Database, *, at_charles: bool) -> None:
        self._database = database
        self._at_charles = at_charles

    def changed_span(self, changed_after: int, started_before: float | None = None) -> tuple[float, float] | None:
        """Return the first and the last start among the flows that changed after a change number, if any did."""
        started = FLOW.c.started + 0  # This keeps the planner on the few flows that changed.
        query = self._select(func.min(started), func.max(started)).where(FLOW.c.change > changed_after)
        if started_before is not None:
            query = query.where(started <= to_micros(started_before))
        with self._database.read() as connection:
            first, last = connection.execute(query).one()
        if first is None:
            return None
        return to_seconds(first), to_seconds(last)

    def started_between(self, first: float, last: float) -> list[UnpairedRow]:
        """Return the flows that started within a span of time, both ends included."""
        return self._rows(FLOW.c.started.between(to_micros(first), to_micros(last)))

    def newest_at_shared_endpoints(self, most: int) -> list[UnpairedRow]:
        """Return the last flows stored, of those whose endpoint has unpaired flows on the other side too."""
        endpoint = BUCKET.c["host", "method", "endpoint"]
        theirs = select(*endpoint).where(_is_unpaired(at_charles=not self._at_charles)).correlate(None)
        buckets = select(BUCKET.c.id).where(_is_unpaired(at_charles=self._at_charles), tuple_(*endpoint).in_(theirs))
        ids = select(FLOW.c.id).where(FLOW.c.bucket_id.in_(buckets.correlate(None)))
        newest = ids.order_by((FLOW.c.id + 0).desc()).limit(most)  # Adding 0 keeps the planner on those buckets.
        return self._rows(FLOW.c.id.in_(newest.correlate(None)))

    def _rows(self, condition: ColumnElement[bool]) -> list[UnpairedRow]:
        started = FLOW.c.started / 1e6  # In seconds.
        columns = (*FLOW.c["id", "change", "weight"], started, BUCKET.c.host, *FLOW.c["path", "folded_url"])
        with self._database.read() as connection:
            return [UnpairedRow(*row) for row in connection.execute(self._select(*columns).where(condition))]

    def _select(self, *columns: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
        over_http = (BUCKET.c.source != Source.MCP.value) | FLOW.c.folded_url.startswith("http")
        joined = select(*columns).join_from(FLOW, BUCKET, BUCKET.c.id == FLOW.c.bucket_id)
        return joined.where(_is_unpaired(at_charles=self._at_charles), FLOW.c.twin_id.is_(None), over_http)


def _is_unpaired(*, at_charles: bool) -> ColumnElement[bool]:
    """Return the condition that a bucket holds one side's unpaired flows. Imports and replays crossed no proxy."""
    if at_charles:
        return (BUCKET.c.source == Source.CHARLES.value) & ~BUCKET.c.hidden
    at_tap = BUCKET.c.source.not_in([Source.CHARLES.value, Source.FILE.value])
    return at_tap & ~BUCKET.c.replayed & (BUCKET.c.twin_capture_id == 0)
