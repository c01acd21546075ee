"""`flowtap tap --playback`. The recorded URLs are those of a live origin, which must never hear of it."""

import gzip
import json
import socket
import ssl

import httpx2
import pytest

from flowtap.formats.exporting import export_flows
from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.error_kind import ErrorKind
from tests.support.flows import make_flow
from tests.support.processes import eventually, run_flowtap
from tests.support.tap import FLOWTAP_TAP

TOKEN = "recorded-token-0123456789"
EVENTS = b"data: 1\n\ndata: 2\n\n"


def without_null_error_kind(fields):
    """flowtap 0.1.0 wrote only the text of an error."""
    if fields.get("error_kind") is None:
        fields.pop("error_kind", None)
    return fields


@pytest.fixture(scope="module")
def listener():
    """It accepts nothing, so any connection stays in its backlog to be found."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.setblocking(False)
        yield listening


@pytest.fixture(scope="module")
def site(listener):
    return f"https://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture(scope="module")
def tap(site, run_shared_tap, tmp_path_factory):
    folder = tmp_path_factory.mktemp("playback")
    packed = gzip.compress("支付".encode())
    http2 = [(":status", "200"), ("content-encoding", "gzip"), ("content-length", "999"), ("set-cookie", "a=1\nb=2")]
    unread = {"method": "POST", "status": 201, "reply_headers": {"Content-Length": "8"}}
    flows = [
        make_flow(f"{site}/packed", reply=packed, reply_headers=http2),
        make_flow(f"{site.replace('https', 'http')}/plain?a=1&ts=1", reply="plain"),
        make_flow(f"{site}/file", "HEAD", reply_headers={"Content-Length": "1234"}),
        make_flow(f"{site}/moved", status=302, reply=Body.unrecorded(40), reply_headers={"Location": "/packed"}),
        make_flow(f"{site}/events", reply=EVENTS, reply_headers={"Content-Type": "text/event-stream"}, error="Hung up"),
        make_flow(f"{site}/refused", status=None, error="Connection refused"),
        make_flow(f"{site}/broken", reply="half", reply_headers={"Content-Length": "8"}, error="Server closed"),
        make_flow(f"{site}/unread", **unread, error="In any words", error_kind=ErrorKind.CLIENT_LEFT),
        make_flow(f"{site}/unread-by-0.1.0", **unread, error="Client disconnected."),
        make_flow(f"{site}/absent", reply=Body.unrecorded(40)),
        make_flow(f"{site}/cut", reply=Body(b"part", BodyState.CUT, 40)),
        make_flow(f"{site.replace('https', 'wss')}/socket", status=101, reply_headers={"Upgrade": "websocket"}),
        make_flow(f"{site}/upload", "PUT", 201),
        make_flow(f"{site}/me", headers={"Authorization": f"Bearer {TOKEN}"}),
        make_flow(f"{site}/search?q=tea&trace={TOKEN}"),
    ]
    with (folder / "shop.har").open("wb") as file:
        export_flows(flows, "har", file)
    har = json.loads((folder / "shop.har").read_bytes(), object_hook=without_null_error_kind)
    (folder / "shop.har").write_text(json.dumps(har))
    arguments = ["--playback", folder / "shop.har", "--ignore", "request.query.ts"]
    with run_shared_tap(*arguments, command=FLOWTAP_TAP) as running:
        yield running


@pytest.fixture
def client(tap, site, listener):
    with tap.client(base_url=site) as client:
        yield client
    with pytest.raises(BlockingIOError):
        listener.accept()


@pytest.mark.parametrize("version", ["HTTP/1.1", "HTTP/2"])
def test_a_compressed_http2_recording_is_framed_afresh(tap, site, version):
    with tap.client(http2=version == "HTTP/2") as client:
        response = client.get(f"{site}/packed")
    assert (response.http_version, response.text, response.headers["content-length"]) == (version, "支付", "6")
    assert response.headers.get_list("set-cookie") == ["a=1", "b=2"]


def test_it_answers_without_the_origin(client, site):
    assert client.get(f"{site.replace('https', 'http')}/plain?ts=2&a=1").text == "plain"
    assert client.head("/file").headers["content-length"] == "1234"
    assert client.get("/moved", follow_redirects=True).text == "支付"
    assert client.get("/events").content == EVENTS
    assert client.put("/upload", content=iter([b"x" * 2_000_000])).status_code == 201


@pytest.mark.parametrize("path", ["/refused", "/broken"])
def test_a_recorded_failure_fails_again(client, path):
    with pytest.raises(httpx2.TransportError):
        client.get(path)


@pytest.mark.parametrize("path", ["/unread", "/unread-by-0.1.0"])
def test_a_response_that_the_recorded_client_left_unread_breaks_off_after_its_head(client, path):
    with client.stream("POST", path) as response:
        assert response.status_code == 201
        with pytest.raises(httpx2.TransportError):
            response.read()


@pytest.mark.parametrize(
    ("path", "reason"),
    [("/absent", "without its response body"), ("/cut", "only a part"), ("/socket", "opens a WebSocket")],
)
def test_what_cannot_be_served_is_refused(client, path, reason):
    response = client.get(path)
    assert response.status_code == 502
    assert reason in response.text


def test_an_unrecorded_request_is_explained_without_secrets(tap, client, site):
    assert client.get("/search?q=coffee&password=hunter2").status_code == 502
    eventually(lambda: 'request.query.q: recorded "tea", sent "coffee"' in tap.log)
    assert f"Nearest recorded request: GET {site}/search?q=tea&trace=<secret:" in tap.log
    assert TOKEN not in tap.log
    assert "hunter2" not in tap.log


def test_nothing_is_tunnelled(tap, client, listener):
    with socket.create_connection(("127.0.0.1", tap.port), timeout=60) as raw:
        raw.sendall(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\n\r\n" % listener.getsockname()[1])
        assert raw.recv(1000).startswith(b"HTTP/1.1 200")
        raw.sendall(b"SSH-2.0-test\r\n")
        assert raw.recv(1000) == b""
    eventually(lambda: "opens a tunnel" in tap.log)


def test_a_client_that_rejects_the_ca_is_never_let_through(tap, client, site):
    with tap.client(verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)) as wary:
        for _ in range(6):
            with pytest.raises(httpx2.ConnectError):
                wary.get(f"{site}/me")
    eventually(lambda: "does not trust the tap's CA" in tap.log)
    assert client.get("/me").status_code == 200


def test_a_missing_recording_is_one_line(tmp_path, db):
    done = run_flowtap("tap", "--port", "0", "--playback", tmp_path / "none.har", check=False)
    assert done.returncode == 1
    assert done.stderr.startswith("flowtap: There is no file")
