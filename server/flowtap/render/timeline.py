"""A timeline as text: for each page load or capture, a waterfall that leads with the chain that decided its total."""

from typing import TYPE_CHECKING

from flowtap.render.text import (
    ANSWER_CHARACTERS,
    Budget,
    brief_notes,
    mocked_and_replayed_lines,
    one_line,
    unsearched_lines,
)
from flowtap_store.model.sides import Request
from flowtap_store.protocols.endpoints import operation_suffix
from flowtap_store.units import counted, format_duration

if TYPE_CHECKING:
    from flowtap.analysis.timeline import Section, SectionTotal, Step, Timeline

_BAR_WIDTH = 12
_URL_WIDTH = 60
_STEPS_WITH_PHASES = 3
_LEAST_PHASE_SHARE = 0.05
_PHASE_NAMES = {"blocked": "queued", "ssl": "TLS", "receive": "download"}
_UNCOUNTED_NAMES = {
    "pending": "still pending",
    "stream": "open (streams or tunnels)",
    "after_load": "after onLoad",
    "untimed": "of unknown duration",
}
_LINK_TEXTS = {
    "redirect": "redirect from #{after}",
    "initiator": "initiator #{after}",
    "Referer": "its Referer is #{after}",
    "copied value": "copied value from #{after} {field}",
    "MCP call": "during MCP call #{after}",
    "order": "by order after #{after}",
}


def render_timeline(timeline: "Timeline", characters: int = ANSWER_CHARACTERS) -> str:
    closing = _closing_lines(timeline)
    budget = Budget(characters - 100)
    budget.spend(*closing)
    lines = [line for section in timeline.sections for line in [*_section_lines(section), ""]][:-1]
    shown = budget.take(lines)
    if len(shown) < len(lines):
        shown.append(f"Cut at the size limit: {counted(len(lines) - len(shown), 'more line')}.")
    return "\n".join([*shown, *closing])


def _section_lines(section: "Section") -> list[str]:
    lines = [_heading(section)]
    rows = _Rows(section)
    lines += map(rows.line, section.chain)
    if section.inner_chain:
        lines += ["Within its slowest MCP call:", *map(rows.line, section.inner_chain)]
    if section.gaps:
        lines.append(_idle_line(section))
    other_count = section.flows - section.chain_length
    if section.others:
        heading = "Beside the chain:"
        if len(section.others) < other_count:
            heading = f"Beside the chain, the longest {len(section.others)} of {other_count}:"
        lines += [heading, *map(rows.line, section.others)]
    elif other_count:
        lines.append(f"Not shown: {counted(other_count, 'flow')} beside the chain.")
    if section.uncounted:
        counts = [f"{count} {_UNCOUNTED_NAMES[reason]}" for reason, count in section.uncounted.items()]
        if section.later_end_ms:
            counts[-1] += f" (until +{format_duration(section.later_end_ms)})"
        lines.append(f"Not counted: {', '.join(counts)}.")
    if section.read_for_causes < section.flows:
        lines.append(f"Flows after the first {section.read_for_causes} are linked by order alone. Narrow with since:.")
    return lines


def _heading(section: "Section") -> str:
    heading = _filter_of(section)
    if section.title:
        heading += f' "{one_line(section.title, _URL_WIDTH)}"'
    if not section.flows:
        return f"{heading} has no finished request to time."
    if section.is_after_load:
        heading += " after onLoad"
    heading += f" took {format_duration(section.total_ms)} for {counted(section.flows, 'flow')}"
    if section.load_ms is not None and not section.is_after_load:
        heading += f" (onLoad at {format_duration(section.load_ms)})"
    heading += f". The chain that decided it: {counted(section.chain_length, 'flow')}"
    heading += f", {format_duration(section.chain_ms)} in flight"
    if len(section.chain) == section.chain_length:
        return f"{heading}:"
    if section.causes:
        heading += f", linked by {', '.join(f'{cause} ×{count}' for cause, count in section.causes.items())}"
    return f"{heading}. The {len(section.chain)} that added most:"


def _filter_of(section: "Section | SectionTotal") -> str:
    if section.page is None:
        return f"capture:{section.capture}"
    return f"capture:{section.capture} page:{section.page}"


def _idle_line(section: "Section") -> str:
    gaps = ", ".join(
        f"{format_duration(gap.duration_ms)} at +{format_duration(gap.offset_ms)} (#{gap.after} to #{gap.before})"
        for gap in section.gaps
    )
    if section.gap_count == len(section.gaps):
        return f"Idle gaps, with nothing in flight: {gaps}."
    return f"Idle for {format_duration(section.idle_ms)} in {section.gap_count} gaps. The longest: {gaps}."


class _Rows:
    """Writes the rows of one waterfall. A row leaves out the host, and before a query the path, of the row above."""

    def __init__(self, section: "Section") -> None:
        self._total_ms = section.total_ms or 1
        self._host = ""
        self._path = ""
        by_duration = sorted([*section.chain, *section.inner_chain], key=lambda step: -step.duration_ms)
        self._slowest = {step.id for step in by_duration[:_STEPS_WITH_PHASES]}

    def line(self, step: "Step") -> str:
        offset = f"+{format_duration(step.offset_ms)}"
        line = f"{offset:>7} {self._bar(step)} {format_duration(step.duration_ms):>6} #{step.id} {self._request(step)}"
        if step.failed:
            line += " failed"
        if (step.status or 0) >= 300:
            line += f" {step.status}"
        if step.id in self._slowest:
            line += _phases(step)
        if step.cause:
            line += " ← " + _LINK_TEXTS[step.cause].format(after=step.after, field=one_line(step.copied_from or "", 60))
        return line + brief_notes(step.user_notes)

    def _bar(self, step: "Step") -> str:
        scale = _BAR_WIDTH / self._total_ms
        start = min(max(0, int(step.offset_ms * scale)), _BAR_WIDTH - 1)
        end = min(max(start + 1, round((step.offset_ms + step.duration_ms) * scale)), _BAR_WIDTH)
        return ("." * start + "=" * (end - start)).ljust(_BAR_WIDTH, ".")

    def _request(self, step: "Step") -> str:
        request = Request(method=step.method, url=step.url)
        place = request.target
        if request.authority != self._host:
            place = request.authority + place
        elif request.path == self._path and len(place) > _URL_WIDTH:
            place = "…" + place.removeprefix(request.path)
        self._path = request.path
        self._host = request.authority
        operation = operation_suffix(request.path, step.operation)
        return f"{one_line(step.method, 12)} {one_line(place, _URL_WIDTH)}{one_line(operation, 40)}"


def _phases(step: "Step") -> str:
    """Name the phases that took most of a step's time, the longest first."""
    phases = [
        f"{_PHASE_NAMES.get(phase, phase)} {format_duration(milliseconds)}"
        for phase, milliseconds in sorted(step.timings.items(), key=lambda item: -item[1])
        if milliseconds >= max(1, step.duration_ms * _LEAST_PHASE_SHARE)
    ]
    if not phases:
        return ""
    return f" ({', '.join(phases)})"


def _closing_lines(timeline: "Timeline") -> list[str]:
    lines = []
    if timeline.gaps:
        gaps = [f"{format_duration(gap.duration_ms)} (#{gap.after} to #{gap.before})" for gap in timeline.gaps]
        lines.append(f"Nothing in flight between page loads: {', '.join(gaps)}.")
    if timeline.next_sections:
        totals = [
            f"{_filter_of(section)} ({format_duration(section.total_ms)}, {counted(section.flows, 'flow')})"
            for section in timeline.next_sections
        ]
        unnamed = timeline.section_count - len(timeline.sections) - len(totals)
        if unnamed:
            totals.append(f"and {unnamed} more")
        lines.append(f"Not drawn; filter by one: {', '.join(totals)}.")
    if timeline.coverage:
        coverage = timeline.coverage
        lines.append(f"Incomplete: only the newest {coverage.searched} of {coverage.candidates} flows were searched.")
    return lines + mocked_and_replayed_lines(timeline.mocked, timeline.replayed) + unsearched_lines(timeline.unsearched)
