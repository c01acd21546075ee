"""A codec or a protocol that is only listed in its registry serves every question."""

import gc
import weakref

import pytest

from flowtap_store import codecs, protocols
from flowtap_store.model.codec import Codec
from flowtap_store.model.json_values import JSON_DECODER, to_json
from flowtap_store.model.protocol import Protocol
from tests.support.flows import make_flow


class Reversed(Codec):
    """JSON written backwards, but only in the requests to one path."""

    name = "reversed"

    def accepts(self, content):
        return content.side == "request" and content.flow.request.path == "/secure"

    def decode(self, content):
        return JSON_DECODER.decode(content.text[::-1])

    def encode(self, value, content):
        return to_json(value)[::-1].encode()


class Verdicts(Protocol):
    def accepts(self, flow):
        return flow.request.path == "/judge"

    def operation(self, flow):
        return flow.request.content.value["op"]

    def failure(self, flow):
        return flow.response.content.value.get("denied")


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(codecs, "CODECS", [Reversed(), *codecs.CODECS])
    monkeypatch.setattr(protocols, "PROTOCOLS", [Verdicts(), *protocols.PROTOCOLS])


def test_a_codec_knows_its_flow_and_side(save, api):
    body = to_json({"city": "Leeds", "password": "hunter2"})[::-1]
    save(*(make_flow(f"https://a.test{path}", "POST", body=body, reply=body) for path in ("/secure", "/other")))
    [flow] = api.masked().flows("Leeds")
    assert flow["request.body.city"] == "Leeds"
    assert flow["request.body.password"].startswith("<secret:")
    assert flow["response.body"] == body
    preview = api.replay(1, set={"request.body.city": "York"})
    assert preview.request.body.data == body.replace("sdeeL", "kroY").encode()


def test_a_codec_says_which_media_types_are_streams(monkeypatch):
    assert codecs.is_message_stream("application/grpc-web+proto")
    assert not codecs.is_message_stream("application/x-reversed")
    monkeypatch.setattr(Reversed, "stream_types", ("application/x-reversed",))
    assert codecs.is_message_stream("application/x-reversed")


def test_a_protocol_names_operations_and_failures(save, api):
    save(
        *(
            make_flow("https://a.test/judge", "POST", body={"op": "Pay"}, reply=reply)
            for reply in ({"denied": "no"}, {})
        )
    )
    [group] = api.summarize().groups
    assert (group.key, group.errors) == (("POST a.test/judge (Pay)",), 1)
    assert api.flows("is:error")[0]["error"] == "no"


def test_a_flow_is_freed_without_the_garbage_collector():
    flow = make_flow(body={"a": 1}, reply="data: 1\n\n", reply_headers={"Content-Type": "text/event-stream"})
    assert flow["messages[0].data"] == "1"
    references = [weakref.ref(part) for part in (flow, flow.request, flow.request.content.flow)]
    gc.disable()
    try:
        del flow
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()
