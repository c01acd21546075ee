"""An MCP call as its JSON-RPC messages, whichever transport carried it."""

from typing import Any

from flowtap.analysis.listing import ListedFlow
from flowtap_addon.mcp.pairing import Method
from flowtap_store.model.error_kind import ErrorKind
from flowtap_store.model.flow import Flow
from flowtap_store.units import format_time


def outcome(call: Flow | ListedFlow) -> str:
    """Return `ok`, `error`, `cancelled`, `pending`, `raw`, or `sent` for a message that expects no reply."""
    if call.error_kind is ErrorKind.CANCELLED:
        return "cancelled"
    if call.failed:
        return "error"
    if _is_pending(call):
        return "pending"
    if call.method == Method.RAW:
        return "raw"
    if call.method in (Method.NOTIFY, Method.PUSH) or (call.rpc or "").startswith("notifications/"):
        return "sent"
    return "ok"


def _is_pending(call: Flow | ListedFlow) -> bool:
    if isinstance(call, Flow):
        return call.pending
    return "pending" in call.flags


def sender(call: Flow | ListedFlow) -> str:
    """Return which end began the call: `client` or `server`."""
    if call.method in (Method.ASK, Method.PUSH):
        return "server"
    # A message that belongs to no call has its sender at the end of its URL.
    if call.method in (Method.RAW, Method.REPLY) and call.url.endswith("server"):
        return "server"
    return "client"


def call_record(flow: Flow) -> dict[str, Any]:
    """Return the call as JSON values."""
    return {
        "id": flow.id,
        "session": flow.capture,
        "started": format_time(flow.started),
        "from": sender(flow),
        "client": flow.client,
        "method": flow.method,
        "rpc": flow.rpc,
        "tool": flow.tool,
        "duration_ms": flow.duration_ms,
        "outcome": outcome(flow),
        "error": flow.failure,
        "status": flow.status,
        "truncated": flow.truncated,
        "notes": flow.notes,
        "request": flow.request.content.value,
        "response": _reply(flow),
    }


def _reply(flow: Flow) -> Any:
    """Return the reply or, for a stream that holds none, its events."""
    body = None
    if flow.response:
        body = flow["response.body"]
    if flow.messages and not isinstance(body, dict):
        return [message.data for message in flow.messages]
    return body
