"""JSON values that keep every digit of their numbers: reading, writing and comparing them."""

import json
import math
from collections.abc import Hashable
from decimal import Decimal
from typing import Any, Self


class JsonNumber(float):
    """A number that a plain float would print differently, such as `10.50` or `1.000000000000000001`.

    It calculates and compares as a float, so that programs can treat it as one. `same_value` uses all its digits.
    """

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __repr__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.text,)


def _read_float(text: str) -> float | str:
    number = float(text)
    if not math.isfinite(number):
        return text  # JSON has no NaN or infinity, so they stay as the text that was sent.
    if repr(number) == text:
        return number
    return JsonNumber(text)


JSON_DECODER = json.JSONDecoder(strict=False, parse_float=_read_float, parse_constant=_read_float)
_write_scalar = json.JSONEncoder(ensure_ascii=False).encode
_write_ascii_scalar = json.JSONEncoder().encode


def to_json(value: Any, *, ascii_only: bool = False) -> str:
    """Write a value as compact JSON, with its numbers as they were sent."""
    write_scalar = _write_ascii_scalar if ascii_only else _write_scalar

    def write(item: Any) -> str:
        if isinstance(item, dict):
            members = [f"{write_scalar(str(name))}:{write(child)}" for name, child in item.items()]
            return "{" + ",".join(members) + "}"
        if isinstance(item, list | tuple):
            return "[" + ",".join([write(child) for child in item]) + "]"
        if isinstance(item, JsonNumber):
            return item.text
        return write_scalar(item)

    return write(value)


def as_text(value: Any) -> str:
    """Return text as it is, and anything else as compact JSON."""
    return value if isinstance(value, str) else to_json(value)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def comparison_key(value: Any) -> Hashable:
    """Return a key that two values share exactly when they are the same. `10.50` is `10.5`, and `true` is not `1`."""
    if isinstance(value, dict):
        return frozenset((name, comparison_key(child)) for name, child in value.items())
    if isinstance(value, list):
        return "list", *map(comparison_key, value)
    if isinstance(value, bool):
        return "boolean", value
    if isinstance(value, float):
        return Decimal(repr(value))
    key: Hashable = value
    return key


def same_value(one: Any, other: Any) -> bool:
    """Whether two JSON values are the same, down to the last digit of each number."""
    return comparison_key(one) == comparison_key(other)
