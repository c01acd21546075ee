"""Expressions over a masked flow. They see labels, but equality and `contains` also know a secret's whole value."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Protocol

from flowtap_store.model.expression import Evaluator, Expression, Node, WrongTypeError, are_equal, children_of
from flowtap_store.model.field_path import parse_path
from flowtap_store.model.json_values import as_text, is_number
from flowtap_store.model.text import LABEL

_TEXT_TESTS: dict[str, Callable[[str, str], bool]] = {
    "contains": str.__contains__,
    "starts_with": str.startswith,
    "ends_with": str.endswith,
}
_PATH_STEPS = {"field", "index", "identity", "current", "subexpression", "index_expression", "projection", "flatten"}
_SAFE_FUNCTIONS = ("keys", "values", "type", "not_null", "to_array", "to_string", "merge", "join", "map")
"""They pass a label on without judging it."""


class FlowSecrets(Protocol):
    """What an expression needs to know of the secrets in a masked flow."""

    @property
    def secrets(self) -> Mapping[str, str]: ...

    def readings(self, question: str) -> Iterator[tuple[str, Callable[[str], str]]]: ...


class MaskedExpression(Expression):
    """Its labels stay labels. As values, `starts_with('<secret:…>', 'a')` would spell them out."""

    def __init__(self, text: str, resolve_labels: Callable[[str], str]) -> None:
        super().__init__(text)
        self._named = {label: resolve_labels(label) for label in LABEL.findall(text)}

    @property
    def is_plain_test(self) -> bool:
        """Whether it holds for the raw flow whenever it holds for the masked one."""
        return _is_plain_test(self.tree)

    def holds_for_masked(self, view: dict[str, Any], flow: FlowSecrets) -> bool:
        return self.holds(view, _WholeValueEvaluator(view, flow, self._named))


class _WholeValueEvaluator(Evaluator):
    def __init__(self, view: dict[str, Any], flow: FlowSecrets, named: Mapping[str, str]) -> None:
        super().__init__(view)
        self._flow = flow
        self._secrets = {**named, **flow.secrets}

    def compare(self, operator: str, left: Any, right: Any) -> bool | None:
        if operator in ("eq", "ne"):
            return super().compare(operator, self._unmasked(left), self._unmasked(right))
        return super().compare(operator, left, right)

    def call(self, name: str, arguments: list[Any]) -> Any:
        result = super().call(name, arguments)  # This checks their number and types.
        if name not in _TEXT_TESTS:
            return result
        subject, wanted = arguments
        wanted = self._unmasked(wanted)
        if isinstance(subject, list):
            return result or any(isinstance(item, str) and are_equal(self._unmasked(item), wanted) for item in subject)
        return any(_TEXT_TESTS[name](mark(subject), reading) for reading, mark in self._flow.readings(wanted))

    def _unmasked(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return LABEL.sub(lambda label: self._secrets.get(label[0], label[0]), value)


def _is_plain_test(node: Node) -> bool:
    """Whether it is a path, or tests one against a literal, or joins such tests with `&&` or in `items[?…]`."""
    kind = node["type"]
    children = children_of(node)
    if kind in ("and_expression", "filter_projection"):
        return all(map(_is_plain_test, children))
    if kind == "subexpression" and children[-1]["type"] == "filter_projection":
        return all(map(_is_path, children[:-1])) and _is_plain_test(children[-1])
    if kind not in ("comparator", "function_expression"):
        return _is_path(node)
    if len(children) != 2 or not _is_path(children[0]) or children[1]["type"] != "literal":
        return False
    literal = children[1]["value"]
    if node["value"] == "eq" or node["value"] in _TEXT_TESTS:
        return literal is not None
    return node["value"] in ("lt", "lte", "gt", "gte") and is_number(literal)


def _is_path(node: Node) -> bool:
    return node["type"] in _PATH_STEPS and all(map(_is_path, children_of(node)))


class _LabelWatcher(Evaluator):
    has_judged_a_label = False

    def compare(self, operator: str, left: Any, right: Any) -> bool | None:
        masked = [_has_label(left), _has_label(right)]
        is_exact = operator in ("eq", "ne") and (all(masked) or None in (left, right))
        self.has_judged_a_label |= any(masked) and not is_exact
        return super().compare(operator, left, right)

    def call(self, name: str, arguments: list[Any]) -> Any:
        result = super().call(name, arguments)  # This checks their number and types.
        judged = arguments
        if name == "length":
            judged = [argument for argument in arguments if isinstance(argument, str)]
        elif name in ("sort_by", "min_by", "max_by"):
            items, key = arguments
            judged = [self.visit(key.expression, item) for item in items]
        if name not in _SAFE_FUNCTIONS:
            self.has_judged_a_label |= any(map(_has_label, judged))
        return result


def _has_label(value: Any) -> bool:
    return LABEL.search(as_text(value)) is not None


def select_caveats(view: dict[str, Any], select: str) -> list[str]:
    """Say so if a `select` compares or measures a masked field, since its result is then about the label."""
    if parse_path(select) is not None:
        return []
    watcher = _LabelWatcher(view)
    with suppress(WrongTypeError):
        Expression(select).evaluate(view, watcher)
    if not watcher.has_judged_a_label:
        return []
    return ["The select compared a masked field, so it saw the label and not the secret. Compare with the label."]
