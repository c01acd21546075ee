"""The commands that make the tap answer in place of the origin."""

from pathlib import Path
from typing import Annotated

from typer import Argument, FileBinaryRead, Option, Typer

from flowtap.cli.edits import RemoveFields, SetFields
from flowtap.cli.options import AsJson, Db, open_traffic
from flowtap.cli.output import print_result
from flowtap.cli.rules import print_rules, remove_rules
from flowtap.render.rules import render_added, render_removed
from flowtap_store.errors import UsageError
from flowtap_store.filter.ranges import read_integer
from flowtap_store.model.edit import read_assignments
from flowtap_store.settings import settings

commands = Typer()
mock = Typer(no_args_is_help=True)
commands.add_typer(mock, name="mock", help="Make the running tap answer in place of the origin.")


@mock.command()
def add(
    url: Annotated[str | None, Argument(help="A glob, such as 'https://api.shop.test/cart*' or '*/cart'.")] = None,
    method: Annotated[str | None, Option(help="Match only this method.")] = None,
    filter: Annotated[str | None, Option(help="Match only such requests, such as operation:GetCart.")] = None,
    status: Annotated[int | None, Option(help="The status to answer with.")] = None,
    header: Annotated[list[str] | None, Option(metavar="'NAME: VALUE'", help="A header to answer with.")] = None,
    body: Annotated[str | None, Option(help="The body to answer with.")] = None,
    body_file: Annotated[FileBinaryRead | None, Option(help="A file that holds the body.")] = None,
    file: Annotated[Path | None, Option(help="Serve this file, as it is at each request.")] = None,
    flow: Annotated[str | None, Option(metavar="ID", help="Answer with this flow's response.")] = None,
    set: SetFields = None,
    remove: RemoveFields = None,
    delay: Annotated[str, Option(help="Such as 500ms or 2s. Alone, it lets the origin answer late.")] = "0",
    drop: Annotated[bool, Option("--drop", help="Drop the connection.")] = False,
    times: Annotated[int | None, Option(help="Apply only this many times.")] = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Add a mock, which ends with the tap. Example: flowtap mock add '*/cart' --status 503 --times 2"""
    if body is not None and body_file:
        raise UsageError("Give either --body or --body-file.")
    content: str | bytes | None = body
    if body_file:
        content = body_file.read(settings().max_body + 1)  # One byte too many, so that a larger file is refused.
    flow_id = None
    if flow is not None:
        flow_id = read_integer(flow)
    with open_traffic(db) as traffic:
        added = traffic.mocks.add(
            url,
            method=method,
            filter=filter,
            status=status,
            headers=_read_headers(header or []),
            body=content,
            file=file,
            flow=flow_id,
            set=read_assignments(set),
            remove=remove or (),
            delay=delay,
            drop=drop,
            times=times,
        )
    print_result(added, render_added(added), as_json=as_json)


@mock.command("list")
def list_mocks(db: Db = None, as_json: AsJson = False) -> None:
    """List the mocks and their hits."""
    with open_traffic(db) as traffic:
        print_rules(traffic.mocks, "mock", as_json=as_json)


@mock.command("remove")
def remove_mocks(
    which: Annotated[str | None, Argument(metavar="ID or URL", help="The mock's id, or its glob.")] = None,
    everything: Annotated[bool, Option("--all", help="Remove every mock.")] = False,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Remove a mock. Example: flowtap mock remove 3"""
    with open_traffic(db) as traffic:
        if which and not which.isdecimal() and not everything:
            removed = traffic.mocks.remove(url=which)
            print_result(removed, render_removed(removed, "mock"), as_json=as_json)
        else:
            remove_rules(traffic.mocks, "mock", id=which, everything=everything, as_json=as_json)


def _read_headers(lines: list[str]) -> dict[str, list[str]]:
    headers: dict[str, list[str]] = {}
    for line in lines:
        name, colon, value = line.partition(":")
        if not colon:
            raise UsageError("Write --header as 'NAME: VALUE', such as --header 'Retry-After: 5'.")
        headers.setdefault(name.strip(), []).append(value)
    return headers
