"""JSON answers of bounded size, for the tool sets that stand in for other products."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from flowtap.analysis.read_context import Coverage
from flowtap.render.text import coverage_line, one_line, printable, unsearched_lines
from flowtap_store.model.json_values import to_json

type Json = dict[str, Any]

MAX_RESULT = 24_000
ROOM = MAX_RESULT - 3000
"""For a result's payload. The rest is kept for its counts and warnings."""

_CHARACTERS_PER_MEMBER = 8
_FEWEST_MEMBERS = 40
"""More than any result has fields, so that only what was captured gets lost."""


@dataclass(frozen=True)
class Fitted:
    items: list[Json]
    warnings: list[str]
    """Empty if nothing was cut."""


def dumps(value: Any) -> str:
    return printable(to_json(value))


def render(result: Json, advice: str = "Ask for less.") -> str:
    """At most `MAX_RESULT` characters. If values have to be cut for that, a warning says so and gives `advice`."""
    if warnings := [one_line(warning, 500) for warning in dict.fromkeys(result.get("warnings", ()))]:
        result = result | {"warnings": warnings}
    if len(text := dumps(result)) <= MAX_RESULT:
        return text
    warnings.append(truncation("Long values were cut", advice))
    return dumps(_shrunk(result, ROOM) | {"truncated": True, "warnings": warnings})


def fit(items: Iterable[Json], advice: str) -> Fitted:
    """The first items that fit. One that could never fit is cut down, and leaves room for others."""
    kept: list[Json] = []
    cuts: dict[str, None] = {}
    room = ROOM
    for item in items:
        if is_oversized := len(dumps(item)) >= ROOM:
            item = _shrunk(item, ROOM // 4)
        if (room := room - len(dumps(item)) - 1) < 0:
            cuts[f"Only {len(kept)} items are shown"] = None
            break
        if is_oversized:
            cuts["Long values were cut"] = None
        kept.append(item)
    return Fitted(kept, [truncation(cut, advice) for cut in cuts])


def truncation(what: str, advice: str) -> str:
    return f"output_truncated: {what}, to stay within {MAX_RESULT} characters. {advice}"


def search_gaps(coverage: Coverage | None, unsearched: Iterable[int] = ()) -> list[str]:
    """Warnings for what a search did not see: the flows that it had no time for, and bodies that are not whole."""
    out_of_time = [f"search_incomplete: {coverage_line(coverage)} Narrow the search."] if coverage else []
    return out_of_time + [f"bodies_unsearched: {line}" for line in unsearched_lines(sorted(unsearched))]


def _shrunk(value: Json, room: int) -> Json:
    longest = room
    while len(dumps(cut := _cut(value, longest))) > room and longest:
        longest = longest * 4 // 5
    return dict(cut)


def _cut(value: Any, longest: int) -> Any:
    most = longest // _CHARACTERS_PER_MEMBER
    match value:
        case str() if len(value) > longest:
            return f"{value[:longest]}…[{len(value) - longest} more characters]"
        case list():
            return [_cut(child, longest) for child in value[:most]]
        case dict():
            members = list(value.items())[: max(most, _FEWEST_MEMBERS)]
            return {_cut(name, max(longest, 80)): _cut(child, longest) for name, child in members}
        case _:
            return value
