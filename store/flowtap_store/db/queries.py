"""Running a compiled filter. Every read is short, and a scan holds only one batch of flows at a time."""

import time
from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import cached_property
from itertools import batched
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, Text, cast, exists, false, func, not_, select, true, tuple_

from flowtap_store.db.buckets import Bucket, read_buckets
from flowtap_store.db.copies import has_copies, later_copies
from flowtap_store.db.database import Database
from flowtap_store.db.filter_sql import SqlCondition, compile_filter
from flowtap_store.db.loading import in_batches, load_flows
from flowtap_store.db.tables import BUCKET, FLOW
from flowtap_store.filter.filter import AllOf, Filter
from flowtap_store.filter.text_search import text_searches
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.flow import Flow, Source

LARGEST_PAGE = 10_000
_DENSE = 50
"""Where more than one flow in so many passes the buckets, walking all flows in order finds a page soonest."""


class Order(StrEnum):
    NEWEST = "newest"
    OLDEST = "oldest"
    DURATION = "duration"
    SIZE = "size"
    CHANGED = "changed"
    """In the order in which flows were last saved."""


class Position(NamedTuple):
    """A place in an order."""

    rank: int
    id: int


class Entry(NamedTuple):
    """What is known of a flow without loading it."""

    rank: int
    id: int
    bucket_id: int
    duration: int
    request_size: int
    response_size: int
    weight: int
    frames: int

    @property
    def position(self) -> Position:
        return Position(self.rank, self.id)


class Tally(NamedTuple):
    bucket: Bucket
    path: str
    request_size: int
    response_size: int
    durations: list[int]
    """One for each flow: microseconds, or -1."""
    slowest: tuple[int, int]
    """A duration and an id."""


_RANKS: dict[Order, ColumnElement[int]] = {
    Order.NEWEST: FLOW.c.started,
    Order.OLDEST: FLOW.c.started,
    Order.DURATION: FLOW.c.duration,
    Order.SIZE: FLOW.c.request_size + FLOW.c.response_size,
    Order.CHANGED: FLOW.c.change,
}
_ASCENDING = (Order.OLDEST, Order.CHANGED)


class Query:
    """A filter and an order. `count` and `entries` apply the SQL part; `scan` applies the rest too."""

    def __init__(self, database: Database, filter: Filter, order: Order = Order.NEWEST) -> None:
        self.database = database
        self.filter = filter
        self.searches = text_searches(filter)
        self._sql = compile_filter(filter)
        self._on_bucket = [not_(BUCKET.c.hidden), *self._sql.on_bucket]
        self.remainder = AllOf(tuple(self._sql.in_memory))
        """The part of the filter that SQL does not answer."""
        self.order = order

    @property
    def needs_scan(self) -> bool:
        return bool(self.remainder.parts)

    def changed_between(self, after: int, through: int) -> "Query":
        """Narrow the query to the flows that were last saved within a range of change numbers."""
        narrowed = Query(self.database, self.filter, self.order)
        narrowed._sql.on_flow.append(FLOW.c.change.between(after + 1, through))
        return narrowed

    def buckets(self) -> dict[int, Bucket]:
        """Return the buckets that may hold matches, by their ids."""
        with self.database.read() as connection:
            return read_buckets(connection, *self._on_bucket)

    def count(self, after: Position | None = None) -> int:
        """Buckets give their own counts where they decide the whole filter. Elsewhere flows are counted."""
        undecided = self._undecided(after)
        decided, candidates, stored = self._bucket_totals(not_(undecided), undecided)
        if not candidates:
            return decided
        counting = select(func.count()).select_from(FLOW)
        with self.database.read() as connection:
            counted = connection.execute(self._filtered(counting, after, candidates * _DENSE > stored, undecided))
            return decided + int(counted.scalar_one())

    def entries(
        self, after: Position | None = None, first_page: int = 500, total: int | None = None
    ) -> Iterator[Entry]:
        """A `total` that is known already helps to choose the index."""
        passing, stored = self._bucket_totals(true())
        rank = _RANKS[self.order]
        if self._sql.on_flow and total is not None and total * _DENSE < stored:
            rank += 0  # Few match, so the filter's own index beats walking all flows in order.
        ordering = (rank, FLOW.c.id) if self.order in _ASCENDING else (rank.desc(), FLOW.c.id.desc())
        listing = select(rank.label("rank"), *FLOW.c[Entry._fields[1:]]).order_by(*ordering)
        page = first_page
        while passing:
            stop_if_cancelled()
            with self.database.read() as connection:
                rows = connection.execute(self._filtered(listing, after, passing * _DENSE > stored).limit(page)).all()
            yield from map(Entry._make, rows)
            if len(rows) < page:
                return
            after, page = Position(rows[-1].rank, rows[-1].id), min(page * 10, LARGEST_PAGE)

    def tallies(self, *, by_path: bool, among: Sequence[int] | None = None) -> Iterator[Tally]:
        """Add up the flows that pass the SQL part, or those `among` some ids. A bucket may come more than once."""
        pairs = func.aggregate_strings(cast(FLOW.c.duration, Text) + " " + cast(FLOW.c.id, Text), " ")
        groups = [FLOW.c.bucket_id, FLOW.c.path] if by_path else [FLOW.c.bucket_id]
        sums = select(func.sum(FLOW.c.request_size), func.sum(FLOW.c.response_size), pairs, *groups).group_by(*groups)
        chunks = [] if among is None else [sums.where(FLOW.c.id.in_(ids)) for ids in batched(among, 10_000)]
        with self.database.read() as connection:
            buckets = read_buckets(connection, *self._on_bucket)
            statements = [self._filtered(sums, None, is_dense=False)] if among is None else chunks
            rows: list[Any] = [row for statement in statements for row in connection.execute(statement)]
        for sent, received, durations_and_ids, bucket_id, *path in rows:
            stop_if_cancelled()
            if bucket := buckets.get(bucket_id):
                numbers = list(map(int, durations_and_ids.split()))
                slowest = max(zip(numbers[::2], numbers[1::2], strict=True))
                yield Tally(bucket, "".join(path), int(sent), int(received), numbers[::2], slowest)

    def scan(self, after: Position | None = None, seconds: float | None = None) -> "Scan":
        return Scan(self, after, seconds)

    def _undecided(self, after: Position | None) -> SqlCondition:
        """The buckets in which only some flows may pass."""
        if self._sql.on_flow or after:
            return true()
        undecided = not_(BUCKET.c.plain_ids) if self._sql.on_path else false()
        return undecided | (BUCKET.c.source == Source.FILE.value) if self._is_first_copy else undecided

    @cached_property
    def _is_first_copy(self) -> list[SqlCondition]:
        """The condition that no earlier copy of a flow matches too. A store without copies needs none."""
        with self.database.read() as connection:
            if not has_copies(connection):
                return []
        is_in_bucket = FLOW.c.bucket_id.in_(select(BUCKET.c.id).where(*self._sql.on_bucket).correlate(None))
        later = later_copies(is_in_bucket, *self._sql.on_flow, *self._sql.on_path).subquery()
        return [~exists().where(later.c.id == FLOW.c.id)]

    def _bucket_totals(self, *kinds: SqlCondition) -> list[int]:
        """The flows in the passing buckets of each kind, and then those in all buckets."""
        flows = func.sum(BUCKET.c.flows)
        totals = select(*(flows.filter(*self._on_bucket, kind) for kind in kinds), flows)
        with self.database.read() as connection:
            return [int(total or 0) for total in connection.execute(totals).one()]

    def _filtered(self, query: Select[Any], after: Position | None, is_dense: bool, *also: SqlCondition) -> Select[Any]:
        # Adding 0 keeps the planner off the bucket index, which would sort every flow that passes.
        bucket = FLOW.c.bucket_id + 0 if is_dense else FLOW.c.bucket_id
        passing = select(BUCKET.c.id).where(*self._on_bucket, *also)
        query = query.where(bucket.in_(passing), *self._sql.on_flow, *self._sql.on_path, *self._is_first_copy)
        if after is None:
            return query
        place = tuple_(_RANKS[self.order], FLOW.c.id)
        return query.where(place > tuple(after) if self.order in _ASCENDING else place < tuple(after))


class Scan:
    """Yields the flows that match, whole, until they or the time run out."""

    def __init__(self, query: Query, after: Position | None, seconds: float | None) -> None:
        self.examined = 0
        self.timed_out = False
        self.unsearched: list[int] = []
        """Flows that did not match, but whose bodies were not all there to be searched."""
        self._query = query
        self._after, self._seconds = after, seconds
        self._last: Entry | None = None

    @property
    def position(self) -> Position | None:
        """Of the last flow examined."""
        return self._last.position if self._last else self._after

    def __iter__(self) -> Iterator[tuple[Entry, Flow]]:
        deadline = None if self._seconds is None else time.monotonic() + self._seconds
        for batch in in_batches(self._query.entries(self.position), lambda entry: entry.weight):
            entries = {entry.id: entry for entry in batch}
            with self._query.database.read() as connection:
                flows = load_flows(connection, list(entries))
            for flow in flows:
                stop_if_cancelled()
                if deadline and self.examined and time.monotonic() > deadline:
                    self.timed_out = True
                    return
                self.examined += 1
                self._last = entries[flow.id]
                if self._query.remainder.matches(flow):
                    yield self._last, flow
                elif any(search.is_blind_to(flow) for search in self._query.searches):
                    self.unsearched.append(flow.id)
