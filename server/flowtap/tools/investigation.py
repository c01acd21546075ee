"""The tools that answer an engineer's question in one call."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from flowtap.api import Traffic
from flowtap.render.compare import render_comparison
from flowtap.render.describe import render_description
from flowtap.render.trace import render_trace
from flowtap.tools.arguments import FilterText
from flowtap.tools.toolset import READS, tool
from flowtap_store.model.json_values import is_number


def _number_as_text(value: object) -> object:
    """Accept a JSON number too, since an id or an order number may well arrive as one."""
    if is_number(value):
        return str(value)
    return value


Text = Annotated[str, BeforeValidator(_number_as_text)]
FilterOrId = Annotated[Text, Field(description="Filter or flow id")]


@tool(READS)
def compare_flows(traffic: Traffic, a: FilterOrId, b: FilterOrId) -> str:
    """Use to learn why a call fails: ranks the fields that separate two flows or groups (a="path:/pay is:error",
    b="path:/pay"). Given two captures or time windows, also the endpoints that appeared, vanished, failed or slowed."""
    return render_comparison(traffic.compare(a, b))


@tool(READS)
def trace_value(traffic: Traffic, value: Text, filter: FilterText = "") -> str:
    """Use to learn where a value or <secret:…> label came from and where it is sent, even encoded.
    For a JWT, also its expiry and the uses after it."""
    return render_trace(traffic.trace(value, filter))


@tool(READS)
def describe_endpoint(traffic: Traffic, filter: FilterOrId) -> str:
    """Use to learn how to call an endpoint: its schemas, and whether each request field is a constant, enum,
    counter, timestamp, random, copied from an earlier response, encrypted or the likely signature."""
    return render_description(traffic.describe(filter))


TOOLS = [compare_flows, trace_value, describe_endpoint]
