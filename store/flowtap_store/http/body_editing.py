"""Editing a body under its charset and its Content-Encoding."""

import gzip
import zlib
from collections.abc import Callable
from dataclasses import replace

import brotli
import zstandard

from flowtap_store.codecs.form import FORM_TYPE, FormCodec, edit_urlencoded
from flowtap_store.codecs.grpc import codec_by_schema
from flowtap_store.codecs.json import JsonCodec
from flowtap_store.errors import RefusedError
from flowtap_store.model.body import Body
from flowtap_store.model.codec import Codec
from flowtap_store.model.compression import encoding_layers
from flowtap_store.model.content import Content
from flowtap_store.model.edit import Edit
from flowtap_store.model.headers import Headers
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
    layers = declared_layers(side.headers)
    if not layers and side.content.readable:
        layers = encoding_layers(side.content.encoding)  # Some apps compress without saying so.
    for edit in edits:
        content = side.content
        try:
            data = _edited_data(content, edit)
        except UnicodeError:
            raise edit.rejected(f"the body or the value does not fit the charset {content.charset}.") from None
        side = side.with_body(_other_body(side.body, data, decompressed=True))
    return compressed(side, layers)


def declared_layers(headers: Headers) -> list[str]:
    """Return the content codings that the headers declare, in the order in which they were applied."""
    return encoding_layers(",".join(headers.get_all("content-encoding")))


def compressed[S: Side](side: S, layers: list[str]) -> S:
    """Apply content codings to a body that has none. An empty body stays empty."""
    data = side.body.data
    for layer in layers:
        if not data:
            break
        if layer not in _COMPRESSORS:
            raise RefusedError(f"Cannot compress a body as {layer[:40]!r}. Known: {', '.join(_COMPRESSORS)}.")
        data = _COMPRESSORS[layer](data)
    return side.with_body(_other_body(side.body, data, decompressed=False))


def _other_body(old: Body, data: bytes, *, decompressed: bool) -> Body:
    codec = old.codec and old.codec.for_edited_body()
    return Body(data, decompressed=decompressed, content_type=old.content_type, codec=codec)


def _edited_data(content: Content, edit: Edit) -> bytes:
    codec = codec_by_schema(content, edit)
    if codec:
        return codec.edit(content, edit)
    if not edit.steps:
        return _replace_whole(content, edit)
    if content.problem:
        raise edit.rejected(f"the body has no fields ({content.problem}). Set {edit.path[0]}.body as a whole.")
    return _codec_for_editing(content).edit(content, edit)


def _replace_whole(content: Content, edit: Edit) -> bytes:
    if edit.removes:
        return b""
    if content.body.codec:
        encoded = content.body.codec.replace_whole(content, edit)
        if encoded is not None:
            return encoded
    if isinstance(edit.value, dict) and isinstance(_codec_for_editing(content), FormCodec):
        fields = []
        for name, value in edit.value.items():
            field_edit = replace(edit, path=(*edit.path, name), value=value)
            fields.append(edit_urlencoded("", field_edit, content.charset))
        return "&".join(field for field in fields if field).encode()
    return edit.text.encode(content.charset, "surrogateescape")


def _codec_for_editing(content: Content) -> Codec:
    """Return the body's codec. An empty body becomes a form if its type says so, and otherwise JSON."""
    if not content.is_empty:
        return content.codec
    if content.media_type == FORM_TYPE:
        return FormCodec()
    return JsonCodec()
