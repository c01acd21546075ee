"""Streams that speak no other protocol: server-sent events, and WebSockets."""

from flowtap_store.model.flow import Flow
from flowtap_store.model.protocol import Protocol
from flowtap_store.protocols.failures import error_event, replies_with
from flowtap_store.protocols.jsonrpc import reply_failure


class Stream(Protocol):
    """Finds an `error` event, or a JSON-RPC error among a WebSocket's frames."""

    def accepts(self, flow: Flow) -> bool:
        return bool(flow.frames) or flow.is_sse

    def failure(self, flow: Flow) -> str | None:
        if not flow.frames:
            return error_event(flow)
        if not any(b'"jsonrpc"' in frame.body.data for frame in flow.frames):
            return None
        for reply in replies_with(flow, b'"error"'):
            if isinstance(reply, dict) and "jsonrpc" in reply and reply.get("error"):
                return reply_failure(reply)
        return None
