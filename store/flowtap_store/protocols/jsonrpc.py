"""JSON-RPC, as the MCP recorder has paired it."""

from typing import Any

from flowtap_store.model.flow import Flow
from flowtap_store.model.protocol import Protocol


class JsonRpc(Protocol):
    """Names a call by its method and its tool."""

    def accepts(self, flow: Flow) -> bool:
        return bool(flow.rpc or flow.tool)

    def operation(self, flow: Flow) -> str | None:
        return " ".join(filter(None, (flow.rpc, flow.tool)))

    def reply(self, flow: Flow) -> Any:
        """Return the call's reply, as over stdio, even if that came as one event of a stream."""
        for message in reversed(flow.messages):
            if isinstance(message.data, dict) and ("result" in message.data or "error" in message.data):
                return message.data
        return None
