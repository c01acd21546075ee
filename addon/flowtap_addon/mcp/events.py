"""Reading an SSE body that grows from one snapshot to the next, each event once."""

from dataclasses import replace

from flowtap_store.bodies.body import Body
from flowtap_store.flow import Flow
from flowtap_store.parts import EMPTY_BODY, Headers, Message, Response
from flowtap_store.streams import stream_messages

_SSE = Headers([("Content-Type", "text/event-stream")])
_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")


class Events:
    def __init__(self) -> None:
        self._offset = 0

    def new_in(self, flow: Flow) -> list[tuple[Message, bool]]:
        """Each new event, and whether it is whole. An unfinished one waits until the stream has ended."""
        if not (response := flow.response) or not response.content.readable:
            return []
        data, start = response.content.data, self._offset
        found = [(data.rfind(blank, start), len(blank)) for blank in _BLANK_LINES]
        end = max((position + length for position, length in found if position >= 0), default=start)
        self._offset = end
        is_timed = len(data) == len(response.body.data)
        arrivals = tuple((size - start, time) for size, time in response.body.arrivals if is_timed and size > start)
        events = [(event, True) for event in _parse(flow, Body(data[start:end], arrivals=arrivals))]
        if not flow.pending:
            events += [(event, not response.body.is_cut) for event in _parse(flow, Body(data[end:]))]
        return events


def _parse(flow: Flow, piece: Body) -> tuple[Message, ...]:
    return stream_messages(replace(flow.request, body=EMPTY_BODY), Response(status=None, headers=_SSE, body=piece))
