"""A recording relay in front of a Streamable HTTP server: mitmproxy's reverse mode, with the tap."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from mitmproxy import http
from mitmproxy.proxy.mode_specs import ProxyMode

from flowtap_addon.launch import TapThread
from flowtap_addon.mcp.http import HttpCalls
from flowtap_addon.tap import Tap
from flowtap_addon.trust import trusted_bundle
from flowtap_store.db.store import Store
from flowtap_store.db.writer import STALL_SECONDS, Writer
from flowtap_store.errors import RefusedError, UsageError
from flowtap_store.model.flow import Source
from flowtap_store.model.sides import Request
from flowtap_store.model.url import split_url

_OWN_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_ASKED_HOST = "flowtap_asked_host"


class HttpRelay(NamedTuple):
    url: str
    """What the client is to use in place of the server's URL."""
    capture: int | None
    """None while the store cannot be opened."""


@contextmanager
def http_relay(url: str, port: int, store: Store, name: str | None = None) -> Iterator[HttpRelay]:
    """
    Raises:
        UsageError: The URL is not one of an HTTP server.
        RefusedError: The port is taken.
    """
    server = Request(method="POST", url=url)
    mode = _reverse_mode(server)
    _check_port(port)
    writer = Writer(store, Source.MCP, name or server.authority, {"url": url})
    calls = HttpCalls(writer.describe)
    tap = Tap(_Route(server), store=store, source=Source.MCP, writer=writer, interpret=calls, announce=False)
    # Dialling lazily lets a client be told that the server is down.
    options = {"mode": [mode], "listen_port": port, "keep_host_header": True, "connection_strategy": "lazy"}
    try:
        with (
            trusted_bundle() as trusted,
            TapThread(tap, ssl_verify_upstream_trusted_ca=str(trusted), **options) as running,
        ):
            writer.flush(timeout=3)
            yield HttpRelay(f"http://127.0.0.1:{running.port}{server.path}", writer.capture_id)
    finally:
        writer.close(STALL_SECONDS if writer.capture_id else 0)


def _reverse_mode(server: Request) -> str:
    if split_url(server.url)["userinfo"]:
        raise UsageError("--http takes no user or password in its URL. Have the client send an Authorization header.")
    mode = f"reverse:{server.origin}"
    try:
        if server.scheme in ("http", "https") and ProxyMode.parse(mode):
            return mode
    except ValueError:
        pass
    raise UsageError("--http takes the server's URL, such as http://127.0.0.1:3000/mcp.")


def _check_port(port: int) -> None:
    """Before the session is opened, so that a mistake leaves no empty one behind."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        reason = (error.strerror or "").partition(" (while")[0]
        raise RefusedError(f"Cannot listen on port {port}: {reason}. Choose another with --port.") from None


class _Route:
    """Leads a request to the server's endpoint, and keeps the client on the relay."""

    def __init__(self, server: Request) -> None:
        self._server = server

    def start(self, store: Store, writer: Writer) -> None:
        """It needs neither."""

    def covers(self, host: str, port: int) -> bool:
        """Always: a tunnel would get around the check of the Host header."""
        return True

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request, asked = flow.request, flow.request.host_header or ""
        # The server cannot check the Host header once we have replaced it, so we guard against DNS rebinding.
        if (split_url(f"//{asked}")["host"] or "").lower() not in _OWN_HOSTS:
            flow.response = http.Response.make(421, b"flowtap's relay answers only to 127.0.0.1 and localhost.")
            return
        flow.metadata[_ASKED_HOST] = asked
        request.host_header = self._server.authority
        if request.path in ("/", self._server.path):
            request.path = self._server.target

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        origin = self._server.origin
        if flow.response and (location := flow.response.headers.get("location", "")).startswith(f"{origin}/"):
            flow.response.headers["location"] = f"http://{flow.metadata[_ASKED_HOST]}{location.removeprefix(origin)}"
