"""Many flows as a table: for each field, its distinct raw values and the flows that had them.

Fill a table before you read its columns. They cache what they work out.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from statistics import median
from typing import Any

from flowtap.analysis.evidence.fields import Field, Location, Parts, ancestors, message_parts, read_fields
from flowtap.analysis.evidence.shapes import (
    Timestamp,
    are_random_digits,
    json_type,
    looks_random,
    number_in,
    rises,
    timestamp_in,
)
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.field_path import Wildcard
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path, comparison_key

_SECONDS_PER_DAY = 86_400
_SAMPLE_SIZE = 50
"""How many of a field's values are enough to see what they look like."""
_BODY_BYTES_PER_UNIT = 500
_CHARACTERS_PER_UNIT = 100


@dataclass(slots=True)
class Cell:
    """One distinct value of a field, and the flows that had it."""

    type: str
    value: Any
    """An array has its length here, and an object None."""
    first_flow: int
    first_path: Path
    flows: list[int]

    @property
    def location(self) -> Location:
        """Where it was first seen."""
        return Location(self.first_flow, self.first_path)

    @property
    def is_scalar(self) -> bool:
        return self.type not in ("object", "array")

    @property
    def broad_type(self) -> str:
        """The type, with integers counted as numbers."""
        if self.type == "integer":
            return "number"
        return self.type


def flows_with(cells: Iterable[Cell]) -> set[int]:
    """Return the flows that have any of these values."""
    flows: set[int] = set()
    for cell in cells:
        flows.update(cell.flows)
    return flows


class Column:
    """All the values of one field."""

    def __init__(self, field: Field, started: dict[int, float]) -> None:
        self.field = field
        self.started = started
        """When each flow of the table began, including the flows without this field."""
        self.cells: dict[Hashable, Cell] = {}
        self.missing_from_an_item: set[int] = set()
        """The flows in which only some of an array's items have this field."""

    @cached_property
    def flows(self) -> set[int]:
        """The flows that have this field."""
        return flows_with(self.cells.values())

    @cached_property
    def scalars(self) -> list[Cell]:
        """The cells that are not objects or arrays, the commonest first."""
        scalars = [cell for cell in self.cells.values() if cell.is_scalar]
        return sorted(scalars, key=lambda cell: -len(cell.flows))

    @cached_property
    def series(self) -> list[tuple[int, Cell]]:
        """Each flow with its scalar, oldest first."""
        series = []
        for cell in self.scalars:
            series += [(flow, cell) for flow in cell.flows]
        return sorted(series, key=lambda pair: (self.started[pair[0]], pair[0]))

    @cached_property
    def scalar_count(self) -> int:
        """The length of `series`, without sorting it."""
        return sum(len(cell.flows) for cell in self.scalars)

    @property
    def is_constant(self) -> bool:
        """Whether every flow of the table has the field, with one and the same value."""
        return len(self.cells) == 1 and len(self.flows) == len(self.started) and not self.missing_from_an_item

    @property
    def new_value_rate(self) -> float:
        """The share of its values that no flow had before: 1 for a nonce, 0 for a constant."""
        return (len(self.scalars) - 1) / max(1, self.scalar_count - 1)

    @property
    def has_returning_value(self) -> bool:
        """Whether a value comes back after another one. A retry alone does not cause that."""
        runs = groupby(cell.value for _, cell in self.series)
        return sum(1 for _ in runs) > len(self.scalars)

    @property
    def has_one_value_per_flow(self) -> bool:
        """False if a flow has several values here, as the items of a list may."""
        return self.scalar_count <= len(self.flows)

    @cached_property
    def holds_bytes(self) -> bool:
        """Whether this is a protobuf field of bytes. By chance, some of its values also parse as a message."""
        return self.mostly(lambda value: str(value).startswith("0x")) and self.scalar_count >= 0.8 * len(self.flows)

    def mostly(self, test: Callable[[Any], object], share: float = 0.8) -> bool:
        """Whether at least this share of the commonest values pass a test."""
        sample = self.scalars[:_SAMPLE_SIZE]
        possible = len(sample)
        for cell in sample:
            if not test(cell.value):
                possible -= 1
                if possible < share * len(sample):
                    return False
        return bool(sample)

    @cached_property
    def is_random(self) -> bool:
        if self.mostly(looks_random, 0.5):
            return True
        return are_random_digits([cell.value for cell in self.scalars[:_SAMPLE_SIZE]])

    @cached_property
    def timestamps(self) -> list[tuple[int, Timestamp]]:
        """Each flow with its timestamp, oldest first. Empty unless the field mostly holds timestamps."""
        if not self.mostly(timestamp_in):
            return []
        parsed = [(flow, timestamp_in(cell.value)) for flow, cell in self.series]
        return [(flow, timestamp) for flow, timestamp in parsed if timestamp]

    @cached_property
    def clock_offset(self) -> float | None:
        """How many seconds the field is ahead of its flow. None unless it follows the clock, as a birthday does not."""
        if not self.timestamps:
            return None
        offset = median(timestamp.epoch - self.started[flow] for flow, timestamp in self.timestamps)
        if abs(offset) < _SECONDS_PER_DAY or rises([timestamp.epoch for _, timestamp in self.timestamps]):
            return offset
        return None

    @property
    def is_clock(self) -> bool:
        return self.clock_offset is not None

    @cached_property
    def numbers(self) -> list[float]:
        """The field's numbers, oldest first. Empty unless it mostly holds numbers."""
        if not self.mostly(lambda value: number_in(value) is not None):
            return []
        parsed = [number_in(cell.value) for _, cell in self.series]
        numbers = [number for number in parsed if number is not None]
        if self.field[:2] == ("request", "headers") and any(isinstance(number, float) for number in numbers):
            return []  # `5.1` is a version, and comes before `5.10`.
        return numbers


class Table:
    """The columns of many flows.

    `capacity` limits its memory and the time to fill it. A value takes one unit, and long texts and bodies take more.
    """

    def __init__(self, capacity: int) -> None:
        self.columns: dict[Field, Column] = {}
        self.started: dict[int, float] = {}
        """When each flow began."""
        self.partly_read: set[int] = set()
        """The flows that had more values than were read."""
        self._capacity_left = capacity

    @property
    def is_full(self) -> bool:
        """Whether to stop adding flows. There is always space for two."""
        return self._capacity_left <= 0 and len(self.started) >= 2

    def add(self, flow: Flow, parts: Parts, most_items: int) -> None:
        self._capacity_left -= sum(len(side.body.data) for side in flow.sides.values()) // _BODY_BYTES_PER_UNIT
        self._add_row(flow.id, flow.started, flow.id, parts, most_items)

    def add_message(self, flow: Flow, index: int, most_items: int) -> None:
        """Add a message as if it were a flow, under a number of its own. Only its locations name the real flow."""
        message = flow.messages[index]
        parts = message_parts(index, message)
        self._add_row(len(self.started), message.time or flow.started, flow.id, parts, most_items)

    def real_columns(self) -> list[Column]:
        """Return all columns but those that were wrongly parsed out of random bytes."""
        bytes_fields = {field for field, column in self.columns.items() if column.holds_bytes}
        return [column for field, column in self.columns.items() if bytes_fields.isdisjoint(ancestors(field))]

    def _add_row(self, row: int, started: float, flow_id: int, parts: Parts, most_items: int) -> None:
        stop_if_cancelled()
        self.started[row] = started
        by_field, is_cut = read_fields(parts, most_items)
        if is_cut:
            self.partly_read.add(flow_id)
        for field, values in by_field.items():
            column = self.columns.get(field)
            if column is None:
                column = self.columns[field] = Column(field, self.started)
            self._add_values(column.cells, row, flow_id, values)
            parents = by_field.get(field[:-1], ())
            if len(values) < len(parents) and not isinstance(field[-1], Wildcard):
                column.missing_from_an_item.add(row)

    def _add_values(self, cells: dict[Hashable, Cell], row: int, flow_id: int, values: list[tuple[Path, Any]]) -> None:
        self._capacity_left -= len(values)
        for path, value in values:
            value_type = json_type(value)
            kept = value
            key: Hashable
            if value_type == "string":
                key = value
            elif value_type == "object":
                kept = None
                key = (value_type, None)
            elif value_type == "array":
                kept = len(value)
                key = (value_type, kept)
            else:
                key = (value_type, comparison_key(value))
            cell = cells.get(key)
            if cell is None:
                cells[key] = Cell(value_type, kept, flow_id, path, [row])
                if value_type == "string":
                    self._capacity_left -= len(value) // _CHARACTERS_PER_UNIT
            elif cell.flows[-1] != row:
                cell.flows.append(row)


def commonest[Item: Hashable](items: Iterable[Item]) -> tuple[Item, int]:
    """Return the commonest item and its count."""
    return Counter(items).most_common(1)[0]
