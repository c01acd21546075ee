"""Running a command through a tap of its own."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from flowtap.capture.foreground import Foreground
from flowtap.capture.own_tap import own_tap
from flowtap_addon.environment import proxy_environment
from flowtap_addon.mcp.command_line import command_name
from flowtap_addon.origin_failures import OriginFailures
from flowtap_addon.processes import explain_start_failure
from flowtap_addon.rules.engine import AddRules
from flowtap_addon.rules.playback import Playback

_ELSEWHERE = ("docker", "docker-compose", "podman", "kubectl", "ssh", "sudo", "doas", "su", "systemctl", "open", "wsl")
_BROWSERS = ("chrome", "chromium", "chromium-browser", "google-chrome", "firefox", "msedge")
_SKIPS_LOCALHOST = ("go", "ruby", "bundle", "rails", "rake", "rspec")


class CommandResult(NamedTuple):
    returncode: int
    """The command's exit code, or minus the number of the signal that ended it."""
    summary: str
    """One line about the capture, or about why it is empty."""


def capture_command(
    command: Sequence[str],
    *,
    db: str | None = None,
    name: str | None = None,
    playback: Playback | None = None,
    add_rules: AddRules | None = None,
) -> CommandResult:
    """Run a command as one capture, which is complete on return. Call it on the main thread.

    Raises:
        FlowtapError: The store cannot be written, or the tap cannot start. The command has not run.
    """
    name = name or command_name(command)
    with Foreground() as foreground, own_tap(db, name, addons=[OriginFailures()], playback=playback) as tap:
        address = tap.thread.address_for_programs()
        environment = {**os.environ, **proxy_environment(address.port, address.ca_file, os.environ)}
        if add_rules:
            tap.thread.tap.rules.load_own_rules(add_rules)
        try:
            returncode = foreground.run(command, environment)
        except OSError as error:
            return CommandResult(*explain_start_failure(command, error))
    return CommandResult(returncode, tap.summary(_why_nothing_arrived(command, returncode)))


def _why_nothing_arrived(command: Sequence[str], returncode: int) -> str:
    program = command_name(command[:1])
    if returncode < 0:
        return f"Signal {-returncode} ended the command, perhaps before its first request."
    if program in _ELSEWHERE:
        return f"What {program} starts does not get the proxy variables. Run `flowtap exec` there, around the program."
    if program in _BROWSERS:
        return "A browser ignores these variables. Use `flowtap browser`."
    if program in _SKIPS_LOCALHOST:
        return "Go and Ruby skip the proxy for localhost and 127.0.0.1. Use another name, such as app.localhost."
    if returncode:
        return f"The command exited with code {returncode}, perhaps before its first request."
    return (
        "The command made none, left it to a process that was already running, or ignores the proxy variables, "
        "as Go and Ruby do for localhost."
    )
