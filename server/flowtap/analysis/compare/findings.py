"""Judging a field's clues: which one separates two groups best."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from flowtap.analysis.compare.chance import Counts, Split, Splits, Tries
from flowtap.analysis.compare.clues import Clue, ClueKind, propose_clues
from flowtap.analysis.evidence.columns import Column
from flowtap.analysis.evidence.fields import Field
from flowtap.analysis.evidence.shapes import rises

HOST: Field = ("request", "host")
CLEAR_SEPARATION = 0.7


class _Scoring(NamedTuple):
    weight: float
    highest_chance: float = 1
    """Some kinds have many ways to fit by luck. Even a perfect fit of theirs must be this unlikely."""


_SCORING = {
    ClueKind.ABSENT: _Scoring(weight=1.0),
    ClueKind.TYPE: _Scoring(weight=1.05),
    ClueKind.TRAIT: _Scoring(weight=1.0),
    ClueKind.TIME_FORMAT: _Scoring(weight=1.0),
    ClueKind.VALUE: _Scoring(weight=0.95),
    ClueKind.VALUES: _Scoring(weight=0.8, highest_chance=0.02),
    ClueKind.NUMBER_LIMIT: _Scoring(weight=0.85, highest_chance=0.1),
    ClueKind.ITEM_LIMIT: _Scoring(weight=0.85, highest_chance=0.1),
    ClueKind.LENGTH_LIMIT: _Scoring(weight=0.7, highest_chance=0.01),
    ClueKind.TEXT_PATTERN: _Scoring(weight=0.75, highest_chance=0.01),
}
_HOST_WEIGHT = 1.15
"""Paths, headers and much else follow from the host, so it wins against what separates only as well."""
_OTHER_GROUP_PENALTY = 0.02
_LEAST_SEPARATION = 0.25
_UNLIKELY = 0.002


@dataclass(frozen=True)
class Finding:
    """A clue that separates the groups at one endpoint. It holds mostly in their `own` side."""

    column: Column
    clue: Clue
    splits: Splits
    score: float
    is_sent: bool = False
    """Whether the client sent the field, in its request or in a message."""
    is_outcome: bool = False
    """Whether the field is part of how the groups ended. Then it is no lead, and chance does not matter."""

    @property
    def split(self) -> Split:
        return self.splits.flows

    @cached_property
    def separation(self) -> float:
        return self.splits.samples.counts(self.clue.flows).separation

    @cached_property
    def evidence(self) -> Counts:
        return self.splits.wide_samples.counts(self.clue.flows)

    @property
    def is_about_a_counter(self) -> bool:
        """Whether it is a limit on a rising number. Any counter separates earlier flows from later ones."""
        is_limit = self.clue.kind is ClueKind.NUMBER_LIMIT
        return is_limit and self.column.new_value_rate > 0.5 and rises(self.column.numbers)

    @property
    def is_about_a_session(self) -> bool:
        """Whether it names random values. Any two runs of an app have different tokens and ids."""
        return self.clue.names_values and self.column.is_random


def best_finding(column: Column, splits: Splits, tries: Tries) -> Finding | None:
    """Return the clue that separates the groups best. In a tie, the one about their `own` side wins."""
    smaller_group = min(map(len, splits.samples))
    if column.is_constant or len(column.flows) < _LEAST_SEPARATION * smaller_group:
        return None
    findings = []
    for clue in propose_clues(column, splits, tries):
        tries.add(clue.flows)
        separation = splits.samples.counts(clue.flows).separation
        if separation:
            tries.fields.add(column.field)
        if separation >= _LEAST_SEPARATION:
            findings += _judge(column, clue, splits, separation, penalty=0)
        elif separation <= -_LEAST_SEPARATION:
            findings += _judge(column, clue, splits.swapped(), -separation, penalty=_OTHER_GROUP_PENALTY)
    return max(findings, key=lambda finding: finding.score, default=None)


def _judge(column: Column, clue: Clue, splits: Splits, separation: float, penalty: float) -> list[Finding]:
    """Return the clue's finding, or none. The less a clue separates the groups, the more unlikely it must be."""
    evidence = splits.wide_samples.counts(clue.flows)
    highest_chance = _UNLIKELY
    if separation == 1:
        highest_chance = _SCORING[clue.kind].highest_chance
    elif separation >= CLEAR_SEPARATION:
        highest_chance = _SCORING[clue.kind].highest_chance / 4
    if evidence.separation < _LEAST_SEPARATION or evidence.chance > highest_chance:
        return []
    score = _weight(column, clue) * (separation + 2 * evidence.separation) / 3
    return [Finding(column, clue, splits, score - penalty)]


def _weight(column: Column, clue: Clue) -> float:
    weight = _SCORING[clue.kind].weight
    if not clue.names_values:
        return weight
    if column.field == HOST:
        return _HOST_WEIGHT
    # A choice between two values explains more than one value among many, or than a session's random id.
    factor = 1 - 0.2 * max(0, len(column.scalars) - 2) / column.scalar_count
    if column.is_random:
        factor -= 0.15
    return weight * factor
