"""Apple's property lists, binary and XML."""

import plistlib
import re
from typing import Any
from xml.parsers.expat import ExpatError

from flowtap_store.codecs.packed import PackedCodec
from flowtap_store.model.codec import check_value_count
from flowtap_store.model.content import Content

_BINARY_START = b"bplist00"
_XML_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:<[?!][^<>]*+>\s*+){0,8}+<plist[\s>]")
_ERRORS = (ExpatError, LookupError, TypeError, AttributeError, OverflowError)
"""What plistlib raises for bad XML, beside ValueError."""


class PlistCodec(PackedCodec):
    """Decodes a property list, whatever its media type. The XML form is masked as the binary one is, by its fields."""

    name = "plist"

    def accepts(self, content: Content) -> bool:
        return _is_binary(content) or (_XML_START.match(content.data) is not None and self.can_decode(content))

    def load(self, content: Content) -> Any:
        data = content.data
        if _is_binary(content):
            object_count = int.from_bytes(data[-24:-16])  # From the trailer.
            if object_count > len(data):
                raise ValueError("it ends early")
            check_value_count(object_count)
            return plistlib.loads(data, fmt=plistlib.FMT_BINARY)
        check_value_count(data.count(b"<") // 2)
        try:
            return plistlib.loads(data.lstrip(), fmt=plistlib.FMT_XML)
        except _ERRORS as error:
            raise ValueError("not a property list") from error

    def dump(self, value: Any, content: Content) -> bytes:
        if _is_binary(content):
            return plistlib.dumps(value, fmt=plistlib.FMT_BINARY, sort_keys=False)
        return plistlib.dumps(value, fmt=plistlib.FMT_XML, sort_keys=False)

    def simplify(self, value: Any) -> Any:
        return {"CF$UID": value.data}  # A reference in a keyed archive, as Apple's XML writes it.


def _is_binary(content: Content) -> bool:
    return content.data.startswith(_BINARY_START)
