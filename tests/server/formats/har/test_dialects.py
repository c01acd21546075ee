"""Polly.JS, Whistle and ProxyPin, and bodies that an exporter damaged."""

import base64
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.recordings import har, har_entry, named

STATE = b'{"state":"OVERHEAT"}'
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(200, 240))


def b64(data):
    return base64.b64encode(data).decode()


def replying(content, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return har(har_entry(response={"headers": named(headers), "content": content}))


def posting(text, content_type, size):
    request = {"headers": named({"Content-Type": content_type}), "postData": {"text": text}, "bodySize": size}
    return har(har_entry(method="POST", request=request))


@pytest.mark.parametrize(
    ("encode", "flag"),
    [
        (b64, {"encoding": "base64"}),
        (bytes.hex, {"_isBinary": True}),
        (bytes.hex, {"encoding": "hex"}),
        (bytes.hex, {}),
    ],
)
@given(cut=st.integers(1, 30))
def test_pollys_chunks_are_joined(read, encode, flag, cut):
    packed = gzip.compress(STATE, mtime=0)
    text = json.dumps([encode(packed[:cut]), encode(packed[cut:])])
    [flow] = read(replying({"text": text, **flag}, content_encoding="gzip"))
    assert flow["response.body.state"] == "OVERHEAT"


def test_pollys_long_chunks_are_cut_at_the_limit(read, configure):
    configure(max_body=1001)
    text = json.dumps([b64(b"a" * 500), b64(b"b" * 3_000_000)])
    [flow] = read(replying({"text": text, "encoding": "base64"}))
    assert (flow.response.body.data, flow.truncated) == (b"a" * 500 + b"b" * 501, True)


@pytest.mark.parametrize(
    "content",
    [
        {"text": PNG.hex(), "_isBinary": True},
        {"text": PNG.hex(), "size": 48},
        {"text": b64(PNG), "size": 48},
        {"text": PNG.decode(errors="replace"), "base64": b64(PNG), "size": 48},
    ],
    ids=["polly 5", "polly 1", "proxypin", "whistle"],
)
def test_an_image_has_its_bytes(read, content):
    [flow] = read(replying(content, content_type="image/png"))
    assert (flow.response.body.data, flow.response.content.complete) == (PNG, True)


@pytest.mark.parametrize(
    ("text", "size", "headers"),
    [
        ('["1f8b", "cafe"]', 16, {"content_encoding": "gzip"}),
        ("QUJDREVG", 8, {"content_type": "application/octet-stream"}),
        ("QUJDREVG", 6, {"content_type": "text/plain", "content_encoding": "gzip"}),
        ("a\ufffd", 4, {"content_type": "text/plain"}),
        ("Köln", 4, {"content_type": "text/plain; charset=utf-8"}),
    ],
)
def test_text_that_only_looks_encoded_stays_text(read, text, size, headers):
    [flow] = read(replying({"text": text, "size": size}, **headers))
    assert (flow.response.content.text, flow.response.content.complete) == (text, True)


@pytest.mark.parametrize("charset", ["utf-8", "gbk"])
def test_proxypins_requests_have_a_character_for_each_byte(read, charset):
    sent = '{"name":"窑炉"}'.encode(charset)
    [flow] = read(posting(sent.decode("latin-1"), f"application/json; charset={charset}", len(sent)))
    assert flow["request.body.name"] == "窑炉"


def test_whistles_frames_are_messages(read):
    frames = [
        {"frameId": "1772618400500-001", "isClient": True, "opcode": 1, "length": 20, "base64": b64(STATE)},
        {"frameId": "1772618400700-002", "opcode": 2, "length": 9000, "base64": b64(PNG)},
        {"frameId": "1772618400900-003", "closed": True, "err": "read ECONNRESET"},
    ]
    [flow] = read(har(har_entry("wss://kiln.test/", response={"status": 101}, frames=frames)))
    assert [(one.sender, one.kind, one.body.data, one.body.size, one.time) for one in flow.messages] == [
        ("client", "text", STATE, 20, 1772618400.5),
        ("server", "binary", PNG, 9000, 1772618400.7),
    ]
    assert flow.error == "read ECONNRESET"


def test_replaced_bytes_are_flagged_in_the_store_and_in_exports(api, write, read, export):
    api.import_file(write(posting("\ufffd&7\x13\ufffdP", "application/octet-stream", 6)))
    flow = api.flow(1)
    for copy in [flow, *(read(export(format, flow))[0] for format in ("har", "chlsj", "mitm"))]:
        assert (copy.request.content.problem[:9], copy.request.body.size) == ("not exact", 6)
    assert b"The body is not exact" in export("curl", flow)


def test_a_message_that_proxypin_shortened_is_cut(read):
    [flow] = read(har(har_entry(_webSocketMessages=[{"type": "send", "data": "a", "_truncated": True}])))
    assert flow.messages[0].body.is_cut
