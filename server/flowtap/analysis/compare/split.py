"""Two groups of flows, and the statistics that say how well a set of flows tells them apart."""

import math
from typing import NamedTuple


class Split(NamedTuple):
    """The group for which a clue should hold, and the group for which it should not."""

    own: set[int]
    other: set[int]

    def counts(self, flows: set[int]) -> tuple[int, int]:
        """Count how many of `flows` are in each group."""
        return len(flows & self.own), len(flows & self.other)

    def separation(self, flows: set[int]) -> float:
        """Return 1 if `flows` has all of `own` and none of `other`, 0 if equal shares, and -1 for the reverse."""
        in_own, in_other = self.counts(flows)
        return in_own / len(self.own) - in_other / len(self.other)

    def chance(self, flows: set[int]) -> float:
        """Return how likely luck alone would divide `flows` in this way: the hypergeometric probability."""
        in_own, in_other = self.counts(flows)
        these_ways = _log_combinations(len(self.own), in_own) + _log_combinations(len(self.other), in_other)
        all_ways = _log_combinations(len(self.own) + len(self.other), in_own + in_other)
        return math.exp(these_ways - all_ways)

    def within(self, flows: set[int]) -> "Split":
        return Split(self.own & flows, self.other & flows)

    def swapped(self) -> "Split":
        return Split(self.other, self.own)


def _log_combinations(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
