"""Scripts, styles, fonts and images that a client has to download again each time."""

import re
from typing import override

from flowtap.analysis.problems.call import ASSETS, CheckedCall, http_date
from flowtap.analysis.problems.check import Check, Evidence
from flowtap.analysis.problems.result import Severity
from flowtap_store.protocols.resource_class import ResourceClass
from flowtap_store.units import KB, format_size

SMALLEST = KB
"""A smaller image is a counter's pixel, and a smaller file that merely lacks headers is not worth a line."""

_STATIC_FILE = re.compile(r"\.(?:m?js|css|wasm|woff2?|ttf|otf|eot|png|jpe?g|gif|webp|avif|svg|ico)$", re.IGNORECASE)
_MAX_AGE = re.compile(r'\bmax-age="?([0-9]+)')


class Uncacheable(Check):
    kind = "uncacheable"
    title = "Uncacheable"
    subject = "caching"
    severity = Severity.LOW
    folds_from = 4

    @override
    def add(self, call: CheckedCall) -> None:
        bucket = call.bucket
        if bucket.resource_class not in ASSETS or (bucket.method, bucket.status) != ("GET", 200):
            return
        if not (call.has_real_answer and call.received and _STATIC_FILE.search(call.flow.request.path)):
            return
        size = call.flow.sent_bytes("server")
        control = call.received.get("cache-control", "").lower()
        if size < SMALLEST and (bucket.resource_class == ResourceClass.IMAGE or "no-store" not in control):
            return
        if "no-store" in control:
            if "private" not in control or bucket.resource_class != ResourceClass.IMAGE:  # Or it is someone's own.
                self.report([call.seen], Evidence(f"{format_size(size)} with Cache-Control: no-store", weight=size))
        elif not _is_fresh(call, control) and "etag" not in call.received and "last-modified" not in call.received:
            words = f"{format_size(size)} with no lifetime, ETag or Last-Modified"
            self.report([call.seen], Evidence(words, weight=size))


def _is_fresh(call: CheckedCall, control: str) -> bool:
    """Whether a cache may use the answer for a while without asking."""
    if "no-cache" in control:
        return False
    max_age = _MAX_AGE.search(control)
    if max_age:
        return bool(max_age[1].strip("0"))
    expires = http_date(call.received.get("expires", ""))
    return expires is not None and expires > (http_date(call.received.get("date", "")) or call.started)
