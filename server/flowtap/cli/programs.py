"""The commands that point a program at a tap."""

import os
import sys
from typing import Annotated

from typer import Argument, Option, Typer

from flowtap.cli.options import Db
from flowtap.cli.output import tell
from flowtap.cli.playback import IgnoredFields, MatchBody, PlaybackFile, load_playback
from flowtap.cli.rules import RulesOption, own_rules
from flowtap_store.errors import UsageError

commands = Typer()


@commands.command("exec", context_settings={"allow_interspersed_args": False})
def exec_command(
    command: Annotated[
        list[str] | None, Argument(metavar="COMMAND", help="The program and its arguments.", show_default=False)
    ] = None,
    name: Annotated[str | None, Option(help="What to call the capture.  [default: the command]")] = None,
    rules: RulesOption = None,
    playback: PlaybackFile = None,
    ignore: IgnoredFields = None,
    match_body: MatchBody = False,
    db: Db = None,
) -> None:
    """Run a command through a tap of its own, as one capture. Example: flowtap exec -- npm test"""
    if not command:
        raise UsageError("Give a command, as in `flowtap exec -- npm test`.")
    # These are slow to import, and no other command needs them.
    from flowtap.capture.command import capture_command
    from flowtap.capture.foreground import exit_like

    add_rules = own_rules(rules, db)
    with load_playback(playback, ignore, match_body, db) as responder:
        result = capture_command(command, db=db, name=name, playback=responder, add_rules=add_rules)
    tell(result.summary)
    exit_like(result.returncode)


@commands.command()
def env(
    shell: Annotated[
        str | None, Option(help="sh, bash, zsh, fish, powershell or cmd.  [default: the one that runs this]")
    ] = None,
    port: Annotated[int | None, Option(help="Which tap.  [default: the newest]")] = None,
    db: Db = None,
) -> None:
    """Print the variables that lead programs to the running tap. Example: eval "$(flowtap env)\""""
    from flowtap.capture.running_tap import running_tap_environment
    from flowtap.capture.shells import set_commands

    text = set_commands(running_tap_environment(db, port), shell)
    sys.stdout.buffer.write(os.fsencode(text))  # A value need not be valid UTF-8.
