"""Charles's JSON session, `.chlsj`: turning its entries into flows, and flows into entries."""

import base64
import io
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from flowtap.formats import bodies, websocket
from flowtap.formats.entries import CONTROL_REQUEST, EntryError, EntryResult, Ignored, convert_each
from flowtap.formats.fields import (
    JsonObject,
    as_body_text,
    as_count,
    as_fields,
    as_headers,
    as_lines,
    as_milliseconds,
    as_side,
    as_start,
    as_status,
    as_string,
    as_timings,
    as_version,
    from_base64,
    named_values,
    non_empty,
    with_ssl_in_connect,
)
from flowtap.formats.json_stream import array_items, write_items
from flowtap_store.model.body import Body
from flowtap_store.model.error_kind import read_error_kind
from flowtap_store.model.flow import CHARLES_CONTROL_HOST, Flow, Phase, Source
from flowtap_store.model.headers import Headers, split_content_type
from flowtap_store.model.sides import Request, Response, Side
from flowtap_store.model.url import DEFAULT_PORTS, join_url
from flowtap_store.units import format_time

UNEXPLAINED_FAILURE = "Charles recorded a failure without its cause"

_DURATION_NAMES: dict[Phase, str] = {
    "dns": "dns",
    "connect": "connect",
    "ssl": "ssl",
    "send": "request",
    "wait": "latency",
    "receive": "response",
}


# Reading


def read_chlsj(file: io.BufferedReader) -> Iterator[EntryResult]:
    return convert_each(array_items(file), flow_unless_control)


def is_control_entry(entry: object) -> bool:
    """Whether this is a request to Charles's Web Interface. Those hold its password and whole earlier exports."""
    return as_string(as_fields(entry).get("host")).lower() == CHARLES_CONTROL_HOST


def is_in_flight(state: str) -> bool:
    """Whether a state of Charles, such as `RECEIVING_RESPONSE_BODY`, means that the exchange has not ended."""
    return state.upper().startswith(("RECEIV", "SEND", "SENT", "CONNECT", "WAIT"))


def flow_unless_control(entry: Any, key: str, source: Source) -> Flow | Ignored:
    if is_control_entry(entry):
        return CONTROL_REQUEST
    return flow_from_entry(entry, key, source)


def flow_from_entry(entry: JsonObject, key: str, source: Source) -> Flow:
    """Convert one entry of a session.

    Raises:
        EntryError: It is not a Charles entry, or it is damaged.
    """
    if not isinstance(entry, dict) or not isinstance(entry.get("host"), str):
        raise EntryError("it is not a Charles entry with a host")
    state = as_string(entry.get("status")).upper()
    error = as_string(entry.get("errorMessage")) or as_string(entry.get("exception"))
    if not error and state in ("EXCEPTION", "FAILED"):
        error = UNEXPLAINED_FAILURE
    pending = is_in_flight(state) and not error
    durations = as_fields(entry.get("durations"))
    request = _read_request(entry)
    flow = Flow(
        key=key,
        source=source,
        started=as_start(as_fields(entry.get("times")).get("start")),
        request=request,
        response=_read_response(as_side(entry, "response"), request),
        duration_ms=None if pending else as_milliseconds(durations.get("total")),
        timings=as_timings(durations, _DURATION_NAMES, None),
        error=error or None,
        error_kind=read_error_kind(error or None),
        pending=pending,
        client=_read_address(entry.get("clientAddress")),
        client_port=as_count(entry.get("clientPort")) or None,
        server_address=_read_address(entry.get("remoteAddress")),
        notes=tuple(as_lines(entry.get("notes"))),
    )
    was_refused = (flow.status or 0) >= 300
    if websocket.is_upgrade(flow.response) or (entry.get("webSocket") is True and not was_refused):
        return websocket.with_bodies_as_messages(flow)
    return flow


def _read_request(entry: JsonObject) -> Request:
    sent = as_side(entry, "request")
    method = as_string(entry.get("method")).strip()
    headers = _read_headers(sent)
    return Request(
        method=method,
        url=_read_url(entry, method),
        version=as_version(entry.get("protocolVersion")),
        headers=headers,
        body=_read_body(sent, headers),
    )


def _read_response(received: JsonObject, request: Request) -> Response | None:
    status = as_status(received.get("status"))
    headers = _read_headers(received)
    if not (status or headers or received.get("body")):
        return None
    body = Body()
    if received.get("body") or status == 101 or not bodies.has_no_body(request.method, status):
        body = _read_body(received, headers)
    status_line = as_string(as_fields(received.get("header")).get("firstLine"))
    version, _, status_and_reason = status_line.partition(" ")
    return Response(
        status=status,
        reason=status_and_reason.partition(" ")[2],
        version=as_version(version) or request.version,
        headers=headers,
        body=body,
    )


def _read_url(entry: JsonObject, method: str) -> str:
    host = as_string(entry["host"]).strip()
    port = as_count(entry.get("port")) or None  # Map Remote changes `actualPort`. This is what the app asked for.
    if method == "CONNECT":
        return join_url("https", host, port or as_count(entry.get("actualPort")) or None)
    scheme = as_string(entry.get("scheme")).strip().lower() or "http"
    target = as_string(entry.get("path"))
    if entry.get("query") is not None:
        target += f"?{as_string(entry['query'])}"
    target = bodies.repair_latin1(target)
    if not host:
        return f"{scheme}:{target}"
    return join_url(scheme, host, port, target)


def _read_address(value: object) -> str | None:
    """Return the IP address from Java's `name/1.2.3.4`."""
    address = as_string(value).rpartition("/")[2]
    if address in ("", "<unresolved>"):
        return None
    return address


def _read_headers(side: JsonObject) -> Headers:
    headers = as_headers(as_fields(side.get("header")).get("headers"))
    return Headers((name, bodies.repair_latin1(value)) for name, value in headers)


def _read_body(side: JsonObject, headers: Headers) -> Body:
    content_type = as_string(side.get("mimeType"))
    charset = as_string(side.get("charset"))
    if content_type and charset:
        content_type += f"; charset={charset}"
    fields = as_fields(side.get("body"))
    sent_size = as_count(as_fields(side.get("sizes")).get("body"))
    data = _read_data(side, headers.get("content-type") or content_type)
    body = _body_with_data(data, fields, headers, sent_size) if data else _body_without_data(fields, headers, sent_size)
    return bodies.with_content_type(body, headers, content_type)


def _read_data(side: JsonObject, content_type: str) -> bytes:
    body = as_fields(side.get("body"))
    zip_member = body.get("bytes")
    if isinstance(zip_member, bytes):
        return zip_member
    if body.get("encoded") is not None:
        return from_base64(body["encoded"], "a body")
    text = as_body_text(body.get("text"))
    if body.get("charset", side.get("charset")):
        return bodies.encode_text(text, content_type)
    return bodies.latin1_bytes(text)


def _body_without_data(fields: JsonObject, headers: Headers, sent_size: int | None) -> Body:
    if sent_size is None:
        sent_size = headers.declared_length
    if fields.get("cut") or (sent_size and not fields.get("decoded")):
        return Body.unrecorded(sent_size or None)
    return Body()


def _body_with_data(data: bytes, fields: JsonObject, headers: Headers, sent_size: int | None) -> Body:
    whole_size = bodies.size_if_cut(fields.get("encoded") or fields.get("text"), data, sent_size)
    encoding = bodies.content_encoding(headers)
    is_cut = bool(whole_size or fields.get("cut"))
    is_as_sent = "encoded" in fields and not encoding and not headers.get("transfer-encoding")
    if is_as_sent and len(data) < (sent_size or 0):
        is_cut = True  # The body began before the session was cleared.
    decompressed = bool(encoding) and _is_decompressed(fields, data, sent_size, encoding)
    body = bodies.recorded_body(data, size=whole_size or sent_size, decompressed=decompressed, cut=is_cut)
    if fields.get("inexact"):
        return bodies.as_inexact(body, sent_size)
    return body


def _is_decompressed(fields: JsonObject, data: bytes, sent_size: int | None, encoding: str) -> bool:
    if fields.get("decoded") is not None:
        return bool(fields["decoded"])
    if "text" in fields:
        return True
    # An equal size is not enough: a short text can be just as long as it was when compressed.
    if sent_size == len(data) and bodies.exact_text(data, "") is None:
        return False
    return not bodies.is_compressed(data, encoding)


# Writing


def write_chlsj(flows: Iterable[Flow], out: BinaryIO) -> None:
    entries = map(entry_from_flow, flows)
    write_items(map(without_nulls, entries), out)  # Charles writes nulls itself, but Charles 5 refuses to import them.
    out.write(b"\n")


def without_nulls(value: Any) -> Any:
    """Return a copy of a JSON value without the members that are null, at any depth."""
    if isinstance(value, dict):
        return {name: without_nulls(child) for name, child in value.items() if child is not None}
    if isinstance(value, list):
        return [without_nulls(child) for child in value]
    return value


def entry_from_flow(flow: Flow) -> JsonObject:
    """Return the entry that Charles would write for a flow, with its null fields."""
    request = flow.request
    is_connect = request.method == "CONNECT"
    is_websocket = flow.is_websocket and (bool(flow.frames) or flow.status == 101)
    entry: JsonObject = {
        "status": _write_state(flow),
        "method": request.method,
        "protocolVersion": _write_version(request),
        "scheme": request.scheme,
        "host": request.host,
        "port": None,
        "actualPort": request.port,
        "path": None,
        "query": request.query_string,
        "tunnel": is_connect and not flow.error,
        "webSocket": is_websocket,
        "remoteAddress": _write_address(request.host, flow.server_address),
        "clientAddress": _write_address("", flow.client),
        "clientPort": flow.client_port,
        "times": _write_times(flow),
        "durations": _write_durations(flow),
        "totalSize": flow.sent_bytes("client") + flow.sent_bytes("server"),
        "request": _write_request(request),
        "response": _write_response(flow.response),
    }
    if request.port != DEFAULT_PORTS.get(request.scheme):
        entry["port"] = request.port
    if not is_connect:
        entry["path"] = request.path
    if is_websocket:
        entry["request"] |= _frames_as_body(websocket.write_messages(flow.frames, "client"))
        entry["response"] |= _frames_as_body(websocket.write_messages(flow.frames, "server"))
    return entry | non_empty(errorMessage=flow.error, notes="\n".join(flow.notes))


def _write_state(flow: Flow) -> str:
    if flow.error:
        return "EXCEPTION"
    if not flow.pending:
        return "COMPLETE"
    if flow.response:
        return "RECEIVING_RESPONSE_BODY"
    return "RECEIVED_REQUEST_BODY"


def _write_version(side: Side) -> str | None:
    if side.version == "HTTP/2":
        return "HTTP/2.0"
    return side.version


def _write_address(name: str, address: str | None) -> str | None:
    if not address:
        return None
    return f"{name}/{address}"


def _write_times(flow: Flow) -> dict[str, str | None]:
    def time_after(*phases: Phase) -> str:
        return format_time(flow.started + sum(flow.timings.get(phase, 0) for phase in phases) / 1000)

    setup: tuple[Phase, ...] = ("blocked", "dns", "connect", "ssl")
    times = {
        "start": format_time(flow.started),
        "requestBegin": time_after(*setup),
        "requestComplete": time_after(*setup, "send"),
        "responseBegin": None,
        "end": None,
    }
    if flow.response:
        times["responseBegin"] = time_after(*setup, "send", "wait")
    if flow.duration_ms is not None:
        times["end"] = format_time(flow.started + flow.duration_ms / 1000)
    return times


def _write_durations(flow: Flow) -> dict[str, int | None]:
    timings = with_ssl_in_connect(flow.timings)
    durations = {"total": _rounded(flow.duration_ms)}
    for phase, name in _DURATION_NAMES.items():
        durations[name] = _rounded(timings.get(phase))
    return durations


def _rounded(milliseconds: float | None) -> int | None:
    if milliseconds is None:
        return None
    return round(milliseconds)


def _write_request(request: Request) -> JsonObject:
    target = request.target
    if request.method == "CONNECT":
        target = request.authority
    return _write_side(request, f"{request.method} {target} {_write_version(request) or ''}")


def _write_response(response: Response | None) -> JsonObject:
    if response is None:
        return {"sizes": {"headers": 0, "body": 0}, "mimeType": None, "charset": None, "contentEncoding": None}
    status_line = f"{_write_version(response) or ''} {response.status or 0} {response.reason}"
    return {"status": response.status, **_write_side(response, status_line)}


def _write_side(side: Side, first_line: str) -> JsonObject:
    media_type, charset = split_content_type(side.content_type)
    fields: JsonObject = {
        "sizes": {"headers": 0, "body": side.body.size},
        "mimeType": media_type or None,
        "charset": charset,
        "contentEncoding": side.headers.get("content-encoding"),
        "header": {"firstLine": first_line.rstrip(), "headers": named_values(side.headers)},
    }
    if not side.body.is_recorded and not side.body.size:
        fields["body"] = {"cut": True}  # There is no size to show that the body is missing.
    elif side.body.data:
        fields["body"] = _write_body(side, charset)
    return fields


def _write_body(side: Side, charset: str | None) -> JsonObject:
    decoded = bodies.decoded_data(side)
    text = bodies.exact_text(decoded or b"", side.content_type)
    body: JsonObject = {"text": text, "charset": charset or "utf-8"}
    if not text:
        body = _base64_body(decoded or side.body.data)
    if bodies.content_encoding(side.headers):
        body["decoded"] = decoded is not None
    if side.body.is_cut:
        body["cut"] = True
    return body | non_empty(inexact=bodies.is_inexact(side.body))


def _frames_as_body(frames: bytes) -> JsonObject:
    if not frames:
        return {}
    return {"sizes": {"headers": 0, "body": len(frames)}, "body": _base64_body(frames)}


def _base64_body(data: bytes) -> JsonObject:
    return {"encoding": "base64", "encoded": base64.b64encode(data).decode("ascii")}
