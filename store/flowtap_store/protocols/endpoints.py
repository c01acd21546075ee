"""What sort of flow this is: its resource class, and the endpoint that it calls."""

import re
from enum import StrEnum
from functools import lru_cache
from urllib.parse import unquote

from flowtap_store.model.flow import Flow
from flowtap_store.model.sides import Request


class ResourceClass(StrEnum):
    API = "api"
    DOCUMENT = "document"
    SCRIPT = "script"
    STYLE = "style"
    IMAGE = "image"
    FONT = "font"
    MEDIA = "media"
    TUNNEL = "tunnel"
    OTHER = "other"


_BY_MEDIA_TYPE = {
    ResourceClass.IMAGE: r"^image/",
    ResourceClass.FONT: r"font",
    ResourceClass.MEDIA: r"^(audio|video)/|mpegurl|dash\+xml",
    ResourceClass.SCRIPT: r"(java|ecma)script|wasm",
    ResourceClass.STYLE: r"^text/css",
    ResourceClass.DOCUMENT: r"html|/pdf",
    ResourceClass.API: r"json|xml|proto|grpc|msgpack|graphql|event-stream|form-|cbor",
}
_BY_EXTENSION = {
    extension: resource_class
    for resource_class, extensions in {
        ResourceClass.IMAGE: "avif bmp gif heic ico jpeg jpg png svg webp",
        ResourceClass.FONT: "eot otf ttf woff woff2",
        ResourceClass.MEDIA: "aac flac m3u8 m4a m4s mov mp3 mp4 mpd ogg wav webm",
        ResourceClass.SCRIPT: "js mjs wasm",
        ResourceClass.STYLE: "css",
        ResourceClass.DOCUMENT: "htm html pdf",
        ResourceClass.API: "json",
    }.items()
    for extension in extensions.split()
}

ID_PLACEHOLDER = "{id}"
_IDENTIFIER = re.compile(
    r"""
      -?[0-9][0-9.,:TZ_+-]*                    # a number, a date or a coordinate
    | (?=.*[0-9]) [0-9a-f]{8,} | [0-9a-f-]{32,}
    | [a-z]+ (?:[_:-][a-z]+)* [_:-] [0-9]+     # order-17
    | [a-z]{1,3} [0-9]{4,}                     # A10023
    | [a-z]{1,8} [_-] (?=[a-z]*[0-9]) [a-z0-9]{6,}
    | [^@]+ @ [^@.]+ \. [a-z.]{2,}
    | <secret:[0-9a-f]+>
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PLAIN_ID = re.compile(r"^[0-9a-fA-F-]+")
_DIGIT_RUN = re.compile(r"[0-9]+")
_CASE_CHANGE = re.compile(r"[a-z][A-Z]")
_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,4}$")
_OPERATION = re.compile(r"(?:query|mutation|subscription)\s+(\w{1,80})")


@lru_cache(maxsize=256)
def _class_of_media_type(media_type: str) -> ResourceClass | None:
    return next((found for found, pattern in _BY_MEDIA_TYPE.items() if re.search(pattern, media_type)), None)


def resource_class(flow: Flow) -> ResourceClass:
    if flow.rpc or flow.is_websocket:
        return ResourceClass.API
    if flow.method == "CONNECT":
        return ResourceClass.TUNNEL
    media_type = flow.response.media_type if flow.response else ""
    by_type = _class_of_media_type(media_type)
    by_name = _BY_EXTENSION.get(flow.request.path.rpartition(".")[2].lower())
    if by_type and not (by_type == ResourceClass.DOCUMENT and flow.failed):
        return by_type
    # A gateway's HTML error page says nothing about what was asked for.
    asks_for_data = "json" in flow.request.headers.get("accept", "") or flow.method not in ("GET", "HEAD")
    if by_name or asks_for_data:
        return by_name or ResourceClass.API
    return by_type or (ResourceClass.API if media_type in ("", "text/plain") else ResourceClass.OTHER)


def path_template(path: str) -> str:
    """Merge the ids in a path: `/orders/17/items` gives `/orders/{id}/items`."""
    return "/".join(ID_PLACEHOLDER if len(part) > 200 else _template(part) for part in path.split("/"))


@lru_cache(maxsize=4096)
def _template(segment: str) -> str:
    text = unquote(segment)
    extension = found[0] if (found := _EXTENSION.search(text)) and "@" not in text else ""
    stem = text.removesuffix(extension)
    if re.fullmatch(r"[0-9]{1,2}\.[0-9]", stem):  # An API version, as in /1.1/statuses.
        return segment
    return ID_PLACEHOLDER + extension if _IDENTIFIER.fullmatch(stem) or _is_random(stem) else segment


def _is_random(text: str) -> bool:
    digit_runs = len(_DIGIT_RUN.findall(text))
    if len(text) >= 8 and digit_runs >= 3:
        return True
    case_changes = len(_CASE_CHANGE.findall(text))
    return len(text) >= 10 and digit_runs + case_changes > len(text) / (4.5 if digit_runs else 3.5)


def has_plain_ids(path: str, endpoint: str) -> bool:
    """Whether the endpoint is the path itself, but for ids that are made of hex digits and hyphens."""
    segments, templates = path.split("/"), endpoint.split("/")
    if not path.isascii() or "%" in path or "{" in path or len(segments) != len(templates):
        return False
    return all(
        template in (segment, _PLAIN_ID.sub(ID_PLACEHOLDER, segment, count=1))
        for segment, template in zip(segments, templates, strict=True)
    )


def lies_outside_plain_ids(text: str) -> bool:
    """Whether `text` can match no part of such an id, and so is in a path exactly when it is in the endpoint."""
    pieces = re.split(r"[/.]", text)
    return not re.search(r"[{}*]", text) and not any(map(_PLAIN_ID.fullmatch, pieces))


def endpoint_path(flow: Flow) -> str:
    """The path template, and the operation where one path serves many: `/graphql (GetCart)`."""
    if flow.request.scheme == "mcp":  # Over stdio, the path is made of the method and the tool.
        return flow.request.path[:300]
    path = path_template(flow.request.path)[:300]
    operation = " ".join(filter(None, (flow.rpc, flow.tool))) or _graphql_operation(flow.request)
    return f"{path} ({operation})" if operation else path


def _graphql_operation(request: Request) -> str | None:
    if "graphql" not in request.path.lower() and not request.path.endswith("gql"):
        return None
    fields = request.content.value or dict(request.query)
    if not isinstance(fields, dict):
        return None
    if isinstance(name := fields.get("operationName"), str) and name.isidentifier():
        return name[:80]
    declared = _OPERATION.search(str(fields.get("query", "")))
    return declared[1] if declared else None
