"""The bytes of a `content` or a `postData`. Tools write them in many ways, and often do not say in which."""

import re
from contextlib import suppress

from flowtap.formats import bodies
from flowtap.formats.entries import EntryError
from flowtap.formats.fields import JsonObject, as_body_text, as_string, from_base64
from flowtap.formats.har.forms import TEXT_TYPE
from flowtap.formats.har.side_files import ATTACHED_BODY
from flowtap.formats.long_text import CutText
from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.headers import Headers

_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0e-\x1f\x80-\x9f]")
_HEX_CHUNKS = re.compile(r'\["[0-9a-f]++"(?:, ?"[0-9a-f]++")*+]')


def read_content(content: JsonObject, headers: Headers, size: int | None) -> Body:
    """Return the bytes that the HAR has of a body, and whether they are cut or inexact. `size` is what it states."""
    attached = content.get(ATTACHED_BODY)
    if isinstance(attached, Body):
        return attached
    text = content.get("text")
    encoding = as_string(content.get("encoding") or content.get("_encoding")).lower()
    if content.get("base64"):  # Whistle's `text` is only for display.
        text = content["base64"]
        encoding = "base64"
    elif content.get("_isBinary"):  # Polly.JS before version 6.
        encoding = encoding or "hex"
    if isinstance(text, dict | list):
        raise EntryError("a body's text is not a string")

    content_type = headers.get("content-type") or as_string(content.get("mimeType"))
    if encoding in ("base64", "hex"):
        data = _decode_chunks(text, encoding)
    elif encoding == "latin-1":
        data = bodies.latin1_bytes(as_body_text(text))
    else:
        data = _undeclared_bytes(text, headers, content_type, size)

    if isinstance(text, CutText):
        return Body(data, BodyState.CUT, text.whole_size(data))
    looks_inexact = "\ufffd" in as_string(text) and _lost_bytes(data, headers, content_type, size)
    if content.get("_inexact", looks_inexact):
        return bodies.as_inexact(Body(data), None)
    return Body(data)


def _decode_chunks(text: object, encoding: str) -> bytes:
    """Decode base64 or hex. Polly.JS writes a compressed body as a JSON list of its chunks, each encoded alone."""
    whole = as_body_text(text)
    chunks = [text]
    if whole.startswith("["):
        chunks = [chunk.strip('[]" \n') for chunk in whole.split(",")]
        if isinstance(text, CutText):
            chunks[-1] = text._replace(start=as_string(chunks[-1]))
    if encoding == "base64":
        return b"".join(from_base64(chunk, "a body") for chunk in chunks)
    digits = "".join(map(as_body_text, chunks))
    if isinstance(text, CutText):
        digits = digits[: len(digits) // 2 * 2]
    try:
        return bytes.fromhex(digits)
    except ValueError:
        raise EntryError("a body is not valid hex") from None


def _undeclared_bytes(text: object, headers: Headers, content_type: str, size: int | None) -> bytes:
    """Return the bytes of a text for which the HAR names no encoding."""
    plain = as_body_text(text)
    compression = bodies.content_encoding(headers)
    length = text.length if isinstance(text, CutText) else len(plain)
    with suppress(EntryError):
        if size and length == (size + 2) // 3 * 4 and _is_binary_type(content_type):  # ProxyPin.
            return from_base64(text, "a body")
        # The first versions of Polly.JS wrote hex.
        if size and length == 2 * size and _is_binary_type(content_type) and not compression:
            return _decode_chunks(text, "hex")
        if compression and _HEX_CHUNKS.fullmatch(plain):
            data = _decode_chunks(plain, "hex")
            if bodies.is_compressed(data, compression):
                return data
    if size == length and _was_read_as_latin1(plain, content_type):
        return bodies.latin1_bytes(plain)
    return bodies.encode_text(plain, content_type)


def _is_binary_type(content_type: str) -> bool:
    return content_type.lower().startswith("image/") or not TEXT_TYPE.search(content_type)


def _was_read_as_latin1(text: str, content_type: str) -> bool:
    """Whether each character stands for one byte, given that there are as many of them as the body had bytes.

    mitmproxy and Firefox do that if no charset is declared, and ProxyPin does it for every request.
    """
    if text.isascii() or max(text) > "\xff":
        return False
    if _CONTROL_CHARACTER.search(text):
        return True
    return bodies.exact_text(text.encode("latin-1"), content_type) is not None


def _lost_bytes(data: bytes, headers: Headers, content_type: str, size: int | None) -> bool:
    """Whether the U+FFFD in a text came from the exporter, and not from the sender."""
    sent_size = headers.declared_length or size
    if sent_size and not bodies.content_encoding(headers):
        return sent_size != len(data)
    return not TEXT_TYPE.search(content_type)
