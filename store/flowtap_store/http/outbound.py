"""A recorded request, made ready for the wire. It changes only where it could not be sent otherwise."""

import re
from dataclasses import replace
from urllib.parse import quote

from flowtap_store.errors import RefusedError
from flowtap_store.http.body_editing import compressed, declared_layers
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import HOP_BY_HOP, TOKEN, Headers
from flowtap_store.model.sides import Request, Response
from flowtap_store.model.text import to_bytes
from flowtap_store.units import format_size

_BREAKS_A_LINE = re.compile(r"[\r\n\x00]")
_BREAKS_A_TARGET = re.compile(r"[\x00-\x20\x7f]")


def check_replayable(flow: Flow) -> None:
    """
    Raises:
        RefusedError: The flow is no plain HTTP exchange.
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


def check_whole(flow: Flow) -> None:
    """
    Raises:
        RefusedError: Less of the request's body was recorded than was sent.
    """
    request = flow.request
    body, size = request.body, declared_size(request.headers, request.body.size)
    is_comparable = not (body.decompressed and declared_layers(request))
    if body.is_cut or not body.is_recorded or (len(body.data) < size and (is_comparable or not body.data)):
        held = f"{format_size(len(body.data))} of {format_size(max(size, body.size))}" if body.data else "none"
        raise RefusedError(
            f"The request of flow #{flow.id} was not fully recorded ({held} of its body), so it is not replayed. "
            "Set request.body as a whole, or record it again (with a higher FLOWTAP_MAX_BODY if it was cut)."
        )


def declared_size(headers: Headers, default: int) -> int:
    declared = headers.get("content-length", "")
    return int(declared) if declared.isdecimal() and len(declared) < 19 else default


def outgoing(request: Request) -> tuple[Request, list[str]]:
    """Return what will be sent, and a note for each way in which that is not what was recorded."""
    notes = []
    if request.body.decompressed and request.body.data and (layers := declared_layers(request)):
        request = compressed(request, layers)
        notes.append("The recording holds the body decompressed, so it was compressed again.")
    if request.headers.get("proxy-authorization") is not None:
        notes.append("Proxy-Authorization was left out: it is meant for a proxy, not for the origin.")
    headers = _framed(request.headers.without("proxy-authorization"), request)
    fields = headers + request.trailers
    is_valid = all(TOKEN.fullmatch(name.lstrip(":")) and not _BREAKS_A_LINE.search(value) for name, value in fields)
    if not is_valid or not TOKEN.fullmatch(request.method) or not request.authority.isprintable():
        raise RefusedError("The recorded method or a header is not valid HTTP. Set or remove the one that is broken.")
    is_http2 = request.version in ("HTTP/2", "HTTP/3") or headers.get(":authority") is not None
    return replace(request, headers=headers, version="HTTP/2" if is_http2 else request.version), notes


def _framed(headers: Headers, request: Request) -> Headers:
    size, declared = len(request.body.data), headers.get("content-length")
    if declared is None:
        is_framed = not size or _is_chunked(headers) or request.version in ("HTTP/2", "HTTP/3")
    else:
        is_framed = declared.strip().lstrip("0") == str(size).lstrip("0")
    return headers if is_framed else headers.with_value("Content-Length", str(size))


def _is_chunked(headers: Headers) -> bool:
    return "chunked" in headers.get("transfer-encoding", "").lower()


def _authority(request: Request) -> str:
    recorded = request.headers.get(":authority") or request.headers.get("host")
    return recorded or (request.authority if request.host.isascii() else request.authority.encode("idna").decode())


def _target(request: Request) -> str:
    return _BREAKS_A_TARGET.sub(lambda match: quote(match[0]), request.target)


def _ordinary(headers: Headers) -> Headers:
    """Without HTTP/2's pseudo-headers, which some recordings list."""
    return Headers(pair for pair in headers if not pair[0].startswith(":"))


def http2_headers(request: Request) -> Headers:
    pseudo = {":method": request.method, ":scheme": request.scheme, ":authority": _authority(request)}
    return Headers((*pseudo.items(), (":path", _target(request)), *_ordinary(request.headers)))


def for_http1(request: Request) -> Request:
    """Add what HTTP/1 needs and HTTP/2 does without: a Host, a length, and the cookies on one line."""
    headers = _ordinary(request.headers)
    if request.version == "HTTP/1.0":
        return replace(request, headers=headers)
    if headers.get("host") is None:
        headers = Headers((("Host", _authority(request)), *headers))
    if request.version == "HTTP/2" and (cookies := headers.get_all("cookie")):
        headers = headers.with_value("cookie", "; ".join(cookies))
    request = replace(request, version="HTTP/1.1")
    return replace(request, headers=_framed(headers, request))


def http1_bytes(request: Request) -> bytes:
    def block(headers: Headers) -> bytes:
        return to_bytes("".join(f"{name}: {value}\r\n" for name, value in headers) + "\r\n")

    body = request.body.data
    if _is_chunked(request.headers):
        body = (b"%x\r\n%s\r\n" % (len(body), body) if body else b"") + b"0\r\n" + block(request.trailers)
    return to_bytes(f"{request.method} {_target(request)} {request.version}\r\n") + block(request.headers) + body


def servable(response: Response) -> Response:
    """Make a recorded response fit for another connection. It is uncompressed, since that client may need it so."""
    recorded = response.headers.without_pseudo_headers().without(*HOP_BY_HOP, "alt-svc")
    # Browsers join repeated headers with line breaks.
    headers = Headers((name, line.strip()) for name, value in recorded for line in value.split("\n"))
    content, body = response.content, response.body
    if content.complete and (body.decompressed or headers.get("content-encoding")):
        headers, body = headers.without("content-encoding"), Body(content.data)
    if response.content_type and body.data:
        headers = headers.with_value("Content-Type", response.content_type)
    return replace(response, headers=headers, body=body)
