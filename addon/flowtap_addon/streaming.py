"""Letting bodies through as they come, while copying them for the store."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from mitmproxy import ctx, http

from flowtap_addon.convert import declared_length
from flowtap_addon.other_addons import OtherAddons, rule_needs_request
from flowtap_addon.rules.marks import is_claimed
from flowtap_store.codecs import is_message_stream
from flowtap_store.model.arrivals import ARRIVAL, PackedArrivals
from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.headers import split_content_type
from flowtap_store.settings import settings
from flowtap_store.units import KB, MB

_MAX_HELD_REQUEST_BYTES = 1 * MB
"""A streamed request is lost if the connection fails, and no addon can answer it. So small ones are held."""
_MAX_REPEATED_BODY_BYTES = 4 * KB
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
        del self._fields["timestamp_end"]
        del self._fields["trailers"]
        if message.raw_content is None:
            del self._fields["content"]

    def without_later_edits(self, current: http.Message | None) -> http.Message:
        """Return `current` if it was not edited since, or else a copy of it with the edits undone."""
        message = self._message
        is_unchanged = self._fields.items() <= vars(message.data).items() and message.headers.fields == self._headers
        if current is message and is_unchanged:
            return message
        original = message.copy()
        vars(original.data).update(self._fields)
        original.headers = http.Headers(self._headers)
        if current:
            original.trailers = current.trailers  # mitmproxy sends them after the last hook.
        return original


class BodyCopy:
    """Copies a body that streams, up to the recording limit. mitmproxy calls it with each chunk, and then with b"".

    An exception in that call would hang the client. `on_full` is called when the new bytes should be taken.
    """

    def __init__(self, message: http.Message, on_full: Callable[[], None], others: OtherAddons) -> None:
        self.total_bytes = 0
        self.sent: SentMessage | None = None
        """None until the first call, which never comes for a message that has no body."""
        media_type, _ = split_content_type(message.headers.get("content-type", ""))
        self.is_message_stream = is_message_stream(media_type)
        self._records_arrivals = self.is_message_stream or "content-length" not in message.headers
        self._message = message
        self._transform = message.stream  # A function, if another addon has set one.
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
        if callable(self._transform):  # What it returns is what gets sent.
            output = self._transform(chunk)
            if not isinstance(output, bytes):
                return self._copy_each(output, is_end=is_end)
            chunk = output
        self._copy(chunk)
        if is_end:
            self._put_body_in_flow()
        return chunk

    def take(self, *, growing: bool) -> Body:
        """Return the piece of the body that has not been taken yet. `growing` says that it will be taken again."""
        with memoryview(self._buffer) as buffer:
            data = bytes(buffer[self._taken - self._buffer_start :])
        growing = growing and self._recorded > 0
        arrivals: PackedArrivals | tuple[()] = ()
        if self._arrivals:
            arrivals = PackedArrivals(bytes(self._arrivals))
        if self.total_bytes > self._recorded:
            piece = Body(data, BodyState.CUT, self.total_bytes, arrivals=arrivals, offset=self._taken, growing=growing)
        else:
            piece = Body(data, arrivals=arrivals, offset=self._taken, growing=growing)

        if self._recorded > _MAX_REPEATED_BODY_BYTES:
            self._taken = self._recorded
            self._arrivals.clear()
            if not (growing and self._will_put_body_in_flow()):
                self._buffer.clear()
                self._buffer_start = self._recorded
        return piece

    def _copy_each(self, chunks: Iterable[bytes], *, is_end: bool) -> Iterator[bytes]:
        for chunk in chunks:
            self._copy(chunk)
            yield chunk
        if is_end:
            self._put_body_in_flow()

    def _copy(self, chunk: bytes) -> None:
        self.total_bytes += len(chunk)
        bytes_left = self._limit - self._recorded
        if not chunk or bytes_left <= 0:
            return
        kept = chunk[:bytes_left]
        try:
            self._buffer += kept
            self._recorded += len(kept)
            if self._records_arrivals:
                self._arrivals += ARRIVAL.pack(self._recorded, time.time())
        except MemoryError:
            self._limit = 0
        if self._recorded - self._taken >= _BUFFER_BYTES:
            self._on_full()

    def _will_put_body_in_flow(self) -> bool:
        if self._buffer_start > 0 or self.total_bytes > self._recorded:
            return False
        if self._recorded < _BUFFER_BYTES:
            return True
        return self._others.may_read_bodies() and not ctx.options.store_streamed_bodies

    def _put_body_in_flow(self) -> None:
        """Put the whole body into mitmproxy's flow. The addons that get the next hook would otherwise miss it."""
        self._message.raw_content = None
        with suppress(MemoryError):
            if self._will_put_body_in_flow():
                self._message.raw_content = bytes(self._buffer)


def should_stream_request(flow: http.HTTPFlow, others: OtherAddons) -> bool:
    request = flow.request
    if callable(request.stream):
        return True
    if _is_held_by_addon(request) or is_claimed(flow) or flow.response:
        return False
    if not request.stream and _is_better_held(request, others):
        return False
    return not rule_needs_request(flow)


def _is_better_held(request: http.Request, others: OtherAddons) -> bool:
    """Return whether the request has no body, a small one, or one that a script may want to edit."""
    length = declared_length(request)
    if length is None:
        return request.http_version.startswith("HTTP/1") and "transfer-encoding" not in request.headers
    if length <= _MAX_HELD_REQUEST_BYTES:
        return True
    return length <= settings().max_body and others.script_has_hook("request")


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
    """Return whether an addon has set `stream = False`. The default is False too, but it is set on the class."""
    return vars(message).get("stream") is False
