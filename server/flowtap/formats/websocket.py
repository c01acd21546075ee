"""WebSocket messages as the frames of RFC 6455, which is how Charles keeps them."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from flowtap.formats.bodies import recorded_body
from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.flow import Flow
from flowtap_store.model.message import Message, MessageKind, Sender
from flowtap_store.model.sides import Response
from flowtap_store.model.text import to_text
from flowtap_store.settings import settings

TEXT, BINARY = 1, 2
_CLOSE = _FIRST_CONTROL = 8
_NORMAL_CLOSE_CODES = (1000, 1001)
_FINAL, _DEFLATED, _MASKED = 0x80, 0x40, 0x80
_LENGTH_BYTES = {126: 2, 127: 8}
_DEFLATE_TAIL = b"\x00\x00\xff\xff"


class _Frame(NamedTuple):
    flags: int
    payload: bytes
    missing: int


def message_kind(opcode: int) -> MessageKind:
    return MessageKind.BINARY if opcode == BINARY else MessageKind.TEXT


def opcode_of(message: Message) -> int:
    return BINARY if message.kind == MessageKind.BINARY else TEXT


def is_upgrade(response: Response | None) -> bool:
    return (
        response is not None and response.status == 101 and response.headers.get("upgrade", "").lower() == "websocket"
    )


def with_bodies_as_messages(flow: Flow) -> Flow:
    """Charles keeps a WebSocket's raw frames as its two bodies. Pings, pongs and the close are no messages."""
    request, response = flow.request, flow.response
    sent, received = request.body, response.body if response else Body()
    return replace(
        flow,
        request=replace(request, body=Body()) if sent.data else request,
        response=replace(response, body=Body()) if response and received.data else response,
        frames=(*_one_direction(sent, "client"), *_one_direction(received, "server")),
        error=flow.error or _close_error(received) or _close_error(sent),
    )


def _close_error(stream: Body) -> str | None:
    close = next((frame.payload for frame in _frames(stream.data) if frame.flags & 0x0F == _CLOSE), b"")
    if len(close) < 2 or (code := int.from_bytes(close[:2])) in _NORMAL_CLOSE_CODES:
        return None
    return f"WebSocket closed with code {code} {to_text(close[2:])}".rstrip()


def _one_direction(stream: Body, sender: Sender) -> list[Message]:
    messages = list(_messages(stream.data, sender))
    if messages and stream.is_cut:  # Even between two frames, the cut must show.
        messages[-1] = replace(messages[-1], body=replace(messages[-1].body, state=BodyState.CUT))
    return messages


def _messages(stream: bytes, sender: Sender) -> Iterator[Message]:
    inflater, room = zlib.decompressobj(-zlib.MAX_WBITS), settings().max_decompressed
    for frames in _fragments(stream):
        data, last = b"".join(frame.payload for frame in frames), frames[-1]
        size, cut = len(data) + last.missing, bool(last.missing) or not last.flags & _FINAL
        if frames[0].flags & _DEFLATED:
            if inflater.eof:
                inflater = zlib.decompressobj(-zlib.MAX_WBITS)
            try:
                data = inflater.decompress(data if cut else data + _DEFLATE_TAIL, room) if room else b""
            except zlib.error:
                data, cut = b"", True
            room -= len(data)
            cut = cut or not room
        body = recorded_body(data, size=max(size, len(data)), cut=cut)
        yield Message(sender=sender, kind=message_kind(frames[0].flags & 0x0F), body=body)


def write_messages(messages: Iterable[Message], sender: Sender) -> bytes:
    """A client's frames must be masked. A key of zeros does that and changes no byte."""
    masked, key = (_MASKED, bytes(4)) if sender == "client" else (0, b"")
    stream = bytearray()
    for message in messages:
        if message.sender == sender:
            size = len(message.body.data)
            code = size if size < 126 else 126 if size < 2**16 else 127
            length = size.to_bytes(_LENGTH_BYTES[code]) if code in _LENGTH_BYTES else b""
            stream += bytes([_FINAL | opcode_of(message), masked | code]) + length + key + message.body.data
    return bytes(stream)


def _fragments(stream: bytes) -> Iterator[list[_Frame]]:
    frames: list[_Frame] = []
    for frame in _frames(stream):
        if frame.flags & 0x0F < _FIRST_CONTROL:
            frames.append(frame)
            if frame.flags & _FINAL:
                yield frames
                frames = []
    if frames:
        yield frames


def _frames(stream: bytes) -> Iterator[_Frame]:
    at = 0
    while at + 2 <= len(stream):
        flags, masked, size = stream[at], stream[at + 1] & _MASKED, stream[at + 1] & 0x7F
        key_at = at + 2 + _LENGTH_BYTES.get(size, 0)
        if size in _LENGTH_BYTES:
            size = min(int.from_bytes(stream[at + 2 : key_at]), 2**40)
        start = key_at + (4 if masked else 0)
        payload, at = stream[start : start + size], start + size
        yield _Frame(flags, _unmasked(payload, stream[key_at:start]) if masked else payload, size - len(payload))


def _unmasked(payload: bytes, key: bytes) -> bytes:
    repeated = (key * (len(payload) // 4 + 1))[: len(payload)]
    return (int.from_bytes(payload) ^ int.from_bytes(repeated)).to_bytes(len(payload))
