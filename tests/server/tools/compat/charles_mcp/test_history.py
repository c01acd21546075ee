import json
import re
from itertools import product

import pytest

from flowtap.formats.charles.chlsj import write_chlsj
from flowtap.tools.compat.charles_mcp import toolset
from flowtap.tools.compat.charles_mcp.priority import TIERS, priority_of
from flowtap_store.model.body import Body
from tests.support.flows import make_flow
from tests.support.json_agent import serve_json

TOKEN = "tok-0123456789abcdef"
HISTORY = {"source": "history"}


def typed(url, media_type, **more):
    return make_flow(url, reply=b"data", reply_headers={"Content-Type": media_type}, **more)


def shop():
    return [
        typed("https://www.shop.test/", "text/html"),
        typed("https://cdn.shop.test/app.js", "text/javascript"),
        typed("https://cdn.shop.test/a.png", "image/png"),
        make_flow("https://api.shop.test:8443/api/cart", reply={"total": 0, "note": 'say "hi"'}),
        make_flow(
            "https://api.shop.test:8443/api/pay",
            "POST",
            402,
            headers={**{f"A-{n}": "1" for n in range(20)}, "Authorization": f"Bearer {TOKEN}"},
            body={"card": {"brand": "visa"}},
            reply={"error": {"code": "card_declined"}},
            reply_headers={"X-Trace": "t(1)"},
        ),
    ]


@pytest.fixture
def call(api):
    with serve_json(toolset, api) as agent:
        yield agent


@pytest.fixture
def record(api, tmp_path):
    def imported(flows, name="shop.chlsj"):
        with (path := tmp_path / name).open("wb") as out:
            write_chlsj(flows, out)
        api.import_file(path)
        return str(path)

    return imported


def paths(result):
    return [item["path"] for item in result["items"]]


def test_list_analyze_group_detail(call, record):
    assert (
        call("list_recordings")["warnings"] == call("analyze_recorded_traffic")["warnings"] == ["no_saved_recordings"]
    )
    path = record(shop())
    assert paths(call("list_recordings")) == [path]
    found = call("analyze_recorded_traffic", recording_path=path)
    ranking = [(item["path"], item["resource_class"], item["priority_score"]) for item in found["items"]]
    assert ranking == [
        ("/api/pay", "api_candidate", 120),
        ("/api/cart", "api_candidate", 85),
        ("/", "document", 40),
        ("/app.js", "script", 35),
    ]
    assert (found["total_items"], found["matched_count"], found["filtered_out_count"]) == (5, 4, 1)
    assert "null" not in json.dumps(found)
    first = found["items"][0]
    assert re.fullmatch("[0-9a-f]{40}", first["entry_id"])
    assert list(first["request_header_highlights"]) == ["content-type", "authorization", "a-0", "a-1", "a-10", "a-11"]

    groups = call(
        "group_capture_analysis", group_by="host_status", recording_path="shop.chlsj", max_groups=1, **HISTORY
    )
    assert [group["group_value"] for group in groups["groups"]] == ["api.shop.test 402"]
    assert groups["truncated"]
    classes = call("get_capture_analysis_stats", **HISTORY)["classified_counts"]
    assert classes == {"api_candidate": 2, "document": 1, "script": 1, "static_asset": 1}

    detail = call("get_traffic_entry_detail", entry_id=first["entry_id"], include_full_body=True, **HISTORY)["detail"]
    assert detail["entry"]["recording_path"] == path
    assert detail["entry"]["response"]["body"]["full_text"] == '{"error":{"code":"card_declined"}}'
    assert len(detail["entry"]["request"]["headers"]) == 22
    assert TOKEN not in json.dumps([found, detail, call("get_recording_snapshot")])


def test_every_filter(call, record):
    record(shop())
    label = call("analyze_recorded_traffic")["items"][0]["request_header_highlights"]["authorization"]
    for arguments, field, expected in [
        ({"host_contains": "CDN", "preset": "all_http"}, "host", ["/app.js", "/a.png"]),
        ({"path_contains": "cart"}, "path", ["/api/cart"]),
        ({"method_in": ["post", "put"]}, "method", ["/api/pay"]),
        ({"status_in": [402, 500]}, "response_status", ["/api/pay"]),
        ({"preset": "errors_only"}, "error", ["/api/pay"]),
        ({"resource_class_in": ["document", "control"]}, "resource_class", ["/"]),
        ({"min_priority_score": 85}, "priority_score", ["/api/pay", "/api/cart"]),
        ({"request_header_name": "AUTHORIZATION"}, "request.headers", ["/api/pay"]),
        ({"request_header_value_contains": label}, "request.headers", ["/api/pay"]),
        ({"response_header_name": "x-trace", "response_header_value_contains": "(1"}, "response.headers", ["/api/pay"]),
        ({"response_header_name": "x-trace", "response_header_value_contains": "json"}, None, []),
        ({"response_header_value_contains": "x-trace"}, None, []),
        ({"request_content_type": "json"}, "request.content_type", ["/api/pay"]),
        ({"response_content_type": "html"}, "response.content_type", ["/"]),
        ({"request_body_contains": '{"brand": "visa"}'}, "request.body", ["/api/pay"]),
        ({"request_body_contains": '{"card":{"brand":"visa"}}'}, "request.body", ["/api/pay"]),
        ({"request_body_contains": '{"card":"visa"'}, None, []),
        ({"response_body_contains": 'say "hi"'}, "response.body", ["/api/cart"]),
        ({"request_json_query": "card.brand == 'visa'"}, "request.body.json", ["/api/pay"]),
        ({"response_json_query": "total"}, "response.body.json", ["/api/cart"]),
        ({"response_json_query": "!error"}, "response.body.json", ["/api/cart"]),
    ]:
        found = call("analyze_recorded_traffic", **arguments)
        assert (paths(found), found["matched_count"]) == (expected, len(expected)), arguments
        assert all(item["matched_fields"] == [field] for item in found["items"])
    [item] = call("analyze_recorded_traffic", response_json_query="error.code")["items"]
    assert item["response_json_result"] == "card_declined"
    assert "JMESPath" in call.error("analyze_recorded_traffic", response_json_query="a) || (b")
    assert "max_items" in call.error("analyze_recorded_traffic", max_items=0)


def test_tiers_and_scores_agree(api, save):
    kinds = ("application/json", "text/html", "image/png", "text/plain", "application/zip")
    cases = product(("/api/a", "/b"), ("GET", "POST", "CONNECT"), (200, 500), kinds, (b"", {"a": 1}))
    save(*(typed(f"https://a.test{p}", kind, method=m, status=s, body=body) for p, m, s, kind, body in cases))
    tiers = sorted((flow.id, tier.score, tier.failed) for tier in TIERS for flow in api.flows(tier.filter))
    assert tiers == sorted((flow.id, priority_of(flow).score, flow.failed) for flow in api.flows())


def test_the_whole_recording_is_covered_unless_a_limit_is_given(call, record):
    record([*(make_flow(f"https://a.test/{n}") for n in range(600)), make_flow("https://a.test/late", status=500)])
    found = call("analyze_recorded_traffic", preset="errors_only")
    assert (paths(found), found["scanned_count"], found["truncated"], found["warnings"]) == (["/late"], 601, False, [])
    limited = call("analyze_recorded_traffic", scan_limit=500, max_items=2)
    assert (paths(limited), limited["scanned_count"]) == (["/499", "/498"], 500)
    assert limited["warnings"] == ["scan_limit_reached"]
    for result in (
        call("analyze_recorded_traffic", max_items=200),
        call("group_capture_analysis", group_by="path", max_groups=1000, **HISTORY),
        call("get_recording_snapshot"),
    ):
        assert (result["total_items"], result["truncated"]) == (601, True)
        assert result["warnings"][0].startswith("output_truncated")


def test_a_search_that_runs_out_of_time_says_so(call, record, configure):
    record(shop())
    configure(search_seconds=1e-9)
    found = call("analyze_recorded_traffic", response_body_contains="data")
    assert found["truncated"]
    assert found["warnings"][0].startswith("search_incomplete")


def test_a_search_names_the_bodies_that_it_could_not_see(call, record):
    record([make_flow(reply="needle"), make_flow(reply=Body.unrecorded(100))])
    for found in (
        call("analyze_recorded_traffic", response_body_contains="needle", min_priority_score=1),
        call("group_capture_analysis", group_by="host", response_body_contains="needle", **HISTORY),
        call("query_recorded_traffic", keyword_regex="needle"),
    ):
        [warning] = found["warnings"]
        assert re.fullmatch("bodies_unsearched: .*: #2.", warning)
        assert not found["truncated"]


def test_a_huge_entry_is_cut_and_flagged(call, record):
    headers = {f"X-{n}": "v" * 300 for n in range(200)}
    record(
        [
            make_flow(reply={"text": "\x1b" + "é " * 50_000}),
            make_flow(f"https://a.test/{'p' * 50_000}", headers=headers),
        ]
    )
    big_body, big_head = (f"{id:040}" for id in (1, 2))
    full = call("get_traffic_entry_detail", entry_id=big_body, include_full_body=True, max_body_chars=10**6, **HISTORY)
    assert [warning.partition(":")[0] for warning in full["warnings"]] == ["large_response", "output_truncated"]
    assert full["detail"]["entry"]["response"]["body"]["full_text_truncated"]
    [hint] = call("get_traffic_entry_detail", entry_id=big_body, **HISTORY)["detail"]["warnings"]
    assert "include_full_body" in hint
    assert "flowtap show 2" in call("get_traffic_entry_detail", entry_id=big_head, **HISTORY)["warnings"][-1]
    for result in (call("get_recording_snapshot"), call("analyze_recorded_traffic")):
        assert (len(result["items"]), result["truncated"]) == (2, True)


def test_raw_entries_of_the_latest_recording(call, record):
    record([make_flow("https://old.test/api/cart")], "old.chlsj")
    record(shop())
    found = call("query_recorded_traffic", keyword_regex='"code": "card_\\w+"', http_method="post", keep_request=False)
    [item] = found["items"]
    assert "request" not in item
    assert item["response"]["status"] == 402
    assert "card_declined" in item["_match_location"]["content"]
    assert paths(call("query_recorded_traffic", host_contains="old.test")) == []
    assert paths(call("get_recording_snapshot", path="old.chlsj")) == ["/api/cart"]
    for broken in ("(", "cart\\"):
        assert "regex" in call.error("query_recorded_traffic", keyword_regex=broken)
    assert "not found" in call.error("get_traffic_entry_detail", entry_id="2", recording_path="old.chlsj", **HISTORY)


def test_no_other_file_is_read(call, record, tmp_path, api):
    record(shop())
    (tmp_path / "other").mkdir()
    with (stranger := tmp_path / "other/shop.chlsj").open("wb") as out:
        write_chlsj([make_flow()], out)
    assert "no saved or imported recording" in call.error("get_recording_snapshot", path=str(stranger))
    assert "no saved or imported recording" in call.error("analyze_recorded_traffic", recording_path="../shop.chlsj")
    assert api.count() == 5


def test_multipart_bodies_are_summarized(call, record):
    body = (
        '--b\r\nContent-Disposition: form-data; name="password"\r\n\r\nhunter2-hunter2\r\n'
        '--b\r\nContent-Disposition: form-data; name="f"; filename="a.txt"\r\n\r\nhello\r\n--b--\r\n'
    )
    record([make_flow(method="POST", body=body, headers={"Content-Type": "multipart/form-data; boundary=b"})])
    detail = call("get_traffic_entry_detail", entry_id="1", include_full_body=True, **HISTORY)["detail"]
    file = detail["entry"]["request"]["body"]["multipart_summary"][1]
    assert (file["filename"], file["size_bytes"], file["preview_text"]) == ("a.txt", 5, "hello")
    assert "hunter2" not in json.dumps(detail)


def test_raw_secrets_give_raw_output(api, record, configure):
    record(shop())
    configure(secrets="raw")
    with serve_json(toolset, api) as call:
        assert TOKEN in call.text("analyze_recorded_traffic")
