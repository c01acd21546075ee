import base64
import json
import random
import time
from types import SimpleNamespace

import pytest

from flowtap.tools.compat import id_ranges
from flowtap.tools.compat.pi_charles import toolset
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Source
from tests.support.charles import UNREADABLE, entry, finish
from tests.support.flows import make_flow
from tests.support.json_agent import serve_json

TOKEN = "tok-0123456789abcdef"


@pytest.fixture
def call(api):
    with serve_json(toolset, api) as agent:
        yield agent


def paths(result):
    return [row["path"] for row in result["results"]]


def test_the_fourteen_tools_work_before_any_harvest(call):
    assert {tool.name for tool in call.tools()} == {
        *("harvest_data", "load_recording", "list_checkpoints", "load_checkpoint", "summarize_traffic"),
        *("filter_by_host", "filter_by_path", "filter_by_method", "filter_by_status", "check_keyword_exists"),
        *("filter_by_keyword", "filter_by_encryption", "get_raw_data", "set_throttling"),
    }
    assert "harvest_data" in call("summarize_traffic")["warn"]
    assert call("filter_by_host", host_keyword="a")["results"] == []
    assert call("load_checkpoint", checkpoint_id=1)["error"] == "NO_CHECKPOINTS"
    assert call("get_raw_data", entry_id="7") == {"error": "NOT_FOUND", "entry_id": "7"}


def test_harvest_filter_rewind(charles, call, api):
    charles.add(entry("https://a.test/noise"))
    assert call("harvest_data", fresh_start=True)["new_entries"] == 0
    charles.add(
        entry("https://api.shop.test/v1/login", "POST", reply={"access_token": TOKEN}),
        entry("https://api.shop.test/v1/cart/1", status=404),
        entry("https://api.shop.test/v1/cart/2", status=404),
    )
    harvest = call("harvest_data")
    assert [harvest[name] for name in ("checkpoint_id", "new_entries", "total_in_session")] == [2, 3, 4]
    summary = call("summarize_traffic")
    assert summary["top_paths"] == [{"key": "/v1/cart", "count": 2}, {"key": "/v1/login", "count": 1}]
    assert summary["status_dist"] == [{"key": "404", "count": 2}, {"key": "200", "count": 1}]
    assert paths(call("filter_by_status", status_code=404)) == ["/v1/cart/1", "/v1/cart/2"]
    assert paths(call("filter_by_host", host_keyword="SHOP", limit=1)) == ["/v1/cart/2"]
    assert call("filter_by_path", path_keyword="cart", limit=0) == {"results": [], "total_matched": 2, "returned": 0}
    [login] = call("filter_by_method", method="post")["results"]
    raw = call("get_raw_data", entry_id=login["id"])["entry"]
    assert raw["response"]["body"]["text"] == login["res_preview"]
    assert "<secret:" in login["res_preview"]

    charles.add(entry("https://api.shop.test/v1/pay"))
    call("harvest_data")
    assert paths(call("filter_by_path", path_keyword="v1")) == ["/v1/pay"]
    assert call("load_checkpoint", checkpoint_id=2)["loaded"] == 3
    assert paths(call("filter_by_path", path_keyword="pay")) == []
    assert call("load_checkpoint", checkpoint_id=9)["error"] == "INVALID_ID"
    assert len(charles.session) == 5

    with serve_json(toolset, api) as restarted:
        listing = restarted("list_checkpoints")
        assert [(one["count"], one["is_reset"]) for one in listing["checkpoints"]] == [
            (0, True),
            (3, False),
            (1, False),
        ]
        assert (listing["current_checkpoint_id"], listing["total_archived"]) == (3, 4)
        assert restarted("harvest_data")["new_entries"] == 0
    assert api.marks()[0].name == "checkpoint-4"


def test_a_flow_in_flight_gets_its_response_and_none_is_dropped(charles, call):
    charles.add(slow := entry("https://a.test/slow", status=None, started=1000))
    call("harvest_data")
    assert call("summarize_traffic")["status_dist"] == [{"key": "unknown", "count": 1}]
    finish(slow, 201)
    charles.add(entry("https://a.test/same-millisecond", started=1000))
    assert call("harvest_data")["total_archived"] == 2
    assert paths(call("filter_by_host", host_keyword="a.test")) == ["/slow", "/same-millisecond"]
    assert call("harvest_data")["new_entries"] == 0
    call("load_checkpoint", checkpoint_id=1)
    assert paths(call("filter_by_status", status_code=201)) == ["/slow"]


def test_a_request_through_both_proxies_is_harvested_once_though_the_tap_lags(charles, call, store, monkeypatch):
    tap, now = store.captures.open(Source.TAP, "tap", live=True), time.time()
    urls = ["https://a.test/prompt", "https://a.test/late"]
    charles.add(*(entry(url, started=now) for url in urls))
    unsaved = [make_flow(url, started=now) for url in urls]

    def save_the_next(_):
        if unsaved:
            store.save(tap, [unsaved.pop(0)])

    monkeypatch.setattr(id_ranges, "jobs", SimpleNamespace(sleep=save_the_next))
    monkeypatch.setattr(id_ranges, "time", SimpleNamespace(monotonic=lambda: 0))
    assert [call("harvest_data")["new_entries"] for _ in range(2)] == [2, 0]
    assert call("load_checkpoint", checkpoint_id=1)["loaded"] == 2


def test_charles_is_cleared_only_on_request(charles, call):
    charles.add(entry())
    harvest = call("harvest_data", clear_charles=True)
    assert (harvest["new_entries"], harvest["charles_cleanup"]["cleared"], charles.session) == (1, True, [])


def test_failures_of_charles_are_reported(charles, call):
    assert call("set_throttling", preset="56 kbps Modem")["success"]
    assert call("set_throttling", preset=None) == {"action": "deactivate", "preset": None, "success": True}
    assert not charles.throttling
    assert call("set_throttling", preset="Off")["action"] == "deactivate"
    assert not call("set_throttling", preset="6G")["success"]
    charles.login = ("pi-charles", "123456")
    assert not call("set_throttling", preset="3G")["success"]
    assert call("harvest_data")["error"] == "AUTH_FAILED"
    assert call("list_checkpoints")["total"] == 0


def test_many_matches_need_a_check_first(call, save):
    save(*(make_flow(f"https://a.test/{n}?q=needle") for n in range(60)))
    save(make_flow("https://a.test/all", headers={"X": "needle"}, body="needle", reply={"a": ["needle"] * 9}))
    assert "not running" in call("harvest_data")["warnings"][0]
    assert call("filter_by_keyword", keyword="needle")["error"] == "PRE_CHECK_REQUIRED"
    check = call("check_keyword_exists", keyword="NEEDLE")
    assert (check["total"], len(check["matches"]), check["matches"][0]["hit_at"]) == (61, 50, ["url_path"])
    assert check["matches"][-1] == {"id": 61, "path": "/all", "hit_at": ["req_header", "req_body", "res_body"]}
    capped = call("filter_by_keyword", keyword="needle", limit=99)
    assert (capped["returned"], capped["truncated"], capped["warnings"]) == (50, True, check["warnings"])
    call("load_checkpoint", checkpoint_id=1)
    assert call("filter_by_keyword", keyword="needle")["error"] == "PRE_CHECK_REQUIRED"
    assert call("filter_by_keyword", keyword="status:200")["total_matched"] == 0


def test_a_search_names_the_bodies_that_it_could_not_see(call, save):
    save(make_flow(reply="needle"), make_flow(reply=Body.unrecorded(100)))
    call("harvest_data")
    for name in ("check_keyword_exists", "filter_by_keyword"):
        [warning] = call(name, keyword="needle")["warnings"]
        assert warning.startswith("bodies_unsearched")
        assert warning.endswith("#2.")


def test_encryption_is_told_from_text_unless_a_threshold_is_given(call, save):
    noise = random.Random(1).randbytes(2000)
    save(
        make_flow("https://a.test/text", reply={"text": "The quick brown fox jumps over the lazy dog, 1234567890."}),
        make_flow("https://a.test/wrapped", reply={"data": base64.b64encode(noise).decode()}),
        make_flow("https://a.test/binary", "POST", body=noise),
        make_flow("https://a.test/image", reply=b"\x89PNG" + noise, reply_headers={"Content-Type": "image/png"}),
    )
    call("harvest_data")
    found = call("filter_by_encryption")
    assert paths(found) == ["/binary", "/wrapped"]
    assert (found["results"][0]["req_preview"], found["results"][0]["req_body_len"]) == ("[binary 2.0KB]", 2000)
    assert call("get_raw_data", entry_id="3")["entry"]["request"]["body"]["text"] == "[binary 2.0KB]"
    assert call("get_raw_data", entry_id="4")["entry"]["response"]["body"]["text"] == "[image/png 2.0KB]"
    assert paths(call("filter_by_encryption", threshold=3.9)) == ["/binary", "/wrapped", "/text"]


def test_assets_are_placeholders_and_large_results_are_cut(call, save):
    kinds = ("image/png", "application/javascript", "text/css")
    save(*(make_flow("https://cdn.test/", reply=b"x" * 51200, reply_headers={"Content-Type": kind}) for kind in kinds))
    *_, last = save(*(make_flow(body="b" * 400, reply="r" * 25_000) for _ in range(50)))
    call("harvest_data")
    previews = [row["res_preview"] for row in call("filter_by_host", host_keyword="cdn")["results"]]
    assert previews == [f"[{kind} 50.0KB]" for kind in kinds]
    assert call("get_raw_data", entry_id="1")["entry"]["response"]["body"]["text"] == previews[0]
    rows = call("filter_by_host", host_keyword="shop", limit=50)
    assert (rows["truncated"], rows["results"][-1]["id"]) == (True, last)
    assert f"flowtap show {last}" in call("get_raw_data", entry_id=last)["warnings"][0]


def test_a_recording_has_ids_that_round_trip(call, save, tmp_path):
    save(make_flow("https://a.test/live"))
    (path := tmp_path / "a b.chlsj").write_text(json.dumps([entry(f"https://a.test/p{n}") for n in range(3)]), "utf-8")
    assert call("load_recording", file_path=str(path))["loaded"] == 3
    [match] = call("check_keyword_exists", keyword="/p1")["matches"]
    assert match["id"] == "rec:a b.chlsj:1"
    assert call("harvest_data")["new_entries"] == 1
    assert call("get_raw_data", entry_id=match["id"])["entry"]["path"] == "/p1"
    assert call("get_raw_data", entry_id="rec:a b.chlsj:3")["error"] == "NOT_FOUND"
    assert call("load_recording", file_path=str(tmp_path / "absent"))["error"] == "FILE_NOT_FOUND"
    path.write_text("no recording", "utf-8")
    assert call("load_recording", file_path=str(path))["error"] == "READ_FAILED"


@pytest.mark.parametrize(("change", "cause"), UNREADABLE)
def test_an_empty_answer_says_that_charles_cannot_be_read(charles, call, change, cause):
    vars(charles).update(change)
    assert cause in call("summarize_traffic")["warnings"][0]
    assert cause in call("harvest_data")["message"]


def test_a_session_that_could_not_be_harvested_is_not_cleared(charles, call, api, save):
    api.charles.stop_recording()
    charles.session.append(entry("https://a.test/unseen"))
    save(make_flow())
    assert not call("harvest_data", clear_charles=True)["charles_cleanup"]["cleared"]
    assert len(charles.session) == 1
