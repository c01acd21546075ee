"""A stdio session's two byte streams, turned into flows."""

from collections.abc import Callable

from flowtap_addon.mcp.feed import Sender
from flowtap_addon.mcp.jsonrpc import read_frames
from flowtap_addon.mcp.lines import Line, Lines
from flowtap_addon.mcp.pairing import Conversation
from flowtap_store.model.flow import Flow
from flowtap_store.units import MB

_PARSED_WHOLE = 16 * MB
"""However little of a line is to be kept. Of a longer one, only the ends are read."""


class Transcript:
    def __init__(self, server: str, max_body: int, submit: Callable[[Flow], None]) -> None:
        self.conversation = Conversation(server)
        self._max_body = max_body
        self._submit = submit
        limit = max(max_body, _PARSED_WHOLE)
        self._lines: dict[Sender, Lines] = {"client": Lines(limit), "server": Lines(limit)}
        self._has_gaps = False

    def add(self, sender: Sender, chunk: bytes, time: float) -> None:
        for line in self._lines[sender].feed(chunk):
            self._hear(sender, line, time)

    def skip(self, sender: Sender) -> None:
        """Bytes are missing here. The next that come begin a line."""
        self._lines[sender].discard()
        self._has_gaps = True

    def end(self, why: str, time: float) -> None:
        for sender, lines in self._lines.items():
            for line in lines.close():
                self._hear(sender, line, time)
        if self._has_gaps:
            why += ", or the reply passed unrecorded"
        for flow in self.conversation.end(why, time):
            self._submit(flow)

    def _hear(self, sender: Sender, line: Line, time: float) -> None:
        for frame in read_frames(line.head, self._max_body, line.size, line.tail):
            for flow in self.conversation.hear(sender, frame, time):
                self._submit(flow)
