import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event

from flowtap.charles import syncing
from flowtap.charles.errors import AbsentError, CharlesError, SilentError
from flowtap.charles.settings import CharlesSettings
from flowtap_store.model.flow import Source
from tests.support import charles as stand_in
from tests.support.charles import UNREADABLE, entry
from tests.support.commands import call_flowtap


def test_without_charles_nothing_is_written_or_said(api, agent, home):
    assert "Note" not in agent("list_flows")
    assert "Charles: not running" in agent("status")
    assert api.store.memos.read(f"charles sync {api.charles.settings.address}") == {}
    assert list(home.glob("*.charles.lock")) == []


@pytest.fixture
def pages(origin, monkeypatch):
    """A server of the test's own making at Charles's address: `pages("/recording/", handle)`."""
    monkeypatch.setenv("CHARLES_PROXY_PORT", origin.http.rpartition(":")[2])
    return lambda path, handle: origin.routes.update({f"http://control.charles{path}": handle})


@pytest.mark.parametrize(
    "handle",
    [
        lambda handler: handler.reply(b"", 404),
        lambda handler: handler.reply(b"{}"),
        lambda handler: handler.reply(handler.path.encode(), 401, [("WWW-Authenticate", 'Basic realm="Admin"')]),
        lambda handler: setattr(handler, "close_connection", True),
    ],
)
def test_another_program_on_the_port_is_no_reason_to_nag(api, pages, handle):
    pages("/recording/", handle)

    assert (api.count(), api.caveats()) == (0, [])
    assert "If it is not Charles" in api.status().charles[1]


def test_an_export_that_fails_is_stated_even_if_it_is_the_first(api, pages):
    pages("/recording/", lambda handler: handler.reply(b"Status: Recording"))
    pages("/session/export-json", lambda handler: handler.reply(b"", 500))

    assert api.count() == 0
    assert "answered 500 for /session/export-json" in api.caveats()[0]


def test_pages_are_read_whatever_their_markup(api, pages):
    page = b"<p>Status: <b>Throttling Stopped</b><OPTION VALUE=''>Current<option value='a&#x2F;b'>x<option>3G</option>"
    pages("/recording/", lambda handler: handler.reply(b"Status:\n Recording\n"))
    pages("/throttling/", lambda handler: handler.reply(page))

    state = api.charles.state()

    assert (state.recording, state.throttling, api.charles.presets()) == (True, False, ["a/b", "3G"])


def test_only_the_default_login_gives_way_to_anonymous_access(api, pages, monkeypatch):
    def anonymous_only(handler):
        handler.reply(b"<option>3G", 401 if "authorization" in handler.headers else 200)

    pages("/throttling/", anonymous_only)
    assert api.charles.presets() == ["3G"]

    monkeypatch.setenv("CHARLES_PASS", "mistyped")
    with pytest.raises(CharlesError, match="401"):
        api.charles.presets()


def test_all_processes_share_one_interval(charles, api, other, monkeypatch):
    monkeypatch.setattr(syncing, "INTERVAL_SECONDS", 3600)
    charles.add(entry())

    assert [traffic.count() for traffic in (api, other, api)] == [1, 1, 1]
    assert charles.exports == 1


def test_a_query_waits_for_the_sync_that_another_has_begun(charles, api, other, monkeypatch):
    monkeypatch.setattr(syncing, "INTERVAL_SECONDS", 3600)
    monkeypatch.setattr(syncing, "QUERY_TIMEOUT_SECONDS", 60)
    charles.add(*(entry() for _ in range(100)))

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda traffic: traffic.count(), [api, other, api, other])) == [100] * 4
    assert (charles.exports, len(api.captures())) == (1, 1)


def test_wait_sees_an_entry_that_comes_later(charles, api, always_due):
    page = api.page()
    charles.add(entry())

    assert api.page(cursor=page.changes, wait=60).total == 1


@pytest.mark.parametrize("fault", ["hang", "stall"])
def test_a_silent_charles_is_stated_and_soon_given_up_on(charles, api, other, always_due, monkeypatch, fault):
    monkeypatch.setattr(syncing, "QUERY_TIMEOUT_SECONDS", 0.1)
    charles.add(entry())
    charles.fault = fault
    api.count()
    assert "did not answer in time" in api.caveats()[0]

    monkeypatch.setattr(syncing, "QUERY_TIMEOUT_SECONDS", 3600)
    monkeypatch.setenv("CHARLES_REQUEST_TIMEOUT", "3600")
    other.count()
    assert "did not answer in time" in other.caveats()[0]

    charles.fault = None
    api.charles.sync()
    assert (api.count(), api.caveats()) == (1, [])


def test_an_explicit_sync_waits_for_the_request_timeout(charles, api, monkeypatch):
    monkeypatch.setenv("CHARLES_REQUEST_TIMEOUT", "0.1")
    charles.fault = "hang"

    with pytest.raises(SilentError, match="CHARLES_REQUEST_TIMEOUT"):
        api.charles.sync()


def test_a_locked_store_still_answers(charles, api, other, always_due, monkeypatch):
    monkeypatch.setattr(syncing, "_STORE_WAIT_SECONDS", 0.01)
    charles.add(entry())
    api.count()
    charles.add(entry())

    with other.store.database.write():
        assert api.count() == 1
        assert "may be stale" in api.caveats()[0]
        assert "may be stale. The store" in api.status().charles[1]
    assert (api.count(), api.caveats()) == (2, [])


def test_a_read_only_store_asks_for_no_export(charles, api):
    def refuse_changes(_connection, _cursor, statement, *_):
        if statement.startswith(("INSERT", "UPDATE")):  # SQLite lets a transaction begin all the same.
            raise OSError("read-only")

    event.listen(api.store.database.open(), "before_cursor_execute", refuse_changes)
    charles.add(entry())

    assert (api.count(), charles.calls) == (0, [])
    assert "read-only" in api.caveats()[0]


def test_a_wrong_setting_is_a_caveat_and_no_failure(api, monkeypatch):
    monkeypatch.setenv("CHARLES_PROXY_PORT", "eighty")

    assert api.count() == 0
    assert "CHARLES_PROXY_PORT is invalid" in api.caveats()[0]
    assert "CHARLES_PROXY_PORT is invalid" in api.status().charles[0]


@pytest.mark.parametrize("was_synced", [False, True])
@pytest.mark.parametrize(("change", "cause"), UNREADABLE)
def test_an_empty_answer_says_that_charles_cannot_be_read(charles, api, agent, always_due, change, cause, was_synced):
    if was_synced:
        api.charles.sync()
    working = {name: getattr(charles, name) for name in change}
    vars(charles).update(change)

    assert cause in agent("list_flows")
    assert cause in agent("summarize_flows")

    vars(charles).update(working)
    assert "Note" not in agent("list_flows")


def test_a_recording_that_flowtap_stopped_is_stated_at_once(charles, api, monkeypatch):
    monkeypatch.setattr(syncing, "INTERVAL_SECONDS", 3600)
    api.charles.stop_recording()

    assert api.count() == 0
    assert "recording is stopped" in api.caveats()[0]


def test_the_command_line_says_that_charles_cannot_be_read(charles, db):
    charles.interface_enabled = False

    assert "Web Interface is disabled" in call_flowtap("flows").stderr


@pytest.mark.parametrize("sign", ["CHARLES_PASS", "CHARLES_CONFIG_PATH"])
def test_a_401_without_a_name_is_charles_s_for_a_user_who_has_it(api, pages, monkeypatch, sign):
    pages("/recording/", lambda handler: handler.reply(b"", 401))
    monkeypatch.setenv(sign, __file__)

    assert api.count() == 0
    assert "rejected the user or password" in api.caveats()[0]


def test_a_silent_program_on_the_default_port_is_no_reason_to_nag(api, monkeypatch):
    monkeypatch.setattr(syncing, "QUERY_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(CharlesSettings, "is_configured", False)  # As if the test's port were the default.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("CHARLES_PROXY_PORT", str(silent.getsockname()[1]))

        assert (api.count(), api.caveats()) == (0, [])


def test_self_recording_stops_syncing_everywhere_until_its_cause_is_gone(charles, api, other, agent, always_due):
    charles.excludes_control = False
    charles.add(entry())

    answer = agent("list_flows")
    assert "may be stale" in answer
    assert "Exclude control.charles in Proxy > Recording Settings" in answer
    assert (other.count(), len(other.caveats()), charles.exports) == (1, 1, 1)

    charles.add(entry())
    assert "Automatic syncing is off" in agent("control_charles", action="sync")
    assert (api.count(), charles.exports) == (2, 2)
    assert "Exclude control.charles" in agent("status")

    charles.excludes_control = True
    assert "Automatic" not in agent("control_charles", action="sync")
    charles.add(entry())
    assert (other.count(), other.caveats()) == (3, [])
    assert api.count("control.charles") == api.count("YWRtaW46MTIzNDU2") == 0


@pytest.mark.parametrize(("skew", "keeps_headers"), [(-3600, True), (3600, True), (0, False)])
def test_whether_self_recording_goes_on_depends_on_no_clock(charles, api, monkeypatch, skew, keeps_headers):
    def recorded(*arguments, headers, **more):
        return entry(*arguments, headers=headers if keeps_headers else (), started=time.time() + skew, **more)

    monkeypatch.setattr(stand_in, "entry", recorded)
    charles.excludes_control = False
    assert api.charles.sync().suspended
    assert api.charles.sync().suspended
    assert charles.exports == (2 if keeps_headers else 3)

    api.status()  # No export has shown its requests yet.
    charles.excludes_control = True

    assert not api.charles.sync().suspended


def test_a_tap_on_charles_s_port_gets_no_control_request(charles, api):
    api.charles.set_throttling("3G")
    charles.calls.clear()
    api.store.captures.open(Source.TAP, "tap", details={"listening": [f"127.0.0.1:{charles.port}"]}, live=True)

    assert "the tap listens" in api.status().charles[0]
    with pytest.raises(AbsentError):
        api.charles.sync()
    with pytest.raises(CharlesError, match="the tap listens"):
        api.reset()
    assert charles.calls == []
