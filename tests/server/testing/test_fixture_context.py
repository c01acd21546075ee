"""Fixtures that outlive a test own their traffic, so neither the choice of tests nor their order changes a result."""

import itertools
import secrets

import pytest

from flowtap.formats.exporting import export_flows
from tests.support.flows import make_flow

pytest_plugins = ["pytester"]

CONFTEST = """
@pytest.fixture(scope="session")
def api():
    with httpx2.Client(base_url=HTTPS) as client:
        client.token = client.post("/login", json={"password": PASSWORD}).json()["access_token"]
        yield client
        client.post("/logout", json={"token": client.token})

@pytest.fixture(scope="package")
def team(api):
    team = api.post("/new", json={"kind": "team"}).json()["id"]
    yield team
    api.delete(f"/things/{team}")
"""
CARTS = """
pytestmark = pytest.mark.recording("carts.har")

@pytest.fixture(scope="module")
def cart(api):
    cart = api.post("/new", json={"kind": "cart"}).json()["id"]
    yield cart
    BROKEN or api.delete(f"/things/{cart}")

@pytest.fixture(scope="module")
def add_item(api, cart, request):
    def add(name):
        token = "stale" if BROKEN and name == "tea" else api.token
        item = api.post("/new", json={"cart": cart, "name": name, "token": token}).json()["id"]
        request.addfinalizer(lambda: api.delete(f"/things/{item}"))
    return add

@pytest.mark.parametrize("name", ["tea", "milk"])
def test_adding(add_item, traffic, name):
    add_item(name)
    assert [flow["request.body.name"] for flow in traffic.flows()] == [name]

def test_sends_nothing_itself(cart):
    assert cart
"""
TEAMS = """
@pytest.mark.recording("teams.mitm")
class TestTeam:
    @pytest.fixture(scope="class")
    @staticmethod
    def member(api, team):
        api.post("/join", json={"team": team, "role": "admin" if BROKEN else "guest"})

    def test_one(self, api, team, member):
        assert api.get(f"/things/{team}", params={"token": api.token}).is_success

    def test_two(self, api, team, member):
        assert api.put(f"/things/{team}", json={"name": "two"}).is_success

@pytest.fixture(scope="module")
def notice(api):
    yield
    BROKEN or api.post("/notice")

@pytest.mark.recording("teams.mitm")
def test_a_teardown_alone(notice):
    pass
"""


@pytest.fixture
def shop(project, origin):
    """A project with fixtures of every scope, and an origin that never gives the same id or token twice."""
    ids = itertools.count(1)
    origin.routes["/login"] = lambda handler: handler.reply({"access_token": f"tok-{secrets.token_hex(12)}"})
    origin.routes["/new"] = lambda handler: handler.reply({"id": next(ids)})
    origin.routes["/logout"] = lambda handler: handler.reply({})
    project.write(CONFTEST, "conftest.py")
    project.write(CARTS, "test_carts.py")
    project.write(TEAMS, "test_teams.py")
    (project.folder / "__init__.py").touch()
    return project


def test_recorded_together_and_played_in_any_way(shop, origin, monkeypatch):
    assert shop.run("--flowtap-record") == {}
    assert [received.target for received in origin.received].count("/login") == 1
    assert b"tok-" not in (shop.folder / "carts.har").read_bytes() + (shop.folder / "teams.mitm").read_bytes()

    origin.received.clear()
    assert shop.run("-n", "2", "-k", "milk or test_two") == {}
    monkeypatch.setenv("REVERSED", "1")
    assert shop.run() == {}

    monkeypatch.delenv("REVERSED")
    monkeypatch.setenv("BROKEN", "1")
    failed = shop.run()
    in_setup = "In the setup of the fixture test_teams.py::TestTeam::member"
    expected = {
        "test_adding[tea]": "request.body.token",
        "TestTeam.test_one": in_setup,
        "TestTeam.test_two": in_setup,
        "test_a_teardown_alone": f"test_teams.py::notice:\nPOST {origin.https}/notice is in the recording, but",
    }
    assert failed.keys() == expected.keys()
    assert {name: failed[name] for name, text in expected.items() if text not in failed[name]} == {}
    assert origin.received == []


def test_recorded_apart_and_played_together(shop, origin):
    assert shop.run("--flowtap-record", "-n", "2") == {}
    assert shop.run("--flowtap-record", "-k", "milk or test_one") == {}

    origin.received.clear()
    assert shop.run() == {}
    assert origin.received == []


def test_with_a_browser_s_export_and_tests_without_the_marker(project, origin):
    project.write("""
BEFORE = dict(os.environ)

@pytest.fixture(scope="module")
def account():
    yield httpx2.post(f"{HTTP}/signup").text
    httpx2.delete(f"{HTTP}/account")

@pytest.fixture(scope="class")
def own_variable():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_PROXY", "example.test")
        yield

@pytest.fixture(scope="module", params=["live", "recorded"])
def server(request):
    yield
    if request.param == "live":
        httpx2.get(f"{HTTP}/live-teardown")

def test_comes_first_without_the_marker(account):
    assert account == "ada"
    httpx2.get(f"{HTTP}/live")

@pytest.mark.recording("browser.har")
def test_marked(account):
    assert account == "ada"

@pytest.mark.recording("browser.har")
def test_repeats_the_fixture_s_write(account):
    httpx2.post(f"{HTTP}/signup")

@pytest.mark.usefixtures("own_variable")
class TestVariables:
    @pytest.mark.recording("browser.har")
    def test_marked(self):
        assert os.environ["NO_PROXY"] == ""

    def test_unmarked(self):
        assert os.environ["NO_PROXY"] == "example.test"

def test_the_environment_is_restored():
    assert os.environ | {"PYTEST_CURRENT_TEST": ""} == BEFORE | {"PYTEST_CURRENT_TEST": ""}

@pytest.mark.parametrize(
    "server", ["live", pytest.param("recorded", marks=pytest.mark.recording("browser.har"))], indirect=True
)
def test_a_parameter_changes(server):
    pass
""")
    flows = [
        make_flow(f"{origin.http}/signup", "POST", reply="ada"),
        make_flow(f"{origin.http}/analytics", "POST"),
        make_flow(f"{origin.http}/account", "DELETE"),
    ]
    with (project.folder / "browser.har").open("wb") as file:
        export_flows(flows, "har", file)

    failed = project.run()
    assert failed.keys() == {"test_repeats_the_fixture_s_write"}
    assert "more often than recorded" in failed["test_repeats_the_fixture_s_write"]
    assert sorted(received.target for received in origin.received) == ["/live", "/live-teardown"]
