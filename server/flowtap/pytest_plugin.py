"""The pytest plugin: the `traffic` fixture, the `recording` marker and `--flowtap-record`.

Every pytest run on the machine imports this module, so it loads the rest of flowtap only when a test asks for it.
"""

from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from flowtap.testing.session import TapSession
    from flowtap.testing.test_context import TestContext
    from flowtap.testing.traffic import TestTraffic

_SESSION: "pytest.StashKey[TapSession]" = pytest.StashKey()
_DESELECTED: pytest.StashKey[list[pytest.Item]] = pytest.StashKey()
_CONTEXT_FIXTURE = "_flowtap_context"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("flowtap").addoption(
        "--flowtap-record",
        action="store_true",
        help="Run tests marked `recording` against their real origins, and write the recordings of those that pass.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "recording(path, ignore=(), match_body=None): answer the test's requests from this file, offline (flowtap).",
    )


@pytest.fixture
def traffic(_flowtap_context: "TestContext") -> "TestTraffic":
    """This test's HTTP traffic, through a real tap: `traffic.flows("method:POST")`, `traffic.mock(url, status=503)`."""
    return _flowtap_context.traffic


@pytest.fixture
def _flowtap_context(request: pytest.FixtureRequest) -> "Iterator[TestContext]":
    with _tap_session(request.session).running_test(request) as context:
        yield context


def pytest_deselected(items: Sequence[pytest.Item]) -> None:
    for item in items:
        if isinstance(item, pytest.Item):  # Other plugins report objects that are not tests here.
            item.config.stash.setdefault(_DESELECTED, []).append(item)


def pytest_collection_finish(session: pytest.Session) -> None:
    """Create the session before the first test, since an unmarked test may set up a marked test's fixture."""
    if any(item.get_closest_marker("recording") for item in session.items):
        _tap_session(session)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    """Put the tap before all of the test's fixtures, so that the clients which they make use it."""
    session = item.config.stash.get(_SESSION, None)
    if isinstance(item, pytest.Function) and _uses_tap(item):
        item.fixturenames = _with_context_first(item)
    elif session:
        session.go_online()
    try:
        return (yield)
    except pytest.skip.Exception:
        _fail_skip_after_miss(item)
        raise


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, Any, Any]:
    session = request.config.stash.get(_SESSION, None)
    if not session or fixturedef.scope == "function":
        return (yield)
    with session.setting_up(fixturedef, request):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    session = item.config.stash.get(_SESSION, None)
    if not session or not session.test:
        return (yield)
    _fail_if_problem(session.setup_problem())
    session.test.begin_call()
    try:
        yield
    except Exception as error:
        misses = session.test.take_misses()
        if misses:
            error.add_note(misses)
        raise
    except pytest.skip.Exception:
        _fail_skip_after_miss(item)
        raise
    _fail_if_problem(session.problem_after_call())


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    session = item.config.stash.get(_SESSION, None)
    if session:
        session.add_report(item, report)
    return report


def _tap_session(session: pytest.Session) -> "TapSession":
    from flowtap.testing.session import TapSession

    stash = session.config.stash
    if _SESSION not in stash:
        stash[_SESSION] = TapSession(session, stash.get(_DESELECTED, []))
    return stash[_SESSION]


def _uses_tap(item: pytest.Function) -> bool:
    return _CONTEXT_FIXTURE in item.fixturenames or item.get_closest_marker("recording") is not None


def _with_context_first(item: pytest.Function) -> list[str]:
    """Order the test's fixtures. A test that only observes leaves its wider fixtures outside the tap."""
    before = []
    if not item.get_closest_marker("recording"):
        known = item._fixtureinfo.name2fixturedefs
        before = [name for name in item.fixturenames if known.get(name) and known[name][-1].scope != "function"]
    return list(dict.fromkeys([*before, _CONTEXT_FIXTURE, *item.fixturenames]))


def _fail_skip_after_miss(item: pytest.Item) -> None:
    """Fail a test that is being skipped after an unanswered request, which made its server seem down."""
    session = item.config.stash.get(_SESSION, None)
    if session:
        _fail_if_problem(session.problem_before_skip())


def _fail_if_problem(problem: str | None) -> None:
    if problem:
        raise pytest.fail.Exception(problem, pytrace=False) from None
