"""gRPC's framing: a body is a list of messages, each behind a flag byte and a length."""

import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from flowtap_store.model.body import Body
from flowtap_store.model.codec import Codec
from flowtap_store.model.compression import decompress
from flowtap_store.model.content import Content
from flowtap_store.model.message import Message, MessageKind, Sender
from flowtap_store.settings import settings
from flowtap_store.units import format_size

_PREFIX = struct.Struct(">BI")
_COMPRESSED_FLAG = 0x01
_WEB_TRAILERS_FLAG = 0x80


class _Frame(NamedTuple):
    payload: bytes
    end: int
    """Where the frame ends in its body."""
    is_trailers: bool
    problem: str | None


class GrpcCodec(Codec):
    """Decodes a gRPC or gRPC-Web body to the list of its messages."""

    name = "grpc"
    stream_types = ("application/grpc",)

    def accepts(self, content: Content) -> bool:
        return "grpc" in content.media_type and "grpc-web-text" not in content.media_type and content.readable

    def decode(self, content: Content) -> Any:
        return [_decode_frame(frame, content) for frame in _read_frames(content)]

    def messages(self, content: Content, sender: Sender) -> Iterator[tuple[Message, int]]:
        for frame, fields in zip(_read_frames(content), content.value, strict=False):
            body = Body(frame.payload, content_type="application/protobuf", fields=fields)
            yield Message(sender=sender, kind=MessageKind.GRPC, body=body), frame.end

    def map_payloads(self, content: Content, change: Callable[[bytes], bytes]) -> bytes:
        """Return the body as it is if no payload changes, and otherwise with all of them uncompressed."""
        frames = list(_read_frames(content))
        changed = [frame._replace(payload=change(frame.payload)) for frame in frames]
        if changed == frames:
            return content.data
        return b"".join(_write_frame(frame) for frame in changed)


def _read_frames(content: Content) -> Iterator[_Frame]:
    """Split a body into its frames. The limit on decompression counts for all of them together."""
    data = content.data
    encoding = content.headers.get("grpc-encoding") or "gzip"
    budget = settings().max_decompressed
    position = 0
    while position < len(data):
        start = position + _PREFIX.size
        # A prefix that was cut short is padded so that its frame ends early too.
        flags, length = _PREFIX.unpack(data[position:start].ljust(_PREFIX.size, b"\xff"))
        position = start + length
        payload = data[start:position]
        problem = None
        if position > len(data):
            problem = "ends early"
        elif flags & _COMPRESSED_FLAG:
            payload, problem, is_readable = decompress(payload, encoding, budget)
            if not is_readable:
                payload = b""
            budget -= len(payload)
        yield _Frame(payload, min(position, len(data)), bool(flags & _WEB_TRAILERS_FLAG), problem)


def _write_frame(frame: _Frame) -> bytes:
    flags = _WEB_TRAILERS_FLAG if frame.is_trailers else 0
    return _PREFIX.pack(flags, len(frame.payload)) + frame.payload


def _decode_frame(frame: _Frame, stream: Content) -> Any:
    content_type = "application/protobuf"
    if frame.is_trailers or "json" in stream.media_type:
        content_type = ""
    message = Content(Body(frame.payload), content_type)
    problem = frame.problem or message.problem
    if problem:
        return f"[gRPC message {format_size(len(frame.payload))}, {problem}]"
    if message.value is None:  # An empty message has only default values.
        return {}
    return message.value
