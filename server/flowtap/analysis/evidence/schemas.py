"""Many JSON values merged into one JSON Schema. It holds names and types, never a value."""

import re
from collections.abc import Callable
from typing import Any

from flowtap.analysis.evidence.shapes import UUID, is_id, json_type

MOST_PROPERTIES = 300
_ITEMS_READ = 1000
_DEEPEST = 30
_FORMATS = {
    "uuid": UUID,
    "date-time": re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)"),
    "date": re.compile(r"\d{4}-\d\d-\d\d"),
    "uri": re.compile(r"https?://\S+"),
    "email": re.compile(r"[^@\s]++@[^@\s.]++\.[^@\s]+"),
}
_SPELT = re.compile(r"(?P<integer>0|-?[1-9][0-9]{0,14})|(?P<number>-?[0-9]{1,15}\.[0-9]+)|(?P<boolean>true|false)")

type JsonSchema = dict[str, Any]


class Schema:
    """With `spelt`, the values come from a URL or a form, where `"5"` can only mean a number."""

    def __init__(self, *, spelt: bool = False, flow: int = 0) -> None:
        self.count = 0
        self._spelt = spelt
        self._flow = flow
        self._types: set[str] = set()
        self._formats = list(_FORMATS)
        self._objects = 0
        self._properties: dict[str, Schema] = {}
        self._by_id: Schema | None = None
        self._items: Schema | None = None

    def add(self, value: Any, flow: int = 0, depth: int = 0) -> None:
        self.count += 1
        if isinstance(value, str):
            spelling = self._spelt and _SPELT.fullmatch(value)
            self._types.add(str(spelling.lastgroup) if spelling else "string")
            self._formats = [name for name in self._formats if _FORMATS[name].fullmatch(value[:300])]
            return
        self._types.add(json_type(value))
        if isinstance(value, dict) and depth < _DEEPEST:
            self._objects += 1
            for name, child in value.items():
                self._property(name, flow).add(child, flow, depth + 1)
        elif isinstance(value, list) and value and depth < _DEEPEST:
            self._items = self._items or Schema(spelt=self._spelt)
            for item in value[:: len(value) // _ITEMS_READ + 1]:
                self._items.add(item, flow, depth + 1)

    def _property(self, name: str, flow: int) -> "Schema":
        if known := self._properties.get(name):
            return known
        if len(self._properties) < MOST_PROPERTIES and (self._spelt or not is_id(name)):
            return self._properties.setdefault(name, Schema(spelt=self._spelt, flow=flow))
        self._by_id = self._by_id or Schema(spelt=self._spelt)
        return self._by_id

    def json(self, rename: Callable[[int, str], str] = lambda _, name: name) -> JsonSchema:
        """`rename` is given each property's name, and the first flow that had it."""
        types = self._types - ({"integer"} if "number" in self._types else set())
        if self._spelt and ("string" in types or len(types & {"integer", "number", "boolean"}) > 1):
            types = types - {"integer", "number", "boolean"} | {"string"}
        ordered = sorted(types, key=lambda name: (name == "null", name))
        schema: JsonSchema = {"type": ordered[0] if len(ordered) == 1 else ordered} if ordered else {}
        if "string" in types and self._formats:
            schema["format"] = self._formats[0]
        if properties := {rename(child._flow, name): child for name, child in self._properties.items()}:
            schema["properties"] = {name: child.json(rename) for name, child in properties.items()}
            if required := [name for name, child in properties.items() if child.count == self._objects]:
                schema["required"] = required
        if self._by_id:
            schema["additionalProperties"] = self._by_id.json(rename)
        if "array" in types:
            schema["items"] = self._items.json(rename) if self._items else {}
        return schema
