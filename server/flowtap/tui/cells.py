"""A flow as one line of the table. Narrow terminals get fewer columns."""

import math
from collections.abc import Callable
from typing import NamedTuple

from rich.text import Text

from flowtap.analysis.listing import Row
from flowtap.render.calls import outcome
from flowtap.render.listing import short_time, subject
from flowtap.render.text import one_line
from flowtap_store.units import format_duration, format_size

_BAR_WIDTH = 8
_FULL_BAR_MS = 10_000
_SLOW_MS = 1000
_EIGHTHS = " ▏▎▍▌▋▊▉"
_LONGEST_SUBJECT = 400
_WITHOUT_STATUS = {"error": "err", "cancelled": "err", "pending": "…", "sent": ""}
_OUTCOME_STYLES = {"error": "bold red", "cancelled": "bold red", "pending": "cyan", "raw": "yellow"}


class _Column(NamedTuple):
    title: str
    width: int
    """0 takes the room that the others leave."""
    cell: Callable[[Row], Text]
    is_number: bool = False
    needs: int = 0
    """The table's width below which it is left out."""


def bar(cells: float) -> str:
    whole, eighths = divmod(max(1, round(cells * 8)), 8)
    return "█" * whole + _EIGHTHS[eighths].strip()


def _timing(row: Row) -> Text:
    """On a fixed logarithmic scale, so that a bar keeps its length whatever its neighbours are."""
    if row.duration_ms is None:
        return Text()
    share = math.log1p(min(max(row.duration_ms, 0), _FULL_BAR_MS) / 10) / math.log1p(_FULL_BAR_MS / 10)
    return Text(bar(share * _BAR_WIDTH), "yellow" if row.duration_ms >= _SLOW_MS else "cyan")


def _outcome(row: Row) -> Text:
    ending = outcome(row)
    return Text(str(row.status or _WITHOUT_STATUS.get(ending, ending)), _OUTCOME_STYLES.get(ending, "green"))


def _called(row: Row) -> Text:
    return Text.assemble(
        one_line(subject(row), _LONGEST_SUBJECT),
        ("".join(f" {flag}" for flag in row.flags), "cyan"),
        (f" {one_line(row.error, _LONGEST_SUBJECT)}" if row.error else "", "red"),
    )


def _columns(width: int, highest_id: int) -> list[_Column]:
    columns = [
        _Column("#", len(str(highest_id)) + 1, lambda row: Text(str(row.id), "dim"), is_number=True),
        _Column("time", 10, lambda row: Text(short_time(row.started), "dim"), needs=100),
        _Column("method", 7, lambda row: Text(one_line(row.method, 7), "bold")),
        _Column("", 3, _outcome),
        _Column("flow", 0, _called),
        _Column("size", 9, lambda row: Text(format_size(row.request_size + row.response_size)), True, needs=90),
        _Column("took", 6, lambda row: Text(format_duration(row.duration_ms)), is_number=True),
        _Column("", _BAR_WIDTH, _timing, needs=56),
    ]
    return [column for column in columns if width >= column.needs]


def table_line(row: Row | None, width: int, highest_id: int) -> Text:
    """Without a row, the titles."""
    columns = _columns(width, highest_id)
    rest = max(1, width - sum(column.width + 1 for column in columns))
    line = Text()
    for column in columns:
        cell = column.cell(row) if row else Text(column.title, "bold")
        cell.truncate(column.width or rest, overflow="ellipsis")
        cell.align("right" if column.is_number else "left", column.width or rest)
        line.append(cell).append(" ")
    return line
