"""The actions of a mock: answer in place of the origin, drop the connection, or let the origin answer late."""

from mitmproxy import http

from flowtap_addon.rules.responder import mark_only_delayed
from flowtap_store.model.actions import Drop, Forward, Respond
from flowtap_store.model.headers import Headers
from flowtap_store.model.sides import Response
from flowtap_store.model.text import to_bytes


def answer(action: Respond, flow: http.HTTPFlow) -> None:
    flow.response = to_mitmproxy(action.response, flow.request)


def drop(_: Drop, flow: http.HTTPFlow) -> None:
    if flow.killable:
        flow.kill()


def forward(_: Forward, flow: http.HTTPFlow) -> None:
    mark_only_delayed(flow)


def to_mitmproxy(response: Response, request: http.Request) -> http.Response:
    """Frame a response as the answer to `request`."""
    assert response.status, "only HTTP responses are served"
    data = response.body.data
    framed = http.Response.make(response.status)
    framed.headers = _mitmproxy_headers(response.headers)
    if response.status in (204, 304):
        framed.headers.pop("Content-Length", None)
    elif request.method != "HEAD":
        framed.raw_content = data
        framed.headers["Content-Length"] = str(len(data))
    elif data:  # A recorded HEAD has no body, so its own Content-Length stays.
        framed.headers["Content-Length"] = str(len(data))
    if response.trailers and request.is_http2:  # mitmproxy cannot send them over HTTP/1.
        framed.trailers = _mitmproxy_headers(response.trailers)
    framed.timestamp_end = None  # mitmproxy sets it on sending, and the recorder takes it for the end.
    return framed


def _mitmproxy_headers(headers: Headers) -> http.Headers:
    return http.Headers((to_bytes(name), to_bytes(value)) for name, value in headers)
