"""The tool that sends a request again."""

from typing import Annotated, Any

from pydantic import Field

from flowtap.api import Traffic
from flowtap.render.replay import render_replay
from flowtap.tools.arguments import FlowId
from flowtap.tools.toolset import SENDS, tool


@tool(SENDS)
def replay_flow(
    traffic: Traffic,
    id: FlowId,
    set: Annotated[dict[str, Any] | None, Field(description='{"request.body.a.b":1,"request.query.q":"x"}')] = None,
    remove: Annotated[list[str] | None, Field(description="Field paths")] = None,
    confirm: bool = False,
) -> str:
    """Use to test a fix: resend a request to its own origin with fields changed, and see how the response differs.
    Methods other than GET, HEAD and OPTIONS are only previewed until confirm."""
    return render_replay(traffic.replay(id, set=set, remove=remove or (), confirm=confirm))


TOOLS = [replay_flow]
