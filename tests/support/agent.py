"""A real MCP client that tests can call without being async."""

from contextlib import contextmanager

import mcp
from anyio.from_thread import start_blocking_portal


class Agent:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def __call__(self, tool, /, **arguments):
        """The text of a call that must succeed."""
        return self._text(tool, arguments, is_error=False)

    def error(self, tool, /, **arguments):
        """The text of a call that must fail."""
        return self._text(tool, arguments, is_error=True)

    def text(self, tool, /, **arguments):
        """All the text of a call to a server that is not ours, and may send it in any form."""
        result = self.portal.call(self.client.call_tool, tool, arguments)
        assert not result.is_error, result.content
        return "".join(content.text for content in result.content)

    def tools(self):
        return self.portal.call(self.client.list_tools).tools

    def _text(self, tool, arguments, is_error):
        result = self.portal.call(self.client.call_tool, tool, arguments)
        [content] = result.content
        assert bool(result.is_error) == is_error, content.text
        assert result.structured_content is None
        return content.text


@contextmanager
def connect(server):
    """`server` is a server object, a URL or `StdioServerParameters`."""
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(mcp.Client(server)) as client:
        yield Agent(portal, client)
