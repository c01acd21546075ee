"""The `json:` key. JMESPath answers a mistake with null, so the likely mistakes are caught here."""

from collections.abc import Callable, Iterator
from typing import Any

from jmespath.exceptions import ArityError, JMESPathError, UnknownFunctionError
from jmespath.parser import ParsedResult

from flowtap_store.errors import UsageError, unknown
from flowtap_store.model.field_path import compile_expression
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.json_values import is_number
from flowtap_store.model.sides import Request

type _Node = dict[str, Any]

_CHAINS = {"subexpression", "index_expression", "projection", "filter_projection", "value_projection", "pipe"}


class JsonCondition:
    def __init__(self, text: str, resolve_labels: Callable[[str], str]) -> None:
        tree: Any = compile_expression(text).parsed
        roots = Flow(key="", source=Source.TAP, started=0, request=Request(method="", url="")).view
        if strays := [name for name in _root_fields(tree) if name not in roots]:
            raise UsageError(f"{unknown('part of a flow', strays[0], roots)} Put text in 'single quotes'.")
        self._expression = ParsedResult(text, _with_secrets(tree, resolve_labels))

    def holds_for(self, flow: Flow) -> bool:
        try:
            result = self._expression.search(flow.view)
        except (UnknownFunctionError, ArityError) as error:
            raise UsageError(f"{error}. See the JMESPath functions, such as contains and length.") from None
        except (JMESPathError, TypeError, ValueError):
            return False  # Such as length() of a field that this flow lacks.
        return bool(result) or is_number(result)  # In JMESPath, 0 is true.


def _children(node: _Node) -> list[_Node]:
    return [] if node["type"] == "slice" else node["children"]


def _root_fields(node: _Node) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    elif node["type"] != "expref":
        for child in _children(node)[: 1 if node["type"] in _CHAINS else None]:
            yield from _root_fields(child)


def _with_secrets(node: _Node, resolve: Callable[[str], str]) -> Any:
    """Labels are resolved after parsing, so that a secret stays a value and no error can repeat it."""
    if node["type"] in ("literal", "field") and isinstance(node["value"], str):
        return node | {"value": resolve(node["value"])}
    return (
        node | {"children": [_with_secrets(child, resolve) for child in children]}
        if (children := _children(node))
        else node
    )
