"""Tokens that are sent after their time: by a JWT's `exp`, or by the `expires_in` that came with them."""

import re
from functools import lru_cache
from typing import override

from flowtap.analysis.evidence.shapes import jwt_expiry
from flowtap.analysis.problems.call import CheckedCall
from flowtap.analysis.problems.check import Evidence, Secret
from flowtap.analysis.problems.credentials import credentials_of
from flowtap.analysis.problems.result import Severity
from flowtap.analysis.problems.runs import ChallengeCheck, RecentValues
from flowtap.analysis.read_context import ReadContext
from flowtap_store.model.json_values import is_number

LEEWAY_SECONDS = 5

_TAKES_OLD_TOKENS = re.compile(r"(?:refresh|renew|token|revoke|log_?out|sign_?out)/?$", re.IGNORECASE)
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))

_jwt_expiry = lru_cache(maxsize=256)(jwt_expiry)


class ExpiredCredentials(ChallengeCheck):
    kind = "expired_credential"
    title = "Expired credential"
    subject = "credentials"
    severity = Severity.HIGH
    folds_from = 2

    def __init__(self, context: ReadContext) -> None:
        super().__init__(context)
        self._expiries = RecentValues[str, float]()

    @override
    def add(self, call: CheckedCall) -> None:
        if not call.has_real_answer:  # A recording's tokens have long expired.
            return
        if call.succeeded and call.bucket.method == "POST":
            self._learn_lifetime(call)
        for secret, _, _ in credentials_of(call):
            expiry = _jwt_expiry(secret) or self._expiries.get(secret)
            if expiry and call.started > expiry + LEEWAY_SECONDS and not _TAKES_OLD_TOKENS.search(call.bucket.endpoint):
                late = call.started - expiry
                words = f"{{}} sent {_age(late)} after it expired"
                if call.bucket.status:
                    words += f", and got {call.bucket.status}"
                self.report_unless_renewed(call, Evidence(words, Secret(secret), weight=late))
                return
        if not call.bucket.failed:
            self.note_success(call)

    def _learn_lifetime(self, call: CheckedCall) -> None:
        match call.reply:
            case {"access_token": str(token), "expires_in": seconds} if is_number(seconds) and 0 < seconds < 10**9:
                self._expiries[token] = call.ended + seconds


def _age(seconds: float) -> str:
    for unit, length in _UNITS:
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:.0f}s"
