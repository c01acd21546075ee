"""Servers that take long to begin their answer."""

import re
from typing import override

from flowtap.analysis.problems.call import CheckedCall
from flowtap.analysis.problems.check import Check, Evidence
from flowtap.analysis.problems.result import Severity
from flowtap.analysis.slowness import can_be_slow
from flowtap_store.protocols.resource_class import ResourceClass
from flowtap_store.units import KB, format_duration

SLOW_MS = 1000
SLOW_DOCUMENT_MS = 600
LARGEST_UNTIMED = 256 * KB
"""Without timings, the duration of a bigger exchange may be all transfer."""

_LONG_POLL = re.compile(
    r"(?:long.?)?poll(?:ing)?\b|/(?:watch|subscribe|listen|wait|getUpdates)\b|[?&](?:wait\w*|watch|timeout)=",
    re.IGNORECASE,
)


def is_long_poll(call: CheckedCall) -> bool:
    """Whether the request asks the server to hold it until there is news."""
    return _LONG_POLL.search(call.flow.request.target) is not None or "wait=" in call.sent.get("prefer", "")


class SlowServers(Check):
    kind = "slow"
    title = "Slow server"
    subject = "speed"
    severity = Severity.MEDIUM

    @override
    def add(self, call: CheckedCall) -> None:
        flow = call.flow
        limit = SLOW_MS
        if call.bucket.resource_class == ResourceClass.DOCUMENT:
            limit = SLOW_DOCUMENT_MS
        if (flow.duration_ms or 0) < limit or not call.has_real_timing or not can_be_slow(flow):
            return
        # A model's time goes into what it writes, and MCP calls have a check of their own.
        if call.bucket.failed or call.bucket.llm or call.is_mcp or is_long_poll(call):
            return
        waited = flow.timings.get("wait")
        words = "up to {} to the first byte"
        if waited is None and flow.sent_bytes("client") + flow.sent_bytes("server") <= LARGEST_UNTIMED:
            waited = (flow.duration_ms or 0) - sum(flow.timings.values())
            words = "up to {} to answer"
        if waited is not None and waited >= limit:
            words = words.format(format_duration(waited))
            self.report([call.seen], Evidence(words, weight=waited, hint=f"duration:>={limit}ms"))
