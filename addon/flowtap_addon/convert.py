"""Converting mitmproxy's flows to flowtap's, for the tap and for mitmproxy's files."""

import errno
import re
from typing import Any

from mitmproxy import connection, http, websocket
from mitmproxy.proxy.mode_specs import RegularMode, ReverseMode, UpstreamMode

from flowtap_addon.rules.marks import (
    is_claimed,
    is_only_delayed,
    marked_fields,
    notes_of,
    original_frame_of,
    originals_of,
)
from flowtap_store.model.body import Body
from flowtap_store.model.error_kind import read_error_kind
from flowtap_store.model.flow import Flow, Phase, Source
from flowtap_store.model.headers import NO_HEADERS, Headers
from flowtap_store.model.http_version import normal_version
from flowtap_store.model.message import Message, MessageKind
from flowtap_store.model.sides import Request, Response
from flowtap_store.model.text import to_bytes, to_text
from flowtap_store.model.url import join_url
from flowtap_store.settings import settings

_NORMAL_CLOSE_CODES = (None, 1000, 1001, 1005)
# The operating systems word these differently, and asyncio hides the first behind "Connect call failed".
_CAUSES = {
    rf"Errno {errno.ECONNREFUSED}\]|WinError (1225|10061)\]": "Connection refused",
    r"Errno (-[235]|1100[124])\]|nodename nor servname": "DNS lookup failed",
    r"^Certificate verify failed": "Bad origin certificate",
}


def convert_flow(
    flow: http.HTTPFlow,
    source: Source,
    *,
    request_body: Body | None = None,
    response_body: Body | None = None,
    **overrides: Any,
) -> Flow:
    """Convert a flow. The bodies and `overrides` replace what mitmproxy's flow holds."""
    request = flow.request
    response = flow.response
    request_body = request_body or convert_body(request)
    ended = _end_time(flow)
    fields: dict[str, Any] = {
        "key": flow.id,
        "source": source,
        "started": request.timestamp_start,
        "request": Request(method=to_text(request.data.method), url=url_of(flow), body=request_body, **_head(request)),
        "timings": _timings(flow),
        "pending": ended is None,
        "server_address": ip_address_of(flow.server_conn),
        "client": ip_address_of(flow.client_conn),
        "notes": _notes(flow),
        "mocked": is_claimed(flow),
        "only_delayed": is_only_delayed(flow),
        "replayed": flow.is_replay == "request",
        "originals": originals_of(flow),
        **marked_fields(flow),
    }
    if flow.client_conn.peername:
        fields["client_port"] = flow.client_conn.peername[1]
    if ended is not None:
        fields["duration_ms"] = _milliseconds(request.timestamp_start, ended)
    if response:
        body = response_body or convert_body(response)
        fields["response"] = Response(status=response.status_code, reason=response.reason, body=body, **_head(response))
    if flow.websocket and "frames" not in overrides:
        fields["frames"] = tuple(map(convert_frame, flow.websocket.messages))
    if "error" not in overrides:
        fields |= _error_fields(flow)
    return Flow(**fields | overrides)


def convert_body(message: http.Message) -> Body:
    if message.raw_content is None:
        return Body.unrecorded(declared_length(message))
    return Body.capped(message.raw_content, settings().max_body)


def convert_frame(message: websocket.WebSocketMessage) -> Message:
    return Message(
        sender="client" if message.from_client else "server",
        kind=MessageKind.TEXT if message.is_text else MessageKind.BINARY,
        body=Body.capped(message.content, settings().max_body),
        time=message.timestamp,
        original=original_frame_of(message),
    )


def mitmproxy_headers(headers: Headers) -> http.Headers:
    return http.Headers((to_bytes(name), to_bytes(value)) for name, value in headers)


def ip_address_of(peer: connection.Connection) -> str | None:
    if not peer.peername:
        return None
    return str(peer.peername[0]).removeprefix("::ffff:")


def declared_length(message: http.Message) -> int | None:
    """Return the Content-Length, if there is a valid one. To save time, it converts no other header."""
    value = message.headers.get("content-length")
    if value is None:
        return None
    return Headers([("content-length", value)]).declared_length


def url_of(flow: http.HTTPFlow) -> str:
    """Return where the request went. The Host header counts only in modes where the proxy is given no host name."""
    request = flow.request
    if request.method == "CONNECT":
        return join_url("https", request.host, request.port)
    if isinstance(flow.client_conn.proxy_mode, RegularMode | UpstreamMode | ReverseMode):
        host = request.host
    else:
        host = request.pretty_host
    origin = join_url(request.scheme, host, request.port)
    if request.path == "*":
        return origin
    return origin + request.path


def explain_error(message: str) -> str:
    """Put the cause, in plain words, in front of mitmproxy's message."""
    for pattern, cause in _CAUSES.items():
        if re.search(pattern, message) and not message.startswith(cause):
            return f"{cause}: {message}"
    return message


def connection_timings(server: connection.Server) -> dict[Phase, float]:
    timings: dict[Phase, float] = {}
    _add_phase(timings, "connect", server.timestamp_start, server.timestamp_tcp_setup)
    _add_phase(timings, "ssl", server.timestamp_tcp_setup, server.timestamp_tls_setup)
    return timings


def _head(message: http.Message) -> dict[str, Any]:
    return {
        "version": normal_version(message.http_version),
        "headers": _convert_headers(message.headers),
        "trailers": _convert_headers(message.trailers),
    }


def _convert_headers(headers: http.Headers | None) -> Headers:
    if headers is None:
        return NO_HEADERS
    return Headers([(to_text(name), to_text(value)) for name, value in headers.fields])


def _end_time(flow: http.HTTPFlow) -> float | None:
    if flow.error:
        return flow.error.timestamp
    if flow.websocket:
        return flow.websocket.timestamp_end
    if flow.response:
        return flow.response.timestamp_end
    return None


def _error_fields(flow: http.HTTPFlow) -> dict[str, Any]:
    if flow.error:
        # A flow that a rule broke off may be saved before the hook that gives it the rule's reason.
        message = marked_fields(flow).get("error") or flow.error.msg
        return {"error": explain_error(message), "error_kind": read_error_kind(message)}
    if flow.websocket and flow.websocket.close_code not in _NORMAL_CLOSE_CODES:
        return {"error": _describe_close(flow.websocket)}
    return {}


def _notes(flow: http.HTTPFlow) -> tuple[str, ...]:
    notes = notes_of(flow)
    if flow.comment:
        notes.append(flow.comment)
    if flow.websocket and flow.websocket.close_reason and flow.websocket.close_code in _NORMAL_CLOSE_CODES:
        notes.append(_describe_close(flow.websocket))
    return tuple(notes)


def _describe_close(socket: websocket.WebSocketData) -> str:
    closer = "client" if socket.closed_by_client else "server"
    return f"WebSocket closed by the {closer} with code {socket.close_code} {socket.close_reason or ''}".rstrip()


def _timings(flow: http.HTTPFlow) -> dict[Phase, float]:
    request = flow.request
    server = flow.server_conn
    timings: dict[Phase, float] = {}
    if (server.timestamp_start or 0) >= request.timestamp_start:  # The connection was opened for this request.
        timings = connection_timings(server)
    _add_phase(timings, "send", request.timestamp_start, request.timestamp_end)
    if flow.response:
        sent = max(request.timestamp_end or 0, server.timestamp_tcp_setup or 0, server.timestamp_tls_setup or 0)
        _add_phase(timings, "wait", sent, flow.response.timestamp_start)
        _add_phase(timings, "receive", flow.response.timestamp_start, flow.response.timestamp_end)
    return timings


def _add_phase(timings: dict[Phase, float], phase: Phase, start: float | None, end: float | None) -> None:
    if start and end:
        timings[phase] = _milliseconds(start, end)


def _milliseconds(start: float, end: float) -> float:
    return round(max(0, end - start) * 1000, 3)
