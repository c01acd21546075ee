"""The addon that applies the store's rules to live traffic.

Hosts that no rule covers connect exactly as they would without this addon, and flows that no rule matches stream.
"""

import logging
import re
import sys
import threading
import time
from collections.abc import Callable

from mitmproxy import addonmanager, connection, ctx, http, master
from mitmproxy.net.tls import starts_like_tls_record
from mitmproxy.proxy import layers, server_hooks
from mitmproxy.proxy.layer import NextLayer
from mitmproxy.proxy.layers.http import HTTPMode

from flowtap_addon.convert import convert_flow
from flowtap_addon.plaintext_http2 import HTTP2
from flowtap_addon.rules.http_versions import frame_body_for_http1, is_grpc_without_tls
from flowtap_addon.rules.loaded import LoadedRule, LoadedRules
from flowtap_addon.rules.marks import add_note, restore_reason, withholds_credentials
from flowtap_addon.rules.messages import SocketRules
from flowtap_addon.rules.reading import readings_of
from flowtap_addon.rules.run import RuleRun
from flowtap_addon.rules.silent_tunnels import dial_if_client_is_silent
from flowtap_addon.unconnected_tunnels import ClientTlsFirst, accept_connect
from flowtap_store.codecs import is_message_stream
from flowtap_store.db.store import Store
from flowtap_store.db.writer import Writer
from flowtap_store.errors import FlowtapError, StoreBusyError
from flowtap_store.filter.stages import Stage
from flowtap_store.model.actions import MockAction, Rewrite, Throttle
from flowtap_store.model.flow import Source

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_START_SECONDS = 5
_REQUEST_LINE = re.compile(rb"[A-Z]{3,} ")

type AddRules = Callable[[Store, int], object]
"""Stores rules for one tap alone. It is given the store, and the id of that tap's capture."""


class RuleEngine:
    """A mitmproxy addon that runs before the recorder.

    With `--set flowtap_take_rules=true`, the tap also takes the rules that `status` lists when it starts. It has
    them before it reports its address. A rule that was added for one particular tap is not taken.
    """

    def __init__(self) -> None:
        self.throttles: list[LoadedRule] = []
        """The rules whose action is a `Throttle`, newest first. Another addon applies them, and calls `count_hit`."""
        self.on_load: Callable[[], None] = lambda: None
        """Called on the loading thread when the rules have changed, before the tap confirms them."""
        self.add_own_rules: AddRules | None = None
        """It is given to `load_own_rules` before any traffic."""
        self._rules: LoadedRules | None = None
        self._changing: list[LoadedRule] = []  # The mocks and rewrites, oldest first.
        self._editing_messages: list[LoadedRule] = []
        self._runs: dict[str, RuleRun] = {}  # By flow.
        self._sockets: dict[str, SocketRules] = {}  # By flow.
        self._decrypted_clients: set[str] = set()  # A rule wants their tunnels, though the options ignore them.
        self._client_tls_first: ClientTlsFirst | None = None

    def load(self, loader: addonmanager.Loader) -> None:
        loader.add_option("flowtap_take_rules", bool, False, "Also apply the rules that other taps have at the start.")

    def start(self, store: Store, writer: Writer) -> None:
        self._rules = LoadedRules(store, writer, self._sort_rules, takes_listed_rules=ctx.options.flowtap_take_rules)
        if self.add_own_rules:
            try:
                self.load_own_rules(self.add_own_rules)
            except FlowtapError as error:  # Without its mocks, the tap would send their requests to real origins.
                sys.exit(f"flowtap: {error}")
        elif ctx.options.flowtap_take_rules:
            writer.flush(timeout=_START_SECONDS)
            self._try_refresh()  # No traffic has come yet, so the event loop can wait.
        threading.Thread(target=self._poll, args=(writer, ctx.master), name="flowtap-rules", daemon=True).start()

    def load_own_rules(self, add: AddRules) -> None:
        """Have `add` store rules for this tap's capture, and load them. It raises if they are not in force then."""
        assert self._rules, "the tap has started"
        writer = self._rules.writer
        writer.flush(timeout=_START_SECONDS)
        if not writer.capture_id:
            raise StoreBusyError("The store is busy, so the tap cannot take its rules. Try again.")
        add(self._rules.store, writer.capture_id)
        self.refresh()

    def refresh(self) -> None:
        """Load the rules now, if they have changed. It reads the store, so never call it on the event loop."""
        if self._rules:
            self._rules.refresh()

    def count_hit(self, loaded: LoadedRule) -> None:
        """Count one flow or connection that a rule applied to. Call it on the event loop."""
        assert self._rules, "rules are loaded only after the start"
        self._rules.count_hit(loaded)

    def count_problem(self, loaded: LoadedRule, problem: str) -> None:
        assert self._rules, "rules are loaded only after the start"
        self._rules.count_problem(loaded, problem)

    def covers(self, host: str, port: int) -> bool:
        """Whether a rule must see this host's requests, so that it must not be tunnelled."""
        return self._replaces_origin(host, port) or self._names_host(host, port)

    def http_connect(self, flow: http.HTTPFlow) -> None:
        """Accept a CONNECT whose origin may not be needed. Otherwise mitmproxy would dial it, and it may be down."""
        host = flow.request.host
        port = flow.request.port
        if self._replaces_origin(host, port) and not flow.response:
            accept_connect(flow)
            if not self._names_host(host, port):
                dial_if_client_is_silent(flow)
        if (ctx.options.ignore_hosts or ctx.options.allow_hosts) and self._names_host(host, port):
            self._decrypted_clients.add(flow.client_conn.id)

    def next_layer(self, next_layer: NextLayer) -> None:
        if self._changing and not self._client_tls_first:  # Not sooner, since every addon makes every hook slower.
            self._client_tls_first = ClientTlsFirst("flowtap-rules-tls", self._replaces_origin)
            ctx.master.addons.add(self._client_tls_first)
        context = next_layer.context
        if context.client.id not in self._decrypted_clients or next_layer.layer:
            return
        data = next_layer.data_client()
        if starts_like_tls_record(data):
            server_tls = layers.ServerTLSLayer(context)
            server_tls.child_layer = layers.ClientTLSLayer(context)
            next_layer.layer = server_tls
        elif context.client.alpn == HTTP2 or _REQUEST_LINE.match(data):
            next_layer.layer = layers.HttpLayer(context, HTTPMode.transparent)

    def client_disconnected(self, client: connection.Client) -> None:
        self._decrypted_clients.discard(client.id)

    def server_connect(self, data: server_hooks.ServerConnectionHookData) -> None:
        for run in self._runs.values():
            if run.flow.client_conn is data.client and is_grpc_without_tls(run.flow.request, data.server):
                data.server.alpn = HTTP2

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        await self._begin_run(flow)
        if flow.request.is_http2 and (flow.server_conn.alpn != HTTP2 or flow.id in self._runs):
            frame_body_for_http1(flow)  # Also with no rule, since a connection outlasts the rule that shaped it.

    async def request(self, flow: http.HTTPFlow) -> None:
        if flow.id in self._runs:
            await self._runs[flow.id].body("request")

    async def responseheaders(self, flow: http.HTTPFlow) -> None:
        if self._editing_messages:
            self._report_stream_of_messages(flow)
        started = flow.request.timestamp_start
        late = [loaded for loaded in self._changing if loaded.deadline == Stage.RESPONSE and loaded.since > started]
        if late and self._rules and flow.live:
            await self._runs.setdefault(flow.id, RuleRun(self._rules, flow, [])).admit(late)
        if flow.id in self._runs:
            await self._runs[flow.id].response_head()

    async def response(self, flow: http.HTTPFlow) -> None:
        if flow.id in self._runs:
            await self._runs.pop(flow.id).body("response")

    async def flowtap_release(self, flow: http.HTTPFlow) -> None:
        if flow.id in self._runs:
            await self._runs[flow.id].release()

    def error(self, flow: http.HTTPFlow) -> None:
        self._runs.pop(flow.id, None)
        restore_reason(flow)

    async def websocket_message(self, flow: http.HTTPFlow) -> None:
        editing = self._editing_messages
        if not (editing or withholds_credentials(flow)) or not self._rules or not flow.live:
            return
        if flow.id not in self._sockets or self._sockets[flow.id].editing != editing:
            self._sockets[flow.id] = SocketRules(self._rules, flow, editing)
        await self._sockets[flow.id].edit_last_message()

    def websocket_end(self, flow: http.HTTPFlow) -> None:
        self._sockets.pop(flow.id, None)
        restore_reason(flow)

    async def _begin_run(self, flow: http.HTTPFlow) -> None:
        if not self._changing or not self._rules or not flow.live or flow.error or flow.response:
            return
        readings = readings_of(convert_flow(flow, Source.TAP), flow.request)
        candidates = [
            loaded
            for loaded in self._usable()
            if loaded.deadline < Stage.MESSAGE and loaded.matches([Stage.REQUEST_HEAD], readings)
        ]
        if candidates:
            run = self._runs[flow.id] = RuleRun(self._rules, flow, candidates)
            await run.request_head()

    def _report_stream_of_messages(self, flow: http.HTTPFlow) -> None:
        """Say that SSE events and gRPC messages pass unedited, to the rules that ask for them."""
        if not self._rules or not flow.response or not is_message_stream(flow.response.headers.get("content-type", "")):
            return
        readings = readings_of(convert_flow(flow, Source.TAP), flow.request)
        problem = "Only a WebSocket's messages are edited. This stream passed unchanged."
        for loaded in self._editing_messages:
            if loaded.is_usable and loaded.matches([Stage.REQUEST_HEAD, Stage.RESPONSE_HEAD], readings):
                add_note(flow, f"An edit of {loaded.name} could not apply. {problem}")
                self._rules.count_problem(loaded, problem)

    def _usable(self) -> list[LoadedRule]:
        return [loaded for loaded in self._changing if loaded.is_usable]

    def _replaces_origin(self, host: str, port: int) -> bool:
        """Whether a mock or a redirect may take this host's place."""
        replacing = [loaded for loaded in self._usable() if not loaded.rewrite or loaded.rewrite.to]
        return any(loaded.hosts.covers(host, port) for loaded in replacing)

    def _names_host(self, host: str, port: int) -> bool:
        return any(loaded.hosts.names(host, port) for loaded in self._usable())

    def _sort_rules(self) -> None:
        assert self._rules, "it has loaded them"
        rules = self._rules.all
        self.throttles = [loaded for loaded in reversed(rules) if isinstance(loaded.rule.action, Throttle)]
        self._changing = [loaded for loaded in rules if isinstance(loaded.rule.action, MockAction | Rewrite)]
        self._editing_messages = [loaded for loaded in rules if loaded.rewrite and loaded.rewrite.paths_in("messages")]
        self.on_load()

    def _poll(self, writer: Writer, proxy: master.Master) -> None:
        writer.flush(timeout=1)  # It opens the capture, by which rules name this tap.
        while not proxy.should_exit.is_set():
            self._try_refresh()
            time.sleep(_POLL_SECONDS)

    def _try_refresh(self) -> None:
        try:
            self.refresh()
        except FlowtapError as error:  # The writer reports a store's faults. The rules that are loaded stay in force.
            logger.debug("flowtap: %s", error)
