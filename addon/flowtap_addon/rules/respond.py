"""A recorded response, made fit to send again on another connection."""

from dataclasses import replace

from mitmproxy import http

from flowtap_store.model.body import Body
from flowtap_store.model.headers import Headers
from flowtap_store.model.sides import Response
from flowtap_store.model.text import to_bytes

# These described the connection on which the response was recorded.
_PER_HOP = ("connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade", "alt-svc")


def servable(response: Response) -> Response:
    """Uncompressed, since the next client may not accept the same encodings."""
    headers = Headers(
        (name, line.strip())
        for name, value in response.headers.without(*_PER_HOP)
        if not name.startswith(":")
        for line in value.split("\n")  # Browsers join repeated headers so.
    )
    content, body = response.content, response.body
    if content.complete and (body.decompressed or headers.get("content-encoding")):
        headers, body = headers.without("content-encoding"), Body(content.data)
    if response.content_type and body.data:
        headers = headers.with_value("Content-Type", response.content_type)
    return replace(response, headers=headers, body=body)


def to_mitmproxy(response: Response, request: http.Request) -> http.Response:
    """Frame it as the answer to `request`."""
    assert response.status, "only HTTP responses are served"
    framed, data = http.Response.make(response.status), response.body.data
    framed.headers = _fields(response.headers)
    framed.raw_content = b"" if request.method == "HEAD" or response.status in (204, 304) else data
    if response.status in (204, 304):
        framed.headers.pop("Content-Length", None)
    elif data or request.method != "HEAD":  # A recorded HEAD has no body, and knows the length better.
        framed.headers["Content-Length"] = str(len(data))
    if response.trailers and request.is_http2:  # mitmproxy cannot send them over HTTP/1.
        framed.trailers = _fields(response.trailers)
    framed.timestamp_end = None  # mitmproxy sets it on sending, and the recorder takes it for the end.
    return framed


def _fields(headers: Headers) -> http.Headers:
    return http.Headers((to_bytes(name), to_bytes(value)) for name, value in headers)
