"""Stopping the web requests of pytest's own process that would go past the tap during a playback.

A client that was made before the test, or that ignores the proxy variables, would otherwise reach its real origin.
Databases and other services are left alone: only web ports and HTTP requests are stopped.
"""

import errno
import re
import socket
import ssl
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import pytest

from flowtap_store.parts import DEFAULT_PORTS

_REQUEST_LINE = re.compile(rb"[A-Z]+ \S+ HTTP/\d")
_ADVICE = (
    "Its client was made before the test began, or ignores the proxy variables. Make it in the test or in a "
    "function-scoped fixture, or give it traffic.proxy_url and traffic.ca_file."
)


class Fence:
    """It stands from `put_up` until that patch is undone."""

    def __init__(self, tap_port: int, recorded_ports: Iterable[int]) -> None:
        self._tap_port = tap_port
        self._web_ports = {*DEFAULT_PORTS.values(), *recorded_ports}
        self._stopped: list[str] = []

    def put_up(self, patch: pytest.MonkeyPatch) -> None:
        checks: list[tuple[Any, str, Callable[..., None]]] = [
            (socket, "getaddrinfo", self._check_lookup),
            (socket.socket, "connect", self._check_connect),
            (socket.socket, "connect_ex", self._check_connect),
            # For the connections that a client has kept open.
            (socket.socket, "send", self._check_send),
            (socket.socket, "sendall", self._check_send),
            (ssl.SSLSocket, "send", self._check_send),
        ]
        for owner, name, check in checks:
            patch.setattr(owner, name, _preceded_by(check, getattr(owner, name)))

    def take_stopped(self) -> list[str]:
        """A line for each address that was tried since the last call."""
        stopped, self._stopped = self._stopped, []
        return list(dict.fromkeys(stopped))

    def _check_lookup(
        self, host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0
    ) -> None:
        if not flags & socket.AI_PASSIVE:  # That is a server's own address.
            self._check((host.decode("ascii", "replace") if isinstance(host, bytes) else host, port))

    def _check_connect(self, _: socket.socket, address: Any) -> None:
        self._check(address)

    def _check_send(self, link: socket.socket, data: Any, *_: Any, **__: Any) -> None:
        peer = None
        with suppress(OSError):  # Not connected, which sending will report.
            peer = link.getpeername()
        self._check(peer, is_http=_REQUEST_LINE.match(data) is not None)

    def _check(self, address: Any, *, is_http: bool = False) -> None:
        if not isinstance(address, tuple):  # A Unix socket.
            return
        host, port = address[:2]
        if port != self._tap_port and (is_http or port in self._web_ports):
            problem = f"A request to {host}:{port} went past the tap, and was stopped. {_ADVICE}"
            self._stopped.append(problem)
            raise ConnectionRefusedError(errno.ECONNREFUSED, f"flowtap: {problem}")


def _preceded_by(check: Callable[..., None], function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        check(*arguments, **options)
        return function(*arguments, **options)

    return checked
