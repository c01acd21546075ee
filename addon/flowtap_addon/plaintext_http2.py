"""HTTP/2 without TLS ("h2c, with prior knowledge"), which is what an insecure gRPC channel speaks.

mitmproxy chooses HTTP/2 only by the ALPN of a TLS handshake. So such connections get the ALPN that they would have had.
"""

import re

from mitmproxy import ctx
from mitmproxy.proxy import events
from mitmproxy.proxy.layer import CommandGenerator, Layer, NextLayer
from mitmproxy.proxy.layers import HttpLayer

HTTP2 = b"h2"
"""Its name in ALPN."""
_CLIENT_PREFACE = b"PRI * HTTP/2.0\r\n"
_SERVER_PREFACE = re.compile(rb"\0\0.\x04\0\0\0\0\0", re.DOTALL)
"""The head of a SETTINGS frame. Many servers send it at once, so it may come before the client's first byte."""


def recognise_http2(next_layer: NextLayer) -> None:
    """Mark the client's connection if it starts as HTTP/2 does. Call it before mitmproxy chooses the layer."""
    context = next_layer.context
    if not context.server.address or context.server.tls or context.client.tls or not ctx.options.http2:
        return
    client_data = next_layer.data_client()
    if client_data.startswith(_CLIENT_PREFACE) or (not client_data and _SERVER_PREFACE.match(next_layer.data_server())):
        context.client.alpn = HTTP2
        context.client.alpn_offers = [HTTP2]  # For a reverse proxy, whose origin may use TLS.


def use_http2_upstream(next_layer: NextLayer) -> None:
    """Make a marked connection reach its origin by HTTP/2 too. Call it after mitmproxy has chosen the layer."""
    chosen = next_layer.layer
    context = next_layer.context
    if context.client.alpn == HTTP2 and not context.client.tls and type(chosen) is HttpLayer:
        context.layers.remove(chosen)
        next_layer.layer = _Http2UpstreamLayer(context, chosen.mode)


class _Http2UpstreamLayer(HttpLayer):
    """Marks each connection to an origin. No hook would see those that go through an upstream proxy."""

    def event_to_child(self, child: Layer, event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, events.Start) and not child.context.server.tls:
            child.context.server.alpn = HTTP2
        return super().event_to_child(child, event)
