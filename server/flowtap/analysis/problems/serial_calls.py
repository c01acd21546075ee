"""Slow reads that wait for each other, although none needs what an earlier one returned."""

import re
from typing import NamedTuple, override

from flowtap.analysis.problems.call import CheckedCall, Seen
from flowtap.analysis.problems.check import Evidence
from flowtap.analysis.problems.request_values import is_paging, request_values
from flowtap.analysis.problems.result import Severity
from flowtap.analysis.problems.runs import RunCheck
from flowtap.analysis.problems.slow_servers import is_long_poll
from flowtap_store.protocols.background import is_open_stream
from flowtap_store.units import KB, format_duration

FEWEST_CALLS = 3
SHORTEST_CALL_SECONDS = 0.25
LEAST_GAIN_SECONDS = 0.75
MOST_CALLS = 50

_LARGEST_REPLY = 256 * KB
_WORD = re.compile(r"[\w-]+")


class _Step(NamedTuple):
    seen: Seen
    request_key: object
    sent: set[str]
    """The values in its request. The client had them already, even if a reply repeats them."""
    words: frozenset[str] | None
    """Those of its reply. None if it could not be read."""


class SerialCalls(RunCheck[_Step]):
    kind = "serial"
    title = "Serial calls"
    subject = "speed"
    severity = Severity.MEDIUM
    explained_by = ("n_plus_one",)
    gap_seconds = 0.25

    @override
    def add(self, call: CheckedCall) -> None:
        is_slow = call.ended - call.started >= SHORTEST_CALL_SECONDS
        if not (call.is_api and call.is_exchange and (is_slow or self.runs)):
            return
        if call.is_housekeeping or is_open_stream(call.flow) or is_long_poll(call):
            return
        run = self.runs.get(call.client, call)
        if run and call.overlaps(run[-1].seen):
            if is_slow:  # This client does overlap its calls.
                self.runs.close(call.client)
            return
        if not (is_slow and call.is_read and call.succeeded and call.has_real_timing) or call.bucket.llm:
            self.runs.close(call.client)
            return
        if run and (len(run) >= MOST_CALLS or _may_depend(call, run)):
            self.runs.close(call.client)
        self.runs.add(call.client, call, _Step(call.seen, call.request_key, _sent_values(call), _reply_words(call)))

    @override
    def judge(self, run: list[_Step]) -> None:
        flows = [step.seen for step in run]
        took = flows[-1].ended - flows[0].started
        gain = took - max(seen.ended - seen.started for seen in flows)
        if len(flows) >= FEWEST_CALLS and gain >= LEAST_GAIN_SECONDS:
            words = (
                f"it starts {len(flows)} reads in a row that take {format_duration(took * 1000)}; none sends a value "
                f"from an earlier reply, so overlapping them could save {format_duration(gain * 1000)}"
            )
            self.report(flows, Evidence(words, weight=gain))


def _may_depend(call: CheckedCall, run: list[_Step]) -> bool:
    """Whether a request may hold something from an earlier reply, or is the next page or the next poll."""
    values = request_values(call)
    is_paged = any(map(is_paging, values))
    needs = [set(_WORD.findall(text)) for text in _sent_values(call) - run[0].sent]
    link = set(_WORD.findall(call.flow.request.path))
    for step in run:
        if step.request_key == call.request_key or (is_paged and step.seen.bucket.endpoint == call.bucket.endpoint):
            return True
        if step.words is None:
            if values:
                return True
        elif any(words and words <= step.words for words in needs) or (len(link) > 1 and link <= step.words):
            return True
    return False


def _sent_values(call: CheckedCall) -> set[str]:
    token = call.sent.get("authorization", "").rpartition(" ")[2]
    return {token, *request_values(call).values(), *(value for _, value in call.flow.request.cookies)}


def _reply_words(call: CheckedCall) -> frozenset[str] | None:
    assert call.flow.response
    content = call.flow.response.content
    if content.body.size > _LARGEST_REPLY or not content.complete or content.size > _LARGEST_REPLY:
        return None
    if not content.is_text:
        return None
    headers = [call.received.get(name, "") for name in ("set-cookie", "location", "link")]
    return frozenset(_WORD.findall(" ".join([content.text, *headers])))
