"""The plugin, in projects of its users. Each run starts a tap, so a run holds many tests."""

import shutil
from pathlib import Path

from flowtap.formats.exporting import export_flows
from flowtap.formats.reading import read_flows
from tests.support.flows import make_flow
from tests.support.projects import PASSWORD, TOKEN

pytest_plugins = ["pytester"]

EXAMPLE = Path(__file__).parents[3] / "examples" / "pytest"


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


def test_observing(project, pytester, home):
    project.write("""
BEFORE, PROXIES = dict(os.environ), set()

@pytest.fixture(scope="module")
def kept():
    connections = {}
    yield connections
    for connection in connections.values():
        connection.close()

@pytest.fixture
def app():
    with httpx2.Client() as client:
        yield client

def test_urlopen_caches_its_opener():
    urllib.request.urlopen(f"{HTTP}/unseen").close()

@pytest.mark.parametrize("number", range(3))
def test_sees_exactly_its_own_flows(app, traffic, number):
    app.post(f"{HTTPS}/echo", json={"n": number, "password": PASSWORD})
    urllib.request.urlopen(f"{HTTPS}/bytes/9").close()
    posted, fetched = traffic.flows()
    assert posted["request.body"] == {"n": number, "password": PASSWORD}
    assert (fetched.status, traffic.summarize().total.count, traffic.count("-method:POST")) == (200, 2, 1)
    PROXIES.add(traffic.proxy_url)
    assert PROXIES == {os.environ["https_proxy"]}

def test_a_subprocess(traffic):
    subprocess.run([sys.executable, "-c", f"import urllib.request as r; r.urlopen('{HTTPS}/child').read()"], check=True)
    assert traffic.count("path:child status:200") == 1

@pytest.fixture
def anyio_backend():
    return "asyncio"

@pytest.mark.anyio
async def test_async(traffic):
    async with httpx2.AsyncClient() as client:
        await asyncio.gather(*(client.get(f"{HTTP}/{number}") for number in range(5)))
    assert traffic.count("status:200") == 5

def test_leaves_things_behind(traffic, kept):
    traffic.mock("*/thing", status=418, body={"mocked": True})
    kept["client"] = httpx2.Client()
    assert kept["client"].get(f"{HTTPS}/thing").json() == {"mocked": True}
    proxy = urllib.parse.urlsplit(traffic.proxy_url)
    kept["idle"] = http.client.HTTPConnection(proxy.hostname, proxy.port)
    kept["idle"].set_tunnel(HTTP.removeprefix("http://"))
    kept["idle"].connect()
    kept["stream"] = kept["client"].send(kept["client"].build_request("GET", f"{HTTP}/events"), stream=True)

def test_inherits_none_of_them(traffic, kept):
    kept["idle"].close()
    kept["stream"].close()
    assert kept["client"].get(f"{HTTPS}/thing").status_code == 200
    assert [flow.url for flow in traffic.flows()] == [f"{HTTPS}/thing"]

@pytest.fixture
def no_proxies(monkeypatch):
    for name in ("HTTP_PROXY", "http_proxy"):
        monkeypatch.delenv(name)

def test_shares_nothing_with_the_tap(traffic, no_proxies, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(time, "time", lambda: 1e9)
    urllib.request.urlopen(f"{HTTP}/frozen").close()
    monkeypatch.setattr(socket, "socket", None)
    assert traffic.count("path:frozen") == 1
    assert not caplog.records

@pytest.mark.recording("empty.har")
def test_caches_a_client(kept):
    kept["cached"] = httpx2.Client()

def test_a_cached_client_is_online_again(kept):
    assert kept["cached"].get(f"{HTTP}/later").status_code == 200

def test_the_environment_is_restored():
    assert "connect" not in vars(socket.socket)
    assert os.environ | {"PYTEST_CURRENT_TEST": ""} == BEFORE | {"PYTEST_CURRENT_TEST": ""}
    assert not urllib.request.getproxies_environment()
""")
    with (project.folder / "empty.har").open("wb") as file:
        export_flows([], "har", file)
    assert project.run() == {}
    assert not list(home.iterdir())
    assert not list(pytester.path.rglob("*mitmproxy*"))


def test_playing_back(project, origin, configure):
    configure(secrets="raw")
    project.write("""
pytestmark = pytest.mark.recording("shop.har")
EARLY, EARLY_ASYNC = httpx2.Client(), httpx2.AsyncClient()
EARLY.get(f"{HTTP}/before")

@pytest.fixture(scope="module")
def connected():
    yield EARLY
    EARLY.close()

def test_an_early_client(connected):
    with pytest.raises(httpx2.ConnectError):
        connected.get(f"{HTTPS}/job")

def test_an_early_connection(connected):
    connected.get(f"{HTTP}/job")

def test_an_early_async_client():
    with pytest.raises(httpx2.ConnectError):
        asyncio.run(EARLY_ASYNC.get(f"{HTTPS}/job"))

def test_other_services_are_left_alone():
    with socket.create_server(("127.0.0.1", 0)) as database, socket.create_connection(database.getsockname()) as link:
        link.sendall(b"SELECT 1")

def test_skipped():
    if httpx2.get(f"{HTTPS}/health").is_error:
        pytest.skip("The shop is down.")

@pytest.fixture
def healthy():
    if httpx2.get(f"{HTTPS}/health").is_error:
        pytest.skip("The shop is down.")

def test_skipped_by_a_fixture(healthy):
    pass

@pytest.mark.parametrize("again", range(2))
def test_the_marker_alone(again):
    assert [httpx2.get(f"{HTTPS}/job").text for _ in range(3)] == ["queued", "done", "done"]

def test_a_mock_comes_first(traffic):
    traffic.mock("*/job", status=503, times=1)
    assert [httpx2.get(f"{HTTPS}/job").text for _ in range(2)] == ["", "queued"]

def test_swallowed():
    httpx2.get(f"{HTTPS}/items?page=2&api_key={TOKEN}")

def test_raised():
    httpx2.get(f"{HTTPS}/items?page=3").raise_for_status()

@pytest.mark.recording("shop.har", match_body=True, ignore="request.body.ts")
def test_another_body():
    httpx2.post(f"{HTTPS}/checkout", json={"country": "UK", "ts": 2})

@pytest.fixture
def logs_out():
    yield
    httpx2.post(f"{HTTPS}/logout")

def test_teardown(logs_out):
    pass

@pytest.mark.recording("nowhere.har")
def test_missing():
    httpx2.get(f"{HTTPS}/job")

@pytest.mark.recording("shop.har", ignored=["ts"])
def test_mistyped():
    pass

def test_fails_by_itself(traffic):
    traffic.mock("*/me*", status=200)
    httpx2.get(f"{HTTPS}/me?token={TOKEN}")
    assert not traffic.flows()
""")
    flows = [
        make_flow(f"{origin.https}/job", reply="queued", started=1),
        make_flow(f"{origin.https}/job", reply="done", started=2),
        make_flow(f"{origin.https}/items?page=1&api_key={TOKEN}"),
        make_flow(f"{origin.https}/checkout", "POST", body={"country": "GB", "ts": 1}),
    ]
    with (project.folder / "shop.har").open("wb") as file:
        export_flows(flows, "har", file)

    failed = project.run()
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
    assert failed.keys() == expected.keys()
    phases = {"test_teardown": "teardown", "test_skipped_by_a_fixture": "setup"}
    for name, text in expected.items():
        assert text in failed[name]
        assert TOKEN not in failed[name]
        assert failed[name].startswith(phases.get(name, "call"))
    assert [received.target for received in origin.received] == ["/before"]


def test_recording_and_playing_back(project, origin, configure):
    configure(secrets="raw")
    origin.routes["/login"] = lambda handler: handler.reply({"access_token": TOKEN})
    origin.routes["/whoami"] = lambda handler: handler.reply({"name": handler.headers["X-Name"]})
    origin.routes["/silent"] = lambda handler: setattr(handler, "close_connection", True)

    def endless_lines(handler):
        handler.begin(200, [("Transfer-Encoding", "chunked")])
        handler.chunk(b"first\n")

    origin.routes["/lines"] = endless_lines
    project.write("""
pytestmark = pytest.mark.recording("recordings/shop.har")

def test_login(traffic):
    traffic.mock("*/gzip", status=503, times=1)
    traffic.mock("*/login", delay=0.001)
    token = httpx2.post(f"{HTTPS}/login", json={"password": PASSWORD}).json()["access_token"]
    assert httpx2.get(f"{HTTPS}/share/{token}", params={"password": PASSWORD}).status_code == 200
    assert httpx2.get(f"{HTTP}/gzip").status_code == 503
    assert httpx2.get(f"{HTTP}/gzip").json() == {"note": "支付成功"}

@pytest.mark.recording("good.har")
def test_failing():
    assert httpx2.get(f"{HTTP}/status/500").is_success

@pytest.mark.recording("browser.har")
def test_a_browser_s_export():
    httpx2.post(f"{HTTP}/order")

def test_odd_origins():
    with httpx2.stream("GET", f"{HTTP}/lines") as response:
        assert next(response.iter_lines()) == "first"
    assert httpx2.get(f"{HTTP}/silent").status_code == 502
    with pytest.raises(httpx2.TransportError):
        httpx2.get(f"{HTTP}/hold", timeout=httpx2.Timeout(60, read=1))

@pytest.mark.parametrize("name", ["ada", "mary"])
def test_sharing_a_file(name):
    assert httpx2.get(f"{HTTP}/whoami", headers={"X-Name": name}).json() == {"name": name}
""")
    file, good = project.folder / "recordings" / "shop.har", project.folder / "good.har"
    with good.open("wb") as out:
        notes = ("Recorded by test_app.py::test_failing",)
        export_flows([make_flow(f"{origin.http}/status/500", status=200, notes=notes)], "har", out)
    browser = project.folder / "browser.har"
    with browser.open("wb") as out:
        export_flows([make_flow(f"{origin.http}/{name}", "POST") for name in ("order", "analytics")], "har", out)
    exported = browser.read_bytes()

    failed = project.run("--flowtap-record")
    assert failed.keys() == {"test_failing", "test_a_browser_s_export"}
    assert "holds 2 flows that --flowtap-record did not record" in failed["test_a_browser_s_export"]
    assert browser.read_bytes() == exported
    assert "/order" not in [received.target for received in origin.received]
    assert [flow.status for flow in read_flows(good)] == [200]
    assert [flow.status for flow in read_flows(file)] == [200, 200, 200, 200, 502, None, 200, 200]
    assert not [secret for secret in (TOKEN, PASSWORD) if secret in file.read_text(encoding="utf-8")]

    origin.reset()
    assert project.run() == {}
    assert origin.received == []


def test_the_example_passes_under_xdist(pytester):
    """flowtap 0.1.0 wrote its recording."""
    shutil.copytree(EXAMPLE, pytester.path / "example")
    pytester.runpytest_subprocess("-n", "2").assert_outcomes(passed=2)
