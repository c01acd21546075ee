"""Going on through a SOCKS proxy. mitmproxy cannot, so its event loop opens the connections that way."""

import asyncio
from collections.abc import Callable
from typing import Any
from urllib.parse import SplitResult, unquote

SOCKS_SCHEMES = ("socks", "socks4", "socks4a", "socks5", "socks5h")
_DEFAULT_PORT = 1080


class SocksProxy:
    """A mitmproxy addon that connects through the proxy, except to the hosts and ports that `is_direct` accepts."""

    def __init__(self, url: SplitResult, is_direct: Callable[[str, int], bool]) -> None:
        self._url = url
        self._port = url.port or _DEFAULT_PORT
        self._is_direct = is_direct

    def running(self) -> None:
        from python_socks import ProxyError, ProxyType
        from python_socks.async_.asyncio import Proxy

        url = self._url
        version = ProxyType.SOCKS4 if url.scheme.startswith("socks4") else ProxyType.SOCKS5
        login = unquote(url.username or ""), unquote(url.password or "")
        proxy = Proxy(version, url.hostname or "", self._port, *login, rdns=url.scheme != "socks4")
        loop = asyncio.get_running_loop()
        connect = loop.create_connection

        async def create_connection(protocol: Any, host: str, port: int, **options: Any) -> Any:
            if self._is_direct(host, port):
                return await connect(protocol, host, port, **options)
            try:
                return await connect(protocol, sock=await proxy.connect(host, port))
            except ProxyError as error:  # mitmproxy expects an OSError.
                raise OSError(f"The SOCKS proxy {url.hostname}:{self._port} refused: {error}") from error

        vars(loop)["create_connection"] = create_connection
