"""Decoding and editing with a schema."""

import json
from contextlib import suppress
from dataclasses import replace

import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st

from flowtap_store.codecs.protobuf_wire import write_delimited
from flowtap_store.errors import UsageError
from flowtap_store.http.editing import edit_request
from flowtap_store.model import codec
from flowtap_store.model.edit import Untyped, read_edits
from flowtap_store.model.message_type import MessageType
from tests.support.flows import make_flow
from tests.support.rides import Compiled

SOURCE = """
syntax = "proto3";
package t;
import "google/protobuf/any.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
enum Color { NONE = 0; RED = 1; }
message Item { string name = 1; sint32 count = 2; }
message All {
  uint64 big = 1; float ratio = 2; bool on = 3; Color color = 4; bytes blob = 5; optional string note = 6;
  repeated int32 seats = 7; repeated Item items = 8; map<int32, Item> by_id = 9; map<string, string> tags = 10;
  Item item = 11; oneof choice { string word = 12; int32 number = 13; }
  google.protobuf.Timestamp at = 14; google.protobuf.Any any = 15; google.protobuf.Struct extra = 16;
  google.protobuf.StringValue nick = 17; All next = 18;
}
"""
DEFAULTS = {"big": 0, "ratio": 0.0, "on": False, "color": "NONE", "blob": ""}
DEFAULTS |= {"seats": [], "items": [], "by_id": {}, "tags": {}}
ITEM = {"name": "a", "count": -150}
FIELDS = {
    "big": 2**64 - 1,
    "ratio": 1.1,
    "on": True,
    "color": "RED",
    "blob": "0xfffe",
    "seats": [1, 2, 3],
    "items": [ITEM],
    "by_id": {"7": ITEM},
    "tags": {"k": "v"},
    "item": ITEM,
    "word": "w",
    "at": "2026-03-10T09:00:00Z",
    "any": {"@type": "type.googleapis.com/t.Item", **ITEM},
    "extra": {"a": [1.5, None]},
    "nick": "n",
}
SCALARS = st.sampled_from([None, True, -1, 2**70, 1.5, "", "x", "0x1", Untyped("1"), Untyped("[{}]"), [], {}])
UNKNOWN = write_delimited(99, b"kept")


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schema")
    (folder / "t.proto").write_text(SOURCE)
    return Compiled(folder / "t.proto", folder)


@pytest.fixture(scope="module")
def flow_of(schema):
    message_types = {"request": MessageType("t.All", schema.path.read_bytes())}
    headers = {"Content-Type": "application/x-protobuf"}
    return lambda data: make_flow(headers=headers, body=data, message_types=message_types)


@pytest.fixture(scope="module")
def full(schema):
    """Every kind of field, and one that the schema lacks, both at the top and in `item`."""
    message = json_format.ParseDict(FIELDS | {"blob": "//4="}, schema("t.All"), descriptor_pool=schema.pool)
    message.item.MergeFromString(UNKNOWN)
    return message.SerializeToString(deterministic=True) + UNKNOWN


def edited(flow, set=(), remove=()):
    return replace(flow, request=edit_request(flow.request, read_edits("request", flow.view, dict(set), remove)))


def test_fields_have_their_names_and_true_types(flow_of, full):
    assert flow_of(full)["request.body"] == FIELDS | {"item": ITEM | {"99": "kept"}, "99": "kept"}


@pytest.mark.parametrize(
    ("data", "fields"),
    [
        (b"\x20\x09", {"color": 9}),
        (b"\x32\x00", {"note": ""}),
        (b"\x15\x00\x00\xc0\x7f", {"ratio": "NaN"}),
        (b"\x15\xff\xff\x7f\x7f", {"ratio": 3.4028235e38}),
        (b"\x0a\x02hi\x20\x09", {"1": "hi", "color": 9}),
        (write_delimited(5, b"\x08\x01\x12\x06inside"), {"blob": {"1": 1, "2": "inside"}}),
        (write_delimited(14, b"\x08" + b"\xff" * 8 + b"\x7f"), {"at": {"seconds": 2**63 - 1, "nanos": 0}}),
        (write_delimited(15, b"\x0a\x03x/Y\x12\x02\x08\x01"), {"any": {"type_url": "x/Y", "value": "0x0801"}}),
    ],
)
def test_odd_values_cost_only_themselves(flow_of, data, fields):
    assert flow_of(data)["request.body"] == DEFAULTS | fields


def test_a_message_that_does_not_fit_is_shown_by_number(flow_of, full):
    content = flow_of(b"\x32\x02\xff\xfe").request.content
    assert (content.value, content.problem) == ({"6": "0xfffe"}, None)
    assert "does not fit t.All" in content.codec.warnings(content)[0]
    assert content.codec.warnings(flow_of(full).request.content) == []


def test_deep_nesting_ends_in_a_placeholder(flow_of):
    data = b"\x08\x01"
    for _ in range(3000):
        data = write_delimited(18, data)
    assert json.dumps(flow_of(data)["request.body"]).endswith('KB]"' + "}" * 33)


@pytest.mark.parametrize("items", [400, 200_000])
def test_values_are_limited(flow_of, monkeypatch, items):
    monkeypatch.setattr(codec, "MAX_VALUES", 1000)
    assert flow_of(b"\x42\x00" * items).request.content.problem.startswith("not decoded: more than")


@pytest.mark.parametrize(
    ("path", "value", "shown"),
    [
        ("big", Untyped("9007199254740993"), 2**53 + 1),
        ("on", Untyped("false"), False),
        ("color", Untyped("NONE"), "NONE"),
        ("color", 1, "RED"),
        ("note", Untyped("123"), "123"),
        ("nick", Untyped("123"), "123"),
        ("blob", "0x00ff", "0x00ff"),
        ("blob", "text", "text"),
        ("seats", Untyped("[9]"), [9]),
        ("seats[-1]", Untyped("9"), 9),
        ("seats[3]", 9, 9),
        ("items[0].count", -1, -1),
        ("items[0]", {"name": "b"}, {"name": "b", "count": 0}),
        ("items[1]", ITEM, ITEM),
        ('by_id."7".name', "b", "b"),
        ('by_id."8"', ITEM, ITEM),
        ("tags.k", Untyped("1"), "1"),
        ("item.name", "b", "b"),
        ("next.next.on", True, True),
        ("at", Untyped("2030-01-01T00:00:00Z"), "2030-01-01T00:00:00Z"),
        ("any.count", 4, 4),
        ("extra.a[0]", Untyped("true"), True),
    ],
)
def test_an_edit_keeps_the_fields_that_the_schema_lacks(flow_of, full, path, value, shown):
    before = flow_of(full)
    after = edited(before, {f"body.{path}": value})
    assert after[f"request.body.{path}"] == shown
    assert (after["request.body.99"], after["request.body.item.99"]) == ("kept", "kept")
    changed = [name for name, field in after["request.body"].items() if before["request.body"].get(name) != field]
    assert all(path.startswith(name) for name in changed)


def test_fields_are_removed(flow_of, full):
    after = edited(flow_of(full), {"body.number": 1}, ["body.seats[1]", "body.tags.k", "body.item", "body.color"])
    assert after["request.body.[seats, tags, item, color, word, number]"] == [[1, 3], {}, None, "NONE", None, 1]


@pytest.mark.parametrize(
    ("path", "value", "error"),
    [
        ("colour", "RED", "Did you mean 'color'"),
        ("color", "BLUE", r"does not fit its type, Color \(NONE, RED\)"),
        ("big", -1, "does not fit its type, uint64"),
        ("seats[9]", 1, "is a list of 3"),
        ("on.x", 1, "no such place"),
    ],
)
def test_an_edit_that_does_not_fit_is_refused(flow_of, full, path, value, error):
    with pytest.raises(UsageError, match=error):
        edited(flow_of(full), {f"body.{path}": value})


@given(st.data())
def test_any_bytes_give_something_that_json_can_hold(flow_of, full, data):
    position = data.draw(st.integers(0, len(full)))
    damaged = full[:position] + data.draw(st.binary(max_size=3)) + full[position + data.draw(st.integers(0, 3)) :]
    assert json.dumps(flow_of(damaged).view, allow_nan=False)


@given(
    st.sampled_from([*FIELDS, "seats[0]", "items[0]", "items[1]", "tags.k", "by_id.x", "extra.a", "at.seconds"]),
    SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.sampled_from(["name", "@type"]), SCALARS),
)
def test_any_edit_is_made_or_refused(flow_of, full, path, value):
    with suppress(UsageError):
        assert edited(flow_of(full), {f"body.{path}": value})["request.body.99"] == "kept"


def test_a_message_with_no_known_field_gets_no_defaults(flow_of):
    assert flow_of(b"\x0a\x02hi")["request.body"] == {"1": "hi"}
