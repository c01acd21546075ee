"""Values of a name that may occur once or several times, as an XML element may.

A document does not say which of its names can repeat. So that one path works for every flow, a single value also
answers to `[0]`, `[*]` and `[?…]`, and a name or a comparison goes through a repeated one to each of its values.
"""

from collections.abc import Iterable
from typing import Any

from flowtap_store.model.json_values import gather


class Repeated(list[Any]):
    """The values of a name that occurs several times."""

    def named(self, name: str) -> "Repeated":
        """Return the field `name` of each value that has it."""
        found = Repeated()
        for item in self:
            if isinstance(item, dict) and name in item:
                found += each_value(item[name])
        return found


class SingleFields(dict[str, Any]):
    """The fields of a name that occurs once."""


class SingleText(str):
    """The text of a name that occurs once."""

    __slots__ = ()


# The jmespath library knows a value by the name of its type.
Repeated.__name__ = "list"
SingleFields.__name__ = "dict"
SingleText.__name__ = "str"


def gather_repeatable(pairs: Iterable[tuple[str, dict[str, Any] | str]]) -> dict[str, Any]:
    """Turn pairs into fields whose values say that they may repeat."""
    fields = gather(pairs)
    for name, value in fields.items():
        if isinstance(value, list):
            fields[name] = Repeated(value)
        elif isinstance(value, dict):
            fields[name] = SingleFields(value)
        else:
            fields[name] = SingleText(value)
    return fields


def each_value(value: Any) -> list[Any]:
    """Return the values of a repeated name, or else the one value."""
    if isinstance(value, Repeated):
        return value
    return [value]
