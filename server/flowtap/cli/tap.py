"""The tap's command."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Context, Option, Typer

from flowtap.cli.options import Db
from flowtap_store.store import Store

commands = Typer()


@commands.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def tap(
    context: Context,
    port: Annotated[int | None, Option(help="Where to listen.  [default: 8080]")] = None,
    allow: Annotated[
        list[str] | None, Option(metavar="NETWORK", help="Accept these clients too, such as 192.168.1.0/24.")
    ] = None,
    via_charles: Annotated[bool, Option("--via-charles", help="Send the traffic on through Charles.")] = False,
    charles_ca: Annotated[Path | None, Option(help="Charles's root certificate, for --via-charles.")] = None,
    db: Db = None,
    until_stdin_closes: Annotated[bool, Option("--until-stdin-closes", hidden=True)] = False,
) -> None:
    """Run the recording proxy. Other arguments go to mitmdump. Example: flowtap tap --port 8081 -w flows.mitm"""
    from flowtap.charles.chain import via_charles_arguments
    from flowtap_addon.launch import run_tap
    from flowtap_addon.tap import Tap

    # mitmdump's own line for each flow would show URLs unmasked.
    arguments = ["--set", "flow_detail=0", "--set", "termlog_verbosity=warn"]
    arguments += [part for network in allow or () for part in ("--set", f"flowtap_allow={network}")]
    if not any("flowtap_allow" in argument or "listen_host" in argument for argument in arguments + context.args):
        arguments += ["--listen-host", "127.0.0.1"]
    if port is not None:
        arguments += ["--listen-port", str(port)]
    if via_charles:
        arguments += via_charles_arguments(charles_ca)
    run_tap(Tap(store=Store(db) if db else None), arguments + context.args, until_stdin_closes=until_stdin_closes)


@contextmanager
def tap_process(db: str | None, port: int | None) -> Iterator[None]:
    """A tap in a process of its own, so that no search delays traffic. It ends with ours, even if that is killed."""
    command = [sys.executable, "-P", "-m", "flowtap", "tap", "--until-stdin-closes"]
    command += [] if port is None else ["--port", str(port)]
    environment = {**os.environ, "FLOWTAP_DB": db} if db else None  # Not an argument: it may hold a password.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=sys.stderr, env=environment):
        yield
