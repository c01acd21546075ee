"""Positions in a listing, for a front end that scrolls both ways from any row."""

from flowtap.analysis.cursors import Cursor
from flowtap_store.db.queries import Order as Order
from flowtap_store.db.queries import Position as Position
from flowtap_store.filter.filter import Filter

BEFORE_ALL = Position(-(2**62), 0)


def position_of(cursor: str, filter: Filter) -> Position:
    """Return the position that a row's `cursor`, or a page's `more`, stands for."""
    position = Cursor.parse(cursor, str(filter)).position
    assert position, "the cursor continues a listing"
    return position


def cursor_after(position: Position, order: Order, filter: Filter) -> str:
    """Return the cursor that lists the matches beyond a position."""
    return Cursor(order=order, position=position).format(str(filter))
