"""Clues: statements about a field that hold in some flows and not in others, such as "absent" or "at least 100".

This module proposes clues. `findings` judges them.
"""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from enum import Enum, StrEnum, auto
from itertools import accumulate, chain, islice
from typing import NamedTuple

from flowtap.analysis.compare.chance import Split, Splits, Tries
from flowtap.analysis.evidence.columns import Cell, Column, flows_with
from flowtap.analysis.evidence.shapes import Timestamp, jwt_expiry, number_in
from flowtap_store.model.json_values import comparison_key

_CLOCK_SKEW_SECONDS = 300
_MOST_ALTERNATIVES = 4
_MARK_WORDS = {mark: f"text with {mark!r}" for mark in map(chr, range(128)) if not mark.isalnum()}
_MARK = re.compile(f"[{re.escape(''.join(_MARK_WORDS))}]")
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
    choices: int = 1
    """For a clue about a few values: in how many ways so many values could have been chosen."""

    @property
    def names_values(self) -> bool:
        return self.kind in (ClueKind.VALUE, ClueKind.VALUES)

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


def propose_clues(column: Column, splits: Splits, tries: Tries) -> Iterator[Clue]:
    """Yield the clues about a field. The limits that were tried and not proposed are added to `tries`."""
    absent = (splits.wide_flows.own - column.flows) | (splits.wide_flows.other - column.flows)
    yield Clue(ClueKind.ABSENT, absent | column.missing_from_an_item)
    yield from _type_clues(column)
    yield from _trait_clues(column)
    yield from _text_pattern_clues(column)
    if column.is_clock:
        return
    yield from _value_clues(column, splits)
    if column.field != ("response", "status"):
        yield from _limit_clues(column, splits, tries)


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
    for mark in sorted(set(_MARK.findall(text))):
        yield _MARK_WORDS[mark]
    prefix = _PREFIX.match(text)
    if prefix:
        yield f"text starting {prefix[0]!r}"
    ending = _ENDING.search(text[-40:])
    if ending:
        yield f"text ending {ending[0]!r}"
    if text != text.lower():
        yield "text with capitals"


def _value_clues(column: Column, splits: Splits) -> Iterator[Clue]:
    if len(column.scalars) == 1 and not column.missing_from_an_item:
        return  # Its one value says only that the field is there.
    fewest_flows = max(1, min(map(len, splits.samples)) // 10)
    if always_varies(column):
        fewest_flows = max(2, fewest_flows)
    only_in_own = []
    only_in_other = []
    for cell in column.scalars:
        if len(cell.flows) < fewest_flows:
            break
        flows = set(cell.flows)
        in_own, _, in_other, _ = splits.wide_samples.counts(flows)
        if max(in_own, in_other) >= fewest_flows:
            yield Clue(ClueKind.VALUE, flows, cells=(cell,))
        if in_own > 1 and in_other == 0:
            only_in_own.append(cell)
        elif in_other > 1 and in_own == 0:
            only_in_other.append(cell)
    recurring = sum(len(cell.flows) > 1 for cell in column.scalars)
    for cells in (only_in_own[:_MOST_ALTERNATIVES], only_in_other[:_MOST_ALTERNATIVES]):
        if len(cells) > 1:
            yield Clue(ClueKind.VALUES, flows_with(cells), cells=tuple(cells), choices=math.comb(recurring, len(cells)))


def size_of(kind: ClueKind, cell: Cell) -> float | None:
    """Return what a limit of this kind measures in a value: the number, its items or its characters."""
    if kind is ClueKind.NUMBER_LIMIT and cell.is_scalar:
        return number_in(cell.value)
    if kind is ClueKind.ITEM_LIMIT and cell.type == "array":
        return int(cell.value)
    if kind is ClueKind.LENGTH_LIMIT and cell.type == "string":
        return len(cell.value)
    return None


def _limit_clues(column: Column, splits: Splits, tries: Tries) -> Iterator[Clue]:
    """Try each size as a limit, and yield those that separate the groups best."""
    scalar_kind = ClueKind.NUMBER_LIMIT if column.numbers else ClueKind.LENGTH_LIMIT
    for kind in (ClueKind.ITEM_LIMIT, scalar_kind):
        ascending = _cells_by_size(kind, column)
        if len(ascending) < 2:
            continue
        for direction, extreme_first in ((Direction.AT_LEAST, ascending[::-1]), (Direction.AT_MOST, ascending)):
            steps = _added_flows(extreme_first[:-1])
            tries.add(*steps)
            for count in dict.fromkeys(
                [*_best_counts(steps, splits.samples), *_best_counts(steps, splits.wide_samples)]
            ):
                yield _limit(kind, direction, extreme_first[:count], extreme_first[count:], splits.flows)


def _cells_by_size(kind: ClueKind, column: Column) -> list[list[Cell]]:
    """Return the cells of each size, the smallest first."""
    by_size = defaultdict(list)
    for cell in column.cells.values():
        size = size_of(kind, cell)
        if size is not None:
            by_size[size].append(cell)
    return [by_size[size] for size in sorted(by_size)]


def _added_flows(sizes: list[list[Cell]]) -> list[set[int]]:
    """Return, for each size, the flows that had none of the sizes before it."""
    included: set[int] = set()
    steps = []
    for cells in sizes:
        steps.append(flows_with(cells) - included)
        included |= steps[-1]
    return steps


def _best_counts(steps: list[set[int]], split: Split) -> list[int]:
    """Return how many steps the best limit takes in: the best for one group, and the best for the other."""
    own, other = split
    # These are the separations, multiplied by both groups' sizes so that they are exact.
    separations = list(accumulate(len(step & own) * len(other) - len(step & other) * len(own) for step in steps))
    return [separations.index(best(separations)) + 1 for best in (max, min)]


def _limit(
    kind: ClueKind, direction: Direction, inside: list[list[Cell]], outside: list[list[Cell]], split: Split
) -> Clue:
    flows = flows_with(chain.from_iterable(inside))
    named = [inside[-1][-1]]
    for group in split:
        if flows.isdisjoint(group):
            nearest = (cell for cell in chain.from_iterable(outside) if not group.isdisjoint(cell.flows))
            named += islice(nearest, 1)
    return Clue(kind, flows, cells=tuple(named), direction=direction)
