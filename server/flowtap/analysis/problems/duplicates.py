"""The same request, sent again within one page load or one burst."""

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import override

from flowtap.analysis.problems.call import CheckedCall, Seen
from flowtap.analysis.problems.check import Evidence
from flowtap.analysis.problems.fresh_values import KeptReply, are_same_replies
from flowtap.analysis.problems.polling import FEWEST_POLLS, SHORTEST_PAUSE_SECONDS
from flowtap.analysis.problems.result import Severity
from flowtap.analysis.problems.runs import RunCheck, is_steady
from flowtap.analysis.read_context import ReadContext
from flowtap_store.protocols.background import is_after_load
from flowtap_store.protocols.resource_class import ResourceClass
from flowtap_store.units import format_duration

BURST_SECONDS = 1

_NUMBER_OR_ID = re.compile(rb"\b[A-Za-z_]*+[0-9]\w*+")


@dataclass(slots=True)
class _Fetch:
    seen: Seen
    literal_key: int
    page: int | None
    """The number of the page that was loading."""
    reply: KeptReply
    is_repeat: bool = False
    """Whether it needlessly repeats the one before it."""


class Duplicates(RunCheck[_Fetch]):
    kind = "duplicate"
    title = "Duplicate"
    subject = "repeats"
    severity = Severity.MEDIUM
    explained_by = ("n_plus_one", "polling", "redirect_loop", "retry")
    gap_seconds = 10

    def __init__(self, context: ReadContext) -> None:
        super().__init__(context)
        self._writes = Counter[Hashable]()
        self._navigations = Counter[Hashable]()
        """After a write or a navigation, a client has reason to ask again."""

    @override
    def add(self, call: CheckedCall) -> None:
        if not call.is_exchange or call.is_housekeeping:
            return
        if not call.is_read:
            self._writes[call.client, call.bucket.host] += 1
            return
        page = call.flow.page
        if not page and call.is_from_browser and call.sent.get("accept", "").startswith("text/html"):
            self._navigations[call.client] += 1
        if not call.succeeded or call.bucket.resource_class == ResourceClass.MEDIA:  # Players probe, and then play.
            return
        writes = self._writes[call.client, call.bucket.host] if call.is_api else 0
        key = (call.exact_request_key, page and page.number, self._navigations[call.client], writes)
        loading = None
        if page and page.load_ms is not None and not is_after_load(call.flow):
            loading = page.number
        fetch = _Fetch(call.seen, call.literal_key, loading, call.kept_reply)
        run = self.runs.get(key, call)
        if run:
            fetch.is_repeat = _repeats(run[-1], fetch)
        if len(run) >= FEWEST_POLLS:  # Only a shorter run is judged by its replies.
            run[-1].reply = None
        self.runs.add(key, call, fetch)

    @override
    def judge(self, run: list[_Fetch]) -> None:
        if len(run) < 2 or _is_polling(run):
            return
        burst = run[:1]
        for fetch in run[1:]:
            if not fetch.is_repeat:
                self._report_burst(burst)
                burst = []
            burst.append(fetch)
        self._report_burst(burst)

    def _report_burst(self, burst: list[_Fetch]) -> None:
        if len(burst) < 2:
            return
        span = format_duration((burst[-1].seen.started - burst[0].seen.started) * 1000)
        words = f"the same request {len(burst)} times in {span}"
        if burst[-1].page:
            words += f", while page {burst[-1].page} loaded"
        self.report([fetch.seen for fetch in burst], Evidence(words, weight=len(burst)))


def _is_polling(run: list[_Fetch]) -> bool:
    if len(run) < 3 or not is_steady([fetch.seen for fetch in run], SHORTEST_PAUSE_SECONDS):
        return False
    return len(run) >= FEWEST_POLLS or not are_same_replies(run[0].reply, run[-1].reply)


def _repeats(earlier: _Fetch, later: _Fetch) -> bool:
    """Whether the later request was needless. One that waited for the earlier, and brought news, was not."""
    pause = later.seen.started - earlier.seen.ended
    if pause > BURST_SECONDS and later.page is None:
        return False
    if later.literal_key != earlier.literal_key:  # What looked like a clock or a nonce may have chosen the answer.
        return later.reply is not None and later.reply == earlier.reply
    return are_same_replies(earlier.reply, later.reply) or (pause < 0 and _are_alike(earlier.reply, later.reply))


def _are_alike(one: KeptReply, other: KeptReply) -> bool:
    """Whether two replies differ only in numbers and ids, as far as is known."""
    if isinstance(one, bytes) and isinstance(other, bytes):
        return _NUMBER_OR_ID.sub(b"", one) == _NUMBER_OR_ID.sub(b"", other)
    return True
