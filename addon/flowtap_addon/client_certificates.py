"""Naming the cause when an origin refuses the tap over a client certificate. mitmproxy blames the client."""

from dataclasses import dataclass
from typing import Any

from mitmproxy import connection, ctx, http, tls
from OpenSSL import SSL

from flowtap_addon.certificate_request import CertificateRequest

_NEXT_STEP = "Start the tap with --set client_certs=FILE, a PEM file with a key and a certificate for this origin."
_FATAL = 2
# The states of OpenSSL's handshake. It uses the same names for TLS 1.3.
_CERTIFICATE_SENT_STATE = b"SSLv3/TLS write client certificate"
_ORIGIN_CONTINUED_STATES = (b"SSLv3/TLS read finished", b"SSLv3/TLS read server session ticket")


@dataclass
class _Handshake:
    server: connection.Connection
    request: CertificateRequest

    def on_tls_event(self, tls_connection: SSL.Connection, where: int, value: int) -> None:
        """Update the request. OpenSSL calls this at each step of the handshake, and for each alert."""
        if where == SSL.SSL_CB_READ_ALERT:
            level, alert = divmod(value, 256)
            if level == _FATAL:
                self.request.origin_alerted(alert)
                _let_mitmproxy_see_the_close(tls_connection)
        elif where == SSL.SSL_CB_CONNECT_LOOP:
            state = tls_connection.get_state_string()
            if state == _CERTIFICATE_SENT_STATE:
                self.request.has_certificate = tls_connection.get_certificate(as_cryptography=True) is not None
                self.request.answered()
            elif state in _ORIGIN_CONTINUED_STATES:
                self.request.origin_went_on()

    def refusal(self, *, origin_closed: bool) -> str | None:
        cause = self.request.refusal(origin_closed=origin_closed)
        if not cause:
            return None
        return f"{cause} {_NEXT_STEP}"


def _let_mitmproxy_see_the_close(tls_connection: Any) -> None:
    """Make mitmproxy answer 502 after a fatal alert that follows the handshake. It would leave the client hanging.

    It crashes if it writes to such a connection, and takes the alert for a close that it has already handled.
    """
    tls_connection.sendall = lambda data: len(data)
    tls_connection.get_shutdown = lambda: 0


type _Handshakes = dict[str, dict[connection.Address | None, _Handshake]]
"""The latest handshake, by client connection and origin. A flow does not name a connection that failed to open."""


class ClientCertificates:
    """A mitmproxy addon that rewrites such errors. It runs before the recorder."""

    name = "flowtap_client_certificates"

    def __init__(self) -> None:
        self._handshakes: _Handshakes = {}

    def running(self) -> None:
        if not ctx.master.addons.get(_HandshakeFollower.name):  # A script's `running` comes again when it reloads.
            ctx.master.addons.add(_HandshakeFollower(self._handshakes))

    def tls_failed_server(self, data: tls.TlsData) -> None:
        handshake = self._handshake_on(data.context.client, data.conn)
        if handshake:
            data.conn.error = handshake.refusal(origin_closed=True) or data.conn.error

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        handshake = self._handshake_of(flow)
        if handshake and flow.response and flow.response.raw_content is None:  # A mock's comes with its content.
            handshake.request.origin_went_on()

    def error(self, flow: http.HTTPFlow) -> None:
        handshake = self._handshake_of(flow)
        if handshake and flow.error and flow.error.msg != flow.error.KILLED_MESSAGE:
            # When the client leaves, it is mitmproxy that closes the connection to the origin.
            origin_closed = flow.client_conn.connected and not handshake.server.connected
            flow.error.msg = handshake.refusal(origin_closed=origin_closed) or flow.error.msg

    def client_disconnected(self, client: connection.Client) -> None:
        self._handshakes.pop(client.id, None)

    def refusal_of(self, connect: http.HTTPFlow) -> str | None:
        """Describe the refusal of a connection that carried no request. An origin may close one for being idle."""
        handshake = self._handshake_on(connect.client_conn, connect.server_conn)
        if not handshake:
            return None
        return handshake.refusal(origin_closed=False)

    def _handshake_on(self, client: connection.Client, server: connection.Connection) -> _Handshake | None:
        for handshake in self._handshakes.get(client.id, {}).values():
            if handshake.server is server:
                return handshake
        return None

    def _handshake_of(self, flow: http.HTTPFlow) -> _Handshake | None:
        return self._handshakes.get(flow.client_conn.id, {}).get((flow.request.host, flow.request.port))


class _HandshakeFollower:
    """An addon for the end of the chain, where mitmproxy has made the TLS connection that it follows."""

    name = "flowtap_handshake_follower"

    def __init__(self, handshakes: _Handshakes) -> None:
        self._handshakes = handshakes

    def tls_start_server(self, data: tls.TlsData) -> None:
        client = data.context.client
        if client.timestamp_end is not None:  # Nothing would remove the entry of a client that has left.
            return
        if data.ssl_conn and isinstance(data.conn, connection.Server):
            handshake = _Handshake(data.conn, CertificateRequest())
            self._handshakes.setdefault(client.id, {})[data.conn.address] = handshake
            data.ssl_conn.set_info_callback(handshake.on_tls_event)
