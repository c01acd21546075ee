"""A replay: its outcome first, then what was changed, the new response, and how that differs from the old."""

from typing import Any

from flowtap.analysis.replay import Replay
from flowtap.render.differences import without_common_start
from flowtap.render.flow import body_title
from flowtap.render.outline import outline
from flowtap.render.rules import ALLOWING_CREDENTIALS
from flowtap.render.text import Budget, listed, one_line
from flowtap_store.model.content import Content
from flowtap_store.model.diff import FieldChange
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import as_text, to_json
from flowtap_store.units import counted, format_duration

# Lengths in characters.
_ANSWER_BUDGET = 1950
_EDITS_BUDGET = 360
_NOTES_BUDGET = 330
_BODY_BUDGET = 500
_RESERVED_FOR_DIFFERENCES = 450
_RESERVED_FOR_DIFFERENCES_TITLE_AND_HINT = 110
_MAX_VALUE_LENGTH = 70
_CONTEXT_BEFORE_DIFFERENCE = 20


def render_replay(replay: Replay, confirm: str = "confirm=true") -> str:
    """Describe a replay or its preview. `confirm` is how a user of this front end confirms."""
    lines = _result_lines(replay, replay.flow) if replay.flow else _preview_lines(replay, confirm)
    if replay.withheld:
        paths = one_line(listed(replay.withheld, 6), 300)
        lines.insert(2, f"Credentials left out, as this origin has not carried them: {paths}. {ALLOWING_CREDENTIALS}")
    return "\n".join(lines)


def _preview_lines(replay: Replay, confirm: str) -> list[str]:
    original = replay.original
    header_names = listed([name for name, _ in replay.request.headers], 20) or "none"
    return [
        f"Preview, nothing sent: this may change data on the server. To send it, repeat with {confirm}.",
        f"{_method_and_url(replay)} (#{original.id}, which got {_outcome(original)})",
        *_edit_lines(replay),
        f"request.headers: {one_line(header_names, 300)}",
        _body_line("request.body", replay.request.content, _BODY_BUDGET),
        *_note_lines(replay),
    ]


def _result_lines(replay: Replay, flow: Flow) -> list[str]:
    original = replay.original
    durations = f"took {format_duration(flow.duration_ms)}, was {format_duration(original.duration_ms)}"
    lines = [
        f"{_outcome(flow)}, was {_outcome(original)}. Replay of #{original.id}, stored as #{flow.id}.",
        f"{_method_and_url(replay)} {durations}.",
    ]
    if flow.failure:
        lines.append(f"error: {one_line(flow.failure, 240)}")
    lines += _edit_lines(replay)
    lines += _note_lines(replay)
    if flow.response:
        budget = min(_BODY_BUDGET, _budget_left(lines) - _RESERVED_FOR_DIFFERENCES)
        next_step = f"; get_flow id={flow.id} has it all"
        lines.append(_body_line("response.body", flow.response.content, budget, next_step))
    if flow.response and original.response:
        lines += _difference_lines(replay, flow, _budget_left(lines))
    return lines


def _budget_left(lines: list[str]) -> int:
    return _ANSWER_BUDGET - len("\n".join(lines))


def _method_and_url(replay: Replay) -> str:
    return f"{one_line(replay.request.method, 12)} {one_line(replay.request.url, 140)}"


def _outcome(flow: Flow) -> str:
    if flow.response is None:
        return "no response"
    status = f"{flow.status} {one_line(flow.response.reason, 30)}".strip()
    if flow.failure:
        return f"{status} (failed)"
    return status


def _edit_lines(replay: Replay) -> list[str]:
    if not replay.edits:
        return ["No edits."]
    lines = [f"  {_change_line(edit)}" for edit in replay.edits]
    return ["Edits:", *_within_budget(lines, _EDITS_BUDGET, "edit")]


def _note_lines(replay: Replay) -> list[str]:
    lines = [f"Note: {one_line(note, 220)}" for note in replay.notes]
    return _within_budget(lines, _NOTES_BUDGET, "note")


def _within_budget(lines: list[str], budget: int, noun: str) -> list[str]:
    """Keep the lines that fit, and count the others."""
    kept = Budget(budget).take(lines)
    left_out = len(lines) - len(kept)
    if left_out:
        kept.append(f"  [{counted(left_out, f'more {noun}')}]")
    return kept


def _change_line(change: FieldChange) -> str:
    path = one_line(change.path, 100)
    before = change.before
    after = change.after
    if change.kind == "added":
        return f"{path}: added, {_value(after)}"
    if change.kind == "removed":
        return f"{path}: removed, was {_value(before)}"
    if isinstance(before, str) and isinstance(after, str) and before != after:
        before, after = without_common_start(
            before, after, longest=_MAX_VALUE_LENGTH // 2, kept=_CONTEXT_BEFORE_DIFFERENCE
        )
    return f"{path}: {_value(before)} → {_value(after)}"


def _value(value: Any) -> str:
    return one_line(to_json(value), _MAX_VALUE_LENGTH)


def _body_line(path: str, content: Content, budget: int, next_step: str = "") -> str:
    if content.is_empty:
        return f"{path}: empty"
    title = body_title(path, content)
    shows_exact_text = path == "request.body" and content.is_text  # A preview shows what would be sent.
    text = content.text if shows_exact_text else as_text(content.value)
    text = one_line(text, budget + 1)
    if len(text) <= budget:
        return f"{title}: {text}"
    if isinstance(content.value, dict | list):
        text = outline(content.value, budget)
    return f"{title}: {one_line(text, budget)} [shortened{next_step}]"


def _difference_lines(replay: Replay, flow: Flow, budget: int) -> list[str]:
    original_id = replay.original.id
    if not replay.difference_count:
        return [f"The response is the same as #{original_id}'s, apart from its date and framing."]
    lines = (f"  {_change_line(change)}" for change in replay.differences)
    kept = Budget(budget - _RESERVED_FOR_DIFFERENCES_TITLE_AND_HINT).take(lines)
    left_out = replay.difference_count - len(kept)
    if left_out:
        kept.append(f'  [{left_out} more; compare_flows a="id:{original_id}" b="id:{flow.id}"]')
    return [f"{counted(replay.difference_count, 'difference')} from #{original_id}:", *kept]
