"""Opening a tunnel for a client without connecting to its origin, which may be down or must not be reached."""

from collections.abc import Callable

from mitmproxy import http, tls


def accept_connect(flow: http.HTTPFlow) -> None:
    """Answer a CONNECT at once. mitmproxy does not dial for one that has its answer."""
    flow.response = http.Response.make(200)
    flow.response.headers.clear()


class ClientTlsFirst:
    """A mitmproxy addon that shakes hands with the client alone, for the hosts and ports that `is_covered` accepts.

    Add it to the end of the chain, since mitmproxy's TlsConfig overrules a script. Each one needs its own `name`.
    """

    def __init__(self, name: str, is_covered: Callable[[str, int], bool]) -> None:
        self.name = name
        self._is_covered = is_covered

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        server = data.context.server
        if server.address and not server.connected and self._is_covered(*server.address[:2]):
            data.establish_server_tls_first = False
