"""MessagePack, CBOR and property lists."""

import plistlib
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import cbor2
import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtap_store.model import codec
from flowtap_store.model.body import Body
from flowtap_store.model.json_values import to_json
from flowtap_store.model.message import Message, MessageKind
from tests.support.flows import make_flow
from tests.support.frames import assert_hidden, make_socket

FORMATS = {
    "application/msgpack": msgpack.packb,
    "application/cbor": cbor2.dumps,
    "application/x-apple-binary-plist": lambda value: plistlib.dumps(value, fmt=plistlib.FMT_BINARY),
    "text/xml": plistlib.dumps,
}
each_format = pytest.mark.parametrize("media_type", FORMATS)
words = st.text("abcö窑 <&", max_size=6)
values = st.recursive(
    words | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)


def posted(data, media_type):
    return make_flow(method="POST", headers={"Content-Type": media_type}, body=data)


@each_format
@given(value=values, position=st.integers(0, 300), noise=st.binary(max_size=3))
def test_values_come_back_and_damage_never_raises(media_type, value, position, noise):
    data = FORMATS[media_type]({"state": value})
    assert posted(data, media_type)["request.body"] == {"state": value}
    assert make_socket(data)["messages[0].data"] == {"state": value}
    position %= len(data)
    for damaged in (data[:position], data[:position] + noise + data[position + 1 :]):
        assert to_json(posted(damaged, media_type).view)
        assert to_json(make_socket(damaged).view)


def test_the_types_that_json_lacks():
    moment = datetime(2026, 3, 4, tzinfo=UTC)
    value = {1: moment, "n": Decimal("10.50"), "t": cbor2.CBORTag(999, [b"\0\1"]), "x": float("nan")}
    assert to_json(posted(cbor2.dumps(value), "application/cbor")["request.body"]) == (
        '{"1":"2026-03-04T00:00:00+00:00","n":10.50,"t":{"tag":999,"value":["[binary 2 B]"]},"x":"nan"}'
    )
    assert posted(b"\x01\x61a", "application/cbor-seq")["request.body"] == [1, "a"]
    archive = plistlib.dumps({"root": plistlib.UID(1)}, fmt=plistlib.FMT_BINARY)
    assert posted(archive, "")["request.body"] == {"root": {"CF$UID": 1}}


@pytest.mark.parametrize("data", [b"\x01\x02", b"\xa1\x61a", b"\x01\xff", cbor2.dumps(10**5000)])
def test_bad_cbor_is_corrupt(data):
    assert posted(data, "application/cbor").request.content.problem == "corrupt: not valid cbor"


@pytest.mark.parametrize("data", [b"\x92\x01\x02", b"\x82\x01\x02", b"\x81\xa1a\x01\0\0\0"])
def test_a_frame_that_may_be_anything_stays_binary(data):
    assert make_socket(data)["messages[0].data"] == f"[binary {len(data)} B]"


@each_format
def test_limits(media_type, configure, monkeypatch):
    configure(max_nesting=3)
    assert "nested deeper" in posted(FORMATS[media_type]([[[["a"]]]]), media_type).request.content.problem
    monkeypatch.setattr(codec, "MAX_VALUES", 10)
    assert "more than" in posted(FORMATS[media_type](list(range(20))), media_type).request.content.problem


def test_a_part_that_is_named_again_and_again_counts_each_time():
    value = ["a"]
    for _ in range(40):
        value = [value, value]
    loop = []
    loop.append(loop)
    for shared, problem in ((value, "more than"), (loop, "nested deeper")):
        for data in (cbor2.dumps(shared, value_sharing=True), plistlib.dumps(shared, fmt=plistlib.FMT_BINARY)):
            media_type = "" if data.startswith(b"bplist") else "application/cbor"
            assert problem in posted(data, media_type).request.content.problem


@each_format
def test_an_edit_keeps_the_types_of_other_values(media_type, save, api):
    save(posted(FORMATS[media_type]({"blob": b"\0\1", "n": 1}), media_type))
    assert api.replay(1, set={"body.n": 2}).request.body.data == FORMATS[media_type]({"blob": b"\0\1", "n": 2})


def test_a_key_that_is_a_number_is_edited_in_place(save, api):
    save(posted(cbor2.dumps({1: "a"}), "application/cbor"))
    assert cbor2.loads(api.replay(1, set={'body."1"': "b"}).request.body.data) == {1: "b"}


@each_format
@pytest.mark.parametrize("password", ["glaze-Pw-7731x", "kö&1", 77319944])
def test_a_password_is_hidden(media_type, password, save, api, tmp_path):
    save(make_socket(FORMATS[media_type]({"user": "potter", "password": password})))
    assert_hidden(api, str(password), tmp_path)


def test_the_cases(api):
    api.import_file(Path(__file__).parents[2] / "cases" / "binary-passwords.har")
    flows = api.masked().flows("OVERHEAT")
    assert ["OVERHEAT" in str(flow.view) and "glaze" not in str(flow.view) for flow in flows] == [True] * 4
    assert not any(b"glaze" in content.data for flow in flows for content in flow.contents.values())


@pytest.mark.parametrize("pack", [msgpack.packb, cbor2.dumps])
def test_a_frame_that_was_cut_is_not_shown_as_text(pack):
    body = Body.capped(pack({"password": "glaze-Pw-7731x", "note": "x" * 90}), 80)
    assert "glaze" not in Message(sender="client", kind=MessageKind.BINARY, body=body).data
