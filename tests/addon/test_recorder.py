"""Real traffic through one real mitmdump."""

import socket
import ssl

import h2.connection
import h2.events
import httpx2
import pytest
from websockets.sync.client import connect

from flowtap_store.model.flow import Source
from tests.support.origin import grpc_frame, serve_origin
from tests.support.processes import eventually

MAX_BODY = 2 * 2**20


@pytest.fixture(scope="module")
def tap(run_shared_tap, tmp_path_factory):
    local = tmp_path_factory.mktemp("mapped") / "local.json"
    local.write_text('{"local":true}')
    arguments = ["--map-local", f"|/mapped|{local}", "--ignore-hosts", "^localhost:"]
    with run_shared_tap(*arguments, env={"FLOWTAP_MAX_BODY": str(MAX_BODY)}) as running:
        yield running


@pytest.fixture
def recorded(tap_traffic):
    """Wait for this test's one flow that matches."""

    def wait_for(filter="-is:pending"):
        [flow] = eventually(lambda: tap_traffic.flows(f"since:test {filter}"))
        return flow

    return wait_for


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_exchange_is_recorded_exactly(client, origin, recorded, scheme):
    url = f"{getattr(origin, scheme)}/echo?b=%41&a=1"
    headers = [("X-B", "1"), ("x-a", "2"), ("X-B", "3")]
    reply = client.post(url, headers=headers, content=b"\xff\x00binary")

    flow = recorded()
    assert (flow.source, flow.method, flow.url, flow.status) == (Source.TAP, "POST", url, 200)
    assert list(flow.request.headers) == origin.received[0].headers
    assert [pair for pair in flow.request.headers if pair[0].lower().startswith("x-")] == headers
    assert flow.request.body.data == origin.received[0].body == b"\xff\x00binary"
    assert flow.response.body.data == reply.content
    assert (flow.client, flow.server_address, flow.request.version) == ("127.0.0.1", "127.0.0.1", "HTTP/1.1")
    assert flow.duration_ms > 0
    assert flow.timings.keys() == {"connect", "send", "wait", "receive"} | ({"ssl"} if scheme == "https" else set())


def test_a_compressed_body_stays_compressed_and_is_searchable(client, origin, recorded):
    assert client.get(f"{origin.https}/gzip").json() == {"note": "支付成功"}
    flow = recorded("付")
    assert flow.response.body.data.startswith(b"\x1f\x8b")
    assert flow["response.body.note"] == "支付成功"


def test_events_pass_at_once_and_show_while_in_flight(client, origin, recorded):
    with client.stream("GET", f"{origin.https}/events") as stream:
        chunks = stream.iter_raw()
        assert b'{"n":1}' in next(chunks)
        in_flight = recorded("is:pending is:sse message:price")
        origin.release.set()
        list(chunks)

    flow = recorded()
    assert flow.id == in_flight.id
    assert [message.data for message in flow.messages] == [{"n": 1}, {"n": 2}, "last"]
    assert flow.messages[0].time < flow.messages[1].time


def test_events_survive_a_client_that_leaves(client, origin, recorded):
    with client.stream("GET", f"{origin.http}/events") as stream:
        next(stream.iter_raw())
    flow = recorded()
    assert "Client disconnected" in flow.error
    assert flow["messages[0].data.n"] == 1


def test_a_big_download_passes_whole_and_is_cut_in_the_store(client, origin, recorded):
    assert len(client.get(f"{origin.http}/bytes/5000000").content) == 5_000_000
    body = recorded("is:truncated -is:pending").response.body
    assert (len(body.data), body.size, body.is_cut) == (MAX_BODY, 5_000_000, True)


def test_an_upload_reaches_the_origin_before_it_ends(client, origin, recorded):
    def chunks():
        yield b"first "
        assert origin.chunk_arrived.wait(30)
        yield b"second"

    client.post(f"{origin.https}/echo", content=chunks())
    assert recorded().request.body.data == b"first second"


def test_bidirectional_grpc_is_streamed_with_its_trailers(tap, origin, recorded):
    authority = origin.h2.removeprefix("https://")
    context = tap.trust()
    context.set_alpn_protocols(["h2"])
    with socket.create_connection(("127.0.0.1", tap.port), timeout=30) as raw:
        raw.sendall(f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n".encode())
        raw.recv(1024)
        with context.wrap_socket(raw, server_hostname="127.0.0.1") as stream:
            peer = h2.connection.H2Connection()

            def wait_for(kind):
                stream.sendall(peer.data_to_send())
                while not any(isinstance(event, kind) for event in peer.receive_data(stream.recv(65536))):
                    stream.sendall(peer.data_to_send())

            peer.initiate_connection()
            pseudo = {":method": "POST", ":scheme": "https", ":authority": authority, ":path": "/shop.Cart/Fail"}
            peer.send_headers(1, [*pseudo.items(), ("content-type", "application/grpc")])
            for payload in (b"\x08\x01", b"\x12\x03abc"):  # Each echo must come back before the next is sent.
                peer.send_data(1, grpc_frame(payload))
                wait_for(h2.events.DataReceived)
            peer.end_stream(1)
            wait_for(h2.events.StreamEnded)

    flow = recorded("is:error -is:pending")
    assert flow.request.version == "HTTP/2"
    assert flow['response.trailers."grpc-status"'] == "5"
    assert [(message.sender, message.data) for message in flow.messages] == [
        ("client", {"1": 1}),
        ("server", {"1": 1}),
        ("client", {"2": "abc"}),
        ("server", {"2": "abc"}),
    ]


def test_websocket_frames_show_while_the_socket_is_open(tap, origin, recorded):
    with connect(f"{origin.https.replace('https', 'wss')}/socket", proxy=tap.url, ssl=tap.trust()) as peer:
        peer.send('{"op":"hello"}')
        peer.recv()
        recorded("is:pending message:hello")
        for number in range(300):
            peer.send(bytes([0, number % 256]))
            peer.recv()

    flow = recorded("is:websocket -is:pending")
    assert (flow.status, flow.error, len(flow.messages)) == (101, None, 602)
    assert flow["messages[1]"] | {"time": None} == {
        "from": "server",
        "type": "text",
        "time": None,
        "data": {"op": "hello"},
    }
    assert flow.messages[-1].body.data == bytes([0, 299 % 256])


def test_map_local_answers_even_an_upload_of_unknown_length(client, origin, recorded):
    assert client.post(f"{origin.http}/mapped", content=iter([b"a", b"b"])).json() == {"local": True}
    flow = recorded("is:mocked")
    assert (flow.request.body.data, flow["response.body.local"], origin.received) == (b"ab", True, [])


def test_a_refused_connection_keeps_its_request(client, closed_port, recorded):
    assert client.post(f"http://127.0.0.1:{closed_port}/pay", content=b"order").status_code == 502
    flow = recorded("is:error")
    assert flow.error.startswith("Connection refused")
    assert (flow.response, flow.request.body.data) == (None, b"order")


def test_a_refused_https_connection_is_a_flow(client, closed_port, recorded):
    with pytest.raises(httpx2.ProxyError):
        client.get(f"https://127.0.0.1:{closed_port}/")
    flow = recorded("is:error class:tunnel")
    assert (flow.method, flow.url, flow.status) == ("CONNECT", f"https://127.0.0.1:{closed_port}", None)
    assert flow.error.startswith("Connection refused")


def test_a_bad_origin_certificate_is_named(client, tmp_path, recorded):
    with serve_origin(tmp_path) as untrusted:
        assert client.get(f"{untrusted.https}/echo").status_code == 502
    assert recorded("is:error").error.startswith("Bad origin certificate")


def test_an_origin_that_dies_leaves_its_status_and_partial_body(client, origin, recorded):
    with pytest.raises(httpx2.RemoteProtocolError):
        client.get(f"{origin.http}/broken")
    flow = recorded("is:error")
    assert (flow.status, flow["response.body"]) == (200, "the first part")


def test_an_ignored_host_is_an_undecrypted_tunnel(tap, origin, recorded):
    with tap.client(verify=ssl.create_default_context(cafile=origin.ca_file)) as client:
        assert client.get(f"{origin.https.replace('127.0.0.1', 'localhost')}/echo").status_code == 200
        recorded("class:tunnel is:pending")
    flow = recorded()
    assert flow.notes[0].startswith("Not decrypted")
    assert (flow.error, flow.response.body.is_recorded) == (None, False)
