"""Between bytes and text. Text from the wire is UTF-8 with `surrogateescape`, so that no byte is lost."""

import codecs
import html
import re
from functools import lru_cache

LABEL = re.compile(r"<secret:[0-9a-f]{12}>")
"""What stands in masked text in place of a secret."""

_LABEL_IN_XML = re.compile(r"&lt;secret:[0-9a-f]{12}&gt;")
"""A label as `html.escape` writes it, which is how XML has it outside CDATA."""
_WIDER_CHARSETS = {"gb2312": "gb18030", "gbk": "gb18030", "ascii": "utf-8", "shift_jis": "cp932"}


def with_plain_labels(text: str) -> str:
    """Undo the escapes of the labels in a text that is XML, and no others."""
    if "&lt;" not in text:
        return text
    return _LABEL_IN_XML.sub(lambda label: html.unescape(label[0]), text)


def to_text(data: bytes) -> str:
    """Decode bytes from the wire. A byte that is not UTF-8 is kept, as a surrogate."""
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    """Return the exact bytes that `to_text` was given."""
    return text.encode("utf-8", "surrogateescape")


def utf8(text: str) -> bytes:
    """Encode as valid UTF-8, with a question mark for each byte that was not."""
    return text.encode("utf-8", "replace")


def storable(text: str) -> str:
    """Return text that any database accepts: no NUL, and no byte that was not UTF-8."""
    if not text.isascii():
        text = utf8(text).decode()
    return text.replace("\0", "\ufffd")


@lru_cache(maxsize=64)
def python_charset(declared: str | None) -> str:
    """Return Python's name for a declared charset, widened as browsers do. Anything unknown is UTF-8."""
    try:
        name = codecs.lookup(declared or "utf-8").name
        b"\xff".decode(name, "replace")  # Python also has codecs that are no charsets, such as zip and idna.
    except (LookupError, ValueError):
        return "utf-8"
    return _WIDER_CHARSETS.get(name, name)
