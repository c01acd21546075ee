"""Linking a server's own HTTP requests to the MCP calls during which it made them.

A link rests on time alone, unless calls overlap. Calls and requests reach us on different threads and in no fixed
order, so a recent request is linked again whenever a call begins or ends.
"""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from math import inf
from urllib.parse import unquote_plus

from flowtap_addon.mcp.pairing import LISTEN, Method
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import as_text, leaves
from flowtap_store.model.snapshots import head_only
from flowtap_store.model.text import to_text

_OVERLAP_NOTE = "It overlapped with other calls, so which HTTP requests are its own is uncertain."
_SECONDS_REMEMBERED = 10
_MOST_CLUES = 50
_SEARCHED_BYTES = 2**16


@dataclass
class _Span:
    key: str
    is_tool: bool
    started: float
    clues: frozenset[str]
    """The values of its arguments, which the requests that it causes are likely to repeat."""
    ended: float = inf
    overlapped: bool = False


@dataclass
class _Request:
    snapshot: Flow
    """The latest, without its link. It has no data, since the store has that already."""
    body_start: bytes


class Links:
    """Everything given to `call` and `request` goes on to `submit`."""

    def __init__(self, submit: Callable[[Flow], None]) -> None:
        self._submit = submit
        self._lock = threading.Lock()
        self._open: dict[str, _Span] = {}
        self._ended: deque[_Span] = deque()
        self._unsettled: OrderedDict[str, _Request] = OrderedDict()  # The recent requests.
        self._links: dict[str, tuple[str | None, tuple[str, ...]]] = {}  # Of those, and of any still in flight.

    def call(self, flow: Flow) -> None:
        if flow.method != Method.CALL or flow.rpc in (LISTEN, "ping"):
            self._submit(flow)
            return
        clues = _clues(flow) if flow.pending else frozenset()
        with self._lock:
            moment = flow.started + (flow.duration_ms or 0) / 1000
            if flow.pending:
                self._begin(_Span(flow.key, bool(flow.tool), flow.started, clues))
            elif span := self._open.pop(flow.key, None):
                span.ended = moment
                self._ended.append(span)
                if span.overlapped:
                    flow = replace(flow, notes=(*flow.notes, _OVERLAP_NOTE))
            self._submit(flow)
            self._settle(moment)

    def request(self, flow: Flow) -> tuple[Flow, ...]:
        """The tap's interpreter. It leaves the tap nothing to save, since a correction might overtake that."""
        with self._lock:
            if flow.key in self._unsettled or flow.key not in self._links:
                self._links[flow.key] = self._link(self._remember(flow))
            self._submit_linked(flow)
            if not flow.pending and flow.key not in self._unsettled:
                del self._links[flow.key]
            self._forget(flow.started - _SECONDS_REMEMBERED)
        return ()

    def _remember(self, flow: Flow) -> _Request:
        request = self._unsettled.setdefault(flow.key, _Request(flow, b""))
        request.snapshot = head_only(flow)
        body = flow.request.body
        if body.offset < _SEARCHED_BYTES:
            request.body_start = request.body_start[: body.offset] + body.data[: _SEARCHED_BYTES - body.offset]
        return request

    def _begin(self, span: _Span) -> None:
        if span.is_tool:
            for other in self._open.values():
                if other.is_tool:
                    other.overlapped = span.overlapped = True
        self._open[span.key] = span

    def _settle(self, moment: float) -> None:
        for key, request in self._unsettled.items():
            if request.snapshot.started >= moment and (link := self._link(request)) != self._links[key]:
                self._links[key] = link
                self._submit_linked(request.snapshot)
        self._forget(moment - _SECONDS_REMEMBERED)

    def _forget(self, before: float) -> None:
        while self._unsettled and (oldest := next(iter(self._unsettled.values())).snapshot).started < before:
            del self._unsettled[oldest.key]
            if not oldest.pending:
                del self._links[oldest.key]
        while self._ended and self._ended[0].ended < before:
            self._ended.popleft()

    def _submit_linked(self, request: Flow) -> None:
        parent_key, notes = self._links[request.key]
        self._submit(replace(request, parent_key=parent_key, notes=notes + request.notes))

    def _link(self, request: _Request) -> tuple[str | None, tuple[str, ...]]:
        started = request.snapshot.started
        ended_since = takewhile(lambda span: span.ended >= started, reversed(self._ended))
        during = [span for span in (*self._open.values(), *ended_since) if span.started <= started]
        during = [span for span in during if span.is_tool] or during
        if len(during) < 2:
            return during[0].key if during else None, ()
        sent = unquote_plus(request.snapshot.url) + to_text(request.body_start)
        scores = [(sum(len(clue) for clue in span.clues if clue in sent), span.started) for span in during]
        best = max(scores)
        is_clear = [score for score, _ in scores].count(best[0]) == 1
        choice = "the one whose arguments it repeats" if is_clear else "the latest"
        note = f"Uncertain link: {len(during)} calls overlapped when this request began. It is linked to {choice}."
        return during[scores.index(best)].key, (note,)


def _clues(call: Flow) -> frozenset[str]:
    frame = call.request.content.value
    params = frame.get("params") if isinstance(frame, dict) else None
    arguments = params.get("arguments") if isinstance(params, dict) else None
    values = (as_text(value) for _, value in islice(leaves(arguments), _MOST_CLUES) if value)
    return frozenset(value[:200] for value in values if len(value) > 2)
