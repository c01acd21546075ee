"""Carrying an HTTP/2 request to an origin that had no say in the client's version.

That happens after a redirect, and to all requests for a host whose client shook hands before the origin was dialled.
"""

from mitmproxy import connection, http
from mitmproxy.proxy import events, layer
from mitmproxy.proxy.layers.http import SendHttp
from mitmproxy.proxy.layers.http._events import RequestHeaders

from flowtap_addon.plaintext_http2 import HTTP2
from flowtap_addon.proxy_internals import stream_of
from flowtap_store.model.headers import split_content_type


def frame_body_for_http1(flow: http.HTTPFlow) -> None:
    """Say where the body of an HTTP/2 request ends, if it goes out as HTTP/1. Call it in `requestheaders`.

    mitmproxy does not, so the origin would see no body, and would take its bytes for the next request.
    """
    stream = None if "content-length" in flow.request.headers else stream_of(flow)
    if not stream:
        return
    handle_as_usual = stream.handle_event

    def handle_event(event: events.Event) -> layer.CommandGenerator[None]:
        for command in handle_as_usual(event):
            match command:
                case SendHttp(event=RequestHeaders(end_stream=False) as head) if command.connection.alpn != HTTP2:
                    head.request = _framed(head.request)
            yield command

    vars(stream)["handle_event"] = handle_event


def is_grpc_without_tls(request: http.Request, server: connection.Server) -> bool:
    """Whether a connection is for this gRPC call. Without TLS, no handshake can tell that it needs HTTP/2."""
    media_type, _ = split_content_type(request.headers.get("content-type", ""))
    is_grpc = request.is_http2 and media_type.partition("+")[0] == "application/grpc"
    return is_grpc and request.scheme == "http" and server.address == (request.host, request.port)


def _framed(request: http.Request) -> http.Request:
    framed = request.copy()
    if request.raw_content is None:
        framed.headers["transfer-encoding"] = "chunked"
    else:
        framed.headers["content-length"] = str(len(request.raw_content))
    return framed
