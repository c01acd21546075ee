"""A page of flows, one line each."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from flowtap.analysis.listing import ListedFlow, Page
from flowtap.render.text import (
    ANSWER_CHARACTERS,
    Budget,
    brief_notes,
    coverage_line,
    listed,
    one_line,
    unsearched_lines,
)
from flowtap_store.db.queries import Order
from flowtap_store.model.field_path import parse_path, parse_pattern
from flowtap_store.model.json_values import as_text
from flowtap_store.protocols.endpoints import operation_suffix
from flowtap_store.units import counted, format_duration, format_size, format_time_of_day

_ROW_WIDTH = 108
_NARROWEST_PART = 20
"""A URL or an error gets this many characters, even if the row becomes too wide."""
_NARROWEST_FAILURE = 60
"""For what a server said went wrong. Behind a 200, nothing else in the row tells it."""
_OPERATION_WIDTH = 80
_SUBJECT_BESIDE_AN_ERROR = 36
_MATCHES_SHOWN = 9
_NARROWEST_VALUE = 200
_ID_WIDTH = 10
_AROUND_A_VALUE = 50
"""The characters for an id, and for saying that its value was cut."""
_LACKING_NAMED = 10
_SUBJECTS_NAMED = 3
_NAMES_THE_REQUEST = re.compile(r"(?<![\w.])(request\.)?(url|path)\b")
_LINES_AFTER_VALUES = 700
_HEADING_AND_CURSORS = 500
"""The characters kept for the lines around the rows."""
_ORDER_NAMES = {
    Order.NEWEST: "newest first",
    Order.OLDEST: "oldest first",
    Order.DURATION: "slowest first",
    Order.SIZE: "largest first",
    Order.CHANGED: "in order of change",
}


class RowTimes:
    """Writes the times of a series of rows. One gets its date if that is not the day of the one before, or today."""

    def __init__(self) -> None:
        self._date = datetime.now(UTC).date()

    def time(self, timestamp: float, *, with_milliseconds: bool = False) -> str:
        time_of_day = short_time(timestamp)
        if with_milliseconds:
            time_of_day = format_time_of_day(timestamp)
        date = datetime.fromtimestamp(timestamp, UTC).date()
        if date == self._date:
            return time_of_day
        self._date = date
        return f"{date}T{time_of_day}"


def render_page(page: Page) -> str:
    budget = Budget(ANSWER_CHARACTERS - _HEADING_AND_CURSORS)
    notes = [f"Note: {one_line(note, 600)}" for note in page.notes]
    budget.spend(*notes)
    if page.select:
        budget.left -= _LINES_AFTER_VALUES
        width = _value_width(page.rows, budget.left)
        shown = len(budget.take(value_line(row, width) for row in page.rows))
        body = value_lines(page, shown, width) + _subject_lines(page, shown)
    else:
        rows = zip(row_lines(page.rows), page.rows, strict=True)
        body = budget.take("\n".join([line, *match_lines(row)]) for line, row in rows)
        shown = len(body)
    lines = [heading(page, shown), *body, *notes, *unsearched_lines(page.unsearched)]
    if page.coverage:
        lines.append(coverage_line(page.coverage))
    next_page = page.more
    if shown < len(page.rows):
        next_page = page.rows[shown - 1].cursor
    if next_page:
        lines.append(f'Next page: list_flows with the same filter and cursor="{next_page}"')
    if not page.is_final:
        lines.append(f'What arrives or changes after this: cursor="{page.changes}"')
    return "\n".join(lines)


def _value_width(rows: list[ListedFlow], characters: int) -> int:
    """Return the width at which the values just fit. Short ones leave their space to the long ones."""
    lengths = sorted(len(one_line(as_text(row.value), characters)) for row in rows)
    for done, length in enumerate(lengths):
        share = characters // (len(lengths) - done) - _AROUND_A_VALUE
        if length > share:
            return max(_NARROWEST_VALUE, share)
        characters -= length + _ID_WIDTH
    return max([_NARROWEST_VALUE, *lengths])


def value_line(row: ListedFlow, width: int | None = None) -> str:
    """Return a flow's id and the value that was selected from it."""
    if not row.has_value:
        return f"#{row.id} (none)"
    text = as_text(row.value) or '""'
    shown = one_line(text, width)
    if width and shown != one_line(text[: width + 1]):
        shown += f" [{len(text)} characters; use get_flow]"
    return f"#{row.id} {shown}"


def value_lines(page: Page, shown: int, width: int | None = None) -> list[str]:
    """Return a line for each of the first rows that has a value, and one for all those that have none."""
    rows = page.rows[:shown]
    lines = [value_line(row, width) for row in rows if row.has_value]
    lacking = [f"#{row.id}" for row in rows if not row.has_value]
    if not lacking:
        return lines
    line = f"No such field in {counted(len(lacking), 'flow')}: {listed(lacking, _LACKING_NAMED)}."
    if lines and page.passed + shown < page.total and page.select and parse_pattern(page.select):
        term = f"json:{one_line(page.select, 120)}{_test_for_presence(page.select)}"
        line += f" To skip such flows, add {term} to the filter."
    return [*lines, line]


def _subject_lines(page: Page, shown: int) -> list[str]:
    """Say which requests the values are of, if that takes only a line and they do not say so themselves."""
    ids: dict[str, list[str]] = {}
    for row in page.rows[:shown]:
        if row.has_value:
            called = one_line(f"{row.method} {_place(row).partition('?')[0]}{_operation(row)}", _OPERATION_WIDTH)
            ids.setdefault(called, []).append(f"#{row.id}")
    if not 0 < len(ids) <= _SUBJECTS_NAMED or _NAMES_THE_REQUEST.search(page.select or ""):
        return []
    if len(ids) == 1:
        return [f"From {next(iter(ids))}"]
    return ["From " + "; ".join(f"{called} ({listed(own, 3)})" for called, own in ids.items())]


def _test_for_presence(path: str) -> str:
    """Return what to put after a path so that it holds for `false` too. A projection holds if it has items."""
    if parse_path(path) is None:
        return ""
    return "!=null"


def heading(page: Page, shown: int) -> str:
    """Say how many flows match, and which of them follow."""
    noun = "new or changed flow" if page.changes_only else "flow"
    total = counted(page.total, noun)
    if page.coverage:
        total = f"At least {total}"
    if not shown or page.total == 1:
        return f"{total}."
    if shown < page.total:
        return f"{total}; {page.passed + 1}-{page.passed + shown}, {_ORDER_NAMES[page.order]}."
    return f"{total}; {_ORDER_NAMES[page.order]}."


def row_lines(rows: Iterable[ListedFlow]) -> Iterator[str]:
    """Yield a line for each flow. Each has the time of day, and the date where that changes."""
    clock = RowTimes()
    return (row_line(row, clock) for row in rows)


def row_line(row: ListedFlow, clock: RowTimes | None = None) -> str:
    """Return one line for a flow. Its subject and its error are cut to keep the line short."""
    start = f"#{row.id} {one_line(row.method, 12)} "
    place = _place(row)
    end = " " + " ".join([*_row_facts(row), (clock or RowTimes()).time(row.started)])
    narrowest_place = _NARROWEST_PART
    if row.error:
        narrowest_error = _NARROWEST_PART
        if row.status and not row.rpc:
            narrowest_place = _SUBJECT_BESIDE_AN_ERROR
            narrowest_error = _NARROWEST_FAILURE
        end += " ERROR "
        error_width = _ROW_WIDTH - len(start) - len(end) - min(len(place), _SUBJECT_BESIDE_AN_ERROR)
        end += one_line(row.error, max(narrowest_error, error_width))
    place_width = max(narrowest_place, _ROW_WIDTH - len(start) - len(end))
    middle = one_line(place, place_width) + one_line(_operation(row), _OPERATION_WIDTH)
    return start + middle + end + brief_notes(row.user_notes)


def _row_facts(row: ListedFlow) -> list[str]:
    facts = []
    if row.status:
        facts.append(str(row.status))
    if row.duration_ms is not None:
        facts.append(format_duration(row.duration_ms))
    size = row.request_size + row.response_size
    if size:
        facts.append(format_size(size))
    return [*facts, *row.flags]


def match_lines(row: ListedFlow) -> list[str]:
    """Return a line for each field in which the filter's text was found."""
    shown = row.matches[:_MATCHES_SHOWN]
    lines = [f"  {one_line(match.path, 200)}: {one_line(match.snippet, 220)}" for match in shown]
    hidden = len(row.matches) - len(shown) + row.more_matches
    if hidden:
        lines.append(f"  and at least {counted(hidden, 'more field')}")
    return lines


def subject(row: ListedFlow) -> str:
    """Return what was called: a URL without its scheme and with its operation, or an MCP method and tool."""
    return _place(row) + _operation(row)


def _operation(row: ListedFlow) -> str:
    if row.rpc or row.tool:
        return ""
    return operation_suffix(row.url, row.operation)


def _place(row: ListedFlow) -> str:
    if row.rpc and row.tool:
        return f"{row.rpc} {row.tool}"
    if row.rpc:
        return row.rpc
    scheme, separator, rest = row.url.partition("://")
    if separator and scheme.isalnum():
        return rest
    return row.url


def short_time(timestamp: float) -> str:
    """Return the time of day in UTC."""
    return f"{datetime.fromtimestamp(timestamp, UTC):%H:%M:%S}Z"
