"""One pytest run under the tap. It decides who owns the traffic at each moment.

- A test owns what is sent from before its first fixture until its function-scoped fixtures are torn down.
- A wider fixture that a marked test uses owns what its own setup and teardown send, during whichever test they run.
- Only the innermost owner is resumed. The others are suspended.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pytest

from flowtap.testing.context import OwnerContext
from flowtap.testing.fixture_context import FixtureContext
from flowtap.testing.fixture_users import Definition, FixtureUsers, fixtures_of, has_teardown, is_from_project
from flowtap.testing.marker import is_marked, node_name, read_marker
from flowtap.testing.proxy import Proxy
from flowtap.testing.random_log import RandomLogWriter
from flowtap_store.errors import FlowtapError

if TYPE_CHECKING:
    from flowtap.testing.test_context import TestContext
    from flowtap.testing.traffic import ScopedStore


class TapSession:
    """The tap starts when it is first needed, and ends after pytest's last teardown."""

    def __init__(self, session: pytest.Session, deselected: Sequence[pytest.Item]) -> None:
        self.test: TestContext | None = None
        self._config = session.config
        self._records: bool = session.config.option.flowtap_record
        self._users = FixtureUsers(session.items, deselected)
        self._fixtures: list[FixtureContext] = []
        """Those that are set up, in that order."""
        self._live_fixtures: set[Definition] = set()
        """The wider fixtures whose latest setup was outside the tap."""
        self._owners: list[OwnerContext | None] = []
        self._has_tap = False
        self._is_test_online = False
        """Whether the latest test does not use the tap."""

    @cached_property
    def _proxy(self) -> Proxy:
        proxy = Proxy()
        self._config.add_cleanup(proxy.close)
        self._config.add_cleanup(RandomLogWriter(proxy.db.parent).close)
        self._has_tap = True
        return proxy

    @cached_property
    def _store(self) -> "ScopedStore":
        from flowtap.testing.traffic import ScopedStore

        store = ScopedStore(self._proxy.db)
        self._config.add_cleanup(store.close)
        return store

    def go_online(self) -> None:
        """Prepare for a test that does not use the tap. A client that an earlier test made and cached still does."""
        self._is_test_online = True
        if self._has_tap:
            self._proxy.tell("go_online")

    @contextmanager
    def running_test(self, request: pytest.FixtureRequest) -> Iterator["TestContext"]:
        proxy = self._proxy
        from flowtap.testing.test_context import TestContext  # This is slow, so the tap is started first.

        with _errors_as_failures():
            if is_marked(request.node) and not self._records:
                self._tear_down_mismatched_fixtures(request.node)
            test = TestContext(request, proxy, self._store, records=self._records)
        self.test = test
        self._is_test_online = False
        try:
            with self._owned_by(test):
                yield test
                self._link_fixtures(test)
        finally:
            self.test = None
        with _errors_as_failures():
            test.end()

    def setup_problem(self) -> str | None:
        """Return why the current test cannot run, if it cannot."""
        assert self.test, "a test is running"
        return self.test.problem or self._live_fixture_problem(self.test) or self._fixture_problems(self.test)

    def problem_before_skip(self) -> str | None:
        """Describe the requests that went unanswered before the current test was skipped."""
        if not self.test:
            return None
        misses = self.test.take_misses()
        if misses:
            return self.test.problem or misses
        return self._fixture_problems(self.test)

    def problem_after_call(self) -> str | None:
        """Describe how the current test's requests differ from its recording, after its function has passed."""
        assert self.test, "a test is running"
        problem = self.setup_problem() or self.test.take_misses()
        if problem or has_teardown(self.test.request.node):  # A teardown may yet send the remaining writes.
            return problem
        return self.test.unsent_writes()

    def add_report(self, item: pytest.Item, report: pytest.TestReport) -> None:
        for fixture in self._fixtures_of(item):
            if report.when == "setup" and not report.skipped:
                fixture.tests_begun += 1
            if report.when == "call" and report.passed:
                fixture.tests_passed += 1
        if self.test:
            self.test.reports.append(report)
            if report.failed and not self.test.problem:
                report.sections.append(("flowtap", self.test.failure_details()))

    @contextmanager
    def setting_up(self, definition: Definition, request: pytest.FixtureRequest) -> Iterator[None]:
        """Give a wider fixture the traffic of its setup, and later that of its teardown."""
        user = self._users.first_user(definition, request)
        if self.test and is_marked(self.test.request.node):
            user = self.test.request.node
        if user is None:  # It is not for a marked test, but may be torn down during one.
            self._live_fixtures.add(definition)
            _run_finalizers_within(functools.partial(self._owned_by, None), request)
            yield
            return

        self._live_fixtures.discard(definition)
        fixture = self._begin_fixture(definition, request, user)
        try:
            with self._running_fixture(fixture):
                yield
        except BaseException as error:
            fixture.end_setup()
            if fixture.problem:
                error.add_note(fixture.problem)
            raise
        fixture.end_setup()

    def _begin_fixture(
        self, definition: Definition, request: pytest.FixtureRequest, user: pytest.Item
    ) -> FixtureContext:
        fixture = FixtureContext(self._proxy, self._fixture_name(definition, request), definition, request)
        fixture.fixture_ids = [earlier.id for earlier in self._fixtures_of(user)]
        if not self._records:
            fixture.play(self._users.marker_for(definition, request, user))
        self._fixtures.append(fixture)
        if self.test:
            self.test.started_fixtures.append(definition.argname)
        request.addfinalizer(functools.partial(self._end_fixture, fixture))  # The first to be added runs last.
        _run_finalizers_within(functools.partial(self._running_fixture, fixture), request)
        return fixture

    def _end_fixture(self, fixture: FixtureContext) -> None:
        self._fixtures.remove(fixture)
        with _errors_as_failures():
            fixture.end()

    def _fixture_name(self, definition: Definition, request: pytest.FixtureRequest) -> str:
        function_name = definition.argname
        if function_name.startswith("_xunit_"):  # The name that pytest gives `setup_module` depends on the root folder.
            function_name = definition.func.__name__
        name = f"{node_name(request.node)}::{function_name}"
        while any(fixture.name == name for fixture in self._fixtures):  # It overrides a fixture, and uses that.
            name += "+"
        return name

    def _fixtures_of(self, item: pytest.Item) -> list[FixtureContext]:
        """Return the wider fixtures that are set up, and that the test uses."""
        if not self._fixtures:
            return []
        declared = fixtures_of(item)
        requested: set[str] = set()  # With `getfixturevalue`.
        if self.test and self.test.request.node is item:
            requested = set(self.test.request.fixturenames) - {definition.argname for definition in declared}
            requested.update(self.test.started_fixtures)
        return [
            fixture
            for fixture in self._fixtures
            if fixture.definition in declared or fixture.definition.argname in requested
        ]

    def _live_fixture_problem(self, test: "TestContext") -> str | None:
        """Describe a fixture that a marked test has fetched by a name that could not be known before it ran."""
        if not is_marked(test.request.node):
            return None
        for name, definition in test.request._fixture_defs.items():
            if definition in self._live_fixtures and is_from_project(definition):
                return (
                    f"The fixture {name} was set up live, for an earlier test without the recording marker. "
                    f'Declare it: make it an argument of this test, or add @pytest.mark.usefixtures("{name}").'
                )
        return None

    def _fixture_problems(self, test: "TestContext") -> str | None:
        if not test.plays_back:
            return None
        problems = [fixture.problem for fixture in self._fixtures_of(test.request.node)]
        return "\n".join(filter(None, problems)) or None

    def _link_fixtures(self, test: "TestContext") -> None:
        test.fixture_ids = [fixture.id for fixture in self._fixtures_of(test.request.node)]

    def _tear_down_mismatched_fixtures(self, item: pytest.Item) -> None:
        """Have pytest set a fixture up again if the test was recorded with another run of it.

        That happens after recording with `-k` or xdist. The test's requests hold the ids that its own run was given.
        """
        if not self._fixtures:
            return
        try:
            marker = read_marker(item)
            used = [fixture.id for fixture in self._fixtures_of(item)]
            mismatched = self._proxy.call("mismatched_fixtures", path=str(marker.path), test=marker.test, used_ids=used)
        except FlowtapError:  # The test reports that itself.
            return
        for fixture in reversed(self._fixtures[:]):
            if fixture.id in mismatched:
                request: Any = fixture.request
                fixture.definition.finish(request)  # As pytest does when a fixture's parameter changes.

    @contextmanager
    def _running_fixture(self, fixture: FixtureContext) -> Iterator[None]:
        with self._owned_by(fixture):
            try:
                yield
            except BaseException:
                fixture.has_raised = True
                raise

    @contextmanager
    def _owned_by(self, owner: OwnerContext | None) -> Iterator[None]:
        """Suspend the present owner of the traffic for the time of the block. With None, the traffic is nobody's."""
        outer = None
        if self._owners:
            outer = self._owners[-1]
        self._owners.append(owner)
        try:
            self._change_owner(outer, owner)
            yield
        finally:
            self._owners.pop()
            self._change_owner(owner, outer)

    def _change_owner(self, old: OwnerContext | None, new: OwnerContext | None) -> None:
        if old:
            old.suspend()
        if new:
            if new is self.test:
                self._link_fixtures(self.test)
            new.resume()
        elif old and (self._owners or self._is_test_online):
            self._proxy.tell("go_online")


def _run_finalizers_within(make_context: Callable[[], Any], request: pytest.FixtureRequest) -> None:
    """Run each piece of a fixture's teardown in a `with` block. pytest has no hook before a teardown."""
    add_finalizer = request.addfinalizer

    def add_wrapped(finalizer: Callable[[], object]) -> None:
        def wrapped() -> None:
            __tracebackhide__ = True
            with make_context():
                finalizer()

        add_finalizer(wrapped)

    vars(request)["addfinalizer"] = add_wrapped  # The code after a fixture's `yield` is added through it too.


@contextmanager
def _errors_as_failures() -> Iterator[None]:
    try:
        yield
    except FlowtapError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
