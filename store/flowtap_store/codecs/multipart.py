"""URL-encoded and multipart forms."""

import re
from collections.abc import Iterable, Iterator
from email.message import Message
from email.utils import collapse_rfc2231_value
from typing import Any, NamedTuple

_BLANK_LINE = re.compile(rb"\r?\n\r?\n")


class Part(NamedTuple):
    name: str
    filename: str | None
    headers: Message
    data: bytes


def gather(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Turn pairs into fields. A repeated name gets a list of its values."""
    grouped: dict[str, list[Any]] = {}
    for name, value in pairs:
        grouped.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in grouped.items()}


def multipart_parts(data: bytes, content_type: str) -> Iterator[Part]:
    """Split one level of a multipart body. A part that was cut short is kept.

    Raises:
        ValueError: The boundary is not declared, or not there.
    """
    boundary = _headers([f"content-type:{content_type}"]).get_boundary()
    delimiter = b"\n--" + (boundary or "").encode("utf-8", "surrogateescape")
    if not boundary or len(pieces := (b"\n" + data).split(delimiter)) == 1:
        raise ValueError("no boundary")
    for position, piece in enumerate(pieces[1:]):
        if piece.startswith(b"--"):
            return
        head, *rest = _BLANK_LINE.split(piece, maxsplit=1)
        headers = _headers(head.decode("utf-8", "replace").splitlines())
        name = collapse_rfc2231_value(headers.get_param("name", str(position), "content-disposition"))
        yield Part(name, headers.get_filename(), headers, b"".join(rest).removesuffix(b"\r"))


def _headers(lines: list[str]) -> Message:
    headers = Message()
    for line in lines[:20]:
        name, colon, value = line[:2000].partition(":")  # The email parser is quadratic in a value's length.
        if colon and name.isascii() and name.replace("-", "").isalnum():
            headers[name] = value.strip()
    return headers
