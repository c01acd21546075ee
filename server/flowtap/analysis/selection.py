"""Reading one field from many flows. Of each flow, only the parts that hold it are decoded and masked."""

import re
from collections.abc import Sequence
from typing import Any

from flowtap.analysis.short_names import written_out
from flowtap_store.errors import UsageError
from flowtap_store.model.diff import ABSENT
from flowtap_store.model.expression import Expression, WrongTypeError, leading_names, split_at_commas
from flowtap_store.model.field_path import PathPattern, Wildcard, parse_path, parse_pattern, values_at
from flowtap_store.model.flow import Flow
from flowtap_store.model.masked_expression import select_caveats
from flowtap_store.model.partial_view import partial_view
from flowtap_store.secrets.masking import Mask

_MAX_LENGTH = 2000
_COMPARISON_OR_CALL = re.compile("[=<>(]")
_PROJECTION = re.compile(r"\[(?:\*?|\?[^\[\]]*+|-?[0-9]*+:[-0-9:]*+)]\.")
_PATH_WITH_BRACKETS = re.compile(r'(?:[\w$:."@#*-]|\[[^\[\]]*+])++')

type Values = dict[str, list[Any]]
"""For each field's text, its values. There is at least one, which may be `ABSENT`."""


def split_fields(text: str) -> list[str]:
    """Return the fields that a text lists with commas, each once."""
    if len(text) > _MAX_LENGTH:
        raise UsageError(f"A list of fields has at most {_MAX_LENGTH} characters. Ask for fewer.")
    return list(dict.fromkeys(split_at_commas(text)))


class Selection:
    """A field path or JMESPath. Several, with commas between them, give a list.

    JMESPath leaves the nulls out of `prices[*]`. With `keeps_nulls` they stay, so that they can be counted as missing.

    Raises:
        UsageError: It is not valid, or starts at no field of a flow.
    """

    def __init__(self, text: str, *, keeps_nulls: bool = False) -> None:
        fields = [written_out(field) for field in split_fields(text)]
        self.text = ", ".join(fields)
        if len(fields) > 1:
            self.text = f"[{self.text}]"
        self._expression = Expression(self.text)
        self._path = parse_path(self.text)
        self._list_with_nulls = None
        if keeps_nulls:
            self._list_with_nulls = parse_path(self.text.removesuffix("[*]"))
        self._starts = list(leading_names(self._expression.tree))
        self._can_judge_a_label = _COMPARISON_OR_CALL.search(self.text) is not None
        self.caveats: list[str] = []
        """What is misleading about the values that were read so far."""
        self.type_error: str | None = None
        """Why it did not fit some flow, as when a function got a value of the wrong type."""
        self.unsearched: list[int] = []
        """The flows in which it read a body or messages that were cut, not recorded or not decompressed."""

    def read(self, raw: Flow, mask: Mask) -> Any:
        """Return the value that a flow has under its mask, or `ABSENT`."""
        flow = raw
        if not all(map(mask.leaves_unchanged, self._starts)):
            flow = mask.flow()
        if self._may_have_missed(flow):
            self.unsearched.append(flow.id)
        view = partial_view(flow, self._starts)
        if self._path is not None:
            [value] = values_at(view, self._path, missing=ABSENT)
            was_sent_as_null = "body" in self._path[:-1] or "data" in self._path[:-1]
            if value is None and not was_sent_as_null:
                return ABSENT
            return value
        if self._list_with_nulls is not None:
            [items] = values_at(view, self._list_with_nulls, missing=None)
            if type(items) is list:
                return items
        try:
            value = self._expression.evaluate(view)
        except WrongTypeError as error:
            self.type_error = str(error)
            return ABSENT
        if self._can_judge_a_label and not self.caveats:
            self.caveats = select_caveats(view, self.text)
        if _is_all_null(value):
            return ABSENT
        return value

    def _may_have_missed(self, flow: Flow) -> bool:
        if self.text.startswith(("messages", "llm")) and flow.truncated:
            return True
        return any(f"{name}.body" in self.text and not side.content.complete for name, side in flow.sides.items())


def _is_all_null(result: Any) -> bool:
    """Whether JMESPath found nothing. It then gives null, or a null for each field of `[a, b]` and `{a: a}`."""
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, list):
        return bool(result) and all(item is None for item in result)
    return result is None


class FieldReader:
    """Reads several fields together. Those that go through the same list are read item by item.

    So `items[*].kind` and `items[*].price` give each price with its own kind, and an item without a price is noticed.
    """

    def __init__(self, grouped: Sequence[str], measured: Sequence[str]) -> None:
        texts = [*grouped, *measured]
        self.selections = {text: Selection(text, keeps_nulls=text not in grouped) for text in texts}
        splits = {text: _splits_after_lists(text) for text in texts}
        splits = {text: found for text, found in splits.items() if found}
        shared = [start for start in next(iter(splits.values()), ()) if all(start in own for own in splits.values())]
        self._list = None
        self._in_item: dict[str, PathPattern] = {}
        if shared:
            self._list = Selection(shared[-1], keeps_nulls=True)
            self._in_item = {text: found[shared[-1]] for text, found in splits.items()}
        self._groups_items = not self._in_item.keys().isdisjoint(grouped)

    @property
    def caveats(self) -> list[str]:
        return list(dict.fromkeys(caveat for selection in self._in_use() for caveat in selection.caveats))

    @property
    def unsearched(self) -> list[int]:
        return list(dict.fromkeys(flow_id for selection in self._in_use() for flow_id in selection.unsearched))

    def _in_use(self) -> list[Selection]:
        return list(filter(None, [self._list, *self.selections.values()]))

    def of_flow(self, flow: Flow, mask: Mask) -> Values:
        """Return the values of the fields that are not read item by item."""
        return {
            text: _flattened(selection.read(flow, mask)) or [ABSENT]
            for text, selection in self.selections.items()
            if text not in self._in_item
        }

    def of_items(self, flow: Flow, mask: Mask) -> list[Values]:
        """Return the values of the other fields for each item, or for all together if none of them is a grouping.

        A flow without items counts as one empty item.
        """
        items = [ABSENT]
        if self._list:
            items = _flattened(self._list.read(flow, mask)) or items
        if self._groups_items:
            return [self._of_items([item]) for item in items]
        return [self._of_items(items)]

    def _of_items(self, items: list[Any]) -> Values:
        return {text: _values_in_each(items, pattern) for text, pattern in self._in_item.items()}


def _values_in_each(items: list[Any], pattern: PathPattern) -> list[Any]:
    """Return the values that a pattern leads to in each item, with `ABSENT` for an item that has none."""
    if any(isinstance(step, Wildcard) for step in pattern):
        found = [values_at(item, pattern, missing=ABSENT) for item in items]
    else:
        found = values_at(items, (Wildcard.EACH_ITEM, *pattern), missing=ABSENT)
    values = []
    for value in found:
        if isinstance(value, list):
            values += _flattened(value) or [ABSENT]
        else:
            values.append(value)
    return values


def _splits_after_lists(text: str) -> dict[str, PathPattern]:
    """Return each start of a field that gives the items of a list, with the path that goes on from each item."""
    splits = {}
    for projection in _PROJECTION.finditer(text):
        start = text[: projection.end() - 1]
        rest = parse_pattern(text[projection.end() :])
        if rest and _PATH_WITH_BRACKETS.fullmatch(start):
            splits[start] = rest
    return splits


def _flattened(value: Any) -> list[Any]:
    if not isinstance(value, list):
        return [value]
    items = []
    for item in value:
        if isinstance(item, list):
            items += _flattened(item)
        else:
            items.append(item)
    return items
