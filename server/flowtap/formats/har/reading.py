"""Reading HAR 1.2, including the ways in which browsers, proxies and API clients depart from it."""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlencode

from flowtap.formats import bodies, websocket
from flowtap.formats.archive import Archive
from flowtap.formats.charles.chlsj import UNEXPLAINED_FAILURE, is_in_flight
from flowtap.formats.entries import CONTROL_REQUEST, EntryError, EntryResult, Ignored, RecordingError, convert_each
from flowtap.formats.fields import (
    PHASES,
    JsonObject,
    as_body_text,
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
    as_string,
    as_timings,
    as_tunnel_url,
    as_version,
    from_base64,
)
from flowtap.formats.har import forms
from flowtap.formats.har.content import read_content
from flowtap.formats.har.side_files import SideFileReader, attach_side_files, read_from_archive, read_from_folder
from flowtap.formats.json_stream import array_items, find_value
from flowtap.formats.own_fields import ORIGINAL_PARTS, read_own_fields
from flowtap.formats.pages import read_pages
from flowtap.formats.reading import open_again
from flowtap_store.model.body import Body
from flowtap_store.model.flow import CHARLES_CONTROL_HOST, Flow, Phase, Source
from flowtap_store.model.headers import Headers
from flowtap_store.model.message import Message, Sender
from flowtap_store.model.page_load import PageLoad
from flowtap_store.model.sides import Request, Response
from flowtap_store.model.text import to_bytes
from flowtap_store.units import MB

_FIREFOX_BODY_LIMIT = MB


def read_har(file: io.BufferedReader) -> Iterator[EntryResult]:
    folder = Path(file.name).resolve().parent
    return _read(file, partial(open_again, file), partial(read_from_folder, folder))


def read_zipped_har(file: io.BufferedReader) -> Iterator[EntryResult]:
    """Read a zip that holds a HAR and its side files, as Playwright writes it."""
    archive = Archive(file)
    names = [name for name in archive.members if name.lower().endswith(".har") and not name.startswith("__MACOSX/")]
    if len(names) > 1:
        raise RecordingError(f"it is a zip of {len(names)} HARs. Unpack it, and import those")
    count = 0
    for name in names:
        open_har = partial(archive.stream, archive.members[name])
        with open_har() as har:
            for result in _read(har, open_har, partial(read_from_archive, archive, PurePosixPath(name).parent)):
                count += 1
                yield result
    archive.check_whole(count)


def _read(
    file: io.BufferedReader,
    open_har: Callable[[], AbstractContextManager[io.BufferedReader]],
    read_side_file: SideFileReader,
) -> Iterator[EntryResult]:
    @cache
    def pages() -> dict[str, PageLoad]:
        with open_har() as again:  # They may come after the entries.
            return read_pages(find_value(again, "log", "pages"))

    return convert_each(array_items(file, "log", "entries"), partial(_flow, pages=pages, read_side_file=read_side_file))


def _flow(
    entry: Any, key: str, source: Source, *, pages: Callable[[], dict[str, PageLoad]], read_side_file: SideFileReader
) -> Flow | Ignored:
    if not isinstance(entry, dict) or not isinstance(entry.get("request"), dict):
        raise EntryError("it has no request")
    missing_files = attach_side_files(entry, read_side_file)
    sent = entry["request"]
    request = _request(sent)
    received = as_side(entry, "response")
    if request.host == CHARLES_CONTROL_HOST:
        return CONTROL_REQUEST

    own = as_fields(entry.get("_flowtap"))
    charles_state = as_string(received.get("_charlesStatus"))
    messages = as_objects(entry.get("_webSocketMessages")) or _whistle_messages(entry, received)
    error = _error(entry, received, messages)
    pending = own.get("pending") is True or (is_in_flight(charles_state) and not error)
    duration = None
    if not pending and not own.get("untimed"):
        duration = as_milliseconds(entry.get("time"))
    notes = as_lines(entry.get("comment")) + as_lines(sent.get("comment")) + as_lines(received.get("comment"))
    page_id = as_string(entry.get("pageref"))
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
        client=as_string(entry.get("_clientAddress") or sent.get("ip")) or None,
        client_port=as_count(entry.get("_clientPort")) or None,
        server_address=as_string(entry.get("serverIPAddress") or received.get("ip")).strip("[]") or None,
        frames=tuple(_frames(messages)),
        notes=(*notes, *missing_files),
        page=pages().get(page_id) if page_id else None,
        initiator=_initiator(entry.get("_initiator")),
        replayed=own.get("replayed") is True,
        **read_own_fields(own, error),
    )
    original = as_fields(own.get("original"))
    if original:
        parts = {name: original.get(name) for name in ORIGINAL_PARTS}
        as_received = _flow(entry | parts | {"_flowtap": {}}, key, source, pages=pages, read_side_file=read_side_file)
        if isinstance(as_received, Flow):
            flow = flow.with_original(as_received)
    if charles_state and not flow.frames and websocket.is_upgrade(flow.response):
        return websocket.with_bodies_as_messages(flow)
    return flow


def _error(entry: JsonObject, received: JsonObject, messages: list[JsonObject]) -> str | None:
    """Find the error. Each tool has its own field for it."""
    causes = [received.get("_error"), entry.get("_error"), received.get("_failureText"), received.get("_errorMessage")]
    causes += [message.get("data") for message in messages if message.get("type") == "error"]
    for cause in causes:
        text = as_string(cause)
        if isinstance(cause, dict):
            text = as_string(cause.get("message") or cause.get("code"))
        if text:
            return text
    if received.get("_charlesStatus") == "EXCEPTION":
        return UNEXPLAINED_FAILURE
    if entry.get("whistleReqError") or entry.get("whistleResError") or entry.get("whistleCaptureError"):
        return "Whistle recorded a failure without its cause"
    return None


def _initiator(initiator: object) -> str | None:
    """Find the URL of what asked for a request. For a script, Chrome has only the stack of calls."""
    if isinstance(initiator, str):
        return as_string(initiator) or None
    places = [as_fields(initiator)]
    stack = as_fields(places[0].get("stack"))
    while stack:
        places += as_objects(stack.get("callFrames"))
        stack = as_fields(stack.get("parent"))
    urls = (place.get("url") for place in places)
    return next((as_string(url) for url in urls if url and isinstance(url, str)), None)


def _timings(entry: JsonObject, own: JsonObject) -> dict[Phase, float]:
    if "timings" in own:
        return as_phases(own["timings"])
    return as_timings(entry.get("timings"), PHASES, as_milliseconds(entry.get("time")))


def _headers(side: JsonObject) -> Headers:
    return as_headers(side.get("_headers") or side.get("headers"))


def _request(sent: JsonObject) -> Request:
    method = as_string(sent.get("method")).strip()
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
        return as_tunnel_url(as_string(url))
    return _with_listed_query(as_string(url), sent)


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
    pairs = [(as_string(item.get("name")), as_string(item.get("value"))) for item in as_objects(items)]
    return [(name, value) for name, value in pairs if name]


def _request_body(sent: JsonObject, headers: Headers) -> Body:
    posted = as_fields(sent.get("postData") or sent.get("_content"))
    size = as_count(sent.get("bodySize"))
    length = headers.declared_length
    mime_type = as_string(posted.get("mimeType"))
    content_type = headers.get("content-type") or mime_type

    found = read_content(posted, headers, size)
    parameters = as_objects(posted.get("params"))
    lacks_files = False
    if parameters and not found.data:
        data, mime_type = forms.rebuild_form(parameters, content_type, length or size)
        found = Body(data)
        lacks_files = forms.lacks_files(parameters)
    elif forms.is_multipart(content_type):
        lacks_files = len(found.data) < (length or 0)  # Browsers leave out the files that were uploaded.

    if found.data:
        if lacks_files and "_cut" not in posted:
            size = length
        body = _body(found, posted, headers, size, looks_cut=lacks_files)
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

    mime_type = as_string(content.get("mimeType"))
    size = as_count(content.get("size"))
    sent_size = as_count(received.get("bodySize"))
    found = read_content(content, headers, size)
    if not found.data:
        found = Body(_event_stream(events))
    if found.data:
        # Firefox cuts a long body, and shows that only by a size that is larger than the text.
        looks_cut = _FIREFOX_BODY_LIMIT <= len(found.data) < (size or 0) / 1.01
        body = _body(found, content, headers, sent_size, looks_cut=looks_cut)
    elif content.get("_unrecorded") or not bodies.has_no_body(method, status):
        body = _body_without_text(content, size, sent_size, headers.declared_length)
    else:
        body = Body()
    return Response(
        status=status,
        reason=as_string(received.get("statusText")),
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


def _body(found: Body, content: JsonObject, headers: Headers, sent_size: int | None, *, looks_cut: bool) -> Body:
    """Make a body from the data that was found. Our own `_cut` field overrules `looks_cut`."""
    encoding = bodies.content_encoding(headers)
    decompressed = bool(encoding) and not (content.get("_compressed") or bodies.is_compressed(found.data, encoding))
    if found.is_cut:
        sent_size = sent_size or as_count(content.get("size")) or found.size
    cut = bool(found.is_cut or content.get("_cut", looks_cut))
    body = bodies.recorded_body(found.data, size=sent_size, decompressed=decompressed, cut=cut)
    if found.problem and not body.is_cut:
        return bodies.as_inexact(body, headers.declared_length or sent_size)
    return body


def _event_stream(events: list[JsonObject]) -> bytes:
    """Rebuild the body of an EventSource. Chrome keeps only its events."""
    lines = []
    for event in events:
        name = as_string(event.get("eventName"))
        if name:
            lines.append(f"event: {name}\n")
        event_id = as_string(event.get("eventId"))
        if event_id:
            lines.append(f"id: {event_id}\n")
        lines += [f"data: {line}\n" for line in as_string(event.get("data")).split("\n")]
        lines.append("\n")
    return to_bytes("".join(lines))


def _whistle_messages(entry: JsonObject, received: JsonObject) -> list[JsonObject]:
    """Return a WebSocket's `frames` as Chrome writes messages, but with text too in `base64`."""
    if as_status(received.get("status")) != 101:
        return []
    messages: list[JsonObject] = []
    for frame in as_objects(entry.get("frames")):
        if frame.get("err"):
            messages.append({"type": "error", "data": frame["err"]})
        elif not frame.get("closed"):
            message = {
                "type": "send" if frame.get("isClient") else "receive",
                "time": as_string(frame.get("frameId")).partition("-")[0],
                "opcode": frame.get("opcode"),
                "base64": frame.get("base64"),
                "length": frame.get("unzipLen") or frame.get("length"),
            }
            messages.append(message)
    return messages


def _frames(messages: list[JsonObject]) -> Iterator[Message]:
    for message in messages:
        opcode: int | None = websocket.TEXT
        if message.get("opcode") is not None:
            opcode = as_count(message["opcode"])
        if opcode in (websocket.TEXT, websocket.BINARY) and message.get("type") != "error":
            yield _frame(message, opcode)


def _frame(message: JsonObject, opcode: int) -> Message:
    text = message.get("base64") or message.get("data")
    if opcode == websocket.BINARY or message.get("base64"):
        data = from_base64(text, "a WebSocket message")
    else:
        data = to_bytes(as_body_text(text))
    whole_size = as_count(message.get("_size")) or bodies.size_if_cut(text, data, None)
    length = as_count(message.get("length"))
    if length and length > len(data):  # Whistle keeps only the start of a long message.
        whole_size = length
    is_cut = whole_size is not None or message.get("_truncated") is True
    sender: Sender = "server"
    if as_string(message.get("type")).lower() in ("send", "sent"):
        sender = "client"
    return Message(
        sender=sender,
        kind=websocket.message_kind(opcode),
        body=bodies.recorded_body(data, size=whole_size, cut=is_cut),
        time=as_epoch(message.get("time")),
    )
