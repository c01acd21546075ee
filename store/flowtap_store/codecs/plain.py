"""Bodies without fields: those that hold no data, plain text, and binary data."""

import re
from typing import Any

from flowtap_store.model.codec import Codec
from flowtap_store.model.content import Content

_BINARY_TYPE = re.compile(r"(image|audio|video|font)/(?!svg|.*mpegurl|.*json)|.*/(pdf|zip|wasm)$")


class TextCodec(Codec):
    """Plain text, and the base of the formats that are text."""

    name = "text"
    is_text = True
    is_length_prefixed = False

    def accepts(self, content: Content) -> bool:
        return True

    def decode(self, content: Content) -> Any:
        return content.text

    def escapes_text(self, content: Content) -> bool:
        return False


class BinaryCodec(Codec):
    """Data that is not text. Its value is only a placeholder."""

    name = "binary"

    def accepts(self, content: Content) -> bool:
        if content.readable and _BINARY_TYPE.match(content.media_type):
            return True
        return not content.looks_like_text

    def decode(self, content: Content) -> Any:
        return content.placeholder

    def escapes_text(self, content: Content) -> bool:
        return False


class NoDataCodec(BinaryCodec):
    """A body that is empty, or that was not recorded."""

    name = "empty"

    def accepts(self, content: Content) -> bool:
        return not content.data

    def decode(self, content: Content) -> Any:
        if content.is_empty:
            return None
        return content.placeholder
