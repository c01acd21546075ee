"""The keys that act on flows, with a real tap, origin and editor process."""

import gzip
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest

from flowtap.tui.editing import Draft
from flowtap_store.errors import UsageError
from tests.server.tui.test_app import browsing
from tests.support.flows import make_flow

pytestmark = pytest.mark.anyio

TOKEN = "k7Qw9zRt2LmX4vB8nC5d"
ORDER = b'{ "country":"DE",  "price": 1.50, "password": "hunter22" }'
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {TOKEN}"}
EDITOR = """
import json, os, pathlib, sys
old, new, path = sys.argv[1], sys.argv[2], pathlib.Path(sys.argv[3])
text = path.read_text(encoding="utf-8")
seen = {"path": str(path), "text": text, "mode": path.stat().st_mode & 0o777}
pathlib.Path(__file__).with_suffix(".json").write_text(json.dumps(seen))
path.write_text(text.replace(old, new), encoding="utf-8")
"""


@pytest.fixture
def order(client, origin):
    """Post an order through the tap, in the background."""
    with ThreadPoolExecutor() as threads:
        yield lambda: threads.submit(client.post, f"{origin.http}/echo?a=%7e", content=ORDER, headers=HEADERS)


@pytest.fixture
def editor(tmp_path, monkeypatch):
    """Make the editor replace one text. The result reads what the editor saw."""
    script = tmp_path / "my editor.py"
    script.write_text(EDITOR)

    def replacing(old, new):
        monkeypatch.setenv("VISUAL", f'"{sys.executable}" "{script}" "{old}" "{new}"')
        return lambda: json.loads(script.with_suffix(".json").read_text())

    return replacing


async def test_an_unsafe_request_is_sent_only_after_a_yes(tap_traffic, order, origin, editor):
    order().result()
    async with browsing(tap_traffic, filter="since:test -is:pending") as user:
        await user.sees("1 of 1 flow", "R Replay", "q Quit")
        await user.press("R")
        await user.sees("may change data")
        await user.press("n")
        seen = editor("DE", "GB")
        await user.press("e")
        await user.sees("Edited: request.body.country")
        assert len(origin.received) == 1
        await user.press("y")
        await user.sees("Replay of #")
    first, second = origin.received
    assert second.body == ORDER.replace(b"DE", b"GB")
    assert (second.target, dict(second.headers)["Authorization"]) == (first.target, f"Bearer {TOKEN}")
    assert TOKEN not in seen()["text"]
    assert seen()["mode"] == 0o600 or sys.platform == "win32"
    assert not Path(seen()["path"]).parent.exists()


async def test_a_paused_flow_is_edited_on_both_sides_or_aborted(tap_traffic, order, origin, editor, monkeypatch):
    for side in ("request", "response"):
        tap_traffic.rewrites.add("path:/echo", pause=side)
    answer = order()
    async with browsing(tap_traffic, filter="since:test", follow=True) as user:
        await user.sees("The request is paused", "paused 127.0.0.1")
        monkeypatch.setenv("VISUAL", "exit 3 &&")
        await user.press("e")
        await user.sees("The editor ended with code 3")
        editor("1.50", "oops")
        await user.press("e")
        await user.sees("no longer JSON", "Edit it again?")
        editor("oops", "2.50")
        await user.press("y")
        await user.sees("The response is paused")
        editor("200 OK", "418")
        await user.press("e")
        await user.sees("rewritten", without="is paused. R")
        assert answer.result().status_code == 418
        assert origin.received[0].body == ORDER.replace(b"1.50", b"2.50")
        answer = order()
        user.app.clear_notifications()
        await user.sees("The request is paused")
        await user.press("A")
        await user.sees("Abort #")
        await user.press("y")
        await user.sees("Aborted the request")
        assert isinstance(answer.exception(), httpx2.TransportError)


async def test_a_flow_becomes_a_mock(tap_traffic, order, origin):
    order().result()
    async with browsing(tap_traffic, filter="since:test -is:pending") as user:
        await user.sees("1 of 1 flow")
        await user.enters("M", "many")
        await user.sees("Give a status")
        await user.enters("M", "503")
        await user.sees("Added mock", "It is in force")
    assert order().result().status_code == 503
    assert len(origin.received) == 1


async def test_flows_are_sorted_compared_annotated_and_exported(api, save, tmp_path):
    save(*(make_flow(body={"plan": f"p{n}"}, duration_ms=n * 37 % 200, reply="x" * n) for n in range(200)))
    target = tmp_path / "out.har"
    target.write_text("mine")
    async with browsing(api) as user:
        await user.sees("200 of 200")
        await user.press("s")
        await user.sees("1 of 200 flows · slowest first", "#28 GET")
        await user.press("end")
        await user.sees("150 of 200")
        save(make_flow(duration_ms=999))
        await user.sees("151 of 201")
        await user.press("s")
        await user.sees("largest first", "#200 GET")
        await user.press("d", "down", "d")
        await user.sees("#200 and #199", "request.body.plan", "p198")
        await user.press("escape")
        await user.enters("n", "[b]next exam")
        await user.sees("✎", "note: [b]next exam")
        await user.enters("slash", "exam")
        await user.sees("1 of 1 flow")
        await user.enters("x", str(target))
        await user.sees("Replace it?")
        assert target.read_text() == "mine"
        await user.press("y")
        await user.sees("1 flow", "Esc closes")
        assert [entry["comment"] for entry in json.loads(target.read_text())["log"]["entries"]] == ["[b]next exam"]
        await user.press("escape")
        await user.enters("n", "-")
        await user.sees("No flow matches")


FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.mark.parametrize(
    ("request_parts", "old", "new", "expected"),
    [
        ({"body": "a\r\nb\r\n"}, "\n", "\r\n", {}),
        ({"body": "a\r\nb\r\n"}, "\nb", "\nc", {"set": {"request.body": "a\r\nc\r\n"}}),
        ({"body": b"\0\xff\x01"}, "GET", "PUT", {"set": {"request.method": "PUT"}}),
        ({"body": gzip.compress(b'{"a": [1, 2]}')}, ",\n    2", "", {"remove": ["request.body.a[1]"]}),
        ({"body": "a=1&b=2", "headers": FORM}, '"2"', '"3"', {"set": {"request.body.b": "3"}}),
        ({"headers": [("Via", "a"), ("Via", "b")]}, "Via: b", "via: c", {"set": {"request.headers.Via": ["a", "c"]}}),
        ({"headers": {"Via": "a"}}, "Via: a\n", "", {"remove": ["request.headers.Via"]}),
        ({"url": "https://a.test/?x=1&y=%7e"}, "x=1", "x=2", {"set": {"request.query.x": ["2"]}}),
        ({"url": "https://a.test/"}, "https://a.test", "http://localhost:3000", {"to": "http://localhost:3000"}),
    ],
)
def test_only_what_was_changed_becomes_an_edit(request_parts, old, new, expected):
    draft = Draft(make_flow(**request_parts).request)
    changes = draft.changes(draft.text.replace(old, new))
    assert {name: value for name, value in vars(changes).items() if value} == expected


@pytest.mark.parametrize("text", ["", "GET /cart", "GET https://a.test/\nbody"])
def test_a_text_that_is_no_request_is_refused(text):
    with pytest.raises(UsageError):
        Draft(make_flow().request).changes(text)
