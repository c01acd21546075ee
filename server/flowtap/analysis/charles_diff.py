"""Where Charles and the tap saw one exchange differently."""

from typing import Any

from flowtap_store.model.field_path import format_path
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path, as_text, leaves
from flowtap_store.units import format_duration

# Each hop sets these for itself, and Charles lists HTTP/2's pseudo-headers while mitmproxy does not.
_PER_HOP = frozenset(
    {
        "connection",
        "proxy-connection",
        "proxy-authorization",
        "keep-alive",
        "transfer-encoding",
        "content-length",
        "host",
    }
)
_NOTICEABLE_MS = 50
_SHOWN, _LEAD = 100, 30


def twin_differences(flow: Flow, twin: Flow) -> list[str]:
    """One line for each field that differs, the most telling first."""
    ours, theirs = _fields(flow), _fields(twin)
    lines = []
    for path in ours | theirs:
        if ours.get(path) != theirs.get(path) and _is_comparable(path, flow, twin):
            here, there = _excerpts(as_text(ours.get(path, "absent")), as_text(theirs.get(path, "absent")))
            lines.append(f"{format_path(path)}: {here} at {flow.source}, {there} at {twin.source}")
    if flow.duration_ms is not None and twin.duration_ms is not None:
        quicker, slower = sorted((flow.duration_ms, twin.duration_ms))
        if slower - quicker > max(_NOTICEABLE_MS, quicker / 5):
            here, there = format_duration(flow.duration_ms), format_duration(twin.duration_ms)
            lines.insert(0, f"duration: {here} at {flow.source}, {there} at {twin.source}")
    return [f"{twin.source} notes: {note}" for note in twin.notes if note not in flow.notes] + lines


def _fields(flow: Flow) -> dict[Path, Any]:
    request, response = flow.view["request"], flow.view["response"] or {}
    compared = {
        "error": flow.failure,
        "request": {part: request[part] for part in ("method", "url", "headers", "body")},
        "response": {part: response.get(part) for part in ("status", "headers", "body")},
    }
    return {path: value for path, value in leaves(compared) if value not in (None, {})}


def _is_comparable(path: Path, *flows: Flow) -> bool:
    if path[0] == "response" and any(flow.pending for flow in flows):
        return False
    if path[1:2] == ("body",):
        return all(side.content.complete for flow in flows if (side := flow.sides.get(str(path[0]))))
    return path[1:2] != ("headers",) or not (path[2] in _PER_HOP or str(path[2]).startswith(":"))


def _excerpts(one: str, other: str) -> list[str]:
    """Long texts are cut to the place where they begin to differ."""
    differing = (at for at, (ours, theirs) in enumerate(zip(one, other, strict=False)) if ours != theirs)
    agreed = next(differing, min(len(one), len(other)))
    if agreed > _SHOWN - _LEAD and max(len(one), len(other)) > _SHOWN:
        one, other = f"…{one[agreed - _LEAD :]}", f"…{other[agreed - _LEAD :]}"
    return [text if len(text) <= _SHOWN else f"{text[: _SHOWN - 1]}…" for text in (one, other)]
