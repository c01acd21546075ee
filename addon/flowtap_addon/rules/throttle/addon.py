"""The addon that applies throttles. It is in mitmproxy's chain only while there is one, since every addon costs time.

A connection gets its link with each request, because one connection to a proxy can carry requests for many hosts.
As in Charles, the handshake before a decrypted request is not slowed.
"""

import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass

from mitmproxy import connection, ctx, http, tls
from mitmproxy.proxy.layer import NextLayer

from flowtap_addon.convert import convert_flow, declared_length
from flowtap_addon.proxy_internals import open_handlers
from flowtap_addon.recorder import HttpRecorder
from flowtap_addon.rules.engine import RuleEngine
from flowtap_addon.rules.loaded import LoadedRule
from flowtap_addon.rules.marks import break_off, mark, mark_throttled, marked_fields, set_being_delivered
from flowtap_addon.rules.throttle.connection import PacedConnection, check_mitmproxy
from flowtap_addon.rules.throttle.link import NetworkLink
from flowtap_addon.rules.throttle.pipe import start_task
from flowtap_addon.tunnels.recorder import TunnelRecorder
from flowtap_addon.unconnected_tunnels import accept_connect
from flowtap_store.errors import RefusedError
from flowtap_store.model.actions import Throttle
from flowtap_store.model.error_kind import ErrorKind
from flowtap_store.model.flow import Source
from flowtap_store.units import MB

_MAX_DOOMED_BODY_BYTES = 1 * MB
"""A request that is to break is first read whole, up to this size, so that its flow shows what was lost."""
# Keys of a flow's metadata:
_RULE_ID = "flowtap_throttle"
_BREAK_REASON = "flowtap_break_reason"
_ANSWERED_LOCALLY = "flowtap_answered_locally"


@dataclass(frozen=True)
class _ActiveThrottle:
    loaded: LoadedRule
    throttle: Throttle
    link: NetworkLink

    @property
    def break_reason(self) -> str:
        if self.link.is_offline:
            return f"Broken by throttle {self.loaded.rule.id}: the network is offline."
        return f"Broken by throttle {self.loaded.rule.id}, which fails {self.throttle.fail * 100:g}% of requests."


class Throttler:
    name = "flowtap-throttler"

    def __init__(self, engine: RuleEngine, recorder: HttpRecorder, tunnels: TunnelRecorder) -> None:
        self._engine = engine
        self._recorder = recorder
        self._tunnels = tunnels
        self._active: list[_ActiveThrottle] = []  # Newest first.
        self._connections: dict[str, PacedConnection] = {}  # By client.

    def apply_soon(self) -> None:
        """Have the event loop take up the engine's throttles before any further traffic. Any thread may call it."""
        try:
            check_mitmproxy()
        except RefusedError as error:
            for loaded in self._engine.throttles:
                self._engine.count_problem(loaded, str(error))
            return
        with suppress(RuntimeError):  # The loop is closed.
            ctx.master.event_loop.call_soon_threadsafe(self._apply)

    def client_connected(self, client: connection.Client) -> None:
        handler = open_handlers().get(client.id)
        is_stream = client.transport_protocol == "tcp"  # A datagram cannot be sent in slices.
        if handler and is_stream and client.id not in self._connections:
            self._connections[client.id] = PacedConnection(handler)

    def client_disconnected(self, client: connection.Client) -> None:
        if client.id in self._connections:
            start_task(self._forget(client.id, self._connections[client.id]))

    def http_connect(self, flow: http.HTTPFlow) -> None:
        """Accept a CONNECT without the origin while offline. The requests in it then break, each with its flow."""
        paced = self._connections.get(flow.client_conn.id)
        if paced:
            paced.link = None
        if self._is_offline(flow) and not flow.response:
            accept_connect(flow)

    async def next_layer(self, next_layer: NextLayer) -> None:
        await self._begin_if_undecrypted(next_layer.context.client)

    async def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        connect = self._tunnels.connect_of(data.context.client)
        if connect and self._is_offline(connect):
            data.establish_server_tls_first = False
        await self._begin_if_undecrypted(data.context.client)

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        paced = self._connections.get(flow.client_conn.id)
        if not paced or not flow.live:
            return
        active = self._choose(flow)
        if not active:
            paced.use(None)
            return
        flow.request.timestamp_start -= await paced.begin(active.link)
        if not active.link.breaks_next():
            return
        if 0 < (declared_length(flow.request) or 0) <= _MAX_DOOMED_BODY_BYTES:
            flow.request.stream = False
            flow.metadata[_BREAK_REASON] = active.break_reason
        else:
            break_off(flow, active.break_reason)

    def request(self, flow: http.HTTPFlow) -> None:
        if _BREAK_REASON in flow.metadata:
            break_off(flow, flow.metadata[_BREAK_REASON])

    async def responseheaders(self, flow: http.HTTPFlow) -> None:
        paced = self._connections.get(flow.client_conn.id)
        if paced and paced.link and flow.response and flow.response.raw_content is not None:
            flow.metadata[_ANSWERED_LOCALLY] = True
            await paced.wait_one_round_trip()
            flow.response.timestamp_start = time.time()

    def response(self, flow: http.HTTPFlow) -> None:
        paced = self._connections.get(flow.client_conn.id)
        if not paced or not flow.response:
            return
        is_http1 = flow.request.http_version.startswith("HTTP/1")
        if is_http1 and flow.request.timestamp_end and flow.response.status_code != 101:
            paced.expect_request()
        if _ANSWERED_LOCALLY in flow.metadata and flow.client_conn.connected and not flow.error:
            size = len(flow.response.raw_content or b"") + 1  # Even an empty answer has a head.
            set_being_delivered(flow, True)
            start_task(_end_on_delivery(flow, paced.pace_answer(size)))

    def _apply(self) -> None:
        known = {active.loaded: active for active in self._active}
        throttles = self._engine.throttles
        if throttles == list(known):
            return
        self._active = [known.get(loaded) or _activate(loaded) for loaded in throttles]
        links = [active.link for active in self._active]
        for paced in self._connections.values():
            paced.expect_request()  # Those with a flow in flight get their link in `_start`.
            if paced.link not in links:
                paced.link = None
        if self._active:
            self._start()
        else:
            self._stop()

    def _start(self) -> None:
        """Join the chain just before the recorder, and reach the connections that are open."""
        addons = ctx.master.addons
        if self not in addons:
            chain = [*addons.chain, addons.register(self)]  # A new list, since hooks may be going through the old one.
            addons.chain = sorted(chain, key=lambda addon: addon is self._recorder)
        for handler in open_handlers().values():
            self.client_connected(handler.client)
        for flow in [*self._recorder.flows_in_flight(), *self._tunnels.undecrypted()]:
            paced = self._connections.get(flow.client_conn.id)
            active = paced and self._choose(flow)
            if not paced or not active:
                continue
            paced.use(active.link)
            if active.link.is_offline:
                mark(flow, error=active.break_reason)
                paced.cut()

    def _stop(self) -> None:
        ctx.master.addons.remove(self)
        for client_id, paced in list(self._connections.items()):
            start_task(self._restore(client_id, paced))

    async def _forget(self, client_id: str, paced: PacedConnection) -> None:
        """Forget a closed connection. mitmproxy may close it while a mock's answer is still on its way."""
        await paced.wait_until_empty()
        self._connections.pop(client_id, None)

    async def _restore(self, client_id: str, paced: PacedConnection) -> None:
        await paced.wait_until_empty()
        if not self._active and client_id in self._connections:
            self._connections.pop(client_id).restore()

    async def _begin_if_undecrypted(self, client: connection.Client) -> None:
        """Throttle a tunnel that turns out to pass unread. For `fail`, it counts as one request."""
        paced = self._connections.get(client.id)
        connect = self._tunnels.connect_of(client)
        if not paced or not connect or not self._tunnels.is_undecrypted(client) or _RULE_ID in connect.metadata:
            return
        active = self._choose(connect)
        if not active:
            paced.use(None)
        elif active.link.breaks_next():
            mark(connect, error=active.break_reason)
            paced.cut()
        else:
            await paced.begin(active.link)

    def _choose(self, flow: http.HTTPFlow) -> _ActiveThrottle | None:
        """Return the flow's throttle. Name it on the flow and count a hit, unless that has happened already."""
        active = self._first_match(flow)
        if active and flow.metadata.get(_RULE_ID) != active.loaded.rule.id:
            flow.metadata[_RULE_ID] = active.loaded.rule.id
            mark_throttled(flow, f"Slowed by throttle {active.loaded.rule.id}: {active.throttle}.")
            self._engine.count_hit(active.loaded)
        return active

    def _first_match(self, flow: http.HTTPFlow) -> _ActiveThrottle | None:
        """Match both the host that the client asked for, and the one to which a rule has sent the request."""
        converted = convert_flow(flow, Source.TAP)
        for active in self._active:
            matches = active.loaded.filter.matches
            if matches(converted) or (converted.original and matches(converted.original)):
                return active
        return None

    def _is_offline(self, flow: http.HTTPFlow) -> bool:
        active = self._first_match(flow)
        return active is not None and active.link.is_offline


def _activate(loaded: LoadedRule) -> _ActiveThrottle:
    throttle = loaded.rule.action
    assert isinstance(throttle, Throttle)
    return _ActiveThrottle(loaded, throttle, NetworkLink(throttle))


async def _end_on_delivery(flow: http.HTTPFlow, is_delivered: Awaitable[bool]) -> None:
    """End a mocked flow when the client has its answer. mitmproxy takes it as ended before it sends a byte."""
    assert flow.response
    if not await is_delivered and "error" not in marked_fields(flow):
        mark(flow, error="Client disconnected.", error_kind=ErrorKind.CLIENT_LEFT)
    flow.response.timestamp_end = time.time()
    set_being_delivered(flow, False)
