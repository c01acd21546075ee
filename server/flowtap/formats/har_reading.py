"""Reading HAR 1.2, with the liberties that browsers, proxies and API clients take."""

import io
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from flowtap.formats import bodies, har_forms, websocket
from flowtap.formats.chlsj import CONTROL_REQUEST, UNEXPLAINED_FAILURE, is_in_flight
from flowtap.formats.entries import EntryError, Ignored, Outcome, convert_each
from flowtap.formats.fields import (
    PHASES,
    Fields,
    as_body_text,
    as_bytes,
    as_count,
    as_epoch,
    as_error_kind,
    as_fields,
    as_headers,
    as_list,
    as_milliseconds,
    as_phases,
    as_side,
    as_start,
    as_status,
    as_text,
    as_timings,
    as_version,
)
from flowtap.formats.json_stream import array_items
from flowtap_store.model.body import Body
from flowtap_store.model.flow import CHARLES_CONTROL_HOST, Flow, Phase, Source
from flowtap_store.model.headers import Headers, split_content_type
from flowtap_store.model.message import Message
from flowtap_store.model.sides import Request, Response
from flowtap_store.model.text import to_bytes
from flowtap_store.model.url import join_url
from flowtap_store.units import MB

_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0e-\x1f\x80-\x9f]")
_FIREFOX_BODY_LIMIT = MB


def read_har(file: io.BufferedReader) -> Iterator[Outcome]:
    return convert_each(array_items(file, "log", "entries"), _flow)


def _flow(entry: Any, key: str, source: Source) -> Flow | Ignored:
    if not isinstance(entry, dict) or not isinstance(entry.get("request"), dict):
        raise EntryError("it has no request")
    request, received = _request(entry["request"]), as_side(entry, "response")
    if request.host == CHARLES_CONTROL_HOST:
        return CONTROL_REQUEST
    state, own = as_text(received.get("_charlesStatus")), as_fields(entry.get("_flowtap"))
    messages = [as_fields(one) for one in as_list(entry.get("_webSocketMessages"))]
    error = _error(entry, received, messages) or (UNEXPLAINED_FAILURE if state == "EXCEPTION" else None)
    pending = own.get("pending") is True or (is_in_flight(state) and not error)
    total = as_milliseconds(entry.get("time"))
    comments = (as_text(part.get("comment")) for part in (entry, entry["request"], received))
    flow = Flow(
        key=key,
        source=source,
        started=as_start(entry.get("startedDateTime")),
        request=request,
        response=_response(received, request.method, as_list(entry.get("_eventSourceMessages"))),
        duration_ms=None if pending or own.get("untimed") else total,
        timings=_timings(as_fields(entry.get("timings")), total, own),
        error=error,
        error_kind=as_error_kind(own, error),
        pending=pending,
        client=as_text(entry.get("_clientAddress")) or None,
        client_port=as_count(entry.get("_clientPort")) or None,
        server_address=as_text(entry.get("serverIPAddress")).strip("[]") or None,
        frames=tuple(_frames(messages)),
        notes=tuple(line for comment in comments for line in comment.splitlines() if line),
        mocked=own.get("mocked") is True,
        only_delayed=own.get("only_delayed") is True,
        replayed=own.get("replayed") is True,
        lost_parts=as_count(own.get("lost_parts")) or 0,
        rpc=as_text(own.get("rpc")) or None,
        tool=as_text(own.get("tool")) or None,
    )
    has_raw_frames = state and not flow.frames and websocket.is_upgrade(flow.response)
    return websocket.with_bodies_as_messages(flow) if has_raw_frames else flow


def _error(entry: Fields, received: Fields, messages: list[Fields]) -> str | None:
    causes = [received.get("_error"), entry.get("_error"), received.get("_failureText"), received.get("_errorMessage")]
    causes += [message.get("data") for message in messages if message.get("type") == "error"]
    return next(filter(None, map(_cause, causes)), None)


def _cause(error: object) -> str:
    return as_text(error.get("message") or error.get("code")) if isinstance(error, dict) else as_text(error)


def _timings(written: Fields, total: float | None, own: Fields) -> dict[Phase, float]:
    if "timings" in own:
        return as_phases(own["timings"])
    return as_timings(written, PHASES, total)


def _headers(side: Fields) -> Headers:
    return as_headers(side.get("_headers") or side.get("headers"))


def _request(sent: Fields) -> Request:
    method, url = as_text(sent.get("method")).strip(), sent.get("_url") or sent.get("url")
    if not url or not isinstance(url, str):
        raise EntryError("its request has no URL")
    headers = _headers(sent)
    return Request(
        method=method,
        url=_tunnel_url(as_text(url)) if method == "CONNECT" else _with_query(as_text(url), sent),
        version=as_version(sent.get("httpVersion")),
        headers=_with_cookies(headers, sent),
        body=_request_body(sent, headers),
        trailers=as_headers(sent.get("_trailers")),
    )


def _pairs(listed: object) -> list[tuple[str, str]]:
    pairs = ((as_text(one.get("name")), as_text(one.get("value"))) for one in map(as_fields, as_list(listed)))
    return [(name, value) for name, value in pairs if name]


def _with_query(url: str, sent: Fields) -> str:
    """API clients list the query, and leave it out of the URL."""
    if "?" in url or "#" in url or not (query := _pairs(sent.get("queryString"))):
        return url
    return f"{url}?{urlencode(query, errors='surrogateescape')}"


def _with_cookies(headers: Headers, sent: Fields) -> Headers:
    """They do the same with the cookies from their jar."""
    if headers.get("cookie") is not None or not (cookies := _pairs(sent.get("cookies"))):
        return headers
    return headers.with_value("Cookie", "; ".join(f"{name}={value}" for name, value in cookies))


def _tunnel_url(written: str) -> str:
    """Tools write `host:443`, `http://host:443` and `https://host:443/`."""
    tunnel = Request(method="CONNECT", url=f"https://{written.rpartition('://')[2]}")
    return join_url("https", tunnel.host, tunnel.port)


def _request_body(sent: Fields, headers: Headers) -> Body:
    posted = as_fields(sent.get("postData") or sent.get("_content"))
    size, length = as_count(sent.get("bodySize")), bodies.content_length(headers)
    mime_type = as_text(posted.get("mimeType"))
    content_type = headers.get("content-type") or mime_type
    data, lacks_files = _data(posted, content_type, size), False
    if not data and (parameters := [as_fields(one) for one in as_list(posted.get("params"))]):
        data, mime_type = har_forms.rebuild_form(parameters, content_type, length or size)
        lacks_files = har_forms.lacks_files(parameters)
    elif har_forms.is_multipart(content_type):
        lacks_files = len(data) < (length or 0)  # Browsers leave out the files that were uploaded.
    if not data:
        is_missing = size or length or posted.get("_unrecorded") or sent.get("_requestBodyStatus")
        return bodies.typed(Body.unrecorded(size or length or None) if is_missing else Body(), headers, mime_type)
    sent_size = length if lacks_files and "_cut" not in posted else size
    return bodies.typed(_body(data, posted, headers, sent_size, cut=lacks_files), headers, mime_type)


def _response(received: Fields, method: str, events: list[Any]) -> Response | None:
    status, headers, content = as_status(received.get("status")), _headers(received), as_fields(received.get("content"))
    if not (status or headers or content.get("text")):
        return None
    mime_type = as_text(content.get("mimeType"))
    size, sent_size = as_count(content.get("size")), as_count(received.get("bodySize"))
    if data := _data(content, headers.get("content-type") or mime_type, size) or _event_stream(events):
        body = _body(data, content, headers, sent_size, cut=_FIREFOX_BODY_LIMIT <= len(data) < (size or 0) / 1.01)
    elif content.get("_unrecorded") or not bodies.has_no_body(method, status):
        body = _absent_body(content, size, sent_size, bodies.content_length(headers))
    else:
        body = Body()
    return Response(
        status=status,
        reason=as_text(received.get("statusText")),
        version=as_version(received.get("httpVersion")),
        headers=headers,
        body=bodies.typed(body, headers, mime_type),
        trailers=as_headers(received.get("_trailers")),
    )


def _absent_body(content: Fields, size: int | None, sent_size: int | None, length: int | None) -> Body:
    """It is empty only if something says so and nothing says otherwise."""
    if size or length or content.get("_unrecorded"):
        return Body.unrecorded(size or length or None)
    is_empty = 0 in (size, sent_size, length) or (content.get("text") == "" and not sent_size)
    return Body() if is_empty else Body.unrecorded(sent_size)


def _data(content: Fields, content_type: str, size: int | None) -> bytes:
    if isinstance(content.get("text"), dict | list):
        raise EntryError("a body's text is not a string")
    encoding = as_text(content.get("encoding") or content.get("_encoding")).lower()
    if encoding == "base64":
        return as_bytes(content.get("text"), "a body")
    text = as_body_text(content.get("text"))
    if encoding == "latin-1" or _was_read_as_latin1(text, content_type, size):
        return bodies.latin1_bytes(text) or to_bytes(text)
    return bodies.encode_text(text, content_type)


def _was_read_as_latin1(text: str, content_type: str, size: int | None) -> bool:
    """mitmproxy and Firefox do so where no charset is declared. Each character is then one byte."""
    if size != len(text) or text.isascii() or split_content_type(content_type)[1]:
        return False
    return bodies.mend_latin1(text) != text or bool(_CONTROL_CHARACTER.search(text))


def _body(data: bytes, content: Fields, headers: Headers, sent_size: int | None, *, cut: bool) -> Body:
    encoding = bodies.content_encoding(headers)
    decompressed = bool(encoding) and not (content.get("_compressed") or bodies.is_compressed(data, encoding))
    long_size = bodies.size_if_cut(content.get("text"), data, sent_size or as_count(content.get("size")))
    cut = bool(long_size or content.get("_cut", cut))
    return bodies.recorded_body(data, size=long_size or sent_size, decompressed=decompressed, cut=cut)


def _event_stream(events: list[Any]) -> bytes:
    """Chrome keeps the events of an EventSource in place of its body."""
    lines = []
    for event in map(as_fields, events):
        named = {"event": as_text(event.get("eventName")), "id": as_text(event.get("eventId"))}
        lines += [f"{name}: {value}\n" for name, value in named.items() if value]
        lines += [*(f"data: {line}\n" for line in as_text(event.get("data")).split("\n")), "\n"]
    return to_bytes("".join(lines))


def _frames(messages: list[Fields]) -> Iterator[Message]:
    for message in messages:
        opcode = websocket.TEXT if message.get("opcode") is None else as_count(message["opcode"])
        if opcode not in (websocket.TEXT, websocket.BINARY) or message.get("type") == "error":
            continue
        written, is_binary = message.get("data"), opcode == websocket.BINARY
        data = as_bytes(written, "a WebSocket message") if is_binary else to_bytes(as_body_text(written))
        size = as_count(message.get("_size")) or bodies.size_if_cut(written, data, None)
        yield Message(
            sender="client" if as_text(message.get("type")).lower() in ("send", "sent") else "server",
            kind=websocket.message_kind(opcode),
            body=bodies.recorded_body(data, size=size, cut=size is not None),
            time=as_epoch(message.get("time")),
        )
