"""What FLOWTAP_IGNORE_HOSTS has kept out of an answer."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from flowtap.analysis.read_context import ReadContext
from flowtap_store.db.captures import OTHER_HOSTS, Capture
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import Attribute, Filter
from flowtap_store.model.flow import Flow
from flowtap_store.model.sides import Request
from flowtap_store.units import counted, first_few

_HOSTS_NAMED = 3


def ignored_caveats(context: ReadContext, filters: Sequence[Filter]) -> list[str]:
    """Name the ignored hosts whose requests might have matched one of the filters."""
    hosts = Counter[str]()
    for capture in context.store.captures.all():
        for host, count in capture.details.get("ignored_flows", {}).items():
            if any(_may_match(filter, capture, host) for filter in filters):
                hosts[host] += count
    if not hosts:
        return []
    commonest_first = [host for host, _ in hosts.most_common()]
    named = first_few(commonest_first, _HOSTS_NAMED, context.mask().text, noun="host")
    return [f"Not recorded, so missing here: {counted(hosts.total(), 'flow')} to {named} (FLOWTAP_IGNORE_HOSTS)."]


def _may_match(filter: Filter, capture: Capture, host: str) -> bool:
    """Try the filter on the little that is known: the capture, the host, and that it was before the capture's end."""
    known: list[Attribute[Any]] = [attributes.CAPTURE_ID, attributes.SOURCE]
    if host != OTHER_HOSTS:
        known.append(attributes.HOST)
    if all(term.key != "until" and not (term.key == "since" and term.is_negated) for term in filter.terms()):
        known.append(attributes.STARTED)
    request = Request(method="GET", url=f"https://{host}/")
    ended = capture.ended or time.time()
    latest = Flow(key="", source=capture.source, started=ended, request=request, capture=capture.id)
    return filter.relaxed_to(known).matches(latest)
