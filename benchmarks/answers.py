"""How many characters the demo's questions cost a model, here and with the peers' nearest calls.

The peers get the demo's traffic as a file, and their calls are the shortest route that holds the answer.
"""

import json
from pathlib import Path

import flowtap
from benchmarks.rows import Row, Rows
from benchmarks.timing import listed_ids
from benchmarks.workshop import Workshop
from examples.shop.app import use_shop
from examples.shop.server import running_shop
from tests.support.agent import Agent
from tests.support.tap import FLOWTAP_TAP, run_tap

_IN_EACH_ANSWER = {
    "What does the app do?": "/checkout",
    "Which calls failed?": "/checkout",
    "Why does checkout fail?": "country",
    "Where is the promo code?": "WINTER-40",
    "Where did the token come from?": "access_token",
}


def _record_demo(folder: Path) -> tuple[Path, str]:
    db = folder / "demo.db"
    with running_shop() as shop, run_tap(confdir=folder, db=db, command=FLOWTAP_TAP) as tap:
        use_shop(shop, tap.url)
    with flowtap.open(db) as traffic:
        for format in ("har", "chlsj"):
            with (folder / f"demo.{format}").open("wb") as file:
                traffic.export("", format, file, reveal=True)  # The peers must find the token.
        [login] = traffic.flows("response.body:access_token")
        return db, login["response.body.access_token"]


def _tools_size(agent: Agent) -> int:
    tools = [tool.model_dump(by_alias=True, exclude_none=True) for tool in agent.tools()]
    return len(json.dumps({"tools": tools}, separators=(",", ":")))


def sizes(workshop: Workshop) -> Rows:
    folder = workshop.scratch / "demo"
    folder.mkdir()
    db, token = _record_demo(folder)
    session = {"recording_path": str(folder / "demo.chlsj"), "preset": "all_http"}
    with (
        workshop.flowtap(db) as ours,
        workshop.charles_mcp(folder) as peer,
        workshop.agent(workshop.peer("hartrace"), FASTMCP_CHECK_FOR_UPDATES="off") as hartrace,
    ):
        charles_mcp = peer.agent
        hartrace.text("load_har", path=str(folder / "demo.har"), name="demo")

        def har(tool: str, **arguments: object) -> str:
            return hartrace.text(tool, har_name="demo", **arguments)

        def analyze(**filters: object) -> str:
            return charles_mcp.text("analyze_recorded_traffic", **session | filters)

        checkouts = listed_ids(ours("list_flows", filter="path:checkout"))
        answers = {
            "A row of a listing": (
                ours("list_flows", limit=50),
                analyze(max_items=50),
                har("list_requests", limit=50),
            ),
            "What does the app do?": (
                ours("summarize_flows"),
                charles_mcp.text("group_capture_analysis", source="history", group_by="path", max_groups=50, **session),
                har("list_endpoints"),
            ),
            "What is wrong?": (ours("find_problems"), "", ""),
            "Which calls failed?": (
                ours("list_flows", filter="is:error"),
                analyze(preset="errors_only"),
                har("list_requests", limit=100),
            ),
            "Why does checkout fail?": (
                ours("compare_flows", a="path:checkout status:500", b="path:checkout status:200"),
                analyze(path_contains="checkout", max_preview_chars=256),
                "".join(har("get_request", index=flow_id - 1) for flow_id in checkouts),
            ),
            "Where is the promo code?": (
                ours("list_flows", filter="WINTER-40"),
                charles_mcp.text("query_recorded_traffic", keyword_regex="WINTER-40"),
                har("search_regex", pattern="WINTER-40"),
            ),
            "Where did the token come from?": (
                ours("trace_value", value=token),
                analyze(response_body_contains=token) + analyze(request_header_value_contains=token),
                har("trace_value", value=token),
            ),
            "Which field signs a cart request?": (ours("describe_endpoint", filter="path:/cart/items"), "", ""),
        }
        lengths = {"`tools/list`": [_tools_size(agent) for agent in (ours, charles_mcp, hartrace)]}
    for question, expected in _IN_EACH_ANSWER.items():
        for answer in answers[question]:
            assert expected in answer, (question, answer)
    lengths |= {question: [len(answer) for answer in given] for question, given in answers.items()}
    lengths["A row of a listing"] = [length // 50 for length in lengths["A row of a listing"]]
    for question, (our_length, *their_lengths) in lengths.items():
        theirs = [f"{length:,}" if length else "no such tool" for length in their_lengths]
        yield Row(f"Characters: {question}", f"{our_length:,}", "charles-mcp {}; hartrace {}".format(*theirs))
