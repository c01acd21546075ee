"""Stopping the web requests of a Python process that would go past the tap during a playback.

A client that was made at import, or that ignores the proxy variables, would otherwise reach its real origin.
Databases and other services are left alone: only web ports and HTTP requests are stopped.

Child processes load this module too, so it keeps to the standard library of Python 3.9.
"""

from __future__ import annotations

import errno
import functools
import re
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from socket import socket as Socket  # noqa: N812  A test may replace `socket.socket` itself.
from ssl import SSLSocket
from typing import Any

from .patches import Patches

_REQUEST_LINE = re.compile(rb"[A-Z]+ \S+ HTTP/\d")
_WEB_PORTS = (80, 443)
_ADVICE = (
    "Its client was made at import, or ignores the proxy variables. Make it in the test or in a fixture, or give it "
    "traffic.proxy_url and traffic.ca_file."
)


class NetworkGuard:
    """Stops web requests that avoid the tap. `report` gets a line about each, and returns False to let it pass."""

    def __init__(self, tap_port: int, recorded_ports: Iterable[int], report: Callable[[str], bool]) -> None:
        self._tap_port = tap_port
        self._web_ports = {*_WEB_PORTS, *recorded_ports}
        self._report = report

    def install(self, patches: Patches) -> None:
        checks: list[tuple[Any, str, Callable[..., None]]] = [
            (socket, "getaddrinfo", self._check_lookup),
            (Socket, "connect", self._check_connect),
            (Socket, "connect_ex", self._check_connect),
            # For the connections that a client has kept open.
            (Socket, "send", self._check_send),
            (Socket, "sendall", self._check_send),
            (SSLSocket, "send", self._check_send),
        ]
        for owner, name, check in checks:
            patches.wrap(owner, name, functools.partial(_check_then_call, check))

    def _check_lookup(
        self, host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0
    ) -> None:
        if flags & socket.AI_PASSIVE:  # That is a server's own address.
            return
        if isinstance(host, bytes):
            host = host.decode("ascii", "replace")
        self._check((host, port))

    def _check_connect(self, _: Socket, address: Any) -> None:
        self._check(address)

    def _check_send(self, connection: Socket, data: Any, *_: Any, **__: Any) -> None:
        peer = None
        with suppress(OSError):  # Not connected, which sending will report.
            peer = connection.getpeername()
        self._check(peer, is_http=_REQUEST_LINE.match(data) is not None)

    def _check(self, address: Any, *, is_http: bool = False) -> None:
        if not isinstance(address, tuple):  # A Unix socket.
            return
        host, port = address[:2]
        if port == self._tap_port or not (is_http or port in self._web_ports):
            return
        problem = f"A request to {host}:{port} went past the tap, and was stopped. {_ADVICE}"
        if self._report(problem):
            raise ConnectionRefusedError(errno.ECONNREFUSED, f"flowtap: {problem}")


def _check_then_call(check: Callable[..., None], function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    check(*arguments, **options)
    return function(*arguments, **options)
