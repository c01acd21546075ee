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
    """Where the other proxy's record of this exchange differs."""
    parent: int | None
    """The MCP call during which this request was made."""
    children: Page | None
    """The requests that were made during this MCP call."""


def read_detail(context: ReadContext, flow_id: int) -> Detail:
    flow = context.flow(flow_id)
    differences = []
    if flow.twin:
        differences = twin_differences(flow, context.flow(flow.twin))
    parent = None
    if flow.parent_key:
        parent = context.store.id_of(flow.parent_key)
    return Detail(flow=flow, twin_differences=differences, parent=parent, children=_read_children(context, flow))


def _read_children(context: ReadContext, flow: Flow) -> Page | None:
    if flow.source != Source.MCP:
        return None
    page = read_page(context, attributes.PARENT_KEY.one_of(flow.key), Order.OLDEST, _CHILDREN_SHOWN, None)
    if not page.total:
        return None
    return page
