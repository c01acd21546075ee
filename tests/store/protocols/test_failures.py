"""Operations and failures, as the store answers them."""

import gzip
import json
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlencode

import pytest

from flowtap_store.model.body import Body
from flowtap_store.model.flow import Source
from flowtap_store.model.message import Message, MessageKind
from flowtap_store.model.page_load import PageLoad
from tests.support.flows import make_flow

CASES = Path(__file__).parents[2] / "cases"
GRAPHQL = "https://a.test/graphql"
API = "https://a.test/api"
SSE = {"Content-Type": "text/event-stream"}
XML = {"Content-Type": "text/xml"}
PAY = {"query": "mutation Pay { pay }"}
CART = {"query": "query Cart { cart }"}
PERSISTED = {"persistedQuery": {"version": 1, "sha256Hash": "ab12"}}
DECLINED = {"data": None, "errors": [{"message": "declined"}]}
REVERTED = {"jsonrpc": "2.0", "id": 2, "error": {"code": 3, "message": "reverted"}}


def post(url, body, reply, status=200, **more):
    return make_flow(url, "POST", status, body=body, reply=reply, **more)


def rpc(method, id=2):
    return {"jsonrpc": "2.0", "id": id, "method": method}


def task(**result):
    reply = {"jsonrpc": "2.0", "id": 2, "result": {"taskId": "t", **result}}
    return post("mcp://s/tasks/get", rpc("tasks/get"), reply, rpc="tasks/get")


def envelope(body):
    return f'<s:Envelope xmlns:s="urn:soap"><s:Body>{body}</s:Body></s:Envelope>'


def socket(url, *replies, **more):
    frames = tuple(
        Message(sender="server", kind=MessageKind.TEXT, body=Body(json.dumps(reply).encode())) for reply in replies
    )
    return make_flow(url, status=101, headers={"Upgrade": "websocket"}, frames=frames, **more)


MEANINGS = {
    "graphql": (post(GRAPHQL, PAY, DECLINED), "Pay", "GraphQL: declined"),
    "at any path": (post(API, PAY, DECLINED), "Pay", "GraphQL: declined"),
    "compressed": (
        post(API, gzip.compress(json.dumps(PAY).encode()), gzip.compress(json.dumps(DECLINED).encode())),
        "Pay",
        "GraphQL: declined",
    ),
    "batch": (post(API, [CART, PAY], [{"data": {}}, DECLINED]), "Cart, Pay", "GraphQL: declined (in Pay)"),
    "persisted": (post(API, {"operationName": "Pay", "extensions": PERSISTED}, DECLINED), "Pay", "GraphQL: declined"),
    "persisted, in the URL": (
        make_flow(f"{API}?{urlencode({'operationName': 'Cart', 'extensions': json.dumps(PERSISTED)})}", reply=DECLINED),
        "Cart",
        "GraphQL: declined",
    ),
    "codes": (
        post(GRAPHQL, PAY, {"errors": [{"message": "no", "extensions": {"code": "DENIED"}}, {}]}),
        "Pay",
        "GraphQL: no (DENIED), and 1 more",
    ),
    "subscription": (
        post(GRAPHQL, PAY, f"event: next\ndata: {json.dumps(DECLINED)}\n\n", reply_headers=SSE),
        "Pay",
        "GraphQL: declined",
    ),
    "deferred": (
        post(
            GRAPHQL,
            CART,
            f"---\r\n\r\n{json.dumps({'incremental': [DECLINED]})}\r\n-----",
            reply_headers={"Content-Type": 'multipart/mixed; boundary="-"'},
        ),
        "Cart",
        "GraphQL: declined",
    ),
    "graphql socket": (socket(GRAPHQL, {"type": "error", "payload": DECLINED["errors"]}), None, "GraphQL: declined"),
    "empty errors": (post(GRAPHQL, CART, {"data": {}, "errors": []}), "Cart", None),
    "errors as data": (post(GRAPHQL, CART, {"data": {"errors": ["x"]}}), "Cart", None),
    "rest": (post(API, {"name": "x"}, DECLINED), None, None),
    "rest search": (post(API, {"query": "query about tea"}, DECLINED), None, None),
    "elasticsearch": (post(API, {"query": {"match_all": {}}}, {"errors": True}), None, None),
    "rest about graphql": (post("https://a.test/graphql-settings", {"id": 1}, DECLINED), None, None),
    "json-rpc": (post(API, rpc("eth_call"), REVERTED), "eth_call", "JSON-RPC error 3: reverted"),
    "json-rpc batch": (
        post(API, [rpc("a", 1), rpc("b"), rpc("a", 3)], [REVERTED, {"id": 1, "result": 0}]),
        "a, b",
        "JSON-RPC error 3: reverted (in b)",
    ),
    "json-rpc 1": (post(API, {"method": "a", "params": [], "id": 1}, {"result": 1, "error": None}), "a", None),
    "json-rpc socket": (socket(API, {"jsonrpc": "2.0", "result": 1}, REVERTED), None, "JSON-RPC error 3: reverted"),
    "payment method": (post(API, {"method": "card", "params": {}}, {"error": "x"}), None, None),
    "failed task": (task(status="failed", statusMessage="no disk"), "tasks/get", "Task failed: no disk"),
    "task with a failed tool": (
        task(status="completed", result={"isError": True, "content": [{"text": "no"}]}),
        "tasks/get",
        "isError: no",
    ),
    "working task": (task(status="working"), "tasks/get", None),
    "soap 1.1": (
        post(
            API,
            envelope("<Order/>"),
            envelope("<s:Fault><faultcode>s:Client</faultcode><faultstring>no stock</faultstring></s:Fault>"),
            headers=XML | {"SOAPAction": '"http://a.test/IOrders/Place"'},
        ),
        "Place",
        "SOAP fault: no stock (s:Client)",
    ),
    "soap 1.2": (
        post(
            API,
            envelope("<Order/>"),
            envelope(
                '<s:Fault><s:Code><s:Value>s:Sender</s:Value></s:Code><s:Reason><s:Text xml:lang="en">no</s:Text>'
                '<s:Text xml:lang="de">nein</s:Text></s:Reason></s:Fault>'
            ),
            headers={"Content-Type": 'application/soap+xml; action="urn:Cancel"'},
        ),
        "Cancel",
        "SOAP fault: no (s:Sender)",
    ),
    "fault as data": (post(API, envelope("<List/>"), envelope("<R><Fault>7</Fault></R>"), headers=XML), "List", None),
    "error event": (
        make_flow(reply='data: 1\n\nevent: error\r\ndata: {"message":"gone"}\r\n\r\n', reply_headers=SSE),
        None,
        "SSE error: gone",
    ),
    "error as data": (
        make_flow(reply="data: event: error\n\nevent: errors\ndata: 0\n\n", reply_headers=SSE),
        None,
        None,
    ),
}


@pytest.mark.parametrize("name", MEANINGS)
def test_the_operation_and_the_failure(name):
    flow, operation, failure = MEANINGS[name]
    assert (flow["operation"], flow["failure"]) == (operation, failure)


def test_filters_agree_with_the_flows(api, save):
    ids = dict(zip(MEANINGS, save(*(flow for flow, _, _ in MEANINGS.values())), strict=True))

    def found(filter):
        in_store = {flow.id for flow in api.flows(filter)}
        assert in_store == {flow.id for flow in api.flows() if api.parse_filter(filter).matches(flow)}
        return {name for name in ids if ids[name] in in_store}

    assert found("is:error") == {name for name, (_, _, failure) in MEANINGS.items() if failure}
    assert found("operation:cart is:error") == {"batch", "persisted, in the URL", "deferred"}
    assert found("operation:B") == {"json-rpc batch"}
    assert found("operation:~^eth_") == {"json-rpc"}
    assert found("operation:http://a.test/IOrders/Place") == found("operation:place") == {"soap 1.1"}
    assert found("operation:car") == found("is:llm") == set()


def test_failure_names_a_status_too():
    flow = make_flow(status=503)
    assert (flow["failure"], flow["error"]) == ("HTTP 503", None)


def test_rows_and_summaries_name_operations(api, agent):
    api.import_file(CASES / "batched-graphql.har")
    rows = agent("list_flows", sort="oldest").splitlines()[1:4]
    assert [row.split()[3] for row in rows] == ["(Cart)", "(Login)", "(Pay)"]
    assert rows[2].endswith("ERROR GraphQL: declined")
    assert {group.key[0]: group.errors for group in api.summarize(by="operation").groups} == {
        "Cart": 0,
        "Login": 0,
        "Pay": 1,
    }


def test_a_long_url_leaves_room_for_the_operation(agent, save):
    save(post(f"{GRAPHQL}?{'a=1&' * 100}", PAY, DECLINED))
    assert "… (Pay) 200" in agent("list_flows")


def test_a_socket_stays_failed_while_more_frames_come(api, store):
    capture = store.captures.open(Source.TAP, "test")
    first = socket(API, REVERTED, pending=True)
    for snapshot in (first, replace(socket(API, {"result": 1}), key=first.key)):
        with store.database.write() as connection:
            store.prepare(capture, [snapshot]).write(connection, append_frames=True)
    assert [flow.failure for flow in api.flows("is:error")] == ["JSON-RPC error 3: reverted"]


def test_pages_and_initiators(api, save):
    save(make_flow(), make_flow(page=PageLoad(1)), make_flow(page=PageLoad(2), initiator="https://a.test/app.js"))
    assert [(flow["page"], flow["initiator"]) for flow in api.flows("page:2")] == [(2, "https://a.test/app.js")]
    assert (api.count("page:<3"), api.count("-page:1")) == (2, 2)


def test_a_failure_holds_no_secret(agent, save):
    token = "ghp_" + "Zq8xK2mV7nB4" * 3
    [id] = save(post(GRAPHQL, PAY, {"errors": [{"message": f"{token} has expired"}]}))
    answers = agent("list_flows") + agent("get_flow", id=id) + agent("get_flow", id=id, select="failure")
    assert answers.count("has expired") == 4
    assert token[:12] not in answers
