"""Letting a program meet an origin's failure as it would without the tap.

mitmproxy answers every failure with a 502 of its own. A program takes that for the origin's answer: a loop that waits
for a server to start ends early, and a test that accepts its own server's certificate fails.
"""

from mitmproxy import connection, ctx, http
from mitmproxy.flow import Error
from mitmproxy.net.tls import starts_like_tls_record
from mitmproxy.proxy import events, layer
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers import TCPLayer
from mitmproxy.proxy.layers.http._upstream_proxy import HttpUpstreamProxy
from mitmproxy.proxy.layers.tls import TlsStartClientHook
from mitmproxy.proxy.tunnel import LayerStack


class OriginFailures:
    """A mitmproxy addon that passes failures on to the program. They are still recorded."""

    def __init__(self) -> None:
        self._watched: set[str] = set()

    def running(self) -> None:
        ctx.master.addons.add(_HangUp())

    def next_layer(self, next_layer: layer.NextLayer) -> None:
        context = next_layer.context
        if next_layer.layer or context.client.id in self._watched or not context.server.address:
            return
        if starts_like_tls_record(next_layer.data_client()):
            self._watched.add(context.client.id)
            next_layer.layer = _DecryptOrPass(context)

    def client_disconnected(self, client: connection.Client) -> None:
        self._watched.discard(client.id)


class _HangUp:
    """Ends a failed request without an answer. It comes after the recorder, which needs the true error."""

    def error(self, flow: http.HTTPFlow) -> None:
        flow.error = Error(Error.KILLED_MESSAGE)


class _DecryptOrPass(layer.Layer):
    """Decrypts as usual. If the tap's own handshake with the origin fails, it connects anew and passes the bytes on.

    The program then judges the certificate itself, so nothing is trusted that it would not have trusted.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        context.layers.remove(self)  # mitmproxy chooses the next layer by looking at this list.
        self._child: layer.Layer = layer.NextLayer(context)
        self._first_server = context.server
        self._unanswered: list[events.Event] | None = []  # What the client has sent, until it gets an answer.

    def _handle_event(self, event: events.Event) -> layer.CommandGenerator[None]:
        if isinstance(event, events.ConnectionEvent):
            if event.connection is self._first_server and self.context.server is not self._first_server:
                return
            if event.connection is self.context.client and self._unanswered is not None:
                self._unanswered.append(event)
        for command in self._child.handle_event(event):
            if isinstance(command, TlsStartClientHook) and self._unanswered is not None:
                unanswered = self._unanswered
                self._unanswered = None
                if self._first_server.error:
                    yield from self._pass_through(unanswered)
                    return
            yield command

    def _pass_through(self, unanswered: list[events.Event]) -> layer.CommandGenerator[None]:
        self.context.server = connection.Server(address=self._first_server.address, via=self._first_server.via)
        stack = LayerStack()
        if self.context.server.via:
            stack /= HttpUpstreamProxy.make(self.context, send_connect=True)
        stack /= TCPLayer(self.context, ignore=True)
        self._child = stack[0]
        for event in [events.Start(), *unanswered]:
            yield from self._child.handle_event(event)
