"""Flows to bytes and back, exactly. The names and defaults of the model's fields are a file format: only add."""

import dataclasses
from itertools import batched
from typing import Any

import msgpack
import zstandard

from flowtap_store.model.arrivals import PackedArrivals, pack_arrivals
from flowtap_store.model.body import EMPTY_BODY, Body, BodyState
from flowtap_store.model.error_kind import ErrorKind, read_error_kind
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.headers import NO_HEADERS, Headers
from flowtap_store.model.message import Message, MessageKind
from flowtap_store.model.originals import Originals
from flowtap_store.model.page_load import PageLoad
from flowtap_store.model.sides import Request, Response

_GIVEN_BY_THE_STORE = ("id", "capture", "twin", "twin_capture", "client_behind_charles", "message_types", "path_names")


def _plain_fields(kind: Any, *packed_otherwise: str) -> tuple[str, ...]:
    """Return the names of a dataclass's other fields. So a new field is stored unasked, or fails to pack."""
    return tuple(field.name for field in dataclasses.fields(kind) if field.name not in packed_otherwise)


_FLOW_FIELDS = _plain_fields(Flow, "source", "request", "response", "frames", "originals", *_GIVEN_BY_THE_STORE)
_MESSAGE_FIELDS = _plain_fields(Message, "kind", "body", "original")
_SIDE_FIELDS = {side: _plain_fields(side, "body") for side in (Request, Response)}
_BODY_FIELDS = _plain_fields(Body, "data", "state", "arrivals", "fields", "codec")  # Only reading adds the last two.


def _pack(fields: dict[str, Any]) -> bytes:
    packed: bytes = msgpack.packb(fields, unicode_errors="surrogatepass")
    return packed


def unpack_fields(packed: bytes) -> dict[str, Any]:
    fields: dict[str, Any]
    try:
        fields = msgpack.unpackb(packed, use_list=False)
    except UnicodeDecodeError:  # Naming an error handler slows down every string.
        fields = msgpack.unpackb(packed, use_list=False, unicode_errors="surrogatepass")
    return fields


def _changed_fields(value: Any, names: tuple[str, ...]) -> dict[str, Any]:
    """Return those of the named fields that are not at their defaults."""
    defaults = _DEFAULTS[type(value)]
    changed = {}
    for name in names:
        field = getattr(value, name)
        if field != defaults[name]:
            changed[name] = field
    return changed


def _defaults(kind: Any) -> dict[str, Any]:
    defaults = {}
    for field in dataclasses.fields(kind):
        defaults[field.name] = field.default
        if field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
    return defaults


_DEFAULTS = {kind: _defaults(kind) for kind in (Flow, Request, Response, Message, Body)}


def _body_fields(body: Body) -> dict[str, Any]:
    fields = _changed_fields(body, _BODY_FIELDS)
    if body.state != BodyState.WHOLE:
        fields["state"] = body.state.value
    if body.arrivals:
        fields["packed_arrivals"] = pack_arrivals(body.arrivals)
    return fields


def _body(fields: dict[str, Any] | None, data: bytes) -> Body:
    if not fields:
        return Body(data) if data else EMPTY_BODY
    if "packed_arrivals" in fields:  # Heads of schema 0001 have `arrivals` instead, as pairs.
        fields["arrivals"] = PackedArrivals(fields.pop("packed_arrivals"))
    return Body(data, BodyState(fields.pop("state", BodyState.WHOLE)), **fields)


def _with_body(fields: dict[str, Any], body: Body) -> dict[str, Any]:
    body_fields = _body_fields(body)
    return fields | {"body": body_fields} if body_fields else fields


def _side_fields(side: Request | Response) -> dict[str, Any]:
    return _with_body(_changed_fields(side, _SIDE_FIELDS[type(side)]), side.body)


def _side(fields: dict[str, Any], data: bytes) -> dict[str, Any]:
    for block in ("headers", "trailers"):
        fields[block] = Headers(fields[block]) if block in fields else NO_HEADERS
    fields["body"] = _body(fields.get("body"), data)
    return fields


def _body_with_data(body: Body) -> dict[str, Any]:
    """Pack a body that a rule replaced. It has no row of its own."""
    return _body_fields(body) | {"data": zstandard.compress(body.data, level=1)}


def _read_body_with_data(fields: dict[str, Any]) -> Body:
    return _body(fields, zstandard.decompress(fields.pop("data")))


def _read_originals(packed: dict[str, Any]) -> Originals:
    sides: dict[str, Any] = {}
    for name, fields in packed.items():
        body = _read_body_with_data(fields.pop("body"))
        sides[name] = _side(fields, b"") | {"body": body}
    request = sides.get("request")
    response = sides.get("response")
    return Originals(request=request and Request(**request), response=response and Response(**response))


def _restored[Frozen](kind: type[Frozen], fields: dict[str, Any]) -> Frozen:
    """Skip the constructor, as pickle does: a frozen dataclass's is slow enough to dominate a search."""
    restored = object.__new__(kind)
    restored.__dict__.update(fields)
    return restored


def pack_head(flow: Flow) -> bytes:
    """Pack all of a flow but the bytes of its bodies, and its frames."""
    head = _changed_fields(flow, _FLOW_FIELDS)
    head["source"] = flow.source.value
    if flow.error is not None:
        head["error_kind"] = flow.error_kind  # Even if it is None: only heads of format 1 lack it.
    for name, side in flow.sides.items():
        head[name] = _side_fields(side)
    if flow.originals:
        sides = flow.originals.sides.items()
        head["originals"] = {name: _side_fields(side) | {"body": _body_with_data(side.body)} for name, side in sides}
    return _pack(head)


def unpack_flow(packed: bytes, request_data: bytes, response_data: bytes, **stored: Any) -> Flow:
    head = unpack_fields(packed)
    head["source"] = Source(head["source"])
    if head.get("error_kind"):
        head["error_kind"] = ErrorKind(head["error_kind"])
    elif "error" in head:
        head.setdefault("error_kind", read_error_kind(head["error"]))
    if "page" in head:
        head["page"] = PageLoad(*head["page"])
    if "originals" in head:
        head["originals"] = _read_originals(head["originals"])
    head["request"] = _restored(Request, _side(head["request"], request_data))
    if "response" in head:
        head["response"] = _restored(Response, _side(head["response"], response_data))
    flow = _restored(Flow, {"timings": {}} | head | stored)
    flow.__post_init__()
    return flow


def pack_frame(frame: Message) -> bytes:
    fields = _changed_fields(frame, _MESSAGE_FIELDS) | {"kind": frame.kind.value}
    if frame.original:
        fields["original"] = _body_with_data(frame.original)
    return _pack(_with_body(fields, frame.body))


def unpack_frame(packed: bytes, data: bytes) -> Message:
    head = unpack_fields(packed)
    head.update(kind=MessageKind(head["kind"]), body=_body(head.get("body"), data))
    if "original" in head:
        head["original"] = _read_body_with_data(head["original"])
    return Message(**head)


def pack_snapshot(flow: Flow) -> list[bytes]:
    """Pack a flow with its bodies and frames, as a list of byte strings so that no body is copied."""
    parts = [pack_head(flow), flow.request.body.data, flow.response.body.data if flow.response else b""]
    for frame in flow.frames:
        parts += (pack_frame(frame), frame.body.data)
    return parts


def unpack_snapshot(parts: list[bytes]) -> Flow:
    head, request_data, response_data, *frame_parts = parts
    frames = tuple(unpack_frame(frame_head, data) for frame_head, data in batched(frame_parts, 2))
    return unpack_flow(head, request_data, response_data, frames=frames)


def amend_head(packed: bytes, **changes: Any) -> bytes:
    return _pack(unpack_fields(packed) | changes)
