"""Editing a body under its charset and its Content-Encoding."""

import gzip
import zlib
from collections.abc import Callable
from dataclasses import replace

import brotli
import zstandard

from flowtap_store.codecs.json_editing import edit_json
from flowtap_store.errors import RefusedError
from flowtap_store.http.header_editing import edit_multipart, edit_urlencoded
from flowtap_store.model.body import Body
from flowtap_store.model.compression import GZIP_MAGIC, encoding_layers
from flowtap_store.model.content import Kind
from flowtap_store.model.edit import Edit
from flowtap_store.model.sides import Side

_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": gzip.compress,
    "x-gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": lambda data: brotli.compress(data, quality=4),  # The default, 11, takes seconds for a megabyte.
    "zstd": zstandard.compress,
}


def edit_body[S: Side](side: S, edits: list[Edit]) -> S:
    """Apply edits to the decoded body, and compress it again as it was."""
    if not edits:
        return side
    layers = declared_layers(side)
    if not layers and side.body.data.startswith(GZIP_MAGIC) and side.content.data != side.body.data:
        layers = ["gzip"]  # Some apps compress without saying so.
    for edit in edits:
        try:
            data = _edited_field(side, edit) if edit.steps else _replaced(side, edit)
        except UnicodeError:
            raise edit.rejected(f"the body or the value does not fit the charset {side.content.codec}.") from None
        side = replace(side, body=Body(data, decompressed=True, content_type=side.body.content_type))
    return compressed(side, layers)


def declared_layers(side: Side) -> list[str]:
    return encoding_layers(",".join(side.headers.get_all("content-encoding")))


def compressed[S: Side](side: S, layers: list[str]) -> S:
    data = side.body.data
    for layer in layers if data else ():
        if layer not in _COMPRESSORS:
            raise RefusedError(f"Cannot compress a body as {layer[:40]!r}. Known: {', '.join(_COMPRESSORS)}.")
        data = _COMPRESSORS[layer](data)
    return replace(side, body=Body(data, content_type=side.body.content_type))


def _replaced(side: Side, edit: Edit) -> bytes:
    if edit.removes:
        return b""
    if isinstance(edit.value, dict) and _is_form(side):
        fields = (replace(edit, path=(*edit.path, name), value=value) for name, value in edit.value.items())
        return "&".join(filter(None, (edit_urlencoded("", field, side.content.codec) for field in fields))).encode()
    return edit.text.encode(side.content.codec, "surrogateescape")


def _is_form(side: Side) -> bool:
    kind = side.content.kind
    return kind == Kind.FORM or (kind == Kind.EMPTY and side.media_type == "application/x-www-form-urlencoded")


def _edited_field(side: Side, edit: Edit) -> bytes:
    content = side.content
    as_a_whole = f"Set {edit.path[0]}.body as a whole."
    if content.problem or (content.kind == Kind.JSON and content.value is content.text):
        raise edit.rejected(f"the body has no fields ({content.problem or 'not valid json'}). {as_a_whole}")
    if content.kind == Kind.MULTIPART:
        return edit_multipart(content.data, side.content_type, edit)
    if content.kind == Kind.GRAPHQL and edit.steps == ("query",):
        return _replaced(side, edit)
    if content.kind not in (Kind.JSON, Kind.FORM, Kind.EMPTY):
        raise edit.rejected(f"only JSON and forms are edited by field, and this body is {content.kind}. {as_a_whole}")
    text = content.data.decode(content.codec, "surrogateescape")
    if _is_form(side):
        text = edit_urlencoded(text, edit, content.codec)
    else:
        text = edit_json(text or "{}", edit, ascii_only=content.codec != "utf-8")
    return text.encode(content.codec, "surrogateescape")
