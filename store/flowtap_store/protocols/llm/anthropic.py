"""Anthropic's messages. A stream fills numbered blocks."""

from typing import Any

from flowtap_store.protocols.llm.call import ModelCall, Node, Reply, total

_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
"""Cached tokens are not within `input_tokens`."""


def recognises(chunk: Any) -> bool:
    match chunk:
        case {"type": "message", "role": "assistant", "content": list()}:
            return True
        case {"type": "message_start", "message": dict()} | {"type": "content_block_delta", "delta": dict()}:
            return True
    return False


def read(chunks: list[Node]) -> ModelCall:
    call = ModelCall()
    reply = call.reply()
    counts: dict[str, int] = {}
    for chunk in chunks:
        message = chunk["message"] or chunk
        call.model = message["model"].text or call.model
        for position, block in enumerate(message["content"].items):
            _read_block(reply, block, position)
        _read_block(reply, chunk["content_block"] or chunk["delta"], chunk["index"].number)
        reply.stop = (chunk["delta"] or message)["stop_reason"].text or reply.stop
        for name in (*_INPUT_COUNTS, "output_tokens"):
            count = message["usage"][name].number
            if count is not None:  # A later count replaces an earlier one.
                counts[name] = count
        if chunk["type"].text == "message_start":  # Its count is only of the first few tokens.
            counts.pop("output_tokens", None)
    call.input = total(*(counts.get(name) for name in _INPUT_COUNTS))
    call.output = counts.get("output_tokens")
    call.cached = counts.get("cache_read_input_tokens")
    return call


def _read_block(reply: Reply, block: Node, index: int | None) -> None:
    """Read a whole block, the start of one, or a piece of one."""
    if block["type"].text.endswith("tool_use"):
        tool_call = reply.add_tool_call(index, block["id"], block["name"])
        tool_call.whole = block["input"].value or None
    reply.add("text", block["text"], index)
    reply.add("reasoning", block["thinking"], index)
    reply.add("tool", block["partial_json"], index)
