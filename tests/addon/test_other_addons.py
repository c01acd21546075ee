"""The user's own mitmproxy scripts beside the tap. The store has what the origin and the client got."""

import os

import httpx2
import pytest
from websockets.sync.client import connect

from tests.support.processes import eventually
from tests.support.tap import FLOWTAP_TAP, MITMDUMP, SCRIPT

MAX_BODY = 2 * 2**20
USER_SCRIPT = """
import asyncio
from mitmproxy import exceptions, http

def asks(flow, action):
    return action in flow.request.query

class Inner:
    def responseheaders(self, flow):
        if asks(flow, "hold"):
            flow.response.stream = False
        if asks(flow, "transform"):
            flow.response.stream = lambda chunk: (part for part in [chunk.upper()] if part)

    def request(self, flow):
        if asks(flow, "edit-request"):
            flow.request.headers["X-Edited"] = "yes"
            flow.request.content = b"edited"
        if asks(flow, "answer"):
            flow.response = http.Response.make(203, b"local")

    async def response(self, flow):
        if asks(flow, "slow"):
            await asyncio.sleep(0.5)
        if asks(flow, "edit"):
            flow.response.status_code = 418
            flow.response.headers["X-Edited"] = "yes"
            flow.response.content = b"edited"
        if asks(flow, "replace"):
            flow.response = http.Response.make(418, b"edited")
        if asks(flow, "trailer"):
            flow.response.trailers = http.Headers([(b"grpc-status", b"7")])
        if asks(flow, "redact"):
            flow.request.headers["X-Edited"] = "yes"
            flow.request.content = b"edited"
        if asks(flow, "read"):
            flow.comment = f"read {len(flow.response.content)}"
        if asks(flow, "kill"):
            flow.kill()
        if asks(flow, "halt"):
            raise exceptions.AddonHalt

    def error(self, flow):
        if asks(flow, "rescue"):
            flow.response = http.Response.make(200, b"never sent")

    def websocket_message(self, flow):
        message = flow.websocket.messages[-1]
        if message.content == b"drop":
            message.drop()
        message.content = message.content.upper()

class Outer:
    addons = [Inner()]

addons = [Outer()]
"""


@pytest.fixture(scope="module", params=["before", "after", "flowtap tap"])
def tap(request, tmp_path_factory, run_shared_tap):
    script = tmp_path_factory.mktemp("script") / "mine.py"
    script.write_text(USER_SCRIPT)
    command = {
        "before": (MITMDUMP, "-q", "-s", script, "-s", SCRIPT),
        "after": (MITMDUMP, "-q", "-s", SCRIPT, "-s", script),
        "flowtap tap": (*FLOWTAP_TAP, "-s", script),
    }[request.param]
    with run_shared_tap(command=command, env={"FLOWTAP_MAX_BODY": str(MAX_BODY)}) as running:
        yield running


@pytest.fixture
def recorded(tap_traffic):
    """Wait for this test's one flow."""
    return lambda: eventually(lambda: tap_traffic.flows("since:test -is:pending"))[0]


def assert_recorded_as_received(flow, reply):
    assert (flow.status, flow.response.body.data) == (reply.status_code, reply.content)
    assert [(name.encode(), value.encode()) for name, value in flow.response.headers] == reply.headers.raw


@pytest.mark.parametrize(
    "target", ["echo?edit", "echo?edit&slow", "echo?replace", f"bytes/{MAX_BODY}?edit", "events?hold&edit"]
)
def test_an_edit_of_a_held_response_reaches_the_client(client, origin, recorded, target):
    origin.release.set()
    reply = client.get(f"{origin.http}/{target}")
    assert (reply.status_code, reply.content) == (418, b"edited")
    flow = recorded()
    assert_recorded_as_received(flow, reply)
    assert flow.notes == ()


@pytest.mark.parametrize("action", ["edit", "replace"])
def test_events_still_stream_and_a_late_edit_is_not_recorded(client, origin, recorded, action):
    with client.stream("GET", f"{origin.http}/events?{action}") as stream:
        chunks = stream.iter_raw()
        content = next(chunks)
        origin.release.set()
        content += b"".join(chunks)
    flow = recorded()
    assert (stream.status_code, flow.status, flow.response.body.data) == (200, 200, content)
    assert [name for name, _ in flow.response.headers] == ["Content-Type", "Transfer-Encoding"]
    assert "The client did not get that edit" in flow.notes[0]


def test_a_response_past_the_limit_streams(client, origin, recorded):
    reply = client.get(f"{origin.http}/bytes/{MAX_BODY + 1}?edit")
    flow = recorded()
    assert (reply.status_code, flow.status, flow.response.body.size) == (200, 200, MAX_BODY + 1)


def test_a_script_reads_the_whole_of_a_long_streamed_body(client, origin, recorded):
    def long(handler):
        handler.begin(200, [("Transfer-Encoding", "chunked")])
        for data in (*[b"x" * 100_000] * 10, b""):
            handler.chunk(data)

    origin.routes["/long"] = long
    reply = client.get(f"{origin.http}/long?read")
    flow = recorded()
    assert_recorded_as_received(flow, reply)
    assert flow.notes == ("read 1000000",)


def test_what_a_script_makes_of_each_chunk_is_recorded(client, origin, recorded):
    reply = client.get(f"{origin.http}/echo?transform")
    assert b'"METHOD"' in reply.content
    assert_recorded_as_received(recorded(), reply)


def test_trailers_can_be_edited_after_a_body_has_streamed(tap, origin, recorded):
    with tap.client(http2=True) as client:
        client.post(f"{origin.h2}/shop.Cart/Get?trailer", content=b"ping")
    flow = recorded()
    assert (flow.response.trailers.get("grpc-status"), flow.response.body.data, flow.notes) == ("7", b"ping", ())


@pytest.mark.parametrize(
    ("query", "content", "body"),
    [
        ("edit-request", lambda: b"sent", b"edited"),
        ("edit-request", lambda: bytes(MAX_BODY), b"edited"),
        ("edit-request", lambda: iter([b"se", b"nt"]), b"sent"),
        ("answer", lambda: iter([b"se", b"nt"]), b"sent"),
        ("redact", lambda: b"sent", b"sent"),
    ],
)
def test_a_request_is_recorded_as_the_origin_got_it(client, origin, recorded, query, content, body):
    reply = client.post(f"{origin.http}/echo?{query}", content=content())
    flow, [received] = recorded(), origin.received
    assert (flow.request.body.data, list(flow.request.headers)) == (received.body, received.headers)
    assert (received.body, flow.mocked) == (body, False)
    assert_recorded_as_received(flow, reply)


def test_a_response_that_the_client_never_got_is_not_recorded(client, origin, recorded):
    with pytest.raises(httpx2.TransportError):
        client.get(f"{origin.http}/echo?kill")
    flow = recorded()
    assert (flow.status, flow.error) == (None, "Connection killed.")
    assert flow.notes == ("A response with status 200 was held, and never reached the client.",)


def test_a_response_that_is_set_after_an_error_is_not_recorded(client, closed_port, recorded):
    assert client.get(f"http://127.0.0.1:{closed_port}/?rescue").status_code == 502
    assert recorded().response is None


def test_a_script_that_halts_a_hook_hides_no_flow(client, origin, recorded):
    reply = client.get(f"{origin.http}/echo?edit&halt")
    assert_recorded_as_received(recorded(), reply)


def test_frames_are_recorded_as_they_were_sent_on(tap, origin, recorded):
    with connect(f"{origin.http.replace('http', 'ws')}/socket", proxy=tap.url) as peer:
        peer.send("drop")
        peer.send("hello")
        assert peer.recv(60) == "HELLO"
    assert recorded()["messages[*].data"] == ["HELLO", "HELLO"]


def test_responses_are_held_only_while_a_script_has_a_response_hook(start_tap, origin, api, tmp_path):
    def halves(handler):
        handler.begin(200, [("Content-Length", 2)])
        handler.wfile.write(b"a")
        origin.release.wait(60)
        handler.wfile.write(b"b")

    origin.routes["/halves"] = halves
    script = tmp_path / "mine.py"
    script.write_text("def request(flow): pass")
    with start_tap("-s", script).client() as client:
        with client.stream("GET", f"{origin.http}/halves") as stream:
            assert next(stream.iter_raw()) == b"a"
        origin.release.set()

        script.write_text("def response(flow): flow.response.status_code = 418")
        os.utime(script, (2**31 - 1, 2**31 - 1))
        eventually(lambda: client.get(f"{origin.http}/echo").status_code == 418)
    eventually(lambda: api.count("status:418"))
