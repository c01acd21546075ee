"""Many flows as a table: for each field, its distinct raw values and the flows that had them."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from statistics import median
from typing import Any

from flowtap.analysis.evidence.fields import Field, Parts, Spot, ancestors, message_parts, read_fields
from flowtap.analysis.evidence.shapes import Time, are_random_digits, json_type, looks_random, number_in, rises, time_in
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.field_path import Wildcard
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import comparison_key

_DAY = 86_400
_GLIMPSE = 50
"""So many values show what a field's values look like."""


@dataclass(slots=True)
class Cell:
    type: str
    value: Any
    """An array has its length here, and an object None."""
    spot: Spot
    flows: list[int]

    @property
    def is_scalar(self) -> bool:
        return self.type not in ("object", "array")


class Column:
    def __init__(self, field: Field, started: dict[int, float]) -> None:
        self.field = field
        self.started = started
        self.cells: dict[Hashable, Cell] = {}
        self.gaps: set[int] = set()
        """The flows in which only some of an array's items have this field."""

    @cached_property
    def flows(self) -> set[int]:
        return {flow for cell in self.cells.values() for flow in cell.flows}

    @cached_property
    def scalars(self) -> list[Cell]:
        """The commonest first."""
        return sorted((cell for cell in self.cells.values() if cell.is_scalar), key=lambda cell: -len(cell.flows))

    @cached_property
    def series(self) -> list[tuple[int, Cell]]:
        """Each flow with its scalar, oldest first."""
        pairs = ((flow, cell) for cell in self.scalars for flow in cell.flows)
        return sorted(pairs, key=lambda pair: (self.started[pair[0]], pair[0]))

    @property
    def novelty(self) -> float:
        """The share of its values that no other flow had before: 1 for a nonce, 0 for a constant."""
        return (len(self.scalars) - 1) / max(1, len(self.series) - 1)

    @property
    def recurs(self) -> bool:
        """Whether a value comes back after another, which is more than lasting through a retry."""
        return sum(1 for _ in groupby(cell.value for _, cell in self.series)) > len(self.scalars)

    @property
    def is_single(self) -> bool:
        """Whether no flow has several values here, as the items of a list may."""
        return len(self.series) <= len(self.flows)

    @cached_property
    def holds_bytes(self) -> bool:
        """Protobuf's bytes, some of which parse as a message by luck."""
        return len(self.series) >= 0.8 * len(self.flows) and self.mostly(lambda value: str(value).startswith("0x"))

    def mostly(self, test: Callable[[Any], object], share: float = 0.8) -> bool:
        glimpse = self.scalars[:_GLIMPSE]
        return bool(glimpse) and sum(bool(test(cell.value)) for cell in glimpse) >= share * len(glimpse)

    @cached_property
    def is_random(self) -> bool:
        return self.mostly(looks_random, 0.5) or are_random_digits([cell.value for cell in self.scalars[:_GLIMPSE]])

    @cached_property
    def times(self) -> list[tuple[int, Time]]:
        """If it holds times: each flow with its own, oldest first."""
        if not self.mostly(time_in):
            return []
        return [(flow, time) for flow, cell in self.series if (time := time_in(cell.value))]

    @cached_property
    def clock_offset(self) -> float | None:
        """If it tells when the flow happened: by how many seconds it is ahead. A birthday does not."""
        if not self.times:
            return None
        offset = median(time.epoch - self.started[flow] for flow, time in self.times)
        return offset if abs(offset) < _DAY or rises([time.epoch for _, time in self.times]) else None

    @cached_property
    def numbers(self) -> list[float]:
        """If it holds numbers: those, oldest first."""
        if not self.mostly(lambda value: number_in(value) is not None):
            return []
        return [number for _, cell in self.series if (number := number_in(cell.value)) is not None]


class Table:
    """`room` bounds its memory and the time to fill it. A value takes one, and more if it is long."""

    def __init__(self, room: int) -> None:
        self.columns: dict[Field, Column] = {}
        self.started: dict[int, float] = {}
        self.cut: set[int] = set()
        """The flows that had more values than were read."""
        self._room = room

    @property
    def is_full(self) -> bool:
        return self._room <= 0 and len(self.started) >= 2

    def add(self, flow: Flow, parts: Parts, most_items: int) -> None:
        self._room -= sum(len(side.body.data) for side in flow.sides.values()) // 500
        self._add_row(flow.id, flow.started, flow.id, parts, most_items)

    def add_message(self, flow: Flow, index: int, most_items: int) -> None:
        """In a table of messages, each counts as a flow of its own. Only spots name the real one."""
        message = flow.messages[index]
        parts = message_parts(index, message)
        self._add_row(len(self.started), message.time or flow.started, flow.id, parts, most_items)

    def real_columns(self) -> list[Column]:
        """Once it is filled: all but the fields that were misread from random bytes."""
        opaque = {field for field, column in self.columns.items() if column.holds_bytes}
        return [column for field, column in self.columns.items() if opaque.isdisjoint(ancestors(field))]

    def _add_row(self, row: int, started: float, flow_id: int, parts: Parts, most_items: int) -> None:
        stop_if_cancelled()
        self.started[row] = started
        fields, is_cut = read_fields(parts, most_items)
        if is_cut:
            self.cut.add(flow_id)
        for field, found in fields.items():
            column = self.columns.get(field) or self.columns.setdefault(field, Column(field, self.started))
            for path, value in found:
                self._note(column, row, Spot(flow_id, path), value)
            if not isinstance(field[-1], Wildcard) and len(found) < len(fields.get(field[:-1], ())):
                column.gaps.add(row)

    def _note(self, column: Column, row: int, spot: Spot, value: Any) -> None:
        kind = json_type(value)
        if kind in ("array", "object"):
            value = len(value) if kind == "array" else None
        self._room -= 1
        key = (kind, comparison_key(value))
        cell = column.cells.get(key)
        if cell is None:
            column.cells[key] = Cell(kind, value, spot, [row])
            self._room -= len(value) // 100 if kind == "string" else 0
        elif cell.flows[-1] != row:
            cell.flows.append(row)


def commonest[Item: Hashable](items: list[Item]) -> tuple[Item, int]:
    return Counter(items).most_common(1)[0]
