"""Where small numbers were copied from. They are in many responses by chance, so only a pattern can show it.

The pattern: each time the field took a new value, the latest response of one endpoint had that number, and not the
numbers next to it.
"""

from bisect import bisect_left
from collections import defaultdict
from typing import Any, NamedTuple

from flowtap.analysis.describe.sources import ITEMS_SEARCHED, SMALLEST_DISTINCTIVE_NUMBER, ResponseField, ValueSource
from flowtap.analysis.evidence.calls import Call, Endpoint, load_flows
from flowtap.analysis.evidence.columns import Column
from flowtap.analysis.evidence.fields import Field, Parts, read_fields, request_parts, response_parts
from flowtap.analysis.evidence.shapes import number_in
from flowtap.analysis.read_context import ReadContext
from flowtap_store.model.flow import Flow
from flowtap_store.units import to_micros

_MOST_COLUMNS = 10
_CHANGES_CHECKED = 30
_EARLIER_CALLS_CHECKED = 500
_EARLIER_ENDPOINTS_CHECKED = 10
_ODDS_AGAINST_LUCK = 10_000

type _NumbersByField = dict[Field, set[int]]


class _NewValue(NamedTuple):
    number: int
    calls_before: list[Call]
    """The latest call of each endpoint that was called shortly before."""


class _FlowNumbers(NamedTuple):
    in_request: set[int]
    in_response: _NumbersByField


class _PossibleCopy(NamedTuple):
    flow: int
    number: int
    has_adjacent_number: bool
    """Whether the same field also had the number before or after it, as a list of all ids would."""


def find_small_sources(context: ReadContext, columns: list[Column], earlier: list[Call]) -> dict[Column, ValueSource]:
    """Find the sources of the columns that hold small numbers. `earlier` is oldest first."""
    numeric = [column for column in columns if column.has_one_value_per_flow and column.mostly(_is_small, 0.5)]
    changes_by_column = {}
    calls_to_load: set[Call] = set()
    for column in numeric[:_MOST_COLUMNS]:
        changes = _latest_changes(column, earlier)
        if _is_unlikely_by_luck([change.number for change in changes]):
            changes_by_column[column] = changes
            for change in changes:
                calls_to_load.update(change.calls_before)
    loaded = load_flows(context, sorted(calls_to_load, reverse=True))
    numbers_by_flow = {flow.id: _flow_numbers(flow) for _, flow in loaded}

    sources = {}
    for column, changes in changes_by_column.items():
        source = _best_source(changes, numbers_by_flow)
        if source:
            sources[column] = source
    return sources


def _whole_number(value: Any) -> int | None:
    number = number_in(value)
    if isinstance(number, int):
        return number
    return None


def _is_small(value: Any) -> bool:
    number = _whole_number(value)
    return number is not None and number < SMALLEST_DISTINCTIVE_NUMBER


def _latest_changes(column: Column, earlier: list[Call]) -> list[_NewValue]:
    numbers_and_times = []
    previous = None
    for flow, cell in column.series:
        number = _whole_number(cell.value)
        if number is not None and number != previous:
            numbers_and_times.append((number, column.started[flow]))
            previous = number
    return [_NewValue(number, _calls_before(time, earlier)) for number, time in numbers_and_times[-_CHANGES_CHECKED:]]


def _calls_before(time: float, earlier: list[Call]) -> list[Call]:
    end = bisect_left(earlier, to_micros(time), key=lambda call: call.started)
    start = max(0, end - _EARLIER_CALLS_CHECKED)
    latest: dict[Endpoint, Call] = {}
    for call in reversed(earlier[start:end]):
        latest.setdefault(call.endpoint, call)
    return list(latest.values())[:_EARLIER_ENDPOINTS_CHECKED]


def _flow_numbers(flow: Flow) -> _FlowNumbers:
    in_request = set[int]().union(*_numbers_by_field(request_parts(flow)).values())
    return _FlowNumbers(in_request, _numbers_by_field(response_parts(flow)))


def _numbers_by_field(parts: Parts) -> _NumbersByField:
    by_field = {}
    for field, values in read_fields(parts, ITEMS_SEARCHED).by_field.items():
        numbers = [_whole_number(value) for _, value in values]
        by_field[field] = {number for number in numbers if number is not None}
    return by_field


def _is_unlikely_by_luck(numbers: list[int]) -> bool:
    """Whether the series is too long and varied for another field to match it by chance."""
    choices = len(set(numbers))
    return choices >= 3 and choices ** len(numbers) >= _ODDS_AGAINST_LUCK


def _best_source(changes: list[_NewValue], numbers_by_flow: dict[int, _FlowNumbers]) -> ValueSource | None:
    copies_by_place = _possible_copies(changes, numbers_by_flow)
    for place, copies in sorted(copies_by_place.items(), key=lambda item: -len(item[1])):
        explains_most_changes = len(copies) >= 0.8 * len(changes)
        is_specific = sum(copy.has_adjacent_number for copy in copies) <= len(copies) / 2
        if explains_most_changes and is_specific and _is_unlikely_by_luck([copy.number for copy in copies]):
            return ValueSource(place, flow=copies[0].flow, copies=len(copies), changes_checked=len(changes))
    return None


def _possible_copies(
    changes: list[_NewValue], numbers_by_flow: dict[int, _FlowNumbers]
) -> dict[ResponseField, list[_PossibleCopy]]:
    copies = defaultdict(list)
    for number, calls_before in changes:
        for call in calls_before:
            found = numbers_by_flow.get(call.id)
            if found is None or number in found.in_request:  # The response may only echo its request.
                continue
            for field, numbers in found.in_response.items():
                if number in numbers:
                    has_adjacent = number - 1 in numbers or number + 1 in numbers
                    copies[ResponseField(call.endpoint, field)].append(_PossibleCopy(call.id, number, has_adjacent))
    return copies
