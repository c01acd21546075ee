"""The command that captures a browser."""

import sys
import time
from contextlib import suppress
from typing import Annotated

from typer import Argument, Typer

from flowtap.cli.options import Db
from flowtap.cli.output import tell
from flowtap.cli.stop_signals import ignore_stop_signals, on_stop_signals

commands = Typer()

_POLL_SECONDS = 0.1


@commands.command(context_settings={"ignore_unknown_options": True})
def browser(
    arguments: Annotated[
        list[str] | None,
        Argument(metavar="URL or SWITCH", help="Switches, such as --headless and --dump-dom, go to the browser."),
    ] = None,
    db: Db = None,
) -> None:
    """Record a fresh Chrome, Chromium or Edge until it quits. Example: flowtap browser localhost:3000"""
    # These are slow to import, and no other command needs them.
    from flowtap.capture.browser import Browser
    from flowtap.capture.browser_calls import BrowserCalls
    from flowtap.capture.own_tap import own_tap

    chosen = Browser(arguments or [])
    calls = BrowserCalls()
    on_stop_signals(sys.exit)
    with (
        own_tap(db, chosen.capture_name, addons=[calls], interpret=calls.interpret) as tap,
        chosen.running(tap.address) as process,
        suppress(SystemExit),  # A signal is a usual way to end.
    ):
        if sys.stderr.isatty() and not chosen.is_unattended:
            tell("Recording. Quit the browser, or press Ctrl-C, to end.")
        while process.poll() is None and not (chosen.is_unattended and calls.has_settled()):
            time.sleep(_POLL_SECONDS)
        ignore_stop_signals()
    tell(tap.summary("Open a page. A browser whose proxy is set by a company's policy cannot be recorded."))
