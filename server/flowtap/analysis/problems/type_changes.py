"""Fields whose type differs between the replies of one endpoint."""

from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import Any, override

from flowtap.analysis.evidence.shapes import is_id
from flowtap.analysis.problems.call import CheckedCall
from flowtap.analysis.problems.check import Check, Evidence
from flowtap.analysis.problems.hidden_failures import failing_field
from flowtap.analysis.problems.result import Severity
from flowtap.analysis.read_context import ReadContext
from flowtap_store.model.field_path import PathPattern, Wildcard, format_path
from flowtap_store.model.json_values import JsonNumber

MOST_ITEMS = 20
"""Of each list."""
MOST_VALUES = 2000
"""Of each reply."""
MOST_FIELDS = 100_000
"""In all. Fields that first appear after that are not followed."""

_MIXED = "mixed"
"""A field that has several types within one reply is meant to."""
_NUMBER_AND_STRING = "both number and string"
"""That is a change too, if earlier replies had only one of them."""
_TYPE_NAMES = {
    bool: "boolean",
    int: "number",
    float: "number",
    JsonNumber: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_ANY_TYPE_NAMES = ("value", "values", "default", "old_value", "new_value", "oldValue", "newValue")
"""Such a field has the type of whatever it describes."""

_ITEM_STEPS = (Wildcard.EACH_ITEM,) * MOST_ITEMS

_is_id = lru_cache(maxsize=4096)(is_id)


type _Step = str | Wildcard


class _Field:
    """A place in replies. There is one object for each, so that reading a reply builds no paths."""

    __slots__ = ("children", "path")

    def __init__(self, path: PathPattern) -> None:
        self.path = path
        self.children: dict[_Step, _Field] = {}


class _FieldTree:
    """The fields of all replies."""

    def __init__(self) -> None:
        self._body = _Field(("response", "body"))
        self._size = 1

    def types_in(self, reply: dict[str, Any] | list[Any]) -> dict[_Field, str]:
        """Return the type of each field. Null is no type."""
        if type(reply) not in _TYPE_NAMES:
            return {}
        types = {self._body: _TYPE_NAMES[type(reply)]}
        containers = [(self._body, reply)]
        values = 1
        for parent, container in containers:  # It grows meanwhile, so that the walk is breadth first.
            if values > MOST_VALUES:
                break
            members: Iterable[tuple[_Step, Any]]
            if type(container) is dict:
                members = container.items()
            else:
                members = zip(_ITEM_STEPS, container)  # noqa: B905  # With `strict`, the call is much slower.
            for step, value in members:
                field = parent.children.get(step) or self._child(parent, step)
                if field is None:
                    continue
                values += 1
                kind = type(value)
                name = _TYPE_NAMES.get(kind)
                if name is None:
                    continue
                if types.setdefault(field, name) != name:
                    types[field] = _combined(types[field], name)
                if kind is dict or kind is list:
                    containers.append((field, value))
        return types

    def _child(self, parent: _Field, step: _Step) -> _Field | None:
        """Return the field for a step that is new or an id. None if it is not followed."""
        if step in _ANY_TYPE_NAMES:
            return None
        if isinstance(step, str) and _is_id(step):
            step = Wildcard.ANY_NAME
        if step not in parent.children and self._size < MOST_FIELDS:
            parent.children[step] = _Field((*parent.path, step))
            self._size += 1
        return parent.children.get(step)


def _combined(earlier: str, name: str) -> str:
    """Return the type of a field that has two types within one reply."""
    if name in ("number", "string") and earlier in ("number", "string", _NUMBER_AND_STRING):
        return _NUMBER_AND_STRING
    return _MIXED


class TypeChanges(Check):
    kind = "type_change"
    title = "Type change"
    subject = "field types"
    severity = Severity.MEDIUM

    def __init__(self, context: ReadContext) -> None:
        super().__init__(context)
        self._tree = _FieldTree()
        self._first_types: dict[Hashable, dict[_Field, tuple[str, int]]] = {}
        """For each endpoint: each field's type, and the flow that first had it."""
        self._fields = 0

    @override
    def add(self, call: CheckedCall) -> None:
        if not (call.succeeded and call.has_real_answer and call.is_exchange) or call.bucket.llm:
            return
        if not isinstance(call.reply, dict | list) or failing_field(call):
            return
        bucket = call.bucket
        # A parameter such as `expand` may ask for another shape.
        parameters = frozenset(part.partition("=")[0] for part in (call.flow.request.query_string or "").split("&"))
        client = (bucket.capture_id, bucket.client)
        endpoint = (client, bucket.method, bucket.host, bucket.endpoint, bucket.status, parameters)
        first_types = self._first_types.get(endpoint, {})
        types = self._tree.types_in(call.reply)
        changed = []
        for field, name in types.items():
            if field in first_types:
                first_type, _ = first_types[field]
                if name == first_type:
                    continue
                if name != _MIXED:
                    if first_type not in (_MIXED, _NUMBER_AND_STRING):
                        changed.append(field)
                    continue
            if self._fields < MOST_FIELDS:
                first_types[field] = (name, call.id)
                self._fields += 1
        if first_types:
            self._first_types[endpoint] = first_types
        if changed:
            earlier_type, earlier_id = first_types[changed[0]]
            words = f"{{}} was {earlier_type} in #{earlier_id}, is {types[changed[0]]}"
            if len(changed) > 1:
                words += f"; {len(changed) - 1} more changed too"
            self.report([call.seen], Evidence(words, format_path(changed[0].path), weight=len(changed)))
