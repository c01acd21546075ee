"""A test fails when its writes are not the recorded ones. With BROKEN set, the project's code has a fault."""

import uuid

from tests.support.projects import TOKEN

pytest_plugins = ["pytester"]

SOURCE = """
import datetime, hashlib, secrets
pytestmark = pytest.mark.recording("shop.har")

def pay(amount=5, to="ada", **more):
    body = {"amount": amount, "to": to, "at": time.time(), "id": str(uuid.uuid4()), "nonce": secrets.token_hex(8)}
    body["signature"] = hashlib.sha256(json.dumps(body).encode()).hexdigest()
    return httpx2.post(f"{HTTPS}/pay", json=body | more)

def test_generated_values():
    assert pay(expires=(datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1)).isoformat()).is_success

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


def test_writes_must_be_as_recorded(project, origin, monkeypatch):
    origin.routes["/pay"] = origin.routes["/upload"] = lambda handler: handler.reply({"done": True})
    origin.routes["/quote"] = lambda handler: handler.reply({"quote": str(uuid.uuid4())})
    origin.routes["/items"] = lambda handler: handler.reply({"nextPageToken": TOKEN})
    origin.routes["/feed"] = lambda handler: handler.reply({"next": "cursor-02"})
    project.write(SOURCE)
    assert project.run("--flowtap-record") == {}

    origin.reset()
    assert project.run() == {}

    monkeypatch.setenv("BROKEN", "1")
    failed = project.run()
    never_sent = f"POST {origin.https}/pay is in the recording, but was never sent"
    expected = {
        "test_another_payment": "request.body.amount: recorded 5, sent 999900\n"
        '  request.body.to: recorded "ada", sent "mallory"\nThe recording is',
        "test_sent_three_times": "/pay was sent more often than recorded (1 time)",
        "test_never_sent[1]": f"call: {never_sent}",
        "test_never_sent_beside_a_teardown": f"teardown: {never_sent}",
        "test_fails_midway": "assert not True",
        "test_a_supplied_value": "request.body.quote: recorded",
        "test_a_page_token": 'request.query.pageToken: recorded "<secret:',
        "test_a_short_token_under_another_name": "request.query.pageToken",
        "test_an_upload": "request.body.f.content: recorded [9 B, SHA-256 ",
    }
    assert failed.keys() == expected.keys()
    assert {name: failed[name] for name, text in expected.items() if text not in failed[name]} == {}
    assert "never sent" not in failed["test_fails_midway"]
    assert origin.received == []
