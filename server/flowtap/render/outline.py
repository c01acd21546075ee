"""A big value in little room: its shape, with samples."""

import json
from itertools import islice
from typing import Any

from flowtap.render.text import printable
from flowtap_store.model.json_values import to_json

# Depth, keys of an object, items of a list, characters of a string: from generous to bare.
_DETAIL = (
    (9, 80, 3, 200),
    (7, 60, 2, 80),
    (6, 40, 1, 50),
    (4, 30, 1, 30),
    (3, 25, 1, 24),
    (2, 25, 1, 24),
    (1, 25, 1, 24),
)


def outline(value: Any, room: int) -> str:
    for depth, keys, items, characters in _DETAIL:
        sketch = _Sketch(keys, items, characters, room)
        try:
            text = printable(sketch.of(value, depth))
        except OverflowError:
            continue
        if len(text) <= room:
            return text
    return _Sketch(0, 0, 24, room).of(value, 0)


class _Sketch:
    def __init__(self, keys: int, items: int, characters: int, most_values: int) -> None:
        self._keys, self._items, self._characters = keys, items, characters
        self._values_left = max(most_values, 1)

    def of(self, value: Any, depth: int) -> str:
        self._values_left -= 1
        if self._values_left < 0:
            raise OverflowError
        if isinstance(value, dict):
            shown = islice(value.items(), self._keys if depth else 0)
            parts = [f"{self._text(name, 80)}:{self.of(child, depth - 1)}" for name, child in shown]
            return "{" + _joined(parts, len(value), "keys") + "}"
        if isinstance(value, list):
            parts = [self.of(child, depth - 1) for child in value[: self._items if depth else 0]]
            return "[" + _joined(parts, len(value), "items") + "]"
        return self._text(value, self._characters) if isinstance(value, str) else to_json(value)[:40]

    def _text(self, text: str, room: int) -> str:
        if len(text) <= room + 16:
            return json.dumps(text, ensure_ascii=False)
        return f"{json.dumps(text[:room], ensure_ascii=False)}…{len(text)} chars"


def _joined(parts: list[str], total: int, noun: str) -> str:
    return ",".join([*parts, f"…{total} {noun}"] if total > len(parts) else parts)
