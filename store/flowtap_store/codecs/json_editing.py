"""Editing JSON as text, so that key order, whitespace, escapes and the spelling of numbers survive."""

import json
import re
from typing import NamedTuple

from flowtap_store.model.edit import Edit, Untyped
from flowtap_store.model.field_path import format_path
from flowtap_store.model.json_values import JSON_DECODER, Path, to_json

_BETWEEN_VALUES = re.compile(r"[\s\ufeff,:]*+")


class _Member(NamedTuple):
    """A value in an object or a list, and where it is in the text."""

    name: str | int
    start: int
    name_end: int
    value_start: int
    end: int


class _Container(NamedTuple):
    opening: str
    """`{`, `[`, or nothing for the lines of JSON Lines."""
    inside: int
    members: list[_Member]


def edit_json(text: str, edit: Edit, *, ascii_only: bool = False) -> str:
    """Apply an edit to valid JSON or JSON Lines. Missing objects on the way to a new field are created."""
    container = _container(text, "", 0)
    if len(container.members) == 1:
        container = _opened(text, container.members[0], edit, 0)
    for depth, step in enumerate(edit.steps, 1):
        found, rest = _positions(container, step, edit), edit.steps[depth:]
        if not found:
            return _appended(text, container, step, _new_value(edit, rest, "", ascii_only), ascii_only)
        member = container.members[found[-1]]  # Of repeated keys, parsers keep the last.
        old = text[member.value_start : member.value_start + 4]
        if rest and old != "null":
            container = _opened(text, member, edit, depth)
        elif edit.removes:
            return _without(text, container, found)
        else:
            return text[: member.value_start] + _new_value(edit, rest, old, ascii_only) + text[member.end :]
    raise AssertionError("an edit of the whole body has no steps, and never gets here")


def _skip(text: str, position: int) -> int:
    between = _BETWEEN_VALUES.match(text, position)
    assert between, "the pattern matches the empty text"
    return between.end()


def _container(text: str, opening: str, inside: int) -> _Container:
    members: list[_Member] = []
    end = inside
    while (start := _skip(text, end)) < len(text) and text[start] not in "]}":
        name, name_end = JSON_DECODER.raw_decode(text, start) if opening == "{" else (len(members), start)
        value_start = _skip(text, name_end)
        end = JSON_DECODER.raw_decode(text, value_start)[1]
        members.append(_Member(name, start, name_end, value_start, end))
    return _Container(opening, inside, members)


def _opened(text: str, member: _Member, edit: Edit, depth: int) -> _Container:
    if (opening := text[member.value_start]) not in "{[":
        raise edit.rejected(f"{format_path(edit.path[: depth + edit.start])} has no fields. Set it as a whole.")
    return _container(text, opening, member.value_start + 1)


def _positions(container: _Container, step: str | int, edit: Edit) -> list[int]:
    count = len(container.members)
    if container.opening == "{":
        if isinstance(step, int):
            raise edit.rejected(f"[{step}] is applied to an object. Name one of its fields.")
        return [position for position, member in enumerate(container.members) if member.name == step]
    if isinstance(step, str) or not -count <= step <= count:
        raise edit.rejected(f"the list there has {count} items. Use an index below that, or [{count}] to append.")
    return [] if step == count else [step % count]


def _new_value(edit: Edit, missing: Path, old: str, ascii_only: bool) -> str:
    """Write the new value, inside the containers that are `missing` on the way to it."""
    text = to_json(edit.value, ascii_only=ascii_only)
    if isinstance(edit.value, Untyped) and edit.value.is_json and not old.startswith('"'):
        text = edit.value
    for step in reversed(missing):
        if isinstance(step, int) and step != 0:
            raise edit.rejected("there is no list there yet. Start one with [0].")
        text = f"[{text}]" if step == 0 else f"{{{json.dumps(step, ensure_ascii=ascii_only)}:{text}}}"
    return text


def _appended(text: str, container: _Container, name: str | int, value: str, ascii_only: bool) -> str:
    """Add a member at the end, laid out like the last one."""
    members, end, comma, colon = container.members, container.inside, "", ":"
    if members:
        last = members[-1]
        end, colon = last.end, text[last.name_end : last.value_start]
        comma = text[members[-2].end : last.start] if len(members) > 1 else "," + text[container.inside : last.start]
    key = json.dumps(name, ensure_ascii=ascii_only) + colon if container.opening == "{" else ""
    return text[:end] + comma + key + value + text[end:]


def _without(text: str, container: _Container, positions: list[int]) -> str:
    members, unwanted = container.members, set(positions)
    kept: list[str] = []
    for position, member in enumerate(members):
        if position not in unwanted:
            kept.append(text[members[position - 1].end if kept else member.start : member.end])
    return text[: members[0].start] + "".join(kept) + text[members[-1].end :]
