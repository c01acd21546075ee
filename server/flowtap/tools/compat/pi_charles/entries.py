"""A masked flow in pi-charles's two sizes: a row, and the whole Charles entry."""

from flowtap.formats.charles.chlsj import entry_from_flow
from flowtap.formats.fields import JsonObject
from flowtap_store.model.content import Content
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import as_text

_PREVIEW_CHARS = 300
_ASSET_TYPES = ("image/", "audio/", "video/", "font/", "text/css")


def row(flow: Flow, entry_id: int | str) -> JsonObject:
    return {
        "id": entry_id,
        "method": flow.method,
        "host": flow.request.host,
        "path": flow.request.path or None,
        "status": flow.status,
        "req_preview": _preview(flow.request.content),
        "res_preview": _preview(flow.response.content) if flow.response else None,
    }


def whole_entry(flow: Flow) -> tuple[JsonObject, bool]:
    """Return the flow's Charles entry, and whether a placeholder stands for one of its bodies."""
    entry = entry_from_flow(flow)
    has_placeholder = False
    for name, side in flow.sides.items():
        if side.body.data and _needs_placeholder(side.content):
            entry[name]["body"] = {"text": _placeholder(side.content), "cut": True}
            has_placeholder = True
    return entry, has_placeholder


def _needs_placeholder(content: Content) -> bool:
    media_type = content.media_type
    is_asset = media_type.startswith(_ASSET_TYPES) or media_type.endswith(("javascript", "ecmascript"))
    return is_asset or (content.is_opaque and content.body.is_recorded)


def _placeholder(content: Content) -> str:
    """Write a placeholder as pi-charles does, with no space before the unit: `[image/png 2.9KB]`."""
    if not content.body.is_recorded:
        return content.placeholder
    before_unit, _, unit = content.placeholder.rpartition(" ")
    return before_unit + unit


def _preview(content: Content) -> str | None:
    if content.is_empty:
        return None
    if _needs_placeholder(content):
        return _placeholder(content)
    if content.is_text:
        return content.text[:_PREVIEW_CHARS]
    return as_text(content.value)[:_PREVIEW_CHARS]
