import json
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from mcp import StdioServerParameters

from flowtap.tools.compat.charles_mcp import live_captures, toolset
from flowtap_store.model.flow import Source
from tests.support.agent import connect
from tests.support.charles import UNREADABLE, entry, finish
from tests.support.flows import make_flow
from tests.support.json_agent import serve_json
from tests.support.processes import eventually

TOKEN = "tok-0123456789abcdef"


@pytest.fixture
def call(api):
    with serve_json(toolset, api) as agent:
        yield agent


def paths(result):
    return [item["path"] for item in result["items"]]


def test_the_command_serves_the_fifteen_tools(db, home, closed_port):
    arguments = ["-m", "flowtap", "serve", "--tools", "charles-mcp", "--db", db]
    env = {"HOME": str(home), "CHARLES_PROXY_PORT": str(closed_port)}
    with connect(StdioServerParameters(command=sys.executable, args=arguments, env=env)) as agent:
        assert {tool.name for tool in agent.tools()} == {
            *("start_live_capture", "read_live_capture", "peek_live_capture", "stop_live_capture"),
            *("query_live_capture_entries", "analyze_recorded_traffic", "group_capture_analysis"),
            *("get_capture_analysis_stats", "get_traffic_entry_detail", "list_recordings", "get_recording_snapshot"),
            *("query_recorded_traffic", "charles_status", "throttling", "reset_environment"),
        }
        assert json.loads(agent("charles_status"))["connected"] is False


def test_start_group_query_detail_stop(charles, call):
    charles.add(entry("https://api.shop.test/before"))
    started = call("start_live_capture")
    live = {"capture_id": started.pop("capture_id")}
    assert started == {"status": "active", "managed": False, "include_existing": False, "warnings": []}
    charles.add(
        entry("https://api.shop.test/cart", reply={"items": []}),
        entry("https://api.shop.test/pay", "POST", 500, headers={"Authorization": f"Bearer {TOKEN}"}, body={"n": 1}),
        entry("https://cdn.shop.test/a.png", reply_headers={"Content-Type": "image/png"}, reply=b"\x89PNG"),
    )
    [group] = call("group_capture_analysis", source="live", group_by="host", **live)["groups"]
    assert (group["group_value"], group["count"], group["has_error_count"]) == ("api.shop.test", 2, 1)
    found = call("query_live_capture_entries", **live)
    assert paths(found) == ["/pay", "/cart"]
    assert (found["filtered_out_by_class"], found["next_cursor"]) == ({"static_asset": 1}, 3)
    assert found["items"][0]["entry_id"] == group["sample_entry_ids"][0]
    detail = call("get_traffic_entry_detail", source="live", entry_id=group["sample_entry_ids"][0], **live)
    assert detail["detail"]["entry"]["request"]["headers"][0]["value"].startswith("Bearer <secret:")

    charles.add(entry("https://api.shop.test/last"))
    stopped = call("stop_live_capture", **live)
    saved = Path(stopped["persisted_path"]).read_text(encoding="utf-8")
    assert (stopped["status"], stopped["total_items"], stopped["error"]) == ("stopped", 4, None)
    assert [one["path"] for one in json.loads(saved)] == ["/cart", "/pay", "/a.png", "/last"]
    assert TOKEN not in saved
    assert charles.recording
    assert len(charles.session) == 5
    assert call("stop_live_capture", **live) == stopped
    assert call("analyze_recorded_traffic", preset="all_http")["matched_count"] == 4
    assert call.text("reset_environment").startswith("Environment reset completed")
    assert Path(call("list_recordings")["items"][0]["path"]).exists()


def test_only_reading_moves_the_cursor(call, save):
    live = {"capture_id": call("start_live_capture")["capture_id"]}
    save(*(make_flow(f"https://a.test/{n}") for n in range(5)))
    assert paths(call("peek_live_capture", limit=2, **live)) == ["/0", "/1"]
    call("query_live_capture_entries", **live)
    first = call("read_live_capture", limit=3, **live)
    assert (paths(first), first["next_cursor"], first["total_new_items"]) == (["/0", "/1", "/2"], 3, 5)
    assert first["truncated"]
    assert call("charles_status")["live_capture"]["active_capture"]["cursor"] == 3
    assert paths(call("read_live_capture", **live)) == ["/3", "/4"]
    assert paths(call("read_live_capture", **live)) == []
    assert paths(call("peek_live_capture", cursor=4, **live)) == ["/4"]
    assert paths(call("query_live_capture_entries", cursor=3, **live)) == ["/4", "/3"]
    assert "already active" in call.error("start_live_capture")
    assert "not found" in call.error("read_live_capture", capture_id="other")


def test_a_cursor_counts_only_the_captures_own_requests(call, save):
    live = {"capture_id": call("start_live_capture")["capture_id"]}
    save(make_flow())
    assert call("peek_live_capture", **live)["next_cursor"] == 1
    save(make_flow("mcp://server/ping", "CALL", source=Source.MCP))
    assert call("read_live_capture", **live)["next_cursor"] == 1
    save(make_flow("https://a.test/mcp", "POST", source=Source.MCP))
    read = call("read_live_capture", **live)
    assert (paths(read), read["next_cursor"]) == (["/mcp"], 2)


def test_a_read_says_that_charles_failed_or_was_cleared(charles, call):
    live = {"capture_id": call("start_live_capture")["capture_id"]}
    charles.add(entry("https://a.test/kept"))
    call("peek_live_capture", **live)
    charles.session = [entry("https://a.test/after")]
    read = call("read_live_capture", **live)
    assert (read["status"], read["warnings"]) == ("reset_detected", ["session_reset_detected"])
    assert paths(read) == ["/kept", "/after"]
    assert call("read_live_capture", **live)["status"] == "active"
    charles.close()
    assert "not running" in call("query_live_capture_entries", **live)["warnings"][0]


def test_a_charles_that_never_let_us_in_does_not_block_the_stop(charles, call, save):
    charles.login = ("someone", "else")
    live = {"capture_id": call("start_live_capture")["capture_id"]}
    save(make_flow())
    stopped = call("stop_live_capture", **live)
    assert (stopped["status"], stopped["total_items"]) == ("stopped", 1)
    assert "401" in stopped["warnings"][0]


def test_a_read_that_is_cut_loses_nothing(call, save):
    live = {"capture_id": call("start_live_capture")["capture_id"]}
    sent = [f"/{n}/{'x' * 900}" for n in range(30)]
    save(*(make_flow(f"https://a.test{path}") for path in sent))
    first = call("read_live_capture", **live)
    assert first["warnings"][0].startswith("output_truncated")
    assert paths(first) + paths(call("read_live_capture", **live)) == sent


def test_a_flow_in_flight_comes_again_when_it_ends(charles, call):
    live = {"capture_id": call("start_live_capture")["capture_id"]}
    charles.add(slow := entry("https://a.test/slow", status=None))
    assert "response_status" not in call("read_live_capture", **live)["items"][0]
    cursor = call("query_live_capture_entries", preset="errors_only", **live)["next_cursor"]
    assert paths(call("read_live_capture", **live)) == []
    finish(slow, 504)
    assert paths(call("query_live_capture_entries", preset="errors_only", cursor=cursor, **live)) == ["/slow"]
    assert [item["response_status"] for item in call("read_live_capture", **live)["items"]] == [504]
    assert paths(call("read_live_capture", **live)) == []


def test_existing_traffic_is_charless_current_session(charles, call, api):
    charles.add(entry("https://a.test/cleared"))
    api.charles.clear_session(confirm=True)
    charles.add(entry("https://a.test/old", started=time.time() - 600), entry("https://a.test/new"))
    live = {"capture_id": call("start_live_capture", include_existing=True)["capture_id"]}
    assert paths(call("peek_live_capture", **live)) == ["/old", "/new"]
    recent = call("query_live_capture_entries", since_seconds=300, **live)
    assert (paths(recent), recent["next_cursor"]) == (["/new"], 2)


def test_only_reset_session_clears_charles_which_is_synced_first(charles, call, api):
    charles.add(entry("https://a.test/old"))
    adopted = call("start_live_capture", reset_session=True, adopt_existing=True)
    assert call("stop_live_capture", capture_id=adopted["capture_id"], persist=False)["persisted_path"] is None
    charles.add(entry("https://a.test/later"))
    assert len(charles.session) == 2
    call("start_live_capture", reset_session=True)
    assert (charles.session, api.count()) == ([], 2)


def test_only_reset_session_overrules_a_user_who_stopped_recording(charles, call):
    charles.recording = False
    started = call("start_live_capture", start_recording_if_stopped=True)
    assert "recording is stopped" in started["warnings"][0]
    assert call("stop_live_capture", capture_id=started["capture_id"])["status"] == "stopped"
    assert "/recording/start" not in charles.calls
    started = call("start_live_capture", reset_session=True)
    assert started["managed"]
    assert charles.recording
    call("stop_live_capture", capture_id=started["capture_id"])
    assert not charles.recording


def test_a_recording_that_flowtap_stopped_is_emptied_only_with_consent(charles, call, api):
    api.charles.stop_recording()
    charles.session.append(entry("https://a.test/unseen"))

    started = call("start_live_capture")
    assert (started["managed"], "reset_session=true" in started["warnings"][1]) == (False, True)
    assert "Left undone" in call.text("reset_environment")
    assert len(charles.session) == 1

    call.text("reset_environment", confirm=True)
    assert charles.recording


@pytest.mark.parametrize(("change", "cause"), UNREADABLE)
def test_an_empty_read_says_that_charles_cannot_be_read(charles, call, change, cause):
    vars(charles).update(change)
    live = {"capture_id": call("start_live_capture")["capture_id"]}
    for name in ("read_live_capture", "query_live_capture_entries"):
        assert cause in " ".join(call(name, **live)["warnings"])


def test_a_read_has_the_error_message_of_a_request_that_failed(charles, call):
    live = {"capture_id": call("start_live_capture")["capture_id"]}
    finish(refused := entry(status=None), 503, error="Connection refused")
    charles.add(refused, entry(status=500))
    for name in ("peek_live_capture", "read_live_capture"):
        failed, answered = call(name, **live)["items"]
        assert (failed["errorMessage"], "errorMessage" in answered) == ("Connection refused", False)


def test_a_failed_stop_keeps_the_capture(charles, call, monkeypatch):
    live = {"capture_id": call("start_live_capture")["capture_id"]}
    charles.add(entry("https://a.test/kept"))
    call("peek_live_capture", **live)
    charles.fault = "die"
    failed = call("stop_live_capture", **live)
    assert (failed["status"], failed["recoverable"], failed["active_capture_preserved"]) == ("stop_failed", True, True)
    assert failed["warnings"][0] == "stop_recording_failed_after_retry"
    assert paths(call("read_live_capture", **live)) == ["/kept"]
    monkeypatch.setattr(
        live_captures, "time", SimpleNamespace(time=time.time, sleep=lambda _: setattr(charles, "fault", None))
    )
    assert call("stop_live_capture", **live)["warnings"] == ["stop_recording_retry_succeeded"]


def test_a_capture_can_be_stopped_after_charles_has_quit(charles, call):
    live = {"capture_id": call("start_live_capture")["capture_id"]}
    charles.close()
    assert [call("stop_live_capture", **live)["status"] for _ in range(2)] == ["stop_failed", "stopped"]


def test_a_capture_ends_and_is_saved_without_any_call(charles, call, monkeypatch):
    monkeypatch.setenv("CHARLES_MAX_STOPTIME", "0.01")
    charles.add(entry("https://a.test/in"))
    call("start_live_capture", include_existing=True)
    [recording] = eventually(lambda: call("list_recordings")["items"])
    assert [one["path"] for one in json.loads(Path(recording["path"]).read_bytes())] == ["/in"]
    charles.recording = False
    assert call("start_live_capture", reset_session=True)["managed"]
    eventually(lambda: call("list_recordings")["total_items"] == 2)
    assert not charles.recording


def test_a_capture_ends_on_time_after_the_machine_slept(call, save, monkeypatch):
    monkeypatch.setenv("CHARLES_MAX_STOPTIME", "100")
    live = {"capture_id": call("start_live_capture")["capture_id"]}
    later = time.time() + 101
    save(make_flow("https://a.test/in"), replace(make_flow("https://a.test/out"), started=later))
    monkeypatch.setattr(live_captures, "time", SimpleNamespace(time=lambda: later))
    read = call("read_live_capture", **live)
    assert (read["status"], paths(read)) == ("stopped", ["/in"])
    assert read["warnings"][0].startswith("max_stoptime_reached")
    assert call("charles_status")["live_capture"] == {"active_capture": None}
    stopped = call("stop_live_capture", **live)
    assert (stopped["total_items"], [stopped["persisted_path"]]) == (1, paths(call("list_recordings")))


def test_a_saved_recording_outlives_pruning(call, save, api):
    live = {"capture_id": call("start_live_capture")["capture_id"]}
    save(make_flow("https://a.test/kept"))
    call("stop_live_capture", **live)
    assert paths(call("analyze_recorded_traffic")) == ["/kept"]
    assert api.count() == 1
    api.prune(api.plan_pruning(captures=[1]))
    assert paths(call("analyze_recorded_traffic")) == ["/kept"]
    assert call("list_recordings")["total_items"] == 1


def test_status_throttling_and_reset(charles, call):
    assert call("charles_status")["config"]["proxy_url"] == charles.url
    for preset, sent in (("56k", "56 kbps Modem"), ("start", "3G")):
        assert call.text("throttling", preset=preset).startswith("Success:")
        assert (charles.throttling, charles.preset) == (True, sent)
    assert call.text("throttling", preset="6G").startswith("Error:")
    charles.login = ("someone", "else")
    assert call.text("throttling", preset="deactivate").startswith("Error:")
    assert "401" in call("charles_status")["error"]
    assert call.error("reset_environment").startswith("Reset failed:")
    charles.login = None
    call.text("reset_environment")
    assert not charles.throttling
    assert "/quit" not in charles.calls
