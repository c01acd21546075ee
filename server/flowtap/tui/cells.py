"""A flow as one line of the table. Narrow terminals get fewer columns."""

import math
from collections.abc import Callable
from typing import NamedTuple

from rich.text import Text

from flowtap.analysis.listing import ListedFlow
from flowtap.render.calls import outcome
from flowtap.render.listing import short_time, subject
from flowtap.render.text import brief_notes, one_line
from flowtap_store.units import format_duration, format_size

_BAR_WIDTH = 8
_FULL_BAR_MS = 10_000
_SLOW_MS = 1000
_EIGHTHS = " ▏▎▍▌▋▊▉"
_MAX_SUBJECT_LENGTH = 400
_STATUS_BY_OUTCOME = {"error": "err", "cancelled": "err", "pending": "…", "sent": ""}
_OUTCOME_STYLES = {"error": "bold red", "cancelled": "bold red", "pending": "cyan", "raw": "yellow"}
_RULE_STYLES = {"paused": "bold reverse yellow", "mocked": "magenta", "rewritten": "magenta", "throttled": "magenta"}


class _Column(NamedTuple):
    title: str
    width: int
    """0 takes the width that the others leave."""
    cell: Callable[[ListedFlow], Text]
    is_number: bool = False
    min_table_width: int = 0
    """In a narrower table, the column is left out."""


def bar(cells: float) -> str:
    """Draw a bar of this many cells, to the nearest eighth."""
    whole, eighths = divmod(max(1, round(cells * 8)), 8)
    return "█" * whole + _EIGHTHS[eighths].strip()


def _duration_bar(row: ListedFlow) -> Text:
    """Draw the duration on a fixed logarithmic scale, so that a bar's length does not depend on other rows."""
    if row.duration_ms is None:
        return Text()
    milliseconds = min(max(row.duration_ms, 0), _FULL_BAR_MS)
    share = math.log1p(milliseconds / 10) / math.log1p(_FULL_BAR_MS / 10)
    return Text(bar(share * _BAR_WIDTH), "yellow" if row.duration_ms >= _SLOW_MS else "cyan")


def _status(row: ListedFlow) -> Text:
    ending = outcome(row)
    return Text(str(row.status or _STATUS_BY_OUTCOME.get(ending, ending)), _OUTCOME_STYLES.get(ending, "green"))


def _description(row: ListedFlow) -> Text:
    text = Text()
    for flag in row.flags:
        if flag in _RULE_STYLES:  # In front, where a long URL cannot push it out of view.
            text.append(flag, _RULE_STYLES[flag]).append(" ")
    if row.user_notes:
        text.append("✎ ", "yellow")
    text.append(one_line(subject(row), _MAX_SUBJECT_LENGTH))
    text.append("".join(f" {flag}" for flag in row.flags if flag not in _RULE_STYLES), "cyan")
    if row.error:
        text.append(f" {one_line(row.error, _MAX_SUBJECT_LENGTH)}", "red")
    return text.append(brief_notes(row.user_notes), "yellow")


def _size(row: ListedFlow) -> Text:
    return Text(format_size(row.request_size + row.response_size))


def _columns(width: int, highest_id: int) -> list[_Column]:
    columns = [
        _Column("#", len(str(highest_id)) + 1, lambda row: Text(str(row.id), "dim"), is_number=True),
        _Column("time", 10, lambda row: Text(short_time(row.started), "dim"), min_table_width=100),
        _Column("method", 7, lambda row: Text(one_line(row.method, 7), "bold")),
        _Column("", 3, _status),
        _Column("flow", 0, _description),
        _Column("size", 9, _size, is_number=True, min_table_width=90),
        _Column("took", 6, lambda row: Text(format_duration(row.duration_ms)), is_number=True),
        _Column("", _BAR_WIDTH, _duration_bar, min_table_width=56),
    ]
    return [column for column in columns if width >= column.min_table_width]


def table_line(row: ListedFlow | None, width: int, highest_id: int) -> Text:
    """Lay out one row or, without a row, the titles."""
    columns = _columns(width, highest_id)
    rest = max(1, width - sum(column.width + 1 for column in columns))
    line = Text()
    for column in columns:
        cell = column.cell(row) if row else Text(column.title, "bold")
        cell.truncate(column.width or rest, overflow="ellipsis")
        cell.align("right" if column.is_number else "left", column.width or rest)
        line.append(cell).append(" ")
    return line
