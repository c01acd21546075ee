"""A server on the real SDK, and one conversation with it. Run this file to serve it on stdio."""

import sys

import anyio
import mcp
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ElicitResult, Implementation
from pydantic import BaseModel

COMMAND = [sys.executable, "-P", __file__]


class Consent(BaseModel):
    agreed: bool


def make_server():
    server = MCPServer("weather", log_level="CRITICAL")

    @server.tool()
    def forecast(city: str) -> str:
        if city == "Atlantis":
            raise ToolError("No such city")
        return f"Sunny in {city}"

    @server.tool()
    async def hang(context: Context) -> str:
        await context.report_progress(1)
        await anyio.sleep_forever()

    @server.tool()
    async def ask(context: Context) -> str:
        return (await context.elicit("Go on?", Consent)).action

    return server


async def converse(server, mode):
    """A cancellation, a success, a tool's error, a protocol error and, in the `legacy` mode, a server's request."""

    async def agree(*_):
        return ElicitResult(action="accept", content={"agreed": True})

    who = Implementation(name="test-agent", version="1")
    async with mcp.Client(server, mode=mode, client_info=who, elicitation_callback=agree) as client:
        with anyio.CancelScope() as scope:

            async def cancel(*_):
                scope.cancel()

            await client.call_tool("hang", progress_callback=cancel)
        assert (await client.call_tool("forecast", {"city": "Köln"})).content[0].text == "Sunny in Köln"
        assert (await client.call_tool("forecast", {"city": "Atlantis"})).is_error
        try:
            await client.read_resource("file:///missing")
        except mcp.MCPError:
            if mode == "legacy":
                assert (await client.call_tool("ask")).content[0].text == "accept"


def check_conversation(api, mode):
    """What `converse` must leave in the store, over any transport."""
    [hung, sunny, failed] = api.flows("source:mcp tool:hang,forecast")
    assert hung.error.startswith(("Cancelled by the client", "No answer: the client disconnected")), hung.error
    assert (sunny["request.body.params.arguments.city"], sunny.error, sunny.client) == ("Köln", None, "test-agent")
    assert sunny["response.body.result.content[0].text"] == "Sunny in Köln"
    assert [flow.id for flow in api.flows("json:response.body.result.isError")] == [failed.id]
    assert sunny.duration_ms > 0
    assert api.count('tool:forecast "Sunny in Köln"') == 1
    assert failed.error.startswith("isError: ")
    assert "No such city" in failed.error
    assert [flow.error[:15] for flow in api.flows("rpc:resources/read")] == ["JSON-RPC error "]
    assert [flow.method for flow in api.flows("rpc:notifications/progress")] == ["PUSH"]
    assert api.count("rpc:initialize") == (mode == "legacy")
    assert api.count("is:pending") == 0
    assert api.count("is:error") == 3
    if mode == "legacy":
        [asked] = api.flows("rpc:elicitation/create")
        assert (asked.method, asked["response.body.result.action"]) == ("ASK", "accept")


if __name__ == "__main__":
    make_server().run()
