"""Numeric values in a filter: `404`, `5xx`, `>500ms`, `10..20`."""

import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from flowtap_store.errors import UsageError

_COMPARISON = re.compile(r"(?P<operator>[<>]=?|=)?(?P<number>.+)", re.DOTALL)
_RANGE = re.compile(r"(.+?)(?:\.\.|-)(.+)")
_OPERATORS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le, "=": operator.eq}


@dataclass(frozen=True)
class Range:
    bounds: tuple[tuple[Callable[[Any, Any], Any], float], ...]

    def tests(self, subject: Any) -> list[Any]:
        """Compare a number, or an SQL expression."""
        return [compare(subject, bound) for compare, bound in self.bounds]


def parse_range(text: str, read_number: Callable[[str], float], *, exact: bool = True) -> Range:
    """`exact` says whether a number may stand alone, which makes no sense for a measurement."""

    def number(written: str) -> float:
        return min(read_number(written), 2**62)

    if between := _RANGE.fullmatch(text):
        return Range(((operator.ge, number(between[1])), (operator.le, number(between[2]))))
    match = _COMPARISON.fullmatch(text)
    assert match, "a value is never empty"
    bound = number(match["number"])
    if not match["operator"] and not exact:
        raise UsageError(f"Say which side of {text} you mean: >{text} or <{text}.")
    return Range(((_OPERATORS[match["operator"] or "="], bound),))


def read_integer(text: str) -> int:
    if not re.fullmatch(r"#?[0-9]{1,18}", text):
        raise UsageError(f"{text[:80]!r} is not a whole number. Write it like 12.")
    return int(text.removeprefix("#"))


def read_decimal(text: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise UsageError(f"{text[:80]!r} is not a number. Write it like >7.5.")
