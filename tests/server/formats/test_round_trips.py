"""What is exported imports again as it was, as far as its format can hold it."""

import gzip
import io
import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mitmproxy.io import FlowReader, FlowWriter

from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.error_kind import ErrorKind
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.headers import Headers
from flowtap_store.model.message import Message, MessageKind
from flowtap_store.model.sides import Request, Response
from flowtap_store.model.text import to_text
from tests.support.flows import make_flow

TYPES = ["application/json", "text/plain; charset=gbk", "text/html; charset=utf-16", "image/png", "multipart/mixed"]
words = st.text("abcXYZ09-é支", min_size=1, max_size=8)
payloads = st.binary(max_size=200) | st.text(max_size=40).map(str.encode)
values = words | st.sampled_from(["", " a: b", to_text(b"\xff")])
versions = st.sampled_from(["HTTP/1.0", "HTTP/1.1", "HTTP/2", "HTTP/3"])
milliseconds = st.integers(0, 5000)


@st.composite
def sides(draw):
    headers = draw(st.lists(st.tuples(st.sampled_from(["A", "a", "Set-Cookie", "Cookie"]), values), max_size=4))
    headers += [("Content-Type", name) for name in draw(st.lists(st.sampled_from(TYPES), max_size=1))]
    data = draw(payloads)
    if data and draw(st.booleans()):
        data, headers = gzip.compress(data), [*headers, ("Content-Encoding", "gzip")]
    cut = Body(data[:-1] or b"x", BodyState.CUT, len(data) + 9)
    body = draw(st.sampled_from([Body(data), Body(data), cut, Body.unrecorded(77)]))
    return {"version": draw(versions), "headers": Headers(headers), "body": body}


messages = st.builds(
    Message,
    sender=st.sampled_from(["client", "server"]),
    kind=st.sampled_from([MessageKind.TEXT, MessageKind.BINARY]),
    body=payloads.map(Body),
    time=st.integers(10**9, 2 * 10**9),
)


@st.composite
def flows(draw):
    origin = draw(st.sampled_from(["https://shop.test", "http://127.0.0.1:8080", "http://[::1]:81"]))
    url = f"{origin}/{draw(words)}{draw(st.sampled_from(['', '?', '?a=%20&a=<secret:0123456789ab>']))}"
    request = Request(method=draw(st.sampled_from(["GET", "POST", "PURGE"])), url=url, **draw(sides()))
    response = Response(status=draw(st.sampled_from([200, 404, 503])), reason="Very Well", **draw(sides()))
    frames = tuple(draw(st.lists(messages, max_size=3))) if draw(st.integers(0, 3)) == 0 else ()
    if frames:
        request, response = replace(request, body=Body()), replace(response, status=101, body=Body())
    ending = draw(st.sampled_from([{"pending": True}, {"duration_ms": 9000}, {"duration_ms": 3, "error": "Reset"}]))
    return Flow(
        key="1",
        source=Source.FILE,
        started=draw(st.integers(10**12, 2 * 10**12)) / 1000,
        request=request,
        response=response if frames or draw(st.booleans()) else None,
        timings=draw(st.dictionaries(st.sampled_from(["dns", "send", "wait", "receive"]), milliseconds))
        | draw(st.sampled_from([{}, {"connect": 7, "ssl": 5}, {"connect": 0, "ssl": 5}])),
        client=draw(st.none() | st.just("192.0.2.7")),
        client_port=draw(st.none() | st.just(5000)),
        server_address=draw(st.none() | st.just("::1")),
        frames=frames,
        notes=tuple(draw(st.lists(words, max_size=2))),
        **ending,
    )


def by_content(flow):
    """HAR and Charles hold bodies decompressed."""

    def decompressed(side):
        return side and replace(side, body=Body(side.content.data, side.body.state, side.body.size))

    return replace(flow, request=decompressed(flow.request), response=decompressed(flow.response))


@given(flows())
def test_har(export, read, flow):
    exported = export("har", flow)
    assert [by_content(one) for one in read(exported)] == [by_content(flow)]
    assert next(iter(FlowReader(io.BytesIO(exported)).stream())).request.method == flow.method


@given(flows())
def test_a_dump(export, read, flow):
    assert read(export("mitm", flow)) == [flow]


@given(flows())
def test_chlsj(export, read, flow):
    # Charles keeps each direction's frames apart, without times.
    frames = sorted((replace(frame, time=None) for frame in flow.frames), key=lambda frame: frame.sender)
    assert [by_content(one) for one in read(export("chlsj", flow))] == [by_content(replace(flow, frames=tuple(frames)))]


@pytest.mark.parametrize("format", ["har", "mitm"])
def test_trailers_flags_and_odd_urls_survive(export, read, format):
    flow = make_flow(
        "wss://me@shop.test:443/a b#c", key="1", source=Source.FILE, started=1e9, mocked=True, replayed=True
    )
    flow = replace(flow, lost_parts=2, response=replace(flow.response, trailers=Headers([("grpc-status", "5")])))
    assert read(export(format, flow)) == [flow]


@pytest.mark.parametrize("format", ["har", "mitm"])
def test_an_error_kind_survives_whatever_the_text_says(export, read, format):
    exported = [make_flow(error="Any words", error_kind=kind) for kind in ErrorKind]
    exported.append(make_flow(error="Client disconnected.", error_kind=None))
    assert [flow.error_kind for flow in read(export(format, *exported))] == [*ErrorKind, None]


@pytest.mark.parametrize("format", ["har", "mitm"])
def test_a_mock_that_only_delayed_survives(export, read, format):
    exported = export(format, make_flow(mocked=True, only_delayed=True), make_flow(mocked=True))
    assert [flow.only_delayed for flow in read(exported)] == [True, False]


def test_a_file_that_states_no_error_kind_gets_it_from_the_text(export, read):
    flow = make_flow(error="Client disconnected.")
    har = json.loads(export("har", flow))
    del har["log"]["entries"][0]["_flowtap"]["error_kind"]
    [dumped] = FlowReader(io.BytesIO(export("mitm", flow))).stream()
    del dumped.metadata["flowtap"]["error_kind"]
    dump = io.BytesIO()
    FlowWriter(dump).add(dumped)
    for data in (json.dumps(har).encode(), dump.getvalue(), export("chlsj", flow)):
        assert read(data)[0].error_kind is ErrorKind.CLIENT_LEFT


@pytest.mark.parametrize("format", ["har", "mitm"])
def test_mitmproxy_reads_the_bodies_of_a_masked_export(api, save, format):
    reply = gzip.compress(b'{"access_token": "s3cr3t-s3cr3t", "ok": true}')
    headers = {"Content-Encoding": "gzip", "Content-Type": "application/json", "Content-Length": str(len(reply))}
    image = {"headers": {"Content-Type": "image/png"}, "body": b"\x00\xff\xfe"}  # Other binary bodies are withheld.
    save(make_flow(method="POST", reply=reply, reply_headers=headers, **image))
    api.masked().export("", format, out := io.BytesIO())
    [dumped] = FlowReader(io.BytesIO(out.getvalue())).stream()
    assert dumped.request.content == b"\x00\xff\xfe"
    assert dumped.response.json()["access_token"].startswith("<secret:")
    assert int(dumped.response.headers["content-length"]) == len(dumped.response.raw_content)


def test_a_har_is_valid_unicode_when_a_query_is_not(export):
    [entry] = json.loads(export("har", make_flow("https://shop.test/?hash=%FF")))["log"]["entries"]
    assert entry["request"]["queryString"] == [{"name": "hash", "value": "\ufffd"}]


@pytest.mark.parametrize("format", ["har", "chlsj", "mitm"])
def test_the_fields_that_make_a_round_trip_exact_are_masked_too(api, save, format):
    secret = "s3cr3t-0123456789"
    headers = {"Authorization": f"Bearer {secret}", "Cookie": f"id={secret}", "X-Odd": to_text(b"\xff")}
    flow = make_flow(f"wss://me:{secret}@a..test/é?token={secret}", headers=headers, notes=(secret,), error=secret)
    frame = Message(sender="client", kind=MessageKind.TEXT, body=Body(secret.encode()))
    response = replace(flow.response, reason=secret, trailers=Headers([("x-api-key", secret)]))
    save(replace(flow, response=response, frames=(frame,), tool=secret))
    api.masked().export("", format, out := io.BytesIO())
    assert b"<secret:" in out.getvalue()
    assert b"s3cr3t" not in out.getvalue()
