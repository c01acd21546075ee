"""A summary: totals first, then a line for each group."""

from collections import Counter

from flowtap.analysis.summary import Group, Summary
from flowtap.render.text import ROOM, coverage_line, fitting, mocked_and_replayed_lines, one_line, unsearched_lines
from flowtap_store.units import counted, format_duration, format_size

_STATUSES_SHOWN = 12


def totals_line(summary: Summary) -> str:
    total = summary.total
    if not total.count:
        return "0 flows."
    parts = [counted(total.count, "flow"), counted(total.errors, "error")]
    if total.pending:
        parts.append(f"{total.pending} pending")
    parts.append(format_size(total.size))
    p50, p95, most = map(format_duration, (total.p50_ms, total.p95_ms, total.max_ms))
    common = sorted(Counter(summary.statuses).most_common(_STATUSES_SHOWN))
    statuses = " ".join(f"{status}×{count}" for status, count in common)
    if len(summary.statuses) > _STATUSES_SHOWN:
        statuses += " …"
    if statuses and (without := total.count - sum(summary.statuses.values())):
        statuses += f" none×{without}"
    return f"{', '.join(parts)}; p50 {p50}, p95 {p95}, max {most}." + (statuses and f" Status {statuses}")


def columns(summary: Summary) -> list[str]:
    results = ["results"] if "tool" in summary.by else []
    return [",".join(summary.by), "count", "errors", "bytes", *results, "p50", "p95", "max", "example"]


def cells(summary: Summary, group: Group) -> list[str]:
    results = [format_size(group.response_size)] if "tool" in summary.by else []
    return [
        " ".join(one_line(part, 120) or "(none)" for part in group.key),
        str(group.count),
        str(group.errors),
        format_size(group.size),
        *results,
        *map(format_duration, (group.p50_ms, group.p95_ms, group.max_ms)),
        f"#{group.example}",
    ]


def closing_lines(summary: Summary, shown: int) -> list[str]:
    lines = mocked_and_replayed_lines(summary.total.mocked, summary.total.replayed)
    lines += unsearched_lines(summary.unsearched)
    if hidden := summary.group_count - shown:
        flows = summary.total.count - sum(group.count for group in summary.groups[:shown])
        errors = summary.total.errors - sum(group.errors for group in summary.groups[:shown])
        lines.append(
            f"Not shown: {counted(hidden, 'group')} with {counted(flows, 'flow')} and {counted(errors, 'error')}. "
            "Raise the limit, change the sort or narrow the filter."
        )
    if summary.coverage:
        lines.append(f"{coverage_line(summary.coverage)} Those were the newest; narrow the filter, such as by until:.")
    return lines


def render_summary(summary: Summary) -> str:
    rows = fitting((" | ".join(cells(summary, group)) for group in summary.groups), ROOM - 800)
    table = [" | ".join(columns(summary)), *rows] if rows else []
    return "\n".join([totals_line(summary), *table, *closing_lines(summary, len(rows))])
