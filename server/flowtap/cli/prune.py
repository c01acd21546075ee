"""The one command that deletes recordings."""

from typing import Annotated

from typer import Abort, Option, Typer, confirm

from flowtap.cli.options import Db, open_traffic
from flowtap.cli.output import say
from flowtap_store.errors import RefusedError
from flowtap_store.units import counted, format_size, parse_duration, parse_size

commands = Typer()


@commands.command()
def prune(
    older_than: Annotated[str | None, Option(help="Delete flows older than this, such as 7d.", metavar="AGE")] = None,
    max_size: Annotated[str | None, Option(help="Delete the oldest down to this size: 2GB.", metavar="SIZE")] = None,
    capture: Annotated[list[int] | None, Option(help="Delete this capture. May be repeated.", metavar="ID")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    db: Db = None,
) -> None:
    """Delete flows and give the disk space back. It asks first. Example: flowtap prune --older-than 7d"""
    with open_traffic(db) as traffic:
        plan = traffic.plan_pruning(
            older_than=parse_duration(older_than) if older_than else None,
            max_size=parse_size(max_size) if max_size else None,
            captures=capture or (),
        )
        if not plan.flow_ids and not plan.capture_ids:
            say("Nothing to delete.")
            return
        doomed = f"{counted(len(plan.flow_ids), 'flow')} of {counted(len(plan.capture_ids), 'capture')}"
        if not yes and not _agrees(f"Delete {doomed} for good?"):
            raise RefusedError("Nothing was deleted. Answer y, or add --yes.")
        before = traffic.store.database.size()
        traffic.prune(plan)
        after = traffic.store.database.size()
        say(f"Deleted {doomed}. The store went from {format_size(before)} to {format_size(after)}.")


def _agrees(question: str) -> bool:
    try:
        return confirm(question)
    except Abort:  # There is no one to ask.
        print()
        return False
