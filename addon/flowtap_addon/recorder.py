"""The hooks that turn HTTP and WebSocket traffic into flows. They assume no order among themselves."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

from mitmproxy import connection, ctx, http

from flowtap_addon.conversion import convert_frame
from flowtap_addon.exchange import Exchange
from flowtap_addon.streaming import stream_request, stream_response
from flowtap_store.amending import INTERRUPTED
from flowtap_store.flow import Flow, Source

_MOST_WAITING_FRAMES = 200


class Submit(Protocol):
    def __call__(self, flow: Flow, *, block: bool = False) -> None: ...


def keeps_whole_flows() -> bool:
    """Whether mitmdump writes a file of its own, which needs the bodies and frames that we would let go."""
    return bool(ctx.options.save_stream_file or ctx.options.hardump)


class Recorder:
    def __init__(self, source: Source, submit: Submit, first_request: Callable[[connection.Client], bool]) -> None:
        self._source = source
        self._submit = submit
        self._first_request = first_request
        self._exchanges: dict[str, Exchange] = {}

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        exchange = Exchange(flow, opened_connection=self._first_request(flow.client_conn))
        self._exchanges[flow.id] = exchange
        if flow.live:
            exchange.request_copy = stream_request(flow)

    def request(self, flow: http.HTTPFlow) -> None:
        if (exchange := self._exchanges.get(flow.id)) and exchange.request_copy:
            exchange.request_copy.hand_back(flow.request)
            if flow.response and flow.response.timestamp_end:
                self._end(exchange)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if flow.live and flow.response and (exchange := self._exchanges.get(flow.id)):
            exchange.answered_locally = flow.response.raw_content is not None
            if not exchange.answered_locally:
                exchange.response_copy = stream_response(flow.response)

    def response(self, flow: http.HTTPFlow) -> None:
        if flow.response and (exchange := self._exchanges.get(flow.id)):
            if exchange.response_copy:
                exchange.response_copy.hand_back(flow.response)
            if not flow.websocket and not exchange.is_uploading:
                self._end(exchange)

    def error(self, flow: http.HTTPFlow) -> None:
        if exchange := self._exchanges.get(flow.id):
            self._end(exchange)

    websocket_end = error

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        if flow.websocket and (exchange := self._exchanges.get(flow.id)):
            exchange.frames.append(convert_frame(flow.websocket.messages[-1]))
            if not keeps_whole_flows():
                del flow.websocket.messages[:-1]  # mitmproxy would keep every frame until the socket closes.
            if len(exchange.frames) >= _MOST_WAITING_FRAMES:
                self._show(exchange)

    def publish(self, *, at_once: bool = False) -> None:
        """Save what is new about the flows in flight."""
        for exchange in list(self._exchanges.values()):
            if _has_ended(exchange.flow) and not exchange.is_uploading and not exchange.from_file:
                self._finish(exchange)
            elif exchange.has_news() if at_once else exchange.is_due():
                self._show(exchange)

    def stop(self) -> None:
        """mitmproxy's own `error` hooks come only after this, and blame the client."""
        for exchange in list(self._exchanges.values()):
            if _has_ended(exchange.flow):
                self._finish(exchange)
            else:
                took = None if exchange.from_file else (time.time() - exchange.flow.request.timestamp_start) * 1000
                self._finish(exchange, error=INTERRUPTED, duration_ms=took)

    def _show(self, exchange: Exchange) -> None:
        self._submit(exchange.snapshot(self._source, pending=True, duration_ms=None), block=exchange.from_file)

    def _end(self, exchange: Exchange) -> None:
        if exchange.from_file:
            self._finish(exchange)
        else:  # After the addons that follow us, so that the flow holds what the client received.
            asyncio.get_running_loop().call_soon(self._finish, exchange)

    def _finish(self, exchange: Exchange, **overrides: object) -> None:
        if self._exchanges.pop(exchange.flow.id, None):
            self._submit(exchange.snapshot(self._source, pending=False, **overrides), block=exchange.from_file)


def _has_ended(flow: http.HTTPFlow) -> bool:
    last = flow.websocket or flow.response
    return bool(flow.error or (last and last.timestamp_end))
