"""Failures, grouped by their cause, and hosts at which everything fails."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any, override

from flowtap.analysis.problems.call import CheckedCall
from flowtap.analysis.problems.check import Check, Evidence
from flowtap.analysis.problems.cors import is_cors_request
from flowtap.analysis.problems.mcp_calls import was_given_up
from flowtap.analysis.problems.result import Severity
from flowtap.analysis.problems.runs import ChallengeCheck
from flowtap.analysis.read_context import ReadContext
from flowtap_store.filter import attributes
from flowtap_store.filter.parser import quote
from flowtap_store.model.error_kind import ErrorKind
from flowtap_store.protocols.failures import shorten

TIMEOUT_SECONDS = 5
"""A client that leaves sooner has changed its mind. One that leaves later, with no answer, has given up."""
MOST_CAUSES = 4
"""For each endpoint. Further causes share one line."""
FAILING_HOST_FLOWS = 3

_LONGEST_MESSAGE = 200
_BROWSER_ABORT = re.compile(r"ERR_ABORTED|ERR_BLOCKED_BY_CLIENT|ERR_CACHE_MISS|NS_BINDING_ABORTED")
_UNASKED_PATH = re.compile(r"/(?:favicon\.ico|apple-touch-icon[\w-]*\.png|\.well-known/(?:appspecific|oauth|openid).*)")
_PARTICULARS = re.compile(r"""(?<!status )(?<!error )(?<![\w-])[\w-]*[0-9][\w.-]*|'[^']*'|"[^"]*\"""")
_PLAIN_WORDS = re.compile(r"[A-Za-z_ ]{4,40}\b")
_EXPLAINING_HEADERS = {401: "WWW-Authenticate", 405: "Allow", 429: "Retry-After", 503: "Retry-After"}
_MESSAGE_FIELDS = ("message", "msg", "errmsg", "error_description", "error", "errors", "detail", "title", "code")


def is_failure(call: CheckedCall) -> bool:
    """Whether a flow failed in a way that someone should look at."""
    flow = call.flow
    status = call.bucket.status
    if not call.bucket.failed or not call.has_real_answer:
        return False
    if status == 404 and _UNASKED_PATH.fullmatch(flow.request.path):
        return False
    if call.is_mcp and (flow.rpc == "server/discover" or (status == 405 and not flow.rpc)):
        return False  # This is how a client learns what a server can do.
    if was_given_up(call) or (call.is_preflight and status and is_cors_request(call)):
        return False  # Other checks report these.
    if status >= 400 or not flow.error:
        return True
    if flow.error_kind is ErrorKind.CLIENT_LEFT or _BROWSER_ABORT.search(flow.error):
        return not status and call.ended - call.started >= TIMEOUT_SECONDS
    return flow.error_kind is not ErrorKind.INTERRUPTED


def message_in(reply: Any) -> str:
    """Return what an error's body says, or nothing."""
    if isinstance(reply, list) and reply:
        return message_in(reply[0])
    if isinstance(reply, dict):
        return next(filter(None, (message_in(reply.get(name)) for name in _MESSAGE_FIELDS)), "")
    if isinstance(reply, str):
        return shorten(reply)
    return ""


def _message_of(call: CheckedCall) -> str:
    response = call.flow.response
    message = call.flow.failure or message_in(call.reply)
    if not message and response and response.media_type == "text/plain" and response.body.size <= _LONGEST_MESSAGE:
        return shorten(response.content.text.strip())
    return message


def _explanation_of_status(call: CheckedCall) -> str:
    """Return the header that explains a refusal, if there is one."""
    response = call.flow.response
    name = _EXPLAINING_HEADERS.get(call.bucket.status)
    if response and name and response.headers.get(name):
        return f"{name}: {response.headers.get(name)}"
    return ""


def _without_particulars(message: str) -> str:
    """Return a message without the ids and the quoted values that differ between failures of one cause."""
    return _PARTICULARS.sub("", message[:_LONGEST_MESSAGE])


class Failures(ChallengeCheck):
    kind = "failure"
    title = "Failure"
    subject = "failures"
    severity = Severity.HIGH
    folds_from = 5
    explained_by = ("failing_host", "expired_credential")

    def __init__(self, context: ReadContext) -> None:
        super().__init__(context)
        self._causes: dict[Hashable, set[Hashable]] = defaultdict(set)

    @override
    def add(self, call: CheckedCall) -> None:
        if not call.bucket.failed:
            self.note_success(call)
        elif is_failure(call):
            self.report_unless_renewed(call, *self._explain(call))

    def _explain(self, call: CheckedCall) -> tuple[Evidence, Hashable]:
        status = call.bucket.status
        message = _message_of(call)
        words = "{}"
        if status >= 400:
            message = message or _explanation_of_status(call)
            words = f"{status} {{}}" if message else str(status)
        cause: Hashable = (status, _without_particulars(message))
        known = self._causes[call.bucket.host, call.bucket.method, call.bucket.endpoint]
        if cause not in known and len(known) >= MOST_CAUSES:
            return Evidence(f"other causes, such as {words}", message), None
        known.add(cause)
        telling = max(_PLAIN_WORDS.findall(message[:_LONGEST_MESSAGE]), key=len, default="").strip()
        is_clients_fault = 400 <= status < 500 or call.flow.error_kind is ErrorKind.CANCELLED
        return Evidence(words, message, weight=not is_clients_fault, hint=telling and quote(telling)), cause


class FailingHosts(Check):
    kind = "failing_host"
    title = "Host never succeeds"
    subject = "failures"
    severity = Severity.HIGH
    folds_from = 2
    explained_by = ("expired_credential",)

    def __init__(self, context: ReadContext) -> None:
        super().__init__(context)
        self._working: set[tuple[int, str]] = set()
        self._outcomes: dict[tuple[int, str], Counter[str]] = defaultdict(Counter)

    @override
    def add(self, call: CheckedCall) -> None:
        host = (call.flow.capture, call.bucket.host)
        if host in self._working or call.bucket.pending or not call.has_real_answer:
            return
        if not call.bucket.failed or 0 < call.bucket.status < 400 or call.is_mcp:
            self._working.add(host)
        elif is_failure(call):
            message = _message_of(call)
            outcome = str(call.bucket.status or "no answer")
            self._outcomes[host][outcome] += 1
            self.report([call.seen], Evidence("{}", message), cause=call.flow.capture)

    @override
    def finish(self) -> None:
        failing = {host for host in self._outcomes if self._never_succeeds(*host)}
        for key, finding in list(self.findings.items()):
            host = (finding.example.bucket.capture_id, finding.example.bucket.host)
            if host not in failing:
                del self.findings[key]
                continue
            outcomes = self._outcomes[host]
            words = ", ".join(f"{outcome}×{count}" for outcome, count in outcomes.most_common(4))
            if len(outcomes) == 1:
                words = f"always {next(iter(outcomes))}"
            [message] = finding.evidence.quotes
            finding.evidence = Evidence(words + (" ({})" if message else ""), message)

    def _never_succeeds(self, capture: int, host: str) -> bool:
        """Ask the store too, since the caller's filter may hide the successes."""
        if (capture, host) in self._working or self._outcomes[capture, host].total() < FAILING_HOST_FLOWS:
            return False
        others = attributes.FAILED.is_true() | attributes.PENDING.is_true() | attributes.MOCKED.is_true()
        successes = attributes.CAPTURE_ID.one_of(capture) & attributes.HOST.one_of(host) & ~others
        return not self.context.query(successes).count()
