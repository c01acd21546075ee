"""Preflights and answers that a browser rejects, by the rules of the Fetch standard."""

from typing import override

from flowtap.analysis.problems.call import CheckedCall, Seen
from flowtap.analysis.problems.check import Evidence
from flowtap.analysis.problems.result import Severity
from flowtap.analysis.problems.runs import RunCheck
from flowtap_store.model.sides import Request

_SAFE_METHODS = ("GET", "HEAD", "POST")


def is_cors_request(call: CheckedCall) -> bool:
    """Whether it was sent for a page of another origin, so that a browser would check the answer."""
    origin = call.sent.get("origin")
    if origin is None or "-extension://" in origin or call.bucket.websocket:
        return False
    uses_cors = call.is_preflight or "access-control-allow-origin" in call.received
    if "user-agent" in call.sent and not call.is_from_browser and not uses_cors:
        return False  # Apps send an Origin too, to servers that no page calls.
    if Request(method="GET", url=origin).origin == call.flow.request.origin:
        return False
    if call.sent.get("sec-fetch-site") == "same-origin":
        return False
    if call.is_preflight:
        return True
    if "sec-fetch-mode" in call.sent:
        return call.sent["sec-fetch-mode"] == "cors"
    # Over plain HTTP the mode is not sent. Forms and beacons have an Origin too, but nothing checks their answers.
    is_navigation = call.sent.get("accept", "").startswith("text/html")
    may_be_beacon = call.bucket.method == "POST" and "json" not in call.flow.request.media_type
    return not is_navigation and not (may_be_beacon and "json" not in call.bucket.media_type)


class Cors(RunCheck[tuple[Seen, Evidence]]):
    kind = "cors"
    title = "CORS rejection"
    subject = "CORS"
    severity = Severity.HIGH
    folds_from = 4
    gap_seconds = 10

    @override
    def add(self, call: CheckedCall) -> None:
        if not is_cors_request(call):
            return
        key = (call.client, call.flow.url)
        if not call.is_preflight:
            self.runs.drop(key)
        if not call.has_real_answer or call.bucket.status in (0, 304):  # The cache has the other headers of a 304.
            return
        fault = _preflight_fault(call) if call.is_preflight else _origin_fault(call)
        if fault:
            self.report([call.seen], fault, cause=call.is_preflight)
        elif call.is_preflight:
            doubt = _preflight_doubt(call)
            if doubt:
                self.runs.add(key, call, (call.seen, doubt))

    @override
    def judge(self, run: list[tuple[Seen, Evidence]]) -> None:
        """Report the doubtful preflights after which the browser did not send its request."""
        for seen, doubt in run:
            self.report([seen], doubt, cause=True)


def _origin_fault(call: CheckedCall) -> Evidence | None:
    origin = call.sent["origin"]
    allowed = call.received.get("access-control-allow-origin")
    if allowed is None:
        return Evidence("no Access-Control-Allow-Origin for {}", origin)
    if allowed.strip() not in (origin, "*"):
        return Evidence("Access-Control-Allow-Origin is {}, but the page is {}", allowed, origin)
    # Chrome sends the second header exactly when a page asks to include its cookies, even if it has none.
    if "cookie" not in call.sent and "sec-fetch-storage-access" not in call.sent:
        return None
    if allowed.strip() == "*":
        return Evidence("Access-Control-Allow-Origin is *, but the request includes credentials")
    if call.received.get("access-control-allow-credentials") != "true":
        return Evidence("the request includes credentials, but Access-Control-Allow-Credentials is not true")
    return None


def _preflight_fault(call: CheckedCall) -> Evidence | None:
    if not 200 <= call.bucket.status < 300:
        return Evidence(f"the preflight from {{}} got {call.bucket.status}", call.sent["origin"])
    fault = _origin_fault(call)
    if fault:
        return fault
    method = call.sent["access-control-request-method"]
    methods = _items(call.received.get("access-control-allow-methods", ""))
    if method not in (*_SAFE_METHODS, *methods) and "*" not in methods:
        return Evidence("Access-Control-Allow-Methods lacks {}", method)
    missing = _unnamed_headers(call)
    if missing and "*" not in _items(call.received.get("access-control-allow-headers", "")):
        return Evidence("Access-Control-Allow-Headers lacks {}", ", ".join(missing))
    return None


def _preflight_doubt(call: CheckedCall) -> Evidence | None:
    """Return a fault that depends on the browser, or on whether the page asked to send its cookies."""
    if "authorization" in _unnamed_headers(call):
        return Evidence("the * of Access-Control-Allow-Headers does not cover authorization, and no request followed")
    if call.received.get("access-control-allow-credentials") == "true":
        for name in ("Origin", "Methods", "Headers"):
            if call.received.get(f"access-control-allow-{name.lower()}") == "*":
                return Evidence(f"Access-Control-Allow-{name} is * with credentials, and no request followed")
    return None


def _unnamed_headers(call: CheckedCall) -> list[str]:
    allowed = set(_items(call.received.get("access-control-allow-headers", "").lower()))
    return [name for name in _items(call.sent.get("access-control-request-headers", "").lower()) if name not in allowed]


def _items(header: str) -> list[str]:
    return [item.strip() for item in header.split(",") if item.strip()]
