"""What sort of thing a flow fetched: data for an API, a page, a script, an image and so on."""

import re
from enum import StrEnum
from functools import lru_cache

from flowtap_store.model.flow import Flow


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
