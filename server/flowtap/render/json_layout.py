"""JSON with spaces or indentation. Unlike the `json` module, this keeps every digit of a captured number."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from flowtap_store.model.json_values import JsonNumber, children, to_json

_INDENT = "  "


def spaced_json(value: Any, convert: Callable[[Any], Any]) -> str:
    """Write a value on one line, in ASCII. `convert` turns an object of any other type into a JSON value."""
    if isinstance(value, JsonNumber):
        return value.text
    if value is None or isinstance(value, str | int | float):
        return json.dumps(value)
    if isinstance(value, dict):
        members = [f"{json.dumps(str(name))}: {spaced_json(child, convert)}" for name, child in value.items()]
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list | tuple):
        items = [spaced_json(child, convert) for child in value]
        return "[" + ", ".join(items) + "]"
    return spaced_json(convert(value), convert)


def indented_json(value: Any, indent: str = "") -> Iterator[str]:
    """Yield a value's indented text in small pieces, so that the caller can stop early."""
    if not value or not isinstance(value, dict | list):
        yield to_json(value)
        return
    is_object = isinstance(value, dict)
    opening, closing = "{}" if is_object else "[]"
    separator = opening
    for name, child in children(value):
        yield f"{separator}\n{indent}{_INDENT}"
        if is_object:
            yield f"{to_json(str(name))}: "
        yield from indented_json(child, indent + _INDENT)
        separator = ","
    yield f"\n{indent}{closing}"
