"""Running a tap without a script: as this process's main job, or in a background thread."""

import asyncio
import os
import sys
import threading
from argparse import Namespace
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self

from mitmproxy import addons, master, options
from mitmproxy.tools import cmdline, dump, main

from flowtap_addon.tap import Tap
from flowtap_store.errors import RefusedError

_START_SECONDS = 60


def _install(proxy: master.Master, tap: Tap) -> None:
    """Put the tap where a script would be: before mitmproxy's own rewriting and saving."""
    chain = proxy.addons.chain
    chain.insert(chain.index(proxy.addons.get("scriptloader")) + 1, proxy.addons.register(tap))


def _shut_down_at_eof(proxy: master.Master) -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    proxy.shutdown()


def run_tap(tap: Tap, arguments: Sequence[str], *, until_stdin_closes: bool = False) -> None:
    """Be mitmdump with these arguments, until a signal. Call it on the main thread."""

    class TapMaster(dump.DumpMaster):
        def __init__(self, settings: options.Options) -> None:
            super().__init__(settings)
            _install(self, tap)
            if until_stdin_closes:
                threading.Thread(target=_shut_down_at_eof, args=(self,), daemon=True).start()

    def flow_filter(parsed: Namespace) -> dict[str, str]:
        """What mitmdump does with its positional arguments."""
        names = ("save_stream_filter", "readfile_filter", "dumper_filter") if parsed.filter_args else ()
        return dict.fromkeys(names, " ".join(parsed.filter_args))

    sys.argv[1:] = arguments  # mitmdump reads them from there too, to explain a mistake.
    main.run(TapMaster, cmdline.mitmdump, arguments, flow_filter)


class TapThread:
    """A silent tap on a free loopback port. mitmproxy's state is global, so a process can have one at a time."""

    port: int
    ca_file: Path

    def __init__(self, tap: Tap, **mitmproxy_options: Any) -> None:
        self.tap = tap
        self._options = {"listen_host": "127.0.0.1", "listen_port": 0} | mitmproxy_options
        self._ready: Future[master.Master] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), name="flowtap-tap", daemon=True)

    def __enter__(self) -> Self:
        """
        Raises:
            RefusedError: It cannot listen, or has no CA.
        """
        self._thread.start()
        proxy = self._ready.result(_START_SECONDS)
        if not (addresses := proxy.addons.get("proxyserver").listen_addrs()):
            self.__exit__()
            raise RefusedError(f"The tap cannot listen on port {self._options['listen_port']}. Choose another.")
        self.port = addresses[0][1]
        self.ca_file = Path(proxy.options.confdir).expanduser() / f"{options.CONF_BASENAME}-ca-cert.pem"
        if not self.ca_file.is_file():
            self.__exit__()
            raise RefusedError(f"The tap cannot keep its CA in {self.ca_file.parent}. Make that a writable folder.")
        return self

    def __exit__(self, *_: object) -> None:
        self._ready.result().shutdown()
        self._thread.join()

    def flush(self) -> None:
        """Wait until the store holds everything that has passed so far, in flight or not."""

        async def publish() -> None:
            await asyncio.sleep(0)  # A client has its last byte a moment before the hook that ends the flow.
            self.tap.publish()

        asyncio.run_coroutine_threadsafe(publish(), self._ready.result().event_loop).result()
        if self.tap.writer:
            self.tap.writer.flush()

    def running(self) -> None:
        """A hook. This object is the last addon, so everything else has started."""
        self._ready.set_result(self._proxy)

    async def _run(self) -> None:
        try:
            self._proxy = master.Master(options.Options())
            self._proxy.addons.add(*addons.default_addons(), self)
            _install(self._proxy, self.tap)
            self._proxy.options.update(**self._options)
        except Exception as error:
            self._ready.set_exception(error)
        else:
            await self._proxy.run()
