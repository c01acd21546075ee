"""The commands that change a real exchange in the tap."""

from typing import Annotated

from typer import Argument, Option, Typer

from flowtap.cli.edits import RemoveFields, SetFields, ToOrigin, WithCredentials
from flowtap.cli.options import AsJson, Db, FilterWords, join_filter, open_traffic
from flowtap.cli.output import print_result
from flowtap.cli.rules import print_rules, remove_rules
from flowtap.render.rules import render_added_rewrite, render_resumed
from flowtap_store.filter.ranges import read_integer
from flowtap_store.model.edit import read_assignments

commands = Typer()
rewrite = Typer(no_args_is_help=True)
commands.add_typer(rewrite, name="rewrite", help="Make the running tap edit, redirect or pause real traffic.")


@rewrite.command()
def add(
    filter: FilterWords = None,
    set: SetFields = None,
    remove: RemoveFields = None,
    to: ToOrigin = None,
    with_credentials: WithCredentials = False,
    pause: Annotated[str | None, Option(metavar="SIDE", help="Hold the request or the response until resumed.")] = None,
    times: Annotated[int | None, Option(help="Apply only this many times.")] = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Add a rewrite, which ends with the tap. Example: flowtap rewrite add path:/config --set response.body.on=true"""
    with open_traffic(db) as traffic:
        added = traffic.rewrites.add(
            join_filter(filter),
            set=read_assignments(set),
            remove=remove or (),
            to=to,
            pause=pause,
            times=times,
            with_credentials=with_credentials,
        )
    print_result(
        added, render_added_rewrite(added, to=to, with_credentials=with_credentials, pause=pause), as_json=as_json
    )


@rewrite.command("list")
def list_rewrites(db: Db = None, as_json: AsJson = False) -> None:
    """List the rewrites, their hits and their problems."""
    with open_traffic(db) as traffic:
        print_rules(traffic.rewrites, "rewrite", as_json=as_json)


@rewrite.command("remove")
def remove_rewrites(
    id: Annotated[str | None, Argument(help="The rewrite's id.")] = None,
    everything: Annotated[bool, Option("--all", help="Remove every rewrite.")] = False,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Remove a rewrite. The flows that it has paused go on. Example: flowtap rewrite remove 3"""
    with open_traffic(db) as traffic:
        remove_rules(traffic.rewrites, "rewrite", id=id, everything=everything, as_json=as_json)


@commands.command()
def resume(
    id: Annotated[str, Argument(help="The paused flow's id.")],
    set: SetFields = None,
    remove: RemoveFields = None,
    abort: Annotated[bool, Option("--abort", help="Break the exchange off instead.")] = False,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Send a paused flow on. Example: flowtap resume 12 --set request.body.country=GB"""
    with open_traffic(db) as traffic:
        resumed = traffic.resume(read_integer(id), set=read_assignments(set), remove=remove or (), abort=abort)
    fields = {"id": resumed.flow.id, "side": resumed.side, "aborted": resumed.aborted, "paths": resumed.paths}
    print_result(fields, render_resumed(resumed), as_json=as_json)
