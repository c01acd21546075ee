"""The commands that find and show flows."""

import dataclasses
import sys
from typing import Annotated

from rich.text import Text
from typer import Argument, Option, Typer

from flowtap.analysis.listing import Row
from flowtap.api import Traffic
from flowtap.cli.options import Db, FilterWords, Json, Reveal, join_filter, open_traffic
from flowtap.cli.output import print_json, print_table, say, warn, warn_of_caveats
from flowtap.render import listing
from flowtap.render import summary as summaries
from flowtap.render.captures import capture_state, render_mark
from flowtap.render.flow import render_flow
from flowtap.render.status import render_status
from flowtap.render.text import one_line, unsearched_lines
from flowtap_store.filter.ranges import read_integer
from flowtap_store.folders import second_config_notes, second_store_notes
from flowtap_store.model.json_values import as_text
from flowtap_store.units import counted, format_duration, format_size, format_time

commands = Typer()


@commands.command()
def status(db: Db = None, as_json: Json = False) -> None:
    """Say which sources are alive, which hop is broken, and what to do next."""
    with open_traffic(db) as traffic:
        found = traffic.status()
        notes = second_store_notes(traffic.store.database.path) + second_config_notes()
    if as_json:
        print_json(found)
    else:
        say(render_status(found))
    for note in notes:
        warn(f"Note: {note}")


@commands.command()
def captures(db: Db = None, as_json: Json = False) -> None:
    """List the captures and the marks."""
    with open_traffic(db) as traffic:
        found, marks = traffic.captures(), traffic.marks()
        warn_of_caveats(traffic)
    if as_json:
        print_json({"captures": found, "marks": marks})
        return
    say(f"{counted(len(found), 'capture')}, {counted(len(marks), 'mark')}.")
    rows = (
        [
            str(one.id),
            one.source,
            one.name,
            format_time(one.started),
            str(one.flows),
            str(one.errors),
            capture_state(one),
        ]
        for one in found
    )
    print_table(["capture", "source", "name", "started", "flows", "errors", "state"], rows, wide="name")
    print_table(["mark", "time"], ([one.name, format_time(one.time)] for one in marks), wide="mark")


@commands.command()
def mark(name: str, db: Db = None, as_json: Json = False) -> None:
    """Name this moment, for since:NAME and until:NAME."""
    with open_traffic(db) as traffic:
        made = traffic.mark(name)
    if as_json:
        print_json(made)
    else:
        say(render_mark(made))


@commands.command()
def summary(
    filter: FilterWords = None,
    by: Annotated[
        str, Option(help="endpoint, host, path, method, status, class, type, client, capture or tool; or several.")
    ] = "endpoint",
    sort: Annotated[str, Option(help="count, errors, duration or size.")] = "count",
    limit: Annotated[int, Option(min=0, help="How many groups to show.")] = 30,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Total and group the flows. Example: flowtap summary --sort errors"""
    with open_traffic(db) as traffic:
        found = traffic.summarize(join_filter(filter), by=by, sort=sort, limit=limit)
        if as_json:
            print_json(found)
        else:
            say(summaries.totals_line(found))
            columns = summaries.columns(found)
            print_table(columns, (summaries.cells(found, group) for group in found.groups), wide=columns[0])
            for line in summaries.closing_lines(found, len(found.groups)):
                say(line)
        warn_of_caveats(traffic, join_filter(filter))


@commands.command()
def flows(
    filter: FilterWords = None,
    sort: Annotated[str, Option(help="newest, oldest, duration or size.")] = "newest",
    limit: Annotated[int, Option(min=0, help="How many flows to show.")] = 30,
    show_all: Annotated[bool, Option("--all", help="Show every match.")] = False,
    follow: Annotated[bool, Option("--follow", help="Keep printing flows as they arrive and end.")] = False,
    reveal: Reveal = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List flows, and where text matches. Example: flowtap flows status:5xx since:10m"""
    text = join_filter(filter)
    with open_traffic(db, reveal=reveal) as traffic:
        if follow:
            _follow(traffic, text, sys.maxsize // 2 if show_all else limit, as_json=as_json)
        elif show_all:
            for row in traffic.rows(text, sort=sort):
                _print_row(row, as_json=as_json)
        else:
            page = traffic.page(text, sort=sort, limit=limit)
            if as_json:
                for row in page.rows:
                    _print_row(row, as_json=True)
            else:
                say(listing.heading(page, len(page.rows)))
                print_table(
                    ["id", "time", "method", "url", "status", "took", "size"], map(_cells, page.rows), wide="url"
                )
            if page.total > len(page.rows):
                warn(f"{page.total - len(page.rows)} more; add --all.")
            for line in unsearched_lines(page.unsearched):
                warn(line)
        warn_of_caveats(traffic, text)


@commands.command()
def show(
    id: Annotated[str, Argument(help="The flow's id.")],
    path: Annotated[str | None, Argument(help="A field path or JMESPath, to print only that.")] = None,
    select: Annotated[str | None, Option(help="The same as PATH.")] = None,
    reveal: Reveal = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Show one flow, or one whole value of it. Example: flowtap show 12 response.body.error"""
    with open_traffic(db, reveal=reveal) as traffic:
        detail = traffic.detail(read_integer(id))
    selected = path or select
    value = detail.flow[selected] if selected else detail.flow.view
    if as_json:
        print_json(value)
    else:
        say(as_text(value) if selected else render_flow(detail, room=20_000))


def _follow(traffic: Traffic, filter: str, limit: int, *, as_json: bool) -> None:
    page = traffic.page(filter, limit=limit)
    warn_of_caveats(traffic, filter)
    rows, cursor = page.rows[::-1], page.changes
    while True:
        for row in rows:
            _print_row(row, as_json=as_json)
        page = traffic.page(filter, sort="changed", limit=200, cursor=cursor, wait=60)
        rows, cursor = page.rows, page.more or page.changes


def _print_row(row: Row, *, as_json: bool) -> None:
    if as_json:
        fields = dataclasses.asdict(row) | {"started": format_time(row.started)}
        fields["class"] = fields.pop("resource_class")
        del fields["cursor"]
        print_json(fields)
    else:
        say("\n".join([listing.row_line(row), *listing.match_lines(row)]))


def _cells(row: Row) -> list[str | Text]:
    called = Text(one_line(listing.subject(row), 160))
    called.append("".join(f" {flag}" for flag in row.flags), style="cyan")
    called.append(f"\n{one_line(row.error, 160)}" if row.error else "", style="red")
    called.append("".join(f"\n{line}" for line in listing.match_lines(row)), style="dim")
    return [
        f"#{row.id}",
        listing.short_time(row.started),
        one_line(row.method, 12),
        called,
        Text(str(row.status or "-"), style="red" if row.failed else "green"),
        format_duration(row.duration_ms),
        format_size(row.request_size + row.response_size),
    ]
