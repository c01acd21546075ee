"""Finding the objects with which mitmproxy carries a connection or a flow. They are no public API."""

from collections.abc import Iterator

from mitmproxy import ctx, http
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.http import HttpLayer, HttpStream
from mitmproxy.proxy.server import ConnectionHandler

CLOSED_BEFORE_CERTIFICATE = "connection closed early"
"""mitmproxy's error for a client that left a handshake before it saw the tap's certificate."""


def open_handlers() -> dict[str, ConnectionHandler]:
    """Return mitmproxy's handler of each client connection, by the client's id."""
    handlers: dict[str, ConnectionHandler] = ctx.master.addons.get("proxyserver").connections
    return handlers


def stream_of(flow: http.HTTPFlow) -> HttpStream | None:
    """Return the layer that carries a flow. One that mitmproxy replays by itself has none that can be found."""
    handler = open_handlers().get(flow.client_conn.id)
    if not handler:
        return None
    return next((stream for stream in _streams_in(handler.layer.context) if vars(stream).get("flow") is flow), None)


def _streams_in(context: Context) -> Iterator[HttpStream]:
    for candidate in context.layers:
        if isinstance(candidate, HttpLayer) and candidate.context is context:
            for stream in candidate.streams.values():
                yield stream
                yield from _streams_in(stream.context)  # Those inside a CONNECT.
