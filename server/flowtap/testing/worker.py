"""The tap's side of a pytest run: a process that takes one call a line, and ends when pytest does."""

import json
import signal
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mitmproxy import ctx
from sqlalchemy import select

from flowtap.analysis.lens import Lens
from flowtap.answers.playback import learn_secrets, render_miss
from flowtap.testing.recordings import flows_for, save_flows
from flowtap_addon.launch import TapThread
from flowtap_addon.matching import Matcher, Miss
from flowtap_addon.mcp.http import HttpCalls
from flowtap_addon.playback import Playback
from flowtap_addon.tap import Tap
from flowtap_store.errors import FlowtapError
from flowtap_store.flow import Flow
from flowtap_store.mocks import RuleBook
from flowtap_store.store import Store
from flowtap_store.tables import META
from flowtap_store.units import counted

_MOST_MISSES = 10


class Worker:
    def __init__(self, db: Path) -> None:
        self._store = Store(db)
        self._misses: list[Miss] = []
        self._playback = Playback(None, self._misses.append)
        self._calls = HttpCalls()
        self._trusted: str | None = None
        self._began = 0.0
        self._last_earlier_id = 0
        tap = Tap(self._playback, store=self._store, name="pytest", interpret=self._unless_earlier, announce=False)
        self.proxy = TapThread(tap, confdir=str(db.parent))

    def begin(self) -> dict[str, Any]:
        """Start a test, which is observed until `play` is called."""
        self.go_online()
        self._began = time.time()
        self.flush()
        self._misses.clear()
        with self._store.database.read() as connection:
            self._last_earlier_id = connection.execute(select(META.c.last_id)).scalar_one()
        return {"port": self.proxy.port, "ca_file": str(self.proxy.ca_file), "last_earlier_id": self._last_earlier_id}

    def play(self, path: str, test: str, ignore: list[str], match_body: bool) -> list[int]:
        """Return the ports of the recording's origins."""
        self.stay_offline()  # Also if the recording cannot be read.
        self._playback.matcher = matcher = Matcher(flows_for(Path(path), test), ignore=ignore, match_body=match_body)
        return list({flow.request.port for flow in matcher.flows if flow.request.port})

    def go_online(self) -> None:
        self._playback.matcher = None

    def stay_offline(self) -> None:
        self._playback.matcher = Matcher()

    def trust(self, ca_file: str | None) -> None:
        """Verify origins against this file, or else against the public authorities."""
        if ca_file != self._trusted:  # Setting an option reconfigures every addon, which takes milliseconds.
            self._trusted = ca_file
            ctx.master.event_loop.call_soon_threadsafe(setattr, ctx.options, "ssl_verify_upstream_trusted_ca", ca_file)

    def flush(self) -> None:
        self.proxy.flush()

    def load_mocks(self) -> None:
        self.proxy.tap.mocks.refresh()
        self.flush()

    def drop_mocks(self) -> None:
        book = RuleBook(self._store)
        if ids := [rule.id for rule, _ in book.standing()]:
            book.remove(ids)
            self.proxy.tap.mocks.refresh()

    def take_misses(self) -> list[str]:
        """The requests that went unanswered since the last call, masked whatever the settings say."""
        misses = self._misses[:]
        del self._misses[: len(misses)]
        if not (misses and self._playback.matcher):
            return []
        self.flush()
        learn_secrets(self._playback.matcher.flows, lens := Lens(self._store, masked=True))
        distinct = list({(miss.sent.method, miss.sent.url, miss.differences): miss for miss in misses}.values())
        texts = [render_miss(miss, lens) for miss in distinct[:_MOST_MISSES]]
        if rest := distinct[_MOST_MISSES:]:
            texts.append(f"And {counted(len(rest), 'more request')}.")
        return texts

    def record(self, path: str, test: str) -> int:
        self.flush()
        return save_flows(Path(path), test, self._store, f"id:>{self._last_earlier_id}")

    def _unless_earlier(self, flow: Flow) -> Iterable[Flow]:
        """An exchange or an idle connection that outlives its test is no part of the next."""
        return [found for found in self._calls(flow) if flow.started >= self._began]


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for pytest, which still has a test to tear down.
    replies, sys.stdout = sys.stdout, sys.stderr
    worker = Worker(Path(sys.argv[1]))
    with worker.proxy:
        for serial, method, arguments in map(json.loads, sys.stdin):
            try:
                reply = [serial, getattr(worker, method)(**arguments), None]
            except FlowtapError as error:
                reply = [serial, None, str(error)]
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
