"""The terminal UI's command."""

from typing import Annotated

from typer import Option, Typer

from flowtap.api import Traffic
from flowtap.cli.options import Db, FilterWords, join_filter, open_traffic
from flowtap_store.errors import NotFoundError
from flowtap_store.filter.parser import quote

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
        run_ui(traffic, filter=join_filter(filter), scope=_scope(traffic, session) if session else "", follow=follow)


def _scope(traffic: Traffic, session: str) -> str:
    """A session is named as for `flowtap calls`. Any other capture will do too."""
    try:
        return f"capture:{traffic.session(session).id}"
    except NotFoundError:
        return f"capture:{quote(session)}"
