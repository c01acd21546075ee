"""Both drop-in tool sets say what their answers miss, and keep numbers as they were sent."""

from pathlib import Path

from flowtap.tools.compat import charles_mcp, pi_charles
from flowtap_store.model.body import Body
from tests.support.flows import make_flow
from tests.support.json_agent import serve_json

EXACT_JSON = Path(__file__).parents[3] / "cases" / "exact-json.har"
NOT_DECRYPTED = "Not decrypted, so their requests are missing here: 1 connection to pinned.test (is:undecrypted)."


def tunnel_and_request():
    return make_flow("https://pinned.test", "CONNECT", body=Body.unrecorded()), make_flow("https://plain.test/cart")


def test_charles_mcp_names_the_tunnels_that_concern_an_answer(api, save):
    with serve_json(charles_mcp.toolset, api) as call:
        capture = {"capture_id": call("start_live_capture")["capture_id"]}
        save(*tunnel_and_request())
        assert NOT_DECRYPTED in call("read_live_capture", **capture)["warnings"]
        assert NOT_DECRYPTED in call("query_live_capture_entries", **capture)["warnings"]
        assert NOT_DECRYPTED not in call("query_live_capture_entries", **capture, host_contains="plain")["warnings"]
        call("stop_live_capture", **capture)
        assert NOT_DECRYPTED in call("group_capture_analysis", source="history", group_by="host")["warnings"]
        assert NOT_DECRYPTED in call("get_capture_analysis_stats", source="history")["warnings"]
        assert NOT_DECRYPTED in call("query_recorded_traffic", keyword_regex="pay")["warnings"]


def test_pi_charles_names_the_tunnels_that_concern_an_answer(api, save):
    with serve_json(pi_charles.toolset, api) as call:
        save(*tunnel_and_request())
        assert NOT_DECRYPTED in call("harvest_data")["warnings"]
        assert NOT_DECRYPTED in call("summarize_traffic")["warnings"]
        assert NOT_DECRYPTED in call("filter_by_keyword", keyword="pay")["warnings"]
        assert NOT_DECRYPTED in call("filter_by_encryption")["warnings"]
        assert NOT_DECRYPTED not in call("filter_by_host", host_keyword="plain").get("warnings", [])
        assert NOT_DECRYPTED not in call("list_checkpoints").get("warnings", [])


def test_the_stats_count_mocked_and_replayed_flows(api, save):
    with serve_json(charles_mcp.toolset, api) as call:
        live = {"source": "live", "capture_id": call("start_live_capture")["capture_id"]}
        save(make_flow())
        assert call("get_capture_analysis_stats", **live)["warnings"] == []
        save(make_flow(mocked=True), make_flow(replayed=True))
        assert call("get_capture_analysis_stats", **live)["warnings"] == [
            "This includes 1 mocked flow and 1 replayed flow (is:mocked,replayed)."
        ]


def test_numbers_keep_their_digits(api):
    with serve_json(pi_charles.toolset, api) as call:
        call("load_recording", file_path=str(EXACT_JSON))
        assert "0.123456789012345678901" in call.text("filter_by_keyword", keyword="wei")
        assert "0.123456789012345678901" in call.text("get_raw_data", entry_id="1")
    with serve_json(charles_mcp.toolset, api) as call:
        [item] = call("analyze_recorded_traffic", response_json_query="wei")["items"]
        assert item["response_json_result"] == "0.123456789012345678901"
        assert '"price":10.50' in item["response_body_preview"]
