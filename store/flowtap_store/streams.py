"""SSE events and gRPC messages, read out of the bodies that carry them.

They are not stored a second time, so an imported stream has its messages just as a live one does.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator

from flowtap_store.bodies.body import Body
from flowtap_store.bodies.content import Kind
from flowtap_store.parts import Message, MessageKind, Request, Response, Sender, Side, to_text

_LINE = re.compile(rb"([^\r\n]*+)(?:\r\n|\n|\r|\Z)")


def is_message_stream(media_type: str) -> bool:
    return media_type == "text/event-stream" or media_type.startswith("application/grpc")


def stream_messages(request: Request, response: Response | None) -> tuple[Message, ...]:
    sides: list[tuple[Sender, Side]] = [("client", request)]
    if response:
        sides.append(("server", response))
    messages: list[Message] = []
    for sender, side in sides:
        if is_message_stream(side.media_type):
            read = _grpc_messages if side.content.kind == Kind.GRPC else _events
            messages += read(sender, side)
    if all(message.time is not None for message in messages):
        messages.sort(key=lambda message: message.time or 0)
    return tuple(messages)


def _arrival(body: Body, offset: int) -> float | None:
    position = bisect_left(body.arrivals, offset, key=lambda arrival: arrival[0])
    return body.arrivals[position][1] if position < len(body.arrivals) else None


def _grpc_messages(sender: Sender, side: Side) -> Iterator[Message]:
    for frame, fields in zip(side.content.grpc_frames, side.content.value, strict=False):
        body = Body(frame.payload, fields=fields)
        yield Message(sender=sender, kind=MessageKind.GRPC, body=body, time=_arrival(side.body, frame.end))


def _events(sender: Sender, side: Side) -> Iterator[Message]:
    """Parse as the HTML standard does, but keep a last event that the stream broke off."""
    if side.content.kind != Kind.TEXT:
        return
    # Arrivals are offsets into the recorded bytes, which say nothing about decompressed ones.
    timed = len(side.content.data) == len(side.body.data)
    data: list[bytes] = []
    named: dict[bytes, str] = {}
    for line in _LINE.finditer(side.content.data.removeprefix(b"\xef\xbb\xbf")):
        name, _, value = line[1].partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            data.append(value)
        elif line[1]:
            named[name] = to_text(value)
        else:
            if data:
                yield Message(
                    sender=sender,
                    kind=MessageKind.EVENT,
                    body=Body(b"\n".join(data)),
                    time=_arrival(side.body, line.start()) if timed else None,
                    event=named.get(b"event"),
                    event_id=named.get(b"id"),
                )
            data, named = [], {}
