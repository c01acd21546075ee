"""Bytes in, flows out: line splitting, JSON-RPC and pairing together."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtap_addon.mcp import pairing
from flowtap_addon.mcp.transcript import Transcript
from flowtap_store.model.error_kind import ErrorKind
from tests.support.rpc import line, notification, refusal, reply, request, tool_call


def transcribe(*sent, max_body=2**20):
    """Each of `sent` is a sender and a message, one second after the last."""
    flows = {}
    transcript = Transcript("weather", max_body, lambda flow: flows.update({flow.key: flow}))
    for time, (sender, message) in enumerate(sent):
        transcript.add(sender, line(message), time)
    transcript.end("it ended", len(sent))
    return list(flows.values())


def test_a_call_holds_both_frames_and_its_latency():
    [call] = transcribe(("client", tool_call(1, "forecast", city="Köln")), ("server", reply(1, content=[])))
    assert (call.method, call.url) == ("CALL", "mcp://weather/tools/call/forecast")
    assert (call.rpc, call.tool, call.duration_ms, call.failed, call.pending) == ("tools/call", "forecast", 1000, 0, 0)
    assert call["request.body.params.arguments.city"] == "Köln"
    assert call["response.body"] == reply(1, content=[])


def test_pairs_by_direction_and_by_the_type_of_the_id():
    flows = transcribe(
        *[("client", request(1)), ("client", request("1")), ("server", request(1)), ("client", request(0))],
        *[("client", reply(1, to="server")), ("server", reply("1", to="text")), ("server", reply(1.0, to="number"))],
        ("server", reply(0, to="zero")),
    )
    assert [(flow.method, flow["response.body.result.to"]) for flow in flows] == [
        *[("CALL", "number"), ("CALL", "text"), ("ASK", "server"), ("CALL", "zero")]
    ]


def test_a_repeated_id_is_answered_in_order():
    flows = transcribe(*[("client", request(7))] * 2, ("server", reply(7, n=1)), ("server", reply(7, n=2)))
    assert [flow["response.body.result.n"] for flow in flows] == [1, 2]


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (refusal(1), "JSON-RPC error -32601: Method not found"),
        ({"jsonrpc": "2.0", "id": 1, "error": "boom"}, "JSON-RPC error: boom"),
        (reply(1, isError=True, content=[{"type": "image"}, {"type": "text", "text": "No city"}]), "isError: No city"),
        (reply(1, isError=True, content=3), "isError: the tool gave no reason"),
        (reply(1, isError=True, content=[{"text": f"key {'s' * 2000}"}]), "isError: key …"),
        (
            reply(1, content=[{"text": '{"error": "GONE"}'}]),
            'The result is an error, without isError: {"error": "GONE"}',
        ),
        (reply(1, content=[{"text": '{"error": null, "rows": 1}'}]), None),
        (reply(1, content=[{"text": '{"error": 3, "warning": 5}'}]), None),
        (reply(1, content=[{"text": '{"job": 1, "error": "out of memory"}'}]), None),
        (reply(1, isError=False), None),
        ({"jsonrpc": "2.0", "id": 1, "result": None, "error": None}, None),
    ],
)
def test_outcomes(answer, error):
    [call] = transcribe(("client", request(1)), ("server", answer))
    assert call.error == error


def test_a_cancelled_call_stays_cancelled_and_keeps_a_late_reply():
    cancel = notification("cancelled", requestId=1, reason="too slow")
    call, notice = transcribe(("client", request(1)), ("client", cancel), ("server", reply(1, late=True)))
    assert (call.error, call["response.body.result.late"]) == ("Cancelled by the client: too slow", True)
    assert call.error_kind is ErrorKind.CANCELLED
    assert (notice.method, notice.rpc, notice.failed) == ("NOTIFY", "notifications/cancelled", False)


def test_only_a_subscription_may_end_unanswered():
    call, listen = transcribe(("client", request(1)), ("client", request(2, "subscriptions/listen")))
    assert (call.error, call.pending, listen.error, listen.pending) == ("No answer: it ended", False, None, False)


def test_open_calls_are_bounded(monkeypatch):
    monkeypatch.setattr(pairing, "MAX_OPEN", 2)
    flows = transcribe(*[("client", request(n)) for n in range(3)])
    assert flows[0].error == "No answer while 2 later calls were made"


def test_each_member_of_a_batch_is_a_flow_with_its_own_bytes():
    batch = b' [{"jsonrpc":"2.0", "id":1,"method":"a"} ,\t{"jsonrpc":"2.0","id":2,"method":"b"},3]\r\n'
    first, second, junk = transcribe(("client", batch), ("server", [refusal(2), reply(1)]))
    assert first.request.body.data == b'{"jsonrpc":"2.0", "id":1,"method":"a"}'
    assert (first.failed, second.failed, junk.method) == (False, True, "RAW")
    assert first.notes == ("One of a batch of 3.",)


@pytest.mark.parametrize(
    "noise", [b"Starting...", b"", b"[info] up", b"\xff\xfe", b'{"level":30,"method":"GET"}', b"[]", b"[" * 100_000]
)
def test_what_is_not_json_rpc_is_kept_raw(noise):
    [raw] = transcribe(("server", noise + b"\n"))
    assert (raw.method, raw.url, raw.request.body.data) == ("RAW", "mcp://weather/from-server", noise)
    assert raw.notes == ("Not JSON-RPC: the server sent this raw.",)


def test_a_flood_of_noise_stays_together_but_hides_no_message():
    flood = b"y\n" * 500
    assert [flow.request.body.data for flow in transcribe(("server", flood))] == [b"y", flood[2:-1]]
    assert transcribe(("server", flood + line(notification("progress"))))[-1].method == "PUSH"


def test_a_reply_to_nothing_is_kept():
    [stray] = transcribe(("server", refusal(None, -32700, "Parse error")))
    assert (stray.method, stray.error) == ("REPLY", "JSON-RPC error -32700: Parse error")


def test_a_bom_and_invalid_utf8_do_not_hinder_pairing():
    answer = b'{"jsonrpc":"2.0","id":1,"result":"\xff"}'
    [call] = transcribe(("client", b"\xef\xbb\xbf" + line(request(1))), ("server", answer))
    assert call.response.body.data == answer


@pytest.mark.parametrize("size", [5000, 17 * 2**20])
@pytest.mark.parametrize("order", ["python", "node", "batch"])
def test_frames_past_the_limit_are_cut_and_still_paired(order, size):
    huge = {"text": '"id":9,' * 3 + "x" * size}
    asked, answer = tool_call(1, "read", **huge), reply(1, content=[huge], isError=True)
    if order == "node":
        asked = {"method": "tools/call", "params": {"arguments": huge, "name": "read"}, "jsonrpc": "2.0", "id": 1}
        answer = {"result": answer["result"], "jsonrpc": "2.0", "id": 1}
    answers = [[answer, reply(2)]] if order == "batch" else [answer, reply(2)]
    call, after = transcribe(("client", asked), ("client", request(2)), *[("server", a) for a in answers], max_body=999)
    assert (call.tool, call.truncated, call.error[:8], after.error) == ("read", True, "isError:", None)
    assert (len(call.request.body.data), call.request.body.size) == (999, len(line(asked)) - 1)


def test_the_client_is_named_in_either_generation():
    [old] = transcribe(("client", request(1, "initialize", clientInfo={"name": "old"})))
    [new] = transcribe(("client", request(1, _meta={"io.modelcontextprotocol/clientInfo": {"name": "new"}})))
    assert (old.client, new.client) == ("old", "new")


@given(st.lists(st.binary(max_size=12) | st.sampled_from([b"\n", "é".encode()[:1], b"\r\n"]), max_size=12))
def test_no_byte_is_lost_however_the_stream_is_cut(chunks):
    recorded = [flow.request.body.data for flow in transcribe(*[("server", chunk) for chunk in chunks])]
    sent = b"".join(chunks)
    assert recorded == (sent.removesuffix(b"\n").split(b"\n") if sent else [])


_KEYS = st.sampled_from(["id", "method", "params", "result", "error", "name", "isError", "content", "requestId"])
_SCALARS = st.sampled_from([None, True, 1, "", "tools/call", "notifications/cancelled", "initialize"])
_VALUES = st.recursive(_SCALARS, lambda inner: st.lists(inner) | st.dictionaries(_KEYS, inner), max_leaves=6)


@given(st.lists(st.tuples(st.sampled_from(["client", "server"]), st.dictionaries(_KEYS, _VALUES)), max_size=5))
def test_every_message_ends_up_in_exactly_one_flow(sent):
    flows = transcribe(*[(sender, {"jsonrpc": "2.0", **fields}) for sender, fields in sent])
    assert sum(len(flow.sides) for flow in flows) == len(sent)
    assert not any(flow.pending for flow in flows)
