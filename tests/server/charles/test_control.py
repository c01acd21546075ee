import json

import pytest

from flowtap.charles import lifecycle
from flowtap.charles.errors import CharlesError
from flowtap_store.errors import RefusedError
from flowtap_store.settings import data_folder
from tests.support.charles import entry
from tests.support.commands import call_flowtap
from tests.support.processes import run_flowtap

CONFIG = "<configuration><key>licence-4711</key></configuration>"


@pytest.mark.parametrize(
    ("asked", "preset"),
    [
        ("3g", "3G"),
        ("56K", "56 kbps Modem"),
        ("256k", "256 kbps ISDN/DSL"),
        ("Fibre", "100 Mbps Fibre"),
        ("100mbps", "100 Mbps Fibre"),
        (" 16 mbps  adsl2+", "16 Mbps ADSL2+"),
    ],
)
def test_a_preset_reaches_charles_in_its_own_spelling(charles, api, asked, preset):
    assert api.charles.set_throttling(asked).preset == preset
    assert (charles.throttling, charles.preset) == (True, preset)


def test_throttling_says_what_was_read_back_and_what_was_only_requested(charles, agent):
    assert agent("set_throttling", preset="5g") == (
        "Throttling is on (read back from Charles). Preset: 100 Mbps Fibre, as requested; Charles never shows the "
        "active preset.\nCharles has no 5G preset, so 100 Mbps Fibre stands in for it."
    )
    assert agent("set_throttling", preset="OFF") == "Throttling is off (read back from Charles)."
    assert "current settings" in agent("set_throttling", preset="on")
    assert (charles.throttling, charles.preset) == (True, "100 Mbps Fibre")


def test_unknown_names_never_reach_charles(charles, agent):
    assert "Did you mean 'fibre'?" in agent.error("set_throttling", preset="fiber")
    assert "Choose from: allow-list" in agent.error("control_charles", action="enable_tool", tool="../quit")
    assert "Choose from: allow-list" in agent.error("control_charles", action="enable_tool")
    assert charles.calls == ["/throttling/"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"login": ("admin", "other")}, "CHARLES_PASS"), ({"interface_enabled": False}, "Web Interface is disabled")],
)
def test_a_broken_interface_is_an_error_and_shows_in_status(charles, agent, change, cause):
    vars(charles).update(change)

    assert cause in agent.error("set_throttling", preset="3G")
    assert cause in agent("status")
    assert agent("reset_environment").startswith("Nothing to undo")


def test_anonymous_access_works(charles, api):
    charles.login = None

    assert api.charles.set_throttling("4G").active


def test_clearing_needs_confirm_and_syncs_first(charles, agent, api):
    charles.add(entry())
    assert "confirm=true" in agent.error("control_charles", action="clear_session")
    assert charles.calls == []

    assert "Synced 1 flow" in agent("control_charles", action="clear_session", confirm=True)

    assert (charles.session, api.count()) == ([], 1)
    assert "cannot be undone" in agent("reset_environment")


def test_what_arrives_during_the_sync_before_a_clear_is_stored_too(charles, api, monkeypatch):
    arrivals, save = [entry()], api.store.save
    monkeypatch.setattr(api.store, "save", lambda *flows: (arrivals and charles.add(arrivals.pop()), save(*flows)))
    charles.add(entry())

    assert api.charles.clear_session(confirm=True).synced.added == 2


@pytest.mark.parametrize("action", ["stop_recording", "clear_session"])
def test_a_session_that_cannot_be_synced_stays_in_reach(charles, agent, action):
    charles.add(entry())
    charles.fault = "die"

    assert "sync that must come first failed" in agent.error("control_charles", action=action, confirm=True)
    assert (charles.recording, len(charles.session)) == (True, 1)


def test_a_recording_that_the_user_stopped_is_not_cleared_and_starts_only_with_confirm(charles, agent):
    charles.add(entry())
    charles.recording = False
    assert "recording is stopped" in agent("status")
    assert "recording is stopped" in agent.error("control_charles", action="clear_session", confirm=True)
    assert "empty session" in agent.error("control_charles", action="start_recording")
    assert len(charles.session) == 1

    agent("control_charles", action="start_recording", confirm=True)
    charles.add(entry("https://a.test/later"))

    assert "stopped again" in agent("reset_environment")
    assert not charles.recording
    assert "/later" in agent("list_flows")


@pytest.fixture
def recorded_unseen(charles, api):
    """flowtap stops the recording. The user then records more and stops it again, with no query in between."""
    charles.add(entry())
    api.charles.stop_recording()
    charles.session.append(entry("https://a.test/unseen"))
    return charles


def test_a_recording_that_flowtap_stopped_starts_only_with_confirm_too(recorded_unseen, api):
    with pytest.raises(RefusedError, match="confirm"):
        api.charles.start_recording()
    assert len(recorded_unseen.session) == 2

    assert api.charles.start_recording(confirm=True).changed
    assert (api.reset(), api.count(), api.caveats()) == ([], 1, [])


def test_a_reset_restarts_the_recording_only_with_confirm(recorded_unseen, agent):
    agent("set_throttling", preset="3G")
    for _ in range(2):
        assert "Left undone: Charles's recording stays stopped" in agent("reset_environment")
    assert (recorded_unseen.throttling, recorded_unseen.recording, len(recorded_unseen.session)) == (False, False, 2)

    answer = agent("reset_environment", confirm=True)

    assert "No recording was deleted" not in answer
    assert (recorded_unseen.recording, recorded_unseen.session) == (True, [])


def test_a_reset_has_nothing_to_ask_once_the_user_has_resumed(always_due, recorded_unseen, api):
    recorded_unseen.recording = True

    assert api.reset() == ["Charles's recording was on again already."]
    assert api.count() == 2


def test_the_reset_command_takes_confirm(recorded_unseen):
    assert "--confirm" in call_flowtap("charles", "reset").stdout
    assert not recorded_unseen.recording

    call_flowtap("charles", "reset", "--confirm")
    assert recorded_unseen.recording


def test_clearing_a_stopped_session_does_not_claim_that_all_of_it_is_stored(recorded_unseen, agent):
    assert "only up to flowtap's stop" in agent("control_charles", action="clear_session", confirm=True)


def test_auto_save_empties_charles_so_it_is_enabled_only_with_confirm(charles, agent):
    assert "confirm=true" in agent.error("control_charles", action="enable_tool", tool="Auto Save")
    assert not charles.tools["auto-save"]
    agent("control_charles", action="enable_tool", tool="auto-save", confirm=True)
    assert "off again" in agent("reset_environment")

    charles.tools["auto-save"] = True
    agent("control_charles", action="disable_tool", tool="auto-save")
    assert "Left undone: Charles's auto-save tool stays off" in agent("reset_environment")
    assert not charles.tools["auto-save"]
    assert "on again" in agent("reset_environment", confirm=True)


def test_a_recording_that_the_user_resumed_and_stopped_is_theirs_again(charles, api, always_due):
    api.charles.stop_recording()
    charles.recording = True
    api.count()
    charles.add(entry())
    charles.recording = False

    with pytest.raises(RefusedError):
        api.charles.start_recording()
    assert "stays stopped" in api.reset(confirm=True)[0]
    assert len(charles.session) == 1


def test_reset_undoes_exactly_the_journal_from_any_process(charles, api, other):
    charles.add(entry())
    charles.tools.update({"rewrite": True, "map-remote": True})
    before = dict(charles.tools)
    for preset in ("3G", "4G"):
        api.charles.set_throttling(preset)
    for name, enabled in (("Map Local", True), ("rewrite", False), ("map_remote", True)):
        api.charles.set_tool(name, enabled=enabled)
    api.charles.stop_recording()
    charles.tools["no-caching"] = True
    assert "Changed by flowtap: throttling, map-local, rewrite, recording" in other.status().charles[-1]

    assert other.reset(confirm=True) == [
        "Charles's throttling is off again. Its Throttle Settings stay at 4G.",
        "Charles's map-local tool is off again.",
        "Charles's rewrite tool is on again.",
        "Charles is recording again, in a new session. The store has the earlier one up to flowtap's stop.",
    ]
    assert (charles.throttling, charles.recording, charles.tools) == (False, True, before | {"no-caching": True})
    assert (other.count(), other.reset()) == (1, [])
    assert "/quit" not in charles.calls


def test_reset_says_when_the_user_s_preset_is_lost(charles, api):
    charles.throttling, charles.preset = True, "2 Mbps ADSL"
    api.charles.set_throttling("off")
    assert api.reset() == ["Charles's throttling is on again."]
    assert (charles.throttling, charles.preset) == (True, "2 Mbps ADSL")

    api.charles.set_throttling("3G")
    assert "cannot be restored" in api.reset()[0]
    assert charles.throttling


def test_a_reset_that_fails_is_an_error_and_can_be_repeated(charles, agent):
    agent("set_throttling", preset="3G")
    charles.interface_enabled = False
    assert "Not undone in Charles: throttling" in agent.error("reset_environment")

    charles.interface_enabled = True
    agent("reset_environment")
    assert not charles.throttling


def test_a_server_undoes_only_its_own_throttling(charles, api, other):
    other.charles.set_throttling("3G")
    with api.charles.undoing_on_exit():
        api.charles.set_throttling("56k")
        api.charles.set_tool("rewrite", enabled=True)

    assert (charles.throttling, charles.preset, charles.tools["rewrite"]) == (True, "3G", True)


def test_throttling_ends_with_the_last_of_two_servers(charles, api, other):
    with other.charles.undoing_on_exit():
        with api.charles.undoing_on_exit():
            api.charles.set_throttling("3G")
            other.charles.set_throttling("4G")
        assert (charles.throttling, charles.preset) == (True, "4G")

    assert (charles.throttling, api.reset()) == (False, [])


@pytest.fixture
def managed(charles, monkeypatch):
    monkeypatch.setenv("CHARLES_MANAGE_LIFECYCLE", "true")
    monkeypatch.setattr(lifecycle, "_LAST_WRITE_SECONDS", 0)
    charles.config_file.write_text(CONFIG, encoding="utf-8")
    charles.add(entry())
    return charles


def test_a_managed_charles_is_synced_quit_and_restored_on_exit(managed, api):
    with api.charles.undoing_on_exit():
        managed.config_file.write_text("changed", encoding="utf-8")

    assert managed.calls[-2:] == ["/session/export-json", "/quit"]
    assert (managed.config_file.read_text(encoding="utf-8"), api.count()) == (CONFIG, 1)
    assert list((data_folder() / "backups").iterdir()) == []


def test_a_managed_charles_is_quit_by_a_reset_only_with_confirm(managed, api):
    api.charles.set_throttling("3G")

    assert api.reset()[-1].startswith("Left undone: Charles was not quit")
    assert ("/quit" in managed.calls, managed.throttling) == (False, False)

    api.reset(confirm=True)
    assert managed.calls[-1] == "/quit"


def test_a_managed_charles_that_is_stopped_outlives_the_server(managed, api, caplog):
    with api.charles.undoing_on_exit():
        api.charles.set_throttling("3G")
        api.charles.stop_recording()
        managed.session.append(entry("https://a.test/unseen"))

    assert ("/quit" in managed.calls, managed.throttling, len(managed.session)) == (False, False, 2)
    assert "Left undone: Charles was not quit" in caplog.text


def test_a_managed_charles_that_flowtap_started_is_synced_and_quit_on_exit(managed, api):
    managed.recording = False
    with api.charles.undoing_on_exit():
        api.charles.start_recording(confirm=True)
        managed.add(entry())

    assert (managed.calls[-1], api.count(), api.reset()) == ("/quit", 1, [])


def test_a_managed_charles_is_not_quit_unless_it_was_synced(managed, api):
    api.charles.set_throttling("3G")
    managed.fault = "die"
    with pytest.raises(CharlesError, match="Charles was not quit"):
        api.reset(confirm=True)
    assert "/quit" not in managed.calls

    managed.fault = None
    assert "licence" not in "".join(api.reset(confirm=True))
    assert managed.config_file.read_text(encoding="utf-8") == CONFIG


def test_a_managed_charles_has_quit_once_it_answers_no_more(managed, api, monkeypatch):
    api.charles.set_throttling("3G")
    with monkeypatch.context() as patch:
        patch.setattr(managed, "close", lambda: setattr(managed, "interface_enabled", False))  # Its port stays open.

        assert "Synced Charles's session and quit Charles." in api.reset(confirm=True)


def test_throttling_from_the_command_line_lasts_until_a_reset(charles, db):
    answer = run_flowtap("charles", "throttle", "2", "mbps", "adsl", "--json").stdout
    assert (json.loads(answer), charles.throttling) == ({"active": True, "preset": "2 Mbps ADSL", "remark": None}, True)

    assert run_flowtap("charles", "reset").stdout.splitlines() == [
        "Charles's throttling is off again. Its Throttle Settings stay at 2 Mbps ADSL.",
        "No recording was deleted.",
    ]
