"""JSON values that keep every digit of their numbers: reading, writing, comparing and walking them."""

import json
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from decimal import Decimal
from typing import Any, Self

type Path = tuple[str | int, ...]
"""The names and indexes that lead to a value."""

JSON_STRING = r'(?>"[^"]*+(?<!\\)"|"[^"\\]*+(?:\\.[^"\\]*+)*+")'
"""The first alternative is only a quicker way for strings without an escaped quote."""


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


JsonNumber.__name__ = "float"  # The jmespath library knows a number by the name of its type.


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


def to_json(
    value: Any, *, ascii_only: bool = False, spaced: bool = False, convert: Callable[[Any], Any] | None = None
) -> str:
    """Write a value as JSON on one line, with its numbers as they were sent. It is compact unless `spaced`.

    `convert` turns an object of any other type into a JSON value.
    """
    comma, colon = ",", ":"
    if spaced:
        comma, colon = ", ", ": "
    write_scalar = _write_scalar
    if ascii_only:
        write_scalar = _write_ascii_scalar

    def write(item: Any) -> str:
        if isinstance(item, dict):
            members = [f"{write_scalar(str(name))}{colon}{write(child)}" for name, child in item.items()]
            return "{" + comma.join(members) + "}"
        if isinstance(item, list | tuple):
            return "[" + comma.join([write(child) for child in item]) + "]"
        if isinstance(item, JsonNumber):
            return item.text
        if convert and not isinstance(item, str | int | float | None):
            return write(convert(item))
        return write_scalar(item)

    return write(value)


def as_text(value: Any) -> str:
    """Return text as it is, and anything else as compact JSON."""
    if isinstance(value, str):
        return value
    return to_json(value)


def is_number(value: Any) -> bool:
    """Whether a value is a JSON number. In Python, a boolean is an int too."""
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


def gather(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Turn pairs into fields. A repeated name gets a list of its values."""
    grouped: dict[str, Any] = {}
    for name, value in pairs:
        grouped.setdefault(name, []).append(value)
    for name, values in grouped.items():
        if len(values) == 1:
            grouped[name] = values[0]
    return grouped


def children(value: Any) -> Iterable[tuple[str | int, Any]]:
    """Return the members of an object or the items of a list, each with its name or index."""
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list):
        return enumerate(value)
    return ()


def walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield a value and everything in it, each with its path, in document order."""
    yield path, value
    open_containers = [(path, iter(children(value)))]
    while open_containers:
        parent, remaining = open_containers[-1]
        for step, child in remaining:
            child_path = (*parent, step)
            yield child_path, child
            if isinstance(child, dict | list):
                open_containers.append((child_path, iter(children(child))))
                break
        else:
            open_containers.pop()


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield every scalar and every empty container, with its path, in document order."""
    if not (isinstance(value, (dict, list)) and value):
        yield path, value
    open_containers = [(path, iter(children(value)))]
    while open_containers:  # Filtering `walk` would take twice as long.
        parent, remaining = open_containers[-1]
        for step, child in remaining:
            if isinstance(child, (dict, list)) and child:
                open_containers.append(((*parent, step), iter(children(child))))
                break
            yield (*parent, step), child
        else:
            open_containers.pop()


def map_scalars(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy in which `change` was applied to every scalar."""
    if isinstance(value, dict):
        return {name: map_scalars(child, change) for name, child in value.items()}
    if isinstance(value, list) or type(value) is tuple:
        return [map_scalars(child, change) for child in value]
    return change(value)


def is_nested_deeper(value: Any, limit: int) -> bool:
    """Whether there are more than `limit` levels of containers. Every body is checked, so this builds no paths."""
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = []
        for container in containers:
            if isinstance(container, dict):
                level += container.values()
            else:
                level += container
    return True
