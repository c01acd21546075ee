"""The shape of a decoded body: its keys and its nesting, without its values. Like shapes suggest one endpoint."""

import re
from itertools import islice
from typing import Any, NamedTuple

_DEPTH = 3
_MOST_KEYS = 50
_JSON_KEY = re.compile(rb'"[\w$@.-]{1,60}"\s*+:\s*+[\[{]?')
_FIRST_KEYS = 12
_LAST_KEYS = 3
_ENDING_BYTES = 300


class Shape(NamedTuple):
    kind: str
    """`object`, `list` or `value`."""
    parts: tuple[tuple[str, "Shape | None"], ...] = ()
    """An object's fields, or a list's first item."""


_VALUE = Shape("value")


def shape_of(value: Any, depth: int = _DEPTH) -> Shape | None:
    """Return the shape of a value. Null has none, since it may stand for anything."""
    if value is None:
        return None
    if isinstance(value, list):
        return Shape("list", tuple(("", shape_of(item, depth - 1)) for item in value[:1] if depth))
    if isinstance(value, dict):
        keys = sorted(value)[:_MOST_KEYS]
        return Shape("object", tuple((key, shape_of(value[key], depth - 1)) for key in keys if depth))
    return _VALUE


def are_alike(first: Shape | None, second: Shape | None) -> bool:
    """Whether two shapes share half of their keys, and more than half of what is nested under those is alike too."""
    if first is None or second is None or first == second:
        return True
    if first.kind != second.kind:
        return False
    if not first.parts or not second.parts:
        return True
    ours = dict(first.parts)
    theirs = dict(second.parts)
    shared = ours.keys() & theirs.keys()
    if 2 * len(shared) < len(ours.keys() | theirs.keys()):
        return False
    nested = [are_alike(ours[key], theirs[key]) for key in shared if _is_nested(ours[key]) or _is_nested(theirs[key])]
    return not nested or 2 * sum(nested) > len(nested)


def outline_of(json_data: bytes) -> bytes:
    """Return how JSON starts and ends, without its values. That tells shapes apart far sooner than decoding does."""
    first = [key[0] for key in islice(_JSON_KEY.finditer(json_data), _FIRST_KEYS)]
    last = _JSON_KEY.findall(json_data[-_ENDING_BYTES:])[-_LAST_KEYS:]
    if not first:
        return b""
    return b"".join([json_data[:1], *first, *last])


def texts_in(value: Any, depth: int = _DEPTH) -> list[str]:
    """Return the strings in the parts of a value that its shape covers."""
    if isinstance(value, str):
        return [value]
    children = []
    if depth and isinstance(value, list):
        children = value[:1]
    if depth and isinstance(value, dict):
        children = list(value.values())
    return [text for child in children for text in texts_in(child, depth - 1)]


def _is_nested(shape: Shape | None) -> bool:
    return shape is not None and shape.kind != "value"
