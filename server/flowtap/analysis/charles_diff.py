"""Where Charles and the tap saw one exchange differently."""

from typing import Any

from flowtap.analysis.evidence.quoting import common_prefix_length, shortened
from flowtap_store.model.diff import ABSENT, differing_fields
from flowtap_store.model.field_path import format_path
from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import FRAMING, HOP_BY_HOP
from flowtap_store.model.json_values import Path, as_text
from flowtap_store.units import format_duration

_SET_BY_EACH_PROXY = frozenset({*HOP_BY_HOP, *FRAMING, "host"})
_NOTICEABLE_MS = 50
_LONGEST_VALUE = 100
_SHOWN_BEFORE_DIFFERENCE = 30


def twin_differences(flow: Flow, twin: Flow) -> list[str]:
    """Return a line for each field in which two records of one exchange differ, the most important first."""
    lines = [f"{twin.source} notes: {note}" for note in twin.notes if note not in flow.notes]

    def add_line(name: str, here: str, there: str) -> None:
        lines.append(f"{name}: {here} at {flow.source}, {there} at {twin.source}")

    if _durations_differ(flow.duration_ms, twin.duration_ms):
        add_line("duration", format_duration(flow.duration_ms), format_duration(twin.duration_ms))
    for path, here, there in differing_fields(_compared_fields(flow), _compared_fields(twin)):
        if _was_recorded(path, flow) and _was_recorded(path, twin):
            add_line(format_path(path), *_excerpts(_value_text(here), _value_text(there)))
    return lines


def _durations_differ(one: float | None, other: float | None) -> bool:
    if one is None or other is None:
        return False
    return abs(one - other) > max(_NOTICEABLE_MS, min(one, other) / 5)


def _compared_fields(flow: Flow) -> dict[str, Any]:
    return {
        "error": flow.failure or ABSENT,
        "request": _side_fields(flow.view["request"], ("method", "url", "headers", "body")),
        "response": _side_fields(flow.view["response"] or {}, ("status", "headers", "body")),
    }


def _side_fields(view: dict[str, Any], parts: tuple[str, ...]) -> dict[str, Any]:
    fields = dict.fromkeys(parts, ABSENT)
    fields |= {part: view[part] for part in parts if view.get(part) is not None}
    # Charles lists HTTP/2's pseudo-headers, and mitmproxy does not.
    fields["headers"] = {
        name: value
        for name, value in view.get("headers", {}).items()
        if name not in _SET_BY_EACH_PROXY and not name.startswith(":")
    }
    return fields


def _was_recorded(path: Path, flow: Flow) -> bool:
    """Whether the flow's value at a path is final and whole. Otherwise a difference there means nothing."""
    if path[0] == "response" and flow.pending:
        return False
    side = flow.sides.get(str(path[0]))
    if side and path[1:2] == ("body",):
        return side.content.complete
    return True


def _value_text(value: Any) -> str:
    if value is ABSENT:
        return "absent"
    return as_text(value)


def _excerpts(one: str, other: str) -> tuple[str, str]:
    """Cut two long texts to the place where they begin to differ."""
    shared = common_prefix_length(one, other)
    is_long = max(len(one), len(other)) > _LONGEST_VALUE
    if is_long and shared > _LONGEST_VALUE - _SHOWN_BEFORE_DIFFERENCE:
        start = shared - _SHOWN_BEFORE_DIFFERENCE
        one = f"…{one[start:]}"
        other = f"…{other[start:]}"
    return shortened(one, _LONGEST_VALUE), shortened(other, _LONGEST_VALUE)
