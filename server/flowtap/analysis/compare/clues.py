"""Clues: things that hold for a field in some flows and not in others, and how well each tells two groups apart."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from flowtap.analysis.evidence.columns import Cell, Column
from flowtap.analysis.evidence.shapes import jwt_expiry, number_in, rises

A_TIME = "a time in"
_CLOCK_SKEW = 300
_MOST_ALTERNATIVES = 4
_PREFIX = re.compile(r"[A-Za-z]{1,12}[_:/-]")  # Of an id, or a URL's scheme.
_ENDING = re.compile(r"(?:@[\w.-]+|\.[A-Za-z]\w{1,4})\Z")  # A mail domain, or a file's extension.


class Kind(Enum):
    ABSENT = auto()
    TYPE = auto()
    TRAIT = auto()
    VALUE = auto()
    VALUES = auto()
    NUMBER = auto()
    ITEMS = auto()
    LENGTH = auto()
    SPELLING = auto()


BOUNDS = (Kind.NUMBER, Kind.ITEMS, Kind.LENGTH)


class Rule(NamedTuple):
    weight: float
    chance: float
    """The kinds with many ways to fit by luck must be this unlikely, even where they fit perfectly."""


_RULES = {
    Kind.ABSENT: Rule(1.0, 1),
    Kind.TYPE: Rule(1.05, 1),
    Kind.TRAIT: Rule(1.0, 1),
    Kind.VALUE: Rule(0.95, 1),
    Kind.VALUES: Rule(0.8, 0.02),
    Kind.NUMBER: Rule(0.85, 0.1),
    Kind.ITEMS: Rule(0.85, 0.1),
    Kind.LENGTH: Rule(0.7, 0.01),
    Kind.SPELLING: Rule(0.75, 0.01),
}


class Clue(NamedTuple):
    kind: Kind
    flows: set[int]
    words: str = ""
    cells: tuple[Cell, ...] = ()
    """The values that it names. A bound has its own, then the other group's nearest if they do not overlap."""


class Split(NamedTuple):
    """The group of which a clue should hold, and the group of which it should not."""

    own: set[int]
    other: set[int]

    def counts(self, flows: set[int]) -> tuple[int, int]:
        return len(flows & self.own), len(flows & self.other)

    def separation(self, flows: set[int]) -> float:
        here, there = self.counts(flows)
        return here / len(self.own) - there / len(self.other)

    def chance(self, flows: set[int]) -> float:
        """How likely this split of `flows` is by luck alone: the hypergeometric probability."""
        here, there = self.counts(flows)
        own, other = len(self.own), len(self.other)
        return math.exp(_log_ways(own, here) + _log_ways(other, there) - _log_ways(own + other, here + there))

    def within(self, flows: set[int]) -> "Split":
        return Split(self.own & flows, self.other & flows)

    def reversed(self) -> "Split":
        return Split(self.other, self.own)


def _log_ways(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


@dataclass(frozen=True)
class Finding:
    column: Column
    clue: Clue
    split: Split
    wide: Split
    """The split with the endpoint's other flows added, each to the group that ended as it did."""
    score: float
    is_sent: bool = False
    """Whether the client sent the field, in its request or in a message."""

    @property
    def is_only_a_trend(self) -> bool:
        """Any counter separates earlier flows from later ones."""
        return self.clue.kind == Kind.NUMBER and self.column.novelty > 0.5 and rises(self.column.numbers)

    @property
    def is_only_a_session(self) -> bool:
        """Any two runs of an app have different tokens and ids."""
        return self.clue.kind in (Kind.VALUE, Kind.VALUES) and self.column.is_random


def always_varies(column: Column) -> bool:
    """Trace ids, nonces, signatures and clocks. Two flows are enough to tell only where the values look the part."""
    if column.clock_offset is not None:
        return len(column.scalars) > 1
    if column.is_random:
        return column.novelty > 0.5
    return column.novelty > 0.8 and len(column.flows) >= 5


def best_finding(column: Column, split: Split, wide: Split) -> Finding | None:
    """The clue that best separates the groups. Of two that do equally well, the one about `split.own`."""
    general = [*_shapes(column, wide), *_traits(column), *_spellings(column)]
    findings = []
    for handicap, near, far in ((0.0, split, wide), (0.02, split.reversed(), wide.reversed())):
        for clue in (*general, *_values(column, near, far), *_bounds(column, near, far)):
            if _is_telling(clue, near, far):
                findings.append(Finding(column, clue, near, far, _score(column, clue, near, far) - handicap))
    return max(findings, key=lambda finding: finding.score, default=None)


def _is_telling(clue: Clue, split: Split, wide: Split) -> bool:
    separation = split.separation(clue.flows)
    if separation < 0.25:
        return False
    chance = min(split.chance(clue.flows), wide.chance(clue.flows) if wide.separation(clue.flows) > 0.5 else 1)
    allowed = _RULES[clue.kind].chance
    if separation == 1:
        return chance <= allowed
    if allowed < 1:
        return separation >= 0.6 and chance <= allowed / 100
    return (separation >= 0.7 and chance <= 0.25) or chance <= (0.002 if separation >= 0.5 else 0.00001)


def _score(column: Column, clue: Clue, split: Split, wide: Split) -> float:
    weight = _RULES[clue.kind].weight
    if clue.kind in (Kind.VALUE, Kind.VALUES):
        # A switch between few values says more than one of many values, or than whose session it was.
        weight *= 1 - 0.2 * max(0, len(column.scalars) - 2) / len(column.series) - 0.15 * column.is_random
    return weight * (split.separation(clue.flows) + 2 * wide.separation(clue.flows)) / 3


def _shapes(column: Column, wide: Split) -> Iterator[Clue]:
    yield Clue(Kind.ABSENT, (wide.own | wide.other) - column.flows | column.gaps, "absent")
    by_type = defaultdict(list)
    for cell in column.cells.values():
        by_type[type_words(cell)].append(cell)
    if len(by_type) > 1:
        for words, cells in by_type.items():
            yield Clue(Kind.TYPE, {flow for cell in cells for flow in cell.flows}, words)


def type_words(cell: Cell) -> str:
    articles = {"null": "null", "integer": "a number", "array": "an array", "object": "an object"}
    return articles.get(cell.type, f"a {cell.type}")


def _traits(column: Column) -> Iterator[Clue]:
    having: dict[str, set[int]] = defaultdict(set)
    for cell in column.cells.values():
        if cell.value == "" or (cell.type == "array" and not cell.value):
            having["empty"].update(cell.flows)
        elif (expiry := jwt_expiry(cell.value)) is not None:
            having["an expired JWT"].update(flow for flow in cell.flows if column.started[flow] >= expiry)
    if column.numbers and min(column.numbers) < 0:
        having["negative"] = {flow for flow, cell in column.series if (number_in(cell.value) or 0) < 0}
    for flow, time in column.times:
        having[f"{A_TIME} {time.form}"].add(flow)
        if column.clock_offset is not None and abs(time.epoch - column.started[flow]) > _CLOCK_SKEW:
            having["over 5 minutes off the clock"].add(flow)
    # What every value has says only that the field is there.
    return (Clue(Kind.TRAIT, flows, words) for words, flows in having.items() if flows != column.flows)


def _spellings(column: Column) -> Iterator[Clue]:
    having: dict[str, list[Cell]] = defaultdict(list)
    for cell in column.scalars:
        if cell.type == "string":
            for words in _peculiarities(cell.value[:2000]):
                having[words].append(cell)
        elif cell.type == "number":
            having["a number with decimals"].append(cell)
    for words, cells in having.items():
        if len(cells) < len(column.scalars):
            yield Clue(Kind.SPELLING, {flow for cell in cells for flow in cell.flows}, words)


def _peculiarities(text: str) -> Iterator[str]:
    """What texts may share although each is different."""
    if not text.isascii():
        yield "text with non-ASCII"
    yield from (f"text with {mark!r}" for mark in sorted(set(text)) if mark.isascii() and not mark.isalnum())
    if prefix := _PREFIX.match(text):
        yield f"text starting {prefix[0]!r}"
    if ending := _ENDING.search(text[-40:]):
        yield f"text ending {ending[0]!r}"
    if text != text.lower():
        yield "text with capitals"


def _values(column: Column, split: Split, wide: Split) -> Iterator[Clue]:
    if column.clock_offset is not None:
        return
    least = max(2 if always_varies(column) else 1, len(split.own) // 10)
    exclusive = []
    for cell in column.scalars:
        if len(cell.flows) < least:
            break
        flows = set(cell.flows)
        here, there = wide.counts(flows)
        if here >= least and (len(column.scalars) > 1 or column.gaps):
            yield Clue(Kind.VALUE, flows, cells=(cell,))
        if here > 1 and not there:
            exclusive.append(cell)
    if len(cells := tuple(exclusive[:_MOST_ALTERNATIVES])) > 1:
        yield Clue(Kind.VALUES, {flow for cell in cells for flow in cell.flows}, cells=cells)


def measure(kind: Kind, cell: Cell) -> float | None:
    if kind == Kind.NUMBER:
        return number_in(cell.value) if cell.is_scalar else None
    if kind == Kind.ITEMS:
        return cell.value if cell.type == "array" else None
    return len(cell.value) if cell.type == "string" else None


def _bounds(column: Column, split: Split, wide: Split) -> Iterator[Clue]:
    if column.clock_offset is not None or column.field == ("response", "status"):
        return
    for kind in (Kind.ITEMS, Kind.NUMBER if column.numbers else Kind.LENGTH):
        sized = [(size, cell) for cell in column.cells.values() if (size := measure(kind, cell)) is not None]
        sized.sort(key=lambda pair: pair[0])
        if sized and sized[0][0] != sized[-1][0]:
            for groups in (split, wide) if wide != split else (split,):
                yield from _best_bound(kind, "at least", sized[::-1], groups)
                yield from _best_bound(kind, "at most", sized, groups)


def _best_bound(kind: Kind, words: str, sized: list[tuple[float, Cell]], split: Split) -> Iterator[Clue]:
    """Walk in from the extreme, and stop where the flows passed so far are most unlike the rest."""
    passed: set[int] = set()
    separation, best, end = 0.0, 0.0, 0
    for position, (size, cell) in enumerate(sized[:-1], start=1):
        fresh = set(cell.flows) - passed
        passed |= fresh
        separation += split.separation(fresh)
        if separation > best + 1e-9 and sized[position][0] != size:
            best, end = separation, position
    if end:
        flows = {flow for _, cell in sized[:end] for flow in cell.flows}
        beyond = [] if flows & split.other else [cell for _, cell in sized[end:] if split.other & set(cell.flows)]
        yield Clue(kind, flows, words, (sized[end - 1][1], *beyond[:1]))
