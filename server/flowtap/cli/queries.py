"""The commands that find and show flows. Each imports what only it needs, so that `flows` starts quickly."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from flowtap.analysis.listing import ListedFlow, Page
from flowtap.analysis.short_names import written_out
from flowtap.api import Traffic
from flowtap.cli.body_bytes import content_at, write_bytes
from flowtap.cli.options import AsJson, Db, FilterWords, Reveal, join_filter, open_traffic
from flowtap.cli.output import Cell, print_json, print_result, print_table, say, warn, warn_of_caveats
from flowtap.render import listing
from flowtap.render.captures import capture_state, render_mark
from flowtap.render.text import brief_notes, one_line, unsearched_lines
from flowtap_store.errors import UsageError
from flowtap_store.filter.ranges import read_integer
from flowtap_store.model import expression
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import as_text
from flowtap_store.model.masked_expression import select_caveats
from flowtap_store.units import counted, format_duration, format_size, format_time

if TYPE_CHECKING:
    from flowtap.analysis.summary import Summary

commands = Typer()

_NO_LIMIT = sys.maxsize // 2
_FLOW_BUDGET = 20_000


@commands.command()
def status(db: Db = None, as_json: AsJson = False) -> None:
    """Say which sources are alive, what is broken, and what to do."""
    from flowtap.render.status import render_status

    with open_traffic(db) as traffic:
        found = traffic.status()
        notes = traffic.unused_file_notes()
    print_result(found, render_status(found), as_json=as_json)
    for note in notes:
        warn(f"Note: {note}")


@commands.command()
def captures(db: Db = None, as_json: AsJson = False) -> None:
    """List the captures and the marks."""
    with open_traffic(db) as traffic:
        found = traffic.captures()
        marks = traffic.marks()
        warn_of_caveats(traffic)
    if as_json:
        print_json({"captures": found, "marks": marks})
        return
    say(f"{counted(len(found), 'capture')}, {counted(len(marks), 'mark')}.")
    rows = []
    for capture in found:
        identity = [str(capture.id), capture.source, capture.name, format_time(capture.started)]
        rows.append([*identity, str(capture.flows), str(capture.errors), capture_state(capture)])
    print_table(["capture", "source", "name", "started", "flows", "errors", "state"], rows, wrap="name")
    print_table(["mark", "time"], ([mark.name, format_time(mark.time)] for mark in marks), wrap="mark")


@commands.command()
def mark(name: str, db: Db = None, as_json: AsJson = False) -> None:
    """Name this moment, for since:NAME and until:NAME."""
    with open_traffic(db) as traffic:
        new_mark = traffic.mark(name)
    print_result(new_mark, render_mark(new_mark), as_json=as_json)


@commands.command()
def summary(
    filter: FilterWords = None,
    by: Annotated[
        str,
        Option(
            help="endpoint, host, path, url, method, status, version, class, type, client, capture, page, tool, "
            "operation, a time step such as time:10s, or a field path; several with commas."
        ),
    ] = "endpoint",
    measure: Annotated[str | None, Option(help="A field path to add up; several with commas.")] = None,
    sort: Annotated[str, Option(help="count, errors, duration, size, or the measure's sum.")] = "count",
    limit: Annotated[int, Option(min=0, help="How many groups to show.")] = 30,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Total and group the flows. Example: flowtap summary --sort errors"""
    text = join_filter(filter)
    with open_traffic(db) as traffic:
        found = traffic.summarize(text, by=by, measure=measure, sort=sort, limit=limit)
        if as_json:
            print_json(found)
        else:
            _print_summary(found)
        warn_of_caveats(traffic, text)


@commands.command()
def flows(
    filter: FilterWords = None,
    select: Annotated[str | None, Option(help="A field path or JMESPath, to print only that of each flow.")] = None,
    sort: Annotated[str, Option(help="newest, oldest, duration or size.")] = "newest",
    limit: Annotated[int, Option(min=0, help="How many flows to show.")] = 30,
    show_all: Annotated[bool, Option("--all", help="Show every match.")] = False,
    follow: Annotated[bool, Option("--follow", help="Keep printing flows as they arrive and end.")] = False,
    reveal: Reveal = False,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """List flows, and where text matches. Example: flowtap flows status:5xx since:10m"""
    text = join_filter(filter)
    with open_traffic(db, reveal=reveal) as traffic:
        if follow:
            _follow(traffic, text, _NO_LIMIT if show_all else limit, select, as_json=as_json)
        elif show_all:
            _print_rows(traffic.rows(text, select=select, sort=sort), select, as_json=as_json)
        else:
            _print_page(traffic.page(text, select=select, sort=sort, limit=limit), as_json=as_json)
        warn_of_caveats(traffic, text)


@commands.command()
def show(
    id: Annotated[str, Argument(help="The flow's id.")],
    path: Annotated[str | None, Argument(help="A field path or JMESPath, to print only that.")] = None,
    select: Annotated[str | None, Option(help="The same as PATH.")] = None,
    find: Annotated[str | None, Option(help="Text or ~regex, to print what is around each match.")] = None,
    offset: Annotated[int, Option(min=0, help="The character of PATH at which --find starts.")] = 0,
    raw: Annotated[bool, Option("--raw", help="Print the bytes of a body or a message, decompressed.")] = False,
    as_hex: Annotated[bool, Option("--hex", help="Print them as a hex dump.")] = False,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write them to a file.")] = None,
    force: Annotated[bool, Option("--force", help="Replace FILE if it exists.")] = False,
    reveal: Reveal = False,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Show one flow, or one whole value of it. Example: flowtap show 12 response.body.error"""
    from flowtap.render.flow import render_flow, render_found

    path = written_out(path or select or "") or None
    wants_bytes = raw or as_hex or output
    if (wants_bytes and as_json) or (raw and as_hex):
        raise UsageError("Choose one of --raw, --hex and --json. -o writes bytes, not JSON.")
    if (find and wants_bytes) or (offset and not (find and path)):
        raise UsageError("--find searches text, not bytes, and --offset needs both --find and PATH.")
    with open_traffic(db, reveal=reveal) as traffic:
        whole = bool(wants_bytes or (as_json and not path))
        detail = traffic.detail(read_integer(id), find=find, select=path, offset=offset, whole=whole)
        if wants_bytes:
            path = path or "response.body"
            content = content_at(detail.flow, path)
            write_bytes(content, output, as_hex=as_hex, force=force)
            if content.data != content_at(traffic.as_stored().flow(detail.flow.id), path).data:
                warn("Note: Secrets are masked, so these are not the bytes that were sent. --reveal gives those.")
            return
    if detail.found:
        print_result(detail.found, render_found(detail), as_json=as_json)
    elif path:
        _warn_of_decoder_failures(detail.flow)
        value = expression.select(detail.view, path)
        print_result(value, as_text(value), as_json=as_json)
        for caveat in select_caveats(detail.view, path):
            warn(caveat)
    elif as_json:
        print_json(detail.flow.view)
    else:
        say(render_flow(detail, _FLOW_BUDGET))


def _warn_of_decoder_failures(flow: Flow) -> None:
    """Say why a path may lead nowhere. A whole flow says so in the titles of its bodies."""
    problems = {content.problem for content in flow.contents.values() if content.body.codec}
    for problem in filter(None, problems):
        warn(f"Note: {problem}.")


def _print_summary(summary: "Summary") -> None:
    from flowtap.render.summary import closing_lines, columns, opening_lines, table_rows

    say("\n".join(opening_lines(summary)))
    titles = columns(summary)
    groups = list(table_rows(summary))
    print_table(titles, (row for rows in groups for row in rows), wrap=titles[0])
    for line in closing_lines(summary, len(groups)):
        say(line)


def _print_page(page: Page, *, as_json: bool) -> None:
    if as_json:
        _print_rows(page.rows, page.select, as_json=True)
    elif page.select:
        say("\n".join([listing.heading(page, len(page.rows)), *listing.value_lines(page, len(page.rows))]))
    else:
        say(listing.heading(page, len(page.rows)))
        clock = listing.RowTimes()
        rows = (_row_cells(row, clock) for row in page.rows)
        print_table(["id", "time", "method", "url", "status", "took", "size"], rows, wrap="url")
    if page.total > len(page.rows):
        warn(f"{page.total - len(page.rows)} more; add --all.")
    for line in [*(f"Note: {note}" for note in page.notes), *unsearched_lines(page.unsearched)]:
        warn(line)


def _follow(traffic: Traffic, filter: str, limit: int, select: str | None, *, as_json: bool) -> None:
    """Print the newest matches, and then each flow that arrives or changes, until the user interrupts."""
    page = traffic.page(filter, select=select, limit=limit)
    warn_of_caveats(traffic, filter)
    _print_rows(reversed(page.rows), select, as_json=as_json)
    cursor = page.changes
    while True:
        page = traffic.page(filter, select=select, sort="changed", limit=200, cursor=cursor, wait=60)
        _print_rows(page.rows, select, as_json=as_json)
        cursor = page.more or page.changes


def _print_rows(rows: Iterable[ListedFlow], select: str | None, *, as_json: bool) -> None:
    clock = listing.RowTimes()
    for row in rows:
        if as_json:
            print_json(_row_fields(row, select))
        elif select:
            say(listing.value_line(row))
        else:
            say("\n".join([listing.row_line(row, clock), *listing.match_lines(row)]))


def _row_fields(row: ListedFlow, select: str | None) -> dict[str, Any]:
    fields = vars(row) | {"started": format_time(row.started)}
    fields["class"] = fields.pop("resource_class")
    del fields["cursor"], fields["error_kind"]
    if not select:
        del fields["value"], fields["has_value"]
    return fields


def _row_cells(row: ListedFlow, clock: listing.RowTimes) -> list[Cell]:
    description = [(one_line(listing.subject(row), 160), "")]
    description += [(f" {flag}", "cyan") for flag in row.flags]
    description.append((brief_notes(row.user_notes), "yellow"))
    if row.error:
        description.append((f"\n{one_line(row.error, 160)}", "red"))
    description += [(f"\n{line}", "dim") for line in listing.match_lines(row)]
    return [
        f"#{row.id}",
        clock.time(row.started),
        one_line(row.method, 12),
        description,
        [(str(row.status or "-"), "red" if row.failed else "green")],
        format_duration(row.duration_ms),
        format_size(row.request_size + row.response_size),
    ]
