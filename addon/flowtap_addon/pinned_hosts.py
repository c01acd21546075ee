"""Passing a host through undecrypted while its client rejects our certificate, so that a pinned app keeps working."""

import logging
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mitmproxy import connection, ctx, http, tls
from mitmproxy.net.tls import starts_like_tls_record
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import NextLayer

from flowtap_addon.blocking_options import blocking_option, sample_request
from flowtap_addon.convert import client_fields
from flowtap_addon.pinning import Pinning, Route
from flowtap_addon.tunnelled_handshake import HandshakeWatcher, Outcome
from flowtap_store.model.url import join_url

logger = logging.getLogger(__name__)


@dataclass
class PinnedConnection:
    """An open connection that passes undecrypted."""

    route: Route
    sample: http.HTTPFlow
    error: str | None = None


class PinnedHosts:
    """A mitmproxy addon that starts and ends tunnels, and reports them in the log and in the capture's details."""

    name = "flowtap_pinned_hosts"

    def __init__(self, describe: Callable[..., None], is_mocked: Callable[[str, int], bool]) -> None:
        self.connections: dict[str, PinnedConnection] = {}
        """By client connection."""
        self._describe = describe
        self._is_mocked = is_mocked
        self._pinning = Pinning()
        self._tunnelled: dict[Route, http.HTTPFlow] = {}  # Each with a sample request, to check rules against.
        self._watched: set[str] = set()

    def configure(self, _: set[str]) -> None:
        if self._tunnelled or self.connections:  # Later, once the addons after us have read their options too.
            ctx.master.event_loop.call_soon_threadsafe(self.review)

    def next_layer(self, next_layer: NextLayer) -> None:
        """Watch each handshake that may be tunnelled. The host is not known yet, if the ClientHello comes in parts."""
        context, client = next_layer.context, next_layer.context.client
        if not self._tunnelled or next_layer.layer or client.id in self._watched or not context.server.address:
            return
        if client.transport_protocol == "tcp" and starts_like_tls_record(next_layer.data_client()):
            self._watched.add(client.id)
            next_layer.layer = HandshakeWatcher(context, partial(self._handshake_ended, client))

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        route = _route(data.context)
        if time.time() >= self._pinning.tunnel_ends(route) or not _can_tunnel(data.context):
            return
        sample = sample_request(data.context)
        if not self._rule_against(sample):
            data.ignore_connection = True
            self.connections[data.context.client.id] = PinnedConnection(route, sample)

    def tls_established_client(self, data: tls.TlsData) -> None:
        route = _route(data.context)
        if self._pinning.succeeded(route, time.time()):
            self._end(route, "the client accepts the tap's certificate")
            self._report()

    def tls_failed_client(self, data: tls.TlsData) -> None:
        if data.conn.error == "connection closed early":  # Then it never saw our certificate.
            return
        route = _route(data.context)
        silently = str(data.conn.error).startswith("The client disconnected")  # mitmproxy's words for "no alert".
        seconds = self._pinning.failed(route, time.time(), silently=silently)
        if seconds:
            self._start(route, data.context, seconds)
        self._report()

    def client_disconnected(self, client: connection.Client) -> None:
        self.connections.pop(client.id, None)
        self._watched.discard(client.id)

    def review(self) -> None:
        """End the tunnels whose time is up. End those that a new rule forbids too, and close their connections."""
        for route, sample in list(self._tunnelled.items()):
            rule = self._rule_against(sample)
            if rule:
                self._pinning.cancel_tunnel(route)
                self._end(route, f"{rule} may apply to it")
            elif time.time() >= self._pinning.tunnel_ends(route):
                self._end(route, "the client may accept the tap's certificate by now")
        for pinned in list(self.connections.values()):
            rule = self._rule_against(pinned.sample)
            if rule and not pinned.error:
                pinned.error = f"The tap closed this tunnel, since {rule} may apply to its host."
                _close(pinned.sample.client_conn)

    def _start(self, route: Route, context: Context, seconds: float) -> None:
        if not _can_tunnel(context):
            self._pinning.cancel_tunnel(route)
            return
        sample = sample_request(context)
        rule = self._rule_against(sample)
        if rule:
            self._pinning.cancel_tunnel(route)
            _log(f"flowtap does not tunnel {route.host}, though {route.device} rejects the CA: {rule} may apply to it.")
            return
        self._tunnelled[route] = sample
        _log(
            f"flowtap tunnels {route.host} for {seconds:g} s, so its requests are not decrypted or recorded: "
            f"{route.device} keeps rejecting the tap's certificate. Make it trust the CA from http://mitm.it."
        )

    def _end(self, route: Route, reason: str) -> None:
        if self._tunnelled.pop(route, None):
            _log(f"flowtap stops tunnelling {route.host} for {route.device}, and decrypts it again: {reason}.")
            self._report()

    def _handshake_ended(self, client: connection.Client, outcome: Outcome) -> None:
        pinned = self.connections.get(client.id)
        if not pinned:  # It was decrypted after all, or is ignored by mitmdump's options.
            return
        if outcome is Outcome.SUCCEEDED:
            self._pinning.succeeded_in_tunnel(pinned.route)
            return
        if outcome is Outcome.UNUSED and not self._pinning.may_check_late(pinned.route):
            return
        pinned.error = pinned.error or "TLS handshake failed in the tunnel too. Try again: the tap decrypts once more."
        self._pinning.failed_in_tunnel(pinned.route, time.time())
        self._end(pinned.route, "a handshake failed in the tunnel too")

    def _rule_against(self, sample: http.HTTPFlow) -> str | None:
        """Name a rule that a tunnel to the sample's host would get around."""
        request = sample.request
        if any(self._is_mocked(host, request.port) for host in {request.host, request.pretty_host}):
            return "a mock or playback"
        return blocking_option(sample)

    def _report(self) -> None:
        soonest_first = sorted(self._tunnelled, key=self._pinning.tunnel_ends)
        latest_ends = {route.host: self._pinning.tunnel_ends(route) for route in soonest_first}
        self._describe(tunnelled=latest_ends, rejecting=self._pinning.rejecting())


def _route(context: Context) -> Route:
    host, port = context.server.address or ("unknown", 443)
    origin = join_url("https", context.client.sni or host, port)
    return Route(device=client_fields(context.client)["client"], host=origin.removeprefix("https://"))


def _can_tunnel(context: Context) -> bool:
    """False if the client's TLS is meant for the proxy itself, or for a reverse proxy to a plain origin."""
    return bool(context.server.address and context.server.tls)


def _close(client: connection.Client) -> None:
    handler = ctx.master.addons.get("proxyserver").connections.get(client.id)
    if handler and client in handler.transports:
        handler.close_connection(client)


def _log(message: str) -> None:
    logger.warning(message)  # `flowtap tap` shows nothing below this level.
    sys.stdout.flush()  # mitmproxy prints its log there, and a pipe or a file would hold the line back.
