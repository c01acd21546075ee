"""Reading HAR 1.2, including the ways in which browsers, proxies and API clients depart from it."""

import io
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from flowtap.formats import bodies, websocket
from flowtap.formats.charles.chlsj import UNEXPLAINED_FAILURE, is_in_flight
from flowtap.formats.entries import CONTROL_REQUEST, EntryError, EntryResult, Ignored, convert_each
from flowtap.formats.fields import (
    PHASES,
    JsonObject,
    as_body_text,
    as_bytes,
    as_count,
    as_epoch,
    as_fields,
    as_headers,
    as_lines,
    as_milliseconds,
    as_objects,
    as_phases,
    as_side,
    as_start,
    as_status,
    as_text,
    as_timings,
    as_version,
)
from flowtap.formats.har import forms
from flowtap.formats.json_stream import array_items
from flowtap.formats.own_fields import read_own_fields
from flowtap_store.model.body import Body
from flowtap_store.model.flow import CHARLES_CONTROL_HOST, Flow, Phase, Source
from flowtap_store.model.headers import Headers, split_content_type
from flowtap_store.model.message import Message, Sender
from flowtap_store.model.sides import Request, Response
from flowtap_store.model.text import to_bytes
from flowtap_store.model.url import join_url
from flowtap_store.units import MB

_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0e-\x1f\x80-\x9f]")
_FIREFOX_BODY_LIMIT = MB


def read_har(file: io.BufferedReader) -> Iterator[EntryResult]:
    return convert_each(array_items(file, "log", "entries"), _flow)


def _flow(entry: Any, key: str, source: Source) -> Flow | Ignored:
    if not isinstance(entry, dict) or not isinstance(entry.get("request"), dict):
        raise EntryError("it has no request")
    sent = entry["request"]
    request = _request(sent)
    received = as_side(entry, "response")
    if request.host == CHARLES_CONTROL_HOST:
        return CONTROL_REQUEST

    own = as_fields(entry.get("_flowtap"))
    charles_state = as_text(received.get("_charlesStatus"))
    messages = as_objects(entry.get("_webSocketMessages"))
    error = _error(entry, received, messages)
    pending = own.get("pending") is True or (is_in_flight(charles_state) and not error)
    duration = None
    if not pending and not own.get("untimed"):
        duration = as_milliseconds(entry.get("time"))
    notes = as_lines(entry.get("comment")) + as_lines(sent.get("comment")) + as_lines(received.get("comment"))
    flow = Flow(
        key=key,
        source=source,
        started=as_start(entry.get("startedDateTime")),
        request=request,
        response=_response(received, request.method, as_objects(entry.get("_eventSourceMessages"))),
        duration_ms=duration,
        timings=_timings(entry, own),
        error=error,
        pending=pending,
        client=as_text(entry.get("_clientAddress")) or None,
        client_port=as_count(entry.get("_clientPort")) or None,
        server_address=as_text(entry.get("serverIPAddress")).strip("[]") or None,
        frames=tuple(_frames(messages)),
        notes=tuple(notes),
        replayed=own.get("replayed") is True,
        **read_own_fields(own, error),
    )
    if charles_state and not flow.frames and websocket.is_upgrade(flow.response):
        return websocket.with_bodies_as_messages(flow)
    return flow


def _error(entry: JsonObject, received: JsonObject, messages: list[JsonObject]) -> str | None:
    """Find the error. Each tool has its own field for it."""
    causes = [received.get("_error"), entry.get("_error"), received.get("_failureText"), received.get("_errorMessage")]
    causes += [message.get("data") for message in messages if message.get("type") == "error"]
    for cause in causes:
        text = as_text(cause)
        if isinstance(cause, dict):
            text = as_text(cause.get("message") or cause.get("code"))
        if text:
            return text
    if received.get("_charlesStatus") == "EXCEPTION":
        return UNEXPLAINED_FAILURE
    return None


def _timings(entry: JsonObject, own: JsonObject) -> dict[Phase, float]:
    if "timings" in own:
        return as_phases(own["timings"])
    return as_timings(entry.get("timings"), PHASES, as_milliseconds(entry.get("time")))


def _headers(side: JsonObject) -> Headers:
    return as_headers(side.get("_headers") or side.get("headers"))


def _request(sent: JsonObject) -> Request:
    method = as_text(sent.get("method")).strip()
    url = _url(sent, method)
    headers = _headers(sent)
    return Request(
        method=method,
        url=url,
        version=as_version(sent.get("httpVersion")),
        headers=_with_listed_cookies(headers, sent),
        body=_request_body(sent, headers),
        trailers=as_headers(sent.get("_trailers")),
    )


def _url(sent: JsonObject, method: str) -> str:
    url = sent.get("_url") or sent.get("url")
    if not url or not isinstance(url, str):
        raise EntryError("its request has no URL")
    if method == "CONNECT":
        return _tunnel_url(as_text(url))
    return _with_listed_query(as_text(url), sent)


def _tunnel_url(url: str) -> str:
    """Return one form for what tools write as `host:443`, `http://host:443` or `https://host:443/`."""
    authority = url.rpartition("://")[2]
    tunnel = Request(method="CONNECT", url=f"https://{authority}")
    return join_url("https", tunnel.host, tunnel.port)


def _with_listed_query(url: str, sent: JsonObject) -> str:
    """Add the query to a URL that has none. API clients put it only in `queryString`."""
    if "?" in url or "#" in url:
        return url
    query = _named_pairs(sent.get("queryString"))
    if not query:
        return url
    return f"{url}?{urlencode(query, errors='surrogateescape')}"


def _with_listed_cookies(headers: Headers, sent: JsonObject) -> Headers:
    """Add a Cookie header if there is none. API clients put the cookies from their jar only in `cookies`."""
    if headers.get("cookie") is not None:
        return headers
    cookies = _named_pairs(sent.get("cookies"))
    if not cookies:
        return headers
    return headers.with_value("Cookie", "; ".join(f"{name}={value}" for name, value in cookies))


def _named_pairs(items: object) -> list[tuple[str, str]]:
    pairs = [(as_text(item.get("name")), as_text(item.get("value"))) for item in as_objects(items)]
    return [(name, value) for name, value in pairs if name]


def _request_body(sent: JsonObject, headers: Headers) -> Body:
    posted = as_fields(sent.get("postData") or sent.get("_content"))
    size = as_count(sent.get("bodySize"))
    length = headers.declared_length
    mime_type = as_text(posted.get("mimeType"))
    content_type = headers.get("content-type") or mime_type

    data = _data(posted, content_type, size)
    parameters = as_objects(posted.get("params"))
    lacks_files = False
    if parameters and not data:
        data, mime_type = forms.rebuild_form(parameters, content_type, length or size)
        lacks_files = forms.lacks_files(parameters)
    elif forms.is_multipart(content_type):
        lacks_files = len(data) < (length or 0)  # Browsers leave out the files that were uploaded.

    if data:
        if lacks_files and "_cut" not in posted:
            size = length
        body = _body(data, posted, headers, size, looks_cut=lacks_files)
    elif size or length or posted.get("_unrecorded") or sent.get("_requestBodyStatus"):
        body = Body.unrecorded(size or length or None)
    else:
        body = Body()
    return bodies.with_content_type(body, headers, mime_type)


def _response(received: JsonObject, method: str, events: list[JsonObject]) -> Response | None:
    status = as_status(received.get("status"))
    headers = _headers(received)
    content = as_fields(received.get("content"))
    if not (status or headers or content.get("text")):
        return None

    mime_type = as_text(content.get("mimeType"))
    size = as_count(content.get("size"))
    sent_size = as_count(received.get("bodySize"))
    data = _data(content, headers.get("content-type") or mime_type, size) or _event_stream(events)
    if data:
        # Firefox cuts a long body, and shows that only by a size that is larger than the text.
        looks_cut = _FIREFOX_BODY_LIMIT <= len(data) < (size or 0) / 1.01
        body = _body(data, content, headers, sent_size, looks_cut=looks_cut)
    elif content.get("_unrecorded") or not bodies.has_no_body(method, status):
        body = _body_without_text(content, size, sent_size, headers.declared_length)
    else:
        body = Body()
    return Response(
        status=status,
        reason=as_text(received.get("statusText")),
        version=as_version(received.get("httpVersion")),
        headers=headers,
        body=bodies.with_content_type(body, headers, mime_type),
        trailers=as_headers(received.get("_trailers")),
    )


def _body_without_text(content: JsonObject, size: int | None, sent_size: int | None, length: int | None) -> Body:
    """Return an empty body if some field says so and none says otherwise. Otherwise it was not recorded."""
    if size or length or content.get("_unrecorded"):
        return Body.unrecorded(size or length or None)
    if 0 in (size, sent_size, length) or (content.get("text") == "" and not sent_size):
        return Body()
    return Body.unrecorded(sent_size)


def _data(content: JsonObject, content_type: str, size: int | None) -> bytes:
    """Return the bytes that the `text` of a `content` or a `postData` stands for."""
    if isinstance(content.get("text"), dict | list):
        raise EntryError("a body's text is not a string")
    encoding = as_text(content.get("encoding") or content.get("_encoding")).lower()
    if encoding == "base64":
        return as_bytes(content.get("text"), "a body")
    text = as_body_text(content.get("text"))
    if encoding == "latin-1" or _was_read_as_latin1(text, content_type, size):
        return bodies.latin1_bytes(text)
    return bodies.encode_text(text, content_type)


def _was_read_as_latin1(text: str, content_type: str, size: int | None) -> bool:
    """Whether each character stands for one byte. mitmproxy and Firefox do that if no charset is declared."""
    if size != len(text) or text.isascii():
        return False
    _, charset = split_content_type(content_type)
    if charset:
        return False
    return bodies.repair_latin1(text) != text or bool(_CONTROL_CHARACTER.search(text))


def _body(data: bytes, content: JsonObject, headers: Headers, sent_size: int | None, *, looks_cut: bool) -> Body:
    """Make a body that has data. Our own `_cut` field overrules `looks_cut`."""
    encoding = bodies.content_encoding(headers)
    decompressed = bool(encoding) and not (content.get("_compressed") or bodies.is_compressed(data, encoding))
    whole_size = bodies.size_if_cut(content.get("text"), data, sent_size or as_count(content.get("size")))
    cut = bool(whole_size or content.get("_cut", looks_cut))
    return bodies.recorded_body(data, size=whole_size or sent_size, decompressed=decompressed, cut=cut)


def _event_stream(events: list[JsonObject]) -> bytes:
    """Rebuild the body of an EventSource. Chrome keeps only its events."""
    lines = []
    for event in events:
        name = as_text(event.get("eventName"))
        if name:
            lines.append(f"event: {name}\n")
        event_id = as_text(event.get("eventId"))
        if event_id:
            lines.append(f"id: {event_id}\n")
        lines += [f"data: {line}\n" for line in as_text(event.get("data")).split("\n")]
        lines.append("\n")
    return to_bytes("".join(lines))


def _frames(messages: list[JsonObject]) -> Iterator[Message]:
    for message in messages:
        opcode: int | None = websocket.TEXT
        if message.get("opcode") is not None:
            opcode = as_count(message["opcode"])
        if opcode in (websocket.TEXT, websocket.BINARY) and message.get("type") != "error":
            yield _frame(message, opcode)


def _frame(message: JsonObject, opcode: int) -> Message:
    text = message.get("data")
    data = as_bytes(text, "a WebSocket message") if opcode == websocket.BINARY else to_bytes(as_body_text(text))
    whole_size = as_count(message.get("_size")) or bodies.size_if_cut(text, data, None)
    sender: Sender = "server"
    if as_text(message.get("type")).lower() in ("send", "sent"):
        sender = "client"
    return Message(
        sender=sender,
        kind=websocket.message_kind(opcode),
        body=bodies.recorded_body(data, size=whole_size, cut=whole_size is not None),
        time=as_epoch(message.get("time")),
    )
