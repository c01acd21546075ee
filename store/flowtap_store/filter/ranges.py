"""Numeric values in a filter: `404`, `>500ms`, `10..20`."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from flowtap_store.errors import UsageError

_COMPARISON = re.compile(r"(?P<operator>[<>]=?|=)?(?P<number>.+)", re.DOTALL)
_RANGE = re.compile(r"(.+?)(?:\.\.|-)(.+)")
_THOUSANDS_COMMA = re.compile(r"(?<=[0-9]),(?=[0-9]{3}(?![0-9]))")
_LARGEST = 2**62


class Range(NamedTuple):
    """Whole numbers from `low` to `high`, both included."""

    low: int
    high: int | None


def parse_range(text: str, read_number: Callable[[str], int], *, exact: bool = True) -> Range:
    """Read a number, a comparison or a range. `exact` is false for a measurement, which never equals one number."""

    def number(written: str) -> int:
        return min(read_number(_THOUSANDS_COMMA.sub("", written)), _LARGEST)

    between = _RANGE.fullmatch(text)
    if between:
        return Range(number(between[1]), number(between[2]))
    comparison = _COMPARISON.fullmatch(text)
    assert comparison, "a value is never empty"
    bound = number(comparison["number"])
    match comparison["operator"]:
        case ">":
            return Range(bound + 1, None)
        case ">=":
            return Range(bound, None)
        case "<":
            return Range(0, bound - 1)
        case "<=":
            return Range(0, bound)
        case None if not exact:
            raise UsageError(f"Say which side of {text} you mean: >{text} or <{text}.")
    return Range(bound, bound)


def read_integer(text: str) -> int:
    if not re.fullmatch(r"#?[0-9]{1,18}", text):
        raise UsageError(f"{text[:80]!r} is not a whole number. Write it like 12.")
    return int(text.removeprefix("#"))


def read_millionths(text: str) -> int:
    """Read `7.5` as 7,500,000."""
    try:
        number = float(text) * 1_000_000
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UsageError(f"{text[:80]!r} is not a number. Write it like >7.5.")
    return round(number)
