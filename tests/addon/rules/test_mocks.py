import gzip
import socket

import httpx2
import pytest

import flowtap
from flowtap.analysis.rules import RuleState
from tests.support.flows import make_flow
from tests.support.origin import grpc_frame
from tests.support.processes import eventually
from tests.support.tap import ended


@pytest.fixture(scope="module")
def tap(run_shared_tap):
    with run_shared_tap("--set", "stream_large_bodies=1k", "--ignore-hosts", "ignored.invalid") as running:
        yield running


@pytest.fixture
def api(tap_traffic):
    return tap_traffic


def test_a_rule_applies_at_once_and_only_so_many_times(agent, api, client, origin):
    body = '{"price": 1.50}'
    added = agent(
        "mock", action="add", url="*/cart", method="get", status=503, body=body, headers={"Retry-After": 5}, times=2
    )
    assert "It is in force" in added
    assert "(0 hits of 2): GET */cart" in agent("status")
    assert client.post(f"{origin.http}/cart").status_code == 200
    replies = [client.get(f"{origin.http}/cart?n={n}") for n in range(3)]
    assert [reply.status_code for reply in replies] == [503, 503, 200]
    assert replies[0].text == body
    assert dict(replies[0].headers) == {"retry-after": "5", "content-type": "application/json", "content-length": "15"}
    assert [received.target for received in origin.received] == ["/cart", "/cart?n=2"]
    assert [flow.mocked for flow in ended(api, 4)] == [False, True, True, False]
    assert "(2 hits of 2, used up): GET */cart → 503, 15 B" in agent("mock", action="list")
    assert api.status().mocks == []


def test_the_newest_rule_wins_until_it_is_removed(api, client, origin):
    api.mocks.add(origin.https, body="old")
    newer = api.mocks.add(f"{origin.https}/a", body={"new": True})
    assert client.get(f"{origin.https}/a").json() == {"new": True}
    assert client.head(f"{origin.https}/a").content == b""
    api.mocks.remove(newer.id)
    assert client.get(f"{origin.https}/a").text == "old"
    api.reset()
    assert client.get(f"{origin.https}/a").json()["target"] == "/a"


def test_an_upload_of_any_size_never_reaches_the_origin(api, client, origin):
    api.mocks.add("*/upload", status=204)
    assert client.post(f"{origin.http}/upload", content=b"x" * 3_000_000).status_code == 204
    assert client.post(f"{origin.https}/upload", content=iter([b"x" * 65536] * 40)).status_code == 204
    assert origin.received == []


@pytest.mark.parametrize("http2", [False, True])
def test_https_needs_no_origin(api, tap, http2):
    with socket.create_server(("127.0.0.1", 0)) as silent, tap.client(http2=http2) as client:
        for host in (f"127.0.0.1:{silent.getsockname()[1]}", "nowhere.invalid", "ignored.invalid"):
            api.mocks.add(f"https://{host}/*", body=host)
            assert client.get(f"https://{host}/a").text == host
        silent.setblocking(False)
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_other_hosts_connect_as_before(api, client, closed_port):
    api.mocks.add("https://nowhere.invalid/*", status=200)
    with pytest.raises(httpx2.ProxyError, match="502"):
        client.get(f"https://127.0.0.1:{closed_port}/")


def test_a_host_whose_clients_reject_the_tap_is_decrypted_once_mocked(api, tap, origin):
    url = origin.https.replace("127.0.0.1", "localhost")
    for _ in range(3):
        with tap.client(verify=True) as pinning, pytest.raises(httpx2.ConnectError):
            pinning.get(url)
    eventually(lambda: api.status().taps[0].tunnelled)
    api.mocks.add(url, status=418)
    with tap.client() as client:
        assert client.get(url).status_code == 418


def test_a_recorded_response_with_fields_changed(agent, save, client, origin):
    headers = [
        ("Content-Encoding", "gzip"),
        ("Set-Cookie", "a=1"),
        ("Set-Cookie", "b=2"),
        ("Transfer-Encoding", "chunked"),
    ]
    reply = gzip.compress(b'{"total": 1.50, "stock": 3}')
    [id] = save(make_flow(f"{origin.http}/item?x=1", status=201, reply=reply, reply_headers=headers))
    agent("mock", action="add", flow=id, set={"response.body.stock": 0})
    answer = client.get(f"{origin.http}/item")
    assert (answer.status_code, answer.text) == (201, '{"total": 1.50, "stock": 0}')
    assert answer.headers.get_list("set-cookie") == ["a=1", "b=2"]


def test_a_recorded_grpc_response_keeps_its_trailers(api, tap, origin):
    with tap.client(http2=True, headers={"content-type": "application/grpc"}) as client:
        client.post(f"{origin.h2}/Fail", content=grpc_frame(b"\x08\x01"))
        api.mocks.add(flow=ended(api, 1)[0].id)
        assert client.post(f"{origin.h2}/Fail", content=grpc_frame(b"")).content == grpc_frame(b"\x08\x01")
    assert (ended(api, 2)[1].failure, len(origin.received)) == ("gRPC status 5", 1)


def test_a_drop_and_a_delay(api, client, origin):
    api.mocks.add("*/dropped", drop=True)
    api.mocks.add("*/late", delay="10ms")
    api.mocks.add("*/never", delay=300, status=200)
    with pytest.raises(httpx2.RemoteProtocolError):
        client.get(f"{origin.http}/dropped")
    assert client.get(f"{origin.http}/late").json()["target"] == "/late"
    dropped, late = ended(api, 2)
    assert (dropped.mocked, dropped.failed, late.mocked) == (True, True, True)
    with pytest.raises(httpx2.ReadTimeout):
        client.get(f"{origin.http}/never", timeout=0.2)
    assert client.get(f"{origin.http}/other").status_code == 200
    assert [received.target for received in origin.received] == ["/late", "/other"]


def test_a_locked_store_neither_holds_traffic_nor_breaks_times(api, client, origin):
    api.mocks.add("*/cart", status=500, times=2)
    with api.store.database.write():
        assert [client.get(f"{origin.http}/cart").status_code for _ in range(3)] == [500, 500, 200]
    eventually(lambda: api.mocks.all()[0].state == RuleState.USED_UP)


def test_a_rule_waits_for_one_tap_and_dies_with_it(db, start_tap, origin):
    with flowtap.open(db) as traffic:
        traffic.mocks.add("*/cart", status=500)
        first = start_tap()
        eventually(lambda: traffic.mocks.all()[0].state == RuleState.ACTIVE)
        first.process.kill()
        first.process.wait()
        assert traffic.mocks.all() == []
        with start_tap().client() as client:
            eventually(lambda: traffic.status().taps)
            assert traffic.mocks.add("*/other", status=500).state == RuleState.ACTIVE
            assert client.get(f"{origin.http}/cart").status_code == 200
