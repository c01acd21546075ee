"""Real clients through a real tap that throttles.

Times are only bounded from below. Where traffic must be fast, the throttle would hold it past the client's timeout.
"""

import inspect
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest
from mitmproxy.proxy.server import ConnectionHandler
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

import flowtap
from flowtap_addon.embedded import TapThread
from flowtap_addon.tap import TapAddon
from flowtap_store.errors import RefusedError
from flowtap_store.model.error_kind import ErrorKind
from tests.support.processes import eventually

RATE = 800
SIZE = 20_000
SECONDS = 0.2
"""What SIZE bytes take at RATE."""
CRAWL = 8
"""A rate at which a megabyte takes a quarter of an hour."""

INSPECTOR = """
from mitmproxy import ctx, http

def http_connect(flow):
    if flow.request.host == "inspect.test":
        handlers = ctx.master.addons.get("proxyserver").connections.values()
        is_paced = ctx.master.addons.get("flowtap-throttler") or any("server_event" in vars(each) for each in handlers)
        flow.response = http.Response.make(409 if is_paced else 404)
"""


@pytest.fixture(scope="module")
def tap(run_shared_tap, tmp_path_factory):
    inspector = tmp_path_factory.mktemp("script") / "inspector.py"
    inspector.write_text(INSPECTOR)
    with run_shared_tap("--ignore-hosts", "^localhost:", "-s", inspector) as running:
        yield running


@pytest.fixture
def traffic(tap, tap_traffic):
    yield tap_traffic
    assert "Traceback" not in tap.log


@contextmanager
def lasting(seconds):
    start = time.monotonic()
    yield
    assert time.monotonic() - start >= seconds * 0.9


def ended(traffic, count, filter=""):
    eventually(lambda: traffic.count(f"since:test -is:pending {filter}") >= count)
    return traffic.flows(f"since:test -is:pending {filter}")


def undecrypted(url):
    return url.replace("127.0.0.1", "localhost")


def open_tunnel(tap, target):
    """Return the socket, and the status of the CONNECT."""
    raw = socket.create_connection(("127.0.0.1", tap.port), timeout=60)
    raw.sendall(f"CONNECT {target} HTTP/1.1\r\n\r\n".encode())
    return raw, int(raw.recv(1000).split()[1])


def is_paced(tap):
    raw, status = open_tunnel(tap, "inspect.test:443")
    raw.close()
    return status == 409


def test_both_directions_are_paced_and_recorded_as_the_client_felt_them(tap, traffic, origin):
    rule = traffic.throttle(down=RATE, up=RATE, latency=100).rule
    with tap.client(http2=True) as client:
        for url in (origin.http, origin.https):
            with lasting(SECONDS + 0.1):
                assert client.get(f"{url}/bytes/{SIZE}").content == b"x" * SIZE
            with lasting(SECONDS + 0.1):
                assert client.post(f"{url}/status/200", content=bytes(SIZE)).status_code == 200
        with lasting(SECONDS + 0.1):
            echoed = client.post(origin.h2, content=b"y" * SIZE)
        assert (echoed.http_version, echoed.content) == ("HTTP/2", b"y" * SIZE)
    flows = ended(traffic, 5, "is:throttled")
    assert min(flow.duration_ms for flow in flows) >= 270
    assert {flow.notes for flow in flows} == {
        (f"Slowed by throttle {rule.id}: 800 kbit/s down, 800 kbit/s up, 100 ms latency.",)
    }
    eventually(lambda: [(listed.id, listed.hits) for listed in traffic.status().rules] == [(rule.id, 5)])


def test_a_new_throttle_replaces_the_old_one_on_an_idle_http2_connection(tap, traffic, origin):
    traffic.throttle(latency=1)
    with tap.client(http2=True) as client:
        client.get(origin.h2)
        traffic.throttle(up=RATE)
        with lasting(SECONDS):
            assert client.post(origin.h2, content=bytes(SIZE)).content == bytes(SIZE)


def test_connections_share_the_link(tap, traffic, origin):
    traffic.throttle(down=RATE * 2)
    with tap.client() as client, ThreadPoolExecutor(4) as pool, lasting(SECONDS * 2):
        responses = list(pool.map(client.get, [f"{origin.http}/bytes/{SIZE}"] * 4))
    assert [len(response.content) for response in responses] == [SIZE] * 4


@pytest.mark.parametrize("version", ["HTTP/1.1", "HTTP/2", "closing"])
def test_a_mock_is_paced(tap, traffic, version):
    body = bytes(range(250)) * 400  # More than one window of HTTP/2.
    traffic.mocks.add("shop.test/file", body=body)
    traffic.throttle(down=RATE * 5, latency=100)
    headers = {"Connection": "close"} if version == "closing" else {}
    with tap.client(http2=version == "HTTP/2", headers=headers) as client, lasting(SECONDS + 0.1):
        assert client.get("https://shop.test/file").content == body
    [flow] = ended(traffic, 1, "is:mocked is:throttled")
    assert (flow.error, flow.response.body.data) == (None, body)
    assert flow.duration_ms >= 270


@pytest.mark.parametrize("path", ["/mocked", "/bytes/1000000"])
def test_the_first_bytes_come_at_once_and_a_client_that_leaves_is_recorded(tap, traffic, origin, path):
    traffic.mocks.add("*/mocked", body=bytes(1_000_000))
    traffic.throttle(down=CRAWL)
    with tap.client() as client, client.stream("GET", origin.http + path) as response:
        assert next(response.iter_raw())
    [flow] = ended(traffic, 1)
    assert flow.error_kind == ErrorKind.CLIENT_LEFT


@pytest.mark.parametrize("path", ["/mocked", "/bytes/1000000"])
def test_a_download_is_released_and_nothing_is_left_on_its_connection(tap, traffic, origin, path):
    traffic.mocks.add("*/mocked", body=bytes(1_000_000))
    traffic.throttle(down=CRAWL)
    with tap.client() as idle, tap.client(headers={"Connection": "close"}) as client:
        idle.get(f"{origin.http}/status/200")
        with client.stream("GET", origin.http + path) as response:
            assert is_paced(tap)
            traffic.throttle("off")
            assert len(response.read()) == 1_000_000
        eventually(lambda: not is_paced(tap))
        assert idle.get(f"{origin.http}/status/201").status_code == 201
    assert [(flow.throttled, flow.error) for flow in ended(traffic, 3, "method:GET")] == [
        (True, None),
        (True, None),
        (False, None),
    ]


def test_it_reaches_open_streams_sockets_and_tunnels(tap, traffic, origin):
    pinned_trust = ssl.create_default_context(cafile=origin.ca_file)
    with (
        tap.client() as client,
        tap.client(verify=pinned_trust) as pinned,
        client.stream("GET", f"{origin.https}/events") as events,
        connect(f"ws{origin.http[4:]}/socket", proxy=tap.url) as websocket,
    ):
        pinned.get(undecrypted(origin.https))
        traffic.throttle(down=RATE, up=RATE, latency=100)
        with lasting(0.1):
            origin.release.set()
            assert events.read().endswith(b"data: last\n\n")
        with lasting(SECONDS * 2 + 0.1):
            websocket.send("z" * SIZE)
            assert websocket.recv() == "z" * SIZE
        with lasting(SECONDS + 0.1):
            assert len(pinned.get(undecrypted(f"{origin.https}/bytes/{SIZE}")).content) == SIZE
        eventually(lambda: traffic.count("since:test is:throttled is:pending method:CONNECT"))
    assert len(ended(traffic, 3, "is:throttled")) == 3


@pytest.mark.parametrize("sender", ["client", "origin"])
def test_a_tunnel_delivers_everything_though_its_sender_closes_at_once(tap, traffic, sender):
    traffic.throttle(down=RATE, up=RATE, latency=50)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client, _ = open_tunnel(tap, f"localhost:{listener.getsockname()[1]}")
        origin, _ = listener.accept()
    origin.settimeout(60)
    client.sendall(b"\0\0\0\0")
    assert origin.recv(4) == b"\0\0\0\0"
    sending, receiving = (client, origin) if sender == "client" else (origin, client)
    with receiving, receiving.makefile("rb") as reader, lasting(SECONDS):
        sending.sendall(b"z" * SIZE)
        sending.close()
        assert reader.read() == b"z" * SIZE


def test_other_hosts_are_not_slowed_even_on_the_same_connection(tap, traffic, origin):
    traffic.mocks.add("*.test*", status=204)
    traffic.throttle(host="shop.test", down=CRAWL, up=CRAWL)

    def post(url, size):
        raw.sendall(f"POST {url} HTTP/1.1\r\nContent-Length: {size}\r\n\r\n".encode() + bytes(size))
        while reader.readline().strip():
            pass

    with socket.create_connection(("127.0.0.1", tap.port), timeout=30) as raw, raw.makefile("rb") as reader:
        for other in ("myshop.test", "shop.test.test"):
            with lasting(0.2):
                post("http://api.shop.test:8000/", 200)
            post(f"http://{other}/", 500_000)
        raw.sendall(f"GET {origin.http}/bytes/500000 HTTP/1.1\r\n\r\n".encode())
        assert len(reader.read(500_000)) == 500_000
    assert [flow.throttled for flow in ended(traffic, 5)] == [True, False, True, False, False]


def test_a_share_of_requests_breaks_before_the_origin_and_the_flows_say_why(tap, traffic, origin):
    rule = traffic.throttle(fail=0.25).rule
    failures = 0
    with tap.client(http2=True) as client:
        for url in [origin.http] * 8 + [origin.h2] * 8:
            try:
                client.post(url, json={"order": 1})
            except httpx2.TransportError:
                failures += 1
    assert (failures, len(origin.received)) == (4, 12)
    broken = ended(traffic, 4, "is:error is:throttled")
    assert {(flow.error, flow["request.body.order"]) for flow in broken} == {
        (f"Broken by throttle {rule.id}, which fails 25% of requests.", 1)
    }


def test_offline_cuts_what_is_open_and_breaks_what_is_new_without_dialling(tap, traffic, origin):
    pinned_trust = ssl.create_default_context(cafile=origin.ca_file)
    with (
        tap.client() as client,
        tap.client(verify=pinned_trust) as pinned,
        client.stream("GET", f"{origin.http}/events") as events,
        connect(f"ws{origin.http[4:]}/socket", proxy=tap.url) as websocket,
    ):
        rule = traffic.throttle("offline").rule
        with pytest.raises(httpx2.TransportError):
            events.read()
        with pytest.raises(ConnectionClosedError):
            websocket.recv(60)
        for sender, url in ((client, origin.http), (client, origin.https), (pinned, undecrypted(origin.https))):
            with pytest.raises(httpx2.TransportError):
                sender.get(url)
        flows = ended(traffic, 5)
        assert {flow.error for flow in flows} == {f"Broken by throttle {rule.id}: the network is offline."}
        assert [(flow.method, flow.server_address) for flow in flows[-3:]] == [
            ("GET", None),
            ("GET", None),
            ("CONNECT", None),
        ]
        traffic.throttle("off")
        assert client.get(origin.https).status_code == 200


def test_mitmproxy_has_the_private_parts_that_pacing_uses():
    """If this fails, see what has changed in mitmproxy/proxy/server.py, and adapt rules/throttle/connection.py."""
    reading = inspect.getsource(ConnectionHandler.handle_connection)
    dispatching = inspect.getsource(ConnectionHandler.server_event)
    assert "await self.server_event(events.DataReceived(connection, data))" in reading
    assert "await self.drain_writers()\n            except asyncio.CancelledError" in reading
    assert "await self.server_event(events.ConnectionClosed(connection))" in reading
    assert "writer = self.transports[command.connection].writer" in dispatching
    assert "self.close_connection(command.connection, command.half_close)" in dispatching


def test_a_mitmproxy_without_them_refuses_a_throttle(db, confdir, tmp_path, monkeypatch):
    monkeypatch.delattr(ConnectionHandler, "drain_writers")
    with (
        TapThread(TapAddon(store=str(db), announce=False), tmp_path, confdir=str(confdir)),
        flowtap.open(db) as traffic,
    ):
        eventually(traffic.store.captures.live)
        with pytest.raises(RefusedError, match=r"cannot throttle with mitmproxy 12.*drain_writers. Upgrade flowtap"):
            traffic.throttle("3G", via="tap")
        assert traffic.rules.all() == []
