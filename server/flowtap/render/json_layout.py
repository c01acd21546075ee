"""Indented JSON. Unlike the `json` module, this keeps every digit of a captured number."""

from collections.abc import Iterator
from typing import Any

from flowtap_store.model.json_values import children, to_json

_INDENT = "  "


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
