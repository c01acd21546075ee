"""The commands that make the tap answer in place of the origin."""

from typing import Annotated

from typer import Argument, FileBinaryRead, Option, Typer

from flowtap.cli.edits import Remove, Set, read_assignments
from flowtap.cli.options import Db, Json, open_traffic
from flowtap.cli.output import print_json, say
from flowtap.render.mocks import render_added, render_mocks, render_removed
from flowtap_store.errors import UsageError
from flowtap_store.filter.ranges import read_integer
from flowtap_store.settings import settings

commands = Typer()
mock = Typer(no_args_is_help=True)
commands.add_typer(mock, name="mock", help="Make the running tap answer in place of the origin.")


@mock.command()
def add(
    url: Annotated[str | None, Argument(help="A glob, such as 'https://api.shop.test/cart*' or '*/cart'.")] = None,
    method: Annotated[str | None, Option(help="Match only this method.")] = None,
    status: Annotated[int | None, Option(help="The status to answer with.")] = None,
    header: Annotated[list[str] | None, Option(metavar="'NAME: VALUE'", help="A header to answer with.")] = None,
    body: Annotated[str | None, Option(help="The body to answer with.")] = None,
    body_file: Annotated[FileBinaryRead | None, Option(help="A file that holds the body.")] = None,
    flow: Annotated[str | None, Option(metavar="ID", help="Answer with this flow's response.")] = None,
    set: Set = None,
    remove: Remove = None,
    delay: Annotated[str, Option(help="Such as 500ms or 2s. Alone, it lets the origin answer late.")] = "0",
    drop: Annotated[bool, Option("--drop", help="Drop the connection.")] = False,
    times: Annotated[int | None, Option(help="Apply only this many times.")] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Add a mock, which ends with the tap. Example: flowtap mock add '*/cart' --status 503 --times 2"""
    if body is not None and body_file:
        raise UsageError("Give either --body or --body-file.")
    with open_traffic(db) as traffic:
        added = traffic.mocks.add(
            url,
            method=method,
            status=status,
            headers=_headers(header or []),
            body=body_file.read(settings().max_body + 1) if body_file else body,
            flow=None if flow is None else read_integer(flow),
            set=read_assignments(set),
            remove=remove or (),
            delay=delay,
            drop=drop,
            times=times,
        )
    if as_json:
        print_json(added)
    else:
        say(render_added(added))


@mock.command("list")
def list_mocks(db: Db = None, as_json: Json = False) -> None:
    """List the mocks and their hits."""
    with open_traffic(db) as traffic:
        mocks = traffic.mocks.all()
    if as_json:
        print_json(mocks)
    else:
        say(render_mocks(mocks))


@mock.command("remove")
def remove_mocks(
    which: Annotated[str | None, Argument(metavar="[ID or URL]", help="The mock's id, or its glob.")] = None,
    everything: Annotated[bool, Option("--all", help="Remove every mock.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Remove a mock. Example: flowtap mock remove 3"""
    if everything == bool(which):
        raise UsageError("Name one mock to remove, or give --all.")
    with open_traffic(db) as traffic:
        if not which:
            removed = traffic.mocks.clear()
        elif which.isdecimal():
            removed = traffic.mocks.remove(read_integer(which))
        else:
            removed = traffic.mocks.remove(url=which)
    if as_json:
        print_json(removed)
    else:
        say(render_removed(removed))


def _headers(lines: list[str]) -> dict[str, list[str]]:
    headers: dict[str, list[str]] = {}
    for line in lines:
        name, colon, value = line.partition(":")
        if not colon:
            raise UsageError("Write --header as 'NAME: VALUE', such as --header 'Retry-After: 5'.")
        headers.setdefault(name.strip(), []).append(value)
    return headers
