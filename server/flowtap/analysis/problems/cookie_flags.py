"""Session cookies that scripts can read, or that a browser would also send over plain HTTP."""

import re
from typing import override

from flowtap.analysis.problems.call import CheckedCall, http_date
from flowtap.analysis.problems.check import Check, Evidence
from flowtap.analysis.problems.credentials import session_in_cookie
from flowtap.analysis.problems.result import Severity

_BETWEEN_COOKIES = re.compile(r"\n|,\s*(?=[\w.-]+=)")  # Recorders fold several into one header.


class CookieFlags(Check):
    kind = "cookie_flags"
    title = "Weak session cookie"
    subject = "cookies"
    severity = Severity.LOW
    folds_from = 2

    @override
    def add(self, call: CheckedCall) -> None:
        if "set-cookie" not in call.received or not call.has_real_answer:
            return
        wanted = ["HttpOnly"]
        if call.flow.request.scheme in ("https", "wss") and not call.is_loopback:
            wanted.insert(0, "Secure")
        faults = []
        for cookie in _BETWEEN_COOKIES.split(call.received["set-cookie"]):
            (name, _, value), *rest = (part.strip().partition("=") for part in cookie.split(";"))
            attributes = {key.strip().lower(): text.strip() for key, _, text in rest}
            missing = [flag for flag in wanted if flag.lower() not in attributes]
            if missing and session_in_cookie(name, value.strip('"')) and not _is_deletion(attributes, call):
                faults.append(f"{name} lacks {' and '.join(missing)}")
        if faults:
            self.report(
                [call.seen], Evidence("{}", "; ".join(faults), weight=len(faults), hint="response.header:set-cookie")
            )


def _is_deletion(attributes: dict[str, str], call: CheckedCall) -> bool:
    if "max-age" in attributes:
        return attributes["max-age"] == "0" or attributes["max-age"].startswith("-")
    expires = http_date(attributes.get("expires", ""))
    return expires is not None and expires < call.started
