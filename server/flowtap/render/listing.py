"""A page of flows, one line each."""

from datetime import UTC, datetime

from flowtap.analysis.listing import Page, Row
from flowtap.render.text import ROOM, coverage_line, fitting, one_line, unsearched_lines
from flowtap_store.db.queries import Order
from flowtap_store.units import counted, format_duration, format_size

_ROW_WIDTH = 108
_MATCHES_SHOWN = 9
_ORDER_NAMES = {
    Order.NEWEST: "newest first",
    Order.OLDEST: "oldest first",
    Order.DURATION: "slowest first",
    Order.SIZE: "largest first",
    Order.CHANGED: "in order of change",
}


def short_time(timestamp: float) -> str:
    """The time of day in UTC or, for another day, the date."""
    moment = datetime.fromtimestamp(timestamp, UTC)
    return f"{moment:%H:%M:%S}Z" if moment.date() == datetime.now(UTC).date() else moment.date().isoformat()


def subject(row: Row) -> str:
    """What was called: a URL without its scheme, or an MCP method and tool."""
    if row.rpc:
        return " ".join(filter(None, (row.rpc, row.tool)))
    scheme, separator, rest = row.url.partition("://")
    return rest if separator and scheme.isalnum() else row.url


def row_line(row: Row) -> str:
    outcome = [str(row.status)] if row.status else []
    if row.duration_ms is not None:
        outcome.append(format_duration(row.duration_ms))
    if size := row.request_size + row.response_size:
        outcome.append(format_size(size))
    outcome += [*row.flags, short_time(row.started)]
    start, end, called = f"#{row.id} {one_line(row.method, 12)} ", " " + " ".join(outcome), subject(row)
    room = _ROW_WIDTH - len(start) - len(end)
    if row.error:
        end += f" ERROR {one_line(row.error, max(20, room - 7 - min(len(called), 36)))}"
    return start + one_line(called, max(20, _ROW_WIDTH - len(start) - len(end))) + end


def match_lines(row: Row) -> list[str]:
    shown = row.matches[:_MATCHES_SHOWN]
    lines = [f"  {one_line(match.path, 200)}: {one_line(match.snippet, 220)}" for match in shown]
    if more := row.more_matches + len(row.matches[_MATCHES_SHOWN:]):
        lines.append(f"  and at least {counted(more, 'more field')}")
    return lines


def heading(page: Page, shown: int) -> str:
    total = counted(page.total, "new or changed flow" if page.changes_only else "flow")
    total = f"At least {total}" if page.coverage else total
    if not shown or page.total == 1:
        return f"{total}."
    part = f"{page.passed + 1}-{page.passed + shown}, " if shown < page.total else ""
    return f"{total}; {part}{_ORDER_NAMES[page.order]}."


def render_page(page: Page) -> str:
    blocks = fitting(("\n".join([row_line(row), *match_lines(row)]) for row in page.rows), ROOM - 500)
    more = page.rows[len(blocks) - 1].cursor if len(blocks) < len(page.rows) else page.more
    lines = [heading(page, len(blocks)), *blocks, *unsearched_lines(page.unsearched)]
    if page.coverage:
        lines.append(coverage_line(page.coverage))
    if more:
        lines.append(f'Next page: list_flows with the same filter and cursor="{more}"')
    return "\n".join([*lines, f'What arrives or changes after this: cursor="{page.changes}"'])
