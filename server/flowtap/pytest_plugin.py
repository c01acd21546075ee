"""The pytest plugin: the `traffic` fixture, the `recording` marker and `--flowtap-record`.

Every pytest run on the machine imports this module, so it loads the rest of flowtap only when a test asks for it.
"""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from flowtap.testing.proxy import Proxy
    from flowtap.testing.scene import Scene
    from flowtap.testing.traffic import ScopedStore, TestTraffic

_SCENE: "pytest.StashKey[Scene]" = pytest.StashKey()
_PROXY: "pytest.StashKey[Proxy]" = pytest.StashKey()
_SCENE_FIXTURE = "_flowtap_scene"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("flowtap").addoption(
        "--flowtap-record",
        action="store_true",
        help="Run tests marked `recording` against their real origins, and write the recordings of those that pass.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "recording(path, ignore=(), match_body=False): answer the test's requests from this file, offline (flowtap).",
    )


@pytest.fixture
def traffic(_flowtap_scene: "Scene") -> "TestTraffic":
    """This test's HTTP traffic, through a real tap: `traffic.flows("method:POST")`, `traffic.mock(url, status=503)`."""
    return _flowtap_scene.traffic


@pytest.fixture(scope="session")
def _flowtap_tap(pytestconfig: pytest.Config) -> "Iterator[tuple[Proxy, ScopedStore]]":
    from flowtap.testing.proxy import Proxy

    with closing(Proxy()) as proxy:
        from flowtap.testing.traffic import ScopedStore  # While the tap starts.

        with ScopedStore(proxy.db) as store:
            pytestconfig.stash[_PROXY] = proxy
            yield proxy, store
            del pytestconfig.stash[_PROXY]


@pytest.fixture
def _flowtap_scene(request: pytest.FixtureRequest, _flowtap_tap: "tuple[Proxy, ScopedStore]") -> "Iterator[Scene]":
    from flowtap.testing.scene import Scene
    from flowtap_store.errors import FlowtapError

    scene = request.node.stash[_SCENE] = Scene(
        request.node, *_flowtap_tap, records=request.config.option.flowtap_record
    )
    yield scene
    del request.node.stash[_SCENE]
    try:
        scene.end()
    except FlowtapError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Set the scene before the test's other fixtures, so that the clients which they make use the tap."""
    if isinstance(item, pytest.Function) and (
        _SCENE_FIXTURE in item.fixturenames or item.get_closest_marker("recording")
    ):
        known = item._fixtureinfo.name2fixturedefs
        wider = [name for name in item.fixturenames if known.get(name) and known[name][-1].scope != "function"]
        item.fixturenames = list(dict.fromkeys([*wider, _SCENE_FIXTURE, *item.fixturenames]))
    elif proxy := item.config.stash.get(_PROXY, None):
        from flowtap_store.errors import FlowtapError

        with suppress(FlowtapError):  # A tap that has stopped is no fault of this test.
            proxy.call("go_online")  # A client that an earlier test made and cached still uses the tap.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if not (scene := item.stash.get(_SCENE, None)):
        return (yield)
    if scene.problem:
        pytest.fail(scene.problem, pytrace=False)
    scene.point_at_tap()  # A fixture may have cleared the variables.
    try:
        yield
    except Exception as error:
        if misses := scene.take_misses():
            error.add_note(misses)
        raise
    except pytest.skip.Exception:  # A test that skips when its server seems down must not hide a miss.
        if misses := scene.take_misses():
            raise pytest.fail.Exception(misses, pytrace=False) from None
        raise
    if misses := scene.take_misses():
        pytest.fail(misses, pytrace=False)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if scene := item.stash.get(_SCENE, None):
        scene.reports.append(report)
        if report.failed and not scene.problem:
            report.sections.append(("flowtap", scene.account()))
    return report
