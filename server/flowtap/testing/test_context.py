"""One test under the tap: its recording, and what becomes of that when the test ends."""

from typing import override

import pytest

from flowtap.testing.context import OwnerContext
from flowtap.testing.marker import is_marked, node_name, read_marker
from flowtap.testing.notices import show_notices
from flowtap.testing.proxy import Proxy
from flowtap.testing.traffic import ScopedStore, TestTraffic
from flowtap_store.errors import FlowtapError


class TestContext(OwnerContext):
    """Plays a test's recording back, or records it.

    Raises:
        FlowtapError: The test is to be recorded, but its file cannot take that. No request is then sent for nothing.
    """

    __test__ = False

    def __init__(self, request: pytest.FixtureRequest, proxy: Proxy, store: ScopedStore, *, records: bool) -> None:
        item = request.node
        super().__init__(proxy, node_name(item), is_marked=is_marked(item))
        self.request = request
        self.traffic = TestTraffic(proxy, store)
        self.reports: list[pytest.TestReport] = []
        self.started_fixtures: list[str] = []
        """The names of the wider fixtures that were set up during this test."""
        self.problem: str | None = None
        """Why the test's recording cannot be played back."""
        self._store = store
        proxy.call("begin_test")
        if not is_marked(item):
            return
        if records:
            self._marker = read_marker(item)
            proxy.call("check_recordable", path=str(self._marker.path))
            return
        self._redirection.guarded_ports = []
        try:
            self._marker = read_marker(item)
            self._redirection.guarded_ports = proxy.call("play_test", owner_id=self.id, **self._marker.for_worker())
        except FlowtapError as error:
            self.problem = str(error)

    @property
    def has_failed_or_skipped(self) -> bool:
        """Whether any report did not pass. A subtest may fail while the test's last report passes."""
        return not all(report.passed for report in self.reports)

    @property
    def passed(self) -> bool:
        was_called = any(report.when == "call" for report in self.reports)
        return was_called and not self.has_failed_or_skipped

    @override
    def resume(self) -> None:
        super().resume()
        self._store.limit_to(self._proxy.call("flow_id_ranges", owner_id=self.id))

    def begin_call(self) -> None:
        """Prepare for the test function itself. A fixture may have cleared the variables."""
        self._redirection.set_variables()

    def unsent_writes(self) -> str | None:
        """Explain the writes that were recorded for this test, and that it has not sent so far."""
        if not self.plays_back or self.has_failed_or_skipped:
            return None
        return self._unsent_writes()

    def failure_details(self) -> str:
        """Return the text to add to the report of a failed test."""
        try:
            parts = [self.take_misses(), self.traffic.problems_found, self.traffic.listing()]
        except FlowtapError as error:  # Raised from a report's hook, it would end the whole run.
            return str(error)
        return "\n".join(filter(None, parts))

    def end(self) -> None:
        """Check or save the test's traffic, once it is suspended for the last time.

        Raises:
            FlowtapError: The teardown's requests differ from the recording, or the recording cannot be written.
        """
        self._proxy.call("drop_rules")
        try:
            if self.passed and self.plays_back:
                problem = self.take_misses() or self.unsent_writes()
                if problem:
                    raise FlowtapError(problem)
            elif self.passed and self._marker:
                path = str(self._marker.path)
                show_notices(self._proxy.call("record_test", owner_id=self.id, fixture_ids=self.fixture_ids, path=path))
        finally:
            self._proxy.tell("remove_owner", owner_id=self.id)
