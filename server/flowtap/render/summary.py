"""A summary as text: totals first, then a line for each group."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from functools import partial

from flowtap.analysis.groups import MAX_GROUPS
from flowtap.analysis.measures import Measure
from flowtap.analysis.summary import GROUPINGS, Group, Summary
from flowtap.render.listing import RowTimes
from flowtap.render.text import (
    ANSWER_CHARACTERS,
    Budget,
    coverage_line,
    listed,
    mocked_and_replayed_lines,
    one_line,
    unsearched_lines,
)
from flowtap_store.units import counted, format_duration, format_size

_STATUSES_SHOWN = 12
_KEY_WIDTH = 120
_VALUE_WIDTH = 240
_CLOSING_LINES = 1000
"""The characters kept for the headings, and for the lines after the rows."""


def render_summary(summary: Summary) -> str:
    opening = opening_lines(summary)
    budget = Budget(ANSWER_CHARACTERS - _CLOSING_LINES)
    budget.spend(*opening, *summary.notes)
    rows = table_rows(summary)
    kept = budget.take("\n".join(" | ".join(cells) for cells in group_rows) for group_rows in rows)
    lines = opening
    if kept:
        lines += [" | ".join(columns(summary)), *kept]
    return "\n".join([*lines, *closing_lines(summary, len(kept))])


def opening_lines(summary: Summary) -> list[str]:
    """Return the totals, then each measure's, then when errors began."""
    lines = [totals_line(summary)]
    if summary.total.count:
        lines += [_measure_line(field, measure) for field, measure in summary.total.measures.items()]
    steps = summary.steps
    if steps and steps.first_error:
        line = f"First error: #{steps.first_error} at {steps.errors_began}."
        if summary.total.errors > 1:
            line += f" Last: {steps.errors_ended}."
        lines.append(line)
    return lines


def _measure_line(field: str, measure: Measure) -> str:
    line = f"{one_line(field, 100)}: no numbers"
    if measure.count:
        total, least, mean, greatest = _amounts(measure)
        line = (
            f"{one_line(field, 100)}: count {measure.count}, sum {total}, min {least} (#{measure.min_flow}), "
            f"mean {mean}, max {greatest} (#{measure.max_flow})"
        )
    if measure.missing:
        line += f"; {measure.missing} missing"
    if measure.non_number_example:
        line += f"; {measure.non_numbers} left out as no plain number, such as {one_line(measure.non_number_example)}"
    return f"{line}."


def _amounts(measure: Measure) -> list[str]:
    """Return the sum, min, mean and max. Only the mean is rounded: to six digits, and to no fewer than two decimals."""
    if measure.mean is None:
        return ["-"] * 4
    mean = Decimal(repr(measure.mean))
    mean = Decimal(f"{mean:.{max(2, 5 - mean.adjusted())}f}").normalize()
    amounts = [repr(measure.sum), repr(measure.min), f"{mean:f}", repr(measure.max)]
    return [one_line(amount, 50) for amount in amounts]


def totals_line(summary: Summary) -> str:
    total = summary.total
    if not total.count:
        return "0 flows."
    amounts = [counted(total.count, "flow"), counted(total.errors, "error")]
    if total.pending:
        amounts.append(f"{total.pending} pending")
    if total.measures:
        return f"{', '.join(amounts)}."
    line = ", ".join([*amounts, format_size(total.size)])
    if total.max_ms is not None:
        p50, p95, longest = _durations(total)
        line += f"; p50 {p50}, p95 {p95}, max {longest}"
    line += "."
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
    return [one_line(",".join(summary.by), 200), *_cells(summary, summary.total)]


def table_rows(summary: Summary) -> Iterator[list[list[str]]]:
    """Yield the rows for each group: its own and, before it, one for any time steps that have no flows."""
    clock = RowTimes()
    steps = summary.steps
    next_start = None
    for group in _groups_in_table(summary):
        rows: list[list[str]] = []
        parts = _key_parts(summary, group)
        cells = list(_cells(summary, group).values())
        if steps:
            start = _start_of(group.key[steps.position])
            time_text = partial(clock.time, with_milliseconds=steps.seconds % 1 > 0)
            empty = round((start - (next_start or start)) / steps.seconds)
            if next_start and empty > 0 and summary.sort == "count":
                label = time_text(round(next_start, 3))
                if empty > 1:
                    label += f" to {time_text(round(start - steps.seconds, 3))}"
                rows.append([label, "0", "0"])
            parts[steps.position] = time_text(start)
            next_start = start + steps.seconds
        yield [*rows, [_joined(summary, parts), *cells]]


def _start_of(step_key: str) -> float:
    return datetime.fromisoformat(step_key).timestamp()


def _groups_in_table(summary: Summary) -> list[Group]:
    """Return the groups that get a row. With a measure, only those with a number do, unless they are time steps."""
    if summary.total.measures and not summary.steps:
        return [group for group in summary.groups if group.has_numbers]
    return summary.groups


def _key_parts(summary: Summary, group: Group) -> list[str]:
    widths = [_KEY_WIDTH if name in GROUPINGS else _VALUE_WIDTH for name in summary.by]
    return [one_line(part, width) or "(none)" for part, width in zip(group.key, widths, strict=True)]


def _joined(summary: Summary, parts: list[str]) -> str:
    """Join the parts of a key. The value of a field may have spaces of its own."""
    if all(name in GROUPINGS or name.startswith("time:") for name in summary.by):
        return " ".join(parts)
    return ", ".join(parts)


def _cells(summary: Summary, group: Group) -> dict[str, str]:
    """Return a group's cells after its key, by their headings."""
    if group.measures:
        return {"flows": str(group.count)} | _measure_cells(group.measures)
    cells = {"count": str(group.count)}
    if any(other.items > other.count for other in summary.groups):
        cells = {"flows": str(group.count), "items": str(group.items)}
    cells |= {"errors": str(group.errors), "bytes": format_size(group.size)}
    if "tool" in summary.by:
        cells["results"] = format_size(group.response_size)
    if summary.steps:
        return cells | {"p95": format_duration(group.p95_ms)}
    cells |= zip(["p50", "p95", "max"], _durations(group), strict=True)
    return cells | {"example": f"#{group.example}"}


def _measure_cells(measures: dict[str, Measure]) -> dict[str, str]:
    cells = {}
    for field, measure in measures.items():
        own = dict(zip(["count", "sum", "min", "mean", "max"], [str(measure.count), *_amounts(measure)], strict=True))
        if len(measures) == 1:
            return own
        cells[f"sum of {field}"] = own["sum"]
    return cells


def closing_lines(summary: Summary, shown: int) -> list[str]:
    """Say what a table of the first `shown` groups leaves out, and what could make it misleading."""
    total = summary.total
    lines = []
    if shown == len(_groups_in_table(summary)) < len(summary.groups):
        if total.has_numbers:
            rest = [
                f"{_joined(summary, _key_parts(summary, group))} ×{group.count}" for group in summary.groups[shown:]
            ]
            lines.append(f"No number in: {listed(rest, 3)}.")
        shown = summary.group_count  # Those beyond the limit have none either.
    lines += mocked_and_replayed_lines(total.mocked, total.replayed)
    lines += unsearched_lines(summary.unsearched)
    if total.background and not total.measures:
        lines.append(f"Durations leave out {counted(total.background, 'flow')}: open streams, or after onLoad.")
    if summary.has_overlap:
        lines.append("A flow with several values is in the group of each.")
    elif sum(group.count for group in summary.groups) > total.count:
        lines.append("These captures share flows, which the total counts once.")
    if summary.groups and shown < summary.group_count:  # A limit of 0 asks for the totals alone.
        lines.append(_hidden_groups_line(summary, shown))
    if summary.ungrouped:
        lines.append(
            f"Capped at {MAX_GROUPS} groups: {counted(summary.ungrouped, 'flow')} had further values, "
            "which count only in the totals. Narrow the filter."
        )
    if summary.coverage:
        lines.append(f"{coverage_line(summary.coverage)} Those were the newest; narrow the filter, such as by until:.")
    return lines + [f"Note: {one_line(note, 600)}" for note in summary.notes]


def _hidden_groups_line(summary: Summary, shown: int) -> str:
    groups = counted(summary.group_count - shown, "group")
    if "capture" in summary.by or summary.has_overlap:  # The total says nothing about the rest.
        return f"Not shown: {groups}. Raise the limit or change the sort."
    flows = summary.total.count - summary.ungrouped - sum(group.count for group in summary.groups[:shown])
    errors = summary.total.errors - sum(group.errors for group in summary.groups[:shown])
    line = f"Not shown: {groups} with {counted(flows, 'flow')}"
    if not summary.ungrouped:
        line += f" and {counted(errors, 'error')}"
    if not summary.steps:
        return f"{line}. Raise the limit, change the sort or narrow the filter."
    if summary.steps.busiest:
        line += f". The busiest step is {summary.steps.busiest.key[0]}, with {summary.steps.busiest.count}"
    return f"{line}. Take a longer step, raise the limit or narrow the filter."
