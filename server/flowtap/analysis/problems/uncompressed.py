"""Text that was sent without compression, to a client that asked for it."""

import re
from typing import override

from flowtap.analysis.problems.call import CheckedCall
from flowtap.analysis.problems.check import Check, Evidence
from flowtap.analysis.problems.result import Severity
from flowtap_store.units import KB, format_size

SMALLEST = 10 * KB

_TEXT_TYPE = re.compile(r"^text/(?!event-stream)|json|xml$|(?:java|ecma)script|yaml")
_ACCEPTED_CODING = re.compile(r"(?:\b(?:gzip|br|zstd|deflate)\b|\*)(?!\s*;\s*q=0(?:\.0*)?\s*(?:,|$))", re.IGNORECASE)


class Uncompressed(Check):
    kind = "uncompressed"
    title = "Uncompressed"
    subject = "compression"
    severity = Severity.LOW

    @override
    def add(self, call: CheckedCall) -> None:
        response = call.flow.response
        if response is None or response.body.size < SMALLEST or not (call.succeeded and call.has_real_answer):
            return
        if call.is_loopback or call.bucket.status == 206 or not _TEXT_TYPE.search(call.bucket.media_type):
            return
        if call.received.get("content-encoding", "identity").lower() not in ("identity", ""):
            return
        body = response.body
        # Some recorders drop the header when they decompress, but still say how few bytes were sent.
        sent = min(body.size, response.headers.declared_length or body.size)
        if response.content.encoding or sent < SMALLEST or sent < len(body.data) / 2:
            return
        if _ACCEPTED_CODING.search(call.sent.get("accept-encoding", "")):
            words = f"{format_size(body.size)} of {{}}"
            self.report(
                [call.seen], Evidence(words, call.bucket.media_type, weight=body.size, hint=f"size:>={SMALLEST}")
            )
