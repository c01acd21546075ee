from concurrent.futures import ThreadPoolExecutor

import pytest

from flowtap.charles import syncing
from flowtap.charles.errors import AbsentError, SilentError
from flowtap_store.flow import Source
from tests.support.charles import entry
from tests.support.origin import serve_origin


def test_without_charles_nothing_is_written_or_said(api, agent, home):
    assert "Note" not in agent("list_flows")
    assert "Charles: not running" in agent("status")
    assert api.store.memos.read(f"charles sync {api.charles.settings.address}") == {}
    assert list(home.glob("*.charles.lock")) == []


def test_another_program_on_the_port_is_no_reason_to_nag(api, tmp_path, monkeypatch):
    with serve_origin(tmp_path) as origin:
        origin.routes["http://control.charles/session/export-json"] = lambda handler: handler.reply(b"", 404)
        monkeypatch.setenv("CHARLES_PROXY_PORT", origin.http.rpartition(":")[2])

        assert (api.count(), api.caveats()) == (0, [])
        assert "If it is not Charles" in api.status().charles[1]


def test_all_processes_share_one_interval(charles, api, other, monkeypatch):
    monkeypatch.setattr(syncing, "INTERVAL", 3600)
    charles.add(entry())

    assert [traffic.count() for traffic in (api, other, api)] == [1, 1, 1]
    assert charles.exports == 1


def test_a_query_waits_for_the_sync_that_another_has_begun(charles, api, other, monkeypatch):
    monkeypatch.setattr(syncing, "INTERVAL", 3600)
    monkeypatch.setattr(syncing, "PATIENCE", 60)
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
    monkeypatch.setattr(syncing, "PATIENCE", 0.1)
    charles.add(entry())
    charles.fault = fault
    api.count()
    assert "did not answer in time" in api.caveats()[0]

    monkeypatch.setattr(syncing, "PATIENCE", 3600)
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
    monkeypatch.setattr(syncing, "_STORE_WAIT", 0.01)
    charles.add(entry())
    api.count()
    charles.add(entry())

    with other.store.database.write():
        assert api.count() == 1
        assert "may be stale" in api.caveats()[0]
    assert (api.count(), api.caveats()) == (2, [])


def test_a_wrong_setting_is_a_caveat_and_no_failure(api, monkeypatch):
    monkeypatch.setenv("CHARLES_PROXY_PORT", "eighty")

    assert api.count() == 0
    assert "CHARLES_PROXY_PORT is invalid" in api.caveats()[0]
    assert "CHARLES_PROXY_PORT is invalid" in api.status().charles[0]


def test_a_disabled_interface_is_a_caveat_only_once_charles_was_used(charles, api, always_due):
    charles.interface_enabled = False
    assert (api.count(), api.caveats()) == (0, [])
    charles.interface_enabled = True
    api.count()
    charles.interface_enabled = False

    api.count()

    assert "Web Interface is disabled" in api.caveats()[0]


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


def test_a_tap_on_charles_s_port_gets_no_control_request(charles, api):
    api.store.captures.open(Source.TAP, "tap", details={"listening": [f"127.0.0.1:{charles.port}"]}, live=True)

    assert "the tap listens" in api.status().charles[0]
    with pytest.raises(AbsentError):
        api.charles.sync()
    assert charles.calls == []
