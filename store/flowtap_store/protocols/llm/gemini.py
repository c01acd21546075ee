"""Google's Gemini. A stream is a series of responses, as events or as one JSON array."""

from typing import Any

from flowtap_store.protocols.llm.call import ModelCall, Node, Reply, total


def recognises(chunk: Any) -> bool:
    match chunk:
        case {"response": dict(wrapped)}:
            return recognises(wrapped)
        case {"candidates": [{"content": {"parts": list()}} | {"finishReason": str()}, *_]}:
            return True
        case {"usageMetadata": {"promptTokenCount": int()}} | {"promptFeedback": {"blockReason": str()}}:
            return True
    return False


def read(chunks: list[Node]) -> ModelCall:
    call = ModelCall()
    for chunk in chunks:
        response = chunk["response"] or chunk
        call.model = response["modelVersion"].text or call.model
        for position, candidate in enumerate(response["candidates"].items):
            reply = call.reply(candidate["index"].number or position)
            for part in candidate["content"]["parts"].items:
                _read_part(reply, part)
            reply.stop = candidate["finishReason"].text or reply.stop
        blocked = response["promptFeedback"]["blockReason"].text
        if blocked:
            call.reply().stop = blocked
        usage = response["usageMetadata"]
        if usage["promptTokenCount"]:
            call.input = usage["promptTokenCount"].number
            call.output = total(usage["candidatesTokenCount"].number, usage["thoughtsTokenCount"].number)
            call.cached = usage["cachedContentTokenCount"].number
    return call


def _read_part(reply: Reply, part: Node) -> None:
    function = part["functionCall"]
    if function["name"]:
        tool_call = reply.add_tool_call(len(reply.parts), function["id"], function["name"])
        tool_call.whole = function["args"].value
    elif part["thought"]:
        reply.add("reasoning", part["text"])
    else:
        reply.add("text", part["text"])
