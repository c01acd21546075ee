"""OpenAI's Responses API. A stream sends each item in pieces, and then once more as a whole."""

from typing import Any

from flowtap_store.protocols.llm.call import ModelCall, Node, PartKind, Reply, total

_KIND_OF_DELTA: dict[str, PartKind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "refusal",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.function_call_arguments.delta": "tool",
    "response.custom_tool_call_input.delta": "tool",
    "response.mcp_call_arguments.delta": "tool",
    "response.code_interpreter_call_code.delta": "tool",
}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def recognises(chunk: Any) -> bool:
    match chunk:
        case {"object": "response", "output": list()}:
            return True
        case {"type": str(event)} if event.startswith("response."):
            return event in _KIND_OF_DELTA or "response" in chunk or "output_index" in chunk
    return False


def read(chunks: list[Node]) -> ModelCall:
    call = ModelCall()
    number = 0
    for chunk in chunks:
        event = chunk["type"].text
        index = chunk["output_index"].number or 0
        call.model = chunk["response"]["model"].text or chunk["model"].text or call.model
        if event == "response.created":
            number -= 1  # A WebSocket has many responses. The latest is the main one.
            call.reply(number)
        elif event in _KIND_OF_DELTA:
            call.reply(number).add(_KIND_OF_DELTA[event], chunk["delta"], index)
        elif event in ("response.output_item.added", "response.output_item.done"):
            _read_item(call.reply(number), chunk["item"], index, is_whole=event.endswith("done"))
        elif event in _LAST_EVENTS:
            _read_response(call, call.reply(number), chunk["response"])
        elif chunk["object"].text == "response":
            _read_response(call, call.reply(number), chunk)
    return call


def _read_response(call: ModelCall, reply: Reply, response: Node) -> None:
    """Read a finished response. Some servers leave its `output` empty, so the items that were streamed stay."""
    for index, item in enumerate(response["output"].items):
        _read_item(reply, item, index, is_whole=True)
    reply.stop = response["incomplete_details"]["reason"].text or response["status"].text
    usage = response["usage"]
    call.input = total(call.input, usage["input_tokens"].number)
    call.output = total(call.output, usage["output_tokens"].number)
    call.cached = total(call.cached, usage["input_tokens_details"]["cached_tokens"].number)


def _read_item(reply: Reply, item: Node, index: int, *, is_whole: bool) -> None:
    item_type = item["type"].text
    if item_type.endswith("_call"):
        tool_call = reply.add_tool_call(index, item["call_id"] or item["id"], item["name"] or item["type"])
        if is_whole:
            tool_call.whole = (item["arguments"] or item["input"] or item["code"] or item["action"]).value
    elif is_whole and item_type == "reasoning":
        _set_whole(
            reply, "reasoning", index, [block["text"] for block in item["content"].items + item["summary"].items]
        )
    elif is_whole:
        _set_whole(reply, "text", index, [block["text"] for block in item["content"].items])
        _set_whole(reply, "refusal", index, [block["refusal"] for block in item["content"].items])


def _set_whole(reply: Reply, kind: PartKind, index: int, texts: list[Node]) -> None:
    if not any(texts):
        return
    part = reply.part(kind, index)
    if not part.pieces:
        for text in texts:
            reply.add(kind, text, index)
    part.whole = "".join(text.text for text in texts)
