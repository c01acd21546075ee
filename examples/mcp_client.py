"""Call flowtap's tools from your own MCP client: `python examples/mcp_client.py RECORDING`."""

import asyncio
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import mcp


async def main(recording: Path, db: Path) -> None:
    arguments = ["-m", "flowtap", "serve", "--db", str(db)]
    server = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    async with mcp.Client(server) as client:
        for tool, given in [
            ("import_file", {"path": str(recording.absolute())}),
            ("summarize_flows", {"by": "status"}),
            ("list_flows", {"filter": "is:error"}),
        ]:
            result = await client.call_tool(tool, given)
            print(result.content[0].text, end="\n\n")


with TemporaryDirectory() as folder:
    asyncio.run(main(Path(sys.argv[1]), Path(folder, "scratch.db")))
