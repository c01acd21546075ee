"""JSON answers of bounded size, for the tool sets that stand in for other products."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from flowtap.analysis.read_context import Coverage
from flowtap.formats.fields import JsonObject
from flowtap.render.text import Budget, coverage_line, one_line, printable, unsearched_lines
from flowtap_store.model.json_values import to_json

MAX_RESULT = 24_000
MAX_PAYLOAD = MAX_RESULT - 3000
"""The rest of a result is kept for its counts and warnings."""

_CHARACTERS_PER_MEMBER = 8
_MIN_MEMBERS = 40
"""More than any result has fields, so that only captured data is ever cut."""
_MIN_NAME_LENGTH = 80
_VALUES_CUT = "Long values were cut"


@dataclass(frozen=True)
class FittedItems:
    items: list[JsonObject]
    warnings: list[str]
    """Empty if nothing was cut."""


def json_length(value: Any) -> int:
    return len(_json_text(value))


def render_json(result: JsonObject, advice: str = "Ask for less.") -> str:
    """Write a result in at most `MAX_RESULT` characters. If values must be cut, a warning says so, with `advice`."""
    warnings = [one_line(warning, 500) for warning in dict.fromkeys(result.get("warnings", ()))]
    if warnings:
        result = result | {"warnings": warnings}
    text = _json_text(result)
    if len(text) <= MAX_RESULT:
        return text
    warnings.append(truncation_warning(_VALUES_CUT, advice))
    return _json_text(_shrink(result, MAX_PAYLOAD) | {"truncated": True, "warnings": warnings})


def fit_items(items: Iterable[JsonObject], advice: str) -> FittedItems:
    """Take the first items that fit into a result. One that could never fit is cut down, to leave space for others."""
    kept: list[JsonObject] = []
    cuts: list[str] = []
    budget = Budget(MAX_PAYLOAD)
    for item in items:
        is_oversized = json_length(item) >= MAX_PAYLOAD
        if is_oversized:
            item = _shrink(item, MAX_PAYLOAD // 4)
        if not budget.take([_json_text(item)]):
            cuts.append(f"Only {len(kept)} items are shown")
            break
        if is_oversized and not cuts:
            cuts.append(_VALUES_CUT)
        kept.append(item)
    return FittedItems(kept, [truncation_warning(cut, advice) for cut in cuts])


def truncation_warning(what: str, advice: str) -> str:
    return f"output_truncated: {what}, to stay within {MAX_RESULT} characters. {advice}"


def search_warnings(coverage: Coverage | None, unsearched: Iterable[int] = ()) -> list[str]:
    """Say what a search did not see: the flows that it had no time for, and bodies that are not whole."""
    warnings = []
    if coverage:
        warnings.append(f"search_incomplete: {coverage_line(coverage)} Narrow the search.")
    for line in unsearched_lines(sorted(unsearched)):
        warnings.append(f"bodies_unsearched: {line}")
    return warnings


def _json_text(value: Any) -> str:
    return printable(to_json(value))


def _shrink(value: JsonObject, characters: int) -> JsonObject:
    """Cut the texts and lists in an object shorter and shorter, until it fits into so many characters."""
    max_length = characters
    while True:
        cut: JsonObject = _cut(value, max_length)
        if json_length(cut) <= characters or not max_length:
            return cut
        max_length = max_length * 4 // 5


def _cut(value: Any, max_length: int) -> Any:
    max_members = max_length // _CHARACTERS_PER_MEMBER
    match value:
        case str() if len(value) > max_length:
            return f"{value[:max_length]}…[{len(value) - max_length} more characters]"
        case list():
            return [_cut(child, max_length) for child in value[:max_members]]
        case dict():
            members = list(value.items())[: max(max_members, _MIN_MEMBERS)]
            max_name_length = max(max_length, _MIN_NAME_LENGTH)
            return {_cut(name, max_name_length): _cut(child, max_length) for name, child in members}
        case _:
            return value
