"""Captures and marks."""

from flowtap.render.text import ANSWER_CHARACTERS, Budget, one_line
from flowtap_store.db.captures import Capture
from flowtap_store.db.marks import Mark
from flowtap_store.filter.parser import quote
from flowtap_store.units import counted, format_time

_HEADINGS = 300


def capture_state(capture: Capture) -> str:
    states = {
        "live": capture.live,
        "incomplete": capture.details.get("incomplete"),
        f"{capture.dropped} dropped": capture.dropped,
    }
    return ", ".join(state for state, holds in states.items() if holds)


def _capture_line(capture: Capture) -> str:
    facts = [counted(capture.flows, "flow"), counted(capture.errors, "error"), capture_state(capture)]
    name = str(capture.source)
    if capture.name != capture.source:
        name += f" {one_line(capture.name, 80)}"
    return f"capture:{capture.id} {name} {format_time(capture.started)} " + ", ".join(filter(None, facts))


def render_captures(captures: list[Capture], marks: list[Mark], limit: int) -> str:
    mark_lines = Budget(ANSWER_CHARACTERS // 3).take(
        f"since:{quote(mark.name)} {format_time(mark.time)}" for mark in marks[:limit]
    )
    budget = Budget(ANSWER_CHARACTERS - _HEADINGS)
    budget.spend(*mark_lines)
    capture_lines = budget.take(map(_capture_line, captures[:limit]))
    return "\n".join([*_section("capture", capture_lines, len(captures)), *_section("mark", mark_lines, len(marks))])


def _section(noun: str, lines: list[str], total: int) -> list[str]:
    heading = counted(total, noun)
    if len(lines) < total:
        heading += f"; the newest {len(lines)} follow (raise limit, or run `flowtap captures`)"
    return [f"{heading}.", *lines]


def render_mark(mark: Mark) -> str:
    name = quote(mark.name)
    return f"Marked {format_time(mark.time)}. Filter with since:{name} or until:{name}."
