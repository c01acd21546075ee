"""Server-sent events."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator

from flowtap_store.codecs.plain import TextCodec
from flowtap_store.model.body import Body
from flowtap_store.model.content import Content
from flowtap_store.model.message import Message, MessageKind, Sender
from flowtap_store.model.text import to_text

_LINE = re.compile(rb"([^\r\n]*+)(?:\r\n|\n|\r|\Z)")


class SseCodec(TextCodec):
    """Splits a stream into its events. The value of the body itself stays text."""

    stream_types = ("text/event-stream",)

    def accepts(self, content: Content) -> bool:
        return content.media_type == "text/event-stream"

    def messages(self, content: Content, sender: Sender) -> Iterator[tuple[Message, int]]:
        """Parse as the HTML standard does, but keep a last event that has no blank line after it."""
        data_lines: list[bytes] = []
        other_fields: dict[bytes, str] = {}
        start = len(BOM_UTF8) if content.data.startswith(BOM_UTF8) else 0
        for line in _LINE.finditer(content.data, start):
            name, _, value = line[1].partition(b":")
            value = value.removeprefix(b" ")
            if name == b"data":
                data_lines.append(value)
            elif line[1]:
                other_fields[name] = to_text(value)
            else:
                if data_lines:
                    event = Message(
                        sender=sender,
                        kind=MessageKind.EVENT,
                        body=Body(b"\n".join(data_lines)),
                        event=other_fields.get(b"event"),
                        event_id=other_fields.get(b"id"),
                    )
                    yield event, line.start()
                data_lines = []
                other_fields = {}
