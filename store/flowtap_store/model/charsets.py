"""Which charset a body's text is in. The `json` module says so for JSON, and w3lib for HTML and XML."""

import json
import re
from contextlib import suppress

from flowtap_store.model.headers import split_content_type
from flowtap_store.model.text import python_charset

_HEAD_BYTES = 4096
_JSON_START = re.compile(rb"""[^<\[{]{0,200}+(?:\[|\{\s*+["}])""")
"""Also behind an XSSI prefix, or in a JSONP call."""


def charset_of(data: bytes, content_type: str) -> str:
    """Return Python's name for the charset of a body."""
    media_type, declared = split_content_type(content_type)
    head = data[:_HEAD_BYTES]
    if "json" in media_type and not declared:
        return json.detect_encoding(head).removesuffix("-sig")
    # Many servers send JSON as text/html, and its strings may hold a `<meta>`.
    if media_type.endswith(("html", "xml")) and not _JSON_START.match(head):
        from w3lib.encoding import html_to_unicode

        with suppress(LookupError, ValueError):  # It names one of Python's codecs that are no charsets, such as zip.
            charset, text = html_to_unicode(content_type, head)
            if "<" in text:  # .NET declares UTF-16 and sends UTF-8. Read as declared, its secrets would go unmasked.
                return python_charset(charset)
    charset = python_charset(declared)
    if charset == "iso8859-1":  # Browsers read it so, and senders rely on that for the euro sign.
        return "cp1252"
    return charset
