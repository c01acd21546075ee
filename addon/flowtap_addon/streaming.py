"""Letting bodies through as they come, while copying them for the store."""

import time
from collections.abc import Callable, Iterable, Iterator

from mitmproxy import ctx, http

from flowtap_addon.convert import declared_length
from flowtap_addon.other_addons import OtherAddons, rule_needs_request
from flowtap_addon.rules.responder import is_claimed
from flowtap_store.codecs import is_message_stream
from flowtap_store.model.arrivals import ARRIVAL, PackedArrivals
from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.headers import split_content_type
from flowtap_store.settings import settings
from flowtap_store.units import KB, MB

_LARGEST_HELD_REQUEST = 1 * MB
"""A streamed request is lost if the connection fails, and no addon can answer it. So small ones are held."""
_LARGEST_REPEATED_BODY = 4 * KB
"""Up to this size every snapshot has the whole body, so that a protocol can be recognised by how it starts."""
_BUFFER_BYTES = 256 * KB
"""About the most that a copy holds, unless another addon needs the whole body."""


class SentMessage:
    """Remembers a request or a response as it is sent: its head, and its body unless that streams."""

    def __init__(self, message: http.Message) -> None:
        self._message = message
        self._fields = vars(message.data).copy()
        self._headers = message.headers.fields
        # These are set later, and that is no edit.
        del self._fields["timestamp_end"], self._fields["trailers"]
        if message.raw_content is None:
            del self._fields["content"]

    def restored(self, current: http.Message | None) -> http.Message:
        """Return `current` if it was not edited since, or else a copy of it with the edits undone."""
        message = self._message
        is_unchanged = self._fields.items() <= vars(message.data).items() and message.headers.fields == self._headers
        if current is message and is_unchanged:
            return message
        restored = message.copy()
        vars(restored.data).update(self._fields)
        restored.headers = http.Headers(self._headers)
        if current:
            restored.trailers = current.trailers  # mitmproxy sends them after the last hook.
        return restored


class BodyCopy:
    """Copies a body that streams, up to the recording limit. mitmproxy calls it with each chunk, and then with b"".

    An exception in that call would hang the client. `on_full` is called when the new bytes should be taken.
    """

    def __init__(self, message: http.Message, on_full: Callable[[], None], others: OtherAddons) -> None:
        self.seen = 0
        self.sent: SentMessage | None = None
        """None until the first call, which never comes for a message that has no body."""
        media_type, _ = split_content_type(message.headers.get("content-type", ""))
        self.is_message_stream = is_message_stream(media_type)
        self._is_timed = self.is_message_stream or "content-length" not in message.headers
        self._message = message
        self._transform = message.stream if callable(message.stream) else None
        self._on_full = on_full
        self._others = others
        self._limit = settings().max_body
        self._buffer = bytearray()
        self._arrivals = bytearray()  # Of the bytes that have not been taken.
        # Offsets in the body:
        self._buffer_start = 0
        self._taken = 0
        self._recorded = 0

    def __call__(self, chunk: bytes) -> bytes | Iterable[bytes]:
        if self.sent is None:
            self.sent = SentMessage(self._message)
        is_end = not chunk
        if self._transform:  # Another addon's. What it returns is what gets sent.
            output = self._transform(chunk)
            if not isinstance(output, bytes):
                return self._copy_each(output, is_end=is_end)
            chunk = output
        self._copy(chunk)
        if is_end:
            self._hand_back()
        return chunk

    def take(self, *, growing: bool) -> Body:
        """Return the piece of the body that has not been taken yet. `growing` says that it will be taken again."""
        with memoryview(self._buffer) as buffer:
            data = bytes(buffer[self._taken - self._buffer_start :])
        arrivals = PackedArrivals(bytes(self._arrivals)) if self._arrivals else ()
        growing = growing and self._recorded > 0
        if self.seen > self._recorded:
            piece = Body(data, BodyState.CUT, self.seen, arrivals=arrivals, offset=self._taken, growing=growing)
        else:
            piece = Body(data, arrivals=arrivals, offset=self._taken, growing=growing)

        if self._recorded > _LARGEST_REPEATED_BODY:
            self._taken = self._recorded
            self._arrivals.clear()
            if not (growing and self._will_hand_back()):
                self._buffer.clear()
                self._buffer_start = self._recorded
        return piece

    def _copy_each(self, chunks: Iterable[bytes], *, is_end: bool) -> Iterator[bytes]:
        for chunk in chunks:
            self._copy(chunk)
            yield chunk
        if is_end:
            self._hand_back()

    def _copy(self, chunk: bytes) -> None:
        self.seen += len(chunk)
        room = self._limit - self._recorded
        if not chunk or room <= 0:
            return
        kept = chunk[:room]
        try:
            self._buffer += kept
            self._recorded += len(kept)
            if self._is_timed:
                self._arrivals += ARRIVAL.pack(self._recorded, time.time())
        except MemoryError:
            self._limit = 0
        if self._recorded - self._taken >= _BUFFER_BYTES:
            self._on_full()

    def _will_hand_back(self) -> bool:
        if self._buffer_start > 0 or self.seen > self._recorded:
            return False
        if self._recorded < _BUFFER_BYTES:
            return True
        return self._others.read_bodies() and not ctx.options.store_streamed_bodies

    def _hand_back(self) -> None:
        """Put the whole body into mitmproxy's flow. The addons that get the next hook would otherwise miss it."""
        try:
            self._message.raw_content = bytes(self._buffer) if self._will_hand_back() else None
        except MemoryError:
            self._message.raw_content = None


def should_stream_request(flow: http.HTTPFlow, others: OtherAddons) -> bool:
    request = flow.request
    if callable(request.stream):
        return True
    if _is_held_by_addon(request) or is_claimed(flow) or flow.response:
        return False
    if not request.stream:
        length = declared_length(request)
        if length is None:
            if request.http_version.startswith("HTTP/1") and "transfer-encoding" not in request.headers:
                return False  # It has no body.
        elif length <= _LARGEST_HELD_REQUEST or (length <= settings().max_body and others.script_has_hook("request")):
            return False
    return not rule_needs_request(flow)


def should_stream_response(response: http.Response, others: OtherAddons) -> bool:
    if response.stream:
        return True
    if _is_held_by_addon(response) or ctx.options.modify_body:
        return False
    if not others.script_has_hook("response"):
        return True
    length = declared_length(response)
    return length is None or length > settings().max_body


def _is_held_by_addon(message: http.Message) -> bool:
    """Whether an addon has set `stream = False`. The default is False too, but that is an attribute of the class."""
    return vars(message).get("stream") is False
