"""Adding up the numbers in a field, exactly: 0.1 and 0.2 make 0.3."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import MAX_PREC, Context, Decimal
from functools import reduce
from typing import Any, NamedTuple, Self

from flowtap.analysis.evidence.quoting import literal
from flowtap_store.model.diff import ABSENT
from flowtap_store.model.expression import as_decimal
from flowtap_store.model.json_values import JsonNumber

_EXACT = Context(prec=MAX_PREC)
_LIKE_A_FLOAT = Context(prec=15)
_MOST_DIGITS = 100
"""A longer number is no amount, and would make each later addition slow."""

_LIKE_AN_AMOUNT = re.compile(r"[^0-9<]{0,4}[0-9]")

type _Number = int | Decimal


class _Example(NamedTuple):
    """A value that is no number."""

    words: str
    is_like_an_amount: bool
    """Whether a reader would expect it to count, as with `1,200` or `$5`. Such an example says the most."""


@dataclass(frozen=True, kw_only=True)
class Measure:
    """The numbers in one field of some flows. Each prints with all its digits, and is None if there are none."""

    count: int
    sum: float | None
    min: float | None
    mean: float | None
    max: float | None
    min_flow: int | None
    max_flow: int | None
    missing: int
    """Flows, or items of a list, that lack the field or have null in it."""
    non_numbers: int
    """Values that are left out, such as `"free"`, and also `"120ms"` and `"1,200"`."""
    non_number_example: str | None


class Numbers:
    """A `Measure` that is still being added up."""

    def __init__(self) -> None:
        self._count = 0
        self._sum: _Number = 0
        self._extremes: list[tuple[_Number, int]] = []
        """The least and the greatest number, each with its flow."""
        self._missing = 0
        self._non_numbers = 0
        self._example: _Example | None = None

    @classmethod
    def of(cls, values: Iterable[Any], flow_id: int) -> Self:
        """Add up the values of one flow. Text counts if it is a number."""
        numbers = cls()
        found = []
        others = []
        for value in values:
            number = _read_number(value)
            if number is not None:
                found.append(number)
            elif value is ABSENT or value is None:
                numbers._missing += 1
            else:
                others.append(value)
        if found:
            numbers._add(len(found), _exact_sum(found), [(min(found), flow_id), (max(found), flow_id)])
        if others:
            numbers._non_numbers = len(others)
            example = max(others, key=_is_like_an_amount)
            numbers._example = _Example(f"{literal(example, 40)} in #{flow_id}", _is_like_an_amount(example))
        return numbers

    def merge(self, other: "Numbers") -> None:
        if other._count:
            self._add(other._count, other._sum, other._extremes)
        self._missing += other._missing
        self._non_numbers += other._non_numbers
        if other._example and (not self._example or other._example.is_like_an_amount > self._example.is_like_an_amount):
            self._example = other._example

    def _add(self, count: int, total: _Number, extremes: list[tuple[_Number, int]]) -> None:
        self._count += count
        self._sum = _exact_sum([self._sum, total])
        candidates = self._extremes + extremes
        self._extremes = [min(candidates), max(candidates)]

    def result(self) -> Measure:
        total = least = mean = greatest = min_flow = max_flow = None
        if self._count:
            (least, min_flow), (greatest, max_flow) = self._extremes
            total = self._sum
            mean = _LIKE_A_FLOAT.divide(total, self._count)
        return Measure(
            count=self._count,
            sum=_as_json(total),
            min=_as_json(least),
            mean=_as_json(mean),
            max=_as_json(greatest),
            min_flow=min_flow,
            max_flow=max_flow,
            missing=self._missing,
            non_numbers=self._non_numbers,
            non_number_example=self._example.words if self._example else None,
        )


def _is_like_an_amount(value: Any) -> bool:
    return isinstance(value, str) and _LIKE_AN_AMOUNT.match(value) is not None


def _exact_sum(numbers: list[_Number]) -> _Number:
    if Decimal in map(type, numbers):
        return reduce(_EXACT.add, numbers)
    return sum(numbers)


def _read_number(value: Any) -> _Number | None:
    if type(value) is int and value.bit_length() <= _MOST_DIGITS:
        return value
    if isinstance(value, str):
        value = value.strip()
    number = as_decimal(value)
    if number is None or not number.is_finite():
        return None
    if abs(number.adjusted()) > _MOST_DIGITS or len(number.as_tuple().digits) > _MOST_DIGITS:
        return None
    return number


def _as_json(number: _Number | None) -> float | None:
    if not isinstance(number, Decimal):
        return number
    text = f"{number:f}"
    if "." in text:
        return JsonNumber(text)
    return int(text)
