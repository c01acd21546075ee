"""A masked flow in charles-mcp's three sizes: a line of a read, a summary row and a detail entry."""

import re
from typing import Any

from flowtap.formats.charles.chlsj import entry_from_flow, without_nulls
from flowtap.formats.fields import JsonObject
from flowtap.tools.compat.charles_mcp.priority import class_name, priority_of
from flowtap_store.errors import NotFoundError
from flowtap_store.model.content import Content
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import as_text
from flowtap_store.model.sides import Side
from flowtap_store.model.text import utf8
from flowtap_store.units import counted

_DETAIL_PREVIEW_CHARS = 256
_PART_PREVIEW_CHARS = 80
_LINE_FIELDS = ("method", "scheme", "host", "path", "query", "status", "totalSize", "errorMessage")
_PREFERRED_HEADERS = (
    *("content-type", "accept", "authorization", "cookie", "set-cookie", "x-requested-with", "sec-fetch-mode"),
    *("sec-fetch-dest", "origin", "referer"),
)
_BODY_KINDS = ("json", "form", "multipart")
"""The codecs that charles-mcp has a kind of body for."""
_FILE_PART_FIELDS = {"filename", "type", "size", "content"}


def entry_id_of(flow_id: int) -> str:
    """Pad a flow's id to the length of charles-mcp's ids, which are digests."""
    return f"{flow_id:040}"


def flow_id_of(entry_id: str) -> int:
    digits = re.fullmatch(r"0*([0-9]{1,18})", entry_id.strip())
    if not digits:
        raise NotFoundError(f"Traffic entry {entry_id[:80]!r} was not found. Take an entry_id from a query's items.")
    return int(digits[1])


def short_line(flow: Flow) -> Any:
    """Describe a flow for `read_live_capture`."""
    charles_entry = entry_from_flow(flow)
    line = {name: charles_entry.get(name) for name in _LINE_FIELDS}
    line |= _status_and_types(flow, charles_entry)
    line["start_time"] = charles_entry["times"]["start"]
    return without_nulls(line)


def summary_row(flow: Flow, origin: JsonObject, *, preview_chars: int | None, max_headers: int) -> JsonObject:
    """Describe a flow for a query's result. Without `preview_chars`, the bodies are left out."""
    charles_entry = entry_from_flow(flow)
    row = {
        **_common_fields(flow, charles_entry, origin),
        **_status_and_types(flow, charles_entry),
        "has_error": flow.failed,
        "preview_truncated": False,
        "request_header_highlights": {},
        "response_header_highlights": {},
        "detail_available": True,
    }
    for name, side in flow.sides.items():
        row[f"{name}_header_highlights"] = _header_highlights(side, max_headers)
        if not preview_chars:
            continue
        text = _body_text(side.content)
        if text:
            row[f"{name}_body_preview"] = text[:preview_chars]
        if len(text) > preview_chars:
            row["preview_truncated"] = True
    return row


def detail(flow: Flow, origin: JsonObject, body_chars: int | None) -> Any:
    """Describe a flow with its headers and bodies. Without `body_chars`, the bodies are only previewed."""
    charles_entry = entry_from_flow(flow)
    entry = _common_fields(flow, charles_entry, origin)
    entry |= {name: charles_entry.get(name) for name in ("scheme", "query", "status", "notes", "times", "durations")}
    entry |= {"priority_reasons": priority_of(flow).reasons, "response_status": flow.status}
    for name in ("request", "response"):
        entry[name] = _describe_side(flow.sides.get(name) or Side(), charles_entry[name], body_chars)
    bodies = [entry["request"]["body"], entry["response"]["body"]]
    is_cut = any(body["preview_truncated"] or body["full_text_truncated"] for body in bodies)
    warnings = []
    if is_cut:
        remedy = "include_full_body" if body_chars is None else "A higher max_body_chars"
        warnings.append(f"A body is cut. {remedy} gives more, and `flowtap show {flow.id} PATH` any part whole.")
    if flow.frames:
        warnings.append(f"It has {counted(len(flow.frames), 'message')}; see `flowtap show {flow.id}`.")
    result = {
        "entry": entry,
        "raw_body_included": any(body.get("full_text") for body in bodies),
        "body_truncated": is_cut,
        "warnings": warnings,
    }
    return without_nulls(result)


def _common_fields(flow: Flow, charles_entry: JsonObject, origin: JsonObject) -> JsonObject:
    return {
        "entry_id": entry_id_of(flow.id),
        **origin,
        "resource_class": class_name(flow),
        "priority_score": priority_of(flow).score,
        "method": charles_entry["method"],
        "host": charles_entry["host"],
        "path": charles_entry["path"],
        "total_size": charles_entry["totalSize"],
        "error_message": flow.failure,
    }


def _status_and_types(flow: Flow, charles_entry: JsonObject) -> JsonObject:
    return {
        "response_status": flow.status,
        "request_content_type": charles_entry["request"]["mimeType"],
        "response_content_type": charles_entry["response"]["mimeType"],
    }


def _header_highlights(side: Side, limit: int) -> dict[str, str]:
    """Pick the preferred headers, then the others by name. Of a repeated header, the first value is taken."""
    values = {name.lower(): value for name, value in reversed(side.headers)}
    names = [name for name in _PREFERRED_HEADERS if name in values]
    names += sorted(values.keys() - names)
    return {name: values[name] for name in names[:limit]}


def _body_kind(content: Content) -> str:
    if content.is_empty:
        return "none"
    if not content.data:
        return "unknown"
    if content.codec.name in _BODY_KINDS:
        return content.codec.name
    if content.is_text:
        return "text"
    return "binary"


def _body_text(content: Content) -> str:
    """Return text as it was sent, and JSON or a binary format as compact JSON."""
    if content.is_empty or (content.is_text and _body_kind(content) != "json"):
        return content.text
    return as_text(content.value)


def _describe_side(side: Side, charles_side: JsonObject, body_chars: int | None) -> JsonObject:
    content = side.content
    type_fields = {
        "mime_type": charles_side["mimeType"],
        "charset": charles_side["charset"],
        "content_encoding": charles_side["contentEncoding"],
    }
    body = {
        "kind": _body_kind(content),
        **type_fields,
        "size_bytes": side.body.size,
        "preview_truncated": False,
        "full_text_truncated": False,
        "multipart_summary": _describe_parts(content),
        "decode_warnings": [content.problem] if content.problem else [],
    }
    text = _body_text(content)
    if text and (body_chars is None or content.is_opaque):
        body["preview_text"] = text[:_DETAIL_PREVIEW_CHARS]
        body["preview_truncated"] = len(text) > _DETAIL_PREVIEW_CHARS
    elif text and body_chars:
        body["full_text"] = text[:body_chars]
        body["full_text_truncated"] = len(text) > body_chars
    head = charles_side.get("header", {})
    return {"first_line": head.get("firstLine"), "headers": head.get("headers", []), **type_fields, "body": body}


def _describe_parts(content: Content) -> list[JsonObject]:
    if _body_kind(content) != "multipart" or not isinstance(content.value, dict):
        return []
    parts = []
    for name, value in content.value.items():
        if isinstance(value, list):  # Several parts have this name.
            parts += [_describe_part(name, item) for item in value]
        else:
            parts.append(_describe_part(name, value))
    return parts


def _describe_part(name: str, value: Any) -> JsonObject:
    file: JsonObject = {}
    if isinstance(value, dict) and value.keys() == _FILE_PART_FIELDS:
        file = value
    text = as_text(file.get("content", value))
    return {
        "name": name,
        "filename": file.get("filename"),
        "content_type": file.get("type") or None,
        "size_bytes": file.get("size", len(utf8(text))),
        "preview_text": text[:_PART_PREVIEW_CHARS],
        "preview_truncated": len(text) > _PART_PREVIEW_CHARS,
    }
