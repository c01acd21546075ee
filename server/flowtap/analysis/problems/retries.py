"""Retries that come before the server's `Retry-After`, or that do not back off."""

from itertools import pairwise
from statistics import median, median_high
from typing import NamedTuple, override

from flowtap.analysis.problems.call import ASSETS, CheckedCall, Seen, http_date
from flowtap.analysis.problems.check import Evidence
from flowtap.analysis.problems.hidden_failures import failing_field
from flowtap.analysis.problems.result import Severity
from flowtap.analysis.problems.runs import RunCheck, pauses
from flowtap_store.model.error_kind import ErrorKind
from flowtap_store.units import format_duration

LONGEST_PAUSE_SECONDS: dict[int, float] = {3: 1, 4: 3, 5: 5}
"""From this many failed attempts on, pauses below this many seconds should grow."""
NO_PAUSE_SECONDS = 0.03
"""Three attempts this close are hasty even if the last one succeeds."""
GROWTH = 1.4
LEAST_GROWTH_SECONDS = 0.04
EARLY_SHARE = 0.9
"""A retry is early if it waited less than this share of `Retry-After`. Clocks and timers are not exact."""


class _Attempt(NamedTuple):
    seen: Seen
    failed: bool
    retry_after: float | None = None


class Retries(RunCheck[_Attempt]):
    kind = "retry"
    title = "Hasty retries"
    subject = "retries"
    severity = Severity.MEDIUM
    gap_seconds = 120

    @override
    def add(self, call: CheckedCall) -> None:
        if call.is_mcp or call.bucket.method in ("CONNECT", "OPTIONS"):
            return
        failed = call.bucket.failed or (call.succeeded and failing_field(call) is not None)
        if not (failed or self.runs):
            return
        if call.bucket.status == 404 and call.bucket.resource_class in ASSETS:
            return  # Each use of a missing file asks for it anew.
        run = self.runs.get(call.request_key, call)
        if run and call.overlaps(run[-1].seen):
            return  # It did not wait for the failure, so it is no retry.
        was_dropped = call.flow.error_kind is ErrorKind.CLIENT_LEFT and call.ended - call.started < 1
        if failed and not was_dropped:
            self.runs.add(call.request_key, call, _Attempt(call.seen, failed=True, retry_after=_retry_after(call)))
        elif run:
            self.runs.add(call.request_key, call, _Attempt(call.seen, failed=False))
            self.runs.close(call.request_key)

    @override
    def judge(self, run: list[_Attempt]) -> None:
        if any(attempt.retry_after for attempt in run):  # The server has set the pace.
            self._report_early(run)
            return
        start = 0
        for index, pause in enumerate(pauses([attempt.seen for attempt in run]), 1):
            if pause > max(LONGEST_PAUSE_SECONDS.values()):
                self._report_without_back_off(run[start:index])
                start = index
        self._report_without_back_off(run[start:])

    def _report_early(self, run: list[_Attempt]) -> None:
        flows: dict[int, Seen] = {}
        early = []
        for earlier, later in pairwise(run):
            pause = max(0, later.seen.started - earlier.seen.ended)
            if earlier.retry_after and pause < earlier.retry_after * EARLY_SHARE:
                flows |= {earlier.seen.id: earlier.seen, later.seen.id: later.seen}
                early.append((pause, earlier.retry_after))
        if early:
            pause, asked = median_high(early)
            words = f"retried after {format_duration(pause * 1000)} despite Retry-After: {asked:.0f}"
            self.report(list(flows.values()), Evidence(words, weight=len(flows)))

    def _report_without_back_off(self, run: list[_Attempt]) -> None:
        flows = [attempt.seen for attempt in run]
        failures = sum(attempt.failed for attempt in run)
        limits = [seconds for fewest, seconds in LONGEST_PAUSE_SECONDS.items() if failures >= fewest]
        if len(flows) >= 3 and flows[0].bucket.status not in (401, 407):  # A login may take two challenges.
            limits.append(NO_PAUSE_SECONDS)
        if not limits:
            return
        waits = [max(0, pause) for pause in pauses(flows)]
        later = median_high(waits[len(waits) // 2 :])
        backs_off = later >= max(waits[0] * GROWTH, waits[0] + LEAST_GROWTH_SECONDS)
        if not backs_off and median(waits) < max(limits):
            words = f"{len(flows)} attempts {format_duration(median(waits) * 1000)} apart, with no back-off"
            self.report(flows, Evidence(words, weight=len(flows)))


def _retry_after(call: CheckedCall) -> float | None:
    """Return the seconds that the server asked for. A date counts from the server's own clock."""
    written = call.received.get("retry-after", "").strip()
    if written.isascii() and written.replace(".", "", 1).isdecimal():
        return float(written)
    until = http_date(written)
    if until is None:
        return None
    return until - (http_date(call.received.get("date", "")) or call.ended)
