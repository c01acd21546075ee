"""Loopback origins with a chosen TLS version, which may ask for a client certificate."""

import ssl
import threading
from contextlib import contextmanager, suppress

from tests.support.origin import Handler, Http2Handler, Server

TLS_VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]


class SilentServer(Server):
    """Closes without an alert when the handshake fails, as servers on asyncio do."""

    def finish_request(self, request, client_address):
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        peer = self.tls.wrap_bio(incoming, outgoing, server_side=True)
        with suppress(OSError):
            while data := request.recv(65536):
                incoming.write(data)
                with suppress(ssl.SSLWantReadError):
                    peer.do_handshake()
                request.sendall(outgoing.read())


@contextmanager
def serve_tls(origin, version, *, http2=False, client_certificate=ssl.CERT_NONE, alerts=True, tickets=2):
    """Yield the URL of another port of `origin`. It accepts the origin's own certificate from clients."""
    context = origin.tls("h2" if http2 else "http/1.1")
    context.minimum_version = context.maximum_version = version
    context.verify_mode = client_certificate
    context.num_tickets = tickets
    context.load_verify_locations(origin.ca_file)
    with (Server if alerts else SilentServer)(origin, Http2Handler if http2 else Handler, context) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
