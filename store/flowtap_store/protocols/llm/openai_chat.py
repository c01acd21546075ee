"""OpenAI's chat completions, and the many servers that imitate them."""

from collections.abc import Hashable
from typing import Any

from flowtap_store.protocols.llm.call import ModelCall, Node, Reply


def recognises(chunk: Any) -> bool:
    match chunk:
        case {"choices": [{"delta": dict()} | {"message": {"role": _} | {"content": _}}, *_]}:
            return True
        case {"choices": list(), "object": "chat.completion" | "chat.completion.chunk" | "text_completion"}:
            return True
    return False


def read(chunks: list[Node]) -> ModelCall:
    call = ModelCall()
    open_calls: dict[int | None, dict[int | None, Hashable]] = {}
    for chunk in chunks:
        call.model = chunk["model"].text or call.model
        for choice in chunk["choices"].items:
            number = choice["index"].number
            reply = call.reply(number)
            message = choice["delta"] or choice["message"]
            reply.add("text", choice["text"])
            _read_message(reply, message)
            for tool_call in message["tool_calls"].items:
                _read_tool_call(reply, tool_call, open_calls.setdefault(number, {}))
            reply.stop = choice["finish_reason"].text or reply.stop
        usage = chunk["usage"]
        if usage:
            call.input = usage["prompt_tokens"].number
            call.output = usage["completion_tokens"].number
            call.cached = usage["prompt_tokens_details"]["cached_tokens"].number
    return call


def _read_message(reply: Reply, message: Node) -> None:
    reply.add("reasoning", message["reasoning_content"] or message["reasoning"])
    reply.add("text", message["content"] or message["audio"]["transcript"])
    for block in message["content"].items:
        reply.add("text", block["text"])
    reply.add("refusal", message["refusal"])
    function = message["function_call"]  # The form that came before `tool_calls`.
    if function:
        reply.add_tool_call(None, function["id"], function["name"])
        reply.add("tool", function["arguments"])


def _read_tool_call(reply: Reply, tool_call: Node, open_calls: dict[int | None, Hashable]) -> None:
    """Add a piece of a tool call. `open_calls` has the key of the latest call at each index, and at any (None).

    Some servers leave the index out, or always send 0. So a new id starts a new call, whatever its index.
    """
    index = tool_call["index"].number
    function = tool_call["function"] or tool_call["custom"]
    key: Hashable
    if tool_call["id"].text:
        key = index, tool_call["id"].text
    elif index in open_calls and not (index is None and function["name"]):
        key = open_calls[index]
    else:
        key = len(reply.parts)
    open_calls[index] = key
    open_calls[None] = key
    part = reply.add_tool_call(key, tool_call["id"], function["name"])
    arguments = function["arguments"] or function["input"]
    if isinstance(arguments.value, dict):
        part.whole = arguments.value
    reply.add("tool", arguments, key)
