"""The MCP server's command."""

import os
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from flowtap.cli.options import Db, open_traffic
from flowtap.cli.output import warn
from flowtap.cli.stop_signals import ignore_stop_signals, on_stop_signals
from flowtap_addon.launch import TapProcess, start_tap
from flowtap_store.errors import choose
from flowtap_store.jobs import report_progress
from flowtap_store.quick_imports import quick_imports
from flowtap_store.settings import settings

if TYPE_CHECKING:
    from flowtap.tools.toolset import ToolServer

commands = Typer()

_TOOLSETS = {
    "default": "flowtap.tools.default",
    "charles-mcp": "flowtap.tools.compat.charles_mcp",
    "pi-charles": "flowtap.tools.compat.pi_charles",
}


@commands.command()
def serve(
    http: Annotated[
        int | None, Option(min=1, max=65535, metavar="PORT", help="Serve Streamable HTTP on 127.0.0.1, with a token.")
    ] = None,
    tools: Annotated[str, Option(help=f"Which tools to offer: {', '.join(_TOOLSETS)}.")] = "default",
    tap: Annotated[bool, Option("--tap", help="Also run the tap, for as long as the server lives.")] = False,
    tap_port: Annotated[int | None, Option(metavar="PORT", help="Where that tap listens.  [default: 8080]")] = None,
    db: Db = None,
) -> None:
    """Run the MCP server."""
    toolset_name = choose("tool set", tools, _TOOLSETS)
    with quick_imports():  # mcp takes most of a second to import.
        from flowtap.tools.toolset import ToolServer

        module = import_module(_TOOLSETS[toolset_name])
    with ExitStack() as stack:
        on_stop_signals(partial(_clean_up_and_exit, stack))
        runs_tap = tap or tap_port is not None
        records = runs_tap or toolset_name != "default"  # The other sets record from Charles.
        traffic = stack.enter_context(open_traffic(db, create=records).within(settings().search_seconds))
        traffic.on_update_progress = report_progress  # To the MCP client.
        stack.enter_context(traffic.charles.undoing_on_exit())
        if runs_tap:
            stack.enter_context(_start_tap(db, tap_port))
        stack.callback(ignore_stop_signals)  # Clients follow the end of stdin with SIGTERM.
        server = ToolServer(module.toolset(traffic))
        if http:
            _serve_http(server, http)
        else:
            server.run()


def _start_tap(db: str | None, port: int | None) -> TapProcess:
    """Start the tap in a process of its own, so that no search delays traffic."""
    arguments = []
    if port is not None:
        arguments = ["--port", str(port)]
    return start_tap(arguments, db=db)


def _serve_http(server: "ToolServer", port: int) -> None:
    from flowtap.tools.http_server import client_config, listen, read_token, serve_http, token_file

    token = read_token()
    with listen(port) as listener:
        warn(f"Clients need the token that is kept in {token_file()}. Add this to the client's config:")
        print(client_config(port, token), flush=True)
        serve_http(server, listener, token)


def _clean_up_and_exit(stack: ExitStack) -> None:
    try:
        stack.close()
    finally:
        os._exit(0)  # An ordinary exit would wait for the SDK's thread that reads stdin.
