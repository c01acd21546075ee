"""The tap: the addon that holds the others, and owns the writer for as long as the proxy runs."""

import asyncio
import atexit
import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from mitmproxy import addonmanager, connection, ctx, http, master
from mitmproxy.proxy.mode_specs import ProxyMode, UpstreamMode
from mitmproxy.utils.human import format_address

from flowtap_addon.client_allowlist import Gate
from flowtap_addon.logs import quieten_mitmproxy
from flowtap_addon.mcp.http import HttpCalls
from flowtap_addon.other_addons import keeps_whole_flows
from flowtap_addon.recorder import Recorder
from flowtap_addon.rules.engine import Mocks
from flowtap_addon.rules.responder import Responder
from flowtap_addon.tunnels import Tunnels
from flowtap_store.db.store import Store
from flowtap_store.db.writer import Writer
from flowtap_store.errors import FlowtapError
from flowtap_store.model.flow import CHARLES_CONTROL_HOST, Flow, Source

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.1


class Tap:
    """`responders` may answer requests that no mock has. `interpret` turns each snapshot into the flows to save.

    A `writer` that is passed in stays the caller's to close.
    """

    name = "flowtap"

    def __init__(
        self,
        *responders: Responder,
        store: Store | None = None,
        source: Source = Source.TAP,
        name: str = "tap",
        writer: Writer | None = None,
        interpret: Callable[[Flow], Iterable[Flow]] | None = None,
        announce: bool = True,
    ) -> None:
        self.writer = writer
        self._store, self._source, self._capture_name = store, source, name
        self._owns_writer, self._announce = writer is None, announce
        self._interpret = interpret or HttpCalls()
        self.mocks = Mocks()
        self._responders: list[Responder] = [self.mocks, *responders]
        self._tunnels = Tunnels(source, self._submit, self._describe, self._is_mocked)
        self._recorder = Recorder(source, self._submit, self._tunnels.first_request)
        self.addons = [Gate(self._describe), *self._responders, self._tunnels]
        self._started = False
        self._ticker: asyncio.TimerHandle | None = None

    def load(self, loader: addonmanager.Loader) -> None:
        loader.add_option("flowtap_db", str, "", "The store: a file or a postgresql:// URL. Default: FLOWTAP_DB.")

    def running(self) -> None:
        self._start()
        self._add_recorder()
        if self._ticker or not self.writer:
            return
        listening = sorted(set(map(format_address, ctx.master.addons.get("proxyserver").listen_addrs())))
        self._describe(listening=listening, upstream=_upstream())
        self._tick()
        _stop_on_hangup()
        if self._announce and self._store:
            where = f"listening on {', '.join(listening)}" if listening else "not listening"
            print(f"flowtap: {where}; storing in {self._store.database}", file=sys.stderr, flush=True)

    def client_connected(self, _: connection.Client) -> None:
        self._start()  # A client can get in before `running`.
        self._add_recorder()

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        self._recorder.begin(flow)  # Here too, since a later addon may hold the hook up, or halt it.

    def done(self) -> None:
        """This runs when the script is reloaded too. The tap then carries on, with its flows in flight."""
        if ctx.master.should_exit.is_set():
            self._stop()
            return
        if self._recorder in ctx.master.addons:
            ctx.master.addons.remove(self._recorder)  # After a reload, `running` adds it again.
        if self.writer:
            self.writer.flush(timeout=_TICK_SECONDS)

    def publish(self) -> None:
        """Hand every flow in flight to the writer now. Call it on the event loop."""
        self._recorder.publish(at_once=True)
        self._tunnels.publish()

    def _start(self) -> None:
        if self._started:
            return
        self._started = True
        try:
            self._store = self._store or Store(ctx.options.flowtap_db)
            if not self.writer:
                self._store.database.check_writable()
                self.writer = Writer(self._store, self._source, self._capture_name)
        except FlowtapError as error:
            logger.error(f"flowtap: {error}")  # During start-up, this makes mitmdump exit.
            return
        atexit.register(self._stop)  # In case the script is removed, or mitmdump exits without `done`.
        if keeps_whole_flows():
            ctx.options.store_streamed_bodies = True
        quieten_mitmproxy()
        for responder in self._responders:
            responder.start(self._store, self.writer)

    def _add_recorder(self) -> None:
        """Put it at the end of the chain, after the user's scripts, in whatever order those were given."""
        if self._recorder not in ctx.master.addons:
            ctx.master.addons.add(self._recorder)

    def _stop(self) -> None:
        atexit.unregister(self._stop)
        if self._ticker:
            self._ticker.cancel()
        self._recorder.stop()
        self._tunnels.stop()
        if self.writer and self._store and self._owns_writer:
            self.writer.close()
            self._store.close()

    def _tick(self) -> None:
        self._ticker = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        self._recorder.publish()
        self._tunnels.publish()

    def _submit(self, flow: Flow, *, block: bool = False) -> None:
        if self.writer and flow.request.host != CHARLES_CONTROL_HOST:
            for interpreted in self._interpret(flow):
                self.writer.submit(interpreted, block=block)

    def _describe(self, **details: Any) -> None:
        if self.writer:
            self.writer.describe(**details)

    def _is_mocked(self, host: str, port: int) -> bool:
        return any(responder.covers(host, port) for responder in self._responders)


def script_tap() -> Tap:
    """The one tap of this mitmdump, however often its script is loaded."""
    return _tap_of(ctx.master)


@cache
def _tap_of(_: master.Master) -> Tap:
    return Tap()


def _upstream() -> str | None:
    modes = map(ProxyMode.parse, ctx.options.mode)
    upstream = next((mode for mode in modes if isinstance(mode, UpstreamMode)), None)
    return f"{upstream.scheme}://{format_address(upstream.address)}" if upstream else None


def _stop_on_hangup() -> None:
    """Closing the terminal would otherwise lose the queue. Windows has no such signal, and nohup ignores it."""
    hangup = getattr(signal, "SIGHUP", None)
    if hangup and threading.current_thread() is threading.main_thread() and signal.getsignal(hangup) is signal.SIG_DFL:
        asyncio.get_running_loop().add_signal_handler(hangup, ctx.master.shutdown)
