"""Invented replies of each provider. All say the same, and call the same tool."""

import json

from tests.support.flows import make_flow

TEXT = ["Win", "ter", " coat"]
ARGUMENTS = ['{"sku": "K7Q', '2-99XZ", "size"', ": 4}"]
ASKED = {"model": "asked", "messages": [{"role": "user", "content": "What is warm?"}]}


def as_events(chunks):
    events = [f"data: {json.dumps(chunk)}\n\n" for chunk in chunks]
    names = [f"event: {chunk['type']}\n" if "type" in chunk else "" for chunk in chunks]
    return "".join(name + event for name, event in zip(names, events, strict=True))


def streamed(chunks, body=ASKED, **more):
    headers = {"Content-Type": "text/event-stream"}
    return make_flow("https://m.test/v1", "POST", body=body, reply=as_events(chunks), reply_headers=headers, **more)


def chat_chunk(delta, finish_reason=None, index=0):
    choice = {"index": index, "delta": delta, "finish_reason": finish_reason}
    return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m-1", "choices": [choice]}


def chat_chunks(text=TEXT):
    start = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "order", "arguments": ""}}
    usage = {"prompt_tokens": 12, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 4}}
    return [
        chat_chunk({"role": "assistant", "content": ""}),
        *(chat_chunk({"content": piece}) for piece in text),
        chat_chunk({"tool_calls": [start]}),
        *(chat_chunk({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}) for piece in ARGUMENTS),
        chat_chunk({}, "tool_calls"),
        chat_chunk({}) | {"choices": [], "usage": usage},
    ]


def responses_chunks(text=TEXT):
    part = {"type": "output_text", "text": "", "annotations": []}
    message = {"id": "m", "type": "message", "role": "assistant", "content": []}
    call = {"id": "f", "type": "function_call", "call_id": "call_1", "name": "order", "arguments": ""}
    output = [message | {"content": [part | {"text": "".join(text)}]}, call | {"arguments": "".join(ARGUMENTS)}]
    usage = {"input_tokens": 12, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 4}}
    response = {"id": "r", "object": "response", "model": "m-1", "status": "in_progress", "error": None, "output": []}
    in_text = {"output_index": 0, "content_index": 0, "item_id": "m"}
    in_call = {"output_index": 1, "item_id": "f"}
    chunks = [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.added", "output_index": 0, "item": message},
        {"type": "response.content_part.added", **in_text, "part": part},
        *({"type": "response.output_text.delta", **in_text, "delta": piece, "logprobs": []} for piece in text),
        {"type": "response.output_item.done", "output_index": 0, "item": output[0]},
        {"type": "response.output_item.added", "output_index": 1, "item": call},
        *({"type": "response.function_call_arguments.delta", **in_call, "delta": piece} for piece in ARGUMENTS),
        {
            "type": "response.completed",
            "response": response | {"status": "completed", "output": output, "usage": usage},
        },
    ]
    return [chunk | {"sequence_number": number} for number, chunk in enumerate(chunks)]


def anthropic_chunks(text=TEXT):
    def delta(index, **fields):
        return {"type": "content_block_delta", "index": index, "delta": fields}

    usage = {"input_tokens": 5, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 3, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m-1", "content": [], "usage": usage}
    tool = {"type": "tool_use", "id": "call_1", "name": "order", "input": {}}
    return [
        {"type": "message_start", "message": message},
        {"type": "ping"},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(delta(0, type="text_delta", text=piece) for piece in text),
        {"type": "content_block_stop", "index": 0},
        {"type": "content_block_start", "index": 1, "content_block": tool},
        *(delta(1, type="input_json_delta", partial_json=piece) for piece in ARGUMENTS),
        {"type": "content_block_stop", "index": 1},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    ]


def gemini_chunks(text=TEXT):
    def chunk(part, **candidate):
        return {"candidates": [{"content": {"role": "model", "parts": [part]}, **candidate}], "modelVersion": "m-1"}

    call = {"id": "call_1", "name": "order", "args": json.loads("".join(ARGUMENTS))}
    usage = {"promptTokenCount": 12, "candidatesTokenCount": 5, "thoughtsTokenCount": 2, "cachedContentTokenCount": 4}
    return [
        chunk({"text": "Hm.", "thought": True}),
        *(chunk({"text": piece}) for piece in text),
        chunk({"functionCall": call}, finishReason="STOP") | {"usageMetadata": usage},
    ]


PROVIDERS = [chat_chunks, responses_chunks, anthropic_chunks, gemini_chunks]
