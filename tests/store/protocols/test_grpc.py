import base64
import gzip
import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtap_store.model.body import Body
from tests.support.flows import make_flow
from tests.support.rides import CASES

WEB = "application/grpc-web+proto"
WEB_TEXT = "application/grpc-web-text"
CONNECT = "application/connect+json"


def frame(payload, flags=0):
    return bytes([flags]) + len(payload).to_bytes(4) + payload


def call(media_type, reply, status=200, path="/kiln.v1.Oven/Get", body=b"", **reply_headers):
    headers = {"Content-Type": media_type}
    return make_flow(
        f"https://a.test{path}",
        "POST",
        status,
        headers=headers,
        body=body,
        reply=reply,
        reply_headers=headers | reply_headers,
    )


def test_failures_at_the_end_of_a_200_are_found(api):
    api.import_file(CASES / "grpc-web-connect.har")
    assert [(flow.operation, flow.failure) for flow in api.flows("is:error OVERHEAT")] == [
        ("Get", "gRPC status 7 denied"),
        ("Get", "gRPC status 7 denied"),
        ("Watch", "RPC error permission_denied no"),
        ("Watch", "RPC error permission_denied"),
    ]
    flows = api.masked().flows()
    assert [list(flow["response.body"][0].values()) for flow in flows] == [["OVERHEAT"]] * 4
    assert [len(flow["response.body"]) for flow in flows] == [1] * 4
    assert flows[1]["messages[-1].data"] == {"grpc-status": "7", "grpc-message": "denied"}
    assert flows[2]["request.body[0].password"].startswith("<secret:")
    assert b"glaze" not in flows[2].request.body.data


@pytest.mark.parametrize(
    ("flow", "failure"),
    [
        (call(WEB, frame(b"\x08\x01") + frame(b"grpc-status: 0\r\n", 0x80)), None),
        (call(WEB, frame(b"\x0a\x0egrpc-status: 5")), None),
        (call(WEB, frame(b"Grpc-Status: 5\r\nGrpc-Message: K%C3%B6ln\r\n", 0x80)), "gRPC status 5 Köln"),
        (call(WEB, frame(gzip.compress(b"grpc-status:5"), 0x81)), "gRPC status 5"),
        (call(WEB, b"", **{"grpc-status": "16"}), "gRPC status 16"),
        (call(WEB_TEXT, frame(b"grpc-status:5", 0x80)), "gRPC status 5"),
        (call(CONNECT, frame(b'{"error":{"code":"x"}}') + frame(b"{}", 2)), None),
        (call(CONNECT, frame(gzip.compress(b'{"error":{"code":"internal"}}'), 3)), "RPC error internal"),
        (call("application/json", b'{"code":"not_found","message":"no oven"}', 404), "RPC error not_found no oven"),
        (call("application/json", b'{"code":"not_found"}'), None),
        (call("application/json", b'{"code":"not_found"}', 404, path="/v1/ovens"), None),
    ],
)
def test_how_a_call_ended(flow, failure):
    assert flow.failure == failure


@pytest.mark.parametrize(
    ("flow", "operation"),
    [
        (call("application/grpc", b"", path="/Greeter/sayHello"), "sayHello"),
        (call("application/proto", b"", path="/api/kiln.v1.Oven/Get"), "Get"),
        (make_flow("https://a.test/kiln.Oven/Get?connect=v1&encoding=json&message=%7B%7D"), "Get"),
        (make_flow("https://a.test/Oven/Get", "POST", body={}, headers={"Connect-Protocol-Version": "1"}), "Get"),
        (make_flow("https://a.test/kiln.Oven/Get"), None),
        (make_flow("https://a.test/Ovens/Create", "POST", body={}), None),
        (call("application/grpc", b"", path="/"), None),
    ],
)
def test_the_method_is_the_operation(flow, operation):
    assert flow.operation == operation


@given(st.lists(st.integers(0, 40)))
def test_base64_may_be_padded_anywhere(cuts):
    data = frame(b"\x0a\x03abc") + frame(b"\x08\x07") + frame(b"grpc-status:5\r\n", 0x80)
    edges = [0, *sorted(cuts), len(data)]
    flow = call(WEB_TEXT, b"".join(base64.b64encode(data[start:end]) for start, end in pairwise(edges)))
    assert (flow["response.body"], flow.failure) == ([{"1": "abc"}, {"1": 7}], "gRPC status 5")


def test_messages_in_base64_have_their_times():
    first, second = base64.b64encode(frame(b"\x08\x01")), base64.b64encode(frame(b"\x08\x02"))
    flow = call(WEB_TEXT, Body(first + second, arrivals=[(len(first), 1.0), (len(first + second), 2.0)]))
    assert [message.time for message in flow.messages] == [1.0, 2.0]


def test_a_masked_body_in_base64_holds_no_secret(api, save):
    data = frame(b'{"password":"hunter2hunter2"}') + frame(b"grpc-status:0\r\nx-auth-token: k3y9Zq81mmB2\r\n", 0x80)
    save(call(f"{WEB_TEXT}+json", base64.b64encode(data)))
    masked = api.masked().flow(1)
    shown = json.dumps(masked.view) + base64.b64decode(masked.response.body.data).decode("latin-1")
    assert [secret for secret in ("hunter2", "k3y9Zq81") if secret in shown] == []


def test_a_secret_in_an_escaped_status_message_is_masked(api, save):
    message = "bad%20login%3A%20password%3Dhunter2hunter2"
    save(call(WEB, frame(f"grpc-status:16\r\ngrpc-message:{message}".encode(), 0x80)))
    save(call(WEB, b"", **{"grpc-status": "16", "grpc-message": message}))
    assert ["hunter2" in flow.failure for flow in api.masked().flows()] == [False, False]


def test_json_messages_are_edited_without_a_schema(api, save):
    save(call(CONNECT, b"", body=frame(b'{"a": 1.50, "b": 2}') + frame(b"{}")))
    preview = api.replay(1, set={"request.body[0].b": 3, "request.body[2]": {"c": 4}}, remove=["request.body[1]"])
    assert preview.request.body.data == frame(b'{"a": 1.50, "b": 3}') + frame(b'{"c":4}')


@given(
    st.lists(st.builds(frame, st.binary(), st.sampled_from([0, 1, 2, 3, 0x80, 0x81])) | st.binary()).map(b"".join),
    st.sampled_from([WEB, WEB_TEXT, CONNECT, "application/connect+proto"]),
    st.sampled_from([bytes, base64.b64encode, lambda data: base64.b64encode(data)[:-3]]),
)
def test_any_bytes_give_something_that_json_can_hold(data, media_type, encode):
    flow = call(media_type, encode(data))
    assert json.dumps([flow.view, flow.failure, flow.response.content.problem], allow_nan=False)
