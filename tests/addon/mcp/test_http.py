"""Snapshots in, flows out."""

import zlib

import pytest

from flowtap_addon.mcp.http import HttpCalls
from flowtap_store.model.body import Body
from flowtap_store.model.error_kind import ErrorKind
from tests.support.flows import make_flow
from tests.support.rpc import line, notification, refusal, reply, request, sse, tool_call

URL = "https://tools.test/mcp"
SSE = {"Content-Type": "text/event-stream"}
SESSION = {"Mcp-Session-Id": "one"}
CLIENT_LEFT = {"error": "In any words.", "error_kind": ErrorKind.CLIENT_LEFT}


def post(body, answer=b"", status=200, url=URL, **fields):
    return make_flow(url, "POST", status, body=body, reply=answer, **fields)


def stream(body, *events, **fields):
    return post(body, sse(*events), reply_headers=SSE, **fields)


def interpret(*snapshots):
    calls = HttpCalls()
    return list({flow.key: flow for snapshot in snapshots for flow in calls(snapshot)}.values())


@pytest.mark.parametrize(
    "flow",
    [
        make_flow(),
        post({"name": "tools/call"}),
        post(request(1, "eth_blockNumber"), reply(1)),
        post(b"not json", headers=SESSION),
        make_flow(reply_headers=SSE, reply=sse({"price": 3})),
    ],
)
def test_other_traffic_is_untouched(flow):
    assert interpret(flow)[0] is flow


def test_an_exchange_becomes_its_call_and_counts_once():
    asked = tool_call(1, "forecast")
    last = post(asked, reply(1, isError=True), key="k", started=1, duration_ms=250)
    [call] = interpret(post(asked, status=None, key="k", started=1, pending=True, duration_ms=None), last)
    assert (call.source, call.rpc, call.tool, call.failed, call.pending) == ("mcp", "tools/call", "forecast", 1, 0)
    assert (call.request, call.response, call.duration_ms) == (last.request, last.response, pytest.approx(250))


def test_a_growing_stream_is_read_once_and_a_hang_up_after_the_reply_is_no_error():
    asked, body = tool_call(1, "slow"), sse(notification("progress"), reply(1))
    growing = [post(asked, body[:size], reply_headers=SSE, key="k", pending=True) for size in range(len(body))]
    call, progress = interpret(*growing, post(asked, body, reply_headers=SSE, key="k", **CLIENT_LEFT))
    assert call.error_kind is None
    assert (call.failed, call.pending, progress.method, progress.rpc) == (0, 0, "PUSH", "notifications/progress")


def in_pieces(data, size):
    starts = range(0, len(data), size)
    return [Body(data[start : start + size], offset=start, growing=True) for start in starts]


@pytest.mark.parametrize("size", [1, 7])
def test_events_are_read_from_snapshots_that_have_only_new_bytes(size):
    asked, body = tool_call(1, "slow"), sse(notification("progress"), refusal(1)).replace(b"\n", b"\r\n")
    call, progress = interpret(
        *[post(asked, piece, reply_headers=SSE, key="k", pending=True) for piece in in_pieces(body, size)]
    )
    assert (call.error, call.pending) == ("JSON-RPC error -32601: Method not found", False)
    assert progress.rpc == "notifications/progress"


def test_a_request_and_a_json_reply_are_gathered_from_their_pieces():
    asked = b'{"method":"tools/call","params":{"name":"save","arguments":{"text":"%s"}},"jsonrpc":"2.0","id":1}' % (
        b"x" * 900
    )
    answer, sent = line(refusal(1)), {"key": "k", "timings": {"send": 1}}
    uploading = [post(piece, status=None, key="k", pending=True) for piece in in_pieces(asked, 100)]
    answering = [post(Body(offset=len(asked)), piece, pending=True, **sent) for piece in in_pieces(answer, 10)]
    [call] = interpret(*uploading, *answering, post(Body(offset=len(asked)), Body(offset=len(answer)), **sent))
    assert (call.tool, call.error) == ("save", "JSON-RPC error -32601: Method not found")


def test_gzipped_events_in_two_flushes():
    packer, body = zlib.compressobj(wbits=31), sse(refusal(1))
    first = packer.compress(body[:30]) + packer.flush(zlib.Z_SYNC_FLUSH)
    whole = first + packer.compress(body[30:]) + packer.flush()
    shared = {"key": "k", "reply_headers": SSE | {"Content-Encoding": "gzip"}}
    asked = request(1, "tools/list")
    [call] = interpret(post(asked, first, pending=True, **shared), post(asked, whole, **shared))
    assert call.error == "JSON-RPC error -32601: Method not found"


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"answer": refusal(None, -32600, "No session"), "status": 400}, "JSON-RPC error -32600: No session"),
        ({"answer": b"Unauthorized", "status": 401}, "No answer: the response (HTTP 401) held no reply"),
        ({"status": None, "error": "Connection refused"}, "No answer: Connection refused"),
        ({"status": None, **CLIENT_LEFT}, "Cancelled by the client, which disconnected"),
        ({"answer": Body.capped(line(refusal(1, 5, "x" * 99)), 63)}, "JSON-RPC error 5: xx"),
        ({"answer": Body.capped(sse({"result": {"text": "x" * 99}}), 60), "reply_headers": SSE}, None),
    ],
)
def test_outcomes(fields, error):
    [call] = interpret(post(tool_call(1, "forecast"), **fields))
    assert (call.error, call.pending) == (error, False)
    assert call.error_kind is (ErrorKind.CANCELLED if "error_kind" in fields else None)


def test_clients_without_sessions_may_share_an_id():
    first, second = tool_call(1, "first"), tool_call(1, "second")
    flows = interpret(post(first, status=None, key="a", pending=True), post(second, refusal(1)))
    assert [(flow.tool, flow.pending, flow.failed) for flow in flows] == [("first", 1, 0), ("second", 0, 1)]


def test_a_server_request_is_paired_within_its_session_even_if_the_reply_is_seen_first():
    flows = interpret(
        post(reply(0, wrong=True), status=202, headers={"Mcp-Session-Id": "two"}, started=2),
        post(reply(0, roots=[]), status=202, headers=SESSION, started=2),
        stream(tool_call(0, "ask"), request(0, "roots/list"), reply(0), headers=SESSION, started=1),
    )
    assert [(flow.method, flow.rpc) for flow in flows[2:]] == [("POST", "tools/call"), ("ASK", "roots/list")]
    assert flows[3]["response.body.result"] == {"roots": []}


@pytest.mark.parametrize("step", [1, -1])
def test_a_cancellation_ends_a_call_in_another_exchange(step):
    waiting = stream(tool_call(4, "slow"), headers=SESSION, key="k", started=1, pending=True)
    cancel = post(notification("cancelled", requestId=4), status=202, headers=SESSION, started=2)
    [call] = [flow for flow in interpret(*[waiting, cancel][::step]) if flow.tool]
    assert (call.method, call.error, call.pending) == ("POST", "Cancelled by the client", False)
    assert call.error_kind is ErrorKind.CANCELLED


@pytest.mark.parametrize("events", [[], [refusal(4, 0, "Stopped")]])
def test_a_cancellation_explains_a_call_that_was_seen_to_end_first(events):
    ended = stream(tool_call(4, "slow"), *events, headers=SESSION, started=1, duration_ms=2000)
    call, _ = interpret(ended, post(notification("cancelled", requestId=4), status=202, headers=SESSION, started=2))
    assert (call.error, call.response, call.frames) == ("Cancelled by the client", ended.response, ())
    assert call.error_kind is ErrorKind.CANCELLED


def test_a_reply_may_come_on_a_resumed_stream():
    broken = stream(tool_call(4, "slow"), headers=SESSION)
    call, _ = interpret(broken, make_flow(URL, headers=SESSION, reply_headers=SSE, reply=sse(reply(4, done=True))))
    assert (call.error, call["response.body.result.done"]) == (None, True)


def test_the_transport_of_2024_answers_on_its_stream():
    events = b"event: endpoint\ndata: /messages?session=7\n\n" + sse(reply(1, tools=[]))
    answered, unanswered, _ = interpret(
        *[post(request(id, "tools/list"), status=202, url="https://tools.test/messages?session=7") for id in (1, 2)],
        make_flow("https://tools.test/sse", reply_headers=SSE, reply=events),
    )
    assert (answered["response.body.result"], unanswered.error) == ({"tools": []}, "No answer: the stream ended")


def test_a_batch_is_one_exchange_and_a_flow_for_each_member():
    flows = interpret(post([tool_call(1, "a"), tool_call(2, "b"), tool_call(3, "c")], [refusal(2), reply(1)]))
    assert [(flow.tool, flow.failed) for flow in flows] == [(None, False), ("a", False), ("b", True), ("c", True)]
