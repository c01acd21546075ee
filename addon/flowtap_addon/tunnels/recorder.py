"""Connections that yield no request: they failed, were rejected, or were not decrypted. Each becomes a CONNECT flow.

The request body of such a flow is unrecorded if, and only if, the connection was passed through unread.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mitmproxy import connection, http, tls
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import NextLayer
from mitmproxy.proxy.layers import TCPLayer
from mitmproxy.proxy.layers.tls import parse_client_hello
from mitmproxy.proxy.mode_specs import ReverseMode

from flowtap_addon.client_certificates import ClientCertificates
from flowtap_addon.convert import convert_flow, explain_error
from flowtap_addon.recorder import Submit
from flowtap_addon.rules.marks import marked_fields
from flowtap_addon.tunnels.pinning import PinnedHosts
from flowtap_store.model.body import EMPTY_BODY, Body
from flowtap_store.model.flow import Source

_PINNED_NOTE = (
    "Not decrypted: clients kept rejecting the tap's certificate for this host, so it is tunnelled for a while."
)
_IGNORED_NOTE = "Not decrypted: the host is ignored by mitmdump's options, or the protocol is not HTTP."
_UNVERIFIED_NOTE = (
    "Not decrypted: the tap's own handshake with the origin failed, so the client made its own, which may have worked. "
    "If the origin has a private CA, name it in SSL_CERT_FILE."
)
_UNUSED_NOTE = (
    "No request followed: the connection was idle, or the app pins certificates and checks after the handshake."
)


@dataclass
class _Tunnel:
    connect: http.HTTPFlow
    is_implied: bool = False
    """The client sent no CONNECT, as in transparent, SOCKS and reverse mode. So we made `connect` ourselves."""
    context: Context | None = None
    saved_marks: dict[str, Any] | None = None
    """What rules had done to it at its last snapshot. None before the first."""


class TunnelRecorder:
    """A mitmproxy addon that follows each connection until its first request, and records those that have none."""

    def __init__(
        self,
        source: Source,
        submit: Submit,
        describe: Callable[..., None],
        is_covered_by_rule: Callable[[str, int], bool],
    ) -> None:
        self._source = source
        self._submit = submit
        self._pinned_hosts = PinnedHosts(describe, is_covered_by_rule)
        self._client_certificates = ClientCertificates()
        self.addons = [self._pinned_hosts, self._client_certificates]  # Their hooks run after ours.
        self._open: dict[str, _Tunnel] = {}  # By client connection.

    def take_for_request(self, client: connection.Client) -> bool:
        """Forget the client's tunnel, and return whether it had one. A tunnel with a request needs no flow."""
        return self._open.pop(client.id, None) is not None

    def connect_of(self, client: connection.Client) -> http.HTTPFlow | None:
        """Return the CONNECT of the client's tunnel, as long as no request has come through it."""
        tunnel = self._open.get(client.id)
        return tunnel.connect if tunnel else None

    def is_undecrypted(self, client: connection.Client) -> bool:
        return client.id in self._open and self._undecrypted_note(self._open[client.id]) is not None

    def undecrypted(self) -> list[http.HTTPFlow]:
        """Return the CONNECT of each open connection that passes unread."""
        return [tunnel.connect for tunnel in self._open.values() if self._undecrypted_note(tunnel)]

    def http_connected(self, flow: http.HTTPFlow) -> None:
        self._open[flow.client_conn.id] = _Tunnel(flow)

    def http_connect_error(self, flow: http.HTTPFlow) -> None:
        if flow.server_conn.error:  # The 502 is mitmproxy's own, not the origin's.
            self._record(flow, response=None, error=explain_error(flow.server_conn.error))
        else:
            self._record(flow)

    def next_layer(self, next_layer: NextLayer) -> None:
        context = next_layer.context
        tunnel = self._open.get(context.client.id)
        if not tunnel:
            if not context.server.address:  # The client has not yet said where it wants to go.
                return
            tunnel = _Tunnel(_implied_connect(context), is_implied=True)
            self._open[context.client.id] = tunnel
        tunnel.context = context
        with suppress(ValueError):  # Not TLS. This is for ignored hosts, which get no `tls_clienthello`.
            _set_host_from_sni(tunnel, parse_client_hello(next_layer.data_client()))

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        tunnel = self._open.get(data.context.client.id)
        if tunnel:
            _set_host_from_sni(tunnel, data.client_hello)

    def tls_failed_client(self, data: tls.TlsData) -> None:
        tunnel = self._open.pop(data.context.client.id, None)
        if not tunnel:  # The handshake was with the proxy itself.
            tunnel = _Tunnel(_implied_connect(data.context), is_implied=True)
        # Our 200 to the CONNECT would read as a success.
        self._record(tunnel.connect, response=None, error=f"Client TLS handshake failed: {data.conn.error}")

    def client_disconnected(self, client: connection.Client) -> None:
        tunnel = self._open.pop(client.id, None)
        if tunnel:
            self._close(tunnel)

    def publish(self) -> None:
        """End the tunnelling that is due to end, and save the undecrypted connections that are new or changed."""
        self._pinned_hosts.end_due_tunnels()
        for tunnel in self._open.values():
            note = self._undecrypted_note(tunnel)
            if note and tunnel.saved_marks != marked_fields(tunnel.connect):
                tunnel.saved_marks = marked_fields(tunnel.connect)
                self._record_undecrypted(tunnel.connect, note, pending=True, duration_ms=None)

    def stop(self) -> None:
        while self._open:
            _, tunnel = self._open.popitem()
            self._close(tunnel)

    def _close(self, tunnel: _Tunnel) -> None:
        note = self._undecrypted_note(tunnel)
        error = marked_fields(tunnel.connect).get("error") or self._error_of(tunnel.connect)
        if note:
            self._record_undecrypted(tunnel.connect, note, error=error)
        elif error:
            self._record(tunnel.connect, error=error)
        elif not tunnel.is_implied:
            self._record(tunnel.connect, notes=(_UNUSED_NOTE,))

    def _undecrypted_note(self, tunnel: _Tunnel) -> str | None:
        if tunnel.connect.client_conn.id in self._pinned_hosts.connections:
            return _PINNED_NOTE
        if tunnel.context and isinstance(tunnel.context.layers[-1], TCPLayer):
            return _UNVERIFIED_NOTE if tunnel.connect.server_conn.error else _IGNORED_NOTE
        return None

    def _error_of(self, connect: http.HTTPFlow) -> str | None:
        if connect.server_conn.error:
            return explain_error(connect.server_conn.error)
        pinned = self._pinned_hosts.connections.get(connect.client_conn.id)
        if pinned:
            return pinned.error
        return self._client_certificates.refusal_of(connect)

    def _record_undecrypted(self, connect: http.HTTPFlow, note: str, **fields: Any) -> None:
        unrecorded = Body.unrecorded()
        self._record(connect, request_body=unrecorded, response_body=unrecorded, notes=(note,), **fields)

    def _record(self, connect: http.HTTPFlow, **fields: Any) -> None:
        duration_ms = (time.time() - connect.request.timestamp_start) * 1000
        defaults: dict[str, Any] = {
            "request_body": EMPTY_BODY,
            "pending": False,
            "duration_ms": duration_ms,
            "timings": {},
        }
        self._submit(convert_flow(connect, self._source, **defaults | fields))


def _implied_connect(context: Context) -> http.HTTPFlow:
    """Make the CONNECT that a client of a regular proxy would have sent."""
    host, port = context.server.address or (context.client.sni or "unknown", 443)
    now = time.time()
    flow = http.HTTPFlow(context.client, context.server)
    flow.request = http.Request(host, port, b"CONNECT", b"", b"", b"", b"HTTP/1.1", http.Headers(), b"", None, now, now)
    return flow


def _set_host_from_sni(tunnel: _Tunnel, hello: tls.ClientHello | None) -> None:
    """Replace the address of an implied CONNECT with the name that its requests would have had in their URLs."""
    is_reverse = isinstance(tunnel.connect.client_conn.proxy_mode, ReverseMode)
    if tunnel.is_implied and not is_reverse and hello and hello.sni:
        tunnel.connect.request.host = hello.sni
