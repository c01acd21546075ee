"""The one command that deletes recordings."""

from typing import Annotated

from typer import Option, Typer

from flowtap.cli.options import Db, Yes, open_traffic, user_agrees
from flowtap.cli.output import say
from flowtap_store.db.retention.pruning import PrunePlan, PruneReport
from flowtap_store.errors import RefusedError
from flowtap_store.units import counted, format_size, parse_duration, parse_size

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
        if has_work and not yes and not user_agrees(_question(plan)):
            raise RefusedError("Nothing was deleted. Answer y, or add --yes.")
        say(_outcome(plan, traffic.prune(plan)))


def _question(plan: PrunePlan) -> str:
    flows = f"{counted(len(plan.flow_ids), 'flow')} of {counted(len(plan.capture_ids), 'capture')}"
    if plan.max_size is None:
        return f"Delete {flows} for good?"
    question = f"Delete the oldest flows for good, until the store fits in {format_size(plan.max_size)}"
    if plan.flow_ids:
        question += f" (at least {flows})"
    return f"{question}?"


def _outcome(plan: PrunePlan, report: PruneReport) -> str:
    sentences = ["Nothing to delete."]
    if report.captures:
        sentences = [f"Deleted {counted(report.flows, 'flow')} of {counted(report.captures, 'capture')}."]
    if report.captures or format_size(report.size_after) != format_size(report.size_before):
        sentences.append(f"The store went from {format_size(report.size_before)} to {format_size(report.size_after)}.")
    if report.in_flight:
        sentences.append(f"Left {counted(report.in_flight, 'flow')} in flight; prune again once finished.")
    if not report.fits:
        sentences.append(f"It is still over {format_size(plan.max_size)}, as nothing else in it can be deleted.")
    return " ".join(sentences)
