"""Choosing the flows that fit into a budget of bytes.

The newest flows are kept. There is one exception: if a large flow does not fit, and stopping there would leave much of
the budget unused, then that flow goes and older ones stay in its place.
"""

from collections.abc import Iterable

from flowtap_store.db.retention.flow_sizes import FlowSize

# These three are shares of the budget.
_FULL_ENOUGH = 0.85
_LARGE_FLOW = 0.1
_MARGIN = 0.04
_MAX_UNUSED_BYTES = 2048
"""A flow may leave about half a page of the database unused."""


class KeptFlows:
    """Flows and their total size, in which what they share counts once."""

    def __init__(self, flows: Iterable[FlowSize] = ()) -> None:
        self.ids: set[int] = set()
        self.bytes = 0
        self._shared: set[bytes | str] = set()
        for flow in flows:
            self.add(flow)

    def cost_of(self, flow: FlowSize) -> int:
        """Return how many bytes keeping this flow would add."""
        return flow.own_bytes + sum(size for part, size in flow.shared_bytes.items() if part not in self._shared)

    def add(self, flow: FlowSize) -> None:
        self.bytes += self.cost_of(flow)
        self.ids.add(flow.id)
        self._shared.update(flow.shared_bytes)


def choose_kept(protected: list[FlowSize], newest_first: Iterable[FlowSize], budget: float) -> KeptFlows:
    """Keep all of `protected`, and as many of the others as fit beside them."""
    # Sizes are estimates. If a large flow had to go after all, the older flows that could replace it would be gone.
    # So a large flow that only just fits is kept only if the budget cannot be used without it.
    cautious = _Selection(protected, budget, is_cautious=True)
    exact = _Selection(protected, budget, is_cautious=False)
    for flow in newest_first:
        cautious.offer(flow)
        exact.offer(flow)
        if cautious.is_done:
            return cautious.kept
    if cautious.kept.bytes >= _FULL_ENOUGH * budget:
        return cautious.kept
    return exact.kept


def oldest_above(protected: list[FlowSize], newest_first: list[FlowSize], floor: float) -> list[int]:
    """Return the ids of the oldest flows that can go while `floor` bytes remain. The very oldest always goes."""
    kept = KeptFlows(protected)
    for flow in newest_first[:-1]:
        if kept.bytes >= floor:
            break
        kept.add(flow)
    return sorted(flow.id for flow in newest_first if flow.id not in kept.ids)


class _Selection:
    """Takes the flows that fit, as they are offered, until one does not and the budget is nearly used."""

    def __init__(self, protected: list[FlowSize], budget: float, *, is_cautious: bool) -> None:
        self.kept = KeptFlows(protected)
        self.is_done = False
        self._budget = budget
        self._is_cautious = is_cautious
        self._possible_error = _MARGIN * budget

    def offer(self, flow: FlowSize) -> None:
        if self.is_done:
            return
        cost = self.kept.cost_of(flow)
        limit = self._budget
        if self._is_cautious and cost > _LARGE_FLOW * self._budget:
            limit -= self._possible_error
        if self.kept.bytes + cost <= limit:
            self.kept.add(flow)
            self._possible_error += min(cost // 2, _MAX_UNUSED_BYTES)
        elif self.kept.bytes >= _FULL_ENOUGH * self._budget:
            self.is_done = True
