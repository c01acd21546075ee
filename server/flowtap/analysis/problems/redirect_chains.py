"""Redirects that go round in a circle, and those that take several steps where one would do."""

import re
from typing import NamedTuple, override

from flowtap.analysis.problems.call import CheckedCall, Seen
from flowtap.analysis.problems.check import Evidence
from flowtap.analysis.problems.result import Severity
from flowtap.analysis.problems.runs import RunCheck
from flowtap.analysis.read_context import ReadContext
from flowtap.analysis.redirects import FOLLOW_SECONDS, RedirectTracker, comparable_url, redirect_target
from flowtap_store.units import format_duration

CHAIN_REDIRECTS = 2
LOOP_VISITS = 2
"""Of one path, with other queries, before a redirect to it again is a loop."""
ENDLESS_REDIRECTS = 20
"""Browsers give up here, even if no URL repeats."""

_LONGEST_CHAIN = 1000
_LOGIN_STEP = re.compile(r"[?&](?:client_id|redirect_uri|SAMLRequest|SAMLResponse|ticket|code)=")


class _Hop(NamedTuple):
    seen: Seen
    url: str
    target: str | None
    """None for the flow that ends a chain."""


class _RedirectCheck(RunCheck[_Hop]):
    """Collects each redirect with those that followed it."""

    subject = "redirects"
    gap_seconds = FOLLOW_SECONDS

    def __init__(self, context: ReadContext) -> None:
        super().__init__(context)
        self._tracker = RedirectTracker()

    @override
    def add(self, call: CheckedCall) -> None:
        if not call.has_real_answer or not (self.runs or 300 < call.bucket.status < 400):
            return
        source = self._tracker.add(call.flow)
        target = redirect_target(call.flow)
        if source is None and target is None:
            return
        hops = []
        if source:
            hops = self.runs.get(source.id, call)
            self.runs.drop(source.id)
        hops.append(_Hop(call.seen, comparable_url(call.flow.url), target and comparable_url(target)))
        if target is None or len(hops) >= _LONGEST_CHAIN:
            self.judge(hops)
        else:
            self.runs.add(call.id, call, *hops)


class RedirectLoops(_RedirectCheck):
    kind = "redirect_loop"
    title = "Redirect loop"
    severity = Severity.HIGH

    @override
    def judge(self, run: list[_Hop]) -> None:
        if len(run) > 1 and not run[-1].seen.bucket.status:  # A browser records the request that it gave up on.
            run = run[:-1]
        last = run[-1]
        if last.target is None:  # It got somewhere. A login may well come back to where it began.
            return
        first_visit = next((hop for hop in run if hop.url == last.target), None)
        # A login that loops has a new `state` or a longer `next` each time round.
        same_path = [hop for hop in run if hop.url.partition("?")[0] == last.target.partition("?")[0]]
        seen = [hop.seen for hop in run]
        if first_visit and (len(run) > 1 or last.seen.bucket.method == "GET"):
            self.report(seen, Evidence(f"#{last.seen.id} leads back to the URL of #{first_visit.seen.id}"))
        elif len(same_path) >= LOOP_VISITS:
            self.report(seen, Evidence(f"#{last.seen.id} leads back to the path of #{same_path[0].seen.id}"))
        elif len(run) >= ENDLESS_REDIRECTS:
            self.report(seen, Evidence(f"no end after {len(run)} redirects"))


class RedirectChains(_RedirectCheck):
    kind = "redirect_chain"
    title = "Redirect chain"
    severity = Severity.LOW
    explained_by = ("redirect_loop",)

    @override
    def judge(self, run: list[_Hop]) -> None:
        # The redirect that answers a form is meant to be there, and so are those of a login.
        redirects = [hop.seen for hop in run if hop.target and hop.seen.bucket.method in ("GET", "HEAD")]
        if len(redirects) < CHAIN_REDIRECTS or any(_LOGIN_STEP.search(hop.target or "") for hop in run):
            return
        lost_ms = (redirects[-1].ended - redirects[0].started) * 1000
        words = f"{len(redirects)} redirects take {format_duration(lost_ms)}"
        if run[-1].target is None:
            words += f" to reach #{run[-1].seen.id}"
        self.report(redirects, Evidence(words, weight=len(redirects)))
