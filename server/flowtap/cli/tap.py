"""The tap's command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option, Typer

from flowtap.analysis.read_context import ReadContext
from flowtap.cli.options import Db
from flowtap.cli.output import warn
from flowtap_addon.launch import ParentPipe, TapProcess, start_tap
from flowtap_store.errors import UsageError
from flowtap_store.settings import settings
from flowtap_store.units import counted

if TYPE_CHECKING:
    from flowtap_addon.tap import TapAddon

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
    as_child: Annotated[bool, Option("--as-child", hidden=True)] = False,
) -> None:
    """Run the recording proxy. Other arguments go to mitmdump. Example: flowtap tap --port 8081 -w flows.mitm"""
    # These are slow to import, and no other command needs them.
    from flowtap.charles.chain import via_charles_arguments
    from flowtap_addon.embedded import run_tap
    from flowtap_addon.tap import TapAddon

    if playback and via_charles:
        raise UsageError("--playback sends nothing on, to Charles or elsewhere. Leave out --via-charles.")
    if not playback and (ignore or match_body):
        raise UsageError("--ignore and --match-body are for --playback FILE. To leave hosts alone, use --ignore-hosts.")

    arguments = ["--set", "flow_detail=0", "--set", "termlog_verbosity=warn"]
    arguments += _listening_arguments(port, allow or [], context.args)
    if via_charles:
        arguments += via_charles_arguments(charles_ca)
    addon = _playback_tap(playback, ignore or [], match_body, db) if playback else TapAddon(store=db or None)
    on_listening = None
    if as_child:
        on_listening = ParentPipe().send_address
    run_tap(addon, arguments + context.args, until_stdin_closes=as_child, on_listening=on_listening)


def tap_process(db: str | None, port: int | None) -> TapProcess:
    """Start the tap in a process of its own, so that no search delays traffic."""
    if port is None:
        return start_tap(db=db)
    return start_tap(["--port", str(port)], db=db)


def _listening_arguments(port: int | None, networks: list[str], user_arguments: list[str]) -> list[str]:
    """Return mitmdump's arguments for where to listen: on loopback, unless the user has asked for more."""
    arguments = []
    for network in networks:
        arguments += ["--set", f"flowtap_allow={network}"]
    has_chosen_hosts = any("flowtap_allow" in argument or "listen_host" in argument for argument in user_arguments)
    if not networks and not has_chosen_hosts:
        arguments += ["--listen-host", "127.0.0.1"]
    if port is not None:
        arguments += ["--listen-port", str(port)]
    return arguments


def _playback_tap(file: Path, ignore: list[str], match_body: bool, db: str | None) -> "TapAddon":
    """Make a tap that answers from a recording, and prints each request that it cannot answer."""
    from flowtap.formats.reading import read_flows
    from flowtap.render.playback import learn_secrets, render_miss
    from flowtap_addon.rules.matching.matcher import Matcher, Miss
    from flowtap_addon.rules.playback import Playback
    from flowtap_addon.tap import TapAddon

    def print_miss(miss: Miss) -> None:
        print(render_miss(miss, read_context), file=sys.stderr, flush=True)

    matcher = Matcher(read_flows(file), ignore=ignore, match_body=match_body)
    addon = TapAddon(Playback(matcher, print_miss), store=db or settings().db)
    read_context = ReadContext(addon.store(), masked=settings().secrets != "raw")
    learn_secrets(matcher.flows, read_context)
    warn(f"Playing back {counted(len(matcher.flows), 'request')} from {file}. Nothing reaches the network.")
    return addon
