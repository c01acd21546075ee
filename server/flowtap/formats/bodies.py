"""Bodies as recordings hold them: as text or bytes, with or without their Content-Encoding, or not at all."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from flowtap.formats.long_text import CutText
from flowtap_store.http.body_editing import declared_layers
from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.charsets import charset_of
from flowtap_store.model.compression import decompress
from flowtap_store.model.headers import Headers, split_content_type
from flowtap_store.model.sides import Side
from flowtap_store.model.text import python_charset, to_bytes, to_text
from flowtap_store.settings import settings

NOT_EXACT = "not exact: the tool that saved it replaced the bytes that were not text"


def content_encoding(headers: Headers) -> str:
    """Return the declared content codings. The result is empty if none of them changes the bytes."""
    return ",".join(declared_layers(headers))


def has_no_body(method: str, status: int | None) -> bool:
    """Whether HTTP makes this response empty, whatever length it declares."""
    return method == "HEAD" or status in (204, 304) or 100 <= (status or 0) < 200


def encode_text(text: str, content_type: str) -> bytes:
    """Encode text in the charset of a content type, or in UTF-8 if it does not fit."""
    if not text:
        return b""  # UTF-16 would write a byte-order mark.
    charsets = []
    if split_content_type(content_type)[1]:
        charsets.append(_charset(content_type))
    if not text.isascii() and "\0" not in text:  # HTML and XML may name their charset themselves.
        charsets.append(charset_of(to_bytes(text[:4096]), content_type))
    for charset in charsets:
        with suppress(UnicodeError):
            return text.encode(charset, "surrogateescape")
    return to_bytes(text)


def exact_text(data: bytes, content_type: str) -> str | None:
    """Return the text from which `encode_text` gives back these bytes, or None if there is no such text."""
    try:
        text = data.decode(_charset(content_type))
    except UnicodeError:
        return None
    if "\0" in text or encode_text(text, content_type) != data:
        return None
    return text


def _charset(content_type: str) -> str:
    _, declared = split_content_type(content_type)
    return python_charset(declared)


def latin1_bytes(text: str) -> bytes:
    """Return the bytes that a tool read as Latin-1 to get this text. Text outside Latin-1 is encoded as UTF-8."""
    try:
        return text.encode("latin-1")
    except UnicodeError:
        return to_bytes(text)


def repair_latin1(text: str) -> str:
    """Repair UTF-8 that was read as Latin-1. Any other text is returned unchanged."""
    if text.isascii():
        return text
    data = latin1_bytes(text)
    if exact_text(data, ""):
        return to_text(data)
    return text


def line_end_variants(text: str) -> Iterator[str]:
    """Yield the text, and then what it may have been before an editor or Git changed its file's line ends."""
    yield text
    with_lf = text.replace("\r\n", "\n")
    yield with_lf
    yield with_lf.replace("\n", "\r\n")


def is_compressed(data: bytes, encoding: str) -> bool:
    """Whether a body is still compressed. Tools decompress what they can but keep the header, so this has to try."""
    trial = decompress(data, encoding, settings().max_decompressed)
    if trial.problem is None:
        return bool(trial.data)
    # Plain bytes can look like the start of a compressed stream, but then the result is not longer than they are.
    return trial.readable and len(trial.data) > len(data) and exact_text(data, "") is None


def recorded_body(data: bytes, *, size: int | None = None, decompressed: bool = False, cut: bool = False) -> Body:
    """Make a body, cut at the recording limit.

    `size` is how many bytes the recording says were sent. It is used only if `data` is cut or decompressed.
    """
    body = Body.capped(data, settings().max_body)
    if not (cut or decompressed):
        return body
    state = body.state
    if cut:
        state = BodyState.CUT
    if not size or size == len(data):
        size = body.wire_size
    return Body(body.data, state, size, decompressed)


def body_under_headers(data: bytes, headers: Headers, whole_size: int | None = None) -> Body:
    """Make a body of bytes that may or may not still be compressed. Give `whole_size` if they are only its start."""
    encoding = content_encoding(headers)
    decompressed = bool(data and encoding) and not is_compressed(data, encoding)
    size = whole_size or headers.declared_length
    return recorded_body(data, size=size, decompressed=decompressed, cut=whole_size is not None)


def as_inexact(body: Body, sent_size: int | None) -> Body:
    """Flag a body in which the recording has U+FFFD in place of some bytes."""
    return replace(body, problem=NOT_EXACT, wire_size=sent_size or body.wire_size)


def is_inexact(body: Body) -> bool:
    """Whether U+FFFD stands in a body for bytes that the recording lost."""
    return body.problem is not None and not body.is_cut and "\ufffd".encode() in body.data


def size_if_cut(text: object, data: bytes, declared: int | None) -> int | None:
    """Return the whole size of a body whose text was too long to read, and None for any other body."""
    if isinstance(text, CutText):
        return declared or text.whole_size(data)
    return None


def with_content_type(body: Body, headers: Headers, content_type: str) -> Body:
    """Give a body the type that the recording states, if no header has one."""
    if not content_type or content_type in ("x-unknown", "none") or headers.get("content-type"):
        return body
    return replace(body, content_type=content_type)


def decoded_data(side: Side) -> bytes | None:
    """Return the body without its declared Content-Encoding, or None if that cannot be undone in full."""
    encoding = content_encoding(side.headers)
    if side.body.decompressed or not encoding:
        return side.body.data
    decoded = decompress(side.body.data, encoding, settings().max_body)
    if decoded.problem is not None or not decoded.data:
        return None
    return decoded.data
