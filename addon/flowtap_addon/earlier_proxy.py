"""Going on through the proxy that a program would have used without the tap.

mitmproxy's upstream mode has one proxy for every host. So the tap stays in regular mode, and this addon switches a
client's HTTP layer to upstream mode for each request that needs it.
"""

import re
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from ipaddress import ip_address, ip_network
from typing import override
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

from mitmproxy import connection, http
from mitmproxy.net.http.url import default_port
from mitmproxy.net.server_spec import ServerSpec
from mitmproxy.proxy.layers.http import HttpLayer, HTTPMode

from flowtap_addon.environment import java_properties
from flowtap_addon.proxy_internals import stream_of
from flowtap_addon.socks_proxy import SOCKS_SCHEMES, SocksProxy
from flowtap_store.errors import UsageError
from flowtap_store.model.url import join_url

_LOOPBACK = ("localhost", "127.0.0.0/8", "::1", "0.0.0.0")
_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*):(\d+)")


@dataclass(frozen=True)
class _Proxy:
    via: ServerSpec
    authorization: bytes | None = field(repr=False)


def earlier_proxy_addons(environment: Mapping[str, str]) -> list["EarlierProxy"]:
    """Return the addon if the environment names a proxy. Add it after those that may change a request's host.

    Raises:
        UsageError: The proxy's URL cannot be used.
    """
    java = java_properties(environment)
    urls = {}
    for scheme in ("http", "https"):
        names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
        name = next(filter(environment.get, names), None)
        java_host = java.get(f"{scheme}.proxyHost")
        if name:
            urls[scheme] = _parse_url(name, environment[name])
        elif java_host:
            java_port = java.get(f"{scheme}.proxyPort", default_port(scheme))
            urls[scheme] = _parse_url("JAVA_TOOL_OPTIONS", f"{java_host}:{java_port}")
    lists = [environment.get("no_proxy", ""), environment.get("NO_PROXY", ""), java.get("http.nonProxyHosts", "")]
    direct_hosts = re.findall(r"[^\s,|]+", ",".join(lists).lower())
    if not urls:
        return []
    return [EarlierProxy(urls, [*_LOOPBACK, *direct_hosts])]


class EarlierProxy:
    """A mitmproxy addon that sends each request to the proxy for its scheme. `direct_hosts` are as in NO_PROXY."""

    def __init__(self, urls: dict[str, SplitResult], direct_hosts: list[str]) -> None:
        self._proxies = {scheme: _http_proxy(url) for scheme, url in urls.items() if url.scheme not in SOCKS_SCHEMES}
        self._direct_hosts = direct_hosts
        # A SOCKS proxy takes all that no HTTP proxy does.
        self.addons = [SocksProxy(url, self._skips_socks) for url in urls.values() if url.scheme in SOCKS_SCHEMES][:1]

    def http_connect(self, flow: http.HTTPFlow) -> None:
        scheme = "http" if flow.request.port == 80 else "https"
        proxy = self._proxy_for(scheme, flow.request.host, flow.request.port)
        flow.server_conn.via = proxy.via if proxy else None
        _set_mode(flow, proxy)

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        for proxy in self._proxies.values():
            if proxy.authorization and proxy.via[1] == flow.server_conn.address:
                flow.request.headers["Proxy-Authorization"] = proxy.authorization

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        proxy = self._proxy_for(request.scheme, request.host, request.port)
        via = proxy.via if proxy else None
        if flow.server_conn.via != via:
            flow.server_conn = connection.Server(address=(request.host, request.port), via=via)
        # Plain HTTP is handed to the proxy, since many refuse a CONNECT to port 80. For the rest, `via` opens a tunnel.
        if request.scheme != "http":
            proxy = None
        is_in_tunnel = not _set_mode(flow, proxy)
        if is_in_tunnel and (request.scheme != "http" or request.is_http2 or "upgrade" in request.headers):
            return
        if is_in_tunnel:  # Node and urllib3 send plain HTTP to the tap in one.
            _set_tunnel_mode(flow, HTTPMode.upstream if proxy else HTTPMode.transparent)
        request.authority = ""
        request.headers = http.Headers(request.headers.fields)
        if proxy:
            request.authority = join_url("http", request.host, request.port).removeprefix("http://")
            if proxy.authorization:
                request.headers = _HeadersForProxy(request.headers, proxy.authorization)

    def request(self, flow: http.HTTPFlow) -> None:
        if not flow.request.stream:  # It is still unsent, and a rule may have changed its host.
            self.requestheaders(flow)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if flow.request.scheme == "http":
            _set_tunnel_mode(flow, HTTPMode.transparent)  # The next request takes its host from the tunnel again.

    def flowtap_release(self, flow: http.HTTPFlow) -> None:
        if not flow.response:  # A request that a rule has held is about to be sent.
            self.requestheaders(flow)

    def _proxy_for(self, scheme: str, host: str, port: int) -> _Proxy | None:
        if self._is_direct(host, port):
            return None
        return self._proxies.get(scheme)

    def _is_direct(self, host: str, port: int) -> bool:
        host = host.lower().rstrip(".")
        return any(_matches(entry, host, port) for entry in self._direct_hosts)

    def _skips_socks(self, host: str, port: int) -> bool:
        return self._is_direct(host, port) or any(proxy.via[1] == (host, port) for proxy in self._proxies.values())


class _HeadersForProxy(http.Headers):
    """Adds the proxy's password only as the headers are sent, so that it is never recorded, exported or replayed."""

    def __init__(self, headers: http.Headers, authorization: bytes) -> None:
        super().__init__(headers.fields)
        self._authorization = authorization

    @override
    def __bytes__(self) -> bytes:
        return super().__bytes__() + b"Proxy-Authorization: %s\r\n" % self._authorization

    @override
    def copy(self) -> http.Headers:  # type: ignore[override]
        return http.Headers(self.fields)


def _set_mode(flow: http.HTTPFlow, proxy: _Proxy | None) -> bool:
    """Switch the flow's layers to upstream or regular mode. Return False for a flow in a tunnel, which has neither."""
    stream = stream_of(flow)
    if not stream or stream.mode is HTTPMode.transparent:
        return False
    stream.mode = HTTPMode.upstream if proxy else HTTPMode.regular
    for layer in stream.context.layers:
        if isinstance(layer, HttpLayer):
            layer.mode = stream.mode
    return True


def _set_tunnel_mode(flow: http.HTTPFlow, mode: HTTPMode) -> None:
    """Set the mode by which the layer inside a tunnel opens its next connection. Outside a tunnel, do nothing."""
    stream = stream_of(flow)
    if stream and stream.mode is HTTPMode.transparent:
        *_, innermost = (layer for layer in stream.context.layers if isinstance(layer, HttpLayer))
        innermost.mode = mode


def _parse_url(variable: str, url: str) -> SplitResult:
    if "://" not in url:
        url = f"http://{url}"
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        if parts.hostname and parts.port != 0 and parts.scheme in ("http", "https", *SOCKS_SCHEMES):
            return parts
    # The URL is not repeated, since it may hold a password.
    raise UsageError(
        f"The tap cannot go on through the proxy in {variable}: it needs http://, https:// or socks5://HOST:PORT. "
        "Give it such a proxy, or unset the variable."
    )


def _http_proxy(url: SplitResult) -> _Proxy:
    authorization = None
    if url.username is not None:
        authorization = b"Basic " + b64encode(unquote_to_bytes(f"{url.username}:{url.password or ''}"))
    if url.scheme == "https":
        return _Proxy(("https", (url.hostname or "", url.port or 443)), authorization)
    return _Proxy(("http", (url.hostname or "", url.port or 80)), authorization)


def _matches(entry: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY covers a host. It may be a domain, a pattern, an address or a network."""
    with_port = _HOST_AND_PORT.fullmatch(entry)
    if with_port:
        return int(with_port[2]) == port and _matches(with_port[1], host, port)
    entry = entry.strip("[].")
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    return fnmatchcase(host, entry) or host.endswith(f".{entry}")
