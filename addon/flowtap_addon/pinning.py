"""Which hosts to leave undecrypted, because their clients keep rejecting our certificate.

One failure proves little: a client may just have gone away, and behind Charles every app is the same client.
"""

from dataclasses import dataclass, field

FAILURES_TO_TUNNEL = 3
WINDOW_SECONDS = 300
_MOST_HOSTS = 10_000


@dataclass
class _History:
    failures: list[float] = field(default_factory=list)
    succeeded: float = float("-inf")
    tunnelled_until: float = 0


class Pinning:
    def __init__(self) -> None:
        self._hosts: dict[str, _History] = {}

    def failed(self, host: str, now: float) -> None:
        history = self._history(host)
        history.failures = [*(time for time in history.failures if time > now - WINDOW_SECONDS), now]
        del history.failures[:-FAILURES_TO_TUNNEL]
        if len(history.failures) == FAILURES_TO_TUNNEL and history.succeeded <= now - WINDOW_SECONDS:
            history.tunnelled_until = now + WINDOW_SECONDS

    def succeeded(self, host: str, now: float) -> bool:
        """Return whether that is news."""
        history = self._history(host)
        had_failed = bool(history.failures)
        history.failures, history.succeeded, history.tunnelled_until = [], now, 0
        return had_failed

    def is_tunnelled(self, host: str, now: float) -> bool:
        return host in self._hosts and now < self._hosts[host].tunnelled_until

    def tunnelled(self, now: float) -> dict[str, float]:
        """The hosts, each with the time at which we try decrypting again."""
        return {host: known.tunnelled_until for host, known in self._hosts.items() if now < known.tunnelled_until}

    def rejecting(self) -> list[str]:
        """The hosts whose latest handshake failed, the most recent first."""
        return [host for host, history in reversed(self._hosts.items()) if history.failures][:20]

    def _history(self, host: str) -> _History:
        self._hosts[host] = history = self._hosts.pop(host, None) or _History()
        if len(self._hosts) > _MOST_HOSTS:
            del self._hosts[next(iter(self._hosts))]
        return history
