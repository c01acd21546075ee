"""JSON-RPC: calls that the MCP recorder has paired, and any others that were sent over HTTP."""

import re
from typing import Any

from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.json_values import as_text
from flowtap_store.model.protocol import Protocol, batch_name
from flowtap_store.protocols.failures import as_batch, error_event, error_message, replies_with, shorten

_ERROR_OBJECT = re.compile(r'\s*+\{\s*+"error"\s*+:\s*+(?:"[^"]|\{\s*+")')
"""Many tools answer with such an object when they fail. An `error` that is empty, a number or not first is data."""
_VERSION_1_MEMBERS = {"method", "params", "id"}
_GET_TASK = "tasks/get"


class Mcp(Protocol):
    """Names a call by its method and its tool. The recorder has put a reply's error into the flow already."""

    def accepts(self, flow: Flow) -> bool:
        return bool(flow.rpc or flow.tool)

    def operation(self, flow: Flow) -> str | None:
        return " ".join(filter(None, (flow.rpc, flow.tool)))

    def failure(self, flow: Flow) -> str | None:
        if flow.rpc == _GET_TASK:
            return _task_failure(flow)
        return None

    def reply(self, flow: Flow) -> Any:
        """Return the call's reply, as over stdio, even if that came as one event of a stream."""
        for message in reversed(flow.messages):
            if isinstance(message.data, dict) and ("result" in message.data or "error" in message.data):
                return message.data
        return None


class JsonRpc(Protocol):
    """A call, or a batch of calls, in the body of a request."""

    def accepts(self, flow: Flow) -> bool:
        if flow.source == Source.MCP:  # The members of its batch are flows of their own, and fail by themselves.
            return False
        words = flow.request_words
        return (b"jsonrpc" in words or (b"method" in words and b"params" in words)) and bool(_calls(flow))

    def operation(self, flow: Flow) -> str | None:
        return batch_name(call["method"] for call in _calls(flow))

    def failure(self, flow: Flow) -> str | None:
        calls = _calls(flow)
        for reply in replies_with(flow, b'rror"'):  # In `"error"` and in `"isError"`.
            # Some servers send an empty `error` beside their result.
            if isinstance(reply, dict) and reply.get("error") not in (False, "", {}):
                failure = reply_failure(reply)
                if failure:
                    return failure + _which_call(calls, reply)
        if any(call["method"] == _GET_TASK for call in calls):
            return _task_failure(flow)
        return error_event(flow)


def _calls(flow: Flow) -> list[dict[str, Any]]:
    calls = []
    for call in as_batch(flow.request.content.value):
        has_method = isinstance(call, dict) and isinstance(call.get("method"), str)
        if has_method and ("jsonrpc" in call or call.keys() == _VERSION_1_MEMBERS):
            calls.append(call)
    return calls


def _which_call(calls: list[dict[str, Any]], reply: dict[str, Any]) -> str:
    """Name the call of a batch that a reply belongs to. Replies may come in any order."""
    if len(calls) > 1:
        for call in calls:
            if "id" in call and call["id"] == reply.get("id"):
                return f" (in {batch_name([call['method']])})"
    return ""


def reply_failure(reply: dict[str, Any]) -> str | None:
    """Return what a reply says went wrong: its error, or that an MCP tool failed."""
    match reply.get("error"):
        case None:
            return _tool_failure(reply.get("result"))
        case {"code": code, "message": str(message)} if message and code is not None:
            return shorten(f"JSON-RPC error {code}: {message}")
        case error:
            return shorten(f"JSON-RPC error: {as_text(error)}")


def _tool_failure(result: Any) -> str | None:
    if not isinstance(result, dict):
        return None
    text = None
    if isinstance(result.get("content"), list):
        texts = (block["text"] for block in result["content"] if isinstance(block, dict) and "text" in block)
        text = next(texts, None)
    if result.get("isError") is True:
        return shorten(f"isError: {as_text(text or 'the tool gave no reason')}")
    if isinstance(text, str) and _ERROR_OBJECT.match(text):
        return shorten(f"The result is an error, without isError: {text}")
    return None


def _task_failure(flow: Flow) -> str | None:
    """Return why an MCP task failed. The call that asked about it has succeeded all the same."""
    for reply in replies_with(flow, b'"status"'):
        match reply:
            case {"result": {"status": "failed"} as task}:
                reason = task.get("error") or task.get("statusMessage") or "the server gave no reason"
                return shorten(f"Task failed: {error_message(reason)}")
            case {"result": {"status": "completed", "result": result}}:
                return _tool_failure(result)
    return None
