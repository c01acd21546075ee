"""Bodies as recordings hold them: as text or bytes, with or without their Content-Encoding, or not at all."""

from dataclasses import replace

from flowtap.formats.fields import as_count
from flowtap.formats.long_text import CutText
from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.compression import decompress, encoding_layers
from flowtap_store.model.headers import Headers, split_content_type
from flowtap_store.model.sides import Side
from flowtap_store.model.text import python_charset, to_bytes, to_text
from flowtap_store.settings import settings


def content_encoding(headers: Headers) -> str:
    """Empty if the headers name none that changes the bytes."""
    return ",".join(encoding_layers(",".join(headers.get_all("content-encoding"))))


def content_length(headers: Headers) -> int | None:
    return as_count(headers.get("content-length"))


def has_no_body(method: str, status: int | None) -> bool:
    """Such a response is empty, whatever length it declares."""
    return method == "HEAD" or status in (204, 304) or 100 <= (status or 0) < 200


def encode_text(text: str, content_type: str) -> bytes:
    """The bytes that read as `text` under this content type."""
    if not text:
        return b""  # Not even UTF-16's byte-order mark.
    try:
        return text.encode(python_charset(split_content_type(content_type)[1]), "surrogateescape")
    except UnicodeError:
        return to_bytes(text)


def exact_text(data: bytes, content_type: str) -> str | None:
    """The text from which `encode_text` gives back these bytes, if there is one."""
    try:
        text = data.decode(python_charset(split_content_type(content_type)[1]))
    except UnicodeError:
        return None
    return text if "\0" not in text and encode_text(text, content_type) == data else None


def latin1_bytes(text: str) -> bytes | None:
    """The bytes that a tool read as Latin-1 to get this text, if it can have."""
    try:
        return text.encode("latin-1")
    except UnicodeError:
        return None


def mend_latin1(text: str) -> str:
    """Undo a reading of UTF-8 as Latin-1. Any other text stays."""
    data = None if text.isascii() else latin1_bytes(text)
    return to_text(data) if data and exact_text(data, "") else text


def is_compressed(data: bytes, encoding: str) -> bool:
    """Tools undo the encodings that they know and leave the header, so only a trial tells."""
    trial = decompress(data, encoding, settings().max_decompressed)
    if trial.problem is None:
        return bool(trial.data)
    # Plain bytes can pass for the start of a stream, but not for one that grows.
    return trial.readable and len(trial.data) > len(data) and exact_text(data, "") is None


def recorded_body(data: bytes, *, size: int | None = None, decompressed: bool = False, cut: bool = False) -> Body:
    """`size` is what the recording says was sent. It counts where `data` cannot tell."""
    body = Body.capped(data, settings().max_body)
    if not (cut or decompressed):
        return body
    wire_size = size if size and size != len(data) else body.wire_size
    return Body(body.data, BodyState.CUT if cut else body.state, wire_size, decompressed)


def size_if_cut(written: object, data: bytes, declared: int | None) -> int | None:
    """The size of a body that was too long to read whole. None for any other."""
    return (declared or written.whole_size(data)) if isinstance(written, CutText) else None


def typed(body: Body, headers: Headers, content_type: str) -> Body:
    """Keep a recording's own word on the type where no header has one."""
    if not content_type or content_type == "x-unknown" or headers.get("content-type"):
        return body
    return replace(body, content_type=content_type)


def decoded_data(side: Side) -> bytes | None:
    """The body without its declared Content-Encoding. None if that cannot be undone in full."""
    encoding = content_encoding(side.headers)
    if side.body.decompressed or not encoding:
        return side.body.data
    decoded = decompress(side.body.data, encoding, settings().max_body)
    return decoded.data if decoded.data and decoded.problem is None else None
