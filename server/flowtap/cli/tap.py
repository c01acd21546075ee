"""The tap's command."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option, Typer

from flowtap.cli.options import Db
from flowtap.cli.output import warn
from flowtap.cli.playback import IgnoredFields, MatchBody, PlaybackFile, load_playback
from flowtap.cli.rules import RulesOption, own_rules
from flowtap_addon.launch import ParentPipe
from flowtap_store.errors import UsageError
from flowtap_store.quick_imports import quick_imports
from flowtap_store.settings import settings
from flowtap_store.units import counted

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
    rules: RulesOption = None,
    playback: PlaybackFile = None,
    ignore: IgnoredFields = None,
    match_body: MatchBody = False,
    db: Db = None,
    as_child: Annotated[bool, Option("--as-child", hidden=True)] = False,
) -> None:
    """Run the recording proxy. Other arguments go to mitmdump. Example: flowtap tap --port 8081 -w flows.mitm"""
    with quick_imports():  # These are slow to import, and no other command needs them.
        from flowtap.charles.chain import via_charles_arguments
        from flowtap_addon.embedded import run_tap
        from flowtap_addon.tap import TapAddon

    if playback and via_charles:
        raise UsageError("--playback sends nothing on, to Charles or elsewhere. Leave out --via-charles.")

    arguments = ["--set", "flow_detail=0", "--set", "termlog_verbosity=warn"]
    arguments += _listening_arguments(port, allow or [], context.args)
    if via_charles:
        arguments += via_charles_arguments(charles_ca)
    add_rules = own_rules(rules, db)
    with load_playback(playback, ignore, match_body, db) as responder:
        if responder and responder.matcher:
            addon = TapAddon(responder, store=db or settings().db, standalone=True)
            requests = counted(len(responder.matcher.flows), "request")
            warn(f"Playing back {requests} from {playback}. Nothing reaches the network.")
        else:
            addon = TapAddon(store=db or None, standalone=True)
        addon.rules.add_own_rules = add_rules
        on_listening = None
        if as_child:
            on_listening = ParentPipe().send_address
        run_tap(addon, arguments + context.args, until_stdin_closes=as_child, on_listening=on_listening)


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
