"""One MCP server for the whole run. Building its schemas takes longer than most tests do."""

from flowtap.tools.default import toolset
from flowtap.tools.toolset import ToolServer
from tests.support.agent import connect


class ReusedServer:
    """The default tools, on the traffic that was connected last."""

    def __init__(self):
        self._traffic = _Forwarder()
        self._server = ToolServer(toolset(self._traffic))

    def connect(self, traffic):
        self._traffic.target = traffic
        return connect(self._server)


class _Forwarder:
    __slots__ = ("target",)

    def __getattr__(self, name):
        return getattr(self.target, name)
