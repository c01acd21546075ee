"""Writing mitmproxy's flow dumps, which hold bodies as they are on the wire."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, BinaryIO

from mitmproxy import connection, http, websocket
from mitmproxy import flow as mitm
from mitmproxy.io import FlowWriter

from flowtap.formats.bodies import is_inexact, latin1_bytes
from flowtap.formats.fields import JsonObject, valid_unicode
from flowtap.formats.mitm.reading import OWN_METADATA
from flowtap.formats.own_fields import write_own_fields
from flowtap.formats.pages import ExportedPages, write_page
from flowtap.formats.websocket import opcode_of
from flowtap_addon.convert import mitmproxy_headers, url_of
from flowtap_store.errors import RefusedError
from flowtap_store.http.body_editing import compressed, declared_layers
from flowtap_store.http.outbound import HTTP_SCHEMES
from flowtap_store.model.flow import Flow
from flowtap_store.model.sides import Side
from flowtap_store.model.text import to_bytes


def write_mitm(flows: Iterable[Flow], out: BinaryIO) -> None:
    writer = FlowWriter(out)
    pages = ExportedPages()
    for flow in flows:
        writer.add(_mitmproxy_flow(replace(flow, page=pages.add(flow))))


def _mitmproxy_flow(flow: Flow) -> http.HTTPFlow:
    dumped = http.HTTPFlow(_client(flow), _server(flow))
    dumped.timestamp_created = flow.started
    dumped.request = _request(flow)
    dumped.comment = valid_unicode("\n".join(flow.notes))
    last_activity = flow.started + (flow.duration_ms or 0) / 1000
    ended = None if flow.pending else last_activity
    if flow.response:
        dumped.response = http.Response(
            status_code=flow.response.status or 0,
            reason=latin1_bytes(flow.response.reason),
            timestamp_start=max(flow.started, last_activity - flow.timings.get("receive", 0) / 1000),
            timestamp_end=ended,
            **_message_fields(flow.response),
        )
    if flow.error:
        dumped.error = mitm.Error(valid_unicode(flow.error), last_activity)
    if flow.frames:
        dumped.websocket = websocket.WebSocketData(_websocket_messages(flow), timestamp_end=ended)
    if flow.replayed:
        dumped.is_replay = "request"
    own = _own_metadata(flow)
    if url_of(dumped) != flow.url:
        own["url"] = to_bytes(flow.url)
    if flow.original:
        own["original"] = _mitmproxy_flow(flow.original).get_state()
    dumped.metadata[OWN_METADATA] = own
    return dumped


def _client(flow: Flow) -> connection.Client:
    address = (valid_unicode(flow.client or ""), flow.client_port or 0)
    return connection.Client(peername=address, sockname=("", 0), timestamp_start=flow.started)


def _server(flow: Flow) -> connection.Server:
    port = flow.request.port or 0
    server = connection.Server(address=(valid_unicode(flow.request.host), port))
    if flow.server_address:
        server.peername = (valid_unicode(flow.server_address), port)
    if "connect" in flow.timings:
        connected = flow.started + flow.timings["connect"] / 1000
        server.timestamp_start = flow.started
        server.timestamp_tcp_setup = connected
        if "ssl" in flow.timings:
            server.timestamp_tls_setup = connected + flow.timings["ssl"] / 1000
    return server


def _request(flow: Flow) -> http.Request:
    request = flow.request
    scheme = HTTP_SCHEMES.get(request.scheme, request.scheme)
    path = request.target
    authority = ""
    if request.method == "CONNECT":
        scheme = path = ""
        authority = f"{request.host}:{request.port}"
    elif request.version in ("HTTP/2", "HTTP/3"):
        authority = request.authority
    return http.Request(
        host=valid_unicode(request.host),
        port=request.port or 0,
        method=to_bytes(request.method),
        scheme=to_bytes(scheme),
        authority=to_bytes(authority),
        path=to_bytes(path),
        timestamp_start=flow.started,
        timestamp_end=flow.started + flow.timings.get("send", 0) / 1000,
        **_message_fields(request),
    )


def _message_fields(side: Side) -> dict[str, Any]:
    """Return the arguments that mitmproxy's requests and responses have in common."""
    side = _as_on_the_wire(side)
    version = side.version or "HTTP/1.1"
    if version == "HTTP/2":
        version = "HTTP/2.0"
    fields = {
        "http_version": to_bytes(version),
        "headers": mitmproxy_headers(side.headers),
        "content": None,
        "trailers": None,
    }
    if side.body.is_recorded:
        fields["content"] = side.body.data
    if side.trailers:
        fields["trailers"] = mitmproxy_headers(side.trailers)
    return fields


def _as_on_the_wire(side: Side) -> Side:
    """Make a masked or decompressed body match its headers again, so that mitmproxy can replay it."""
    if not (side.body.decompressed and side.body.data):
        return side
    is_cut = side.body.is_cut
    try:
        side = compressed(side, declared_layers(side.headers))
    except RefusedError:
        side = replace(side, headers=side.headers.without("content-encoding"))
    if is_cut or side.headers.get("content-length") is None:
        return side
    return replace(side, headers=side.headers.with_value("content-length", str(len(side.body.data))))


def _websocket_messages(flow: Flow) -> list[websocket.WebSocketMessage]:
    messages = []
    for frame in flow.frames:
        from_client = frame.sender == "client"
        time = frame.time or flow.started
        messages.append(websocket.WebSocketMessage(opcode_of(frame), from_client, frame.body.data, time))
    return messages


def _own_metadata(flow: Flow) -> JsonObject:
    own: JsonObject = {"duration_ms": flow.duration_ms, "pending": flow.pending}
    for name, value in write_own_fields(flow).items():
        own[name] = valid_unicode(value) if isinstance(value, str) else value
    for name, side in flow.sides.items():
        body = side.body
        own[name] = {"size": body.wire_size, "cut": body.is_cut, "type": valid_unicode(body.content_type or "")}
        if is_inexact(body):
            own[name]["inexact"] = True
    if flow.page:
        own["page"] = write_page(flow.page) | {"number": flow.page.number}
    if flow.initiator:
        own["initiator"] = valid_unicode(flow.initiator)
    return own
