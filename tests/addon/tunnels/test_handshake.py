import ssl
import struct
from contextlib import suppress

import pytest

from flowtap_addon.tunnels.handshake import HandshakeOutcome, TunnelledHandshake
from tests.support.tls_origin import TLS_VERSIONS


@pytest.mark.parametrize("version", TLS_VERSIONS, ids=lambda version: version.name)
@pytest.mark.parametrize("curve", ["X25519", "secp384r1"], ids=["first-hello", "hello-retry"])
@pytest.mark.parametrize("outcome", [HandshakeOutcome.SUCCEEDED, HandshakeOutcome.FAILED])
def test_a_real_handshake_read_one_byte_at_a_time(origin, version, curve, outcome):
    server_context, client_context = origin.tls("http/1.1"), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    server_context.maximum_version = version
    server_context.set_ecdh_curve(curve)
    if outcome is HandshakeOutcome.SUCCEEDED:
        client_context.load_verify_locations(origin.ca_file)
    to_client, from_client, to_server = ssl.MemoryBIO(), ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context.wrap_bio(to_client, from_client, server_hostname="localhost")
    server = server_context.wrap_bio(to_server, to_client, server_side=True)

    handshake = TunnelledHandshake()
    for _ in range(4):
        with suppress(ssl.SSLError):
            client.do_handshake()
            client.write(b"GET")
        for byte in from_client.read():
            handshake.client_sent(bytes([byte]))
            to_server.write(bytes([byte]))
        with suppress(ssl.SSLError):
            server.do_handshake()
        handshake.origin_sent()
    assert handshake.outcome is outcome


def encrypted_record(size):
    return struct.pack("!BHH", 23, 0x303, size) + bytes(size)


@pytest.mark.parametrize(
    ("size", "outcome"),
    [(19, HandshakeOutcome.FAILED), (35, HandshakeOutcome.FAILED), (53, HandshakeOutcome.SUCCEEDED)],
)
def test_an_encrypted_alert_is_told_from_a_finished_by_its_size(size, outcome):
    handshake = TunnelledHandshake()
    handshake.client_sent(encrypted_record(500))  # Early data says nothing.
    handshake.origin_sent()
    handshake.client_sent(encrypted_record(size))
    handshake.closed(by_client=True)
    assert handshake.outcome is outcome


def test_a_client_that_leaves_before_any_answer_has_rejected_nothing():
    handshake = TunnelledHandshake()
    handshake.closed(by_client=True)
    assert handshake.outcome is None
