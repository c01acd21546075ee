"""The tap: the addon that holds the others, and owns the writer for as long as the proxy runs."""

import asyncio
import atexit
import gc
import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Unpack

from mitmproxy import addonmanager, connection, ctx, http, master
from mitmproxy.options import CONF_BASENAME
from mitmproxy.proxy.layer import NextLayer
from mitmproxy.proxy.mode_specs import ProxyMode, RegularMode, UpstreamMode
from mitmproxy.utils.human import format_address

from flowtap_addon.client_allowlist import ClientAllowlist
from flowtap_addon.ignored_hosts import IgnoredFlows
from flowtap_addon.logs import mask_output
from flowtap_addon.mcp.http import HttpCalls
from flowtap_addon.origins import OriginAccess
from flowtap_addon.other_addons import keeps_whole_flows
from flowtap_addon.page_loads import PageLoads
from flowtap_addon.plaintext_http2 import recognise_http2
from flowtap_addon.pruner import Pruner
from flowtap_addon.quick_hooks import call_hooks_directly
from flowtap_addon.recorder import HttpRecorder
from flowtap_addon.rules.engine import RuleEngine
from flowtap_addon.rules.responder import Responder
from flowtap_addon.rules.throttle.addon import Throttler
from flowtap_addon.tunnels.recorder import TunnelRecorder
from flowtap_store.db.captures import CaptureDetails
from flowtap_store.db.store import Store
from flowtap_store.db.writer import Writer
from flowtap_store.errors import FlowtapError
from flowtap_store.model.flow import CHARLES_CONTROL_HOST, Flow, Source
from flowtap_store.model.viewer_requests import is_viewer_request
from flowtap_store.settings import settings

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_THREAD_SWITCH_SECONDS = 0.001
"""How long the event loop may wait for the writer's thread, after each system call. Python's default is 5 ms."""
_OBJECTS_PER_COLLECTION = 10_000
"""By default the garbage collector runs every few requests, and mostly finds them still in flight."""


class TapAddon:
    """Records the traffic of the mitmproxy that it is added to.

    Args:
        responders: Addons that may answer the requests that no mock has answered.
        store: The store, or its location. By default, the one that the `flowtap_db` option names.
        name: The name of the capture.
        writer: A writer to use in place of a new one. The caller closes it.
        interpret: Turns each snapshot into the flows to save. By default, it recognises MCP calls.
        announce: Whether to print where the tap listens.
        standalone: Whether it runs by itself, not for one program. Only then is it shared, and only then does it prune.
    """

    name = "flowtap"

    def __init__(
        self,
        *responders: Responder,
        store: Store | str | None = None,
        source: Source = Source.TAP,
        name: str = "tap",
        writer: Writer | None = None,
        interpret: Callable[[Flow], Iterable[Flow]] | None = None,
        announce: bool = True,
        standalone: bool = False,
    ) -> None:
        self._store = Store(store) if isinstance(store, str) else store
        self.writer = writer
        self.rules = RuleEngine()
        self._source = source
        self._capture_name = name
        self._owns_writer = writer is None
        self._announce = announce
        self._is_standalone = standalone
        self._pruner: Pruner | None = None
        self._interpret = interpret or HttpCalls()
        self._origins = OriginAccess()
        self._responders: list[Responder] = [self.rules, *responders]
        self._tunnels = TunnelRecorder(source, self._submit, self._describe, self._is_covered_by_rule)
        self._recorder = HttpRecorder(source, self._submit, self._tunnels.take_for_request)
        self.rules.on_load = Throttler(self.rules, self._recorder, self._tunnels).apply_soon
        self._ignored = IgnoredFlows(self._describe)
        self._pages = PageLoads()
        self._started = False
        self._next_tick: asyncio.TimerHandle | None = None
        self.addons = [ClientAllowlist(self._describe), self._pages, *self._responders, self._tunnels, self._origins]

    def store(self) -> Store:
        """Return the store that was given, or else the one that the options name.

        It is no property: mitmproxy reads every attribute of an addon before it has applied `--set`.
        """
        if self._store is None:
            self._store = Store(ctx.options.flowtap_db)
        return self._store

    def load(self, loader: addonmanager.Loader) -> None:
        loader.add_option("flowtap_db", str, "", "The store: a file or a postgresql:// URL. Default: FLOWTAP_DB.")

    def running(self) -> None:
        self._start()
        self._add_recorder()
        if self._next_tick or not self.writer:  # The script was reloaded, or the store cannot be opened.
            return
        sockets = ctx.master.addons.get("proxyserver").listen_addrs()
        listening = sorted(set(map(format_address, sockets)))
        self._describe(listening=listening, upstream=_upstream_proxy(), is_standalone=self._is_standalone)
        self._describe(proxy_port=_proxy_port(), ca_file=str(ca_file()), ignored_hosts=list(settings().ignore_hosts))
        self._tick()
        if self._is_standalone and (settings().keep or settings().max_store):
            self._pruner = Pruner(self.store(), self._describe)
        _stop_on_hangup()
        if self._announce:
            _print_announcement(listening, self.store())

    def client_connected(self, _: connection.Client) -> None:
        self._start()  # A client can connect before `running`.
        self._add_recorder()

    def next_layer(self, next_layer: NextLayer) -> None:
        recognise_http2(next_layer)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        self._recorder.begin(flow)  # A later addon may delay this hook, or stop it before it reaches the recorder.

    def done(self) -> None:
        """Stop, unless the script is only being reloaded. Then the tap goes on, and keeps its flows in flight."""
        if ctx.master.should_exit.is_set():
            self._stop()
            return
        if self._recorder in ctx.master.addons:
            ctx.master.addons.remove(self._recorder)  # After a reload, `running` adds it again.
        if self.writer:
            self.writer.flush(timeout=_TICK_SECONDS)

    def publish(self) -> None:
        """Give every flow in flight to the writer now. Call it on the event loop."""
        self._recorder.publish(at_once=True)
        self._tunnels.publish()

    def _start(self) -> None:
        if self._started:
            return
        self._started = True
        try:
            if not self.writer:
                self.store().database.check_writable()
                self.writer = Writer(self.store(), self._source, self._capture_name)
        except FlowtapError as error:
            logger.error(f"flowtap: {error}")  # During start-up, this makes mitmdump exit.
            return
        atexit.register(self._stop)  # In case the script is removed, or mitmdump exits without `done`.
        if keeps_whole_flows():
            ctx.options.store_streamed_bodies = True
        call_hooks_directly(ctx.master.addons)
        sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        _filter_mitmproxy_log()
        mask_output(self.store())
        for responder in self._responders:
            responder.start(self.store(), self.writer)

    def _add_recorder(self) -> None:
        """Put the recorder at the end of the chain, after all of the user's scripts."""
        if self._recorder not in ctx.master.addons:
            ctx.master.addons.add(self._recorder)

    def _stop(self) -> None:
        atexit.unregister(self._stop)
        if self._next_tick:
            self._next_tick.cancel()
        if self._pruner:
            self._pruner.stop()
        self._recorder.stop()
        self._tunnels.stop()
        self._origins.close()
        if self.writer and self._owns_writer:
            self.writer.close()
            self.store().close()

    def _tick(self) -> None:
        self._next_tick = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        self._recorder.publish()
        self._tunnels.publish()

    def _submit(self, flow: Flow, *, block: bool = False) -> None:
        if is_viewer_request(flow.method, flow.url):
            return
        flow = self._pages.add_to(flow)
        if self.writer and flow.request.host != CHARLES_CONTROL_HOST and not self._ignored.take(flow):
            for interpreted in self._interpret(flow):
                self.writer.submit(interpreted, block=block)

    def _describe(self, **details: Unpack[CaptureDetails]) -> None:
        if self.writer:
            self.writer.describe(**details)

    def _is_covered_by_rule(self, host: str, port: int) -> bool:
        return any(responder.covers(host, port) for responder in self._responders)


def script_tap() -> TapAddon:
    """Return the one tap of this mitmdump, however often its script is loaded."""
    return _tap_of(ctx.master)


@cache
def _tap_of(_: master.Master) -> TapAddon:
    return TapAddon(standalone=True)


def ca_file() -> Path:
    """Return the file that holds the certificate of the running mitmproxy's CA."""
    return Path(ctx.options.confdir).expanduser().absolute() / f"{CONF_BASENAME}-ca-cert.pem"


def _proxy_port() -> int | None:
    """Return the port on which a client on loopback finds an HTTP proxy."""
    for server in ctx.master.addons.get("proxyserver").servers:
        if isinstance(server.mode, RegularMode | UpstreamMode):
            for host, port, *_ in server.listen_addrs:
                if host in ("127.0.0.1", "0.0.0.0"):
                    return int(port)
    return None


def _upstream_proxy() -> str | None:
    for mode in map(ProxyMode.parse, ctx.options.mode):
        if isinstance(mode, UpstreamMode):
            return f"{mode.scheme}://{format_address(mode.address)}"
    return None


def _print_announcement(listening: list[str], store: Store) -> None:
    state = "not listening"
    if listening:
        state = f"listening on {', '.join(listening)}"
    print(f"flowtap: {state}; storing in {store.database}", file=sys.stderr, flush=True)


def _stop_on_hangup() -> None:
    """Stop cleanly when the terminal closes, so that the queued flows are saved."""
    hangup = getattr(signal, "SIGHUP", None)  # Windows has none.
    if not hangup or threading.current_thread() is not threading.main_thread():
        return
    if signal.getsignal(hangup) is signal.SIG_DFL:  # Under nohup, it stays ignored.
        asyncio.get_running_loop().add_signal_handler(hangup, ctx.master.shutdown)


def _filter_mitmproxy_log() -> None:
    """Keep out of the log the lines that the tap causes, and those that report no fault."""
    connection_log = logging.getLogger("mitmproxy.proxy.server")
    connection_log.addFilter(_is_not_about_streaming)
    if "termlog_verbosity" in ctx.options and ctx.options.termlog_verbosity in ("warn", "error"):
        connection_log.setLevel(logging.WARNING)  # This saves the time to make lines that nobody sees.
    logging.getLogger("asyncio").addFilter(_is_not_a_cancellation)


def _is_not_about_streaming(record: logging.LogRecord) -> bool:
    # mitmproxy logs a line for each streamed body, and we stream them all.
    return not str(record.msg).startswith("Streaming re")


def _is_not_a_cancellation(record: logging.LogRecord) -> bool:
    # Python 3.12.1 logs a traceback for each connection that is open when the proxy stops.
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
