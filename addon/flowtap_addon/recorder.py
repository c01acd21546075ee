"""The hooks that turn HTTP and WebSocket traffic into flows. They assume no order among themselves."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

from mitmproxy import connection, http

from flowtap_addon.convert import convert_frame
from flowtap_addon.exchange import Exchange
from flowtap_addon.other_addons import OtherAddons, keeps_whole_flows
from flowtap_addon.streaming import BodyCopy, SentMessage, should_stream_request, should_stream_response
from flowtap_store.db.updates import INTERRUPTED
from flowtap_store.model.error_kind import ErrorKind
from flowtap_store.model.flow import Flow, Source
from flowtap_store.units import KB

_MOST_WAITING_FRAMES = 200
# Each update of a flow in flight rewrites its head. So the more flows grow at once, the less often they are saved.
_PAUSE_SECONDS_PER_UPDATE = 0.02
_LONGEST_PAUSE_SECONDS = 1
_LARGE_BODY = 16 * KB


class Submit(Protocol):
    def __call__(self, flow: Flow, *, block: bool = False) -> None: ...


class Recorder:
    """An addon that ends mitmproxy's chain. So it sees each message as the others have left it, and as it is sent."""

    name = "flowtap-recorder"

    def __init__(self, source: Source, submit: Submit, first_request: Callable[[connection.Client], bool]) -> None:
        self._source = source
        self._submit = submit
        self._first_request = first_request
        self._others = OtherAddons()
        self._exchanges: dict[str, Exchange] = {}
        self._next_update = 0.0
        self._finished_with_large_bodies: list[http.HTTPFlow] = []

    def begin(self, flow: http.HTTPFlow) -> Exchange:
        """Start to record a flow, unless that has happened already."""
        if flow.id not in self._exchanges:
            self._exchanges[flow.id] = Exchange(flow, opened_connection=self._first_request(flow.client_conn))
        return self._exchanges[flow.id]

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        exchange = self.begin(flow)
        if flow.live and should_stream_request(flow, self._others):
            exchange.request_copy = self._stream(exchange, flow.request)

    def request(self, flow: http.HTTPFlow) -> None:
        exchange = self._exchanges.get(flow.id)
        if not exchange or exchange.from_file:
            return
        has_streamed = exchange.request_copy and exchange.request_copy.sent
        if not has_streamed and not flow.intercepted:  # An intercepted flow can be edited until it is resumed.
            exchange.held_request = SentMessage(flow.request)
        if exchange.has_answered:
            self._finish_if_ended(exchange)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        exchange = self._exchanges.get(flow.id)
        if not exchange or exchange.from_file or not flow.response:
            return
        exchange.has_response = True
        exchange.answered_locally = flow.response.raw_content is not None
        if flow.live and not exchange.answered_locally and should_stream_response(flow.response, self._others):
            exchange.response_copy = self._stream(exchange, flow.response)

    def response(self, flow: http.HTTPFlow) -> None:
        exchange = self._exchanges.get(flow.id)
        is_paused = flow.intercepted and flow.live  # Then `publish` finishes it, once it has been sent.
        if exchange and not is_paused:
            exchange.has_answered = True
            self._finish_if_ended(exchange)

    def error(self, flow: http.HTTPFlow) -> None:
        if exchange := self._exchanges.get(flow.id):
            self._finish(exchange)

    websocket_end = error

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        if flow.websocket and (exchange := self._exchanges.get(flow.id)):
            message = flow.websocket.messages[-1]
            if not message.dropped:
                exchange.frames.append(convert_frame(message))
            if not keeps_whole_flows():
                del flow.websocket.messages[:-1]  # mitmproxy would keep every frame until the socket closes.
            if len(exchange.frames) >= _MOST_WAITING_FRAMES:
                self._show(exchange)

    def publish(self, *, at_once: bool = False) -> None:
        """Save what is new about the flows in flight."""
        now = time.monotonic()
        updates = 0
        for exchange in list(self._exchanges.values()):
            if exchange.has_ended():
                self._finish(exchange)
            elif at_once:
                self._show(exchange)
            elif not exchange.is_shown:
                if exchange.is_due():
                    self._show(exchange)
            elif now >= self._next_update and exchange.has_news():
                self._show(exchange)
                updates += 1
        if updates:
            self._next_update = now + min(updates * _PAUSE_SECONDS_PER_UPDATE, _LONGEST_PAUSE_SECONDS)
        self._free_large_bodies()

    def stop(self) -> None:
        """mitmproxy's own `error` hooks come only after this, and blame the client."""
        for exchange in list(self._exchanges.values()):
            flow = exchange.flow
            if flow.error or exchange.has_ended() or (exchange.has_answered and not flow.websocket):
                self._finish(exchange)
            else:
                took = None if exchange.from_file else (time.time() - flow.request.timestamp_start) * 1000
                self._finish(exchange, error=INTERRUPTED, error_kind=ErrorKind.INTERRUPTED, duration_ms=took)

    def _stream(self, exchange: Exchange, message: http.Message) -> BodyCopy:
        message.stream = body_copy = BodyCopy(message, partial(self._show_soon, exchange), self._others)
        return body_copy

    def _show_soon(self, exchange: Exchange) -> None:
        """Not now, since mitmproxy is in the middle of passing a chunk on."""
        asyncio.get_running_loop().call_soon(self._show, exchange)

    def _show(self, exchange: Exchange) -> None:
        if exchange.flow.id in self._exchanges and exchange.has_news():
            self._submit(exchange.snapshot(self._source, pending=True, duration_ms=None), block=exchange.from_file)

    def _finish_if_ended(self, exchange: Exchange) -> None:
        if not exchange.flow.websocket and not exchange.is_uploading:
            self._finish(exchange)

    def _finish(self, exchange: Exchange, **overrides: object) -> None:
        flow = exchange.flow
        if not self._exchanges.pop(flow.id, None):
            return
        self._submit(exchange.snapshot(self._source, pending=False, **overrides), block=exchange.from_file)
        exchange.release()
        if _has_large_body(flow.request) or _has_large_body(flow.response):
            self._finished_with_large_bodies.append(flow)

    def _free_large_bodies(self) -> None:
        """mitmproxy's finished flows are in reference cycles, and hundreds gather before the collector frees them."""
        flows, self._finished_with_large_bodies = self._finished_with_large_bodies, []
        if not flows or self._others.read_bodies() or keeps_whole_flows():
            return
        for flow in flows:
            if flow.live:
                if flow.client_conn.connected:  # mitmproxy may have yet to send the body.
                    self._finished_with_large_bodies.append(flow)
            elif not flow.is_replay:
                flow.request.raw_content = None
                if flow.response:
                    flow.response.raw_content = None


def _has_large_body(message: http.Message | None) -> bool:
    return message is not None and len(message.raw_content or b"") > _LARGE_BODY
