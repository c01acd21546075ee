import copy
import json
import random

import pytest

from flowtap.analysis.detail import Detail
from flowtap.render.flow import render_flow
from flowtap_store.model.body import Body
from flowtap_store.model.field_path import value_at
from flowtap_store.model.json_values import walk
from flowtap_store.model.message import Message, MessageKind
from tests.support.flows import make_flow
from tests.support.model_streams import (
    ASKED,
    PROVIDERS,
    anthropic_chunks,
    chat_chunk,
    chat_chunks,
    gemini_chunks,
    responses_chunks,
    streamed,
)

ORDER = {"id": "call_1", "name": "order", "arguments": {"sku": "K7Q2-99XZ", "size": 4}}
USAGE = {"input": 12, "output": 7, "cached": 4}
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


def answered(reply, body=ASKED, status=200, url="https://m.test/v1"):
    return make_flow(url, "POST", status, body=body, reply=reply)


def shown(flow):
    return render_flow(Detail(flow=flow, twin_differences=[], parent=None, children=None))


@pytest.mark.parametrize("chunks", PROVIDERS)
def test_a_stream_is_joined(chunks):
    flow = streamed(chunks())
    assert flow["llm.[model, text, tool_calls, usage]"] == ["m-1", "Winter coat", [ORDER], USAGE]
    assert flow["llm.stop"] in ("tool_calls", "completed", "tool_use", "STOP")
    assert (flow.failure, flow["llm.first_token_ms"]) == (None, None)
    assert flow.joined["llm", "text"].text == "Winter coat"
    for joined in flow.joined.values():
        for piece in joined.pieces:
            assert value_at(flow.contents[piece.content].value, piece.path) == piece.text


@pytest.mark.parametrize(
    "reply", [responses_chunks()[-1]["response"], gemini_chunks(), [{"response": chunk} for chunk in gemini_chunks()]]
)
def test_a_reply_in_one_body(reply):
    assert answered(reply)["llm.[text, tool_calls, usage]"] == ["Winter coat", [ORDER], USAGE]


@pytest.mark.parametrize("chunks", [chat_chunks, responses_chunks, anthropic_chunks])
def test_a_cut_stream_has_its_text_but_no_count(chunks):
    cut = chunks()[: ['": 4}"' in json.dumps(chunk) for chunk in chunks()].index(True)]
    flow = streamed(cut)
    assert flow["llm.[text, stop, usage.output]"] == ["Winter coat", None, None]
    assert flow["llm.tool_calls[0].arguments"] == '{"sku": "K7Q2-99XZ", "size"'


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_a_new_id_starts_a_new_tool_call(index):
    pieces = []
    for id in "ab":
        pieces += [{"id": id, "function": {"name": "f", "arguments": '{"x"'}}, {"function": {"arguments": ":1}"}}]
    flow = streamed([chat_chunk({"tool_calls": [piece | index]}) for piece in pieces])
    assert flow["llm.tool_calls"] == [{"id": id, "name": "f", "arguments": {"x": 1}} for id in "ab"]


def test_choices_stay_apart_and_half_emojis_join():
    flow = streamed(
        [chat_chunk({"content": text}, index=n % 2) for n, text in enumerate(["\ud83d", "b", "\ude00", "c"])]
    )
    assert flow["llm.[text, other_replies[0].text]"] == ["😀", "bc"]


def test_responses_over_a_websocket():
    frames = []
    for time, text in ((10, ["o", "ne"]), (20, ["t", "wo"])):
        turn = [("client", time, {"type": "response.create", "input": f"Say {time}"})]
        turn += [("server", time + 0.5, chunk) for chunk in responses_chunks(text)]
        for sender, at, data in turn:
            frames.append(Message(sender=sender, kind=MessageKind.TEXT, body=Body(json.dumps(data).encode()), time=at))
    flow = make_flow("wss://m.test/v1/responses", status=101, frames=tuple(frames))
    assert flow["llm.[text, other_replies[0].text, usage.input, first_token_ms]"] == ["two", "one", 24, 500]
    assert "user: Say 20" in shown(flow)


@pytest.mark.parametrize(
    "flow",
    [
        streamed([*anthropic_chunks()[:5], OVERLOADED]),
        streamed([OVERLOADED]),
        streamed([*chat_chunks()[:2], {"error": OVERLOADED["error"]}]),
        streamed([{"type": "response.failed", "response": {"status": "failed", "error": OVERLOADED["error"]}}]),
        answered(OVERLOADED),
        answered(OVERLOADED, status=529),
        answered([OVERLOADED], {"contents": [{"parts": []}]}, 429, "https://m.test/models/g:streamGenerateContent"),
    ],
)
def test_a_failed_call(flow):
    assert flow.failure == "LLM: Overloaded (overloaded_error)"
    assert flow["llm.model"] in ("m-1", "asked", "g")
    assert flow["llm.usage.output"] is None


@pytest.mark.parametrize(
    "flow",
    [
        answered({"input_tokens": 9}),
        answered({"object": "list", "data": []}, {"model": "e", "input": "x"}),
        answered({"error": "no"}, {"model": "Pixel", "messages": [{"text": "hi"}]}, 500),
        answered({"choices": [{"message": "Yes"}], "candidates": [{"content": "CV"}]}, {"prompt": "Vote"}),
        make_flow(reply=responses_chunks()[-1]["response"]),
        streamed([{"type": "text-delta", "delta": "An app's own format"}]),
    ],
)
def test_what_is_no_model_call(flow):
    assert (flow["llm"], flow.joined) == (None, {})


@pytest.mark.parametrize("chunks", PROVIDERS)
def test_a_value_of_any_type_in_any_place_raises_nothing(chunks):
    generator = random.Random(1)
    for _ in range(100):
        exchange = copy.deepcopy([ASKED, chunks()])
        path = generator.choice([path for path, _ in walk(exchange) if len(path) > 2])
        value_at(exchange, path[:-1])[path[-1]] = generator.choice([None, True, -1, 1.5, "", "x", [], [1], {"text": 1}])
        flow = streamed(exchange[1], exchange[0])
        assert isinstance(flow["llm.text"], str)
        assert "llm: " in shown(flow)


def test_get_flow_shows_the_last_turn_and_the_reply(agent, save):
    earlier = [{"role": "user", "content": "Old " * 5000}, {"role": "assistant", "content": "Old"}]
    [id] = save(streamed(chat_chunks(), ASKED | {"messages": earlier + ASKED["messages"]}))
    assert agent("get_flow", id=id).splitlines()[2:11] == [
        "llm: m-1; stop reason tool_calls; tokens 12 input, 7 output, 4 cached",
        'request.body: model="asked" messages=[3 items]',
        "last turn",
        "  user: What is warm?",
        "llm.text",
        "Winter coat",
        "llm.tool_calls",
        '  [0] order {"sku":"K7Q2-99XZ","size":4}',
        "[Joined from 10 messages; select messages]",
    ]


def test_a_long_call_fits_into_an_answer():
    calls = [{"id": str(n), "function": {"name": "f", "arguments": "x" * 5000}} for n in range(50)]
    asked = ASKED | {"messages": [{"role": "tool", "content": "y" * 5000}] * 50}
    text = shown(streamed([chat_chunk({"content": "z" * 50_000, "reasoning": "r" * 9000, "tool_calls": calls})], asked))
    assert len(text) < 7400
    assert "select llm.text with offset=" in text


def test_compare_reads_the_meaning(api, save):
    save(*(streamed([chat_chunk({"content": "Hi"}), chat_chunk({}, stop)]) for stop in ["stop"] * 6 + ["length"] * 6))
    assert [difference.path for difference in api.compare("id:1..6", "id:7..12").differences] == ["llm.stop"]


def test_describe_finds_a_value_that_came_in_pieces(api, save):
    for time, code in enumerate(["Zq8xK2mV7nB4", "Hw3pL9cT5rD1", "Yb6fJ0sN8gM2", "Ue4aX7kR1vC9"]):
        save(streamed(chat_chunks([code[:5], code[5:]]), started=time * 2 + 1))
        save(make_flow("https://a.test/redeem", "POST", body={"voucher": code}, started=time * 2 + 2))
    assert "llm.text" in str(api.describe("path:/redeem").fields)
