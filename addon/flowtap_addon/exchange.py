"""One HTTP exchange while it is in flight."""

import time
from dataclasses import replace
from typing import Any

from mitmproxy import http

from flowtap_addon.conversion import connection_timings, convert_body, convert_flow, declared_length
from flowtap_addon.streaming import BodyCopy
from flowtap_store.bodies.body import Body, BodyState
from flowtap_store.flow import Flow, Source
from flowtap_store.parts import EMPTY_BODY, Message
from flowtap_store.units import MB

SHOWN_AFTER_SECONDS = 0.2
"""Most flows end sooner, and so are saved only once."""
_RESAVED_BYTES_PER_SECOND = 2 * MB
"""A growing body is saved whole each time, so the pauses grow with it and the cost stays linear."""


class Exchange:
    def __init__(self, flow: http.HTTPFlow, *, opened_connection: bool) -> None:
        self.flow = flow
        self.from_file = not flow.live
        self.request_copy: BodyCopy | None = None
        self.response_copy: BodyCopy | None = None
        self.frames: list[Message] = []
        """Those since the last snapshot."""
        self.answered_locally = False
        self._opened_connection = opened_connection
        self._due = time.monotonic() + SHOWN_AFTER_SECONDS
        self._shown: object = None

    @property
    def is_uploading(self) -> bool:
        """A response may end before its request does, and then no hook need ever follow."""
        streaming = self.request_copy is not None and self.flow.request.timestamp_end is None
        return streaming and self.flow.live and self.flow.client_conn.timestamp_end is None

    def has_news(self) -> bool:
        return bool(self.frames) or self._progress() != self._shown

    def is_due(self) -> bool:
        return time.monotonic() >= self._due and self.has_news()

    def snapshot(self, source: Source, **overrides: Any) -> Flow:
        flow, frames, self.frames = self.flow, tuple(self.frames), []
        self._shown = self._progress()
        kept = sum(copy.kept for copy in (self.request_copy, self.response_copy) if copy)
        self._due = time.monotonic() + kept / _RESAVED_BYTES_PER_SECOND
        if self.answered_locally:
            overrides["mocked"] = True
        response_body = _body(flow.response, self.response_copy) if flow.response else None
        converted = convert_flow(
            flow, source, request_body=self._request_body(), response_body=response_body, frames=frames, **overrides
        )
        if self._opened_connection:  # mitmproxy connects at the CONNECT, before the request starts.
            return replace(converted, timings={**connection_timings(flow.server_conn), **converted.timings})
        return converted

    def _progress(self) -> object:
        sizes = [copy and copy.seen for copy in (self.request_copy, self.response_copy)]
        return self.flow.request.timestamp_end, self.flow.response is None, sizes

    def _request_body(self) -> Body:
        request, copy = self.flow.request, self.request_copy
        body = _body(request, copy)
        if not self.flow.error or request.timestamp_end or not copy or copy.is_message_stream:
            return body
        # The upload broke off, so what we hold is not the request that the client meant.
        size = max(declared_length(request) or 0, copy.seen)
        return replace(body, state=BodyState.CUT, wire_size=size) if body.data else Body.unrecorded(size or None)


def _body(message: http.Message, copy: BodyCopy | None) -> Body:
    if copy and (copy.seen or message.raw_content is None):
        return copy.body()
    if message.raw_content is None and not declared_length(message) and not message.stream:
        return EMPTY_BODY
    return convert_body(message)
