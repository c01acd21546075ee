"""The chain that decided a section's total: from the flow that ended last, back through what each one waited for."""

from bisect import bisect_right
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from flowtap.analysis.evidence.calls import load_flows
from flowtap.analysis.read_context import ReadContext
from flowtap.analysis.redirects import RedirectTracker
from flowtap.analysis.timeline.copied_values import CopiedValues
from flowtap.analysis.timeline.sections import Spans
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path
from flowtap_store.protocols.resource_class import ResourceClass, resource_class

MOST_READ = 2000
"""The flows of a section that are read for their causes. Later ones are linked by order."""
_CLOCK_ERROR = 2000  # Microseconds. Recordings round starts to whole milliseconds.


class Cause(StrEnum):
    """How it is known that a flow followed another."""

    REDIRECT = "redirect"
    INITIATOR = "initiator"
    REFERER = "Referer"
    COPIED_VALUE = "copied value"
    MCP_CALL = "MCP call"
    ORDER = "order"


class Link(NamedTuple):
    source: int
    """The index of the flow that was followed."""
    cause: Cause
    path: Path = ()
    """Where that flow had the value that was copied."""


class _FlowToRead(NamedTuple):
    position: int
    """Its index in the section."""
    id: int
    weight: int


class Chain:
    """Finds the links within one section. Flows are known by their index in it."""

    def __init__(self, context: ReadContext, spans: Spans) -> None:
        self._spans = spans
        self._known: dict[int, list[Link]] = {}
        self.read = 0
        """How many flows, from the first on, were read for their causes."""
        self._read_causes(context)
        # Nothing waits for a flow that took no time, as when it came from a cache.
        self._by_end = sorted(filter(spans.duration, range(len(spans.ids))), key=spans.ends.__getitem__)

    def __iter__(self) -> Iterator[tuple[int, Link | None]]:
        """Yield each flow of the chain, from its end. The link is None for the flow that it starts with."""
        if not self._spans.ids:
            return
        index = self._spans.ends.index(max(self._spans.ends))
        while True:
            link = self._link_to(index)
            yield index, link
            if link is None:
                return
            index = link.source

    def _link_to(self, index: int) -> Link | None:
        spans = self._spans
        before = self._last_to_end_before(index)
        if index not in self._known:
            if before is None:
                return None
            return Link(before, Cause.ORDER)
        link = max(self._known[index], key=lambda link: spans.ends[link.source])
        # Calls that have one cause may still be made one at a time. Then each waits for the one before it.
        if before is not None and any(link.source == other.source for other in self._known.get(before, ())):
            waited = spans.starts[index] - spans.ends[link.source]
            if spans.starts[index] - spans.ends[before] < waited / 2 and link.cause != Cause.REDIRECT:
                return Link(before, Cause.ORDER)
        return link

    def _last_to_end_before(self, index: int) -> int | None:
        spans = self._spans
        start = spans.starts[index]
        position = bisect_right(self._by_end, start + _CLOCK_ERROR, key=spans.ends.__getitem__)
        if spans.ends[index] <= start + _CLOCK_ERROR:  # Very many quick flows may end at this moment.
            position = bisect_right(self._by_end, (spans.ends[index], index), key=lambda i: (spans.ends[i], i))
        for candidate in range(position - 1, -1, -1):
            earlier = self._by_end[candidate]
            if earlier < index and (spans.ends[earlier] <= start or spans.starts[earlier] < start - _CLOCK_ERROR):
                return earlier
        return None

    def _read_causes(self, context: ReadContext) -> None:
        causes = _Causes(self._spans)
        first_flows = map(_FlowToRead, range(MOST_READ), self._spans.ids, self._spans.weights)
        for (index, _, _), flow in load_flows(context, first_flows):
            self.read = index + 1
            links = causes.add(flow, index)
            if links:
                self._known[index] = links


class _Causes:
    """Is given flows in the order of their starts, and tells which earlier ones each is known to follow."""

    def __init__(self, spans: Spans) -> None:
        self._spans = spans
        self._redirects = RedirectTracker()
        self._values = CopiedValues()
        self._by_id: dict[int, int] = {}
        self._by_url: dict[str, int] = {}
        self._documents: set[int] = set()

    def add(self, flow: Flow, index: int) -> list[Link]:
        redirect = self._redirects.add(flow)
        links = self._initiator_links(flow, index)
        for source, path, _ in self._values.sources_of(flow):
            if self._has_ended(source, index):
                links.append(Link(source, Cause.COPIED_VALUE, path))
        if redirect:
            links = [Link(self._by_id[redirect.id], Cause.REDIRECT)]
        self._values.add_response(flow, index)
        self._by_id[flow.id] = index
        self._by_url[flow.url] = index
        if resource_class(flow) == ResourceClass.DOCUMENT:
            self._documents.add(index)
        return links

    def _initiator_links(self, flow: Flow, index: int) -> list[Link]:
        initiator = self._by_url.get((flow.initiator or "").partition("#")[0])
        if initiator is not None:
            return [Link(initiator, Cause.INITIATOR)]
        referer = self._by_url.get(flow.request.headers.get("referer", ""))
        # What a script asks for names the document too. So that says something only while the document arrives.
        if referer is None or (referer in self._documents and self._has_ended(referer, index)):
            return []
        return [Link(referer, Cause.REFERER)]

    def _has_ended(self, earlier: int, index: int) -> bool:
        return self._spans.ends[earlier] <= self._spans.starts[index] + _CLOCK_ERROR
