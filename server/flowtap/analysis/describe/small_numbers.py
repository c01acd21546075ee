"""Where small numbers were copied from. They are in many responses by chance, so it takes a pattern to tell.

Each time the field took a new value, the latest response of one endpoint had that number, and not its neighbours.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from flowtap.analysis.describe.sources import SMALLEST_TELLTALE, Source
from flowtap.analysis.evidence.columns import Column
from flowtap.analysis.evidence.fields import Field, Parts, read_fields, request_parts, response_parts
from flowtap.analysis.evidence.groups import Call, Endpoint, load
from flowtap.analysis.evidence.shapes import number_in
from flowtap.analysis.read_context import ReadContext
from flowtap_store.units import to_micros

_MOST_COLUMNS = 10
_CHANGES_CHECKED = 30
_CALLS_BACK = 500
_ENDPOINTS_BACK = 10
_ITEMS_READ = 2000
_ODDS_AGAINST_LUCK = 10_000

type _Numbers = dict[Field, set[int]]


class _Change(NamedTuple):
    number: int
    before: list[Call]
    """The latest call of each endpoint that was called shortly before."""


def find_small_sources(context: ReadContext, columns: list[Column], earlier: list[Call]) -> dict[Column, Source]:
    """`earlier` is oldest first."""
    numeric = [column for column in columns if column.is_single and column.mostly(_is_small, 0.5)]
    changes = {column: _changes(column, earlier) for column in numeric[:_MOST_COLUMNS]}
    changes = {column: found for column, found in changes.items() if _beats_luck([change.number for change in found])}
    needed = {call for found in changes.values() for change in found for call in change.before}
    offered = {}
    for _, flow in load(context, sorted(needed, reverse=True)):
        echoed = {number for numbers in _numbers(request_parts(flow)).values() for number in numbers}
        offered[flow.id] = (_numbers(response_parts(flow)), echoed)
    return {column: source for column, found in changes.items() if (source := _source(found, offered))}


def _whole_number(value: Any) -> int | None:
    return number if isinstance(number := number_in(value), int) else None


def _is_small(value: Any) -> bool:
    return (number := _whole_number(value)) is not None and number < SMALLEST_TELLTALE


def _changes(column: Column, earlier: list[Call]) -> list[_Change]:
    moments: list[tuple[int, float]] = []
    for flow, cell in column.series:
        number = _whole_number(cell.value)
        if number is not None and (not moments or number != moments[-1][0]):
            moments.append((number, column.started[flow]))
    return [_Change(number, _latest_calls(earlier, time)) for number, time in moments[-_CHANGES_CHECKED:]]


def _latest_calls(earlier: list[Call], time: float) -> list[Call]:
    end = bisect_left(earlier, to_micros(time), key=lambda call: call.started)
    latest: dict[Endpoint, Call] = {}
    for call in reversed(earlier[max(0, end - _CALLS_BACK) : end]):
        latest.setdefault(call.endpoint, call)
    return list(latest.values())[:_ENDPOINTS_BACK]


def _numbers(parts: Parts) -> _Numbers:
    fields, _ = read_fields(parts, _ITEMS_READ)
    return {
        field: {number for _, value in found if (number := _whole_number(value)) is not None}
        for field, found in fields.items()
    }


def _beats_luck(numbers: list[int]) -> bool:
    choices = len(set(numbers))
    return choices >= 3 and choices ** len(numbers) >= _ODDS_AGAINST_LUCK


def _source(changes: list[_Change], offered: dict[int, tuple[_Numbers, set[int]]]) -> Source | None:
    hits: dict[tuple[Endpoint, Field], list[tuple[int, int]]] = defaultdict(list)
    near_misses = Counter[tuple[Endpoint, Field]]()
    for number, before in changes:
        for call in before:
            fields, echoed = offered.get(call.id, ({}, set()))
            for field, numbers in fields.items():
                if number in numbers and number not in echoed:
                    hits[call.endpoint, field].append((call.id, number))
                    near_misses[call.endpoint, field] += not numbers.isdisjoint((number - 1, number + 1))
    for place, found in sorted(hits.items(), key=lambda pair: -len(pair[1])):
        is_pattern = len(found) >= 0.8 * len(changes) and near_misses[place] <= len(found) / 2
        if is_pattern and _beats_luck([number for _, number in found]):
            return Source(*place, flow=found[0][0], copies=len(found), changes_checked=len(changes))
    return None
