"""What sort of thing a flow fetched: data for an API, a page, a script, an image and so on."""

import re
from enum import StrEnum
from functools import lru_cache

from flowtap_store.model.flow import Flow


class ResourceClass(StrEnum):
    """The values of the filter key `class:`."""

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
    **dict.fromkeys(["avif", "bmp", "gif", "heic", "ico", "jpeg", "jpg", "png", "svg", "webp"], ResourceClass.IMAGE),
    **dict.fromkeys(["eot", "otf", "ttf", "woff", "woff2"], ResourceClass.FONT),
    **dict.fromkeys(["aac", "flac", "m4a", "mp3", "ogg", "wav"], ResourceClass.MEDIA),
    **dict.fromkeys(["m3u8", "m4s", "mov", "mp4", "mpd", "webm"], ResourceClass.MEDIA),
    **dict.fromkeys(["js", "mjs", "wasm"], ResourceClass.SCRIPT),
    **dict.fromkeys(["htm", "html", "pdf"], ResourceClass.DOCUMENT),
    "css": ResourceClass.STYLE,
    "json": ResourceClass.API,
}


@lru_cache(maxsize=256)
def _class_of_media_type(media_type: str) -> ResourceClass | None:
    for candidate, pattern in _BY_MEDIA_TYPE.items():
        if re.search(pattern, media_type):
            return candidate
    return None


def resource_class(flow: Flow) -> ResourceClass:
    """Classify a flow by its response's media type, or else by what its request asks for."""
    if flow.rpc or flow.is_websocket:
        return ResourceClass.API
    if flow.method == "CONNECT":
        return ResourceClass.TUNNEL
    media_type = flow.response.media_type if flow.response else ""
    by_type = _class_of_media_type(media_type)
    # A gateway's HTML error page says nothing about what was asked for.
    is_error_page = by_type == ResourceClass.DOCUMENT and flow.failed
    if by_type and not is_error_page:
        return by_type
    extension = flow.request.path.rpartition(".")[2].lower()
    if extension in _BY_EXTENSION:
        return _BY_EXTENSION[extension]
    accept = flow.request.headers.get("accept", "")
    if "json" in accept or flow.method not in ("GET", "HEAD"):
        return ResourceClass.API
    # A 304 seldom repeats the media type of what it confirms.
    preferred = _class_of_media_type(accept.partition(",")[0])
    if flow.status == 304 and preferred:
        return preferred
    if is_error_page:
        return ResourceClass.DOCUMENT
    if media_type in ("", "text/plain"):
        return ResourceClass.API
    return ResourceClass.OTHER
