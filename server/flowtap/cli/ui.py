"""The terminal UI's command."""

from typing import Annotated

from typer import Option, Typer

from flowtap.cli.options import TAKES_FILTER, Db, FilterWords, join_filter, open_traffic
from flowtap_store.filter.syntax import quote

commands = Typer()


@commands.command(context_settings=TAKES_FILTER)
def ui(
    filter: FilterWords = None,
    follow: Annotated[bool, Option("--follow", help="Keep the newest flow selected.")] = False,
    session: Annotated[str | None, Option(metavar="ID", help="Show only this MCP session or other capture.")] = None,
    db: Db = None,
) -> None:
    """Browse flows and MCP calls, live. Example: flowtap ui --follow status:5xx"""
    from flowtap.tui.app import run_ui  # Textual is slow to import.

    scope = f"capture:{quote(session)} " if session else ""
    with open_traffic(db) as traffic:
        run_ui(traffic, filter=(scope + join_filter(filter)).strip(), follow=follow)
