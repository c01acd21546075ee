"""MCP over real HTTP: through `flowtap run --http`, and through the ordinary tap."""

import re
import signal
import socket
import subprocess
import sys
import threading

import anyio
import httpx2
import pytest
import uvicorn

from flowtap_addon.mcp.reverse import http_relay
from flowtap_store.errors import RefusedError, UsageError
from tests.support import mcp_server
from tests.support.processes import FLOWTAP, eventually
from tests.support.rpc import notification, reply, sse, tool_call
from tests.support.tap import run_tap


@pytest.fixture(scope="module")
def sdk_url():
    app = mcp_server.make_server().streamable_http_app()
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        eventually(lambda: server.started)
        yield url
        server.should_exit = True
        thread.join(60)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_both_generations_of_the_real_sdk(api, sdk_url, mode):
    command = [*FLOWTAP, "run", "--http", sdk_url, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as relay:
        try:
            url = re.search(r"http://127.0.0.1:\d+/mcp", relay.stderr.readline())[0]
            anyio.run(mcp_server.converse, url, mode)
        finally:
            relay.terminate()
        assert relay.stderr.read() == ""
    mcp_server.check_conversation(api, mode)
    [capture] = api.captures()
    assert (capture.source, capture.live, capture.details["server"]) == ("mcp", False, "weather")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no nohup.")
def test_a_relay_under_nohup_outlives_a_hangup(api, origin):
    command = ["nohup", *FLOWTAP, "run", "--http", f"{origin.http}/mcp", "--port", "0"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=subprocess.PIPE, encoding="utf-8") as relay:
        try:
            url = re.search(r"http://127.0.0.1:\d+/mcp", relay.stderr.readline())[0]
            relay.send_signal(signal.SIGHUP)
            for count in (1, 2):
                httpx2.post(url, json=tool_call(count, "forecast"), timeout=60)
                eventually(lambda count=count: api.count("tool:forecast") == count)
            assert relay.poll() is None
        finally:
            relay.terminate()
    assert relay.returncode == 0


def test_events_pass_as_they_come_and_the_client_stays_on_the_relay(api, origin, monkeypatch):
    def answer_in_two_parts(handler):
        handler.begin(200, [("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked")])
        handler.chunk(sse(notification("progress")))
        origin.release.wait(60)
        handler.chunk(sse(reply(1)))
        handler.chunk(b"")

    origin.routes["/mcp"] = lambda handler: handler.reply(status=307, headers=[("Location", f"{origin.https}/mcp/")])
    origin.routes["/mcp/"] = answer_in_two_parts
    monkeypatch.setenv("SSL_CERT_FILE", str(origin.ca_file))
    with (
        http_relay(f"{origin.https}/mcp?team=7", 0, api.store) as relay,
        httpx2.Client(follow_redirects=True) as client,
    ):
        with client.stream("POST", relay.url.removesuffix("mcp"), json=tool_call(1, "slow")) as response:
            chunks = response.iter_raw()
            assert next(chunks) == sse(notification("progress"))
            eventually(lambda: api.count("tool:slow is:pending"))
            origin.release.set()
            assert b"".join(chunks) == sse(reply(1))
        assert client.get(relay.url, headers={"Host": "rebound.test"}).status_code == 421
    assert [received.target for received in origin.received] == ["/mcp?team=7", "/mcp/"]
    assert dict(origin.received[0].headers)["Host"] == origin.https.removeprefix("https://")
    assert [(flow.status, flow.failed) for flow in api.flows("tool:slow")] == [(200, False)]


@pytest.mark.parametrize("url", ["localhost:3000", "ws://localhost/mcp", "http://", "http://ann:pw@localhost/mcp"])
def test_an_unusable_url_is_refused(store, url):
    with pytest.raises(UsageError, match="--http takes"), http_relay(url, 0, store):
        pass


def test_a_port_that_is_taken_is_refused_and_leaves_no_session(api, origin):
    taken = int(origin.http.rpartition(":")[2])
    with pytest.raises(RefusedError, match=f"port {taken}"), http_relay(origin.http, taken, api.store):
        pass
    assert api.captures() == []


def test_the_ordinary_tap_recognises_mcp(api, origin, confdir):
    origin.routes["/mcp"] = lambda handler: handler.reply(reply(1, isError=True))
    with run_tap(confdir=confdir) as tap, tap.client() as client:
        client.post(f"{origin.http}/mcp", json=tool_call(1, "forecast"))
        client.post(f"{origin.http}/echo", json={"city": "Oslo"})
    assert [(flow.source, flow.tool, flow.failed) for flow in api.flows()] == [("mcp", "forecast", 1), ("tap", None, 0)]
