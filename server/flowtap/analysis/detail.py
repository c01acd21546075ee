"""One flow, with the flows that belong to it."""

from dataclasses import dataclass

from flowtap.analysis.charles_diff import twin_differences
from flowtap.analysis.listing import Page, read_page
from flowtap.analysis.read_context import ReadContext
from flowtap_store.db.queries import Order
from flowtap_store.filter import attributes
from flowtap_store.model.flow import Flow, Source

_CHILDREN_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class Detail:
    flow: Flow
    twin_differences: list[str]
    """Where the other proxy's view of this exchange differs."""
    parent: int | None
    """The MCP call during which this request was made."""
    children: Page | None
    """The requests that were made during this MCP call."""


def read_detail(context: ReadContext, flow_id: int) -> Detail:
    flow = context.flow(flow_id)
    children = None
    if flow.source == Source.MCP:
        children = read_page(context, attributes.PARENT_KEY.one_of(flow.key), Order.OLDEST, _CHILDREN_SHOWN, None)
    return Detail(
        flow=flow,
        twin_differences=twin_differences(flow, context.flow(flow.twin)) if flow.twin else [],
        parent=context.store.id_of(flow.parent_key) if flow.parent_key else None,
        children=children if children and children.total else None,
    )
