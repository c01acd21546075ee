"""An MCP call as its frames, whichever transport carried it."""

from typing import Any

from flowtap.analysis.listing import Row
from flowtap_addon.mcp.pairing import Method, is_cancellation
from flowtap_store.model.flow import Flow
from flowtap_store.units import format_time


def outcome(call: Flow | Row) -> str:
    """`ok`, `error`, `cancelled`, `pending`, `raw`, or `sent` for what expects no reply."""
    if call.failed:
        return "cancelled" if is_cancellation(call.error) else "error"
    is_pending = call.pending if isinstance(call, Flow) else "pending" in call.flags
    if is_pending:
        return "pending"
    if call.method == Method.RAW:
        return "raw"
    is_notification = call.method in (Method.NOTIFY, Method.PUSH) or (call.rpc or "").startswith("notifications/")
    return "sent" if is_notification else "ok"


def sender(call: Flow | Row) -> str:
    is_stray = call.method in (Method.RAW, Method.REPLY)
    from_server = call.url.endswith("server") if is_stray else call.method in (Method.ASK, Method.PUSH)
    return "server" if from_server else "client"


def call_record(flow: Flow) -> dict[str, Any]:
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
        "error": flow.error,
        "status": flow.status,
        "truncated": flow.truncated,
        "notes": flow.notes,
        "request": flow.request.content.value,
        "response": _response(flow),
    }


def _response(flow: Flow) -> Any:
    """The reply or, for a stream that holds none, its events."""
    body = flow.response and flow["response.body"]
    if flow.messages and not isinstance(body, dict):
        return [message.data for message in flow.messages]
    return body
