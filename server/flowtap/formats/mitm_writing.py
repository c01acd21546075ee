"""Writing mitmproxy's flow dumps, which hold bodies as they are on the wire."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, BinaryIO

from mitmproxy import connection, http, websocket
from mitmproxy import flow as mitm
from mitmproxy.io import FlowWriter

from flowtap.formats.bodies import latin1_bytes
from flowtap.formats.fields import Fields, valid_unicode
from flowtap.formats.mitm_reading import OWN_METADATA
from flowtap.formats.websocket import opcode_of
from flowtap_addon.convert import url_of
from flowtap_store.errors import RefusedError
from flowtap_store.http.body_editing import compressed, declared_layers
from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import Headers
from flowtap_store.model.sides import Request, Side
from flowtap_store.model.text import to_bytes


def write_mitm(flows: Iterable[Flow], out: BinaryIO) -> None:
    writer = FlowWriter(out)
    for flow in flows:
        writer.add(_dumped(flow))


def _dumped(flow: Flow) -> http.HTTPFlow:
    ended = flow.started + (flow.duration_ms or 0) / 1000
    peer = (valid_unicode(flow.client or ""), flow.client_port or 0)
    dumped = http.HTTPFlow(
        connection.Client(peername=peer, sockname=("", 0), timestamp_start=flow.started), _server(flow)
    )
    dumped.timestamp_created = flow.started
    dumped.request = _request(flow.request, flow.started, flow.started + flow.timings.get("send", 0) / 1000)
    if response := flow.response:
        dumped.response = http.Response(
            status_code=response.status or 0,
            reason=latin1_bytes(response.reason) or to_bytes(response.reason),
            timestamp_start=max(flow.started, ended - flow.timings.get("receive", 0) / 1000),
            timestamp_end=None if flow.pending else ended,
            **_message(response),
        )
    if flow.error:
        dumped.error = mitm.Error(valid_unicode(flow.error), ended)
    if flow.frames:
        messages = [
            websocket.WebSocketMessage(opcode_of(one), one.sender == "client", one.body.data, one.time or flow.started)
            for one in flow.frames
        ]
        dumped.websocket = websocket.WebSocketData(messages, timestamp_end=None if flow.pending else ended)
    dumped.comment = valid_unicode("\n".join(flow.notes))
    dumped.is_replay = "request" if flow.replayed else None
    dumped.metadata[OWN_METADATA] = _own(flow) | ({} if url_of(dumped) == flow.url else {"url": to_bytes(flow.url)})
    return dumped


def _server(flow: Flow) -> connection.Server:
    port = flow.request.port or 0
    server = connection.Server(address=(valid_unicode(flow.request.host), port))
    server.peername = (valid_unicode(flow.server_address), port) if flow.server_address else None
    if "connect" in flow.timings:
        server.timestamp_start = flow.started
        server.timestamp_tcp_setup = connected = flow.started + flow.timings["connect"] / 1000
        server.timestamp_tls_setup = connected + flow.timings["ssl"] / 1000 if "ssl" in flow.timings else None
    return server


def _request(request: Request, started: float, sent: float) -> http.Request:
    is_connect, scheme = request.method == "CONNECT", {"ws": "http", "wss": "https"}.get(request.scheme, request.scheme)
    authority = request.authority if request.version in ("HTTP/2", "HTTP/3") else ""
    return http.Request(
        host=valid_unicode(request.host),
        port=request.port or 0,
        method=to_bytes(request.method),
        scheme=b"" if is_connect else to_bytes(scheme),
        authority=to_bytes(f"{request.host}:{request.port}" if is_connect else authority),
        path=b"" if is_connect else to_bytes(request.target),
        timestamp_start=started,
        timestamp_end=sent,
        **_message(request),
    )


def _message(side: Side) -> dict[str, Any]:
    side = _as_on_the_wire(side)
    return {
        "http_version": to_bytes("HTTP/2.0" if side.version == "HTTP/2" else side.version or "HTTP/1.1"),
        "headers": _headers(side.headers),
        "content": side.body.data if side.body.is_recorded else None,
        "trailers": _headers(side.trailers) if side.trailers else None,
    }


def _as_on_the_wire(side: Side) -> Side:
    """A body that was masked, or recorded decompressed, must match its headers again for mitmproxy to replay it."""
    if not (side.body.decompressed and side.body.data):
        return side
    is_cut = side.body.is_cut
    try:
        side = compressed(side, declared_layers(side))
    except RefusedError:
        side = replace(side, headers=side.headers.without("content-encoding"))
    if is_cut or side.headers.get("content-length") is None:
        return side
    return replace(side, headers=side.headers.with_value("content-length", str(len(side.body.data))))


def _headers(headers: Headers) -> http.Headers:
    return http.Headers((to_bytes(name), to_bytes(value)) for name, value in headers)


def _own(flow: Flow) -> Fields:
    return {
        "duration_ms": flow.duration_ms,
        "timings": dict(flow.timings),
        "pending": flow.pending,
        "mocked": flow.mocked,
        "only_delayed": flow.only_delayed,
        "error_kind": flow.error_kind and flow.error_kind.value,
        "lost_parts": flow.lost_parts,
        "rpc": valid_unicode(flow.rpc or ""),
        "tool": valid_unicode(flow.tool or ""),
    } | {
        name: {
            "size": side.body.wire_size,
            "cut": side.body.is_cut,
            "type": valid_unicode(side.body.content_type or ""),
        }
        for name, side in flow.sides.items()
    }
