"""The tap's side of a pytest run: a process that takes one call a line, and ends when pytest does."""

import functools
import json
import os
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from flowtap.analysis.read_context import ReadContext
from flowtap.capture.playback import learn_secrets
from flowtap.render.playback import render_miss
from flowtap.testing.owners import Owner
from flowtap.testing.random_log import RandomLogReader
from flowtap.testing.recording_file import check_recordable, read_recording_file
from flowtap.testing.recording_writer import RecordingWriter, label_key
from flowtap_addon.earlier_proxy import earlier_proxy_addons
from flowtap_addon.embedded import TapThread
from flowtap_addon.launch import ParentPipe
from flowtap_addon.mcp.http import HttpCalls
from flowtap_addon.rules.matching.matcher import Matcher, Miss
from flowtap_addon.rules.matching.strict import StrictMatcher
from flowtap_addon.rules.playback import Playback
from flowtap_addon.tap import TapAddon
from flowtap_store.db.rules import RuleBook
from flowtap_store.db.store import Store
from flowtap_store.errors import FlowtapError, UsageError
from flowtap_store.model.flow import Flow
from flowtap_store.units import counted

_MAX_EXPLAINED_MISSES = 10


class TapWorker:
    """Runs the tap for pytest. Its public methods are what `Proxy.call` can run."""

    def __init__(self, db: Path) -> None:
        self._store = Store(db)
        self._writer = RecordingWriter(self._store)
        random_log = RandomLogReader(db.parent)
        self._make_matcher = functools.partial(StrictMatcher, label_key=label_key, is_random=random_log.has)
        self._owners: dict[int, Owner] = {}
        self._current: Owner | None = None
        self._playback = Playback(None, self._add_miss)
        self._calls = HttpCalls()
        self._test_began = 0.0
        tap = TapAddon(self._playback, store=self._store, name="pytest", interpret=self._interpret, announce=False)
        with suppress(UsageError):  # An unusable proxy must not fail the tests that need no network.
            tap.addons += earlier_proxy_addons(os.environ)
        self.thread = TapThread(tap, db.parent, confdir=str(db.parent))

    # The tap.

    def trust(self, ca_files: list[str]) -> None:
        """Verify origins against these files too, in place of the previous ones."""
        self.thread.also_trust(*map(Path, ca_files))

    def flush(self) -> None:
        self.thread.flush()

    def load_rules(self) -> None:
        self.thread.tap.rules.refresh()
        self.flush()

    def drop_rules(self) -> None:
        book = RuleBook(self._store)
        rule_ids = book.stored_ids()
        if rule_ids:
            book.remove(rule_ids)
            self.thread.tap.rules.refresh()

    # Who owns the traffic.

    def add_owner(self, owner_id: int, name: str) -> None:
        self._owners[owner_id] = Owner(name)

    def remove_owner(self, owner_id: int) -> None:
        del self._owners[owner_id]

    def begin_test(self) -> None:
        self._test_began = time.time()

    def end_setup(self, owner_id: int) -> None:
        fixture = self._owners[owner_id]
        fixture.setup_range_count = len(fixture.id_ranges)

    def resume(self, owner_id: int, fixture_ids: list[int], offline: bool) -> None:
        owner = self._owners[owner_id]
        first_id = self._next_flow_id()
        owner.id_ranges.append(range(first_id, first_id))
        self._current = owner
        if offline:
            owner.matcher.continue_from([fixture.matcher for fixture in self._find_owners(fixture_ids)])
            self._playback.matcher = owner.matcher
        else:
            self.go_online()

    def suspend(self) -> None:
        if self._playback.matcher:
            self._playback.matcher = Matcher()  # It answers nothing.
        if self._current:
            ranges = self._current.id_ranges
            ranges[-1] = range(ranges[-1].start, self._next_flow_id())
        self._current = None

    def go_online(self) -> None:
        self._playback.matcher = None

    def flow_id_ranges(self, owner_id: int) -> list[tuple[int, int | None]]:
        return self._owners[owner_id].flow_id_ranges()

    # Playing back.

    def play_test(self, owner_id: int, path: str, test: str, ignore: list[str], match_body: bool | None) -> list[int]:
        """Load the test's flows, and return the ports of their origins."""
        file = read_recording_file(Path(path))
        flows = file.flows_of_test(test)
        is_own = flows is not None
        if flows is None:
            flows = file.flows_for_new_test()
        matcher = self._make_matcher(flows, ignore=ignore, match_body=match_body, expects_all=is_own)
        self._owners[owner_id].matcher = matcher
        return _ports(flows)

    def play_fixture(
        self, owner_id: int, path: str, test: str, ignore: list[str], match_body: bool | None
    ) -> list[int]:
        """Load the run of the fixture that the test was recorded with, and return the ports of its origins."""
        fixture = self._owners[owner_id]
        fixture.path = Path(path)
        file = read_recording_file(fixture.path)
        fixture.played_run = file.run_for(fixture.name, test)
        if fixture.played_run:
            flows = fixture.played_run.flows
            is_own = True
        else:
            flows = file.flows_for_new_fixture(fixture.name)
            is_own = False
        fixture.matcher = self._make_matcher(flows, ignore=ignore, match_body=match_body, expects_all=is_own)
        return _ports(flows)

    def mismatched_fixtures(self, path: str, test: str, used_ids: list[int]) -> list[int]:
        """List the fixtures that are set up from other flows than they would be if this test ran alone."""
        file = read_recording_file(Path(path))
        unfit = []
        for owner_id, fixture in self._owners.items():
            needed = file.run_for(fixture.name, test)
            played = fixture.played_run
            if needed:
                fits = played is not None and played.digest == needed.digest
            elif owner_id in used_ids:
                fits = played is None and (fixture.path == Path(path) or not fixture.has_flows)
            else:
                fits = True
            if not fits:
                unfit.append(owner_id)
        return unfit

    def take_misses(self, owner_id: int) -> list[str]:
        """Explain the requests that went unanswered since the last call."""
        owner = self._owners[owner_id]
        misses = owner.misses[:]
        del owner.misses[: len(misses)]
        distinct = {(miss.sent.method, miss.sent.url, miss.problem, miss.differences): miss for miss in misses}
        return self._explain(list(distinct.values()), owner)

    def unsent_writes(self, owner_id: int, in_teardown: bool) -> list[str]:
        """Explain the recorded writes that were not sent: those of a fixture's teardown, or else all others."""
        owner = self._owners[owner_id]
        teardown_keys = set()
        if owner.played_run:
            teardown_keys = {flow.key for flow in owner.played_run.teardown}
        unsent = [flow for flow in owner.matcher.unsent_writes() if (flow.key in teardown_keys) == in_teardown]
        return self._explain([Miss(flow, "is in the recording, but was never sent") for flow in unsent], owner)

    def recorded_test_count(self, owner_id: int) -> int:
        """Return how many tests had used the fixture when its teardown was recorded."""
        run = self._owners[owner_id].played_run
        if run is None:
            return 0
        return run.test_count

    # Recording.

    def check_recordable(self, path: str) -> None:
        check_recordable(Path(path))

    def record_test(self, owner_id: int, fixture_ids: list[int], path: str) -> list[str]:
        test = self._owners[owner_id]
        test.fixtures = self._find_owners(fixture_ids)
        self._writer.save_test(test, Path(path).resolve())
        return self._writer.take_notices()

    def record_fixture(self, owner_id: int, test_count: int) -> list[str]:
        fixture = self._owners[owner_id]
        fixture.test_count = test_count
        self._writer.save_fixture(fixture)
        return self._writer.take_notices()

    def _find_owners(self, owner_ids: list[int]) -> list[Owner]:
        """Return the owners that still exist. A fixture is torn down early when its parameter changes."""
        return [self._owners[owner_id] for owner_id in owner_ids if owner_id in self._owners]

    def _next_flow_id(self) -> int:
        self.flush()  # So that every exchange that has begun has its id.
        return self._store.last_id() + 1

    def _add_miss(self, miss: Miss) -> None:
        owner = self._current
        if owner:
            owner.misses.append(miss)

    def _explain(self, misses: list[Miss], owner: Owner) -> list[str]:
        """Describe the misses. They are masked whatever the settings say, since test logs are kept and shared."""
        if not misses:
            return []
        self.flush()
        context = ReadContext(self._store, masked=True, learns_from_decoders=True)
        learn_secrets(owner.matcher.flows, context)
        texts = [render_miss(miss, context) for miss in misses[:_MAX_EXPLAINED_MISSES]]
        if len(misses) > _MAX_EXPLAINED_MISSES:
            texts.append(f"And {counted(len(misses) - _MAX_EXPLAINED_MISSES, 'more request')}.")
        return texts

    def _interpret(self, flow: Flow) -> Iterable[Flow]:
        """Return the flows to save. An exchange or an idle connection that began before this test is left out."""
        flows = self._calls(flow)  # It must see every snapshot, or it would keep an ended exchange for ever.
        if flow.started < self._test_began:
            return ()
        return flows


def _ports(flows: list[Flow]) -> list[int]:
    return list({flow.request.port for flow in flows if flow.request.port})


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for pytest, which still has a test to tear down.
    parent = ParentPipe()
    worker = TapWorker(Path(sys.argv[1]))
    with worker.thread:
        parent.send_address(worker.thread.address_for_programs())
        for call_id, method, arguments in map(json.loads, sys.stdin):
            try:
                reply = [call_id, getattr(worker, method)(**arguments), None]
            except FlowtapError as error:
                reply = [call_id, None, str(error)]
            parent.send(reply)


if __name__ == "__main__":
    main()
