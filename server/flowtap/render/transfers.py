"""The reports of an import and an export."""

from pathlib import Path

from flowtap.formats.importing import ImportReport
from flowtap.render.text import listed, one_line
from flowtap_store.units import counted, format_size

_MAX_PROBLEMS_SHOWN = 20


def render_import(report: ImportReport) -> str:
    return "\n".join([*import_lines(report), *problem_lines(report)])


def import_lines(report: ImportReport) -> list[str]:
    """Say what was imported."""
    lines = [_import_outcome(report)]
    if report.shared:
        others = listed([f"capture {capture}" for capture in report.shared_with])
        lines.append(f"{counted(report.shared, 'flow')} also in {others}; across captures, each counts once.")
    if report.ignored:
        ignored = ", ".join(counted(count, kind) for kind, count in report.ignored.items())
        lines.append(f"Left out, as not the app's HTTP traffic: {ignored}.")
    return lines


def _import_outcome(report: ImportReport) -> str:
    name = f"{one_line(report.path.name, 200)} ({report.format})"
    if report.capture is None:
        return f"{name} holds no flows, so nothing was imported."
    flows = counted(report.flows, "flow")
    if report.added == report.flows:
        outcome = f"Imported {flows} from {name} as capture {report.capture}."
    elif report.added:
        outcome = f"Completed the import of {name}: added {report.added} of its {flows} to capture {report.capture}."
    else:
        outcome = f"{name} was already imported as capture {report.capture}, with {flows}."
        if not report.corrected:
            outcome += " Nothing was added."
    if report.corrected:
        outcome += f" Corrected {counted(report.corrected, 'flow')}; the ids stay the same."
    return f"{outcome} Filter with capture:{report.capture}."


def problem_lines(report: ImportReport) -> list[str]:
    """Say what could not be read."""
    shown = report.problems[:_MAX_PROBLEMS_SHOWN]
    lines = [f"Skipped {problem}." for problem in shown]
    if report.skipped > len(shown):
        lines.append(f"Skipped {report.skipped - len(shown)} more, {report.skipped} in all.")
    if report.broke:
        lines.append(f"The file was not read to its end: {report.broke}. The entries before that were kept.")
    return lines


def render_export(count: int, format: str, path: Path) -> str:
    return f"Exported {counted(count, 'flow')} as {format} ({format_size(path.stat().st_size)}) to {path}"
