"""The one command that deletes recordings."""

from typing import Annotated

from typer import Option, Typer

from flowtap.cli.options import Db, Yes, open_traffic, user_agrees
from flowtap.cli.output import say
from flowtap.render.pruning import render_prune_question, render_prune_report
from flowtap_store.errors import RefusedError
from flowtap_store.units import parse_duration, parse_size

commands = Typer()


@commands.command()
def prune(
    older_than: Annotated[str | None, Option(help="Delete flows older than this, such as 7d.", metavar="AGE")] = None,
    max_size: Annotated[str | None, Option(help="Delete the oldest down to this size: 2GB.", metavar="SIZE")] = None,
    capture: Annotated[list[int] | None, Option(help="Delete this capture. May be repeated.", metavar="ID")] = None,
    yes: Yes = False,
    db: Db = None,
) -> None:
    """Delete flows and give the disk space back. It asks first. Example: flowtap prune --older-than 7d"""
    with open_traffic(db) as traffic:
        plan = traffic.plan_pruning(
            older_than=parse_duration(older_than) if older_than else None,
            max_size=parse_size(max_size) if max_size else None,
            captures=capture or (),
        )
        has_work = bool(plan.flow_ids or plan.capture_ids) or plan.max_size is not None
        if has_work and not yes and not user_agrees(render_prune_question(plan)):
            raise RefusedError("Nothing was deleted. Answer y, or add --yes.")
        say(render_prune_report(plan, traffic.prune(plan)))
