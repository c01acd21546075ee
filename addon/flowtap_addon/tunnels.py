"""Connections that yield no request: they failed, were rejected, or were not decrypted. Each becomes a CONNECT flow."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mitmproxy import connection, http, tls
from mitmproxy.proxy.layer import NextLayer
from mitmproxy.proxy.layers import TCPLayer

from flowtap_addon.conversion import client_fields, convert_flow, explain_error
from flowtap_addon.pinning import Pinning
from flowtap_addon.recorder import Submit
from flowtap_store.bodies.body import Body
from flowtap_store.flow import Flow, Source
from flowtap_store.parts import EMPTY_BODY, Request, join_url

_PINNED = "Not decrypted: clients kept rejecting the tap's certificate for this host, so it is tunnelled for a while."
_OPAQUE = "Not decrypted: the host is ignored by mitmdump's options, or the protocol is not HTTP."
_UNUSED = "No request followed: the connection was idle, or the app pins certificates and checks after the handshake."


@dataclass
class _Tunnel:
    connect: http.HTTPFlow
    next_layer: NextLayer | None = None
    pinned: bool = False
    shown: bool = False

    @property
    def why_opaque(self) -> str | None:
        if self.pinned:
            return _PINNED
        return _OPAQUE if self.next_layer and isinstance(self.next_layer.layer, TCPLayer) else None


class Tunnels:
    def __init__(
        self, source: Source, submit: Submit, describe: Callable[..., None], is_mocked: Callable[[str, int], bool]
    ) -> None:
        self._source = source
        self._submit = submit
        self._describe = describe
        self._is_mocked = is_mocked
        self._pinning = Pinning()
        self._open: dict[str, _Tunnel] = {}  # By client connection.

    def first_request(self, client: connection.Client) -> bool:
        """A tunnel that carries a request needs no flow of its own. Return whether there was one."""
        return self._open.pop(client.id, None) is not None

    def http_connected(self, flow: http.HTTPFlow) -> None:
        self._open[flow.client_conn.id] = _Tunnel(flow)

    def http_connect_error(self, flow: http.HTTPFlow) -> None:
        if cause := flow.server_conn.error:  # The 502 is mitmproxy's own, not the origin's.
            self._record(flow, response=None, error=explain_error(cause))
        else:
            self._record(flow)

    def next_layer(self, next_layer: NextLayer) -> None:
        if tunnel := self._open.get(next_layer.context.client.id):
            tunnel.next_layer = next_layer

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        client, server = data.context.client, data.context.server
        if self._pinning.is_tunnelled(_host(client, server), time.time()):
            host, port = server.address or ("", 0)
            if not self._is_mocked(host, port) and not self._is_mocked(client.sni or host, port):
                data.ignore_connection = True
                if tunnel := self._open.get(client.id):
                    tunnel.pinned = True

    def tls_established_client(self, data: tls.TlsData) -> None:
        if self._pinning.succeeded(_host(data.context.client, data.context.server), time.time()):
            self._report_hosts()

    def tls_failed_client(self, data: tls.TlsData) -> None:
        client, now = data.context.client, time.time()
        host, error = _host(client, data.context.server), f"Client TLS handshake failed: {data.conn.error}"
        if data.conn.error != "connection closed early":  # Then it never saw our certificate.
            self._pinning.failed(host, now)
            self._report_hosts()
        if tunnel := self._open.pop(client.id, None):
            self._record(tunnel.connect, response=None, error=error)  # Our 200 to the CONNECT would read as a success.
        else:  # A transparent or reverse proxy gets no CONNECT.
            request = Request(method="CONNECT", url=f"https://{host}")
            who = client_fields(client)
            self._submit(Flow(key=client.id, source=self._source, started=now, request=request, error=error, **who))

    def client_disconnected(self, client: connection.Client) -> None:
        if tunnel := self._open.pop(client.id, None):
            self._close(tunnel)

    def publish(self) -> None:
        for tunnel in self._open.values():
            if not tunnel.shown and (why := tunnel.why_opaque):
                tunnel.shown = True
                self._record_opaque(tunnel.connect, why, pending=True, duration_ms=None)

    def stop(self) -> None:
        while self._open:
            self._close(self._open.popitem()[1])

    def _close(self, tunnel: _Tunnel) -> None:
        cause = tunnel.connect.server_conn.error
        error = cause and explain_error(cause)
        if why := tunnel.why_opaque:
            self._record_opaque(tunnel.connect, why, error=error)
        else:
            self._record(tunnel.connect, error=error, notes=() if error else (_UNUSED,))

    def _record_opaque(self, connect: http.HTTPFlow, why: str, **fields: Any) -> None:
        self._record(connect, request_body=Body.unrecorded(), response_body=Body.unrecorded(), notes=(why,), **fields)

    def _record(self, connect: http.HTTPFlow, **fields: Any) -> None:
        took = (time.time() - connect.request.timestamp_start) * 1000
        defaults: dict[str, Any] = {"request_body": EMPTY_BODY, "pending": False, "duration_ms": took, "timings": {}}
        self._submit(convert_flow(connect, self._source, **defaults | fields))

    def _report_hosts(self) -> None:
        self._describe(tunnelled=self._pinning.tunnelled(time.time()), rejecting=self._pinning.rejecting())


def _host(client: connection.Client, server: connection.Server) -> str:
    host, port = server.address or ("unknown", 443)
    return join_url("https", client.sni or host, port).removeprefix("https://")
