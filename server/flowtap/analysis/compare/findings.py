"""Judging clues: which one separates two groups best, and whether luck could explain it."""

from dataclasses import dataclass
from typing import NamedTuple

from flowtap.analysis.compare.clues import Clue, ClueKind, general_clues, group_clues
from flowtap.analysis.compare.split import Split
from flowtap.analysis.evidence.columns import Column
from flowtap.analysis.evidence.shapes import rises


class _Scoring(NamedTuple):
    weight: float
    highest_chance: float | None = None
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
_OTHER_GROUP_PENALTY = 0.02


@dataclass(frozen=True)
class Finding:
    """A clue that separates the groups at one endpoint. It holds mostly in `split.own`."""

    column: Column
    clue: Clue
    split: Split
    wide: Split
    """The split with the endpoint's other flows added, each to the group that ended as it did."""
    score: float
    is_sent: bool = False
    """Whether the client sent the field, in its request or in a message."""

    @property
    def separation(self) -> float:
        return self.split.separation(self.clue.flows)

    @property
    def is_about_a_counter(self) -> bool:
        """Whether it is a limit on a rising number. Any counter separates earlier flows from later ones."""
        is_limit = self.clue.kind is ClueKind.NUMBER_LIMIT
        return is_limit and self.column.new_value_rate > 0.5 and rises(self.column.numbers)

    @property
    def is_about_a_session(self) -> bool:
        """Whether it names random values. Any two runs of an app have different tokens and ids."""
        return self.clue.kind in (ClueKind.VALUE, ClueKind.VALUES) and self.column.is_random


def best_finding(column: Column, split: Split, wide: Split) -> Finding | None:
    """Return the clue that separates the groups best. In a tie, the one about `split.own` wins."""
    general = list(general_clues(column, wide.own | wide.other))
    findings = _judge_clues(column, general, split, wide, penalty=0)
    findings += _judge_clues(column, general, split.swapped(), wide.swapped(), penalty=_OTHER_GROUP_PENALTY)
    return max(findings, key=lambda finding: finding.score, default=None)


def _judge_clues(column: Column, general: list[Clue], split: Split, wide: Split, penalty: float) -> list[Finding]:
    return [
        Finding(column, clue, split, wide, _score(column, clue, split, wide) - penalty)
        for clue in (*general, *group_clues(column, split, wide))
        if _is_significant(clue, split, wide)
    ]


def _is_significant(clue: Clue, split: Split, wide: Split) -> bool:
    """Whether luck is a poor explanation. The less a clue separates the groups, the more unlikely it must be."""
    separation = split.separation(clue.flows)
    if separation < 0.25:
        return False
    chance = split.chance(clue.flows)
    if wide.separation(clue.flows) > 0.5:
        chance = min(chance, wide.chance(clue.flows))
    highest_chance = _SCORING[clue.kind].highest_chance
    if separation == 1:
        return highest_chance is None or chance <= highest_chance
    if highest_chance is not None:
        return separation >= 0.6 and chance <= highest_chance / 100
    if separation >= 0.7:
        return chance <= 0.25
    if separation >= 0.5:
        return chance <= 0.002
    return chance <= 0.00001


def _score(column: Column, clue: Clue, split: Split, wide: Split) -> float:
    weight = _SCORING[clue.kind].weight
    if clue.kind in (ClueKind.VALUE, ClueKind.VALUES):
        # A choice between two values explains more than one value among many, or than a session's random id.
        factor = 1 - 0.2 * max(0, len(column.scalars) - 2) / len(column.series)
        if column.is_random:
            factor -= 0.15
        weight *= factor
    return weight * (split.separation(clue.flows) + 2 * wide.separation(clue.flows)) / 3
