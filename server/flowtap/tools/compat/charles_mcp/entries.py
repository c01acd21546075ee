"""A masked flow in charles-mcp's three sizes: a line of a read, a summary row and a detail entry."""

import re
from typing import Any

from flowtap.formats.chlsj import entry_from_flow, without_nulls
from flowtap.tools.compat.bounded_json import Json
from flowtap.tools.compat.charles_mcp.priority import class_name, priority_of
from flowtap_store.errors import NotFoundError
from flowtap_store.model.content import Content
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import as_text
from flowtap_store.model.sides import Side
from flowtap_store.units import counted

_DETAIL_PREVIEW = 256
_PART_PREVIEW = 80
_LINE_FIELDS = ("method", "scheme", "host", "path", "query", "status", "totalSize", "errorMessage")
_TELLING_HEADERS = (
    *("content-type", "accept", "authorization", "cookie", "set-cookie", "x-requested-with", "sec-fetch-mode"),
    *("sec-fetch-dest", "origin", "referer"),
)
_OWN_KINDS = ("json", "form", "multipart")
"""The codecs that charles-mcp has a kind of body for."""


def entry_id_of(flow_id: int) -> str:
    """The flow's id, as long as the digests that charles-mcp has for ids."""
    return f"{flow_id:040}"


def flow_id_of(entry_id: str) -> int:
    if not (digits := re.fullmatch(r"0*([0-9]{1,18})", entry_id.strip())):
        raise NotFoundError(f"Traffic entry {entry_id[:80]!r} was not found. Take an entry_id from a query's items.")
    return int(digits[1])


def read_line(flow: Flow) -> Any:
    raw = entry_from_flow(flow)
    routing = {name: raw.get(name) for name in _LINE_FIELDS}
    return without_nulls(routing | _outcome(flow, raw) | {"start_time": raw["times"]["start"]})


def summary_row(flow: Flow, origin: Json, *, preview_chars: int | None, most_headers: int) -> Json:
    """Without `preview_chars`, it has no previews."""
    raw = entry_from_flow(flow)
    row = _identity(flow, raw, origin) | _outcome(flow, raw) | {"has_error": flow.failed, "preview_truncated": False}
    row |= {"request_header_highlights": {}, "response_header_highlights": {}, "detail_available": True}
    for name, side in flow.sides.items():
        row[f"{name}_header_highlights"] = _highlights(side, most_headers)
        if preview_chars and (text := _text(side.content)):
            row[f"{name}_body_preview"] = text[:preview_chars]
            row["preview_truncated"] |= len(text) > preview_chars
    return row


def detail(flow: Flow, origin: Json, full_chars: int | None) -> Any:
    """Without `full_chars`, bodies are only previewed."""
    raw = entry_from_flow(flow)
    entry = _identity(flow, raw, origin)
    entry |= {name: raw.get(name) for name in ("scheme", "query", "status", "notes", "times", "durations")}
    entry |= {"priority_reasons": priority_of(flow).reasons, "response_status": flow.status}
    for name in ("request", "response"):
        entry[name] = _side(flow.sides.get(name) or Side(), raw[name], full_chars)
    bodies = [entry["request"]["body"], entry["response"]["body"]]
    is_cut = any(body["preview_truncated"] or body["full_text_truncated"] for body in bodies)
    warnings = []
    if is_cut:
        more = "include_full_body" if full_chars is None else "A higher max_body_chars"
        warnings.append(f"A body is cut. {more} gives more, and `flowtap show {flow.id} PATH` any part whole.")
    if flow.frames:
        warnings.append(f"It has {counted(len(flow.frames), 'message')}; see `flowtap show {flow.id}`.")
    facts = {
        "entry": entry,
        "raw_body_included": any(body.get("full_text") for body in bodies),
        "body_truncated": is_cut,
        "warnings": warnings,
    }
    return without_nulls(facts)


def _identity(flow: Flow, raw: Json, origin: Json) -> Json:
    return {
        "entry_id": entry_id_of(flow.id),
        **origin,
        "resource_class": class_name(flow),
        "priority_score": priority_of(flow).score,
        **{name: raw[name] for name in ("method", "host", "path")},
        "total_size": raw["totalSize"],
        "error_message": flow.failure,
    }


def _outcome(flow: Flow, raw: Json) -> Json:
    types = {f"{name}_content_type": raw[name]["mimeType"] for name in ("request", "response")}
    return {"response_status": flow.status} | types


def _highlights(side: Side, most: int) -> dict[str, str]:
    values = {name.lower(): value for name, value in reversed(side.headers)}
    names = dict.fromkeys([*(name for name in _TELLING_HEADERS if name in values), *sorted(values)])
    return {name: values[name] for name in list(names)[:most]}


def _body_kind(content: Content) -> str:
    if not content.data:
        return "none" if content.is_empty else "unknown"
    if content.codec.name in _OWN_KINDS:
        return content.codec.name
    return "text" if content.is_text else "binary"


def _text(content: Content) -> str:
    if content.is_empty or (content.is_text and _body_kind(content) != "json"):
        return content.text
    return as_text(content.value)


def _side(side: Side, raw: Json, full_chars: int | None) -> Json:
    content, header = side.content, raw.get("header", {})
    typed = {"mime_type": raw["mimeType"], "charset": raw["charset"], "content_encoding": raw["contentEncoding"]}
    body = {
        "kind": _body_kind(content),
        **typed,
        "size_bytes": side.body.size,
        "preview_truncated": False,
        "full_text_truncated": False,
        "multipart_summary": _parts(content),
        "decode_warnings": [content.problem] if content.problem else [],
    }
    if text := _text(content):
        if full_chars is None or content.is_opaque:
            body |= {"preview_text": text[:_DETAIL_PREVIEW], "preview_truncated": len(text) > _DETAIL_PREVIEW}
        else:
            body |= {"full_text": text[:full_chars], "full_text_truncated": len(text) > full_chars}
    return {"first_line": header.get("firstLine"), "headers": header.get("headers", []), **typed, "body": body}


def _parts(content: Content) -> list[Json]:
    if _body_kind(content) != "multipart" or not isinstance(content.value, dict):
        return []
    repeats = ((name, value if isinstance(value, list) else [value]) for name, value in content.value.items())
    return [_part(name, value) for name, values in repeats for value in values]


def _part(name: str, value: Any) -> Json:
    file = value if isinstance(value, dict) and value.keys() == {"filename", "type", "size", "content"} else {}
    text = as_text(file.get("content", value))
    return {
        "name": name,
        "filename": file.get("filename"),
        "content_type": file.get("type") or None,
        "size_bytes": file.get("size", len(text.encode("utf-8", "replace"))),
        "preview_text": text[:_PART_PREVIEW],
        "preview_truncated": len(text) > _PART_PREVIEW,
    }
