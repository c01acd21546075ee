"""A window on the flows that match a filter: a few hundred rows, oldest first, and the way to all the others.

Windows are immutable, so one can be drawn while a thread reads the next. Every match lies in `rows`, or beyond one of
the two edges.
"""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from flowtap.analysis.cursors import Cursor
from flowtap.analysis.listing import Page, Row
from flowtap.api import Traffic
from flowtap_store.db.queries import Order, Position

PAGE = 150
_MARGIN = 75
"""More rows are read once the selection is this near an edge."""
_REACH = _MARGIN + PAGE
"""Rows that are further from the selection are let go."""


@dataclass(frozen=True)
class Edge:
    """The matches that lie beyond a position. Without one, that is all of them."""

    position: Position | None = None
    count: int = 0
    is_counted: bool = False
    """Otherwise `count` is a lower bound, since a search has not reached the end."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Window:
    traffic: Traffic
    filter: str
    changes: str
    stored: int
    """How many flows the store has, whatever the filter."""
    caveats: list[str]
    rows: tuple[Row, ...] = ()
    positions: tuple[Position, ...] = ()
    older: Edge | None = None
    newer: Edge | None = None

    @classmethod
    def at_newest(cls, traffic: Traffic, filter: str) -> Self:
        return replace(cls._empty(traffic, filter), older=Edge())._with_older()

    @classmethod
    def at_oldest(cls, traffic: Traffic, filter: str) -> Self:
        return replace(cls._empty(traffic, filter), newer=Edge())._with_newer()

    @classmethod
    def around(cls, traffic: Traffic, filter: str, place: Position) -> Self:
        just_before = place._replace(id=place.id - 1)
        window = replace(cls._empty(traffic, filter), older=Edge(place), newer=Edge(just_before))
        return window._with_older()._with_newer()

    @classmethod
    def _empty(cls, traffic: Traffic, filter: str) -> Self:
        everything = traffic.page(limit=0)
        return cls(
            traffic=traffic,
            filter=filter,
            changes=everything.changes,
            stored=everything.total,
            caveats=traffic.caveats(filter),
        )

    @property
    def passed(self) -> int:
        """How many matches come before the rows."""
        return self.older.count if self.older else 0

    @property
    def total(self) -> int:
        return self.passed + len(self.rows) + (self.newer.count if self.newer else 0)

    @property
    def is_counted(self) -> bool:
        return all(edge.is_counted for edge in (self.older, self.newer) if edge)

    def index(self, place: Position | None) -> int:
        """Of the row at or after `place`, else of the last. Here and below, None stands for the newest row."""
        last = max(len(self.rows) - 1, 0)
        return last if place is None else min(bisect_left(self.positions, place), last)

    def is_short(self, place: Position | None) -> bool:
        """Whether there are rows to read near `place`."""
        return self._lacks_older(place) or self._lacks_newer(place)

    def advanced(self, place: Position | None) -> Self:
        """Take in what has changed in the store, and read on if `place` is near an edge."""
        window = self._updated(place)
        if window._lacks_older(place):
            window = window._with_older()
        return window._with_newer() if window._lacks_newer(place) else window

    def trimmed(self, place: Position | None) -> Self:
        start, end = max(self.index(place) - _REACH, 0), self.index(place) + _REACH
        window = replace(self, rows=self.rows[start:end], positions=self.positions[start:end])
        if start:
            window = replace(window, older=_moved(self.older, window.positions[0], start))
        if end < len(self.rows):
            window = replace(window, newer=_moved(self.newer, window.positions[-1], len(self.rows) - end))
        return window

    def _lacks_older(self, place: Position | None) -> bool:
        return self.older is not None and self.index(place) < _MARGIN

    def _lacks_newer(self, place: Position | None) -> bool:
        return self.newer is not None and len(self.rows) - self.index(place) <= _MARGIN

    def _updated(self, place: Position | None) -> Self:
        now, touched = self._empty(self.traffic, self.filter), self.traffic.page(limit=PAGE, cursor=self.changes)
        matching = touched
        if self.filter and touched.total and not touched.more:
            matching = self.traffic.page(self.filter, limit=PAGE, cursor=self.changes)
        if matching.more or now.stored < self.stored:  # After a flood or a pruning, starting afresh is the cheapest.
            if place is None:
                return self.at_newest(self.traffic, self.filter)
            return self.around(self.traffic, self.filter, place)

        changed = self._placed(matching).items()
        inside = {place: row for place, row in changed if not (self._is_older(place) or self._is_newer(place))}
        window = self._merged(inside, without=(row.id for row in touched.rows))
        window = replace(window, changes=touched.changes, stored=now.stored, caveats=now.caveats)
        places = [_position(row.cursor, "") for row in touched.rows]
        if self.older and any(self._is_older(position) for position in places):
            window = replace(window, older=self._recounted(self.older, Order.NEWEST))
        if self.newer and any(self._is_newer(position) for position in places):
            window = replace(window, newer=self._recounted(self.newer, Order.OLDEST))
        return window

    def _is_older(self, position: Position) -> bool:
        return bool(self.older and self.older.position and position < self.older.position)

    def _is_newer(self, position: Position) -> bool:
        return bool(self.newer and self.newer.position and position > self.newer.position)

    def _with_older(self) -> Self:
        window, edge = self._reading(self.older, Order.NEWEST)
        return replace(window, older=edge)

    def _with_newer(self) -> Self:
        window, edge = self._reading(self.newer, Order.OLDEST)
        return replace(window, newer=edge)

    def _reading(self, edge: Edge | None, order: Order) -> tuple[Self, Edge | None]:
        page = self._beyond(edge or Edge(), order, PAGE)
        rest = (
            Edge(_position(page.more, self.filter), page.total - len(page.rows), not page.coverage)
            if page.more
            else None
        )
        return self._merged(self._placed(page)), rest

    def _recounted(self, edge: Edge, order: Order) -> Edge:
        page = self._beyond(edge, order, 0)
        return Edge(edge.position, page.total, not page.coverage)

    def _beyond(self, edge: Edge, order: Order, limit: int) -> Page:
        cursor = Cursor(order=order, position=edge.position).format(self.filter) if edge.position else None
        return self.traffic.page(self.filter, sort=order, limit=limit, cursor=cursor)

    def _placed(self, page: Page) -> dict[Position, Row]:
        return {_position(row.cursor, self.filter): row for row in page.rows}

    def _merged(self, added: dict[Position, Row], without: Iterable[int] = ()) -> Self:
        gone = {*without, *(row.id for row in added.values())}
        rows = {place: row for place, row in zip(self.positions, self.rows, strict=True) if row.id not in gone} | added
        positions = tuple(sorted(rows))
        return replace(self, positions=positions, rows=tuple(rows[place] for place in positions))


def _position(cursor: str, filter: str) -> Position:
    position = Cursor.parse(cursor, filter).position
    assert position, "it continues a listing"
    return position


def _moved(edge: Edge | None, position: Position, over: int) -> Edge:
    return Edge(position, edge.count + over, edge.is_counted) if edge else Edge(position, over, is_counted=True)
