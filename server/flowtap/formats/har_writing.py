"""Writing HAR 1.2. What HAR has no place for goes into fields that start with an underscore, as it provides.

mitmproxy gives up a whole file at one URL or header that it dislikes. Those are written in a form that it takes,
with the exact one beside them in `_url` or `_headers`.
"""

import base64
import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib.metadata import version
from typing import BinaryIO

from flowtap.formats import bodies, websocket
from flowtap.formats.fields import PHASES, Fields, named_values, valid_unicode, with_ssl_in_connect
from flowtap.formats.json_stream import write_items
from flowtap.formats.urls import percent_encoded
from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import Headers
from flowtap_store.model.message import Message
from flowtap_store.model.sides import Request, Response, Side
from flowtap_store.model.text import to_text
from flowtap_store.model.url import split_url

_REQUIRED_PHASES = ("send", "wait", "receive")
_COMMON_ENCODINGS = ("identity", "gzip", "deflate", "br", "zstd")
_PLAIN_HOST = re.compile(r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|\[[0-9a-f:.]+]", re.ASCII | re.IGNORECASE)


def write_har(flows: Iterable[Flow], out: BinaryIO) -> None:
    creator = json.dumps({"name": "flowtap", "version": version("flowtap")})
    out.write(f'{{"log": {{"version": "1.2", "creator": {creator}, "entries": '.encode("ascii"))
    write_items(map(_entry, flows), out)
    out.write(b"}}\n")


def _given(**fields: object) -> Fields:
    return {name: value for name, value in fields.items() if value}


def _entry(flow: Flow) -> Fields:
    known = with_ssl_in_connect(flow.timings)
    timings = {phase: known.get(phase, 0 if phase in _REQUIRED_PHASES else -1) for phase in PHASES}
    if not any(phase in known for phase in _REQUIRED_PHASES):  # Viewers draw the phases, not the total.
        timings["wait"] = max(0, (flow.duration_ms or 0) - sum(flow.timings.values()))
    own = _given(pending=flow.pending, untimed=flow.duration_ms is None, mocked=flow.mocked, replayed=flow.replayed)
    own |= _given(only_delayed=flow.only_delayed)
    if flow.error:
        own["error_kind"] = flow.error_kind
    return {
        "startedDateTime": datetime.fromtimestamp(flow.started, UTC).isoformat(timespec="microseconds"),
        "time": flow.duration_ms or 0,
        "request": _request(flow.request),
        "response": _response(flow.response or Response(status=None)) | _given(_error=flow.error),
        "cache": {},
        "timings": timings,
        **_given(
            serverIPAddress=flow.server_address,
            comment="\n".join(flow.notes),
            _clientAddress=flow.client,
            _clientPort=flow.client_port,
            _resourceType="websocket" if flow.is_websocket else None,
            _webSocketMessages=[_message(frame) for frame in flow.frames],
        ),
        "_flowtap": own
        | _given(lost_parts=flow.lost_parts, rpc=flow.rpc, tool=flow.tool)
        | {"timings": dict(flow.timings)},
    }


def _request(request: Request) -> Fields:
    url = _portable_url(request.url)
    fields = {"method": percent_encoded(request.method), "url": url, **_side(request)}
    fields["queryString"] = named_values(_portable(request.query))
    if url != request.url:
        fields["_url"] = request.url
    if request.body.data or not request.body.is_recorded:
        fields["postData"] = _posted(request)
    return fields


def _portable(pairs: Iterable[tuple[str, str]]) -> Headers:
    return Headers((valid_unicode(name), valid_unicode(value)) for name, value in pairs)


def _portable_url(url: str) -> str:
    parts = split_url(url)
    port = parts["port"] or "0"
    if parts["scheme"] and _PLAIN_HOST.fullmatch(parts["host"] or "") and port.isdecimal() and int(port[:6]) < 2**16:
        return percent_encoded(url)
    return f"http://no-host.invalid/{percent_encoded(url)}"


def _response(response: Response) -> Fields:
    data, marks = _data(response)
    content: Fields = {"size": len(data) or response.body.size, "mimeType": response.content_type, **marks}
    if (text := bodies.exact_text(data, response.content_type)) is None:
        content |= {"text": base64.b64encode(data).decode("ascii"), "encoding": "base64"}
    elif response.body.is_recorded:
        content["text"] = text
    return {
        "status": response.status or 0,
        "statusText": response.reason,
        **_side(response),
        "content": content,
        "redirectURL": valid_unicode(response.headers.get("location", "")),
    }


def _side(side: Request | Response) -> Fields:
    portable = _portable(side.headers if _has_common_encoding(side) else side.headers.without("content-encoding"))
    fields = {
        "httpVersion": side.version or "",
        "cookies": named_values(_portable(side.cookies)),
        "headers": named_values(portable),
        "headersSize": -1,
        "bodySize": side.body.size,
    }
    exact = named_values(side.headers) if portable != side.headers else None
    return fields | _given(_headers=exact, _trailers=named_values(side.trailers))


def _has_common_encoding(side: Side) -> bool:
    return ",".join(side.headers.get_all("content-encoding")).lower() in _COMMON_ENCODINGS


def _posted(request: Request) -> Fields:
    """HAR has no base64 for requests. Like mitmproxy, write a byte as a character."""
    data, marks = _data(request)
    text = bodies.exact_text(data, request.content_type)
    written = {"text": data.decode("latin-1"), "_encoding": "latin-1"} if text is None else {"text": text}
    return {"mimeType": request.content_type, **written, **marks}


def _data(side: Side) -> tuple[bytes, Fields]:
    """The body, decoded if it can be, and what a reader could not tell from its bytes."""
    body, decoded = side.body, bodies.decoded_data(side)
    marks = _given(_compressed=decoded is None and bool(body.data), _unrecorded=not body.is_recorded)
    if body.is_cut or side.media_type.startswith("multipart/"):
        marks["_cut"] = body.is_cut
    return decoded or body.data, marks


def _message(frame: Message) -> Fields:
    opcode, data = websocket.opcode_of(frame), frame.body.data
    return {
        "type": "send" if frame.sender == "client" else "receive",
        "time": frame.time or 0,
        "opcode": opcode,
        "data": base64.b64encode(data).decode("ascii") if opcode == websocket.BINARY else to_text(data),
        **_given(_size=frame.body.size if frame.body.is_cut else None),
    }
