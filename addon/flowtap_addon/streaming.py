"""Letting bodies through as they come, while keeping a capped copy."""

import re
import time

from mitmproxy import ctx, http

from flowtap_addon.answering import is_claimed
from flowtap_addon.conversion import declared_length
from flowtap_store.bodies.body import Body, BodyState
from flowtap_store.parts import split_content_type
from flowtap_store.settings import settings
from flowtap_store.streams import is_message_stream
from flowtap_store.units import MB

# A streamed request is lost if the connection fails, and no addon can answer it. So small ones are held.
_LARGEST_HELD_REQUEST = 1 * MB
_MOST_ARRIVALS = 50_000


class BodyCopy:
    """mitmproxy calls this with each chunk. An exception would hang the client."""

    def __init__(self, message: http.Message) -> None:
        self.seen = 0
        self._kept = bytearray()
        self._limit = settings().max_body
        media_type, _ = split_content_type(message.headers.get("content-type", ""))
        self.is_message_stream = is_message_stream(media_type)
        self._arrivals: list[tuple[int, float]] = []

    def __call__(self, chunk: bytes) -> bytes:
        self.seen += len(chunk)
        if chunk and (room := self._limit - len(self._kept)) > 0:
            try:
                self._kept += chunk[:room]
                if self.is_message_stream and len(self._arrivals) < _MOST_ARRIVALS:
                    self._arrivals.append((self.seen, time.time()))
            except MemoryError:
                self._limit = 0
        return chunk

    @property
    def kept(self) -> int:
        return len(self._kept)

    def body(self) -> Body:
        data, arrivals = bytes(self._kept), tuple(self._arrivals)
        if self.seen > len(data):
            return Body(data, BodyState.CUT, wire_size=self.seen, arrivals=arrivals)
        return Body(data, arrivals=arrivals)

    def hand_back(self, message: http.Message) -> None:
        """Give a body that has ended to the addons after us, to which it would otherwise be missing."""
        if message.raw_content is None and self.seen == len(self._kept):
            message.raw_content = bytes(self._kept)


def stream_request(flow: http.HTTPFlow) -> BodyCopy | None:
    request = flow.request
    length = declared_length(request)
    if length is None:
        has_body = not request.http_version.startswith("HTTP/1") or "transfer-encoding" in request.headers
    else:
        has_body = length > _LARGEST_HELD_REQUEST
    if not (has_body or request.stream) or is_claimed(flow) or _is_wanted_whole(flow):
        return None
    return _attach(request)


def stream_response(response: http.Response) -> BodyCopy | None:
    return None if ctx.options.modify_body else _attach(response)


def _attach(message: http.Message) -> BodyCopy | None:
    if callable(message.stream):  # Another addon's, which we must not displace.
        return None
    message.stream = copy = BodyCopy(message)
    return copy


def _is_wanted_whole(flow: http.HTTPFlow) -> bool:
    """mitmdump's own rules act in the `request` hook, which for a streamed request comes too late."""
    if flow.response or ctx.options.modify_body or ctx.options.server_replay:
        return True
    mappers = [ctx.master.addons.get(name) for name in ("maplocal", "mapremote")]
    rules = [rule for mapper in mappers if mapper for rule in mapper.replacements]
    return any(
        rule.matches(flow) and re.search(getattr(rule, "regex", None) or rule.subject, flow.request.pretty_url)
        for rule in rules
    )
