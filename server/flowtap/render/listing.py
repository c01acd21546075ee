"""A page of flows, one line each."""

from datetime import UTC, datetime

from flowtap.analysis.listing import ListedFlow, Page
from flowtap.render.text import ANSWER_CHARACTERS, Budget, coverage_line, one_line, unsearched_lines
from flowtap_store.db.queries import Order
from flowtap_store.protocols.endpoints import operation_suffix
from flowtap_store.units import counted, format_duration, format_size

_ROW_WIDTH = 108
_NARROWEST_PART = 20
"""A URL or an error gets this many characters, even if the row becomes too wide."""
_NARROWEST_FAILURE = 60
"""For what a server said went wrong. Behind a 200, nothing else in the row tells it."""
_OPERATION_WIDTH = 80
_SUBJECT_BESIDE_AN_ERROR = 36
_MATCHES_SHOWN = 9
_HEADING_AND_CURSORS = 500
"""The characters kept for the lines around the rows."""
_ORDER_NAMES = {
    Order.NEWEST: "newest first",
    Order.OLDEST: "oldest first",
    Order.DURATION: "slowest first",
    Order.SIZE: "largest first",
    Order.CHANGED: "in order of change",
}


def render_page(page: Page) -> str:
    budget = Budget(ANSWER_CHARACTERS - _HEADING_AND_CURSORS)
    shown = budget.take("\n".join([row_line(row), *match_lines(row)]) for row in page.rows)
    lines = [heading(page, len(shown)), *shown, *unsearched_lines(page.unsearched)]
    if page.coverage:
        lines.append(coverage_line(page.coverage))
    next_page = page.more
    if len(shown) < len(page.rows):
        next_page = page.rows[len(shown) - 1].cursor
    if next_page:
        lines.append(f'Next page: list_flows with the same filter and cursor="{next_page}"')
    lines.append(f'What arrives or changes after this: cursor="{page.changes}"')
    return "\n".join(lines)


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


def row_line(row: ListedFlow) -> str:
    """Return one line for a flow. Its subject and its error are cut to keep the line short."""
    start = f"#{row.id} {one_line(row.method, 12)} "
    place = _place(row)
    end = " " + " ".join(_row_facts(row))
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
    return start + one_line(place, place_width) + one_line(_operation(row), _OPERATION_WIDTH) + end


def _row_facts(row: ListedFlow) -> list[str]:
    facts = []
    if row.status:
        facts.append(str(row.status))
    if row.duration_ms is not None:
        facts.append(format_duration(row.duration_ms))
    size = row.request_size + row.response_size
    if size:
        facts.append(format_size(size))
    return [*facts, *row.flags, short_time(row.started)]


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
    """Return the time of day in UTC or, for another day, the date."""
    moment = datetime.fromtimestamp(timestamp, UTC)
    if moment.date() == datetime.now(UTC).date():
        return f"{moment:%H:%M:%S}Z"
    return moment.date().isoformat()
