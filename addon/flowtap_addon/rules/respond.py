"""A recorded response, made fit to send again on another connection."""

from mitmproxy import http

from flowtap_store.model.headers import Headers
from flowtap_store.model.sides import Response
from flowtap_store.model.text import to_bytes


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
