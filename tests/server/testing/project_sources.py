"""The test modules of a user's project. With BROKEN set, the code that they test has faults."""

# Tests that use the `traffic` fixture without a recording.
OBSERVING = """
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

def test_rewrites_in_its_own_tap(traffic):
    traffic.rewrite("path:/thing", set={"response.status": 418})  # It ends with the test, or later ones fail.
    assert httpx2.get(f"{HTTPS}/thing").status_code == 418
    assert traffic.flows("is:rewritten")[0].original.status == 200

def test_throttles_its_own_tap(traffic):
    traffic.throttle("3G")
    assert httpx2.get(f"{HTTP}/thing").elapsed.total_seconds() >= 0.1
    traffic.throttle("offline")  # It ends with the test, or the next one fails.
    with pytest.raises(httpx2.TransportError):
        httpx2.get(f"{HTTPS}/thing")
    assert traffic.count("is:throttled") == 2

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

def test_the_environment_is_restored():
    assert "connect" not in vars(socket.socket)
    assert os.environ | {"PYTEST_CURRENT_TEST": ""} == BEFORE | {"PYTEST_CURRENT_TEST": ""}
    assert not urllib.request.getproxies_environment()
"""

# Tests that play back a file that was not recorded for them.
PLAYING = """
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
"""

# A test that plays back a VCR.py cassette, in its order.
CASSETTE = """
@pytest.mark.recording("job.yaml")
def test_job():
    assert [httpx2.get(f"{HTTPS}/job").text for _ in range(2)] == ["queued", "done"]
"""
CASSETTE_FILE = """interactions:
- request: {{body: null, headers: {{}}, method: GET, uri: "{0}/job"}}
  response:
    body: {{string: queued}}
    headers: {{Transfer-Encoding: [chunked], Content-Encoding: [gzip], Date: ['Wed, 04 Mar 2026 10:00:00 GMT']}}
    status: {{code: 200, message: OK}}
- request: {{body: null, headers: {{}}, method: GET, uri: "{0}/job"}}
  response:
    body: {{string: done}}
    headers: {{}}
    status: {{code: 200, message: OK}}
version: 1
"""

# Tests that are recorded, and then played back.
RECORDING = """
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
"""

# Tests whose writes must be the recorded ones.
WRITES = """
import datetime, hashlib, secrets
pytestmark = pytest.mark.recording("shop.har")

def pay(amount=5, to="ada", **more):
    body = {"amount": amount, "to": to, "at": time.time(), "id": str(uuid.uuid4()), "nonce": secrets.token_hex(8)}
    body["signature"] = hashlib.sha256(json.dumps(body).encode()).hexdigest()
    return httpx2.post(f"{HTTPS}/pay", json=body | more)

def test_generated_values():
    assert pay(expires=(datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1)).isoformat()).is_success

def test_a_fresh_id_under_any_name():
    pay(order_id=str(uuid.uuid4()))

def test_a_constant_id():
    pay(seller_id="16fd2706-8baf-433b-82eb-8c7fada847da" if BROKEN else "7c9e6679-7425-40de-944b-e07fc1f90ae7")

def test_a_token_in_a_header():
    token = httpx2.post(f"{HTTPS}/signin", json={"shop": "writes"}).json()["access_token"]
    httpx2.get(f"{HTTPS}/pay", headers={"Authorization": f"Bearer {None if BROKEN else token}"})

def test_another_payment():
    pay(999_900, "mallory") if BROKEN else pay()

def test_sent_three_times():
    for _ in range(3 if BROKEN else 1):
        pay()

@pytest.mark.parametrize("number", [1])
def test_never_sent(number, monkeypatch):
    BROKEN or pay()

@pytest.fixture
def pays_at_the_end():
    yield
    pay(7)

def test_sent_in_a_teardown(pays_at_the_end):
    pass

def test_never_sent_beside_a_teardown(pays_at_the_end):
    BROKEN or pay()

@pytest.mark.recording("shop.har", match_body=False)
def test_the_lenient_rules():
    for _ in range(3 if BROKEN else 1):
        assert pay(999_900 if BROKEN else 5).is_success
    BROKEN or httpx2.delete(f"{HTTPS}/cart")

def test_skips_midway():
    if BROKEN:
        pytest.skip("Not today.")
    pay()

def test_fails_midway():
    assert not BROKEN
    pay()

def test_a_mock_that_was_added_later(traffic):
    if BROKEN:
        traffic.mock("*/pay", status=201)
    pay()

def test_a_supplied_value():
    quote = httpx2.get(f"{HTTPS}/quote").json()["quote"]
    pay(quote=str(uuid.uuid4()) if BROKEN else quote)

def test_a_page_token():
    token = httpx2.get(f"{HTTPS}/items").json()["nextPageToken"]
    httpx2.get(f"{HTTPS}/items?pageToken={None if BROKEN else token}")

def test_a_short_token_under_another_name():
    cursor = httpx2.get(f"{HTTPS}/feed").json()["next"]
    httpx2.get(f"{HTTPS}/feed?pageToken={None if BROKEN else cursor}")

def test_an_upload():
    picture = b"\\x89PNG\\x00" + (b"BBBB" if BROKEN else b"AAAA")
    httpx2.post(f"{HTTPS}/upload", data={"password": PASSWORD}, files={"f": ("a.png", picture, "image/png")})

def test_a_graphql_query():
    for _ in range(3 if BROKEN else 1):
        assert httpx2.post(f"{HTTPS}/graphql", json={"query": "{ cart { id } }"}).is_success
"""

# Tests that start processes, in every way and with an environment of their own.
CHILDREN = """
import multiprocessing, shlex, shutil
from unittest import mock
marked = pytest.mark.recording("children.har")
posix = pytest.mark.skipif(os.name != "posix", reason="Needs POSIX.")
OWN = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ} | {"no_proxy": "*"}
DIRECT = f"import http.client as c; x = c.HTTPConnection('{HTTP[7:]}'); x.request('POST', '/direct'); x.getresponse()"

def python(path):
    return [sys.executable, "-c", f"import urllib.request as r; r.urlopen('{HTTPS}/from/{path}', b'x').read()"]

def post(path):
    urllib.request.urlopen(f"{HTTPS}/from/{path}", b"x").close()

def run_process(method, target, *arguments):
    process = multiprocessing.get_context(method).Process(target=target, args=arguments)
    process.start()
    process.join()
    return process.exitcode

@posix
def test_starts_the_fork_server_without_the_marker():
    assert run_process("forkserver", os.getpid) == 0

@marked
def test_subprocess():
    subprocess.run(python("subprocess"), env=OWN, check=True)

@marked
@pytest.mark.skipif(not shutil.which("curl"), reason="Needs curl.")
def test_curl():
    subprocess.run(["curl", "-fsS", "-d", "x", f"{HTTPS}/from/curl"], env=OWN, check=True)

@marked
@pytest.mark.skipif(not shutil.which("node"), reason="Needs Node.")
def test_node():
    code = f"fetch('{HTTPS}/from/node', {{method: 'POST'}}).then(r => r.text())"
    subprocess.run(["node", "-e", code], env=OWN, check=True)

@marked
def test_asyncio():
    async def run():
        process = await asyncio.create_subprocess_exec(*python("asyncio"), env=OWN)
        return await process.wait()
    assert asyncio.run(run()) == 0

@marked
@posix
def test_posix_spawn():
    assert os.waitpid(os.posix_spawn(sys.executable, python("posix_spawn"), OWN), 0)[1] == 0

@marked
@posix
def test_system():
    with mock.patch.dict(os.environ, OWN, clear=True):
        assert os.system(shlex.join(python("system"))) == 0
        assert os.environ == OWN

@marked
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_multiprocessing(method):
    with mock.patch.dict(os.environ, OWN, clear=True):
        assert run_process(method, post, method) == 0

@marked
def test_a_wrapped_function_can_be_pickled():
    assert run_process("spawn", os.system, "exit 0") == 0

@marked
def test_a_grandchild():
    code = f"import subprocess; subprocess.run({python('grandchild')!r}, env={OWN!r}, check=True)"
    subprocess.run([sys.executable, "-c", code], env=OWN, check=True)

@pytest.fixture(scope="module")
def seeded():
    subprocess.run(python("fixture"), env=OWN, check=True)

@marked
def test_a_fixture_s_child(seeded):
    pass

@marked
def test_the_child_keeps_its_own_settings(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('own')")
    command = [sys.executable, "-c", "import os; print(os.environ['NAME'], 'HOME' in os.environ)"]
    output = subprocess.check_output(command, env=OWN | {"PYTHONPATH": str(tmp_path), "NAME": "ada"}, text=True)
    assert output.split() == ["own", "ada", "False"]

@marked
def test_a_child_that_ignores_the_variables():
    if BROKEN:
        subprocess.run([sys.executable, "-c", DIRECT], env=OWN)

def test_nothing_changes_without_the_marker():
    command = [sys.executable, "-c", "import os; print('HTTP_PROXY' in os.environ)"]
    assert subprocess.check_output(command, env=OWN, text=True).strip() == "False"
"""

# Tests with and without the marker, which share fixtures and a browser's export.
MIXED = """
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

@pytest.fixture(scope="module")
def tracked():
    httpx2.post(f"{HTTP}/analytics")

@pytest.fixture(scope="module")
def hidden():
    pass

def test_fetches_first_without_the_marker(request, hidden):
    request.getfixturevalue("tracked")

@pytest.mark.recording("browser.har")
def test_fetches_a_fixture(request):
    request.getfixturevalue("tracked")

@pytest.mark.recording("browser.har")
def test_fetches_by_a_computed_name(request):
    request.getfixturevalue("HIDDEN".lower())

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

CACHE = {}

@pytest.mark.recording("empty.har")
def test_caches_a_client():
    CACHE["client"] = httpx2.Client()

def test_a_cached_client_is_online_again():
    with CACHE["client"] as client:
        assert client.get(f"{HTTP}/later").status_code == 200
"""

# A package with fixtures of every scope.
SHOP_CONFTEST = """
@pytest.fixture(scope="session")
def api():
    with httpx2.Client(base_url=HTTPS) as client:
        client.token = client.post("/signin", json={"password": PASSWORD, "shop": __package__}).json()["access_token"]
        yield client
        client.post("/logout", json={"token": client.token})

@pytest.fixture(scope="package")
def team(api):
    team = api.post("/new", json={"kind": "team"}).json()["id"]
    yield team
    api.delete(f"/things/{team}")
"""
SHOP_CARTS = """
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
SHOP_TEAMS = """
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
