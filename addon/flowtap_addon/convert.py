"""mitmproxy's flows as ours, for the tap and for dumps alike."""

import errno
import re
from typing import Any

from mitmproxy import connection, http, websocket
from mitmproxy.proxy.mode_specs import RegularMode, ReverseMode, UpstreamMode

from flowtap_addon.rules.responder import is_claimed, is_only_delayed
from flowtap_store.model.body import Body
from flowtap_store.model.error_kind import read_error_kind
from flowtap_store.model.flow import Flow, Phase, Source
from flowtap_store.model.headers import NO_HEADERS, Headers
from flowtap_store.model.message import Message, MessageKind
from flowtap_store.model.sides import Request, Response
from flowtap_store.model.text import to_text
from flowtap_store.model.url import join_url
from flowtap_store.settings import settings

_VERSIONS = {"HTTP/2.0": "HTTP/2", "HTTP/3.0": "HTTP/3"}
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
    """The bodies and `overrides` stand in for what mitmproxy's flow does not hold, or no longer."""
    request, response, ended = flow.request, flow.response, _end_of(flow)
    request_body = request_body or convert_body(request)
    fields: dict[str, Any] = {
        "key": flow.id,
        "source": source,
        "started": request.timestamp_start,
        "request": Request(method=to_text(request.data.method), url=url_of(flow), body=request_body, **_head(request)),
        "duration_ms": None if ended is None else _milliseconds(request.timestamp_start, ended),
        "timings": _timings(flow),
        "error": _error_of(flow),
        "pending": ended is None,
        "server_address": _address(flow.server_conn.peername),
        "notes": _notes(flow),
        "mocked": is_claimed(flow),
        "only_delayed": is_only_delayed(flow),
        "replayed": flow.is_replay == "request",
        **client_fields(flow.client_conn),
    }
    if response:
        body = response_body or convert_body(response)
        fields["response"] = Response(status=response.status_code, reason=response.reason, body=body, **_head(response))
    if flow.websocket and "frames" not in overrides:
        fields["frames"] = tuple(map(convert_frame, flow.websocket.messages))
    if flow.error and "error" not in overrides:
        fields["error_kind"] = read_error_kind(flow.error.msg)
    return Flow(**fields | overrides)


def convert_body(message: http.Message) -> Body:
    data = message.raw_content
    return Body.unrecorded(declared_length(message)) if data is None else Body.capped(data, settings().max_body)


def convert_frame(message: websocket.WebSocketMessage) -> Message:
    return Message(
        sender="client" if message.from_client else "server",
        kind=MessageKind.TEXT if message.is_text else MessageKind.BINARY,
        body=Body.capped(message.content, settings().max_body),
        time=message.timestamp,
    )


def convert_headers(headers: http.Headers | None) -> Headers:
    if headers is None:
        return NO_HEADERS
    return Headers([(to_text(name), to_text(value)) for name, value in headers.fields])


def client_fields(client: connection.Client) -> dict[str, Any]:
    return {"client": _address(client.peername), "client_port": client.peername[1] if client.peername else None}


def declared_length(message: http.Message) -> int | None:
    written = message.headers.get("content-length", "")
    return int(written) if written.isdecimal() and len(written) < 19 else None


def url_of(flow: http.HTTPFlow) -> str:
    """Where the request went. Only where the proxy is told no host name does the Host header supply one."""
    request = flow.request
    if request.method == "CONNECT":
        return join_url("https", request.host, request.port)
    is_told = isinstance(flow.client_conn.proxy_mode, RegularMode | UpstreamMode | ReverseMode)
    origin = join_url(request.scheme, request.host if is_told else request.pretty_host, request.port)
    return origin if request.path == "*" else origin + request.path


def explain_error(message: str) -> str:
    cause = next((cause for pattern, cause in _CAUSES.items() if re.search(pattern, message)), None)
    return f"{cause}: {message}" if cause and not message.startswith(cause) else message


def connection_timings(server: connection.Server) -> dict[Phase, float]:
    connect = (server.timestamp_start, server.timestamp_tcp_setup)
    return _phases({"connect": connect, "ssl": (server.timestamp_tcp_setup, server.timestamp_tls_setup)})


def _head(message: http.Message) -> dict[str, Any]:
    return {
        "version": _VERSIONS.get(message.http_version, message.http_version),
        "headers": convert_headers(message.headers),
        "trailers": convert_headers(message.trailers),
    }


def _address(address: tuple[Any, ...] | None) -> str | None:
    return str(address[0]).removeprefix("::ffff:") if address else None


def _milliseconds(start: float, end: float) -> float:
    return round(max(0, end - start) * 1000, 3)


def _end_of(flow: http.HTTPFlow) -> float | None:
    if flow.error:
        return flow.error.timestamp
    if flow.websocket:
        return flow.websocket.timestamp_end
    return flow.response.timestamp_end if flow.response else None


def _error_of(flow: http.HTTPFlow) -> str | None:
    if flow.error:
        return explain_error(flow.error.msg)
    return _closing(flow.websocket) if flow.websocket and flow.websocket.close_code not in _NORMAL_CLOSE_CODES else None


def _notes(flow: http.HTTPFlow) -> tuple[str, ...]:
    notes = [flow.comment] if flow.comment else []
    if flow.websocket and flow.websocket.close_reason and flow.websocket.close_code in _NORMAL_CLOSE_CODES:
        notes.append(_closing(flow.websocket))
    return tuple(notes)


def _closing(socket: websocket.WebSocketData) -> str:
    closer = "client" if socket.closed_by_client else "server"
    return f"WebSocket closed by the {closer} with code {socket.close_code} {socket.close_reason or ''}".rstrip()


def _phases(spans: dict[Phase, tuple[float | None, float | None]]) -> dict[Phase, float]:
    return {phase: _milliseconds(start, end) for phase, (start, end) in spans.items() if start and end}


def _timings(flow: http.HTTPFlow) -> dict[Phase, float]:
    request, response, server = flow.request, flow.response, flow.server_conn
    connected_for_it = (server.timestamp_start or 0) >= request.timestamp_start
    timings = connection_timings(server) if connected_for_it else {}
    timings |= _phases({"send": (request.timestamp_start, request.timestamp_end)})
    if response:
        ready = max(request.timestamp_end or 0, server.timestamp_tcp_setup or 0, server.timestamp_tls_setup or 0)
        begun = response.timestamp_start
        timings |= _phases({"wait": (ready, begun), "receive": (begun, response.timestamp_end)})
    return timings
