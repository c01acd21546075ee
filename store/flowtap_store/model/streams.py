"""The messages of a stream, and when each arrived.

They are read out of the body and not stored a second time, so an imported stream has them just as a live one does.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import replace

from flowtap_store.model.arrivals import Arrival
from flowtap_store.model.body import Body
from flowtap_store.model.compression import SYNC_FLUSH, inflate_frame
from flowtap_store.model.content import Content
from flowtap_store.model.message import Message, Sender
from flowtap_store.model.sides import Side
from flowtap_store.model.stream_decoder import StreamDecoder
from flowtap_store.settings import settings
from flowtap_store.units import KB

_DEFLATE_WINDOW = 32 * KB


def inflated_frames(frames: Iterable[Message]) -> Iterator[Message]:
    """Yield frames, decompressed if their sender compressed them all as one stream. They share one limit."""
    histories = {"client": b"", "server": b""}
    budget = settings().max_decompressed
    for frame in frames:
        body = frame.body
        inflated = None
        if body.data.endswith(SYNC_FLUSH):
            inflated = inflate_frame(body.data, budget, histories[frame.sender])
        if inflated is None:
            yield frame
            continue
        budget -= len(inflated.data)
        histories[frame.sender] = (histories[frame.sender] + inflated.data)[-_DEFLATE_WINDOW:]
        problem = inflated.problem and "not decompressed in full: the frames together pass the limit"
        yield replace(frame, body=replace(body, data=inflated.data, wire_size=body.size, problem=problem))


def stream_messages(content: Content, sender: Sender) -> Iterator[Message]:
    """Yield the messages of a body, each with its time if the recording has that."""
    if not content.codec.is_stream:
        return
    arrivals = _decoded_arrivals(content)
    for message, end in content.codec.messages(content, sender):
        position = bisect_left(arrivals, end, key=lambda arrival: arrival[0])
        if position < len(arrivals):
            _, time = arrivals[position]
            yield replace(message, time=time)
        else:
            yield message


def keep_message_times[S: Side](original: S, rewritten: S) -> S:
    """Return `rewritten` with the message times of `original`. Masking needs it, since it moves the messages."""
    if rewritten.body is original.body or not original.body.arrivals:
        return rewritten
    times = [message.time for message in stream_messages(original.content, "server")]
    ends = [end for _, end in rewritten.content.codec.messages(rewritten.content, "server")]
    if len(times) != len(ends):
        return rewritten
    arrivals = [(end, time) for end, time in zip(ends, times, strict=True) if time is not None]
    return replace(rewritten, body=replace(rewritten.body, arrivals=arrivals))


def decoder_for(content: Content) -> StreamDecoder:
    """Return a decoder that gives the same bytes as `content.data`. The body must have its first bytes."""
    return StreamDecoder(content.encoding, settings().max_decompressed)


def timed_chunks(body: Body) -> Iterator[tuple[bytes, float | None]]:
    """Split a body, or a piece of one, into the chunks in which it arrived. Each comes with its time, if known."""
    start = 0
    for size, time in body.arrivals:
        end = size - body.offset
        yield body.data[start:end], time
        start = end
    if start < len(body.data):
        yield body.data[start:], None


def _decoded_arrivals(content: Content) -> list[Arrival]:
    """Return arrivals that count decompressed bytes. `Body.arrivals` counts the bytes as they were sent."""
    body = content.body
    if not body.arrivals or content.data == body.data:
        return list(body.arrivals)  # A list is several times quicker to search than packed arrivals.
    decoder = decoder_for(content)
    arrivals = []
    size = 0
    for chunk, time in timed_chunks(body):
        size += len(decoder.decode(chunk))
        if time is not None:
            arrivals.append((size, time))
    return arrivals
