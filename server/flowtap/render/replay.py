"""A replay: its outcome first, then what was changed, the new response, and how that differs from the old."""

from typing import Any

from flowtap.analysis.replay import Replay
from flowtap.render.flow import body_title
from flowtap.render.outline import outline
from flowtap.render.text import fitting, listed, one_line
from flowtap_store.model.content import Content
from flowtap_store.model.diff import FieldChange
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import as_text, to_json
from flowtap_store.units import counted, format_duration

ROOM = 1950
_VALUE = 70
_EDITS_ROOM = 360
_NOTES_ROOM = 330
_BODY_ROOM = 500
_KEPT_AFTER_BODY = 450


def render_replay(replay: Replay, confirm: str = "confirm=true") -> str:
    """`confirm` is how the caller's front end spells the confirmation."""
    original, request, flow = replay.original, replay.request, replay.flow
    called = f"{one_line(request.method, 12)} {one_line(request.url, 140)}"
    notes = _some([f"Note: {one_line(note, 220)}" for note in replay.notes], _NOTES_ROOM, "note")
    edits = _some([f"  {_change_line(edit)}" for edit in replay.edits], _EDITS_ROOM, "edit")
    edits = ["Edits:", *edits] if edits else ["No edits."]
    if flow is None:
        return "\n".join(
            [
                f"Preview, nothing sent: this may change data on the server. To send it, repeat with {confirm}.",
                f"{called} (#{original.id}, which got {_outcome(original)})",
                *edits,
                f"request.headers: {one_line(listed([name for name, _ in request.headers], 20) or 'none', 300)}",
                *_body("request.body", request.content, _BODY_ROOM),
                *notes,
            ]
        )
    lines = [
        f"{_outcome(flow)}, was {_outcome(original)}. Replay of #{original.id}, stored as #{flow.id}.",
        f"{called} took {format_duration(flow.duration_ms)}, was {format_duration(original.duration_ms)}.",
    ]
    if flow.failure:
        lines.append(f"error: {one_line(flow.failure, 240)}")
    lines += edits + notes
    if flow.response:
        room = min(_BODY_ROOM, ROOM - len("\n".join(lines)) - _KEPT_AFTER_BODY)
        lines += _body("response.body", flow.response.content, room, f"; get_flow id={flow.id} has it all")
    if flow.response and original.response:
        lines += _differences(replay, flow, ROOM - len("\n".join(lines)))
    return "\n".join(lines)


def _outcome(flow: Flow) -> str:
    if flow.response is None:
        return "no response"
    status = f"{flow.status} {one_line(flow.response.reason, 30)}".strip()
    return f"{status} (failed)" if flow.failure else status


def _value(value: Any) -> str:
    return one_line(to_json(value), _VALUE)


def _change_line(change: FieldChange) -> str:
    path, before, after = one_line(change.path, 100), change.before, change.after
    if change.kind != "changed":
        return f"{path}: added, {_value(after)}" if change.kind == "added" else f"{path}: removed, was {_value(before)}"
    if isinstance(before, str) and isinstance(after, str) and before != after:
        shared = _shared_start(before, after)
        if shared > _VALUE / 2:  # Long texts are shown from where they part.
            before, after = f"…{before[shared - 20 :]}", f"…{after[shared - 20 :]}"
    return f"{path}: {_value(before)} → {_value(after)}"


def _shared_start(one: str, other: str) -> int:
    shorter = min(len(one), len(other))
    return next((position for position in range(shorter) if one[position] != other[position]), shorter)


def _some(lines: list[str], room: int, noun: str) -> list[str]:
    kept = fitting(lines, room)
    if rest := len(lines) - len(kept):
        kept.append(f"  [{counted(rest, f'more {noun}')}]")
    return kept


def _body(path: str, content: Content, room: int, way_on: str = "") -> list[str]:
    if content.is_empty:
        return [f"{path}: empty"]
    title, value = body_title(path, content), content.value
    shows_spelling = path == "request.body" and content.is_text  # A preview shows what would be sent.
    text = one_line(content.text if shows_spelling else as_text(value), room + 1)
    if len(text) <= room:
        return [f"{title}: {text}"]
    shown = outline(value, room) if isinstance(value, dict | list) else text
    return [f"{title}: {one_line(shown, room)} [shortened{way_on}]"]


def _differences(replay: Replay, flow: Flow, room: int) -> list[str]:
    original = replay.original.id
    if not replay.difference_count:
        return [f"The response is the same as #{original}'s, apart from its date and framing."]
    kept = fitting((f"  {_change_line(change)}" for change in replay.differences), room - 110)
    if rest := replay.difference_count - len(kept):
        kept.append(f'  [{rest} more; compare_flows a="id:{original}" b="id:{flow.id}"]')
    return [f"{counted(replay.difference_count, 'difference')} from #{original}:", *kept]
