import gzip
import json

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtap_store.model.body import Body
from tests.support.flows import make_flow
from tests.support.origin import grpc_frame

MULTIPART = (
    b'--x\r\nContent-Disposition: form-data; name="city"\r\n\r\nK\xc3\xb6ln\r\n'
    b'--x\r\nContent-Disposition: form-data; name="meta"\r\nContent-Type: application/json\r\n\r\n{"n":1}\r\n'
    b'--x\r\nContent-Disposition: form-data; name="photo"; filename="a.png"\r\nContent-Type: image/png\r\n\r\n'
    b"\x89PNG\r\n--x--\r\n"
)
PROTOBUF = b"\x08\x96\x01\x12\x03abc\x1a\x04\x08\x01\x10\x02\x08\x05\x25\x00\x00\xc0\x3f\x2a\x02\xff\xfe"
PROTOBUF_FIELDS = {"1": [150, 5], "2": "abc", "3": {"1": 1, "2": 2}, "4": 1.5, "5": "0xfffe"}


def content(data, content_type, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return make_flow(reply=data, reply_headers={"Content-Type": content_type, **headers}).response.content


@pytest.mark.parametrize(
    ("data", "content_type", "value"),
    [
        (b'{"a":[1,null]}', "application/problem+json", {"a": [1, None]}),
        (b'\xef\xbb\xbf{"a":1}', "Application/JSON", {"a": 1}),
        (b'{"a":1}', "application/x-www-form-urlencoded", {"a": 1}),
        (b'{"a":1}\n{"a":2}\n', "application/x-ndjson", [{"a": 1}, {"a": 2}]),
        (gzip.compress(b'{"a":1}'), "application/octet-stream", {"a": 1}),
        ('{"a":"支付"}'.encode("gbk"), 'application/json; charset="GBK"', {"a": "支付"}),
        ('{"a":"é"}'.encode("utf-16"), "application/json; charset=utf-16", {"a": "é"}),
        ("支付".encode(), "text/plain", "支付"),
        (b"text", "text/plain; charset=zip", "text"),
        (b"[info] up", "text/plain", "[info] up"),
        (b"a=1&b=K%C3%B6ln+x&a=", "application/x-www-form-urlencoded", {"a": ["1", ""], "b": "Köln x"}),
        (b"a=%D6%A7", "application/x-www-form-urlencoded; charset=gb2312", {"a": "支"}),
        (b"query Cart { id }", "application/graphql", {"query": "query Cart { id }"}),
        (msgpack.packb({1: b"hi", "b": [1.5]}), "application/x-msgpack", {"1": "hi", "b": [1.5]}),
        (PROTOBUF, "application/x-protobuf", PROTOBUF_FIELDS),
        (grpc_frame(PROTOBUF) + grpc_frame(b""), "application/grpc+proto", [PROTOBUF_FIELDS, {}]),
        (b"\x89PNG" + bytes(46281), "image/png", "[image/png 45.2 KB]"),
        (b"\xff\xfe\x00", "text/plain; charset=utf-8", "[text/plain 3 B]"),
        (b"", "application/json", None),
        (Body.unrecorded(5120), "text/html", "[not recorded, 5.0 KB]"),
        (
            MULTIPART,
            "multipart/form-data; boundary=x",
            {
                "city": "Köln",
                "meta": {"n": 1},
                "photo": {"filename": "a.png", "type": "image/png", "size": 4, "content": "[image/png 4 B]"},
            },
        ),
    ],
)
def test_bodies_decode(data, content_type, value):
    decoded = content(data, content_type)
    assert (decoded.value, decoded.problem) == (value, None)


def test_compressed_grpc_messages_decode():
    payload = gzip.compress(b"\x08\x07")
    frame = b"\x01" + len(payload).to_bytes(4) + payload
    assert content(frame, "application/grpc", grpc_encoding="gzip").value == [{"1": 7}]


@pytest.mark.parametrize(
    ("decoded", "value", "problem"),
    [
        (content(b'{"a":', "application/json"), '{"a":', "corrupt: not valid json"),
        (content(b"\xff\xff", "application/protobuf"), "[application/protobuf 2 B]", "corrupt: not valid protobuf"),
        (content(b"plain", "text/plain", content_encoding="gzip"), "plain", "corrupt gzip data"),
        (content(b"\x00\x01", "text/html", content_encoding="dcb"), "[text/html 2 B]", "unknown encoding dcb"),
        (content(Body.capped(b'{"a":123}', 6), "application/json"), '{"a":1', "cut: 6 B of 9 B recorded"),
    ],
)
def test_a_corrupt_body_says_so(decoded, value, problem):
    assert (decoded.value, decoded.problem) == (value, problem)


@pytest.mark.parametrize(("depth", "decodes"), [(200, True), (201, False), (100_000, False)])
def test_json_nesting_is_limited(depth, decodes):
    decoded = content(b"[" * depth + b"]" * depth, "application/json")
    assert isinstance(decoded.value, list) == decodes
    assert decoded.problem == (None if decodes else "not decoded: nested deeper than the limit of 200")


def test_a_small_body_cannot_decode_to_millions_of_values():
    decoded = content(gzip.compress(b"[" + b"[]," * 2_100_000 + b"[]]"), "application/json", content_encoding="gzip")
    assert decoded.problem == "not decoded: more than 4,000,000 values"


def test_deeply_nested_protobuf_ends_in_a_placeholder():
    data = b"\x08\x01"
    for _ in range(3000):
        data = b"\x0a" + bytes([len(data) & 127 | 128, len(data) >> 7]) + data
    assert json.dumps(content(data, "application/protobuf").value).endswith('KB]"' + "}" * 33)


@given(
    st.binary() | st.sampled_from([MULTIPART, PROTOBUF]).flatmap(lambda data: st.binary().map(data[:70].__add__)),
    st.sampled_from(["application/grpc", "x/msgpack", "x/protobuf", "multipart/mixed; boundary=x", "x/json", ""]),
)
def test_any_bytes_give_something_that_json_can_hold(data, content_type):
    assert json.dumps(content(data, content_type).value)


@pytest.mark.parametrize(
    "data",
    [
        MULTIPART.replace(b"\r\n", b"\n"),
        b"a preamble\r\n" + MULTIPART + b"an epilogue",
        MULTIPART.removesuffix(b"\r\n"),
    ],
)
def test_multipart_decodes_however_it_is_framed(data):
    assert (
        content(data, 'multipart/form-data; Boundary="x"').value == content(MULTIPART, "multipart/x; boundary=x").value
    )


def test_a_multipart_body_that_was_cut_keeps_its_parts():
    assert content(MULTIPART[: MULTIPART.index(b"ln")], "multipart/form-data; boundary=x").value == {"city": "Kö"}
