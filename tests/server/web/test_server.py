import json
import socket
import subprocess
import sys
from dataclasses import replace

import httpx2
import pytest

from flowtap.viewer import table
from flowtap.web.server import ViewerServer
from flowtap_store.db import queries
from flowtap_store.db.text_index import building
from flowtap_store.db.text_index.building import build_index
from flowtap_store.errors import RefusedError, UsageError
from flowtap_store.model.viewer_requests import is_viewer_request, new_viewer_token
from tests.support.charles import entry, run_charles
from tests.support.flows import make_flow
from tests.support.processes import eventually
from tests.support.viewer import serve_viewer

SECRET = "k7Qw9zRt2LmX4vB8nC5d"


@pytest.fixture
def url(api):
    with serve_viewer(api) as url:
        yield url


def get(url, method="GET", **options):
    with httpx2.Client(trust_env=False, verify=False, proxy=options.pop("proxy", None), timeout=60) as client:
        return client.request(method, url, **options)


def ask(url, question, **parameters):
    address = httpx2.URL(url)
    return get(address.copy_with(path=f"/api/{question}").copy_merge_params(parameters))


def test_it_answers_only_reads_with_its_token_and_its_host(url):
    page = get(url)
    assert page.status_code == 200
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    bare = url.partition("?")[0]
    for refused in (bare, f"{bare}api/step", f"{bare}?token={new_viewer_token()}", f"{bare}?token=é"):
        assert get(refused).status_code == 403
    for host in ("shop.test", "localhost.shop.test", "localhost:80@shop.test"):
        assert get(url, headers={"Host": host}).status_code == 403
    assert get(url, "POST").status_code == 405
    assert ask(url, "prune").status_code == 404


def test_bad_questions_get_their_message(url):
    assert "Did you mean 'status'?" in ask(url, "step", filter="statsu:500").text
    assert (ask(url, "flow", id=9).status_code, ask(url, "flow", id="x").status_code) == (404, 400)
    assert ask(url, "rows", ids=",".join("1" * 201)).status_code == 400
    assert ask(url, "step", cursor="nonsense").status_code == 400


def test_every_answer_is_masked(api, save, url, configure):
    sent = {"headers": {"Authorization": f"Bearer {SECRET}"}, "body": {"password": SECRET}, "reply": f"no {SECRET}"}
    save(make_flow(f"https://{SECRET}.a.test/{SECRET}/x", "POST", 500, notes=(SECRET,), **sent), make_flow())
    parameters = {"id": 1, "ids": 1, "a": 1, "b": 2, "path": json.dumps(["request"])}
    for question in ("step", "ranks", "rows", "problems", "flow", "field", "curl", "compare"):
        answer = ask(url, question, **parameters)
        assert answer.status_code == 200
        assert SECRET.lower() not in answer.text.lower()
    assert (
        ask(url, "rows", ids=1, filter=SECRET[:6]).json() == ask(url, "step", filter=SECRET[:6]).json()["entries"] == []
    )
    with serve_viewer(api, reveal=True) as revealing:
        assert SECRET in ask(revealing, "curl", id=1).text
    configure(secrets="locked")
    with pytest.raises(RefusedError, match="locked"):
        ViewerServer(api, reveal=True)


@pytest.mark.parametrize("filter", ["is:pending", "is:pending shop"])
def test_steps_list_each_match_once_and_then_the_changes(api, save, monkeypatch, filter):
    monkeypatch.setattr(table, "_ENTRIES_PER_STEP", 2)
    monkeypatch.setattr(table, "_SECONDS_PER_STEP", 0)
    flows = [make_flow(status=None, pending=True) for _ in range(4)]
    save(*flows, make_flow())

    def read(cursor):
        steps = [api.table.step(filter, cursor)]
        while steps[-1]["left"]:
            steps.append(api.table.step(filter, steps[-1]["cursor"]))
        return [found[0] for step in steps for found in step["entries"]], steps[-1]["changed"], steps[-1]["cursor"]

    ids, _, cursor = read(None)
    assert ids == [1, 2, 3, 4]
    assert read(cursor) == ([], [], cursor)
    save(replace(flows[0], pending=False), make_flow(status=None, pending=True))
    ids, changed, _ = read(cursor)
    assert (ids, sorted(changed)) == ([6], [1, 6])


def test_a_search_uses_the_text_index(api, store, save, monkeypatch, configure):
    configure(index=True)
    monkeypatch.setattr(queries, "FLOWS_WORTH_INDEXING", 10)
    monkeypatch.setattr(building, "_BLOCK_BYTES", 200)
    save(*(make_flow(reply=f"item {number}") for number in range(30)), make_flow(reply="voucher"))
    build_index(store.database)
    api.note(3, "no voucher here")
    step = api.masked().table.step("voucher")
    assert [found[0] for found in step["entries"]] == [31, 3]
    assert step["searched"] == 2


def test_a_tap_does_not_record_the_viewer(api, url, start_tap, origin):
    with start_tap().client() as client:
        browser = {"User-Agent": "Mozilla/5.0", "Accept": "text/html", "Sec-Fetch-Mode": "navigate"}
        assert client.get(url, headers=browser).status_code == 200
        assert client.get(url.replace("/?", "/api/step?") + "&filter=a").status_code == 200
        client.get(f"{origin.http}/last", headers=browser)
    eventually(lambda: api.count("path:/last"))
    [flow] = api.flows()
    assert flow.page.number == 1


def test_a_sync_from_charles_does_not_record_the_viewer(api, tmp_path, monkeypatch):
    with run_charles(tmp_path, monkeypatch) as charles:
        charles.add(entry(f"http://127.0.0.1:7000/api/step?token={new_viewer_token()}&filter="), entry())
        api.charles.sync()
    assert [flow.request.host for flow in api.as_stored().flows()] == ["api.shop.test"]


def test_other_requests_are_not_taken_for_the_viewer_s():
    token = new_viewer_token()
    assert is_viewer_request("GET", f"http://localhost:7000/?token={token}")
    assert not is_viewer_request("POST", f"http://localhost:7000/?token={token}")
    for other in (
        f"http://shop.test/?token={token}",
        f"http://localhost:7000/orders/1?token={token}",
        f"http://localhost:7000/?next=http://localhost:7000/?token={token}",
        "http://localhost:7000/api/step?token=flowtap-web-1",
    ):
        assert not is_viewer_request("GET", other)


def test_a_port_that_is_taken(api):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match="Give --port another"):
        ViewerServer(api, taken.getsockname()[1])


def test_the_command_prints_its_address_and_gives_the_browser_one_that_works_once(db):
    script = "import runpy, webbrowser; webbrowser.open = print; runpy.run_module('flowtap', run_name='__main__')"
    command = [sys.executable, "-u", "-c", script, "web", "status:5xx"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            printed, opened = (process.stdout.readline().strip() for _ in range(2))
            url, _, view = printed.partition("#")
            assert view == opened.partition("#")[2] == "filter=status%3A5xx"
            assert get(opened).headers["location"] == url
            assert get(opened).status_code == 403
            assert get(url).status_code == 200
        finally:
            process.terminate()
