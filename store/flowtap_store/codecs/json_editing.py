"""Editing JSON as text, so that key order, whitespace, escapes and the digits of numbers stay as they were sent."""

import json
import re
from typing import NamedTuple

from flowtap_store.model.edit import Edit, Untyped
from flowtap_store.model.field_path import format_path
from flowtap_store.model.json_values import JSON_DECODER, Path, to_json

_SEPARATORS = re.compile(r"[\s\ufeff,:]*+")


class _Member(NamedTuple):
    """A value in an object or a list, and where it is in the text."""

    name: str | int
    start: int
    name_end: int
    value_start: int
    end: int


class _Container(NamedTuple):
    """An object, a list, or the lines of JSON Lines."""

    bracket: str
    """`{`, `[`, or nothing for lines."""
    start: int
    """The position just after the bracket."""
    members: list[_Member]


def edit_json(text: str, edit: Edit, *, ascii_only: bool = False) -> str:
    """Apply an edit to valid JSON or JSON Lines. Missing objects on the way to a new field are created."""
    return _Editor(text, edit, ascii_only).apply()


class _Editor:
    def __init__(self, text: str, edit: Edit, ascii_only: bool) -> None:
        self._text = text
        self._edit = edit
        self._ascii_only = ascii_only

    def apply(self) -> str:
        """Follow the edit's path through the text, and return the edited text."""
        text = self._text
        container = self._read_container("", 0)
        if len(container.members) == 1:  # It is plain JSON, not JSON Lines.
            container = self._enter(container.members[0], depth=0)
        for depth, step in enumerate(self._edit.steps, 1):
            remaining_steps = self._edit.steps[depth:]
            positions = self._find(container, step)
            if not positions:
                return self._append(container, step, self._write_value(remaining_steps, replaces_string=False))
            member = container.members[positions[-1]]  # Of repeated keys, parsers keep the last.
            if remaining_steps and not text.startswith("null", member.value_start):
                container = self._enter(member, depth)
            elif self._edit.removes:
                return self._remove(container, set(positions))
            else:
                value = self._write_value(remaining_steps, replaces_string=text[member.value_start] == '"')
                return text[: member.value_start] + value + text[member.end :]
        raise AssertionError("an edit of the whole body has no steps, and never gets here")

    def _skip_separators(self, position: int) -> int:
        separators = _SEPARATORS.match(self._text, position)
        assert separators, "the pattern matches the empty text"
        return separators.end()

    def _read_container(self, bracket: str, start: int) -> _Container:
        members: list[_Member] = []
        position = self._skip_separators(start)
        while position < len(self._text) and self._text[position] not in "]}":
            name: str | int = len(members)
            name_end = position
            if bracket == "{":
                name, name_end = JSON_DECODER.raw_decode(self._text, position)
            value_start = self._skip_separators(name_end)
            _, end = JSON_DECODER.raw_decode(self._text, value_start)
            members.append(_Member(name, position, name_end, value_start, end))
            position = self._skip_separators(end)
        return _Container(bracket, start, members)

    def _enter(self, member: _Member, depth: int) -> _Container:
        """Read the object or the list that is a member's value."""
        bracket = self._text[member.value_start]
        if bracket not in "{[":
            path = self._edit.path[: self._edit.start + depth]
            raise self._edit.rejected(f"{format_path(path)} has no fields. Set it as a whole.")
        return self._read_container(bracket, member.value_start + 1)

    def _find(self, container: _Container, step: str | int) -> list[int]:
        """Return the positions of the members that a step names. There are none if it adds a member."""
        if container.bracket == "{":
            if isinstance(step, int):
                raise self._edit.rejected(f"[{step}] is applied to an object. Name one of its fields.")
            return [position for position, member in enumerate(container.members) if member.name == step]
        count = len(container.members)
        if isinstance(step, str) or not -count <= step <= count:
            raise self._edit.rejected(
                f"the list there has {count} items. Use an index below that, or [{count}] to append."
            )
        if step == count:
            return []
        return [step % count]

    def _write_value(self, missing_steps: Path, *, replaces_string: bool) -> str:
        """Write the new value, inside the containers that are missing on the way to it."""
        value = self._edit.value
        text = to_json(value, ascii_only=self._ascii_only)
        if isinstance(value, Untyped) and value.is_json and not replaces_string:
            text = value
        for step in reversed(missing_steps):
            if isinstance(step, str):
                text = "{" + self._write_name(step) + ":" + text + "}"
            elif step == 0:
                text = f"[{text}]"
            else:
                raise self._edit.rejected("there is no list there yet. Start one with [0].")
        return text

    def _write_name(self, name: str | int) -> str:
        return json.dumps(name, ensure_ascii=self._ascii_only)

    def _append(self, container: _Container, name: str | int, value: str) -> str:
        """Add a member at the end, with the same whitespace as the last one."""
        text = self._text
        members = container.members
        end = container.start
        comma = ""
        colon = ":"
        if members:
            last = members[-1]
            end = last.end
            colon = text[last.name_end : last.value_start]
        if len(members) == 1:
            comma = "," + text[container.start : members[0].start]
        elif len(members) > 1:
            comma = text[members[-2].end : members[-1].start]
        if container.bracket == "{":
            value = self._write_name(name) + colon + value
        return text[:end] + comma + value + text[end:]

    def _remove(self, container: _Container, positions: set[int]) -> str:
        text = self._text
        members = container.members
        kept: list[str] = []
        for position, member in enumerate(members):
            if position in positions:
                continue
            start = member.start
            if kept:  # All but the first keep the comma before them.
                start = members[position - 1].end
            kept.append(text[start : member.end])
        return text[: members[0].start] + "".join(kept) + text[members[-1].end :]
