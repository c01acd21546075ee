"""A recording relay in front of a Streamable HTTP server: mitmproxy's reverse mode, with the tap."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from mitmproxy import http
from mitmproxy.proxy.mode_specs import ProxyMode

from flowtap_addon.embedded import TapThread
from flowtap_addon.mcp.http import HttpCalls
from flowtap_addon.tap import TapAddon
from flowtap_store.db.store import Store
from flowtap_store.db.writer import Writer
from flowtap_store.errors import RefusedError, UsageError
from flowtap_store.model.flow import Source
from flowtap_store.model.sides import Request
from flowtap_store.model.url import split_url

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_ORIGINAL_HOST = "flowtap_original_host"


class HttpRelay(NamedTuple):
    url: str
    """What the client is to use in place of the server's URL."""
    capture: int | None
    """None while the store cannot be opened."""


@contextmanager
def http_relay(url: str, port: int, store: Store, name: str | None = None) -> Iterator[HttpRelay]:
    """Relay from a loopback port to the server at `url`, and record the session.

    Raises:
        UsageError: The URL is not one of an HTTP server.
        RefusedError: The port is taken.
    """
    server = Request(method="POST", url=url)
    mode = _reverse_mode(server)
    _check_port(port)
    writer = Writer(store, Source.MCP, name or server.authority, {"url": url})
    calls = HttpCalls(writer.describe)
    tap = TapAddon(
        _ServerRouter(server), store=store, source=Source.MCP, writer=writer, interpret=calls, announce=False
    )
    # With a lazy connection, the client gets an error response when the server is down.
    options = {"mode": [mode], "listen_port": port, "keep_host_header": True, "connection_strategy": "lazy"}
    try:
        with TemporaryDirectory(prefix="flowtap-") as folder, TapThread(tap, Path(folder), **options) as thread:
            writer.flush(timeout=3)
            yield HttpRelay(f"http://127.0.0.1:{thread.address.port}{server.path}", writer.capture_id)
    finally:
        if writer.capture_id:
            writer.close()
        else:
            writer.close(0)  # The store never opened, so waiting would not help.


def _reverse_mode(server: Request) -> str:
    if split_url(server.url)["userinfo"]:
        raise UsageError("--http takes no user or password in its URL. Have the client send an Authorization header.")
    mode = f"reverse:{server.origin}"
    if server.scheme in ("http", "https"):
        with suppress(ValueError):
            ProxyMode.parse(mode)
            return mode
    raise UsageError("--http takes the server's URL, such as http://127.0.0.1:3000/mcp.")


def _check_port(port: int) -> None:
    """Check that the port is free. This comes first, so that a mistake leaves no empty session behind."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        reason = (error.strerror or "").partition(" (while")[0]
        raise RefusedError(f"Cannot listen on port {port}: {reason}. Choose another with --port.") from None


class _ServerRouter:
    """Sends each request to the server's endpoint, and rewrites redirects so that they lead to the relay."""

    def __init__(self, server: Request) -> None:
        self._server = server

    def start(self, store: Store, writer: Writer) -> None:
        """Do nothing. It needs neither."""

    def covers(self, host: str, port: int) -> bool:
        """Return True, since a tunnel would get around the check of the Host header."""
        return True

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        host_header = request.host_header or ""
        host = split_url(f"//{host_header}")["host"] or ""
        # The server cannot check the Host header once we have replaced it, so we guard against DNS rebinding.
        if host.lower() not in _LOOPBACK_HOSTS:
            flow.response = http.Response.make(421, b"flowtap's relay answers only to 127.0.0.1 and localhost.")
            return
        flow.metadata[_ORIGINAL_HOST] = host_header
        request.host_header = self._server.authority
        if request.path in ("/", self._server.path):
            request.path = self._server.target

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if not flow.response:
            return
        location = flow.response.headers.get("location", "")
        if location.startswith(f"{self._server.origin}/"):
            target = location.removeprefix(self._server.origin)
            flow.response.headers["location"] = f"http://{flow.metadata[_ORIGINAL_HOST]}{target}"
