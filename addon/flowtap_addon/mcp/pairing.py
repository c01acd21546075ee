"""One MCP session's frames, turned into flows. No I/O happens here.

- Every frame ends up in exactly one flow: a reply in its request's, and anything else in its own.
- A reply belongs to the oldest open request that the other side sent with the same id. `1` is not `"1"`.
- A call that was given up is an error at once, but a late reply still joins it.
"""

import uuid
from collections import OrderedDict
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any
from urllib.parse import quote

from flowtap_addon.mcp.feed import Sender
from flowtap_addon.mcp.jsonrpc import Frame, shortened
from flowtap_store.model.error_kind import ErrorKind
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.sides import Request, Response

CANCELLED = "notifications/cancelled"
LISTEN = "subscriptions/listen"
"""It stays open for as long as the client is interested, so to end without a reply is no failure."""

MAX_OPEN = 10_000
MAX_FAILED = 100
_META = "io.modelcontextprotocol/"


class Method(StrEnum):
    """What a flow has in place of an HTTP method."""

    CALL = "CALL"
    """A request from the client."""
    NOTIFY = "NOTIFY"
    """A notification from the client."""
    ASK = "ASK"
    """A request from the server."""
    PUSH = "PUSH"
    """A notification from the server."""
    REPLY = "REPLY"
    """A reply to no known request."""
    RAW = "RAW"
    """Not JSON-RPC."""


type _Address = tuple[Sender, str]
"""Who sent a request, and its id."""


@dataclass(frozen=True)
class _Call:
    address: _Address
    flow: Flow


class Conversation:
    """Each method returns the flows that are new or have changed."""

    def __init__(self, server: str) -> None:
        self.peers: dict[str, str] = {}
        """The `client`, `server` and `protocol`, as far as the frames have named them."""
        self._origin = f"mcp://{server}"
        self._open: OrderedDict[str, _Call] = OrderedDict()
        self._failed: OrderedDict[str, _Call] = OrderedDict()
        self._waiting: dict[_Address, list[str]] = {}  # The keys of open calls, oldest first.

    def hear(self, sender: Sender, frame: Frame, time: float, key: str | None = None) -> list[Flow]:
        """`key` names the flow that a request starts or, where the transport knows it, that a reply belongs to."""
        self._learn_peers(frame)
        if frame.is_reply:
            return [self._answer(sender, frame, time, key)]
        if not frame.method:
            return [self._stray(Method.RAW, sender, frame, time, f"Not JSON-RPC: the {sender} sent this raw.")]
        flow = self._start(sender, frame, time, key)
        if flow.pending:
            return [flow, *self._await_reply(_Call(_address(sender, frame.get("id")), flow), time)]
        return [flow, *self.cancel(sender, frame, time)] if frame.method == CANCELLED else [flow]

    def cancel(self, sender: Sender, frame: Frame, time: float) -> list[Flow]:
        """End the call that a cancellation names, unless that could be any of several."""
        address = _address(sender, frame.get("params", "requestId"))
        reason = frame.text("params", "reason")
        error = shortened(f"Cancelled by the {sender}" + (f": {reason}" if reason else ""))
        if keys := self._waiting.get(address):
            return self.give_up(keys[0], error, time, ErrorKind.CANCELLED) if len(keys) == 1 else []
        # Over HTTP, we may have heard how the server ended the call before we hear why.
        hit = [call for call in self._failed.values() if call.address == address and _was_open(call.flow, time)]
        if len(hit) != 1:
            return []
        return [self._remember(hit[0], replace(hit[0].flow, error=error, error_kind=ErrorKind.CANCELLED))]

    def give_up(self, key: str, error: str | None, time: float, kind: ErrorKind | None = None) -> list[Flow]:
        """End a call that is still open."""
        if not (call := self._close(key)):
            return []
        ended = _ended(call.flow, time)
        if call.flow.rpc != LISTEN:
            ended = replace(ended, error=error, error_kind=kind)
        return [self._remember(call, ended)]

    def end(self, why: str, time: float) -> list[Flow]:
        return [flow for key in list(self._open) for flow in self.give_up(key, f"No answer: {why}", time)]

    def _learn_peers(self, frame: Frame) -> None:
        """The older protocol names them once, in `initialize`, and the newer one in every message."""
        if frame.method == "initialize":
            client = frame.text("params", "clientInfo", "name")
        else:
            client = frame.text("params", "_meta", f"{_META}clientInfo", "name")
        named = {
            "client": client,
            "server": frame.text("result", "serverInfo", "name")
            or frame.text("result", "_meta", f"{_META}serverInfo", "name"),
            "protocol": frame.text("result", "protocolVersion")
            or frame.text("params", "_meta", f"{_META}protocolVersion"),
        }
        self.peers |= {role: shortened(name) for role, name in named.items() if name}

    def _flow(self, method: Method, path: str, frame: Frame, time: float, key: str | None = None) -> Flow:
        url = f"{self._origin}/{quote(path, errors='replace')}"
        return Flow(
            key=key or uuid.uuid4().hex,
            source=Source.MCP,
            started=time,
            request=Request(method=method.value, url=url, body=frame.body),
            client=self.peers.get("client"),
            notes=(f"One of a batch of {frame.batch_size}.",) if frame.batch_size else (),
        )

    def _start(self, sender: Sender, frame: Frame, time: float, key: str | None) -> Flow:
        is_request = "id" in frame.fields
        request, notification = (Method.CALL, Method.NOTIFY) if sender == "client" else (Method.ASK, Method.PUSH)
        tool = frame.text("params", "name") if frame.method == "tools/call" else None
        path = "/".join(filter(None, (frame.method, tool)))
        flow = self._flow(request if is_request else notification, path, frame, time, key)
        return replace(flow, rpc=frame.method, tool=tool, pending=is_request)

    def _stray(self, method: Method, sender: Sender, frame: Frame, time: float, note: str) -> Flow:
        flow = self._flow(method, f"from-{sender}", frame, time)
        return replace(flow, error=frame.failure, notes=(note, *flow.notes))

    def _await_reply(self, call: _Call, time: float) -> list[Flow]:
        self._open[call.flow.key] = call
        self._waiting.setdefault(call.address, []).append(call.flow.key)
        if len(self._open) <= MAX_OPEN:
            return []
        return self.give_up(next(iter(self._open)), f"No answer while {MAX_OPEN} later calls were made", time)

    def _close(self, key: str) -> _Call | None:
        if call := self._open.pop(key, None):
            self._waiting[call.address].remove(key)
            if not self._waiting[call.address]:
                del self._waiting[call.address]
        return call

    def _remember(self, call: _Call, flow: Flow) -> Flow:
        self._failed[flow.key] = replace(call, flow=flow)
        if len(self._failed) > MAX_FAILED:
            self._failed.popitem(last=False)
        return flow

    def _answer(self, sender: Sender, frame: Frame, time: float, key: str | None) -> Flow:
        address = _address("server" if sender == "client" else "client", frame.get("id"))
        given_up = (key for key, call in self._failed.items() if call.address == address and not call.flow.response)
        key = key or next(iter(self._waiting.get(address) or given_up), "")
        if not (call := self._close(key) or self._failed.pop(key, None)):
            return self._stray(Method.REPLY, sender, frame, time, f"A reply from the {sender} to no known request.")
        flow = replace(_ended(call.flow, time), response=Response(status=None, body=frame.body))
        if frame.get("result", "resultType") == "input_required":
            flow = replace(flow, notes=(*flow.notes, "The server needs input; the client's retry is another call."))
        if flow.error_kind is not ErrorKind.CANCELLED:
            flow = replace(flow, error=frame.failure, error_kind=None)
        return self._remember(call, flow) if flow.error else flow


def is_cancellation(error: str | None) -> bool:
    return error is not None and error.startswith("Cancelled")


def _address(sender: Sender, id: Any) -> _Address:
    return sender, repr(int(id) if isinstance(id, float) and id.is_integer() else id)


def _was_open(flow: Flow, time: float) -> bool:
    return 0 <= time - flow.started <= (flow.duration_ms or 0) / 1000


def _ended(flow: Flow, time: float) -> Flow:
    return replace(flow, pending=False, duration_ms=max(0, time - flow.started) * 1000)
