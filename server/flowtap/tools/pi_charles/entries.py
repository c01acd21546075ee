"""A masked flow in pi-charles's two sizes: a row, and the whole Charles entry."""

from flowtap.formats.chlsj import entry_from_flow
from flowtap.tools.bounded_json import ROOM, Json, dumps
from flowtap_store.bodies.content import TEXT_KINDS, Content, Kind
from flowtap_store.flow import Flow
from flowtap_store.paths import as_text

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
    """Also says whether a body became a placeholder. A binary one stays if it fits, as it may be the ciphertext."""
    entry, replaced = entry_from_flow(flow), False
    for name, side in flow.sides.items():
        content = side.content
        is_large_binary = content.kind == Kind.BINARY and len(dumps(entry[name])) > ROOM // 2
        if side.body.data and (_is_asset(content) or is_large_binary):
            entry[name]["body"], replaced = {"text": _placeholder(content), "cut": True}, True
    return entry, replaced


def _is_asset(content: Content) -> bool:
    return content.media_type.startswith(_ASSET_TYPES) or content.media_type.endswith(("javascript", "ecmascript"))


def _placeholder(content: Content) -> str:
    """pi-charles writes `[image/png 2.9KB]`."""
    return "".join(content.placeholder.rsplit(" ", 1)) if content.body.is_recorded else content.placeholder


def _preview(content: Content) -> str | None:
    if content.kind == Kind.EMPTY:
        return None
    if _is_asset(content) or content.kind == Kind.BINARY:
        return _placeholder(content)
    return (content.text if content.kind in TEXT_KINDS else as_text(content.value))[:_PREVIEW_CHARS]
