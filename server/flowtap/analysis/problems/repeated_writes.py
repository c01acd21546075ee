"""A write that succeeded or may have, and was sent again: a double click, a double charge."""

import re
from collections.abc import Hashable
from typing import NamedTuple, override

from flowtap.analysis.problems.call import CheckedCall, Seen
from flowtap.analysis.problems.check import Evidence
from flowtap.analysis.problems.result import Severity
from flowtap.analysis.problems.runs import RecentValues, RunCheck, is_steady
from flowtap.analysis.read_context import ReadContext
from flowtap_store.model.error_kind import ErrorKind
from flowtap_store.units import KB, format_duration

REPEAT_SECONDS = 5
"""For a write that creates nothing. One that does has the check's `gap_seconds`."""
RESEND_SECONDS = 120
TIMER_WRITES = 4
TIMER_SECONDS = 1
"""So many writes at a steady pace of at least this come from a timer, and are meant."""

_BODY_BYTES_SEARCHED = 64 * KB
_KEY_HEADERS = ("idempotency-key", "x-idempotency-key", "paypal-request-id")
_KEY_FIELD = re.compile(rb'idempotency_?key(?:=|"\s*:\s*")([^"&]+)', re.IGNORECASE)
_ANSWER_LOST = re.compile(r"time[d_ ]*out|reset|closed|empty", re.IGNORECASE)
_NEVER_SENT = re.compile(r"connect(?:ion|ing)?[_ ]?(?:time|call|to\b)|handshake", re.IGNORECASE)


class _Write(NamedTuple):
    seen: Seen
    request_key: Hashable
    idempotency_key: Hashable
    literal_key: int = 0


class RepeatedWrites(RunCheck[_Write]):
    kind = "repeated_write"
    title = "Repeated write"
    subject = "repeats"
    severity = Severity.HIGH
    gap_seconds = 30

    def __init__(self, context: ReadContext) -> None:
        super().__init__(context)
        self._unanswered = RecentValues[Hashable, _Write]()

    @override
    def add(self, call: CheckedCall) -> None:
        if not call.is_exchange or call.is_read or call.is_housekeeping or _is_persisted_operation(call):
            return
        if _may_have_been_applied(call):
            self._unanswered[call.request_key] = _Write(call.seen, call.request_key, _idempotency_key(call))
        elif not call.bucket.failed and call.bucket.status in (200, 201, 202, 204, 302, 303):
            self._report_if_resent(call)
            self._add_success(call)

    def _report_if_resent(self, call: CheckedCall) -> None:
        first = self._unanswered.pop(call.request_key, None)
        if first is None or call.started - first.seen.ended > RESEND_SECONDS:
            return
        if not first.idempotency_key or first.idempotency_key != _idempotency_key(call):
            words = (
                f"#{first.seen.id} got no answer and was sent again as #{call.id} with no shared idempotency key, "
                "so it may have been applied twice"
            )
            self.report([first.seen, call.seen], Evidence(words, weight=1))

    def _add_success(self, call: CheckedCall) -> None:
        creates = call.bucket.status == 201
        request_key: Hashable = call.exact_request_key
        if not creates:  # Events and readings often differ in nothing but their clocks.
            request_key = (request_key, call.literal_key)
        # Another write to the same place may have undone the last, so that doing it again is no repeat.
        place = (call.client, call.bucket.host, call.flow.request.path, call.query_key)
        run = self.runs.get(place, call)
        if run:
            is_late = not creates and call.started - run[-1].seen.ended > REPEAT_SECONDS
            if is_late or run[-1].request_key != request_key:
                self.runs.close(place)
        idempotency_key = _idempotency_key(call)
        is_safe_repeat = idempotency_key and any(write.idempotency_key == idempotency_key for write in run[-10:])
        if not is_safe_repeat:
            self.runs.add(place, call, _Write(call.seen, request_key, idempotency_key, call.literal_key))

    @override
    def judge(self, run: list[_Write]) -> None:
        flows = [write.seen for write in run]
        if len(flows) < 2 or (len(flows) >= TIMER_WRITES and is_steady(flows, TIMER_SECONDS)):
            return
        span = format_duration((flows[-1].started - flows[0].started) * 1000)
        words = f"the same request succeeded {len(flows)} times in {span}"
        if run[0].literal_key != run[-1].literal_key:
            words += ", with only a clock, a nonce or a request id changed"
        self.report(flows, Evidence(words, weight=len(flows)))


def _may_have_been_applied(call: CheckedCall) -> bool:
    """Whether the server may have acted on a write whose answer was lost. PUT and DELETE are safe to send again."""
    if call.bucket.method not in ("POST", "PATCH"):
        return False
    if call.bucket.status:
        return call.bucket.status == 504
    if call.flow.error_kind is ErrorKind.CLIENT_LEFT:
        return True
    error = call.flow.error or ""
    return bool(_ANSWER_LOST.search(error)) and not _NEVER_SENT.search(error)


def _idempotency_key(call: CheckedCall) -> Hashable:
    in_body = _KEY_FIELD.search(call.flow.request.body.data, 0, _BODY_BYTES_SEARCHED)
    return next(filter(None, map(call.sent.get, _KEY_HEADERS)), in_body and in_body[1])


def _is_persisted_operation(call: CheckedCall) -> bool:
    """Whether it is a persisted GraphQL operation, which may as well be a query."""
    return b"persistedQuery" in call.flow.request_words and b"query" not in call.flow.request_words
