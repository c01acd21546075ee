"""Which charset a body's text is in."""

import json

from flowtap_store.model.headers import split_content_type
from flowtap_store.model.text import python_charset

_HEAD_BYTES = 4096
_WIDE_MARKS = (b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")
"""The byte order marks of UTF-16 and UTF-32."""


def charset_of(data: bytes, content_type: str) -> str:
    """Return Python's name for the charset of a body."""
    media_type, declared = split_content_type(content_type)
    head = data[:_HEAD_BYTES]
    if "json" in media_type or head.startswith(_WIDE_MARKS):
        detected = json.detect_encoding(head)
        if not detected.startswith("utf-8") and _starts_like_json(head, detected):
            return detected
    charset = python_charset(declared)
    if charset == "iso8859-1":  # Browsers read it so, and senders rely on that for the euro sign.
        return "cp1252"
    return charset


def _starts_like_json(head: bytes, charset: str) -> bool:
    return head.decode(charset, "replace").lstrip("\ufeff \t\r\n").startswith(("{", "["))
