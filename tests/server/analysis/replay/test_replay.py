import gzip
import json
import re
from dataclasses import replace

import pytest

from flowtap.analysis import replay as replaying
from flowtap_store.errors import RefusedError, UsageError
from flowtap_store.model.body import Body
from tests.support.commands import call_flowtap
from tests.support.flows import make_flow
from tests.support.origin import grpc_frame
from tests.support.processes import run_flowtap

TOKEN = "tok_4f9a1c77d2e84b06a3c5"


@pytest.fixture
def record(save, origin):
    """Save a flow of the loopback origin, and return its id."""

    def save_one(target="/echo", method="GET", *, base=None, headers=(), version="HTTP/1.1", **fields):
        flow = make_flow((base or origin.http) + target, method, headers=headers, **fields)
        return save(replace(flow, request=replace(flow.request, version=version)))[0]

    return save_one


@pytest.fixture
def trusted(monkeypatch, origin):
    monkeypatch.setenv("SSL_CERT_FILE", str(origin.ca_file))


def label_in(text):
    return re.search(r"<secret:\w+>", text)[0]


def test_an_unedited_request_goes_out_as_recorded(api, record, origin, monkeypatch, closed_port):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{closed_port}")
    body = gzip.compress(bytes(range(256)))
    headers = [
        ("x-b", "1"),
        ("Content-Encoding", "gzip"),
        ("HOST", "shop"),
        ("X-B", "2"),
        ("content-length", str(len(body))),
    ]
    done = api.replay(record("/a/../echo?b=%7e&a&c=x+y", "PUT", headers=headers, body=body), confirm=True)
    [sent] = origin.received
    assert (sent.method, sent.target, sent.headers, sent.body) == ("PUT", "/a/../echo?b=%7e&a&c=x+y", headers, body)
    assert api.flows("is:replayed") == [done.flow]
    assert done.flow.notes == ("Replay of #1.",)


def test_the_answer_leads_with_the_outcome_and_shows_the_difference(agent, record, origin):
    origin.routes["/checkout"] = lambda handler: handler.reply({"order": 7, "total": 1.5})
    body = '{"total": 1.50, "ship": {"country":"UK"}}'
    headers = {"Host": "shop", "Content-Length": str(len(body)), "Content-Type": "application/json"}
    id = record("/checkout", "POST", headers=headers, body=body, status=500, reply={"error": "bad", "total": 1.5})
    fix = {"request.body.ship.country": "GBR"}

    preview = agent("replay_flow", id=id, set=fix)
    assert preview.startswith("Preview, nothing sent")
    assert 'request.body.ship.country: "UK" → "GBR"' in preview
    assert body.replace("UK", "GBR") in preview
    assert origin.received == []

    lines = agent("replay_flow", id=id, set=fix, confirm=True).splitlines()
    assert lines[0] == "200 OK, was 500. Replay of #1, stored as #2."
    assert lines[2:] == [
        "Edits:",
        '  request.body.ship.country: "UK" → "GBR"',
        'response.body (json, 26 B): {"order":7,"total":1.5}',
        "3 differences from #1:",
        "  response.status: 500 → 200",
        '  response.body.error: removed, was "bad"',
        "  response.body.order: added, 7",
    ]
    assert origin.received[0].body == body.replace("UK", "GBR").encode()
    assert origin.received[0].headers == list((headers | {"Content-Length": str(len(body) + 1)}).items())


@pytest.mark.parametrize("set", [{"method": "delete"}, {"headers.x-http-method-override": "DELETE"}])
def test_an_edit_that_makes_a_get_unsafe_needs_confirming(api, record, origin, set):
    assert not api.replay(record(), set=set).sent
    assert origin.received == []


def test_edits_are_reported_at_their_recorded_paths(api, record):
    done = api.replay(record(method="POST", body={"a": [0, 1, 2]}), set={"body.a[1]": 9}, remove=["body.a[0]"])
    assert [(edit.before, edit.after) for edit in done.edits] == [(1, 9), (0, None)]
    assert done.request.body.data == b'{"a": [9, 2]}'


def test_a_mistyped_field_is_pointed_out(api, record):
    [note] = api.replay(record(method="POST", body={"country": "UK"}), set={"body.contry": "GB"}).notes
    assert "Did you mean country?" in note


def test_the_answer_is_small_whatever_the_flow(agent, record, origin):
    origin.routes["/big"] = lambda handler: handler.reply({f"key{n}" * 30: "x" * 999 for n in range(3000)})
    id = record("/big?" + "q=1&" * 999, "POST", body={"a": "y" * 9999}, reply={"other": 1}, mocked=True)
    edits = {f"body.{'n' * 200}{n}": "z" * 999 for n in range(50)}
    assert len(agent("replay_flow", id=id, set=edits)) < 2000
    answer = agent("replay_flow", id=id, set=edits, confirm=True)
    assert len(answer) < 2000
    assert "3001 differences" in answer


def test_binary_bodies_of_one_size_are_told_apart(api, record, origin):
    origin.routes["/image"] = lambda handler: handler.reply(b"\x00\x02")
    assert [change.path for change in api.replay(record("/image", reply=b"\x00\x01")).differences] == ["response.body"]


def test_a_chunked_request_stays_chunked(api, record, origin):
    headers = [("Host", "shop"), ("Transfer-Encoding", "chunked")]
    api.replay(record("/echo", "POST", headers=headers, body={"a": 1}), set={"body.a": 22}, confirm=True)
    assert (origin.received[0].headers[:2], origin.received[0].body) == (headers, b'{"a": 22}')
    assert len(origin.received[0].headers) == 3  # And its Content-Type.


def test_a_body_that_was_recorded_decompressed_is_compressed_again(api, record, origin):
    headers = {"Content-Encoding": "gzip", "Content-Length": "999"}
    api.replay(record("/echo", "POST", headers=headers, body=Body(b"text", decompressed=True)), confirm=True)
    assert gzip.decompress(origin.received[0].body) == b"text"


def test_a_redirect_is_not_followed(api, record, origin):
    origin.routes["/old"] = lambda handler: handler.reply(status=302, headers=[("Location", "/echo")])
    assert api.replay(record("/old")).flow.status == 302
    assert len(origin.received) == 1


def test_http2_keeps_its_headers_and_trailers(api, record, origin, trusted):
    body = grpc_frame(b"\x0a" * 200_000)
    headers = [("content-type", "application/grpc"), ("cookie", "a=1"), ("te", "trailers"), ("cookie", "b=2")]
    flow = api.replay(
        record("/Fail", "POST", base=origin.h2, headers=headers, body=body, version="HTTP/2"), confirm=True
    ).flow
    [sent] = origin.received
    assert sent.body == body == flow.response.body.data
    assert sent.headers[4:6] == [headers[0], headers[2]]  # The origin's parser moves cookies to the end.
    assert (flow.response.version, flow.failure) == ("HTTP/2", "gRPC status 5")


def test_http2_falls_back_where_the_origin_has_none(api, record, origin, trusted):
    headers = [(":authority", "shop"), ("cookie", "a=1"), ("cookie", "b=2")]
    done = api.replay(record("/", "POST", base=origin.https, headers=headers, body="x", version="HTTP/2"), confirm=True)
    assert origin.received[0].headers == [("Host", "shop"), ("cookie", "a=1; b=2"), ("Content-Length", "1")]
    assert done.notes == ["Sent over HTTP/1.1, since the origin did not agree to HTTP/2."]


def test_failures_are_stored(api, record, origin, closed_port):
    untrusted = api.replay(record(base=origin.https)).flow
    assert untrusted.error.startswith("Bad origin certificate")
    assert origin.received == []
    assert "refused" in api.replay(record(base=f"http://127.0.0.1:{closed_port}")).flow.error
    broken = api.replay(record("/broken")).flow
    assert (broken.status, broken.response.body.data) == (200, b"the first part")
    assert api.count("is:replayed is:error") == 3
    assert len(api.captures()) == 2


def test_nothing_endless_hangs_it(api, record, origin, monkeypatch, configure):
    configure(max_body="100KB")
    assert api.replay(record(f"/bytes/{10**12}")).flow.truncated
    monkeypatch.setattr(replaying, "STREAM_SECONDS", 0.5)
    stream = api.replay(record("/events")).flow
    assert (stream.error, stream["messages[0].data"]) == (None, {"n": 1})
    assert "still open" in stream.notes[-1]
    monkeypatch.setattr(replaying, "TIMEOUT_SECONDS", 0.1)
    assert api.replay(record("/hold")).flow.error.startswith("Timed out")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"body": Body.capped(b"12345", 2)}, r"not fully recorded \(2 B of 5 B"),
        ({"body": Body.unrecorded()}, "not fully recorded"),
        ({"body": b"12", "headers": {"Content-Length": "5"}}, "not fully recorded"),
        ({"headers": {"Upgrade": "websocket"}}, "WebSocket"),
        ({"method": "CONNECT"}, "tunnel"),
        ({"base": "mcp://server"}, "not addressed to an HTTP origin"),
        ({"headers": {"X": "1\r\nY: 2"}}, "not valid HTTP"),
    ],
)
def test_what_cannot_be_sent_faithfully_is_refused(api, record, origin, fields, cause):
    with pytest.raises(RefusedError, match=cause):
        api.replay(record(**fields), confirm=True)
    assert origin.received == []


def test_a_label_stands_for_a_secret_of_the_same_origin_only(agent, record, origin):
    login = record("/login", reply={"access_token": TOKEN})
    label = label_in(agent("get_flow", id=login))
    origin.routes["/me"] = lambda handler: handler.reply({"you sent": handler.headers["Authorization"]})
    fix = {"request.headers.authorization": f"Bearer {label}"}

    answer = agent("replay_flow", id=record("/me"), set=fix)
    assert dict(origin.received[0].headers)["authorization"] == f"Bearer {TOKEN}"
    assert label in answer
    assert TOKEN not in answer

    record(base=origin.https, reply={"access_token": TOKEN}, mocked=True)
    assert "no flow of that origin carried it" in agent.error("replay_flow", id=record(base=origin.https), set=fix)


def test_a_label_cannot_be_unmasked_by_moving_it(api, record):
    id = record("/login", "POST", body={"password": "hunter2"})
    label = api.masked().flow(id)["request.body.password"]
    with pytest.raises(UsageError, match="would no longer be masked"):
        api.masked().replay(id, set={"query.note": label})


def test_the_command(record, origin, closed_port):
    id = record("/echo?page=1", "POST", body='{"n":1,"zip":"1"}')
    edits = ["--set", "body.n=2.50", "--set", "body.zip:=7", "--remove", "query.page"]
    done = json.loads(run_flowtap("replay", id, *edits, "--confirm", "--json").stdout)
    assert (done["sent"], done["status"], done["id"]) == (True, 200, 2)
    assert (origin.received[0].target, origin.received[0].body) == ("/echo", b'{"n":2.50,"zip":7}')
    failed = call_flowtap("replay", record(base=f"http://127.0.0.1:{closed_port}"), check=False)
    assert failed.returncode == 1
    assert "stored as #4" in failed.stderr
