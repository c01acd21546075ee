"""A summary as text: totals first, then a line for each group."""

from collections import Counter

from flowtap.analysis.summary import Group, Summary
from flowtap.render.text import (
    ANSWER_CHARACTERS,
    Budget,
    coverage_line,
    mocked_and_replayed_lines,
    one_line,
    unsearched_lines,
)
from flowtap_store.units import counted, format_duration, format_size

_STATUSES_SHOWN = 12
_TOTALS_AND_CLOSING = 800
"""The characters kept for the lines around the rows."""


def render_summary(summary: Summary) -> str:
    rows = Budget(ANSWER_CHARACTERS - _TOTALS_AND_CLOSING).take(
        " | ".join(cells(summary, group)) for group in summary.groups
    )
    lines = [totals_line(summary)]
    if rows:
        lines += [" | ".join(columns(summary)), *rows]
    lines += closing_lines(summary, len(rows))
    return "\n".join(lines)


def totals_line(summary: Summary) -> str:
    total = summary.total
    if not total.count:
        return "0 flows."
    amounts = [counted(total.count, "flow"), counted(total.errors, "error")]
    if total.pending:
        amounts.append(f"{total.pending} pending")
    amounts.append(format_size(total.size))
    p50, p95, longest = _durations(total)
    line = f"{', '.join(amounts)}; p50 {p50}, p95 {p95}, max {longest}."
    if summary.statuses:
        line += f" Status {_status_counts(summary)}"
    return line


def _status_counts(summary: Summary) -> str:
    commonest = Counter(summary.statuses).most_common(_STATUSES_SHOWN)
    counts = [f"{status}×{count}" for status, count in sorted(commonest)]
    if len(summary.statuses) > _STATUSES_SHOWN:
        counts.append("…")
    without_status = summary.total.count - sum(summary.statuses.values())
    if without_status:
        counts.append(f"none×{without_status}")
    return " ".join(counts)


def _durations(group: Group) -> list[str]:
    return [format_duration(group.p50_ms), format_duration(group.p95_ms), format_duration(group.max_ms)]


def columns(summary: Summary) -> list[str]:
    """Return the headings of the table."""
    headings = [",".join(summary.by), "count", "errors", "bytes"]
    if "tool" in summary.by:
        headings.append("results")
    return [*headings, "p50", "p95", "max", "example"]


def cells(summary: Summary, group: Group) -> list[str]:
    """Return one group's row of the table."""
    key = " ".join(one_line(part, 120) or "(none)" for part in group.key)
    row = [key, str(group.count), str(group.errors), format_size(group.size)]
    if "tool" in summary.by:
        row.append(format_size(group.response_size))
    return [*row, *_durations(group), f"#{group.example}"]


def closing_lines(summary: Summary, shown: int) -> list[str]:
    """Say what a table of the first `shown` groups leaves out, and what could make it misleading."""
    lines = mocked_and_replayed_lines(summary.total.mocked, summary.total.replayed)
    lines += unsearched_lines(summary.unsearched)
    if sum(group.count for group in summary.groups) > summary.total.count:
        lines.append("These captures share flows, which the total counts once.")
    if shown < summary.group_count and "capture" in summary.by:  # The total says nothing about the rest.
        lines.append(f"Not shown: {counted(summary.group_count - shown, 'group')}. Raise the limit or change the sort.")
    elif shown < summary.group_count:
        groups = summary.group_count - shown
        flows = summary.total.count - sum(group.count for group in summary.groups[:shown])
        errors = summary.total.errors - sum(group.errors for group in summary.groups[:shown])
        lines.append(
            f"Not shown: {counted(groups, 'group')} with {counted(flows, 'flow')} and {counted(errors, 'error')}. "
            "Raise the limit, change the sort or narrow the filter."
        )
    if summary.coverage:
        lines.append(f"{coverage_line(summary.coverage)} Those were the newest; narrow the filter, such as by until:.")
    return lines
