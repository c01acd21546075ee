"""The command that records an MCP server."""

import sys
import time
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from flowtap.cli.options import Db, open_traffic
from flowtap.cli.stop_signals import on_stop_signals
from flowtap_addon.mcp.feed import warn
from flowtap_addon.mcp.relay import relay
from flowtap_store.errors import UsageError
from flowtap_store.filter.terms import capture_term, term

commands = Typer()

_DEFAULT_PORT = 6280


@commands.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[
        list[str] | None, Argument(metavar="CMD", help="A stdio server's command line.", show_default=False)
    ] = None,
    http: Annotated[str | None, Option(metavar="URL", help="Relay to this Streamable HTTP server instead.")] = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, help=f"Where --http listens; 0 is any port.  [default: {_DEFAULT_PORT}]")
    ] = None,
    ui: Annotated[bool, Option("--ui", help="With --http, watch the calls in the terminal UI.")] = False,
    with_http: Annotated[
        bool, Option("--with-http", help="Record the server's own HTTP too, linked to the calls.")
    ] = False,
    name: Annotated[str | None, Option(help="What to call the session.")] = None,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print nothing but problems.")] = False,
    db: Db = None,
) -> None:
    """Relay an MCP server and record its calls. Example: flowtap run -- python server.py"""
    if bool(command) == bool(http):
        raise UsageError("Give either a command, as in `flowtap run -- python server.py`, or --http URL.")
    if http and with_http:
        raise UsageError("--with-http needs a command: flowtap must start the server to set its proxy.")
    if http:
        if port is None:
            port = _DEFAULT_PORT
        _relay_http(http, port, db, name, ui=ui, quiet=quiet)
    elif ui or port is not None:
        raise UsageError("--ui and --port go with --http. To watch a stdio server, run `flowtap ui` in a terminal.")
    else:
        raise Exit(relay(command or [], db=db, name=name, quiet=quiet, with_http=with_http))


def _relay_http(url: str, port: int, db: str | None, name: str | None, *, ui: bool, quiet: bool) -> None:
    on_stop_signals(sys.exit)
    with open_traffic(db, create=True) as traffic, traffic.relay_http(url, port, name) as running:
        if not quiet or not port:  # There is no other way to learn the port.
            warn(f"flowtap: listening on {running.url}; point the client there. See `flowtap sessions`.")
        if ui:
            from flowtap.tui.app import run_ui

            scope = term("source", "mcp")
            if running.capture:
                scope = capture_term(running.capture)
            run_ui(traffic, scope=scope, follow=True)
            return
        while True:
            time.sleep(1)
