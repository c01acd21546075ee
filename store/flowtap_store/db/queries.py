"""Running a compiled filter. Every read is short."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from functools import cached_property
from itertools import batched
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, Text, cast, exists, false, func, not_, select, true, tuple_

from flowtap_store.db.buckets import Bucket, read_buckets
from flowtap_store.db.copies import has_copies, later_copies
from flowtap_store.db.database import Database
from flowtap_store.db.filter_sql import SqlCondition, compile_filter
from flowtap_store.db.scanning import Scan
from flowtap_store.db.tables import BUCKET, DETAIL, FLOW
from flowtap_store.db.text_index.candidates import FLOWS_WORTH_INDEXING, Candidates
from flowtap_store.db.text_index.needles import Needles
from flowtap_store.filter.filter import AllOf, Filter
from flowtap_store.filter.secret_guard import Confirmed
from flowtap_store.filter.text_search import text_searches
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.flow import Source

LARGEST_PAGE = 10_000
_DENSE_RATIO = 50
"""If more than one flow in this many passes, reading all flows in order finds a page sooner than the bucket index."""


class Order(StrEnum):
    """The order in which a query lists flows."""

    NEWEST = "newest"
    OLDEST = "oldest"
    DURATION = "duration"
    SIZE = "size"
    CHANGED = "changed"
    """In the order in which flows were last saved."""


class Position(NamedTuple):
    """A place in an order. `rank` is the value that the order sorts by, such as the start time."""

    rank: int
    id: int


class FlowEntry(NamedTuple):
    """What is known of a flow without loading it."""

    rank: int
    id: int
    bucket_id: int
    duration: int
    request_size: int
    response_size: int
    weight: int
    frames: int
    page: int
    started: int
    change: int

    @property
    def position(self) -> Position:
        return Position(self.rank, self.id)


class BucketTotals(NamedTuple):
    """The totals of some flows of one bucket."""

    bucket: Bucket
    request_size: int
    response_size: int
    durations: list[int]
    """One for each flow: microseconds, or -1."""
    slowest: tuple[int, int]
    """The duration and the id of the slowest flow."""
    first_started: int
    last_started: int
    path: str = ""
    """This and the next two are only read if the flows were split by them."""
    url: str = ""
    page: int = 0


_RANKS: dict[Order, ColumnElement[int]] = {
    Order.NEWEST: FLOW.c.started,
    Order.OLDEST: FLOW.c.started,
    Order.DURATION: FLOW.c.duration,
    Order.SIZE: FLOW.c.request_size + FLOW.c.response_size,
    Order.CHANGED: FLOW.c.change,
}
_ASCENDING = (Order.OLDEST, Order.CHANGED)


class Query:
    """A filter and an order. `count` and `entries` apply the SQL part; `scan` applies the rest too.

    If a `guarded` form of the filter is given, that decides what matches.
    """

    def __init__(
        self, database: Database, filter: Filter, order: Order = Order.NEWEST, guarded: Filter | None = None
    ) -> None:
        self.database = database
        self.filter = filter
        self.searches = text_searches(filter)
        self.searched_parts = {part for search in self.searches for part in search.parts}
        self.guarded = guarded
        self._sql = compile_filter(guarded or filter)
        for part in self._sql.in_memory:
            if isinstance(part, Confirmed):
                narrowing = compile_filter(part.candidates)
                self._sql.on_bucket += narrowing.on_bucket
                self._sql.on_flow += narrowing.on_flow + narrowing.on_path
        self._on_bucket = [not_(BUCKET.c.hidden), *self._sql.on_bucket]
        self.remainder = AllOf(tuple(self._sql.in_memory))
        """The part of the filter that SQL does not answer."""
        self.order = order
        self._keeps_copies = False
        self._asks_index = True
        self.has_scanned_a_match = threading.Event()
        """Shared with the queries that are made from this one."""

    @property
    def needs_scan(self) -> bool:
        return bool(self.remainder.parts)

    @property
    def leaves_out_copies(self) -> bool:
        return bool(self._first_copy_conditions)

    def changed_between(self, after: int, through: int) -> "Query":
        """Narrow the query to the flows that were last saved within a range of change numbers."""
        narrowed = self._copy()
        narrowed._sql.on_flow.append(FLOW.c.change.between(after + 1, through))
        narrowed._asks_index = through - after >= FLOWS_WORTH_INDEXING
        return narrowed

    def with_copies(self) -> "Query":
        """Widen the query, so that an exchange that several captures hold matches once in each."""
        widened = self._copy()
        widened._keeps_copies = True
        return widened

    def _copy(self) -> "Query":
        query = Query(self.database, self.filter, self.order, self.guarded)
        query.has_scanned_a_match = self.has_scanned_a_match
        return query

    @cached_property
    def needles(self) -> Needles:
        return Needles(self.guarded or self.filter, self.remainder)

    @cached_property
    def candidates(self) -> Candidates | None:
        """What the text index knows of the filter, if that helps."""
        if not self._asks_index:
            return None
        return Candidates.find(self.database, self.needles, self.searched_parts, self.count)

    def _shortlist(self) -> list[SqlCondition]:
        """Return the index's condition, if it has one. It is for the whole filter, and so not for a mere SQL part."""
        if self.needs_scan or self.candidates is None:
            return []
        return self.candidates.shortlist()

    def buckets(self) -> dict[int, Bucket]:
        """Return the buckets that may hold matches, by their ids."""
        with self.database.read() as connection:
            return read_buckets(connection, *self._on_bucket)

    def count(self, after: Position | None = None) -> int:
        """Count the flows that pass the SQL part. Where the bucket decides that, its own count is used."""
        undecided = self._undecided(after)
        decided, candidates, stored = self._bucket_totals(not_(undecided), undecided)
        if not candidates:
            return decided
        shortlist = self._shortlist()
        is_dense = bool(shortlist) or candidates * _DENSE_RATIO > stored
        counting = select(func.count()).select_from(FLOW).where(*shortlist)
        counting = self._filtered(counting, after, is_dense, undecided)
        with self.database.read() as connection:
            return decided + int(connection.execute(counting).scalar_one())

    def entries(
        self,
        after: Position | None = None,
        first_page: int = 500,
        total: int | None = None,
        shortlist: Sequence[SqlCondition] = (),
    ) -> Iterator[FlowEntry]:
        """Yield the flows that pass the SQL part, in order. A known `total` helps to choose the index.

        A `shortlist` from the text index narrows them further.
        """
        passing, stored = self._bucket_totals(true())
        if not passing:
            return
        shortlist = shortlist or self._shortlist()
        is_dense = bool(shortlist) or passing * _DENSE_RATIO > stored
        rank = _RANKS[self.order]
        if shortlist or (self._sql.on_flow and total is not None and total * _DENSE_RATIO < stored):
            rank += 0  # Few match. Adding 0 makes the planner use the filter's index, and not that of the order.
        listing = select(rank.label("rank"), *FLOW.c[FlowEntry._fields[1:]]).where(*shortlist)
        if self.order in _ASCENDING:
            listing = listing.order_by(rank, FLOW.c.id)
        else:
            listing = listing.order_by(rank.desc(), FLOW.c.id.desc())
        page_size = first_page
        while True:
            stop_if_cancelled()
            page = self._filtered(listing, after, is_dense).limit(page_size)
            with self.database.read() as connection:
                rows = connection.execute(page).all()
            yield from map(FlowEntry._make, rows)
            if len(rows) < page_size:
                return
            after = Position(rows[-1].rank, rows[-1].id)
            page_size = min(page_size * 10, LARGEST_PAGE)

    def tallies(
        self,
        *,
        by_path: bool = False,
        by_url: bool = False,
        by_page: bool = False,
        step: int | None = None,
        among: Iterable[int] | None = None,
    ) -> Iterator[BucketTotals]:
        """Add up the flows that pass the SQL part, or those `among` some ids. A bucket may come more than once.

        With a `step` in microseconds, the flows of one tally started in the same step. Ids are taken in batches.
        """
        asked = [(FLOW.c.path, by_path), (DETAIL.c.url, by_url), (FLOW.c.page, by_page)]
        columns = [column for column, is_asked in asked if is_asked]
        # One string of numbers for each group is much quicker to fetch than a row for each flow.
        pairs = func.aggregate_strings(cast(FLOW.c.duration, Text) + " " + cast(FLOW.c.id, Text), " ")
        sizes = (func.sum(FLOW.c.request_size), func.sum(FLOW.c.response_size))
        times = (func.min(FLOW.c.started), func.max(FLOW.c.started))
        sums: Select[Any] = select(*[FLOW.c.bucket_id, *sizes, pairs, *times, *columns])
        sums = sums.group_by(FLOW.c.bucket_id, *columns)
        if by_url:
            sums = sums.join_from(FLOW, DETAIL, DETAIL.c.flow_id == FLOW.c.id)
        if step:
            sums = sums.group_by(FLOW.c.started // step)
        names = [column.name for column in columns]
        if among is None:
            shortlist = self._shortlist()
            sums = self._filtered(sums.where(*shortlist), None, is_dense=bool(shortlist))
            yield from self._read_tallies(sums, names)
            return
        for ids in batched(among, LARGEST_PAGE):
            is_among = FLOW.c.id.in_(ids)
            has_their_bucket = BUCKET.c.id.in_(select(FLOW.c.bucket_id).where(is_among))
            yield from self._read_tallies(sums.where(is_among), names, has_their_bucket)

    def _read_tallies(self, sums: Select[Any], names: list[str], *on_bucket: SqlCondition) -> Iterator[BucketTotals]:
        with self.database.read() as connection:
            buckets = read_buckets(connection, *self._on_bucket, *on_bucket)
            rows: list[Any] = list(connection.execute(sums))
        for bucket_id, sent, received, durations_and_ids, first, last, *values in rows:
            stop_if_cancelled()
            if bucket_id in buckets:
                numbers = list(map(int, durations_and_ids.split()))
                durations = numbers[::2]
                slowest = max(zip(durations, numbers[1::2], strict=True))
                shared = dict(zip(names, values, strict=True))
                bucket = buckets[bucket_id]
                yield BucketTotals(bucket, int(sent), int(received), durations, slowest, first, last, **shared)

    def scan(self, after: Position | None = None, seconds: float | None = None) -> Scan:
        """Return a scan of the flows that pass the whole filter, which stops after `seconds`."""
        return Scan(self, after, seconds)

    def _undecided(self, after: Position | None) -> SqlCondition:
        """Return the condition for the buckets in which only some flows may pass."""
        if self._sql.on_flow or after:
            return true()
        undecided: SqlCondition = false()
        if self._sql.on_path:
            undecided |= not_(BUCKET.c.plain_ids)
        if self._first_copy_conditions:
            undecided |= BUCKET.c.source == Source.FILE.value
        return undecided

    @cached_property
    def _first_copy_conditions(self) -> list[SqlCondition]:
        """The condition that no earlier copy of a flow matches too. A store without copies needs none."""
        if self._keeps_copies:
            return []
        with self.database.read() as connection:
            if not has_copies(connection):
                return []
        is_in_bucket = FLOW.c.bucket_id.in_(select(BUCKET.c.id).where(*self._sql.on_bucket).correlate(None))
        later = later_copies(is_in_bucket, *self._sql.on_flow, *self._sql.on_path).subquery()
        return [~exists().where(later.c.id == FLOW.c.id)]

    def _bucket_totals(self, *kinds: SqlCondition) -> list[int]:
        """Count the flows in the passing buckets of each kind, and last those in all buckets."""
        flows = func.sum(BUCKET.c.flows)
        totals = select(*(flows.filter(*self._on_bucket, kind) for kind in kinds), flows)
        with self.database.read() as connection:
            return [int(total or 0) for total in connection.execute(totals).one()]

    def _filtered(self, query: Select[Any], after: Position | None, is_dense: bool, *also: SqlCondition) -> Select[Any]:
        """Add the SQL part of the filter to a query on flows. `also` are further conditions on their buckets."""
        bucket: ColumnElement[int] = FLOW.c.bucket_id
        if is_dense:
            bucket += 0  # This keeps the planner off the bucket index, which would sort every flow that passes.
        passing = select(BUCKET.c.id).where(*self._on_bucket, *also)
        # SQLite tests these in order, and searching a row's text is quicker than looking up its bucket.
        query = query.where(*self._sql.on_flow, bucket.in_(passing), *self._sql.on_path, *self._first_copy_conditions)
        if after is None:
            return query
        place = tuple_(_RANKS[self.order], FLOW.c.id)
        if self.order in _ASCENDING:
            return query.where(place > tuple(after))
        return query.where(place < tuple(after))
