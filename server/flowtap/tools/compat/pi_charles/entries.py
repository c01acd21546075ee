"""A masked flow in pi-charles's two sizes: a row, and the whole Charles entry."""

from flowtap.formats.chlsj import entry_from_flow
from flowtap.tools.compat.bounded_json import Json
from flowtap_store.model.content import Content
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import as_text

_PREVIEW_CHARS = 300
_ASSET_TYPES = ("image/", "audio/", "video/", "font/", "text/css")


def row(flow: Flow, entry_id: int | str) -> Json:
    return {
        "id": entry_id,
        "method": flow.method,
        "host": flow.request.host,
        "path": flow.request.path or None,
        "status": flow.status,
        "req_preview": _preview(flow.request.content),
        "res_preview": _preview(flow.response.content) if flow.response else None,
    }


def whole_entry(flow: Flow) -> tuple[Json, bool]:
    """Also says whether a body became a placeholder."""
    entry, replaced = entry_from_flow(flow), False
    for name, side in flow.sides.items():
        if side.body.data and _needs_placeholder(side.content):
            entry[name]["body"], replaced = {"text": _placeholder(side.content), "cut": True}, True
    return entry, replaced


def _needs_placeholder(content: Content) -> bool:
    media_type = content.media_type
    is_asset = media_type.startswith(_ASSET_TYPES) or media_type.endswith(("javascript", "ecmascript"))
    return is_asset or (content.is_opaque and content.body.is_recorded)


def _placeholder(content: Content) -> str:
    """pi-charles writes `[image/png 2.9KB]`."""
    return "".join(content.placeholder.rsplit(" ", 1)) if content.body.is_recorded else content.placeholder


def _preview(content: Content) -> str | None:
    if content.is_empty:
        return None
    if _needs_placeholder(content):
        return _placeholder(content)
    return (content.text if content.is_text else as_text(content.value))[:_PREVIEW_CHARS]
