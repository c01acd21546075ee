"""The commands that throttle, and that control Charles."""

from typing import Annotated

from typer import Argument, Option, Typer

from flowtap.cli.options import AsJson, Db, open_traffic
from flowtap.cli.output import print_json, print_result, print_table
from flowtap.render.charles import (
    render_cleared,
    render_reset,
    render_started,
    render_stopped,
    render_sync,
    render_throttle_result,
    render_throttling,
    render_tool,
)
from flowtap.render.text import one_line

charles = Typer(no_args_is_help=True, help="Sync and control Charles, and undo what flowtap changed.")
commands = Typer()
commands.add_typer(charles, name="charles")

Confirm = Annotated[bool, Option("--confirm", "--yes", "-y", help="Agree to empty the session in Charles.")]
ToolName = Annotated[str, Argument(metavar="TOOL", help="Such as map-local. See `flowtap charles tools`.")]


@commands.command("throttle")
def throttle_either(
    preset: Annotated[
        list[str] | None, Argument(help="3G, 4G, 56k, 256k, fibre, offline, on, off, or any of Charles's presets.")
    ] = None,
    host: Annotated[str | None, Option(help="Only this host and its subdomains. It may have a port.")] = None,
    down: Annotated[float | None, Option(help="The rate to the client, in kbit/s.")] = None,
    up: Annotated[float | None, Option(help="The rate from the client, in kbit/s.")] = None,
    latency: Annotated[float | None, Option(help="Milliseconds added to each round trip.")] = None,
    jitter: Annotated[float | None, Option(help="Milliseconds by which the latency varies either way.")] = None,
    fail: Annotated[float | None, Option(help="The share of requests that break, from 0 to 1.")] = None,
    via: Annotated[str | None, Option(help="charles or tap.")] = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Slow the network until `off` or a reset. Charles does it if it runs, else the tap.

    Example: flowtap throttle 3G
    """
    with open_traffic(db) as traffic:
        result = traffic.throttle(
            " ".join(preset or []), host=host, down=down, up=up, latency=latency, jitter=jitter, fail=fail, via=via
        )
    print_result(result, render_throttle_result(result), as_json=as_json)


@charles.command()
def status(db: Db = None, as_json: AsJson = False) -> None:
    """Show Charles's state, and each broken hop with its fix."""
    with open_traffic(db) as traffic:
        lines = traffic.status().charles
    print_result(lines, "\n".join(map(one_line, lines)), as_json=as_json)


@charles.command()
def sync(db: Db = None, as_json: AsJson = False) -> None:
    """Store Charles's session now. Queries do so by themselves, unless Charles records control.charles."""
    with open_traffic(db) as traffic:
        report = traffic.charles.sync()
    print_result(report, render_sync(report), as_json=as_json)


@charles.command()
def throttle(
    preset: Annotated[list[str], Argument(help="3G, 4G, 56k, 256k, fibre, on, off, or any of Charles's presets.")],
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Throttle Charles until `off` or a reset. Example: flowtap charles throttle 3G"""
    with open_traffic(db) as traffic:
        throttling = traffic.charles.set_throttling(" ".join(preset))
    print_result(throttling, render_throttling(throttling), as_json=as_json)


@charles.command()
def presets(db: Db = None, as_json: AsJson = False) -> None:
    """List Charles's throttling presets."""
    with open_traffic(db) as traffic:
        names = traffic.charles.presets()
    print_result(names, "\n".join(names), as_json=as_json)


@charles.command()
def start_recording(confirm: Confirm = False, db: Db = None, as_json: AsJson = False) -> None:
    """Start recording, in an empty session. It needs --confirm."""
    with open_traffic(db) as traffic:
        outcome = traffic.charles.start_recording(confirm=confirm)
    print_result(outcome, render_started(outcome), as_json=as_json)


@charles.command()
def stop_recording(db: Db = None, as_json: AsJson = False) -> None:
    """Sync, then stop recording."""
    with open_traffic(db) as traffic:
        outcome = traffic.charles.stop_recording()
    print_result(outcome, render_stopped(outcome), as_json=as_json)


@charles.command()
def clear_session(confirm: Confirm = False, db: Db = None, as_json: AsJson = False) -> None:
    """Sync, then clear the session in Charles. It needs --confirm."""
    with open_traffic(db) as traffic:
        outcome = traffic.charles.clear_session(confirm=confirm)
    print_result(outcome, render_cleared(outcome), as_json=as_json)


@charles.command()
def tools(db: Db = None, as_json: AsJson = False) -> None:
    """List Charles's tools, and whether each is enabled."""
    with open_traffic(db) as traffic:
        is_enabled = traffic.charles.tools()
    if as_json:
        print_json(is_enabled)
    else:
        rows = [[name, "enabled" if is_enabled[name] else "disabled"] for name in is_enabled]
        print_table(["tool", "state"], rows)


@charles.command()
def enable_tool(name: ToolName, confirm: Confirm = False, db: Db = None, as_json: AsJson = False) -> None:
    """Enable one of Charles's tools. auto-save needs --confirm. Example: flowtap charles enable-tool no-caching"""
    with open_traffic(db) as traffic:
        outcome = traffic.charles.set_tool(name, enabled=True, confirm=confirm)
    print_result(outcome, render_tool(name, outcome, enabled=True), as_json=as_json)


@charles.command()
def disable_tool(name: ToolName, db: Db = None, as_json: AsJson = False) -> None:
    """Disable one of Charles's tools."""
    with open_traffic(db) as traffic:
        outcome = traffic.charles.set_tool(name, enabled=False)
    print_result(outcome, render_tool(name, outcome, enabled=False), as_json=as_json)


@commands.command()
@charles.command()
def reset(confirm: Confirm = False, db: Db = None, as_json: AsJson = False) -> None:
    """Undo flowtap's rules and its changes to Charles and devices. What may empty Charles's session needs --confirm."""
    with open_traffic(db) as traffic:
        lines = traffic.reset(confirm=confirm)
    print_result(lines, render_reset(lines, confirmed=confirm), as_json=as_json)
