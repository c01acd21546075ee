"""Turning one MCP session's frames into flows. No I/O happens here.

- Every frame ends up in exactly one flow: a reply in its request's, and anything else in its own.
- A reply belongs to the oldest open request that the other side sent with the same id. `1` is not `"1"`.
- A call that was given up is an error at once, but a late reply still joins it.
"""

import uuid
from collections import OrderedDict
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple, cast
from urllib.parse import quote

from flowtap_addon.mcp.jsonrpc import RpcFrame
from flowtap_store.db.captures import LastingDetails
from flowtap_store.model.error_kind import ErrorKind
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.message import Sender
from flowtap_store.model.sides import Request, Response
from flowtap_store.protocols.failures import shorten

CANCELLED = "notifications/cancelled"
LISTEN = "subscriptions/listen"
"""This call stays open for as long as the client is interested, so it may end without a reply."""

MAX_OPEN = 10_000
MAX_FAILED = 100
_META_PREFIX = "io.modelcontextprotocol/"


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


_REQUEST_METHOD = {"client": Method.CALL, "server": Method.ASK}
_NOTIFICATION_METHOD = {"client": Method.NOTIFY, "server": Method.PUSH}
_OTHER_SIDE: dict[Sender, Sender] = {"client": "server", "server": "client"}


class _RequestId(NamedTuple):
    """Each side numbers its own requests, so an id counts only with its sender."""

    sender: Sender
    id_repr: str


@dataclass(frozen=True)
class _Call:
    request_id: _RequestId
    flow: Flow


class Conversation:
    """Pairs requests with their replies. Each public method returns the flows that are new or have changed."""

    def __init__(self, server: str) -> None:
        self.peers: LastingDetails = {}
        """The `client`, `server` and `protocol`, as far as the frames have named them."""
        self._origin = f"mcp://{server}"
        self._open: OrderedDict[str, _Call] = OrderedDict()  # By flow key.
        self._failed: OrderedDict[str, _Call] = OrderedDict()
        self._open_keys: dict[_RequestId, list[str]] = {}  # Oldest first.

    def handle_frame(self, sender: Sender, frame: RpcFrame, time: float, key: str | None = None) -> list[Flow]:
        """Add a frame. Its own flow is the first of the result.

        `key` names the flow that a request starts or, where the transport knows it, that a reply belongs to.
        """
        self._read_peers(frame)
        if frame.is_reply:
            return [self._handle_reply(sender, frame, time, key)]
        if not frame.method:
            return [self._unpaired_flow(Method.RAW, sender, frame, time, f"Not JSON-RPC: the {sender} sent this raw.")]
        flow = self._request_flow(sender, frame, time, key)
        if flow.pending:
            call = _Call(_request_id(sender, frame.get("id")), flow)
            return [flow, *self._open_call(call, time)]
        if frame.method == CANCELLED:
            return [flow, *self.cancel(sender, frame, time)]
        return [flow]

    def cancel(self, sender: Sender, frame: RpcFrame, time: float) -> list[Flow]:
        """End the call that a cancellation names, unless that could be any of several."""
        request_id = _request_id(sender, frame.get("params", "requestId"))
        error = f"Cancelled by the {sender}"
        reason = frame.text("params", "reason")
        if reason:
            error = shorten(f"{error}: {reason}")

        open_keys = self._open_keys.get(request_id, [])
        if len(open_keys) > 1:
            return []
        if open_keys:
            return self.give_up(open_keys[0], time, error, ErrorKind.CANCELLED)

        # Over HTTP, we may see the server end the call before we see the cancellation.
        calls = [call for call in self._failed.values() if call.request_id == request_id and _was_open(call.flow, time)]
        if len(calls) != 1:
            return []
        flow = replace(calls[0].flow, error=error, error_kind=ErrorKind.CANCELLED)
        self._keep_failed(_Call(request_id, flow))
        return [flow]

    def give_up(self, key: str, time: float, error: str | None, kind: ErrorKind | None = None) -> list[Flow]:
        """End a call without a reply, if it is still open."""
        call = self._close_call(key)
        if not call:
            return []
        flow = _ended(call.flow, time)
        if flow.rpc != LISTEN:
            flow = replace(flow, error=error, error_kind=kind)
        self._keep_failed(_Call(call.request_id, flow))
        return [flow]

    def end(self, reason: str, time: float) -> list[Flow]:
        """Give up every open call."""
        flows = []
        for key in list(self._open):
            flows += self.give_up(key, time, f"No answer: {reason}")
        return flows

    def _read_peers(self, frame: RpcFrame) -> None:
        # The older protocol names them once, in `initialize`. The newer one does so in every message.
        if frame.method == "initialize":
            client = frame.text("params", "clientInfo", "name")
        else:
            client = frame.text("params", "_meta", f"{_META_PREFIX}clientInfo", "name")
        server = frame.text("result", "serverInfo", "name")
        if not server:
            server = frame.text("result", "_meta", f"{_META_PREFIX}serverInfo", "name")
        protocol = frame.text("result", "protocolVersion")
        if not protocol:
            protocol = frame.text("params", "_meta", f"{_META_PREFIX}protocolVersion")
        names = {"client": client, "server": server, "protocol": protocol}
        self.peers |= cast(LastingDetails, {role: shorten(name) for role, name in names.items() if name})

    def _new_flow(self, method: Method, path: str, frame: RpcFrame, time: float, key: str | None = None) -> Flow:
        url = f"{self._origin}/{quote(path, errors='replace')}"
        notes: tuple[str, ...] = ()
        if frame.batch_size:
            notes = (f"One of a batch of {frame.batch_size}.",)
        return Flow(
            key=key or uuid.uuid4().hex,
            source=Source.MCP,
            started=time,
            request=Request(method=method.value, url=url, body=frame.body),
            client=self.peers.get("client"),
            notes=notes,
        )

    def _request_flow(self, sender: Sender, frame: RpcFrame, time: float, key: str | None) -> Flow:
        """Make the flow of a request or a notification."""
        expects_reply = "id" in frame.fields
        method = _NOTIFICATION_METHOD[sender]
        if expects_reply:
            method = _REQUEST_METHOD[sender]
        tool = None
        if frame.method == "tools/call":
            tool = frame.text("params", "name")
        path = "/".join(filter(None, (frame.method, tool)))
        flow = self._new_flow(method, path, frame, time, key)
        return replace(flow, rpc=frame.method, tool=tool, pending=expects_reply)

    def _unpaired_flow(self, method: Method, sender: Sender, frame: RpcFrame, time: float, note: str) -> Flow:
        flow = self._new_flow(method, f"from-{sender}", frame, time)
        return replace(flow, error=frame.failure, notes=(note, *flow.notes))

    def _open_call(self, call: _Call, time: float) -> list[Flow]:
        """Wait for the call's reply. If too many calls wait, give up the oldest, and return it."""
        self._open[call.flow.key] = call
        self._open_keys.setdefault(call.request_id, []).append(call.flow.key)
        if len(self._open) <= MAX_OPEN:
            return []
        oldest_key = next(iter(self._open))
        return self.give_up(oldest_key, time, f"No answer while {MAX_OPEN} later calls were made")

    def _close_call(self, key: str) -> _Call | None:
        call = self._open.pop(key, None)
        if call:
            self._open_keys[call.request_id].remove(key)
            if not self._open_keys[call.request_id]:
                del self._open_keys[call.request_id]
        return call

    def _keep_failed(self, call: _Call) -> None:
        """Remember a call that failed, since its reply or its cancellation may still come."""
        self._failed[call.flow.key] = call
        if len(self._failed) > MAX_FAILED:
            self._failed.popitem(last=False)

    def _handle_reply(self, sender: Sender, frame: RpcFrame, time: float, key: str | None) -> Flow:
        key = key or self._find_unanswered(_request_id(_OTHER_SIDE[sender], frame.get("id")))
        call = None
        if key:
            call = self._close_call(key) or self._failed.pop(key, None)
        if not call:
            note = f"A reply from the {sender} to no known request."
            return self._unpaired_flow(Method.REPLY, sender, frame, time, note)

        flow = replace(_ended(call.flow, time), response=Response(status=None, body=frame.body))
        if frame.get("result", "resultType") == "input_required":
            flow = replace(flow, notes=(*flow.notes, "The server needs input; the client's retry is another call."))
        if flow.error_kind is not ErrorKind.CANCELLED:
            flow = replace(flow, error=frame.failure, error_kind=None)
        if flow.error:
            self._keep_failed(_Call(call.request_id, flow))
        return flow

    def _find_unanswered(self, request_id: _RequestId) -> str | None:
        """Return the key of the oldest open call with this id, or else of one that was given up."""
        if request_id in self._open_keys:
            return self._open_keys[request_id][0]
        for key, call in self._failed.items():
            if call.request_id == request_id and not call.flow.response:
                return key
        return None


def _request_id(sender: Sender, value: Any) -> _RequestId:
    if isinstance(value, float) and value.is_integer():  # In JSON, 1.0 is 1.
        value = int(value)
    return _RequestId(sender, repr(value))


def _was_open(flow: Flow, time: float) -> bool:
    return 0 <= time - flow.started <= (flow.duration_ms or 0) / 1000


def _ended(flow: Flow, time: float) -> Flow:
    return replace(flow, pending=False, duration_ms=max(0, time - flow.started) * 1000)
