"""The commands that browse recorded MCP sessions."""

from itertools import islice
from typing import Annotated

from rich.text import Text
from typer import Argument, Option, Typer

from flowtap.analysis.listing import Row
from flowtap.analysis.sessions import Session
from flowtap.cli.options import Db, FilterWords, Json, Reveal, join_filter, open_traffic
from flowtap.cli.output import print_json, print_table, say, warn
from flowtap.render.calls import call_record, outcome, sender
from flowtap.render.listing import match_lines, short_time, subject
from flowtap.render.text import one_line
from flowtap_store.units import counted, format_duration, format_size, format_time

commands = Typer()

_ROWS_SHOWN = 200
_OUTCOME_STYLES = {"ok": "green", "error": "red", "cancelled": "red", "raw": "yellow", "pending": "cyan"}


@commands.command()
def sessions(reveal: Reveal = False, db: Db = None, as_json: Json = False) -> None:
    """List the recorded MCP sessions, newest first."""
    with open_traffic(db, reveal=reveal) as traffic:
        found = traffic.sessions()
    if as_json:
        for session in found:
            print_json(session)
        return
    say(f"{counted(len(found), 'MCP session')}." if found else "No MCP sessions. Record one with `flowtap run -- CMD`.")
    print_table(["id", "started", "state", "calls", "errors", "server"], map(_session_cells, found), wide="server")


@commands.command()
def calls(
    session: Annotated[str, Argument(help="A session's id or name, or `latest`.")],
    filter: FilterWords = None,
    limit: Annotated[
        int | None, Option(min=0, help=f"How many to show.  [default: {_ROWS_SHOWN}; with --json, all]")
    ] = None,
    reveal: Reveal = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List a session's calls in order; --json has the whole frames. Example: flowtap calls 3 is:error --json"""
    with open_traffic(db, reveal=reveal) as traffic:
        found = traffic.session(session)
        text = f"capture:{found.id} source:mcp {join_filter(filter)}"
        if as_json:
            for flow in islice(traffic.iter_flows(text), limit):
                print_json(call_record(flow))
        else:
            page = traffic.page(text, sort="oldest", limit=_ROWS_SHOWN if limit is None else limit)
            totals = f"{counted(found.calls, 'call')}, {counted(found.errors, 'error')}"
            say(f"Session {found.id} ({one_line(found.name, 80)}) has {totals}. Matching flows: {page.total}.")
            print_table(
                ["id", "time", "from", "call", "took", "result", "outcome"], map(_call_cells, page.rows), wide="call"
            )
            if page.total > len(page.rows):
                warn(f"{page.total - len(page.rows)} more; add --limit {page.total}, or a filter.")
    if found.dropped:
        warn(f"Note: {counted(found.dropped, 'message')} of this session passed unrecorded.")


def _session_cells(session: Session) -> list[str | Text]:
    facts = [session.transport]
    if session.client:
        facts.append(f"client {session.client}")
    if session.dropped:
        facts.append(f"{session.dropped} dropped")
    server = Text(one_line(f"{session.name} ({', '.join(facts)})", 200))
    if started_as := session.command or session.url:
        server.append(f"\n{one_line(started_as, 400)}", style="dim")
    started = format_time(session.started)[: -len(".000Z")] + "Z"
    return [str(session.id), started, _state(session), str(session.calls), str(session.errors), server]


def _state(session: Session) -> str:
    if session.live:
        return "live"
    return f"exit {session.exit_code}" if session.exit_code else "ended"


def _call_cells(row: Row) -> list[str | Text]:
    ending = outcome(row)
    unnamed = "(not JSON-RPC)" if ending == "raw" else f"{row.method} {subject(row)}"
    called = Text(one_line(subject(row) if row.rpc else unnamed, 160))
    if row.error:
        called.append(f"\n{one_line(row.error, 160)}", style="red")
    for line in match_lines(row):
        called.append(f"\n{line}", style="dim")
    return [
        f"#{row.id}",
        short_time(row.started),
        sender(row),
        called,
        format_duration(row.duration_ms),
        format_size(row.response_size or None),
        Text(ending, style=_OUTCOME_STYLES.get(ending, "dim")),
    ]
