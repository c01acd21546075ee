"""One HTTP exchange while it is in flight, as the origin and the client got it.

An addon can still edit a message that has been sent, to no effect. Such edits are not recorded.
"""

import copy
import time
from dataclasses import replace
from typing import Any

from mitmproxy import http

from flowtap_addon.convert import connection_timings, convert_body, convert_flow, declared_length
from flowtap_addon.streaming import BodyCopy, SentMessage
from flowtap_store.model.body import EMPTY_BODY, Body, BodyState
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.message import Message

SHOWN_AFTER_SECONDS = 0.2
"""Most flows end sooner, and so are saved only once."""


class Exchange:
    def __init__(self, flow: http.HTTPFlow, *, opened_connection: bool) -> None:
        self.flow = flow
        self.from_file = not flow.live and not flow.client_conn.connected
        self.request_copy: BodyCopy | None = None
        self.response_copy: BodyCopy | None = None
        self.held_request: SentMessage | None = None
        """A request that did not stream, as it was when its last hook had run."""
        self.frames: list[Message] = []
        """Those since the last snapshot."""
        self.answered_locally = False
        self.has_response = False
        """Whether the `responseheaders` hook has run."""
        self.has_answered = False
        """Whether the `response` hook has run."""
        self._opened_connection = opened_connection
        self._first_due = time.monotonic() + SHOWN_AFTER_SECONDS
        self._shown: object = None
        self._taken_contents: dict[str, bytes] = {}  # By side: a body that did not stream, once a snapshot had it.

    @property
    def is_uploading(self) -> bool:
        """A response may end before its request does, and then no hook need ever follow."""
        streaming = self.request_copy is not None and self.flow.request.timestamp_end is None
        return streaming and self.flow.live and self.flow.client_conn.timestamp_end is None

    @property
    def is_shown(self) -> bool:
        return self._shown is not None

    def has_ended(self) -> bool:
        """The timestamps do not tell: mitmproxy sets them before the last hook, which may take long and edit."""
        if not self.flow.live and not self.from_file:
            return True
        return self.has_answered and not self.flow.websocket and not self.is_uploading

    def has_news(self) -> bool:
        return bool(self.frames) or self._progress() != self._shown

    def is_due(self) -> bool:
        return time.monotonic() >= self._first_due and self.has_news()

    def snapshot(self, source: Source, *, pending: bool, **overrides: Any) -> Flow:
        """Return the flow with the frames and body bytes that are new since the last snapshot."""
        frames, self.frames = tuple(self.frames), []
        self._shown = self._progress()
        flow, notes = self._as_sent()
        response_body = None
        if flow.response:
            response_body = self._body("response", flow.response, self.response_copy, pending=pending)
        if self.answered_locally:
            overrides["mocked"] = True
        converted = convert_flow(
            flow,
            source,
            request_body=self._request_body(flow.request, pending=pending),
            response_body=response_body,
            frames=frames,
            pending=pending,
            **overrides,
        )
        if notes:
            converted = replace(converted, notes=(*converted.notes, *notes))
        if self._opened_connection:  # mitmproxy connects at the CONNECT, before the request starts.
            return replace(converted, timings={**connection_timings(flow.server_conn), **converted.timings})
        return converted

    def release(self) -> None:
        """Let go of the bodies. mitmproxy's flow refers to this object, and may outlive the exchange."""
        self.held_request = None
        self._taken_contents.clear()

    def _progress(self) -> object:
        sizes = [body_copy and body_copy.seen for body_copy in (self.request_copy, self.response_copy)]
        stages = (self.held_request is not None, self.has_response, self.has_answered)
        return self.flow.request.timestamp_end, stages, sizes

    def _as_sent(self) -> tuple[http.HTTPFlow, list[str]]:
        """Return mitmproxy's flow, or a copy without what was never sent, and notes on the difference."""
        flow, notes = self.flow, []
        request: Any = flow.request
        response: Any = flow.response

        sent_request = self.held_request or (self.request_copy and self.request_copy.sent)
        if sent_request:
            request = sent_request.restored(flow.request)
            if request is not flow.request:
                notes.append("An addon edited the request after it was sent. The origin did not get that edit.")

        if self.response_copy and self.response_copy.sent:
            response = self.response_copy.sent.restored(flow.response)
            if response is not flow.response:
                notes.append("An addon edited the response after it had streamed. The client did not get that edit.")
        elif response and self._is_response_unsent():
            if self.has_response:
                notes.append(f"A response with status {response.status_code} was held, and never reached the client.")
            response = None

        if request is not flow.request or response is not flow.response:
            flow = copy.copy(flow)
            flow.request, flow.response = request, response
        return flow, notes

    def _is_response_unsent(self) -> bool:
        """Whether the client has none of a response that has not begun to stream."""
        flow = self.flow
        if self.from_file or flow.websocket or not flow.response:
            return False
        has_body = flow.response.raw_content is not None
        if self.has_response:
            is_held = self.response_copy is None or has_body
            return is_held and flow.error is not None
        # An addon has set it. mitmproxy sends that only in place of a request that it has not sent on.
        return has_body and (flow.live or flow.error is not None)

    def _request_body(self, request: http.Request, *, pending: bool) -> Body:
        body_copy = self.request_copy
        body = self._body("request", request, body_copy, pending=pending)
        if not self.flow.error or request.timestamp_end or not body_copy or body_copy.is_message_stream:
            return body
        # The upload broke off, so what we hold is not the request that the client meant.
        size = max(declared_length(request) or 0, body_copy.seen)
        if body.end == 0:
            return Body.unrecorded(size or None)
        return replace(body, state=BodyState.CUT, wire_size=size)

    def _body(self, side: str, message: http.Message, body_copy: BodyCopy | None, *, pending: bool) -> Body:
        content = message.raw_content
        if body_copy and (body_copy.sent or content is None):
            return body_copy.take(growing=pending)
        if content is None and not declared_length(message) and not message.stream:
            return EMPTY_BODY
        if not (pending and content):
            return convert_body(message)
        # A large request must not be saved again with each event of its response.
        body = replace(convert_body(message), growing=True)
        if self._taken_contents.get(side) is content:
            return replace(body, data=b"", offset=body.end)
        self._taken_contents[side] = content
        return body
