"""Holding one body until it is whole, within limits.

mitmproxy can switch from holding a body to streaming it only by an option for all flows. So this module reaches into
the layer that carries the one flow. That is no public API, and the tests of rewrites pin it.
"""

import json
import re
import time
from dataclasses import dataclass
from functools import lru_cache

from mitmproxy import http
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.layers.http import HttpStream
from mitmproxy.proxy.layers.http._events import RequestData, RequestProtocolError, ResponseData

from flowtap_addon.proxy_internals import stream_of
from flowtap_addon.rules.loaded import in_thread
from flowtap_addon.rules.marks import marked_fields
from flowtap_store.codecs import is_message_stream
from flowtap_store.db.message_types import StoredSchema, with_message_types
from flowtap_store.model.content import SideName
from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import split_content_type
from flowtap_store.model.text import to_text
from flowtap_store.settings import settings
from flowtap_store.units import KB, format_size

_STREAM_SECONDS = 5
"""A body of unknown length that is still coming after this long is taken for a stream, unless it is likely to end."""
_MAX_SECONDS = 120
_DOCUMENT_TYPE = re.compile("json|xml|html|javascript|css|form|protobuf|msgpack|cbor")
_SAMPLE_BYTES = 64 * KB


@dataclass
class FlowtapReleaseHook(commands.StartHook):
    """A held body has passed a limit. It streams once this hook, `flowtap_release`, has run."""

    flow: http.HTTPFlow


async def why_not_held(flow: Flow, side: SideName, schemas: list[StoredSchema], *, even_a_stream: bool) -> str | None:
    """Say why a body must stream, from the head alone. None means that it may be held."""
    message = flow.sides[side]
    length = message.headers.declared_length
    if length is not None and length > settings().max_body and (side == "request" or flow.method != "HEAD"):
        return why_too_large()
    if length is not None or even_a_stream or not is_message_stream(message.media_type):
        return None
    if len(schemas) > 0 and await in_thread(_is_one_grpc_message, flow, side, schemas):
        return None
    if "grpc" in message.media_type:
        return "the body is a gRPC stream, or no schema says that it is one message"
    return "the body is a stream"


def why_too_large() -> str:
    return f"the body is over {format_size(settings().max_body)} (FLOWTAP_MAX_BODY)"


def why_released() -> str:
    return f"the body passed {format_size(settings().max_body)} (FLOWTAP_MAX_BODY), or went on like a stream"


def hold(flow: http.HTTPFlow, message: http.Message, *, is_limited: bool) -> None:
    """Keep a message from streaming. Call it in the hook for its head."""
    message.stream = False
    stream = stream_of(flow)
    if stream:
        _HeldBody(stream, message, is_limited=is_limited and "content-length" not in message.headers)


class _HeldBody:
    """Replaces two methods of a flow's layer, so that a body is released once it is too large or too late."""

    def __init__(self, stream: HttpStream, message: http.Message, *, is_limited: bool) -> None:
        self._stream = stream
        self._message = message
        self._is_limited = is_limited
        self._is_request = message is stream.flow.request
        self._buffer = stream.request_body_buf if self._is_request else stream.response_body_buf
        self._deadline = time.monotonic() + _MAX_SECONDS
        self._is_overdue = False
        self._timer: commands.RequestWakeup | None = None
        self._check_as_usual = stream.check_body_size
        self._handle_as_usual = stream.handle_event
        vars(stream)["check_body_size"] = self._check_body_size  # mitmproxy calls it with each piece of a held body.
        if is_limited:
            vars(stream)["handle_event"] = self._handle_event

    def _check_body_size(self, request: bool) -> layer.CommandGenerator[bool]:
        if request != self._is_request:
            return (yield from self._check_as_usual(request))
        if self._is_overdue or (self._is_limited and len(self._buffer) > settings().max_body):
            yield from self._release()
        return False

    def _handle_event(self, event: events.Event) -> layer.CommandGenerator[None]:
        """Keep a timer running while the body is held. A stream may be silent after its first message."""
        if isinstance(event, events.Wakeup) and event.command is self._timer:
            self._timer = None
            if self._is_held() and not self._stream._paused and not self._is_likely_to_end():
                self._is_overdue = True
                yield from self._handle_as_usual(self._piece(b""))
        else:
            yield from self._handle_as_usual(event)
        if self._is_held() and not self._timer:
            self._timer = commands.RequestWakeup(_STREAM_SECONDS)
            yield self._timer

    def _is_held(self) -> bool:
        flow = self._stream.flow
        return flow.live and not flow.error and not self._message.stream and self._message.raw_content is None

    def _is_likely_to_end(self) -> bool:
        if time.monotonic() > self._deadline or _starts_with_whole_json(bytes(self._buffer)[:_SAMPLE_BYTES]):
            return False
        media_type, _ = split_content_type(self._message.headers.get("content-type", ""))
        return bool(_DOCUMENT_TYPE.search(media_type) or marked_fields(self._stream.flow).get("throttled"))

    def _release(self) -> layer.CommandGenerator[None]:
        stream = self._stream
        data = bytes(self._buffer)
        self._buffer.clear()
        self._message.stream = True
        yield FlowtapReleaseHook(stream.flow)
        if (yield from stream.check_killed(True)):
            return
        yield from stream.start_request_stream() if self._is_request else stream.start_response_stream()
        if data:  # An empty piece would end a chunked body.
            state = stream.client_state if self._is_request else stream.server_state
            yield from state(self._piece(data))

    def _piece(self, data: bytes) -> RequestData | ResponseData:
        kind = RequestData if self._is_request else ResponseData
        return kind(self._stream.stream_id, data)


def _starts_with_whole_json(data: bytes) -> bool:
    """Whether a body that has not ended is a series of JSON values, such as a watch in Kubernetes."""
    try:
        json.JSONDecoder().raw_decode(to_text(data).lstrip())
    except (ValueError, RecursionError):
        return False
    return True


class Backlog:
    """What has arrived for a flow while one of its hooks runs. mitmproxy queues it, without a limit."""

    def __init__(self, flow: http.HTTPFlow) -> None:
        self._flow = flow
        self._stream = stream_of(flow)

    def has_client_left(self) -> bool:
        has_cancelled = any(isinstance(event, RequestProtocolError) for event in self._events())
        return has_cancelled or not self._flow.client_conn.connected

    def size(self) -> int:
        return sum(len(event.data) for event in self._events() if isinstance(event, RequestData | ResponseData))

    def _events(self) -> list[object]:
        if not self._stream:
            return []
        return list(self._stream._paused_event_queue)


def _is_one_grpc_message(flow: Flow, side: SideName, schemas: list[StoredSchema]) -> bool:
    """Whether a schema says that this side of the flow's method is no stream."""
    message_type = (with_message_types(flow, schemas).message_types or {}).get(side)
    method = "/".join(flow.request.path.split("/")[-2:])
    return message_type is not None and (method, side) in _unary_sides(message_type.descriptors)


@lru_cache(maxsize=16)
def _unary_sides(descriptors: bytes) -> set[tuple[str, str]]:
    from google.protobuf.descriptor_pb2 import FileDescriptorSet  # It is slow to load.

    found = set()
    for file in FileDescriptorSet.FromString(descriptors).file:
        for service in file.service:
            for method in service.method:
                name = f"{file.package}.{service.name}/{method.name}".removeprefix(".")
                streams = {"request": method.client_streaming, "response": method.server_streaming}
                found |= {(name, side) for side, is_stream in streams.items() if not is_stream}
    return found
