"""The plugin, in a user's project.

Each pytest run starts a tap, which takes seconds. So the project has a folder for each scenario, a few runs cover all
the folders, and each test here checks one folder's results.
"""

import itertools
import json
import re
import secrets
import shutil
import uuid
from pathlib import Path

import pytest

from flowtap.formats.reading import read_flows
from tests.server.testing import project_sources as sources
from tests.server.testing.project import PASSWORD, TOKEN, Project
from tests.support.flows import make_flow
from tests.support.origin import serve_origin

pytest_plugins = ["pytester"]

EXAMPLE = Path(__file__).parents[3] / "examples" / "pytest"


def endless_lines(handler):
    handler.begin(200, [("Transfer-Encoding", "chunked")])
    handler.chunk(b"first\n")


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    ids = itertools.count(1)
    with serve_origin(tmp_path_factory.mktemp("origin")) as origin:
        origin.routes |= {
            "/login": lambda handler: handler.reply({"access_token": TOKEN}),
            "/whoami": lambda handler: handler.reply({"name": handler.headers["X-Name"]}),
            "/silent": lambda handler: setattr(handler, "close_connection", True),
            "/lines": endless_lines,
            "/pay": lambda handler: handler.reply({"done": True}),
            "/upload": lambda handler: handler.reply({"done": True}),
            "/quote": lambda handler: handler.reply({"quote": str(uuid.uuid4())}),
            "/items": lambda handler: handler.reply({"nextPageToken": TOKEN}),
            "/feed": lambda handler: handler.reply({"next": "cursor-02"}),
            # The shop never gives the same token or id twice.
            "/signin": lambda handler: handler.reply({"access_token": f"tok-{secrets.token_hex(12)}"}),
            "/new": lambda handler: handler.reply({"id": next(ids)}),
            "/logout": lambda handler: handler.reply({}),
        }
        yield origin
        origin.release.set()


@pytest.fixture(scope="module")
def project(tmp_path_factory, origin, closed_port):
    project = Project(tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("home"), origin, closed_port)
    for name in ("observing", "playing", "cassette", "recording", "writes", "children", "mixed"):
        project.write(f"{name}/test_{name}.py", getattr(sources, name.upper()))
    # Two copies of the shop: one is recorded in one run, the other in several.
    shop = {
        "conftest.py": sources.SHOP_CONFTEST,
        "test_carts.py": sources.SHOP_CARTS,
        "test_teams.py": sources.SHOP_TEAMS,
    }
    for name, source in (shop | {"__init__.py": ""}).items():
        project.write(f"together/{name}", source)
        project.write(f"apart/{name}", re.sub(r"\bapi\b", "other_api", source))  # A session fixture of its own.
    shutil.copytree(EXAMPLE, project.folder / "example")

    http, https = origin.http, origin.https
    shop_flows = [
        make_flow(f"{https}/job", reply="queued", started=1),
        make_flow(f"{https}/job", reply="done", started=2),
        make_flow(f"{https}/items?page=1&api_key={TOKEN}"),
        make_flow(f"{https}/checkout", "POST", body={"country": "GB", "ts": 1}),
    ]
    project.write_har("playing/shop.har", shop_flows)
    (project.folder / "cassette/job.yaml").write_text(sources.CASSETTE_FILE.format(https), encoding="utf-8")
    good = make_flow(f"{http}/status/500", status=200, notes=("Recorded by test_recording.py::test_failing",))
    project.write_har("recording/good.har", [good])
    project.write_har("recording/browser.har", [make_flow(f"{http}/{name}", "POST") for name in ("order", "analytics")])
    shutil.copy(project.folder / "recording/browser.har", project.folder / "recording/original.har")
    browser_flows = [
        make_flow(f"{http}/signup", "POST", reply="ada"),
        make_flow(f"{http}/analytics", "POST"),
        make_flow(f"{http}/account", "DELETE"),
    ]
    project.write_har("mixed/browser.har", browser_flows)
    project.write_har("mixed/empty.har", [])
    return project


@pytest.fixture(scope="module")
def recorded_with_xdist(project):
    return project.run("--flowtap-record", "-n", "2", "apart")


@pytest.fixture(scope="module")
def recorded(project, recorded_with_xdist):
    again = ["apart/test_carts.py::test_adding[milk]", "apart/test_teams.py::TestTeam::test_one"]
    folders = ["children", "observing", "recording", "writes", "together"]
    return project.run("--flowtap-record", *folders, *again, FLOWTAP_SECRETS="raw")


@pytest.fixture(scope="module")
def played(project, recorded):
    folders = ["mixed", "playing", "cassette", "recording", "writes", "apart", "together"]
    return project.run(*folders, FLOWTAP_SECRETS="raw", REVERSED="together")


@pytest.fixture(scope="module")
def broken(project, recorded):
    return project.run("children", "writes", "together", BROKEN="1")


def assert_failures(failed, expected):
    """Exactly the expected tests failed, and each report has its text."""
    assert failed.keys() == expected.keys()
    assert {name: failed[name] for name, text in expected.items() if text not in failed[name]} == {}


def test_unused_it_loads_and_changes_nothing(pytester, home):
    pytester.makepyfile(server="OWN = True", store="OWN = True")
    pytester.makepyfile("""
        import os, sys, pytest, server, store

        @pytest.fixture
        def traffic():
            return "the project's own"

        def test_it(traffic, request):
            assert server.OWN and store.OWN and traffic == "the project's own"
            assert request.fixturenames == ["traffic", "request"]
            assert "HTTP_PROXY" not in os.environ
            ours = [name for name in sys.modules if name.startswith(("flowtap", "mitmproxy", "sqlalchemy", "pydantic"))]
            assert sorted(ours) == ["flowtap", "flowtap.pytest_plugin"]
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
    assert not list(home.iterdir())


def test_observing(project, recorded):
    assert recorded.failures["observing"] == {}
    assert not list(project.home.iterdir())
    assert not list(project.folder.rglob("*mitmproxy*"))


def test_playing_back(played, origin):
    failed = played.failures["playing"]
    stopped = "went past the tap, and was stopped"
    expected = {
        "test_an_early_client": f"A request to {origin.https.removeprefix('https://')} {stopped}",
        "test_an_early_connection": stopped,
        "test_an_early_async_client": stopped,
        "test_skipped": "/health is not in the recording",
        "test_skipped_by_a_fixture": "/health is not in the recording",
        "test_swallowed": 'request.query.page: recorded "1", sent "2"',
        "test_raised": f"Nearest recorded request: GET {origin.https}/items?page=1&api_key=<secret:",
        "test_another_body": 'request.body.country: recorded "GB", sent "UK"',
        "test_teardown": "/logout is not in the recording",
        "test_missing": "nowhere.har. Make it with `pytest --flowtap-record`",
        "test_mistyped": "Write the marker like",
        "test_fails_by_itself": "/me?token=<secret:",
    }
    assert_failures(failed, expected)
    phases = {"test_teardown": "teardown", "test_skipped_by_a_fixture": "setup"}
    for name, report in failed.items():
        assert TOKEN not in report
        assert report.startswith(phases.get(name, "call"))


def test_a_cassette_plays_back_in_its_order(played):
    assert played.failures["cassette"] == {}


def test_only_code_without_the_marker_reaches_the_origin(played, broken):
    assert sorted(played.targets) == ["/before", "/later", "/live", "/live-teardown"]
    assert broken.targets == []


def test_recording_and_playing_back(project, recorded, played):
    file = project.folder / "recording/recordings/shop.har"
    assert [flow.status for flow in read_flows(file)] == [200, 200, 200, 200, 502, None, 200, 200]
    assert not [secret for secret in (TOKEN, PASSWORD) if secret in file.read_text(encoding="utf-8")]
    assert recorded.failures["recording"].keys() == {"test_failing", "test_a_browser_s_export"}
    assert played.failures["recording"] == {}


def test_recording_keeps_a_browser_s_export_and_the_file_of_a_failing_test(project, recorded):
    folder = project.folder / "recording"
    refusal = recorded.failures["recording"]["test_a_browser_s_export"]
    assert "holds 2 flows that --flowtap-record did not record" in refusal
    assert (folder / "browser.har").read_bytes() == (folder / "original.har").read_bytes()
    assert "/order" not in recorded.targets
    assert [flow.status for flow in read_flows(folder / "good.har")] == [200]


def test_writes_must_be_as_recorded(recorded, played, broken, origin):
    assert recorded.failures["writes"] == played.failures["writes"] == {}
    never_sent = f"POST {origin.https}/pay is in the recording, but was never sent"
    expected = {
        "test_another_payment": "request.body.amount: recorded 5, sent 999900\n"
        '  request.body.to: recorded "ada", sent "mallory"\nThe recording is',
        "test_a_constant_id": "request.body.seller_id: recorded",
        "test_a_token_in_a_header": "does not send back, in request.headers.authorization,",
        "test_sent_three_times": "/pay was sent more often than recorded (1 time)",
        "test_never_sent[1]": f"call: {never_sent}",
        "test_never_sent_beside_a_teardown": f"teardown: {never_sent}",
        "test_fails_midway": "assert not True",
        "test_a_supplied_value": "request.body.quote: recorded",
        "test_a_page_token": 'request.query.pageToken: recorded "<secret:',
        "test_a_short_token_under_another_name": "request.query.pageToken",
        "test_an_upload": "request.body.f.content: recorded [9 B, SHA-256 ",
    }
    assert_failures(broken.failures["writes"], expected)
    assert "never sent" not in broken.failures["writes"]["test_fails_midway"]


def test_children_are_recorded_and_played_back(project, recorded, broken, origin):
    assert recorded.failures["children"] == {}
    sent = sorted(origin.https + target for target in recorded.targets if target.startswith("/from/"))
    assert sorted(flow.url for flow in read_flows(project.folder / "children/children.har")) == sent
    assert f"{origin.https}/from/grandchild" in sent

    expected = {"test_a_child_that_ignores_the_variables": "went past the tap, and was stopped"}
    assert_failures(broken.failures["children"], expected)


def test_wider_fixtures_are_recorded_once_and_played_in_any_order(project, recorded, played):
    assert recorded.failures["together"] == played.failures["together"] == {}
    shops = [json.loads(request.body)["shop"] for request in recorded.received if request.target == "/signin"]
    assert shops.count("together") == 1
    for name in ("carts.har", "teams.mitm"):
        assert b"tok-" not in (project.folder / "together" / name).read_bytes()


def test_the_writes_of_wider_fixtures_must_be_as_recorded(broken, origin):
    in_setup = "In the setup of the fixture test_teams.py::TestTeam::member"
    expected = {
        "test_adding[tea]": "request.body.token",
        "TestTeam.test_one": in_setup,
        "TestTeam.test_two": in_setup,
        "test_a_teardown_alone": f"test_teams.py::notice:\nPOST {origin.https}/notice is in the recording, but",
    }
    assert_failures(broken.failures["together"], expected)


def test_recorded_apart_and_played_together(recorded_with_xdist, recorded, played):
    assert recorded_with_xdist.failures["apart"] == recorded.failures["apart"] == played.failures["apart"] == {}


def test_with_a_browser_s_export_and_tests_without_the_marker(played):
    expected = {
        "test_repeats_the_fixture_s_write": "more often than recorded",
        "test_fetches_by_a_computed_name": "The fixture hidden was set up live",
    }
    assert_failures(played.failures["mixed"], expected)


def test_some_tests_and_the_example_play_under_xdist(project, recorded):
    """flowtap 0.1.0 wrote the example's recording."""
    run = project.run("-n", "1", "example", "together", "-k", "checkout or milk or test_two")
    assert run.failures == {"example": {}, "together": {}}
    assert run.targets == []
