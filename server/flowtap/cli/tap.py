"""The tap's command."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option, Typer

from flowtap.analysis.read_context import ReadContext
from flowtap.cli.options import Db
from flowtap.cli.output import warn
from flowtap_store.db.store import Store
from flowtap_store.errors import UsageError
from flowtap_store.settings import settings
from flowtap_store.units import counted

if TYPE_CHECKING:
    from flowtap_addon.rules.playback import Playback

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
    playback: Annotated[
        Path | None, Option(metavar="FILE", help="Answer from this recording, and connect to nothing.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="FIELD", help="For --playback: a field that may vary, as request.query.ts.")
    ] = None,
    match_body: Annotated[bool, Option("--match-body", help="For --playback: bodies must be as recorded.")] = False,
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
    if playback and via_charles:
        raise UsageError("--playback sends nothing on, to Charles or elsewhere. Leave out --via-charles.")
    if not playback and (ignore or match_body):
        raise UsageError("--ignore and --match-body are for --playback FILE. To leave hosts alone, use --ignore-hosts.")
    if via_charles:
        arguments += via_charles_arguments(charles_ca)
    if playback:
        store = Store(db)
        addon = Tap(_playback(playback, ignore or [], match_body, store), store=store)
    else:
        addon = Tap(store=Store(db) if db else None)
    run_tap(addon, arguments + context.args, until_stdin_closes=until_stdin_closes)


def _playback(file: Path, ignore: list[str], match_body: bool, store: Store) -> "Playback":
    from flowtap.formats.reading import read_flows
    from flowtap.render.playback import learn_secrets, render_miss
    from flowtap_addon.rules.matching.matcher import Matcher
    from flowtap_addon.rules.playback import Playback

    matcher = Matcher(read_flows(file), ignore=ignore, match_body=match_body)
    read_context = ReadContext(store, masked=settings().secrets != "raw")
    learn_secrets(matcher.flows, read_context)
    warn(f"Playing back {counted(len(matcher.flows), 'request')} from {file}. Nothing reaches the network.")
    return Playback(matcher, lambda miss: print(render_miss(miss, read_context), file=sys.stderr, flush=True))


@contextmanager
def tap_process(db: str | None, port: int | None) -> Iterator[None]:
    """A tap in a process of its own, so that no search delays traffic. It ends with ours, even if that is killed."""
    command = [sys.executable, "-P", "-m", "flowtap", "tap", "--until-stdin-closes"]
    command += [] if port is None else ["--port", str(port)]
    environment = {**os.environ, "FLOWTAP_DB": db} if db else None  # Not an argument: it may hold a password.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=sys.stderr, env=environment):
        yield
