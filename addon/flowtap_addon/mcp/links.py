"""Linking a server's own HTTP requests to the MCP calls during which it made them.

A link depends only on time, unless calls overlap. Calls and requests reach us on different threads and in no fixed
order, so a recent request is linked again whenever a call begins or ends.
"""

import math
import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import NamedTuple
from urllib.parse import unquote_plus

from flowtap_addon.mcp.pairing import LISTEN, Method
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import as_text, leaves
from flowtap_store.model.snapshots import head_only
from flowtap_store.model.text import to_text
from flowtap_store.units import KB

_OVERLAP_NOTE = "It overlapped with other calls, so which HTTP requests are its own is uncertain."
_RECENT_SECONDS = 10
_MAX_ARGUMENTS = 50
_MIN_ARGUMENT_LENGTH = 3
_MAX_ARGUMENT_LENGTH = 200
_SEARCHED_BYTES = 64 * KB


@dataclass
class _Call:
    key: str
    is_tool: bool
    started: float
    arguments: frozenset[str]
    """The values of its arguments. The requests that it causes are likely to repeat them."""
    ended: float = math.inf
    overlapped: bool = False


@dataclass
class _Request:
    snapshot: Flow
    """The latest, without its link. It has no body bytes, since the store has those already."""
    body_start: bytes


class _Link(NamedTuple):
    parent_key: str | None
    notes: tuple[str, ...] = ()


class CallLinker:
    """Links requests to calls. Every flow that is given to `add_call` or `add_request` goes on to `submit`."""

    def __init__(self, submit: Callable[[Flow], None]) -> None:
        self._submit = submit
        self._lock = threading.Lock()
        self._open_calls: dict[str, _Call] = {}
        self._ended_calls: deque[_Call] = deque()
        self._recent_requests: OrderedDict[str, _Request] = OrderedDict()
        self._links: dict[str, _Link] = {}  # Of the recent requests, and of any that is still in flight.

    def add_call(self, flow: Flow) -> None:
        """Take a flow of the MCP session."""
        if flow.method != Method.CALL or flow.rpc in (LISTEN, "ping"):
            self._submit(flow)
            return
        changed_at = flow.started + (flow.duration_ms or 0) / 1000
        with self._lock:
            if flow.pending:
                self._begin_call(_Call(flow.key, bool(flow.tool), flow.started, _argument_values(flow)))
            elif flow.key in self._open_calls:
                call = self._open_calls.pop(flow.key)
                call.ended = changed_at
                self._ended_calls.append(call)
                if call.overlapped:
                    flow = replace(flow, notes=(*flow.notes, _OVERLAP_NOTE))
            self._submit(flow)
            self._link_again(since=changed_at)
            self._forget(before=changed_at - _RECENT_SECONDS)

    def add_request(self, flow: Flow) -> tuple[Flow, ...]:
        """Take a snapshot from the tap, as its `interpret`.

        The tap gets nothing back to save, since it might save that after we have corrected the link.
        """
        with self._lock:
            if flow.key in self._recent_requests or flow.key not in self._links:
                self._links[flow.key] = self._find_link(self._remember(flow))
            self._submit_linked(flow)
            if not flow.pending and flow.key not in self._recent_requests:
                del self._links[flow.key]
            self._forget(before=flow.started - _RECENT_SECONDS)
        return ()

    def _remember(self, flow: Flow) -> _Request:
        request = self._recent_requests.setdefault(flow.key, _Request(flow, b""))
        request.snapshot = head_only(flow)
        body = flow.request.body
        if body.offset < _SEARCHED_BYTES:
            request.body_start = request.body_start[: body.offset] + body.data[: _SEARCHED_BYTES - body.offset]
        return request

    def _begin_call(self, call: _Call) -> None:
        for other in self._open_calls.values():
            if call.is_tool and other.is_tool:
                call.overlapped = True
                other.overlapped = True
        self._open_calls[call.key] = call

    def _link_again(self, since: float) -> None:
        for key, request in self._recent_requests.items():
            if request.snapshot.started < since:
                continue
            link = self._find_link(request)
            if link != self._links[key]:
                self._links[key] = link
                self._submit_linked(request.snapshot)

    def _forget(self, before: float) -> None:
        while self._recent_requests:
            oldest = next(iter(self._recent_requests.values())).snapshot
            if oldest.started >= before:
                break
            del self._recent_requests[oldest.key]
            if not oldest.pending:
                del self._links[oldest.key]
        while self._ended_calls and self._ended_calls[0].ended < before:
            self._ended_calls.popleft()

    def _submit_linked(self, request: Flow) -> None:
        link = self._links[request.key]
        self._submit(replace(request, parent_key=link.parent_key, notes=link.notes + request.notes))

    def _find_link(self, request: _Request) -> _Link:
        calls = self._calls_open_at(request.snapshot.started)
        if not calls:
            return _Link(None)
        if len(calls) == 1:
            return _Link(calls[0].key)

        sent = unquote_plus(request.snapshot.url) + to_text(request.body_start)
        scores = {call.key: _repeated_length(call, sent) for call in calls}
        best_score = max(scores.values())
        best_calls = [call for call in calls if scores[call.key] == best_score]
        latest = max(best_calls, key=lambda call: call.started)
        choice = "the latest"
        if len(best_calls) == 1:
            choice = "the one whose arguments it repeats"
        note = f"Uncertain link: {len(calls)} calls overlapped when this request began. It is linked to {choice}."
        return _Link(latest.key, (note,))

    def _calls_open_at(self, time: float) -> list[_Call]:
        """List the tool calls that were open then or, if there were none, the other calls."""
        ended_later = takewhile(lambda call: call.ended >= time, reversed(self._ended_calls))
        calls = [call for call in (*self._open_calls.values(), *ended_later) if call.started <= time]
        tool_calls = [call for call in calls if call.is_tool]
        return tool_calls or calls


def _repeated_length(call: _Call, text: str) -> int:
    """Count the characters of the call's arguments that occur in the text."""
    return sum(len(value) for value in call.arguments if value in text)


def _argument_values(call: Flow) -> frozenset[str]:
    arguments = call.request.content.value
    for name in ("params", "arguments"):
        if not isinstance(arguments, dict):
            return frozenset()
        arguments = arguments.get(name)
    texts = [as_text(value) for _, value in islice(leaves(arguments), _MAX_ARGUMENTS) if value]
    return frozenset(text[:_MAX_ARGUMENT_LENGTH] for text in texts if len(text) >= _MIN_ARGUMENT_LENGTH)
