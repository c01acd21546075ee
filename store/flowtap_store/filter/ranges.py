"""Numeric values in a filter: `404`, `>500ms`, `10..20`."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from flowtap_store.errors import UsageError

_COMPARISON = re.compile(r"(?P<operator>[<>]=?|=)?(?P<number>.+)", re.DOTALL)
_RANGE = re.compile(r"(.+?)(?:\.\.|-)(.+)")
_THOUSANDS_COMMA = re.compile(r"(?<=[0-9]),(?=[0-9]{3}(?![0-9]))")
_MAX_NUMBER = 2**62


class IntegerRange(NamedTuple):
    """Whole numbers from `low` to `high`, both included."""

    low: int
    high: int | None


def parse_range(text: str, read_number: Callable[[str], int], *, exact: bool = True) -> IntegerRange:
    """Read a number, a comparison or a range. `exact` is false for a measurement, which never equals one number."""

    def number(written: str) -> int:
        return min(read_number(_THOUSANDS_COMMA.sub("", written)), _MAX_NUMBER)

    between = _RANGE.fullmatch(text)
    if between:
        return IntegerRange(number(between[1]), number(between[2]))
    comparison = _COMPARISON.fullmatch(text)
    assert comparison, "a value is never empty"
    bound = number(comparison["number"])
    match comparison["operator"]:
        case ">":
            return IntegerRange(bound + 1, None)
        case ">=":
            return IntegerRange(bound, None)
        case "<":
            return IntegerRange(0, bound - 1)
        case "<=":
            return IntegerRange(0, bound)
        case None if not exact:
            raise UsageError(f"Say which side of {text} you mean: >{text} or <{text}.")
    return IntegerRange(bound, bound)


def is_integer(text: str) -> bool:
    """Whether `read_integer` accepts the text."""
    return re.fullmatch(r"#?[0-9]{1,18}", text) is not None


def read_integer(text: str) -> int:
    """Read a count or an id, such as `12` or `#12`."""
    if not is_integer(text):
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
