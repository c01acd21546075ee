"""MCP over HTTP: recognising it among the tap's snapshots, and pairing it.

- An exchange stays one flow, with its bytes as sent. A POST of one request or notification becomes that call.
- What the server sends of its own accord on a stream, and each member of a batch, gets a flow as over stdio.
- Snapshots of different exchanges come in no fixed order, so a reply or cancellation may precede its request.
- A snapshot has only the new bytes of a body. Events are read as they come, and a JSON body is gathered until it ends.
"""

import logging
import re
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from urllib.parse import urljoin

from flowtap_addon.mcp.events import Events
from flowtap_addon.mcp.feed import Sender
from flowtap_addon.mcp.jsonrpc import Frame, read_frames
from flowtap_addon.mcp.pairing import CANCELLED, Conversation, Method
from flowtap_store.model.body import Body
from flowtap_store.model.content import Content
from flowtap_store.model.error_kind import ErrorKind
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.message import Message, MessageKind
from flowtap_store.model.sides import Request
from flowtap_store.model.snapshots import whole_body
from flowtap_store.model.text import to_text
from flowtap_store.settings import settings

logger = logging.getLogger(__name__)

_MCP_METHOD = re.compile(r"initialize$|server/discover$|(tools|resources|prompts|notifications|subscriptions)/")
_OLD_STREAM = re.compile(rb"(?::[^\n]*+\s++)*+event: ?endpoint\s")
"""How the stream of the 2024 transport begins. All replies come on it, and each POST gets a 202."""
_GLANCE = 512
_MOST_SESSIONS = 1000
_MOST_UNSETTLED = 200


@dataclass
class _Session:
    conversation: Conversation
    early: deque[tuple[Sender, Frame, float]] = field(default_factory=lambda: deque(maxlen=20))
    """Replies and cancellations whose requests have not been seen."""


@dataclass
class _Exchange:
    snapshot: Flow
    session: _Session
    events: Events = field(default_factory=Events)
    reply_pieces: list[Body] = field(default_factory=list)
    """Of a response that is not a stream of events."""
    call: Flow | None = None
    """The one request or notification that it carries."""
    batch: list[str] = field(default_factory=list)
    """The keys of the several that it carries."""
    is_old_stream: bool = False

    def update_call(self, changed: list[Flow]) -> None:
        for call in changed:
            if call.key == self.snapshot.key:
                self.call = call


class HttpCalls:
    """`describe` is told the names of the client, the server and the protocol."""

    def __init__(self, describe: Callable[..., None] | None = None) -> None:
        self._describe = describe
        self._sessions: OrderedDict[tuple[str | None, ...], _Session] = OrderedDict()
        self._exchanges: dict[str, _Exchange] = {}
        self._uploads: dict[str, list[Body]] = {}  # The pieces of requests that are still arriving, and may be MCP.
        self._unsettled: OrderedDict[str, _Exchange] = OrderedDict()  # Ended, but a reply or cancellation may follow.

    def __call__(self, flow: Flow) -> Iterable[Flow]:
        """Gets each snapshot that the tap takes, on the event loop, and returns the flows to save in its place."""
        if flow.key not in self._exchanges and flow.key not in self._uploads and not _may_be_mcp(flow):
            return (flow,)
        try:
            return self._interpret(flow)
        except Exception as error:
            logger.warning("flowtap: An MCP exchange was recorded as plain HTTP: %s.", type(error).__name__)
            self._exchanges.pop(flow.key, None)
            self._uploads.pop(flow.key, None)
            return (flow,)

    def _interpret(self, flow: Flow) -> list[Flow]:
        changed: list[Flow] = []
        if not (exchange := self._exchanges.get(flow.key)):
            frames = self._request_frames(flow) if flow.method == "POST" else []
            if not _is_mcp(flow, frames):
                return [flow]
            exchange = self._exchanges[flow.key] = _Exchange(flow, self._session_of(flow, flow.url))
            changed += self._read_request(exchange, frames)
        exchange.snapshot = flow
        changed += self._read_response(exchange)
        if not flow.pending:
            changed += self._end(exchange)
        if self._describe:
            self._describe(**exchange.session.conversation.peers)
        others = {other.key: other for other in changed if other.key != flow.key}
        return [_merged(exchange), *map(self._in_its_exchange, others.values())]

    def _request_frames(self, flow: Flow) -> list[Frame]:
        """The messages in a POST, or none while its body is still arriving."""
        request = flow.request
        is_arriving = flow.pending and "send" not in flow.timings
        pieces = self._uploads.pop(flow.key, [])
        _add_piece(pieces, request.body)
        frames = []
        if not is_arriving or not request.body.offset:  # Its first piece is often all of it.
            frames = _frames(replace(request, body=whole_body(pieces)).content)
        if is_arriving and not any(frame.fields for frame in frames):
            self._uploads[flow.key] = pieces
        return frames

    def _session_of(self, flow: Flow, url: str, session_id: str | None = None) -> _Session:
        """Without a session id, one client at one URL is the nearest thing."""
        session_id = session_id or flow.request.headers.get("mcp-session-id")
        scope = (flow.request.origin, session_id) if session_id else (url, None, flow.client)
        session = self._sessions.pop(scope, None) or _Session(Conversation(flow.request.authority))
        self._sessions[scope] = session
        if len(self._sessions) > _MOST_SESSIONS:
            self._sessions.popitem(last=False)
        return session

    def _read_request(self, exchange: _Exchange, frames: list[Frame]) -> list[Flow]:
        flow, changed = exchange.snapshot, []
        for frame in frames:
            is_whole_post = frame.method and not frame.batch_size
            changed += self._hear(exchange, "client", frame, flow.started, flow.key if is_whole_post else None)
        exchange.batch = [call.key for call in changed if call.pending and call.key != flow.key]
        return changed

    def _read_response(self, exchange: _Exchange) -> list[Flow]:
        flow, changed = exchange.snapshot, []
        if not flow.is_sse:
            for frame in _reply_frames(exchange):
                changed += self._hear_server(exchange, frame, None)
            return changed
        for event, is_whole in exchange.events.new_in(flow):
            data = event.body.data
            if event.event == "endpoint":
                exchange.session = self._session_of(flow, urljoin(flow.url, to_text(data)))
                exchange.is_old_stream = True
            least_size = len(data) if is_whole else len(data) + 1
            for frame in read_frames(data, settings().max_body, least_size):
                changed += self._hear_server(exchange, frame, event.time)
        return changed

    def _hear_server(self, exchange: _Exchange, frame: Frame, arrived: float | None) -> list[Flow]:
        """A reply on a call's own response is its reply, whatever the id: a refusal often has none."""
        flow = exchange.snapshot
        if not frame.is_reply:
            return self._hear(exchange, "server", frame, arrived or flow.started)
        return self._hear(exchange, "server", frame, arrived or _end_of(flow), flow.key if exchange.call else None)

    def _hear(self, exchange: _Exchange, sender: Sender, frame: Frame, at: float, key: str | None = None) -> list[Flow]:
        session = exchange.session
        heard, *cancelled = session.conversation.hear(sender, frame, at, key)
        if heard.method == Method.REPLY or (frame.method == CANCELLED and not cancelled):
            session.early.append((sender, frame, at))
        # What belongs to no call is on record already, in the exchange.
        changed = [] if heard.method in (Method.REPLY, Method.RAW) else [heard, *cancelled]
        if heard.pending:
            changed += _settle_early(session, heard, sender, frame)
        exchange.update_call(changed)
        return changed

    def _end(self, exchange: _Exchange) -> list[Flow]:
        flow, conversation = exchange.snapshot, exchange.session.conversation
        del self._exchanges[flow.key]
        if flow.response and (issued := flow.response.headers.get("mcp-session-id")):
            self._session_of(flow, flow.url, issued).conversation.peers.update(conversation.peers)
        changed = conversation.end("the stream ended", _end_of(flow)) if exchange.is_old_stream else []
        if flow.status != 202:
            error, kind = _why_unanswered(flow)
            for key in (flow.key, *exchange.batch):
                changed += conversation.give_up(key, error, _end_of(flow), kind)
        exchange.update_call(changed)
        call = exchange.call
        if call and call.method == Method.CALL and (call.error or not call.response):
            self._unsettled[flow.key] = exchange
            if len(self._unsettled) > _MOST_UNSETTLED:
                self._unsettled.popitem(last=False)
        return changed

    def _in_its_exchange(self, call: Flow) -> Flow:
        """A call that was ended from another exchange. A reply that came there is added as its last message."""
        if not (exchange := self._exchanges.get(call.key) or self._unsettled.get(call.key)):
            return call
        was_answered = exchange.call and exchange.call.response
        exchange.call = call
        if was_answered or not call.response:
            return _merged(exchange)
        reply = Message(sender="server", kind=MessageKind.EVENT, body=call.response.body, time=_end_of(call))
        return replace(_merged(exchange), frames=(reply,))


def _has_mcp_header(flow: Flow) -> bool:
    return any(name[:4].lower() == "mcp-" for name, _ in flow.request.headers)


def _may_be_mcp(flow: Flow) -> bool:
    """All other traffic pays for this, so it looks at no more than the ends of a body."""
    if flow.method == "POST":
        return not flow.request.body.offset and (_may_be_json_rpc(flow.request) or _has_mcp_header(flow))
    if flow.method == "GET" and flow.response and flow.is_sse:
        return _has_mcp_header(flow) or bool(_OLD_STREAM.match(flow.response.body.data[:_GLANCE]))
    return flow.method == "DELETE" and _has_mcp_header(flow)


def _may_be_json_rpc(request: Request) -> bool:
    """The TypeScript SDK starts with `method` and ends with `jsonrpc`, which a growing body does not have yet."""
    data = request.body.data
    if request.body.growing and data.startswith(b'{"method":'):
        return True
    return b'"jsonrpc"' in data[:_GLANCE] or b'"jsonrpc"' in data[-_GLANCE:]


def _is_mcp(flow: Flow, frames: list[Frame]) -> bool:
    """Other protocols use JSON-RPC too."""
    if flow.method != "POST":
        return True
    if not any(frame.fields for frame in frames):
        return False
    if flow.source == Source.MCP or _has_mcp_header(flow) or flow.status == 202:
        return True
    return any(_MCP_METHOD.match(frame.method or "") for frame in frames)


def _add_piece(pieces: list[Body], piece: Body) -> None:
    if not piece.offset:
        pieces.clear()
    pieces.append(piece)


def _reply_frames(exchange: _Exchange) -> list[Frame]:
    """The messages in a JSON response, or none until it has ended."""
    flow = exchange.snapshot
    if not flow.response:
        return []
    _add_piece(exchange.reply_pieces, flow.response.body)
    if flow.pending:
        return []
    body = whole_body(exchange.reply_pieces)
    exchange.reply_pieces.clear()
    return _frames(replace(flow.response, body=body).content)


def _frames(content: Content) -> list[Frame]:
    size = max(content.body.size, len(content.data) + 1) if content.body.is_cut else None
    return read_frames(content.data, settings().max_body, size)


def _end_of(flow: Flow) -> float:
    return time.time() if flow.duration_ms is None else flow.started + flow.duration_ms / 1000


def _settle_early(session: _Session, call: Flow, caller: Sender, request: Frame) -> list[Flow]:
    for early in session.early:
        sender, frame, at = early
        named = frame.get("id") if frame.is_reply else frame.get("params", "requestId")
        if at >= call.started and named == request.get("id") and (sender != caller) == frame.is_reply:
            session.early.remove(early)
            if frame.is_reply:
                return session.conversation.hear(sender, frame, at)
            return session.conversation.cancel(sender, frame, at)
    return []


def _why_unanswered(flow: Flow) -> tuple[str | None, ErrorKind | None]:
    if flow.error_kind is ErrorKind.CLIENT_LEFT:
        if flow.request.headers.get("mcp-session-id"):
            return "No answer: the client disconnected", None
        # Without a session, that is how a client cancels.
        return "Cancelled by the client, which disconnected", ErrorKind.CANCELLED
    if flow.error:
        return f"No answer: {flow.error}", None
    if flow.response and flow.response.body.is_cut:
        return None, None  # The reply lies past the recording limit.
    return f"No answer: the response (HTTP {flow.status}) held no reply", None


def _merged(exchange: _Exchange) -> Flow:
    flow, call = exchange.snapshot, exchange.call
    client = call.client if call else exchange.session.conversation.peers.get("client")
    # Clients hang up once they have what they want, and a stream that only listens has no other way to end.
    if flow.response and flow.error_kind in (ErrorKind.CLIENT_LEFT, ErrorKind.INTERRUPTED):
        flow = replace(flow, error=None, error_kind=None)
    flow = replace(flow, source=Source.MCP, client=client or flow.client)
    if not call or flow.status in (307, 308):  # After a redirect, the call is the exchange that follows.
        return flow
    flow = replace(flow, rpc=call.rpc, tool=call.tool, notes=flow.notes + call.notes)
    if call.method == Method.NOTIFY:
        return flow
    return replace(
        flow, error=call.error, error_kind=call.error_kind, pending=call.pending, duration_ms=call.duration_ms
    )
