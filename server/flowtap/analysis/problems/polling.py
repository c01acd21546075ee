"""Polling that never brings news."""

import re
from itertools import pairwise
from statistics import median
from typing import NamedTuple, override

from flowtap.analysis.problems.call import CheckedCall, Seen
from flowtap.analysis.problems.check import Evidence
from flowtap.analysis.problems.fresh_values import KeptReply, are_same_replies
from flowtap.analysis.problems.result import Severity
from flowtap.analysis.problems.runs import RunCheck, is_steady
from flowtap_store.units import format_duration

FEWEST_POLLS = 5
SHORTEST_PAUSE_SECONDS = 0.2

_TIME_OF_LAST_POLL = re.compile(rb"(?:since|after|from)=(?:1[0-9]{9}|20[0-9]{2}-[0-9-]{5}T)[^&]*", re.IGNORECASE)


class _Poll(NamedTuple):
    seen: Seen
    is_idle: bool
    """Whether the answer has not changed, from the first of its run up to this one."""
    reply: KeptReply = None
    """Only the first of a run has it, unless that got a 304."""


class Polling(RunCheck[_Poll]):
    kind = "polling"
    title = "Idle polling"
    subject = "polling"
    severity = Severity.LOW
    gap_seconds = 310  # A little over five minutes, which is a common pace.

    @override
    def add(self, call: CheckedCall) -> None:
        if not (call.is_api and call.is_exchange and call.is_read) or call.is_housekeeping:
            return
        is_unmodified = call.bucket.status == 304
        if not (call.succeeded or is_unmodified):
            return
        query = _TIME_OF_LAST_POLL.sub(b"", call.query_key)
        key = hash((call.key_without_query, query, call.varying_headers, call.flow.page and call.flow.page.number))
        reply = None if is_unmodified else call.kept_reply
        run = self.runs.get(key, call)
        if not run:
            self.runs.add(key, call, _Poll(call.seen, is_idle=True, reply=reply))
            return
        is_idle = run[-1].is_idle and (is_unmodified or (reply is not None and are_same_replies(reply, run[0].reply)))
        self.runs.add(key, call, _Poll(call.seen, is_idle))

    @override
    def judge(self, run: list[_Poll]) -> None:
        if len(run) < FEWEST_POLLS or not run[-1].is_idle:
            return
        flows = [poll.seen for poll in run]
        if is_steady(flows, SHORTEST_PAUSE_SECONDS):
            pace = median(later.started - earlier.started for earlier, later in pairwise(flows))
            words = f"{len(flows)} calls, one every {format_duration(pace * 1000)}, and the answer never changed"
            self.report(flows, Evidence(words, weight=len(flows)))
