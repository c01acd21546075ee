"""When to leave a host undecrypted, because a device keeps rejecting our certificate for it.

One failure proves little: a client may just have gone away, and behind Charles every app is the same device.
Nothing tells an app that pins certificates from a client that is about to be given our CA. So a tunnel starts
short, and doubles each time that the device rejects us again.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

FAILURES_TO_TUNNEL = 3
WINDOW_SECONDS = 300
"""How long a handshake, or a tunnel that has ended, is remembered."""
FIRST_TUNNEL_SECONDS = 20
LONGEST_TUNNEL_SECONDS = 300
_MOST_ROUTES = 10_000
_MOST_HOSTS_REPORTED = 20


class Route(NamedTuple):
    """One device's way to one host. A phone without our CA says nothing about the laptop beside it."""

    device: str
    host: str


@dataclass
class _History:
    is_rejecting: bool = False
    rejects_silently: bool = False
    failures: list[float] = field(default_factory=list)
    succeeded: float = -math.inf
    tunnel_seconds: float = 0
    tunnel_ends: float = -math.inf
    tunnel_worked: bool = False


class Pinning:
    def __init__(self) -> None:
        self._routes: dict[Route, _History] = {}

    def failed(self, route: Route, now: float, *, silently: bool = False) -> float | None:
        """Note that the device rejected our certificate. If that starts a tunnel, return its length in seconds."""
        history = self._history(route)
        history.is_rejecting = True
        history.rejects_silently = silently
        if now < history.tunnel_ends:  # A handshake that began before the tunnel did.
            return None
        forgotten = now - WINDOW_SECONDS
        recent = [time for time in history.failures if time > forgotten]
        history.failures = [*recent, now][-FAILURES_TO_TUNNEL:]
        if history.tunnel_ends > forgotten:
            history.tunnel_seconds = min(2 * history.tunnel_seconds, LONGEST_TUNNEL_SECONDS)
        elif len(history.failures) == FAILURES_TO_TUNNEL and history.succeeded <= forgotten:
            history.tunnel_seconds = FIRST_TUNNEL_SECONDS
        else:
            return None
        history.failures = []
        history.tunnel_ends = now + history.tunnel_seconds
        history.tunnel_worked = False
        return history.tunnel_seconds

    def succeeded(self, route: Route, now: float) -> bool:
        """Note that the device accepted our certificate. Return whether it had been rejecting it."""
        was_rejecting = self._history(route).is_rejecting
        self._routes[route] = _History(succeeded=now)
        return was_rejecting

    def succeeded_in_tunnel(self, route: Route) -> None:
        """Note that the device accepted the origin's own certificate."""
        self._history(route).tunnel_worked = True

    def may_check_late(self, route: Route) -> bool:
        """Whether a connection that is closed unused may mean a rejection.

        Clients that check after the handshake, as Node does, reject us with no alert.
        """
        history = self._history(route)
        return history.rejects_silently and not history.tunnel_worked

    def failed_in_tunnel(self, route: Route, now: float) -> None:
        """End the tunnel, since the device rejected the origin's own certificate too."""
        history = self._history(route)
        if history.tunnel_worked:  # Some app needs the tunnel, and gets it back after one failure.
            history.tunnel_ends = min(history.tunnel_ends, now)
        else:
            self.cancel_tunnel(route)

    def cancel_tunnel(self, route: Route) -> None:
        """End the tunnel. The next one needs as many failures as the first did."""
        self._history(route).tunnel_ends = -math.inf

    def tunnel_ends(self, route: Route) -> float:
        """When we decrypt again. The time is in the past if the route is not tunnelled."""
        return self._routes.get(route, _History()).tunnel_ends

    def rejecting(self) -> list[str]:
        """The hosts for which some device's latest handshake with us failed, the most recent first."""
        hosts = (route.host for route, history in reversed(self._routes.items()) if history.is_rejecting)
        return list(dict.fromkeys(hosts))[:_MOST_HOSTS_REPORTED]

    def _history(self, route: Route) -> _History:
        """Find or make the route's history, and forget the one that was used longest ago if there are too many."""
        history = self._routes.pop(route, None) or _History()
        self._routes[route] = history
        if len(self._routes) > _MOST_ROUTES:
            del self._routes[next(iter(self._routes))]
        return history
