"""A class, module, package or session fixture under the tap, from its setup to the end of its teardown."""

from typing import Any, override

import pytest

from flowtap.testing.child_processes import set_variables
from flowtap.testing.context import OwnerContext
from flowtap.testing.marker import RecordingMarker
from flowtap.testing.notices import show_notices
from flowtap.testing.proxy import Proxy
from flowtap_store.errors import FlowtapError


class FixtureContext(OwnerContext):
    def __init__(
        self, proxy: Proxy, name: str, definition: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> None:
        super().__init__(proxy, name, is_marked=True)
        self.definition = definition
        self.request = request
        self.problem: str | None = None
        """How the setup's requests differ from the recording. Every marked test that uses the fixture fails for it."""
        self.tests_begun = 0
        self.tests_passed = 0
        self.has_raised = False
        self._load_problem: str | None = None
        self._overridden_variables: dict[str, str | None] = {}

    def play(self, marker: RecordingMarker | None) -> None:
        """Answer the fixture's requests from the recording of a test that uses it. Without a marker, answer none."""
        self._marker = marker
        self._redirection.guarded_ports = []
        if not marker:
            return
        try:
            self._redirection.guarded_ports = self._proxy.call("play_fixture", owner_id=self.id, **marker.for_worker())
        except FlowtapError as error:  # It matters only if the fixture sends something.
            self._load_problem = str(error)

    def end_setup(self) -> None:
        self._proxy.call("end_setup", owner_id=self.id)
        if self.plays_back:
            self.problem = self._describe_problem(in_teardown=False, expects_writes=not self.has_raised)

    def end(self) -> None:
        """Check or save the traffic of the teardown.

        Raises:
            FlowtapError: It differs from the recording, or the recording cannot be written.
        """
        set_variables(self._overridden_variables)
        try:
            if not self.plays_back:
                show_notices(self._proxy.call("record_fixture", owner_id=self.id, test_count=self.tests_begun))
                return
            # A teardown often cleans up after each test, and so has less to send when only some of them have run.
            ran_as_recorded = self.tests_passed >= self._proxy.call("recorded_test_count", owner_id=self.id)
            expects_writes = ran_as_recorded and not self.has_raised and not self.problem
            problem = self._describe_problem(in_teardown=True, expects_writes=expects_writes)
            if problem:
                raise FlowtapError(problem)
        finally:
            self._proxy.tell("remove_owner", owner_id=self.id)

    def _describe_problem(self, *, in_teardown: bool, expects_writes: bool) -> str | None:
        problem = self.take_misses()
        if problem:
            problem = self._load_problem or problem
        elif expects_writes:
            problem = self._unsent_writes(in_teardown=in_teardown)
        if not problem:
            return None
        phase = "teardown" if in_teardown else "setup"
        return f"In the {phase} of the fixture {self.name}:\n{problem}"

    @override
    def _undo_redirection(self) -> None:
        """Keep the proxy and CA variables that the fixture has set itself, until it ends.

        When the fixture restores them, it brings back the tap's values. So `end` restores them again.
        """
        self._overridden_variables = self._redirection.undo(keep_changes=True) | self._overridden_variables
