"""SSE events and gRPC messages, read out of the bodies that carry them.

They are not stored a second time, so an imported stream has its messages just as a live one does.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace

from flowtap_store.model.arrivals import Arrival
from flowtap_store.model.body import Body
from flowtap_store.model.compression import GZIP_MAGIC
from flowtap_store.model.content import Kind
from flowtap_store.model.sides import Message, MessageKind, Request, Response, Sender, Side, to_text
from flowtap_store.model.stream_decoder import StreamDecoder
from flowtap_store.settings import settings

_LINE = re.compile(rb"([^\r\n]*+)(?:\r\n|\n|\r|\Z)")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def is_message_stream(media_type: str) -> bool:
    return media_type == "text/event-stream" or media_type.startswith("application/grpc")


def stream_messages(request: Request, response: Response | None) -> tuple[Message, ...]:
    sides: list[tuple[Sender, Side]] = [("client", request)]
    if response:
        sides.append(("server", response))
    messages: list[Message] = []
    for sender, side in sides:
        if is_message_stream(side.media_type):
            messages += (message for message, _ in _messages(sender, side))
    if all(message.time is not None for message in messages):
        messages.sort(key=lambda message: message.time or 0)
    return tuple(messages)


def keep_message_times[S: Side](original: S, rewritten: S) -> S:
    """Give the messages of a stream that was decompressed and rewritten, as by masking, the times that they had."""
    if rewritten.body is original.body or not original.body.arrivals or not is_message_stream(original.media_type):
        return rewritten
    times = [message.time for message, _ in _messages("server", original)]
    ends = [end for _, end in _messages("server", rewritten)]
    if len(times) != len(ends):
        return rewritten
    arrivals = [(end, time) for end, time in zip(ends, times, strict=True) if time is not None]
    return replace(rewritten, body=replace(rewritten.body, arrivals=arrivals))


def decoder_for(side: Side) -> StreamDecoder:
    """A decoder that gives the same bytes as `side.content.data`. The side's body must have its first bytes."""
    encoding = ""
    if not side.body.decompressed:
        encoding = ",".join(side.headers.get_all("content-encoding"))
    if not encoding and side.body.data.startswith(GZIP_MAGIC):
        encoding = "gzip"
    return StreamDecoder(encoding, settings().max_decompressed)


def timed_chunks(body: Body) -> Iterator[tuple[bytes, float | None]]:
    """Split a body, or a piece of one, into the chunks in which it arrived. Each comes with its time, if known."""
    start = 0
    for size, time in body.arrivals:
        end = size - body.offset
        yield body.data[start:end], time
        start = end
    if start < len(body.data):
        yield body.data[start:], None


def _decoded_arrivals(side: Side) -> Sequence[Arrival]:
    """The body's arrivals count bytes as they were sent. Return ones that count decompressed bytes."""
    if not side.body.arrivals or side.content.data == side.body.data:
        return side.body.arrivals
    decoder = decoder_for(side)
    arrivals = []
    size = 0
    for chunk, time in timed_chunks(side.body):
        size += len(decoder.decode(chunk))
        if time is not None:
            arrivals.append((size, time))
    return arrivals


def _time_at(arrivals: Sequence[Arrival], offset: int) -> float | None:
    """When the bytes before `offset` had arrived."""
    position = bisect_left(arrivals, offset, key=lambda arrival: arrival[0])
    if position == len(arrivals):
        return None
    return arrivals[position][1]


def _messages(sender: Sender, side: Side) -> Iterator[tuple[Message, int]]:
    """Each message, and where it ends in the decompressed body."""
    # Searching a list is several times quicker than searching packed arrivals.
    arrivals = list(_decoded_arrivals(side))
    if side.content.kind == Kind.GRPC:
        return _grpc_messages(sender, side, arrivals)
    return _events(sender, side, arrivals)


def _grpc_messages(sender: Sender, side: Side, arrivals: Sequence[Arrival]) -> Iterator[tuple[Message, int]]:
    for frame, fields in zip(side.content.grpc_frames, side.content.value, strict=False):
        body = Body(frame.payload, fields=fields)
        yield Message(sender=sender, kind=MessageKind.GRPC, body=body, time=_time_at(arrivals, frame.end)), frame.end


def _events(sender: Sender, side: Side, arrivals: Sequence[Arrival]) -> Iterator[tuple[Message, int]]:
    """Parse as the HTML standard does, but keep a last event that the stream broke off."""
    if side.content.kind != Kind.TEXT:
        return
    stream = side.content.data
    start = len(_BYTE_ORDER_MARK) if stream.startswith(_BYTE_ORDER_MARK) else 0
    data: list[bytes] = []
    named: dict[bytes, str] = {}
    for line in _LINE.finditer(stream, start):
        name, _, value = line[1].partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            data.append(value)
        elif line[1]:
            named[name] = to_text(value)
        else:
            if data:
                event = Message(
                    sender=sender,
                    kind=MessageKind.EVENT,
                    body=Body(b"\n".join(data)),
                    time=_time_at(arrivals, line.start()),
                    event=named.get(b"event"),
                    event_id=named.get(b"id"),
                )
                yield event, line.start()
            data, named = [], {}
