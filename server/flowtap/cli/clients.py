"""The commands that edit MCP clients' config files. Their parsers are imported only when one runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from flowtap.cli.options import Db
from flowtap.cli.output import say, warn
from flowtap.clients.catalog import Client, client_named
from flowtap.clients.launcher import Launcher
from flowtap.render.text import one_line

if TYPE_CHECKING:
    from flowtap.clients.changes import EditReport

commands = Typer()

_CLIENTS = "claude-desktop, claude-code, cursor, vscode, copilot, windsurf, devin, codex, gemini-cli or pi"
_Config = Annotated[Path | None, Option(metavar="PATH", help="The config file, in place of the clients' usual ones.")]
_OnlyClient = Annotated[str | None, Option("--client", metavar="CLIENT", help=f"Search only {_CLIENTS}.")]


@commands.command()
def install(
    client: Annotated[str | None, Argument(help=f"{_CLIENTS}. By default, all that are found.")] = None,
    config: _Config = None,
    replace: Annotated[bool, Option("--replace", help="Update a flowtap entry that differs.")] = False,
    db: Db = None,
) -> None:
    """Add flowtap's MCP server to a client. Example: flowtap install cursor"""
    from flowtap.clients import installing

    launcher = Launcher.for_store(db)
    report = installing.install(launcher, client=_client(client), config=_absolute(config), replace=replace)
    _print_report(report, "installed", launcher)
    raise Exit(1 if report.problems else 0)


@commands.command()
def attach(
    name: Annotated[str, Argument(help="The server's name in the client's config.")],
    config: _Config = None,
    client: _OnlyClient = None,
    db: Db = None,
) -> None:
    """Record a client's calls to one of its MCP servers. Example: flowtap attach github"""
    from flowtap.clients import attaching

    launcher = Launcher.for_store(db)
    report = attaching.attach(name, launcher, client=_client(client), config=_absolute(config))
    _print_report(report, "attached", launcher)


@commands.command()
def detach(
    name: Annotated[str | None, Argument(help="The server's name. By default, all that are attached.")] = None,
    config: _Config = None,
    client: _OnlyClient = None,
    db: Db = None,
) -> None:
    """Undo attach. What was recorded stays."""
    from flowtap.clients import attaching

    report = attaching.detach(name, client=_client(client), config=_absolute(config))
    _print_report(report, "detached")
    if not report.outcomes and not report.problems:
        say(f"{name!r} is not attached." if name else "Nothing is attached.")
    found_named_server = bool(name and report.outcomes)
    if report.problems and not found_named_server:
        raise Exit(1)


def _client(name: str | None) -> Client | None:
    if not name:
        return None
    return client_named(name)


def _absolute(path: Path | None) -> Path | None:
    if path is None:
        return None
    return path.expanduser().absolute()


def _print_report(report: "EditReport", state: str, launcher: Launcher | None = None) -> None:
    for outcome in report.outcomes:
        if outcome.changed:
            say(one_line(f"{state.capitalize()} {outcome.server!r} in {outcome.place}"))
        else:
            say(one_line(f"{outcome.server!r} is already {state} in {outcome.place}; nothing changed."))
        if outcome.backup:
            say(one_line(f"  Backup: {outcome.backup}"))
    if any(outcome.changed for outcome in report.outcomes):
        say("Restart the client to apply this.")
        if launcher and launcher.lacks_password:
            warn("The store's password was left out. Put it into ~/.pgpass, or into PGPASSWORD in the entry's env.")
    for problem in report.problems:
        warn(problem)
