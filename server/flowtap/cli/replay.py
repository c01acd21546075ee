"""The command that sends a request again."""

from typing import Annotated

from typer import Argument, Option, Typer

from flowtap.cli.edits import Remove, Set, read_assignments
from flowtap.cli.options import Db, Json, Reveal, open_traffic
from flowtap.cli.output import print_json, say
from flowtap.render.replay import render_replay
from flowtap_store.errors import FlowtapError
from flowtap_store.filter.ranges import read_integer

commands = Typer()


@commands.command()
def replay(
    id: Annotated[str, Argument(help="The flow's id.")],
    set: Set = None,
    remove: Remove = None,
    confirm: Annotated[bool, Option("--confirm", help="Send a method other than GET, HEAD or OPTIONS.")] = False,
    reveal: Reveal = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Send a request again, with fields changed. Example: flowtap replay 12 --set request.body.country=GB --confirm"""
    with open_traffic(db, reveal=reveal) as traffic:
        done = traffic.replay(read_integer(id), set=read_assignments(set), remove=remove or (), confirm=confirm)
    flow = done.flow
    if as_json:
        print_json(
            {
                "original": done.original.id,
                "sent": done.sent,
                "id": flow and flow.id,
                "method": done.request.method,
                "url": done.request.url,
                "status": flow and flow.status,
                "error": flow and flow.failure,
                "response": flow and flow.view["response"],
                "edits": done.edits,
                "differences": done.differences,
                "difference_count": done.difference_count,
                "notes": done.notes,
            }
        )
    else:
        say(render_replay(done, confirm="--confirm"))
    if flow and flow.error:
        raise FlowtapError(f"The replay failed, and is stored as #{flow.id}. {flow.error}")
