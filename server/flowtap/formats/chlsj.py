"""Charles's JSON session, `.chlsj`. Its XML and zip sessions are read by way of the same entries."""

import base64
import io
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from flowtap.formats import bodies, websocket
from flowtap.formats.entries import EntryError, Ignored, Outcome, convert_each
from flowtap.formats.fields import (
    Fields,
    as_body_text,
    as_bytes,
    as_count,
    as_fields,
    as_headers,
    as_milliseconds,
    as_side,
    as_start,
    as_status,
    as_text,
    as_timings,
    as_version,
    named_values,
    with_ssl_in_connect,
)
from flowtap.formats.json_stream import array_items, write_items
from flowtap_store.model.body import Body
from flowtap_store.model.error_kind import read_error_kind
from flowtap_store.model.flow import CHARLES_CONTROL_HOST, Flow, Phase, Source
from flowtap_store.model.headers import Headers, split_content_type
from flowtap_store.model.message import Sender
from flowtap_store.model.sides import Request, Response, Side
from flowtap_store.model.text import to_bytes
from flowtap_store.model.url import DEFAULT_PORTS, join_url
from flowtap_store.units import format_time

CONTROL_REQUEST = Ignored(f"{CHARLES_CONTROL_HOST} request")
UNEXPLAINED_FAILURE = "Charles recorded a failure without its cause"

_DURATIONS: dict[Phase, str] = {
    "dns": "dns",
    "connect": "connect",
    "ssl": "ssl",
    "send": "request",
    "wait": "latency",
    "receive": "response",
}


def read_chlsj(file: io.BufferedReader) -> Iterator[Outcome]:
    return convert_each(array_items(file), flow_unless_control)


def write_chlsj(flows: Iterable[Flow], out: BinaryIO) -> None:
    entries = map(entry_from_flow, flows)
    write_items(map(without_nulls, entries), out)  # Charles writes nulls itself, but Charles 5 refuses to import them.
    out.write(b"\n")


def without_nulls(value: Any) -> Any:
    """A copy of a JSON value without the members that are null, at any depth."""
    if isinstance(value, dict):
        return {name: without_nulls(child) for name, child in value.items() if child is not None}
    if isinstance(value, list):
        return [without_nulls(child) for child in value]
    return value


def is_control_entry(entry: object) -> bool:
    """Requests to Charles's Web Interface hold its password and whole earlier exports."""
    return as_text(as_fields(entry).get("host")).lower() == CHARLES_CONTROL_HOST


def is_in_flight(state: str) -> bool:
    return state.upper().startswith(("RECEIV", "SEND", "SENT", "CONNECT", "WAIT"))


def flow_unless_control(entry: Any, key: str, source: Source) -> Flow | Ignored:
    return CONTROL_REQUEST if is_control_entry(entry) else flow_from_entry(entry, key, source)


def flow_from_entry(entry: Fields, key: str, source: Source) -> Flow:
    """
    Raises:
        EntryError: It is no Charles entry, or a damaged one.
    """
    if not isinstance(entry, dict) or not isinstance(entry.get("host"), str):
        raise EntryError("it is not a Charles entry with a host")
    state, durations = as_text(entry.get("status")).upper(), as_fields(entry.get("durations"))
    error = as_text(entry.get("errorMessage")) or as_text(entry.get("exception"))
    error = error or (UNEXPLAINED_FAILURE if state in ("EXCEPTION", "FAILED") else "")
    pending, total = is_in_flight(state) and not error, as_milliseconds(durations.get("total"))
    request = _request(entry)
    flow = Flow(
        key=key,
        source=source,
        started=as_start(as_fields(entry.get("times")).get("start")),
        request=request,
        response=_response(as_side(entry, "response"), request),
        duration_ms=None if pending else total,
        timings=as_timings(durations, _DURATIONS, None),
        error=error or None,
        error_kind=read_error_kind(error),
        pending=pending,
        client=_address(entry.get("clientAddress")),
        client_port=as_count(entry.get("clientPort")) or None,
        server_address=_address(entry.get("remoteAddress")),
        notes=tuple(filter(None, as_text(entry.get("notes")).splitlines())),
    )
    was_refused = (flow.status or 0) >= 300
    has_frames = (entry.get("webSocket") is True and not was_refused) or websocket.is_upgrade(flow.response)
    return websocket.with_bodies_as_messages(flow) if has_frames else flow


def _request(entry: Fields) -> Request:
    sent, method = as_side(entry, "request"), as_text(entry.get("method")).strip()
    version, headers = as_version(entry.get("protocolVersion")), _headers(sent)
    return Request(method=method, url=_url(entry, method), version=version, headers=headers, body=_body(sent, headers))


def _response(received: Fields, request: Request) -> Response | None:
    status, headers = as_status(received.get("status")), _headers(received)
    if not (status or headers or received.get("body")):
        return None
    is_empty = bodies.has_no_body(request.method, status) and status != 101 and not received.get("body")
    line_version, _, rest = as_text(as_fields(received.get("header")).get("firstLine")).partition(" ")
    return Response(
        status=status,
        reason=rest.partition(" ")[2],
        version=as_version(line_version) or request.version,
        headers=headers,
        body=Body() if is_empty else _body(received, headers),
    )


def _url(entry: Fields, method: str) -> str:
    """Map Remote changes `actualPort`, so only `port` says what the app asked for."""
    host, port = as_text(entry["host"]).strip(), as_count(entry.get("port")) or None
    if method == "CONNECT":
        return join_url("https", host, port or as_count(entry.get("actualPort")) or None)
    scheme, query = as_text(entry.get("scheme")).strip().lower() or "http", entry.get("query")
    target = bodies.mend_latin1(as_text(entry.get("path")) + ("" if query is None else f"?{as_text(query)}"))
    return join_url(scheme, host, port, target) if host else f"{scheme}:{target}"


def _address(written: object) -> str | None:
    """Java writes `name/1.2.3.4`."""
    address = as_text(written).rpartition("/")[2]
    return None if address in ("", "<unresolved>") else address


def _headers(side: Fields) -> Headers:
    headers = as_headers(as_fields(side.get("header")).get("headers"))
    return Headers((name, bodies.mend_latin1(value)) for name, value in headers)


def _data(side: Fields, content_type: str) -> bytes:
    body = as_fields(side.get("body"))
    if isinstance(data := body.get("bytes"), bytes):  # A member of a zip session.
        return data
    if body.get("encoded") is not None:
        return as_bytes(body["encoded"], "a body")
    text = as_body_text(body.get("text"))
    if body.get("charset", side.get("charset")):
        return bodies.encode_text(text, content_type)
    return bodies.latin1_bytes(text) or to_bytes(text)


def _body(side: Fields, headers: Headers) -> Body:
    written, size = as_fields(side.get("body")), as_count(as_fields(side.get("sizes")).get("body"))
    media_type, charset = as_text(side.get("mimeType")), as_text(side.get("charset"))
    content_type = f"{media_type}; charset={charset}" if media_type and charset else media_type
    data = _data(side, headers.get("content-type") or content_type)
    if not data:
        size = bodies.content_length(headers) if size is None else size
        is_missing = (size and not written.get("decoded")) or written.get("cut")
        return bodies.typed(Body.unrecorded(size or None) if is_missing else Body(), headers, content_type)
    long_size = bodies.size_if_cut(written.get("encoded") or written.get("text"), data, size)
    cut, encoding = bool(long_size or written.get("cut")), bodies.content_encoding(headers)
    if "encoded" in written and not (encoding or headers.get("transfer-encoding")):
        cut = cut or len(data) < (size or 0)  # It began before the session was cleared.
    decompressed = bool(encoding) and _is_decoded(written, data, size, encoding)
    body = bodies.recorded_body(data, size=long_size or size, decompressed=decompressed, cut=cut)
    return bodies.typed(body, headers, content_type)


def _is_decoded(written: Fields, data: bytes, sent_size: int | None, encoding: str) -> bool:
    if written.get("decoded") is not None:
        return bool(written["decoded"])
    if "text" in written:
        return True
    # A short text can happen to be as long as it was when compressed.
    is_as_sent = sent_size == len(data) and bodies.exact_text(data, "") is None
    return not (is_as_sent or bodies.is_compressed(data, encoding))


def entry_from_flow(flow: Flow) -> Fields:
    request, response = flow.request, flow.response
    is_connect, timings = request.method == "CONNECT", with_ssl_in_connect(flow.timings)
    in_flight = "RECEIVING_RESPONSE_BODY" if response else "RECEIVED_REQUEST_BODY"
    target = request.authority if is_connect else request.target
    entry: Fields = {
        "status": "EXCEPTION" if flow.error else in_flight if flow.pending else "COMPLETE",
        "method": request.method,
        "protocolVersion": _charles_version(request),
        "scheme": request.scheme,
        "host": request.host,
        "port": None if request.port == DEFAULT_PORTS.get(request.scheme) else request.port,
        "actualPort": request.port,
        "path": None if is_connect else request.path,
        "query": request.query_string,
        "tunnel": is_connect and not flow.error,
        "webSocket": flow.is_websocket and (bool(flow.frames) or flow.status == 101),
        "remoteAddress": flow.server_address and f"{request.host}/{flow.server_address}",
        "clientAddress": flow.client and f"/{flow.client}",
        "clientPort": flow.client_port,
        "times": _times(flow),
        "durations": {"total": _whole(flow.duration_ms)}
        | {name: _whole(timings.get(phase)) for phase, name in _DURATIONS.items()},
        "totalSize": sum(part.body.size for part in (*flow.sides.values(), *flow.frames)),
        "request": _side(request, f"{request.method} {target} {_charles_version(request) or ''}"),
        "response": {"sizes": {"headers": 0, "body": 0}, "mimeType": None, "charset": None, "contentEncoding": None},
    }
    senders: dict[str, Sender] = {"request": "client", "response": "server"}
    if response:
        status_line = f"{_charles_version(response) or ''} {response.status or 0} {response.reason}"
        entry["response"] = {"status": response.status, **_side(response, status_line)}
    for name, sender in senders.items():
        if entry["webSocket"] and (stream := websocket.write_messages(flow.frames, sender)):
            entry[name] |= {"sizes": {"headers": 0, "body": len(stream)}, "body": _b64(stream)}
    remarks = {"errorMessage": flow.error, "notes": "\n".join(flow.notes)}
    return entry | {name: text for name, text in remarks.items() if text}


def _charles_version(side: Side) -> str | None:
    return "HTTP/2.0" if side.version == "HTTP/2" else side.version


def _whole(milliseconds: float | None) -> int | None:
    return None if milliseconds is None else round(milliseconds)


def _times(flow: Flow) -> dict[str, str | None]:
    def after(*phases: Phase) -> str:
        return format_time(flow.started + sum(flow.timings.get(phase, 0) for phase in phases) / 1000)

    setup: tuple[Phase, ...] = ("blocked", "dns", "connect", "ssl")
    return {
        "start": after(),
        "requestBegin": after(*setup),
        "requestComplete": after(*setup, "send"),
        "responseBegin": after(*setup, "send", "wait") if flow.response else None,
        "end": None if flow.duration_ms is None else format_time(flow.started + flow.duration_ms / 1000),
    }


def _side(side: Side, first_line: str) -> Fields:
    media_type, charset = split_content_type(side.content_type)
    fields = {
        "sizes": {"headers": 0, "body": side.body.size},
        "mimeType": media_type or None,
        "charset": charset,
        "contentEncoding": side.headers.get("content-encoding"),
        "header": {"firstLine": first_line.rstrip(), "headers": named_values(side.headers)},
    }
    if not (side.body.is_recorded or side.body.size):  # No size is there to show that something is missing.
        return fields | {"body": {"cut": True}}
    return fields | {"body": _written_body(side, charset)} if side.body.data else fields


def _written_body(side: Side, charset: str | None) -> Fields:
    decoded = bodies.decoded_data(side)
    text = decoded and bodies.exact_text(decoded, side.content_type)
    body: Fields = {"text": text, "charset": charset or "utf-8"} if text else _b64(decoded or side.body.data)
    if bodies.content_encoding(side.headers):
        body["decoded"] = decoded is not None
    return body | {"cut": True} if side.body.is_cut else body


def _b64(data: bytes) -> Fields:
    return {"encoding": "base64", "encoded": base64.b64encode(data).decode("ascii")}
