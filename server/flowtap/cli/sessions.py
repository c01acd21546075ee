"""The commands that browse recorded MCP sessions."""

from itertools import islice
from typing import Annotated

from typer import Argument, Option, Typer

from flowtap.analysis.listing import ListedFlow, Page
from flowtap.analysis.sessions import McpSession
from flowtap.cli.options import AsJson, Db, FilterWords, Reveal, join_filter, open_traffic
from flowtap.cli.output import Cell, print_json, print_table, say, warn
from flowtap.render.calls import call_record, outcome, sender
from flowtap.render.listing import match_lines, short_time, subject
from flowtap.render.text import one_line
from flowtap_store.filter.terms import capture_term, term
from flowtap_store.units import counted, format_duration, format_size, format_time

commands = Typer()

_ROWS_SHOWN = 200
_OUTCOME_STYLES = {"ok": "green", "error": "red", "cancelled": "red", "raw": "yellow", "pending": "cyan"}


@commands.command()
def sessions(reveal: Reveal = False, db: Db = None, as_json: AsJson = False) -> None:
    """List the recorded MCP sessions, newest first."""
    with open_traffic(db, reveal=reveal) as traffic:
        found = traffic.sessions()
    if as_json:
        for session in found:
            print_json(session)
        return
    if not found:
        say("No MCP sessions. Record one with `flowtap run -- CMD`.")
        return
    say(f"{counted(len(found), 'MCP session')}.")
    print_table(["id", "started", "state", "calls", "errors", "server"], map(_session_cells, found), wrap="server")


@commands.command()
def calls(
    session: Annotated[str, Argument(help="A session's id or name, or `latest`.")],
    filter: FilterWords = None,
    limit: Annotated[
        int | None, Option(min=0, help=f"How many to show.  [default: {_ROWS_SHOWN}; with --json, all]")
    ] = None,
    reveal: Reveal = False,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """List a session's calls in order; --json has the whole frames. Example: flowtap calls 3 is:error --json"""
    with open_traffic(db, reveal=reveal) as traffic:
        found = traffic.session(session)
        wanted = capture_term(found.id) & term("source", "mcp") & traffic.parse_filter(join_filter(filter))
        if as_json:
            for flow in islice(traffic.iter_flows(wanted), limit):
                print_json(call_record(flow))
        else:
            if limit is None:
                limit = _ROWS_SHOWN
            _print_calls(found, traffic.page(wanted, sort="oldest", limit=limit))
    if found.dropped:
        warn(f"Note: {counted(found.dropped, 'message')} of this session passed unrecorded.")


def _print_calls(session: McpSession, page: Page) -> None:
    totals = f"{counted(session.calls, 'call')}, {counted(session.errors, 'error')}"
    say(f"Session {session.id} ({one_line(session.name, 80)}) has {totals}. Matching flows: {page.total}.")
    print_table(["id", "time", "from", "call", "took", "result", "outcome"], map(_call_cells, page.rows), wrap="call")
    if page.total > len(page.rows):
        warn(f"{page.total - len(page.rows)} more; add --limit {page.total}, or a filter.")


def _session_cells(session: McpSession) -> list[Cell]:
    facts = [session.transport]
    if session.client:
        facts.append(f"client {session.client}")
    if session.dropped:
        facts.append(f"{session.dropped} dropped")
    server = [(one_line(f"{session.name} ({', '.join(facts)})", 200), "")]
    command_or_url = session.command or session.url
    if command_or_url:
        server.append((f"\n{one_line(command_or_url, 400)}", "dim"))
    started = format_time(session.started)[: -len(".000Z")] + "Z"
    return [str(session.id), started, _state(session), str(session.calls), str(session.errors), server]


def _state(session: McpSession) -> str:
    if session.live:
        return "live"
    if session.exit_code:
        return f"exit {session.exit_code}"
    return "ended"


def _call_name(row: ListedFlow) -> str:
    if row.rpc:
        return subject(row)
    if outcome(row) == "raw":
        return "(not JSON-RPC)"
    return f"{row.method} {subject(row)}"


def _call_cells(row: ListedFlow) -> list[Cell]:
    result = outcome(row)
    description = [(one_line(_call_name(row), 160), "")]
    if row.error:
        description.append((f"\n{one_line(row.error, 160)}", "red"))
    for line in match_lines(row):
        description.append((f"\n{line}", "dim"))
    return [
        f"#{row.id}",
        short_time(row.started),
        sender(row),
        description,
        format_duration(row.duration_ms),
        format_size(row.response_size or None),
        [(result, _OUTCOME_STYLES.get(result, "dim"))],
    ]
