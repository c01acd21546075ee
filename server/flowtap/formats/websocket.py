"""WebSocket messages as the frames of RFC 6455, which is how Charles and Fiddler keep them."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from flowtap.formats.bodies import recorded_body
from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.flow import Flow
from flowtap_store.model.message import Message, MessageKind, Sender
from flowtap_store.model.sides import Response
from flowtap_store.model.text import to_text
from flowtap_store.settings import settings

# Opcodes. Those from _CLOSE up are control frames, which are not messages.
TEXT = 1
BINARY = 2
_CLOSE = 8

# The bits of a frame's first byte.
_FINAL = 0x80
_DEFLATED = 0x40
_OPCODE = 0x0F

# The bits of its second byte. Two values of the length mean that the real length follows in 2 or 8 bytes.
_MASKED = 0x80
_LENGTH = 0x7F
_EXTRA_LENGTH_BYTES = {126: 2, 127: 8}

_MASK_KEY_SIZE = 4
_MAX_FRAME_SIZE = 2**40
_NORMAL_CLOSE_CODES = (1000, 1001)
_DEFLATE_TAIL = b"\x00\x00\xff\xff"


class _Frame(NamedTuple):
    flags: int
    payload: bytes
    missing: int
    """How many bytes of the payload lie past the end of what was recorded."""

    @property
    def opcode(self) -> int:
        return self.flags & _OPCODE


class LoggedFrame(NamedTuple):
    """A frame's bytes as they were sent, with what a proxy noted about it."""

    sender: Sender
    time: float | None
    data: bytes


def message_kind(opcode: int) -> MessageKind:
    if opcode == BINARY:
        return MessageKind.BINARY
    return MessageKind.TEXT


def opcode_of(message: Message) -> int:
    if message.kind == MessageKind.BINARY:
        return BINARY
    return TEXT


def is_upgrade(response: Response | None) -> bool:
    """Whether this response accepts a WebSocket."""
    if response is None or response.status != 101:
        return False
    return response.headers.get("upgrade", "").lower() == "websocket"


def with_bodies_as_messages(flow: Flow) -> Flow:
    """Turn a flow's two bodies, in which Charles keeps a WebSocket's raw frames, into its messages."""
    request = flow.request
    sent = request.body
    if sent.data:
        request = replace(request, body=Body())
    response = flow.response
    received = Body()
    if response and response.body.data:
        received = response.body
        response = replace(response, body=Body())
    return replace(
        flow,
        request=request,
        response=response,
        frames=(*_read_messages(sent, "client"), *_read_messages(received, "server")),
        error=flow.error or _close_error(received) or _close_error(sent),
    )


def with_logged_frames(flow: Flow, log: list[LoggedFrame], state: BodyState) -> Flow:
    """Give a flow the messages in a log of its frames. Each has the time of its last frame."""
    senders: tuple[Sender, ...] = ("client", "server")
    streams = {name: Body(b"".join(one.data for one in log if one.sender == name), state) for name in senders}
    unplaced = {sender: iter(_read_messages(streams[sender], sender)) for sender in senders}
    messages = []
    for logged in log:
        ends = sum(1 for frame in _read_frames(logged.data) if frame.flags & _FINAL and frame.opcode < _CLOSE)
        messages += [replace(message, time=logged.time) for message in islice(unplaced[logged.sender], ends)]
    return replace(
        flow,
        frames=(*messages, *unplaced["client"], *unplaced["server"]),
        error=flow.error or _close_error(streams["server"]) or _close_error(streams["client"]),
    )


def write_messages(messages: Iterable[Message], sender: Sender) -> bytes:
    """Return the frames for the messages of one sender."""
    stream = bytearray()
    for message in messages:
        if message.sender == sender:
            stream += _frame_header(message)
            stream += message.body.data
    return bytes(stream)


def _frame_header(message: Message) -> bytes:
    size = len(message.body.data)
    if size < 126:
        length = bytes([size])
    elif size < 2**16:
        length = bytes([126]) + size.to_bytes(2)
    else:
        length = bytes([127]) + size.to_bytes(8)
    header = bytearray([_FINAL | opcode_of(message)]) + length
    if message.sender == "client":
        # A client's frames must be masked. A key of zeros does that and changes no byte.
        header[1] |= _MASKED
        header += bytes(_MASK_KEY_SIZE)
    return bytes(header)


def _close_error(stream: Body) -> str | None:
    """Describe the close frame, if there is one and its code means a failure."""
    payload = next((frame.payload for frame in _read_frames(stream.data) if frame.opcode == _CLOSE), b"")
    code = int.from_bytes(payload[:2])
    if len(payload) < 2 or code in _NORMAL_CLOSE_CODES:
        return None
    return f"WebSocket closed with code {code} {to_text(payload[2:])}".rstrip()


def _read_messages(stream: Body, sender: Sender) -> list[Message]:
    messages = []
    inflater = _MessageInflater()
    for frames in _frames_by_message(stream.data):
        data = b"".join(frame.payload for frame in frames)
        last = frames[-1]
        size = len(data) + last.missing
        is_cut = bool(last.missing) or not last.flags & _FINAL
        if frames[0].flags & _DEFLATED:
            data, is_cut = inflater.inflate(data, is_cut=is_cut)
        body = recorded_body(data, size=max(size, len(data)), cut=is_cut)
        messages.append(Message(sender=sender, kind=message_kind(frames[0].opcode), body=body))
    if messages and stream.is_cut:  # The cut must show even if it fell between two frames.
        cut_body = replace(messages[-1].body, state=BodyState.CUT)
        messages[-1] = replace(messages[-1], body=cut_body)
    return messages


class _MessageInflater:
    """Decompresses the messages of one sender, which share one compression context and one size limit."""

    def __init__(self) -> None:
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        self._budget = settings().max_decompressed

    def inflate(self, data: bytes, *, is_cut: bool) -> tuple[bytes, bool]:
        """Return the decompressed message, and whether part of it is missing."""
        if not self._budget:
            return b"", True
        if self._inflater.eof:
            self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        if not is_cut:
            data += _DEFLATE_TAIL
        try:
            data = self._inflater.decompress(data, self._budget)
        except zlib.error:
            return b"", True
        self._budget -= len(data)
        return data, is_cut or not self._budget


def _frames_by_message(stream: bytes) -> Iterator[list[_Frame]]:
    frames: list[_Frame] = []
    for frame in _read_frames(stream):
        if frame.opcode >= _CLOSE:
            continue
        frames.append(frame)
        if frame.flags & _FINAL:
            yield frames
            frames = []
    if frames:
        yield frames


def _read_frames(stream: bytes) -> Iterator[_Frame]:
    position = 0
    while position + 2 <= len(stream):
        flags, mask_and_length = stream[position : position + 2]
        position += 2
        size = mask_and_length & _LENGTH
        if size in _EXTRA_LENGTH_BYTES:
            length_end = position + _EXTRA_LENGTH_BYTES[size]
            size = min(int.from_bytes(stream[position:length_end]), _MAX_FRAME_SIZE)
            position = length_end
        key = b""
        if mask_and_length & _MASKED:
            key = stream[position : position + _MASK_KEY_SIZE]
            position += _MASK_KEY_SIZE
        payload = stream[position : position + size]
        position += size
        if key:
            payload = _unmask(payload, key)
        yield _Frame(flags, payload, missing=size - len(payload))


def _unmask(payload: bytes, key: bytes) -> bytes:
    """XOR the payload with the repeated key. As two large integers, that is much faster than byte by byte."""
    repeated_key = (key * (len(payload) // _MASK_KEY_SIZE + 1))[: len(payload)]
    return (int.from_bytes(payload) ^ int.from_bytes(repeated_key)).to_bytes(len(payload))
