"""Every name that the docs and the examples show for Python, used as they show it."""

import dataclasses
import inspect
import io
import ssl
from pathlib import Path

import httpx2
import pytest

import flowtap

RECORDINGS = Path(__file__).parents[1] / "recordings"

# Each method's documented parameters in order, with their documented defaults. A method may gain others.
SIGNATURES = {
    "flows": ["filter", "sort='oldest'", "limit=None"],
    "iter_flows": ["filter"],
    "flow": ["id"],
    "count": ["filter"],
    "summarize": ["filter", "by='endpoint'", "sort='count'", "limit"],
    "page": ["filter", "limit=20", "cursor=None", "wait=0"],
    "compare": ["a", "b"],
    "trace": ["value", "filter"],
    "describe": ["filter"],
    "replay": ["id", "set", "remove", "confirm=False"],
    "import_file": ["path"],
    "export": ["filter", "format", "out"],
    "mark": ["name"],
}


@pytest.fixture
def shop(db):
    with flowtap.open(db=db) as opened:
        opened.import_file(RECORDINGS / "shop.mitm")
        yield opened


@pytest.mark.parametrize("method", SIGNATURES)
def test_parameters(method):
    documented = {text.partition("=")[0]: text for text in SIGNATURES[method]}
    found = []
    for name, parameter in inspect.signature(getattr(flowtap.Traffic, method)).parameters.items():
        if documented.get(name) == name:
            found.append(name)
        elif name in documented:
            found.append(f"{name}={parameter.default!r}")
    assert found == SIGNATURES[method]


def test_opening(db):
    with flowtap.open() as opened:
        assert isinstance(opened, flowtap.Traffic)
        report = opened.import_file(RECORDINGS / "protocols.mitm")
        assert (report.capture, report.flows, report.is_whole) == (1, 7, True)
        with pytest.raises(flowtap.FlowtapError):
            opened.flow(8)
    with flowtap.open_recording(path=RECORDINGS / "protocols.mitm") as recording:
        assert recording.count() == 7


def test_listing_and_summarizing(shop):
    assert [flow.id for flow in shop.flows("status:500", sort="newest", limit=1)] == [56]
    assert [flow.id for flow in shop.iter_flows("status:500")] == [35, 56]

    summary = shop.summarize(sort="errors", limit=3)
    group = summary.groups[0]
    assert (summary.total.count, summary.total.errors) == (67, 2)
    assert (group.key[0], group.count, group.errors, group.size) == ("POST localhost:33567/checkout", 6, 2, 960)
    assert [round(group.p50_ms), round(group.p95_ms), round(group.max_ms)] == [4, 27, 27]

    page = shop.page("Leeds", limit=1)
    assert (page.total, page.rows[0].id) == (2, 56)
    assert page.rows[0].matches[0].path == "request.body.shipping.address.city"
    assert shop.page("Leeds", cursor=page.more).rows[0].id == 45
    assert shop.page("Leeds", cursor=page.changes, wait=0).total == 0


def test_investigating(shop):
    comparison = shop.compare("path:checkout status:500", "path:checkout status:200")
    assert comparison.differences[0].path == "request.body.shipping.address.country"
    trace = shop.trace(shop.flow(1)["response.body.access_token"], "method:POST")
    assert trace.origin.path == "response.body.access_token"
    description = shop.describe("path:/cart/items")
    for result in (comparison, trace, description):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(result, dataclasses.fields(result)[0].name, None)


def test_the_store_s_state(shop):
    shop.mark("start")
    assert [mark.name for mark in shop.marks()] == ["start"]
    assert [(capture.id, capture.name, capture.flows) for capture in shop.captures()] == [(1, "shop.mitm", 67)]
    assert shop.sessions() == []
    assert shop.status().flows == 67
    with pytest.raises(flowtap.FlowtapError, match="not running"):
        shop.charles.sync()


def test_masking_and_exporting(shop):
    raw, masked = io.BytesIO(), io.BytesIO()
    assert shop.export("path:login", "curl", raw, reveal=True) == shop.export("path:login", "curl", masked) == 1
    assert b"correct horse" in raw.getvalue()
    assert b"correct horse" not in masked.getvalue()


def test_mocks(shop):
    first = shop.mocks.add(url="*/cart", method="GET", status=503, headers={"Retry-After": "5"}, body="busy", times=2)
    shop.mocks.add(flow=35, set={"response.body.code": 7}, remove=["response.body.error"], delay=0.5)
    shop.mocks.add("*/pay", drop=True)
    shop.mocks.remove(first.id)
    assert [mock.url for mock in shop.mocks.all()] == ["http://localhost:33567/checkout", "*/pay"]
    shop.reset()
    assert shop.mocks.all() == []


def test_replay(origin, tmp_path):
    recording = Path(__file__).with_name("bodies.har").read_bytes()
    (tmp_path / "own.har").write_bytes(recording.replace(b"https://api.bank.test", origin.http.encode()))
    with flowtap.open_recording(tmp_path / "own.har") as opened:
        edits = {"set": {"request.body.to.country": "GB"}, "remove": ["request.body.tags"]}
        opened.replay(3, **edits)
        assert origin.received == []
        opened.replay(3, **edits, confirm=True)
    assert [sent.body for sent in origin.received] == [b'{"to": {"iban": "DE02", "country": "GB"}, "amount": 10.50}']


def test_a_flow():
    with flowtap.open_recording(RECORDINGS / "protocols.mitm") as opened:
        flow, refused, socket = opened.flows("id:1,6,7")

    assert isinstance(flow, flowtap.Flow)
    assert flow["response.body.note"] == flow.view["response"]["body"]["note"] == "支付成功"
    with pytest.raises(flowtap.FlowtapError):
        flow["response.body.nothing"]
    with pytest.raises(AttributeError):
        flow.error = "changed"
    assert (flow.id, flow.capture, flow.source, flow.client) == (1, 1, "file", "127.0.0.1")
    assert (flow.method, flow.url, flow.status) == ("GET", "https://127.0.0.1:38015/gzip", 200)
    assert (int(flow.started), round(flow.duration_ms)) == (1798714793, 17)
    assert 0 < flow.timings["wait"] < flow.duration_ms
    assert (flow.failed, flow.error, flow.pending, flow.truncated) == (False, None, False, False)
    assert (refused.failed, refused.status, refused.response) == (True, None, None)
    assert "refused" in refused.error

    assert next(iter(flow.request.headers)) == ("Host", "127.0.0.1:38015")
    assert flow.response.headers.get("content-encoding") == "gzip"
    assert flow.response.headers.get_all("content-encoding") == ["gzip"]
    assert flow.request.body.data == b""
    assert flow.response.body.data.startswith(b"\x1f\x8b")
    content = flow.response.content
    assert (content.data.decode(), content.text) == ('{"note":"支付成功"}', '{"note":"支付成功"}')
    assert content.value == {"note": "支付成功"}

    assert [message.sender for message in socket.messages] == ["client", "server"]
    assert socket.messages[0].data == {"subscribe": "prices"}
    assert socket.messages[0].time > socket.started


@pytest.mark.recording("bodies.har", ignore=["request.query.page"], match_body=True)
def test_the_pytest_plugin(traffic, pytestconfig):
    assert pytestconfig.getoption("--flowtap-record") is False
    assert traffic.environment["HTTPS_PROXY"] == traffic.proxy_url
    traffic.mock("*/busy", method="GET", status=503, headers={"Retry-After": "5"}, body="busy", delay=0, times=2)
    traffic.mock("*/gone", drop=True)

    trust = ssl.create_default_context(cafile=traffic.ca_file)
    with httpx2.Client(base_url="https://api.bank.test", proxy=traffic.proxy_url, verify=trust, timeout=60) as app:
        app.get("/accounts/17?page=9&tag=a&tag=b")
        app.get("/busy")

    assert [flow.status for flow in traffic.flows("is:mocked")] == [200, 503]
    assert traffic.count("status:503") == traffic.summarize().total.errors == 1
    assert traffic.compare("status:503", "status:200").differences
    assert traffic.trace("b-2").origin.path == "response.body.items[1].sku"
    assert traffic.export("", "har", io.BytesIO()) == 2
