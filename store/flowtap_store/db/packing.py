"""Flows to bytes and back, exactly. Stored heads are a file format: add keys, and never rename one."""

from itertools import batched
from typing import Any

import msgpack

from flowtap_store.model.arrivals import PackedArrivals, pack_arrivals
from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.sides import EMPTY_BODY, NO_HEADERS, Headers, Message, MessageKind, Request, Response, Side

_FLOW_FIELDS = (
    *("key", "started", "duration_ms", "timings", "error", "pending", "client", "client_port"),
    *("server_address", "notes", "mocked", "replayed", "lost_parts", "rpc", "tool", "parent_key"),
)


def _pack(fields: dict[str, Any]) -> bytes:
    packed: bytes = msgpack.packb(fields, unicode_errors="surrogatepass")
    return packed


def _unpack(packed: bytes) -> dict[str, Any]:
    fields: dict[str, Any] = msgpack.unpackb(packed, use_list=False, unicode_errors="surrogatepass")
    return fields


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    """Leave out what is at its default."""
    return {name: value for name, value in fields.items() if value or type(value) in (int, float)}


def _body_fields(body: Body) -> dict[str, Any]:
    return _given(
        {
            "state": None if body.state == BodyState.WHOLE else body.state.value,
            "wire_size": body.wire_size,
            "decompressed": body.decompressed,
            "content_type": body.content_type,
            "packed_arrivals": pack_arrivals(body.arrivals),
            "offset": body.offset or None,
            "growing": body.growing,
        }
    )


def _body(fields: dict[str, Any] | None, data: bytes) -> Body:
    if not fields:
        return Body(data) if data else EMPTY_BODY
    if "packed_arrivals" in fields:  # Heads of schema 0001 have `arrivals` instead, as pairs.
        fields["arrivals"] = PackedArrivals(fields.pop("packed_arrivals"))
    return Body(data, BodyState(fields.pop("state", BodyState.WHOLE)), **fields)


def _side_fields(side: Side) -> dict[str, Any]:
    return _given(
        {
            "version": side.version,
            "headers": side.headers,
            "trailers": side.trailers,
            "body": _body_fields(side.body),
        }
    )


def _side(fields: dict[str, Any], data: bytes) -> dict[str, Any]:
    for block in ("headers", "trailers"):
        fields[block] = Headers(fields[block]) if block in fields else NO_HEADERS
    fields["body"] = _body(fields.get("body"), data)
    return fields


def _restored[Frozen](kind: type[Frozen], fields: dict[str, Any]) -> Frozen:
    """Skip the constructor, as pickle does: a frozen dataclass's is slow enough to dominate a search."""
    restored = object.__new__(kind)
    restored.__dict__.update(fields)
    return restored


def pack_head(flow: Flow) -> bytes:
    request, response = flow.request, flow.response
    head = _given({name: getattr(flow, name) for name in _FLOW_FIELDS})
    head["source"] = flow.source.value
    head["request"] = {"method": request.method, "url": request.url, **_side_fields(request)}
    if response:
        head["response"] = {"status": response.status, "reason": response.reason, **_side_fields(response)}
    return _pack(head)


def unpack_flow(packed: bytes, request_data: bytes, response_data: bytes, **stored: Any) -> Flow:
    head = _unpack(packed)
    head["source"] = Source(head["source"])
    head["request"] = _restored(Request, _side(head["request"], request_data))
    if "response" in head:
        head["response"] = _restored(Response, _side(head["response"], response_data))
    return _restored(Flow, {"timings": {}} | head | stored)


def pack_frame(frame: Message) -> bytes:
    details = {
        "time": frame.time,
        "event": frame.event,
        "event_id": frame.event_id,
        "body": _body_fields(frame.body),
    }
    return _pack({"sender": frame.sender, "kind": frame.kind.value, **_given(details)})


def unpack_frame(packed: bytes, data: bytes) -> Message:
    head = _unpack(packed)
    head.update(kind=MessageKind(head["kind"]), body=_body(head.get("body"), data))
    return Message(**head)


def pack_snapshot(flow: Flow) -> list[bytes]:
    """A flow with its bodies and frames, as a list of byte strings so that no body is copied."""
    parts = [pack_head(flow), flow.request.body.data, flow.response.body.data if flow.response else b""]
    for frame in flow.frames:
        parts += (pack_frame(frame), frame.body.data)
    return parts


def unpack_snapshot(parts: list[bytes]) -> Flow:
    head, request_data, response_data, *frame_parts = parts
    frames = tuple(unpack_frame(frame_head, data) for frame_head, data in batched(frame_parts, 2))
    return unpack_flow(head, request_data, response_data, frames=frames)


def amend_head(packed: bytes, **changes: Any) -> bytes:
    return _pack(_unpack(packed) | changes)
