"""Real grpcio, without TLS, through a real tap."""

import queue
import socket

import grpc
import h2.connection
import pytest

from tests.support.processes import eventually
from tests.support.rides import serve_rides


@pytest.fixture
def rides(tmp_path):
    with serve_rides(tmp_path) as running:
        yield running


def quote(rides, methods, **fields):
    return methods["GetQuote"](rides.schema("ride.v1.QuoteRequest", **fields), timeout=60)


def ended(api, count):
    eventually(lambda: api.count("-is:pending -method:CONNECT") >= count)
    return api.flows("-method:CONNECT")


def test_calls_and_streams_pass_and_are_recorded_and_mocked(api, start_tap, rides):
    tap = start_tap()
    api.schemas.add(rides.schema.path)
    with rides.client(tap.url) as methods:
        assert quote(rides, methods, tier="PREMIUM").price_cents == 2000
        with pytest.raises(grpc.RpcError) as refused:
            quote(rides, methods, promo="expired")
        assert (refused.value.code(), refused.value.details()) == (grpc.StatusCode.NOT_FOUND, "no such promo: 10%")
        assert [at.eta_s for at in methods["Track"](rides.schema("ride.v1.Quote"), timeout=60)] == [60, 30]
        said = queue.Queue()
        heard = methods["Talk"](iter(said.get, None), timeout=60)
        for text in ("one", "two"):  # Each answer comes while the request is still open.
            said.put(rides.schema("ride.v1.Chat", text=text))
            assert next(heard).text == text.upper()
        said.put(None)
        assert list(heard) == []

        quoted, failed, tracked, talked = ended(api, 4)
        assert (quoted.url, quoted.request.version) == (
            f"http://127.0.0.1:{rides.port}/ride.v1.Rides/GetQuote",
            "HTTP/2",
        )
        assert (quoted["request.body[0].tier"], quoted["response.body[0].surge"]) == ("PREMIUM", 1.1)
        assert [flow.failure for flow in (quoted, failed, talked)] == [None, "gRPC status 5 no such promo: 10%", None]
        assert tracked["response.body[*].eta_s"] == [60, 30]
        assert talked["messages[*].data.text"] == ["one", "ONE", "two", "TWO"]

        api.mocks.add(flow=quoted.id, set={"response.body[0].price_cents": 5})
        mocked = quote(rides, methods)
        assert (mocked.id, mocked.price_cents, len(rides.quoted)) == ("q1", 5, 2)
        api.mocks.add(flow=failed.id)
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            quote(rides, methods)


def test_it_passes_a_reverse_proxy_and_an_upstream_proxy(api, start_tap, rides):
    last = start_tap("--set", "connection_strategy=lazy")
    with rides.client(start_tap("--mode", f"upstream:{last.url}").url) as methods:
        assert quote(rides, methods, tier="ECONOMY").price_cents == 1000
    with rides.client(port=start_tap("--mode", f"reverse:http://127.0.0.1:{rides.port}").port) as methods:
        assert quote(rides, methods, tier="ECONOMY").price_cents == 1000
    assert [flow.operation for flow in ended(api, 3)] == ["GetQuote"] * 3


def test_an_origin_may_speak_before_the_client(api, start_tap):
    tap = start_tap()
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(("127.0.0.1", tap.port)) as client,
    ):
        client.settimeout(60)
        authority = f"127.0.0.1:{listener.getsockname()[1]}"
        client.sendall(f"CONNECT {authority} HTTP/1.1\r\n\r\n".encode())
        with listener.accept()[0] as origin:
            origin.sendall(b"\0\0\0\x04\0\0\0\0\0")  # An empty SETTINGS frame.
            received = b""
            while not received.partition(b"\r\n\r\n")[2]:
                received += client.recv(1000)
            peer = h2.connection.H2Connection()
            peer.initiate_connection()
            pseudo = {":method": "GET", ":scheme": "http", ":authority": authority, ":path": "/first"}
            peer.send_headers(1, list(pseudo.items()), end_stream=True)
            client.sendall(peer.data_to_send())
            assert eventually(lambda: api.flows("path:/first"))[0].request.version == "HTTP/2"
