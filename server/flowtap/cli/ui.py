"""The terminal UI's command."""

from typing import Annotated

from typer import Option, Typer

from flowtap.api import Traffic
from flowtap.cli.options import Db, FilterWords, join_filter, open_traffic
from flowtap_store.errors import NotFoundError
from flowtap_store.filter.filter import EVERYTHING, Filter
from flowtap_store.filter.terms import capture_term, term

commands = Typer()


@commands.command()
def ui(
    filter: FilterWords = None,
    follow: Annotated[bool, Option("--follow", help="Keep the newest flow selected.")] = False,
    session: Annotated[str | None, Option(metavar="ID", help="Show only this MCP session or other capture.")] = None,
    db: Db = None,
) -> None:
    """Browse flows and MCP calls, live. Example: flowtap ui --follow status:5xx"""
    from flowtap.tui.app import run_ui  # Textual is slow to import.

    with open_traffic(db) as traffic:
        run_ui(traffic, filter=join_filter(filter), scope=_scope(traffic, session), follow=follow)


def _scope(traffic: Traffic, session: str | None) -> Filter:
    """Match the session that `flowtap calls` would take this name for, or else any other capture of that name."""
    if not session:
        return EVERYTHING
    try:
        return capture_term(traffic.session(session).id)
    except NotFoundError:
        return term("capture", session, names=traffic.names)
