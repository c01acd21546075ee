"""Clues: statements about a field that hold in some flows and not in others, such as "absent" or "at least 100".

This module proposes clues. `findings` judges them.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from flowtap.analysis.compare.split import Split
from flowtap.analysis.evidence.columns import Cell, Column, flows_with
from flowtap.analysis.evidence.shapes import Timestamp, jwt_expiry, number_in
from flowtap_store.model.json_values import comparison_key

_CLOCK_SKEW_SECONDS = 300
_MOST_ALTERNATIVES = 4
_ROUNDING_ERROR = 1e-9
_PREFIX = re.compile(r"[A-Za-z]{1,12}[_:/-]")  # Of an id, or a URL's scheme.
_ENDING = re.compile(r"(?:@[\w.-]+|\.[A-Za-z]\w{1,4})\Z")  # A mail domain, or a file's extension.


class ClueKind(Enum):
    ABSENT = auto()
    TYPE = auto()
    TRAIT = auto()
    """Empty, negative, expired, or a time that is far from the clock."""
    TIME_FORMAT = auto()
    VALUE = auto()
    VALUES = auto()
    """One of a few values."""
    NUMBER_LIMIT = auto()
    ITEM_LIMIT = auto()
    LENGTH_LIMIT = auto()
    TEXT_PATTERN = auto()
    """Something that different texts share, such as a prefix or a punctuation mark."""


class Direction(StrEnum):
    AT_LEAST = "at least"
    AT_MOST = "at most"

    @property
    def opposite(self) -> "Direction":
        if self is Direction.AT_LEAST:
            return Direction.AT_MOST
        return Direction.AT_LEAST


class Clue(NamedTuple):
    kind: ClueKind
    flows: set[int]
    """The flows in which it holds."""
    words: str = ""
    """How to say a trait, a time format or a text pattern."""
    cells: tuple[Cell, ...] = ()
    """The values that it names. A limit has its own value and, if the groups do not overlap, the other's nearest."""
    type: str = ""
    """The `broad_type` that a clue about types names."""
    direction: Direction | None = None
    """Set for limits only."""

    @property
    def statement(self) -> Hashable:
        """A key that two clues share if they say the same, whichever flows they hold in."""
        values = tuple((cell.type, comparison_key(cell.value)) for cell in self.cells)
        return self.kind, self.words, self.type, self.direction, values


def always_varies(column: Column) -> bool:
    """Whether the field is like a trace id, a nonce or a clock. If its values look like that, two flows are enough."""
    if column.is_clock:
        return len(column.scalars) > 1
    if column.is_random:
        return column.new_value_rate > 0.5
    return column.new_value_rate > 0.8 and len(column.flows) >= 5


def general_clues(column: Column, all_flows: set[int]) -> Iterator[Clue]:
    """Yield the clues that do not depend on how the flows are grouped."""
    yield Clue(ClueKind.ABSENT, (all_flows - column.flows) | column.missing_from_an_item)
    yield from _type_clues(column)
    yield from _trait_clues(column)
    yield from _text_pattern_clues(column)


def group_clues(column: Column, split: Split, wide: Split) -> Iterator[Clue]:
    """Yield the values and limits that are typical of `split.own`. `wide` is the split with similar flows added."""
    if column.is_clock:
        return
    yield from _value_clues(column, split, wide)
    if column.field != ("response", "status"):
        yield from _limit_clues(column, split, wide)


def _type_clues(column: Column) -> Iterator[Clue]:
    by_type = defaultdict(list)
    for cell in column.cells.values():
        by_type[cell.broad_type].append(cell)
    if len(by_type) > 1:
        for broad_type, cells in by_type.items():
            yield Clue(ClueKind.TYPE, flows_with(cells), type=broad_type)


def time_format_words(timestamp: Timestamp) -> str:
    return f"a time in {timestamp.format}"


def _trait_clues(column: Column) -> Iterator[Clue]:
    flows_by_trait: dict[tuple[ClueKind, str], set[int]] = defaultdict(set)
    for cell in column.cells.values():
        if cell.value == "" or (cell.type == "array" and cell.value == 0):
            flows_by_trait[ClueKind.TRAIT, "empty"].update(cell.flows)
        expiry = jwt_expiry(cell.value)
        if expiry is not None:
            too_late = [flow for flow in cell.flows if column.started[flow] >= expiry]
            flows_by_trait[ClueKind.TRAIT, "an expired JWT"].update(too_late)
    if column.numbers and min(column.numbers) < 0:
        negative = [cell for cell in column.scalars if (number_in(cell.value) or 0) < 0]
        flows_by_trait[ClueKind.TRAIT, "negative"] = flows_with(negative)
    for flow, timestamp in column.timestamps:
        flows_by_trait[ClueKind.TIME_FORMAT, time_format_words(timestamp)].add(flow)
        if column.is_clock and abs(timestamp.epoch - column.started[flow]) > _CLOCK_SKEW_SECONDS:
            flows_by_trait[ClueKind.TRAIT, "over 5 minutes off the clock"].add(flow)
    for (kind, words), flows in flows_by_trait.items():
        if flows != column.flows:  # A trait of every value says only that the field is there.
            yield Clue(kind, flows, words)


def _text_pattern_clues(column: Column) -> Iterator[Clue]:
    cells_by_pattern: dict[str, list[Cell]] = defaultdict(list)
    for cell in column.scalars:
        if cell.type == "string":
            for words in _text_patterns(cell.value[:2000]):
                cells_by_pattern[words].append(cell)
        elif cell.type == "number":
            cells_by_pattern["a number with decimals"].append(cell)
    for words, cells in cells_by_pattern.items():
        if len(cells) < len(column.scalars):
            yield Clue(ClueKind.TEXT_PATTERN, flows_with(cells), words)


def _text_patterns(text: str) -> Iterator[str]:
    """Yield what a text may have in common with other, different texts."""
    if not text.isascii():
        yield "text with non-ASCII"
    for character in sorted(set(text)):
        if character.isascii() and not character.isalnum():
            yield f"text with {character!r}"
    prefix = _PREFIX.match(text)
    if prefix:
        yield f"text starting {prefix[0]!r}"
    ending = _ENDING.search(text[-40:])
    if ending:
        yield f"text ending {ending[0]!r}"
    if text != text.lower():
        yield "text with capitals"


def _value_clues(column: Column, split: Split, wide: Split) -> Iterator[Clue]:
    fewest_flows = max(1, len(split.own) // 10)
    if always_varies(column):
        fewest_flows = max(2, fewest_flows)
    is_constant = len(column.scalars) == 1 and not column.missing_from_an_item
    only_in_own = []
    for cell in column.scalars:
        if len(cell.flows) < fewest_flows:
            break
        flows = set(cell.flows)
        in_own, in_other = wide.counts(flows)
        if in_own >= fewest_flows and not is_constant:
            yield Clue(ClueKind.VALUE, flows, cells=(cell,))
        if in_own > 1 and in_other == 0:
            only_in_own.append(cell)
    alternatives = tuple(only_in_own[:_MOST_ALTERNATIVES])
    if len(alternatives) > 1:
        yield Clue(ClueKind.VALUES, flows_with(alternatives), cells=alternatives)


def size_of(kind: ClueKind, cell: Cell) -> float | None:
    """Return what a limit of this kind measures in a value: the number, its items or its characters."""
    if kind is ClueKind.NUMBER_LIMIT and cell.is_scalar:
        return number_in(cell.value)
    if kind is ClueKind.ITEM_LIMIT and cell.type == "array":
        return int(cell.value)
    if kind is ClueKind.LENGTH_LIMIT and cell.type == "string":
        return len(cell.value)
    return None


class _SizedCell(NamedTuple):
    size: float
    cell: Cell


def _limit_clues(column: Column, split: Split, wide: Split) -> Iterator[Clue]:
    splits = [split]
    if wide != split:
        splits.append(wide)
    scalar_kind = ClueKind.NUMBER_LIMIT if column.numbers else ClueKind.LENGTH_LIMIT
    for kind in (ClueKind.ITEM_LIMIT, scalar_kind):
        ascending = _sorted_by_size(kind, column)
        if not ascending or ascending[0].size == ascending[-1].size:
            continue
        for groups in splits:
            yield from _best_limit(kind, Direction.AT_LEAST, ascending[::-1], groups)
            yield from _best_limit(kind, Direction.AT_MOST, ascending, groups)


def _sorted_by_size(kind: ClueKind, column: Column) -> list[_SizedCell]:
    sized = []
    for cell in column.cells.values():
        size = size_of(kind, cell)
        if size is not None:
            sized.append(_SizedCell(size, cell))
    return sorted(sized, key=lambda item: item.size)


def _best_limit(kind: ClueKind, direction: Direction, extreme_first: list[_SizedCell], split: Split) -> Iterator[Clue]:
    """Try each value as the limit, and yield the one that separates the groups best, if any does."""
    included: set[int] = set()
    separation = 0.0
    best_separation = 0.0
    best_count = 0
    for count, (size, cell) in enumerate(extreme_first[:-1], start=1):
        added = set(cell.flows) - included
        included |= added
        separation += split.separation(added)
        next_has_another_size = extreme_first[count].size != size
        if next_has_another_size and separation > best_separation + _ROUNDING_ERROR:
            best_separation = separation
            best_count = count
    if not best_count:
        return
    inside = [item.cell for item in extreme_first[:best_count]]
    flows = flows_with(inside)
    named = [inside[-1]]
    if flows.isdisjoint(split.other):
        outside = [item.cell for item in extreme_first[best_count:] if not split.other.isdisjoint(item.cell.flows)]
        named += outside[:1]
    yield Clue(kind, flows, cells=tuple(named), direction=direction)
