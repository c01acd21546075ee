"""gRPC, which reports a failure in a trailer of a 200 response."""

from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import Headers
from flowtap_store.model.protocol import Protocol


class Grpc(Protocol):
    """Reads the `grpc-status` of a call."""

    def accepts(self, flow: Flow) -> bool:
        return bool(_blocks_with_status(flow))

    def failure(self, flow: Flow) -> str | None:
        for block in _blocks_with_status(flow):
            code = block.get("grpc-status")
            if code != "0":
                return f"gRPC status {code} {block.get('grpc-message', '')}".rstrip()
        return None


def _blocks_with_status(flow: Flow) -> list[Headers]:
    """Return the trailers and the headers, if they have a status. A call that fails at once has it in its headers."""
    if flow.response is None:
        return []
    return [block for block in (flow.response.trailers, flow.response.headers) if block.get("grpc-status") is not None]
