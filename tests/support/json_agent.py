"""A real MCP client on a tool set whose answers are JSON."""

import json
from contextlib import contextmanager

from flowtap.tools.toolset import ToolServer
from tests.support.agent import connect


class JsonAgent:
    def __init__(self, agent):
        self.text, self.error, self.tools = agent, agent.error, agent.tools

    def __call__(self, tool, /, **arguments):
        text = self.text(tool, **arguments)
        assert len(text) <= 24_000
        return json.loads(text)


@contextmanager
def serve_json(toolset, api):
    with connect(ToolServer(toolset(api.masked()))) as agent:
        yield JsonAgent(agent)
