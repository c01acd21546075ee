"""The question before pruning, and the report after it."""

from flowtap_store.db.retention.pruning import PrunePlan, PruneReport
from flowtap_store.units import counted, format_size


def render_prune_question(plan: PrunePlan) -> str:
    flows = f"{counted(len(plan.flow_ids), 'flow')} of {counted(len(plan.capture_ids), 'capture')}"
    if plan.max_size is None:
        return f"Delete {flows} for good?"
    question = f"Delete the oldest flows for good, until the store fits in {format_size(plan.max_size)}"
    if plan.flow_ids:
        question += f" (at least {flows})"
    return f"{question}?"


def render_prune_report(plan: PrunePlan, report: PruneReport) -> str:
    size_before = format_size(report.size_before)
    size_after = format_size(report.size_after)
    sentences = ["Nothing to delete."]
    if report.captures:
        sentences = [f"Deleted {counted(report.flows, 'flow')} of {counted(report.captures, 'capture')}."]
    if report.captures or size_after != size_before:
        sentences.append(f"The store went from {size_before} to {size_after}.")
    if report.in_flight:
        sentences.append(f"Left {counted(report.in_flight, 'flow')} in flight; prune again once finished.")
    if not report.fits:
        sentences.append(f"It is still over {format_size(plan.max_size)}, as nothing else in it can be deleted.")
    return " ".join(sentences)
