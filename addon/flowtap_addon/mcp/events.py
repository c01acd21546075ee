"""Reading an SSE body that grows from one snapshot to the next, each byte once."""

from dataclasses import replace

from flowtap_store.codecs.sse import SseCodec
from flowtap_store.model.body import Body
from flowtap_store.model.content import Content
from flowtap_store.model.flow import Flow
from flowtap_store.model.message import Message
from flowtap_store.model.stream_decoder import StreamDecoder
from flowtap_store.model.streams import decoder_for, timed_chunks

_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
_LONGEST_BLANK_LINE = max(map(len, _BLANK_LINES))


class Events:
    def __init__(self) -> None:
        self._decoder: StreamDecoder | None = None
        self._read = 0  # How many bytes of the body, as they were sent.
        self._unfinished = bytearray()

    def new_in(self, flow: Flow) -> list[tuple[Message, bool]]:
        """Each new event, and whether it is whole. An unfinished one waits until the stream has ended."""
        response = flow.response
        if not response:
            return []
        events = []
        position = response.body.offset
        for chunk, time in timed_chunks(response.body):
            new_bytes = chunk[max(0, self._read - position) :]  # A snapshot may repeat earlier bytes.
            position += len(chunk)
            if new_bytes:
                self._read = position
                self._decoder = self._decoder or decoder_for(response.content)
                finished = self._finished_events(self._decoder.decode(new_bytes))
                events += [(replace(event, time=time), True) for event in _parse(finished)]
        if not flow.pending:
            events += [(event, not response.body.is_cut) for event in _parse(bytes(self._unfinished))]
        return events

    def _finished_events(self, data: bytes) -> bytes:
        """Add the stream's next bytes, and take out the events that they finish."""
        start = max(0, len(self._unfinished) - _LONGEST_BLANK_LINE)
        self._unfinished += data
        found = [(self._unfinished.rfind(blank, start), len(blank)) for blank in _BLANK_LINES]
        end = max((position + length for position, length in found if position >= 0), default=0)
        finished = bytes(self._unfinished[:end])
        del self._unfinished[:end]
        return finished


def _parse(data: bytes) -> list[Message]:
    return [event for event, _ in SseCodec().messages(Content(Body(data)), "server")]
