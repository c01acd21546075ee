"""Runs: flows that have something in common, and follow each other closely."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import ClassVar, override

from flowtap.analysis.problems.call import CheckedCall, Seen
from flowtap.analysis.problems.check import Check, Evidence
from flowtap.analysis.read_context import ReadContext

MOST_OPEN_RUNS = 10_000
MOST_HELD_FLOWS = 20_000
"""Past either limit, the run that has waited longest is judged early."""
RENEWAL_SECONDS = 30
MOST_CHALLENGES = 2  # NTLM takes two.
STEADY_SHARE = 0.8


@dataclass(slots=True)
class _Run[Item]:
    items: list[Item]
    ended: float


class Runs[Item]:
    """Collects items under keys, and has each run judged when nothing has joined it for `gap` seconds."""

    def __init__(self, gap: float, judge: Callable[[list[Item]], None]) -> None:
        self._gap = gap
        self._judge = judge
        self._open: OrderedDict[Hashable, _Run[Item]] = OrderedDict()
        self._held = 0

    def __bool__(self) -> bool:
        return bool(self._open)

    def add(self, key: Hashable, call: CheckedCall, *items: Item) -> None:
        if self.get(key, call):
            run = self._open[key]
            run.items += items
            run.ended = max(run.ended, call.ended)
            self._open.move_to_end(key)
        else:
            self._open[key] = _Run(list(items), call.ended)
        self._held += len(items)
        while self._open:
            oldest_key, oldest = next(iter(self._open.items()))
            is_full = len(self._open) > MOST_OPEN_RUNS or self._held > MOST_HELD_FLOWS
            if not is_full and call.started - oldest.ended <= self._gap:
                break
            self.close(oldest_key)

    def get(self, key: Hashable, call: CheckedCall) -> list[Item]:
        """Return the run that a call would join."""
        run = self._open.get(key)
        if run is None:
            return []
        if call.started - run.ended > self._gap:
            self.close(key)
            return []
        return run.items

    def drop(self, key: Hashable) -> list[Item]:
        """Forget a run without judging it, and return it."""
        run = self._open.pop(key, None)
        if run is None:
            return []
        self._held -= len(run.items)
        return run.items

    def close(self, key: Hashable) -> None:
        """Judge a run now."""
        items = self.drop(key)
        if items:
            self._judge(items)

    def close_all(self) -> None:
        for key in list(self._open):
            self.close(key)


class RecentValues[Key, Value](OrderedDict[Key, Value]):
    """A dictionary that forgets its oldest keys."""

    @override
    def __setitem__(self, key: Key, value: Value) -> None:
        super().__setitem__(key, value)
        if len(self) > MOST_HELD_FLOWS:
            self.popitem(last=False)


class RunCheck[Item](Check):
    """A check that judges runs of flows."""

    gap_seconds: ClassVar[float]

    def __init__(self, context: ReadContext) -> None:
        super().__init__(context)
        self.runs = Runs(self.gap_seconds, self.judge)

    def judge(self, run: list[Item]) -> None:
        """Report what is wrong with a run that has ended."""
        raise NotImplementedError

    @override
    def finish(self) -> None:
        self.runs.close_all()


class ChallengeCheck(RunCheck[tuple[Seen, Evidence, Hashable]]):
    """A check that excuses a 401 if the client soon sends the request again with success: that is how it logs in."""

    gap_seconds = RENEWAL_SECONDS

    def report_unless_renewed(self, call: CheckedCall, evidence: Evidence, cause: Hashable = None) -> None:
        if call.bucket.status in (401, 407):
            self.runs.add(call.request_key, call, (call.seen, evidence, cause))
        else:
            self.report([call.seen], evidence, cause)

    def note_success(self, call: CheckedCall) -> None:
        if self.runs and len(self.runs.get(call.request_key, call)) <= MOST_CHALLENGES:
            self.runs.drop(call.request_key)

    @override
    def judge(self, run: list[tuple[Seen, Evidence, Hashable]]) -> None:
        for seen, evidence, cause in run:
            self.report([seen], evidence, cause)


def pauses(run: Sequence[Seen]) -> list[float]:
    """Return the seconds from the end of each flow to the start of the next. They are negative where two overlap."""
    return [later.started - earlier.ended for earlier, later in pairwise(run)]


def is_steady(run: Sequence[Seen], shortest_pause: float) -> bool:
    """Whether a timer seems to drive the flows: most pauses are near the usual one, which is not too short."""
    waits = pauses(run)
    usual = median(waits)
    near = [wait for wait in waits if usual / 2 <= wait <= usual * 2]
    return usual >= shortest_pause and len(near) >= len(waits) * STEADY_SHARE
