"""A trace: where the value came from, then a line for each place that carried it."""

from collections import defaultdict

from flowtap.analysis.trace import Jwt, Origin, Trace, Use
from flowtap.render.findings import BRIEF, outcome_counts, size_of
from flowtap.render.text import coverage_line, fitting, one_line
from flowtap_store.units import counted, format_time


def render_trace(trace: Trace, room: int = BRIEF) -> str:
    if trace.origin is None:
        missing = f"Not found in {counted(trace.searched, 'flow')}, whether plain, escaped or in base64."
        advice = "Letter case matters here; a list_flows search ignores it."
        return "\n".join([f"{missing} {advice}", *_expiry(trace.jwt), *_limits(trace)])
    head = [_origin(trace.origin), *_expiry(trace.jwt), _total(trace)]
    closing = _limits(trace)
    room -= size_of(head) + size_of(closing) + 100
    shown = len(trace.uses)
    while size_of(lines := _places(trace.uses[:shown])) > room:
        shown = min(shown - 1, max(len(fitting(lines, room)), shown * 3 // 4))
    if hidden := trace.use_count - shown:
        lines.append(f"Not shown: {counted(hidden, 'rarer place')}. Narrow the filter, such as by path: or host:.")
    return "\n".join([*head, *lines, *closing])


def _origin(origin: Origin) -> str:
    where = f"#{origin.flow} {one_line(origin.endpoint, 120)} at {one_line(origin.path, 160)}"
    line = f"First seen{_encoded(origin)} in {where}, {format_time(origin.time)}."
    return f"{line} The client sent it before any response had it." if origin.sent else line


def _encoded(place: Origin | Use) -> str:
    return f" ({place.encoding})" if place.encoding else ""


def _expiry(jwt: Jwt | None) -> list[str]:
    if jwt is None:
        return []
    if jwt.expires is None:
        return ["A JWT without an expiry."]
    expiry = format_time(jwt.expires).replace(".000Z", "Z")
    if not jwt.late_uses:
        return [f"A JWT with expiry {expiry}; never sent after it."]
    late = f"{counted(jwt.late_uses, 'use')} after expiry ({outcome_counts(jwt.late_outcomes)})"
    return [f"A JWT that expired at {expiry}; {late}, the first in #{jwt.first_late_use}."]


def _total(trace: Trace) -> str:
    if not trace.uses:
        return "It appears nowhere else."
    return f"In {counted(trace.flows, 'flow')} altogether, sent in {trace.sent}:"


def _places(uses: list[Use]) -> list[str]:
    """A token goes to many endpoints in the same header, which is named once."""
    by_place = defaultdict(list)
    for use in uses:
        by_place[f"{'Sent' if use.sent else 'Received'}{_encoded(use)} in {one_line(use.path, 160)}"].append(use)
    lines = []
    for place, found in by_place.items():
        calls = [_use(use) for use in sorted(found, key=lambda use: -use.count)]
        lines += [f"{place}: {calls[0]}"] if len(calls) == 1 else [f"{place}:", *(f"  {call}" for call in calls)]
    return lines


def _use(use: Use) -> str:
    flows = f"#{use.first}" if use.count == 1 else f"#{use.first}…#{use.last}"
    failed = f", {use.errors} failed" if use.errors else ""
    return f"{use.count}× {one_line(use.endpoint, 110)} {flows}{failed}"


def _limits(trace: Trace) -> list[str]:
    lines = []
    if trace.is_partial:
        lines.append("It is only ever part of a longer word or number.")
    elif trace.partial:
        lines.append(f"Left out: {counted(trace.partial, 'flow')} where it is only part of a longer word or number.")
    if trace.unsearchable:
        lines.append(f"{counted(trace.unsearchable, 'flow')} had a body that was not recorded in full.")
    if trace.coverage:
        lines.append(f"{coverage_line(trace.coverage)} Those were the oldest; go on with since:.")
    return lines
