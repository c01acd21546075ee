"""Passing a host through undecrypted while a device rejects our certificate, so that a pinned app keeps working.

One failure proves little: a client may just have gone away, and behind Charles every app is the same device.
An app that pins certificates looks the same as a client that is about to be given our CA. So a tunnel starts
short, and doubles each time that the device rejects us again.
"""

import logging
import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from mitmproxy import connection, ctx, http, tls
from mitmproxy.net.tls import starts_like_tls_record
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import NextLayer

from flowtap_addon.convert import ip_address_of
from flowtap_addon.ignored_hosts import is_ignored
from flowtap_addon.other_addons import OtherAddons
from flowtap_addon.proxy_internals import CLOSED_BEFORE_CERTIFICATE, open_handlers
from flowtap_addon.tunnels.blocking_options import blocking_option, sample_request
from flowtap_addon.tunnels.handshake import HandshakeOutcome, HandshakeWatcher
from flowtap_store.model.url import join_url

logger = logging.getLogger(__name__)

FAILURES_TO_TUNNEL = 3
WINDOW_SECONDS = 300
"""How long a handshake, or a tunnel that has ended, is remembered."""
FIRST_TUNNEL_SECONDS = 20
MAX_TUNNEL_SECONDS = 300
_MAX_ROUTES = 10_000
_MAX_REPORTED_HOSTS = 20


class DeviceAndHost(NamedTuple):
    """One device and one host. Devices are kept apart, since a phone may lack our CA while a laptop has it."""

    device: str
    host: str


@dataclass
class _RouteHistory:
    is_rejecting: bool = False
    rejects_silently: bool = False
    failures: list[float] = field(default_factory=list)
    last_success: float = -math.inf
    tunnel_seconds: float = 0
    tunnel_ends: float = -math.inf
    tunnel_worked: bool = False


class PinningPolicy:
    """Decides when a route is tunnelled, from its past handshakes. It does no I/O."""

    def __init__(self) -> None:
        self._routes: dict[DeviceAndHost, _RouteHistory] = {}

    def failed(self, route: DeviceAndHost, now: float, *, silently: bool = False) -> float | None:
        """Note that the device rejected our certificate. If that starts a tunnel, return its length in seconds."""
        history = self._history(route)
        history.is_rejecting = True
        history.rejects_silently = silently
        if now < history.tunnel_ends:  # A handshake that began before the tunnel did.
            return None
        window_start = now - WINDOW_SECONDS
        recent = [failure for failure in history.failures if failure > window_start]
        history.failures = [*recent, now][-FAILURES_TO_TUNNEL:]
        if history.tunnel_ends > window_start:
            history.tunnel_seconds = min(2 * history.tunnel_seconds, MAX_TUNNEL_SECONDS)
        elif len(history.failures) == FAILURES_TO_TUNNEL and history.last_success <= window_start:
            history.tunnel_seconds = FIRST_TUNNEL_SECONDS
        else:
            return None
        history.failures = []
        history.tunnel_ends = now + history.tunnel_seconds
        history.tunnel_worked = False
        return history.tunnel_seconds

    def succeeded(self, route: DeviceAndHost, now: float) -> bool:
        """Note that the device accepted our certificate. Return whether it had been rejecting it."""
        was_rejecting = self._history(route).is_rejecting
        self._routes[route] = _RouteHistory(last_success=now)
        return was_rejecting

    def succeeded_in_tunnel(self, route: DeviceAndHost) -> None:
        """Note that the device accepted the origin's own certificate."""
        self._history(route).tunnel_worked = True

    def may_check_late(self, route: DeviceAndHost) -> bool:
        """Return whether a connection that is closed unused may mean a rejection.

        Clients that check after the handshake, as Node does, reject us with no alert.
        """
        history = self._history(route)
        return history.rejects_silently and not history.tunnel_worked

    def failed_in_tunnel(self, route: DeviceAndHost, now: float) -> None:
        """End the tunnel, since the device rejected the origin's own certificate too."""
        history = self._history(route)
        if history.tunnel_worked:  # Some app needs the tunnel, and gets it back after one failure.
            history.tunnel_ends = min(history.tunnel_ends, now)
        else:
            self.cancel_tunnel(route)

    def cancel_tunnel(self, route: DeviceAndHost) -> None:
        """End the tunnel. The next one needs as many failures as the first did."""
        self._history(route).tunnel_ends = -math.inf

    def tunnel_ends(self, route: DeviceAndHost) -> float:
        """Return when we decrypt again. The time is in the past if the route is not tunnelled."""
        return self._routes.get(route, _RouteHistory()).tunnel_ends

    def rejecting(self) -> list[str]:
        """List the hosts for which some device's latest handshake with us failed, the most recent first."""
        hosts = (route.host for route, history in reversed(self._routes.items()) if history.is_rejecting)
        return list(dict.fromkeys(hosts))[:_MAX_REPORTED_HOSTS]

    def _history(self, route: DeviceAndHost) -> _RouteHistory:
        """Find or make the route's history, and forget the one that was used longest ago if there are too many."""
        history = self._routes.pop(route, None) or _RouteHistory()
        self._routes[route] = history
        if len(self._routes) > _MAX_ROUTES:
            del self._routes[next(iter(self._routes))]
        return history


@dataclass
class PinnedConnection:
    """An open connection that passes undecrypted."""

    route: DeviceAndHost
    sample: http.HTTPFlow
    error: str | None = None


class PinnedHosts:
    """A mitmproxy addon that starts and ends tunnels, and reports them in the log and in the capture's details."""

    name = "flowtap_pinned_hosts"

    def __init__(self, describe: Callable[..., None], is_covered_by_rule: Callable[[str, int], bool]) -> None:
        self.connections: dict[str, PinnedConnection] = {}
        """By client connection."""
        self._describe = describe
        self._is_covered_by_rule = is_covered_by_rule
        self._other_addons = OtherAddons()
        self._policy = PinningPolicy()
        self._tunnelled: dict[DeviceAndHost, http.HTTPFlow] = {}  # Each with a sample request, to check rules against.
        self._watched: set[str] = set()

    def configure(self, _: set[str]) -> None:
        if self._tunnelled or self.connections:  # Later, once the addons after us have read their options too.
            ctx.master.event_loop.call_soon_threadsafe(self.end_due_tunnels)

    def next_layer(self, next_layer: NextLayer) -> None:
        """Watch each handshake that may be tunnelled. The host is not known yet, if the ClientHello comes in parts."""
        context = next_layer.context
        client = context.client
        if not self._tunnelled or next_layer.layer or client.id in self._watched or not context.server.address:
            return
        if client.transport_protocol == "tcp" and starts_like_tls_record(next_layer.data_client()):
            self._watched.add(client.id)
            next_layer.layer = HandshakeWatcher(context, partial(self._handshake_ended, client))

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        route = _route(data.context)
        address = data.context.server.address
        if not address or not _can_tunnel(data.context):
            return
        if time.time() >= self._policy.tunnel_ends(route) and not is_ignored(*address[:2]):
            return
        sample = sample_request(data.context)
        if not self._conflicting_rule(sample):
            data.ignore_connection = True
            self.connections[data.context.client.id] = PinnedConnection(route, sample)

    def tls_established_client(self, data: tls.TlsData) -> None:
        route = _route(data.context)
        if self._policy.succeeded(route, time.time()):
            self._end(route, "the client accepts the tap's certificate")
            self._report()

    def tls_failed_client(self, data: tls.TlsData) -> None:
        if data.conn.error == CLOSED_BEFORE_CERTIFICATE:
            return
        route = _route(data.context)
        silently = str(data.conn.error).startswith("The client disconnected")  # It sent no alert.
        seconds = self._policy.failed(route, time.time(), silently=silently)
        if seconds:
            self._start(route, data.context, seconds)
        self._report()

    def client_disconnected(self, client: connection.Client) -> None:
        self.connections.pop(client.id, None)
        self._watched.discard(client.id)

    def end_due_tunnels(self) -> None:
        """End the tunnels whose time is up. End those that a new rule forbids too, and close their connections."""
        for route, sample in list(self._tunnelled.items()):
            rule = self._conflicting_rule(sample)
            if rule:
                self._policy.cancel_tunnel(route)
                self._end(route, f"{rule} may apply to it")
            elif time.time() >= self._policy.tunnel_ends(route):
                self._end(route, "the client may accept the tap's certificate by now")
        for pinned in list(self.connections.values()):
            rule = self._conflicting_rule(pinned.sample)
            if rule and not pinned.error:
                pinned.error = f"The tap closed this tunnel, since {rule} may apply to its host."
                _close(pinned.sample.client_conn)

    def _start(self, route: DeviceAndHost, context: Context, seconds: float) -> None:
        if not _can_tunnel(context):
            self._policy.cancel_tunnel(route)
            return
        sample = sample_request(context)
        rule = self._conflicting_rule(sample)
        if rule:
            self._policy.cancel_tunnel(route)
            _log(f"flowtap does not tunnel {route.host}, though {route.device} rejects the CA: {rule} may apply to it.")
            return
        self._tunnelled[route] = sample
        _log(
            f"flowtap tunnels {route.host} for {seconds:g} s, so its requests are not decrypted or recorded: "
            f"{route.device} keeps rejecting the tap's certificate. Make it trust the CA from http://mitm.it."
        )

    def _end(self, route: DeviceAndHost, reason: str) -> None:
        if self._tunnelled.pop(route, None):
            _log(f"flowtap stops tunnelling {route.host} for {route.device}, and decrypts it again: {reason}.")
            self._report()

    def _handshake_ended(self, client: connection.Client, outcome: HandshakeOutcome) -> None:
        pinned = self.connections.get(client.id)
        if not pinned:  # It was decrypted after all, or is ignored by mitmdump's options.
            return
        if outcome is HandshakeOutcome.SUCCEEDED:
            self._policy.succeeded_in_tunnel(pinned.route)
            return
        if outcome is HandshakeOutcome.UNUSED and not self._policy.may_check_late(pinned.route):
            return
        pinned.error = pinned.error or "TLS handshake failed in the tunnel too. Try again: the tap decrypts once more."
        self._policy.failed_in_tunnel(pinned.route, time.time())
        self._end(pinned.route, "a handshake failed in the tunnel too")

    def _conflicting_rule(self, sample: http.HTTPFlow) -> str | None:
        """Name a rule that a tunnel to the sample's host would get around."""
        request = sample.request
        if any(self._is_covered_by_rule(host, request.port) for host in {request.host, request.pretty_host}):
            return "a mock or playback"
        if self._other_addons.script_has_hook("requestheaders") or self._other_addons.script_has_hook("request"):
            return "a script's request hook"
        return blocking_option(sample)

    def _report(self) -> None:
        soonest_first = sorted(self._tunnelled, key=self._policy.tunnel_ends)
        latest_ends = {route.host: self._policy.tunnel_ends(route) for route in soonest_first}
        self._describe(tunnelled=latest_ends, rejecting=self._policy.rejecting())


def _route(context: Context) -> DeviceAndHost:
    host, port = context.server.address or ("unknown", 443)
    origin = join_url("https", context.client.sni or host, port)
    return DeviceAndHost(device=ip_address_of(context.client) or "unknown", host=origin.removeprefix("https://"))


def _can_tunnel(context: Context) -> bool:
    """Return False if the client's TLS is meant for the proxy itself, or for a reverse proxy to a plain origin."""
    return bool(context.server.address and context.server.tls)


def _close(client: connection.Client) -> None:
    handler = open_handlers().get(client.id)
    if handler and client in handler.transports:
        handler.close_connection(client)


def _log(message: str) -> None:
    logger.warning(message)  # `flowtap tap` shows nothing below this level.
    sys.stdout.flush()  # mitmproxy prints its log there, and a pipe or a file would hold the line back.
