"""An outline of a large JSON value: its structure, with a few sample values."""

from itertools import islice
from typing import Any, NamedTuple

from flowtap.render.text import printable
from flowtap_store.model.json_values import to_json

_LONGEST_NAME = 80
_LONGEST_NUMBER = 40
_CUT_NOTE_LENGTH = 16
"""About the length of `…1234 chars`. Cutting fewer characters than this saves nothing."""


class _Limits(NamedTuple):
    depth: int
    keys: int
    """Of one object."""
    items: int
    """Of one list."""
    characters: int
    """Of one string."""


_MOST_DETAILED_FIRST = (
    _Limits(depth=9, keys=80, items=3, characters=200),
    _Limits(depth=7, keys=60, items=2, characters=80),
    _Limits(depth=6, keys=40, items=1, characters=50),
    _Limits(depth=4, keys=30, items=1, characters=30),
    _Limits(depth=3, keys=25, items=1, characters=24),
    _Limits(depth=2, keys=25, items=1, characters=24),
    _Limits(depth=1, keys=25, items=1, characters=24),
)
_ONLY_THE_SIZE = _Limits(depth=0, keys=0, items=0, characters=24)


def outline(value: Any, characters: int) -> str:
    """Return the most detailed outline that fits."""
    for limits in _MOST_DETAILED_FIRST:
        try:
            text = printable(_OutlineWriter(limits, most_values=characters).write(value))
        except _TooManyValuesError:
            continue
        if len(text) <= characters:
            return text
    return _OutlineWriter(_ONLY_THE_SIZE, most_values=1).write(value)


class _TooManyValuesError(Exception):
    """Each value takes at least one character, so the outline cannot fit and need not be finished."""


class _OutlineWriter:
    def __init__(self, limits: _Limits, most_values: int) -> None:
        self._limits = limits
        self._values_left = most_values

    def write(self, value: Any, depth: int = 0) -> str:
        self._values_left -= 1
        if self._values_left < 0:
            raise _TooManyValuesError
        if isinstance(value, dict):
            return "{" + _join(self._members(value, depth), len(value), "keys") + "}"
        if isinstance(value, list):
            return "[" + _join(self._items(value, depth), len(value), "items") + "]"
        if isinstance(value, str):
            return _quote(value, self._limits.characters)
        return to_json(value)[:_LONGEST_NUMBER]

    def _members(self, value: dict[str, Any], depth: int) -> list[str]:
        if depth == self._limits.depth:
            return []
        members = islice(value.items(), self._limits.keys)
        return [f"{_quote(name, _LONGEST_NAME)}:{self.write(child, depth + 1)}" for name, child in members]

    def _items(self, value: list[Any], depth: int) -> list[str]:
        if depth == self._limits.depth:
            return []
        return [self.write(item, depth + 1) for item in value[: self._limits.items]]


def _quote(text: str, characters: int) -> str:
    if len(text) <= characters + _CUT_NOTE_LENGTH:
        return to_json(text)
    return f"{to_json(text[:characters])}…{len(text)} chars"


def _join(shown: list[str], total: int, noun: str) -> str:
    if len(shown) < total:
        shown = [*shown, f"…{total} {noun}"]
    return ",".join(shown)
