"""Preparing a recorded request or response to be sent again. It changes only where it could not be sent otherwise.

Every request that is sent again passes through `_for_origin`. After that there are two ways:

- `for_replay`: flowtap writes the bytes itself, so it keeps all that it can, and refuses what is not valid HTTP.
- `for_http_client`: curl or a script sends it. That program frames the body, and what it would reject is left out.
"""

import re
import string
from dataclasses import replace
from urllib.parse import quote

from flowtap_store.errors import RefusedError
from flowtap_store.http.body_editing import compressed, declared_layers
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import FRAMING, HOP_BY_HOP, TOKEN, Headers
from flowtap_store.model.sides import Request, Response
from flowtap_store.model.text import LABEL, to_bytes, to_text
from flowtap_store.units import format_size

HTTP_SCHEMES = {"http": "http", "https": "https", "ws": "http", "wss": "https"}
"""Each URL scheme that is requested over HTTP, and the scheme of that request."""

_PROXY_HEADERS = [name for name in HOP_BY_HOP if name.startswith("proxy-")]
_LINE_BREAKS = re.compile(r"[\r\n\x00]+")
_INVALID_IN_TARGET = re.compile(r"[\x00-\x20\x7f]")


def check_replayable(flow: Flow) -> None:
    """Check that a flow is a plain HTTP exchange.

    Raises:
        RefusedError: It is not.
    """
    request = flow.request
    if flow.is_websocket or request.headers.get("upgrade", "").lower() == "websocket":
        kind = "a WebSocket"
    elif request.method == "CONNECT":
        kind = "a tunnel, whose requests were not recorded"
    elif request.scheme not in ("http", "https") or not request.host or not 0 < (request.port or 0) < 2**16:
        kind = "not addressed to an HTTP origin"
    else:
        return
    raise RefusedError(f"Flow #{flow.id} cannot be replayed: it is {kind}. Choose an HTTP request.")


def check_body_is_whole(flow: Flow) -> None:
    """Check that all of the request's body was recorded.

    Raises:
        RefusedError: Less was recorded than was sent.
    """
    request = flow.request
    body = request.body
    sent_size = request.headers.declared_length
    if sent_size is None:
        sent_size = body.size
    # A body that was recorded decompressed may be shorter than the compressed one, and still be whole.
    is_short = len(body.data) < sent_size and not _needs_compressing(request)
    if body.is_recorded and not body.is_cut and not is_short:
        return
    recorded = "none"
    if body.data:
        recorded = f"{format_size(len(body.data))} of {format_size(max(sent_size, body.size))}"
    raise RefusedError(
        f"The request of flow #{flow.id} was not fully recorded ({recorded} of its body), so it is not replayed. "
        "Set request.body as a whole, or record it again (with a higher FLOWTAP_MAX_BODY if it was cut)."
    )


def has_secret_labels(request: Request) -> bool:
    """Whether a request holds labels in place of its secrets."""
    texts = [request.url, to_text(request.body.data)]
    texts += [name + value for name, value in request.headers]
    return any(LABEL.search(text) for text in texts)


def for_replay(request: Request) -> tuple[Request, list[str]]:
    """Return the request that a replay sends, and a note for each way in which it differs from the recording.

    Raises:
        RefusedError: It is not valid HTTP.
    """
    notes = []
    if _needs_compressing(request):
        request = compressed(request, declared_layers(request.headers))
        notes.append("The recording holds the body decompressed, so it was compressed again.")
    request, origin_notes = _for_origin(request)
    request = _with_content_length(request)
    if not _is_valid_http(request):
        raise RefusedError("The recorded method or a header is not valid HTTP. Set or remove the one that is broken.")
    if _is_http2_or_later(request) or request.headers.get(":authority") is not None:
        request = replace(request, version="HTTP/2")
    return request, notes + origin_notes


def for_http_client(request: Request) -> Request:
    """Return the request as curl or an HTTP library needs it. Its scheme must be one of `HTTP_SCHEMES`."""
    request, _ = _for_origin(request)
    valid_pairs = []
    for name, value in request.headers.without(*FRAMING, *_PROXY_HEADERS):
        if TOKEN.fullmatch(name):
            valid_pairs.append((name, _LINE_BREAKS.sub(" ", value).strip(" \t")))
    headers = Headers(valid_pairs)
    if headers.get("host", "").lower() == request.authority:
        headers = headers.without("host")
    if request.body.decompressed:
        headers = headers.without("content-encoding")  # The body stays readable, so that its labels can be replaced.
    if _is_http2_or_later(request):
        headers = _with_one_cookie_header(headers)
    url = f"{HTTP_SCHEMES[request.scheme]}://{request.authority}{request.target}"
    return replace(request, url=percent_encoded(url), headers=headers)


def percent_encoded(text: str) -> str:
    """Escape spaces, control characters and all that is not ASCII. Existing escapes stay as they are."""
    return quote(to_bytes(text), safe=string.punctuation)


def http2_headers(request: Request) -> Headers:
    """Return the headers to send over HTTP/2, with the pseudo-headers first."""
    pseudo_headers = [
        (":method", request.method),
        (":scheme", request.scheme),
        (":authority", _authority(request)),
        (":path", _target(request)),
    ]
    return Headers([*pseudo_headers, *request.headers.without_pseudo_headers()])


def for_http1(request: Request) -> Request:
    """Add what HTTP/1 needs and HTTP/2 does not: a Host, a length, and the cookies on one line."""
    headers = request.headers.without_pseudo_headers()
    if request.version == "HTTP/1.0":
        return replace(request, headers=headers)
    if headers.get("host") is None:
        headers = Headers([("Host", _authority(request)), *headers])
    if _is_http2_or_later(request):
        headers = _with_one_cookie_header(headers)
    return _with_content_length(replace(request, version="HTTP/1.1", headers=headers))


def http1_bytes(request: Request) -> bytes:
    """Write a request as HTTP/1 sends it."""
    request_line = to_bytes(f"{request.method} {_target(request)} {request.version}\r\n")
    head = request_line + _header_block(request.headers)
    body = request.body.data
    if not _is_chunked(request.headers):
        return head + body
    last_chunk = b"0\r\n" + _header_block(request.trailers)
    if not body:
        return head + last_chunk
    return head + b"%x\r\n%s\r\n" % (len(body), body) + last_chunk


def servable(response: Response) -> Response:
    """Prepare a recorded response for another connection. It is decompressed, since that client may need it so."""
    pairs = []
    for name, value in response.headers.without_pseudo_headers().without(*HOP_BY_HOP, "alt-svc"):
        pairs += [(name, line.strip()) for line in value.split("\n")]  # Browsers join repeated headers like this.
    headers = Headers(pairs)
    body = response.body
    if response.content.complete and (body.decompressed or headers.get("content-encoding")):
        headers = headers.without("content-encoding")
        body = Body(response.content.data, codec=body.codec)
    if response.content_type and body.data:
        headers = headers.with_value("Content-Type", response.content_type)
    return replace(response, headers=headers, body=body).with_context(response.context)


def _for_origin(request: Request) -> tuple[Request, list[str]]:
    """Return the request as its origin should get it, and a note for each change."""
    headers = request.headers
    notes = []
    if headers.get("proxy-authorization") is not None:
        headers = headers.without("proxy-authorization")
        notes.append("Proxy-Authorization was left out: it is meant for a proxy, not for the origin.")
    if request.body.data and request.body.content_type and not headers.get("content-type"):
        headers = headers.with_value("Content-Type", request.body.content_type)
        notes.append("Content-Type was added: the recording states the body's type, but lists no such header.")
    return replace(request, headers=headers), notes


def _needs_compressing(request: Request) -> bool:
    return bool(request.body.decompressed and request.body.data and declared_layers(request.headers))


def _is_http2_or_later(request: Request) -> bool:
    return request.version in ("HTTP/2", "HTTP/3")


def _is_chunked(headers: Headers) -> bool:
    return "chunked" in headers.get("transfer-encoding", "").lower()


def _is_valid_http(request: Request) -> bool:
    for name, value in (*request.headers, *request.trailers):
        if not TOKEN.fullmatch(name.lstrip(":")) or _LINE_BREAKS.search(value):
            return False
    return bool(TOKEN.fullmatch(request.method)) and request.authority.isprintable()


def _with_content_length(request: Request) -> Request:
    """Correct a wrong Content-Length, and add one if nothing else says where the body ends."""
    headers = request.headers
    size = len(request.body.data)
    if headers.declared_length == size:
        return request
    if headers.get("content-length") is None and (not size or _is_chunked(headers) or _is_http2_or_later(request)):
        return request
    return replace(request, headers=headers.with_value("Content-Length", str(size)))


def _with_one_cookie_header(headers: Headers) -> Headers:
    """Join the Cookie headers. HTTP/2 allows several, and HTTP/1 only one."""
    cookies = headers.get_all("cookie")
    if len(cookies) < 2:
        return headers
    return headers.with_value("cookie", "; ".join(cookies))


def _authority(request: Request) -> str:
    recorded = request.headers.get(":authority") or request.headers.get("host")
    if recorded:
        return recorded
    if request.host.isascii():
        return request.authority
    return request.authority.encode("idna").decode()


def _target(request: Request) -> str:
    return _INVALID_IN_TARGET.sub(lambda match: quote(match[0]), request.target)


def _header_block(headers: Headers) -> bytes:
    lines = [f"{name}: {value}\r\n" for name, value in headers]
    return to_bytes("".join(lines) + "\r\n")
