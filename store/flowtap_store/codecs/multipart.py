"""Multipart bodies, one level deep."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote

from python_multipart import MultipartParser
from python_multipart.multipart import parse_options_header

from flowtap_store.model.body import Body
from flowtap_store.model.codec import Codec
from flowtap_store.model.content import Content
from flowtap_store.model.edit import Edit
from flowtap_store.model.headers import Headers, split_content_type
from flowtap_store.model.json_values import gather
from flowtap_store.model.text import to_bytes, to_text

_MAX_HEADERS = 32
_SILENT_LOGGER = logging.Logger(__name__, logging.CRITICAL)
"""The parser logs each corrupt body, but `Content.problem` reports those."""
_BLANK_LINE = b"\r\n\r\n"


@dataclass(frozen=True)
class FormPart:
    """One part of a multipart body."""

    name: str
    filename: str | None
    content_type: str
    head: bytes
    """Its header lines as they were sent."""
    data: bytes


class MultipartCodec(Codec):
    """Decodes each part to a field. A file becomes its `filename`, `type`, `size` and `content`."""

    name = "multipart"
    is_length_prefixed = False

    def accepts(self, content: Content) -> bool:
        return content.media_type.startswith("multipart/") and content.readable

    def decode(self, content: Content) -> Any:
        return gather((part.name, _part_value(part)) for part in read_parts(content))

    def edit(self, content: Content, edit: Edit) -> bytes:
        """Edit one part. It keeps its own headers, so a file keeps its name and type."""
        boundary = boundary_of(content.content_type)
        line_end = _line_end(content.data, boundary)

        def write(old: FormPart | None, value: str) -> FormPart:
            data = to_bytes(value)
            if b"\n--" + boundary in b"\n" + data:
                raise edit.rejected("the value holds the form's boundary. Choose another value.")
            if old:
                return replace(old, data=data)
            name = str(edit.steps[0])
            head = part_head(name).replace(b"\r\n", line_end)
            return FormPart(name, filename=None, content_type="", head=head, data=data)

        parts = read_parts(content)
        edited = edit.applied_to_pairs(parts, [part.name for part in parts], write)

        # With a line end in front, the first delimiter looks like all the others.
        delimiter = line_end + b"--" + boundary
        source = line_end + content.data
        preamble, _, _ = source.partition(delimiter)
        _, _, epilogue = source.partition(delimiter + b"--")
        written_parts = [line_end + part.head + part.data for part in edited]
        return delimiter.join([preamble, *written_parts, b"--" + epilogue]).removeprefix(line_end)


def boundary_of(content_type: str) -> bytes:
    """Return the boundary that a Content-Type declares, or nothing."""
    _, options = parse_options_header(to_bytes(content_type))
    return options.get(b"boundary", b"")


def part_head(name: str, filename: str = "", content_type: str = "") -> bytes:
    """Write the header lines of a form's part, and the blank line after them."""
    head = f"Content-Disposition: form-data; name={_quoted(name)}"
    if filename:
        head += f"; filename={_quoted(filename)}"
    if content_type:
        head += f"\r\nContent-Type: {content_type}"
    return to_bytes(head) + _BLANK_LINE


def _quoted(text: str) -> str:
    escaped = text.translate({ord(char): quote(char) for char in '"\r\n'})  # As browsers do.
    return f'"{escaped}"'


def read_parts(content: Content) -> list[FormPart]:
    """Split a multipart body. A part that was cut short is kept.

    Raises:
        ValueError: It is not multipart, or not with the boundary that it declares.
    """
    boundary = boundary_of(content.content_type)
    if not boundary or b"--" + boundary not in content.data:
        raise ValueError("no boundary")
    # The parser needs CRLF. Hand-written clients send LF alone, which servers accept.
    line_end = _line_end(content.data, boundary)
    source = content.data
    if line_end == b"\n":
        source = source.replace(b"\n", b"\r\n")
    parts = []
    for position, raw in enumerate(_parse(source, boundary)):
        headers = Headers((to_text(name), to_text(value).strip()) for name, value in raw.headers)
        _, options = parse_options_header(to_bytes(headers.get("content-disposition", "")))
        filename = None
        if b"filename" in options:
            filename = to_text(options[b"filename"])
        head = b"\r\n"
        if raw.head_start is not None:
            head = source[raw.head_start : source.find(_BLANK_LINE, raw.head_start) + len(_BLANK_LINE)]
        parts.append(
            FormPart(
                name=to_text(options.get(b"name", b"%d" % position)),
                filename=filename,
                content_type=headers.get("content-type", ""),
                head=head.replace(b"\r\n", line_end),
                data=b"".join(raw.pieces).replace(b"\r\n", line_end),
            )
        )
    return parts


def _line_end(data: bytes, boundary: bytes) -> bytes:
    """Return the line end that follows the first boundary."""
    after_boundary = data.find(b"--" + boundary) + 2 + len(boundary)
    if data.startswith(b"\n", after_boundary):
        return b"\n"
    return b"\r\n"


@dataclass
class _RawPart:
    head_start: int | None = None
    headers: list[tuple[bytes, bytes]] = field(default_factory=list)
    pieces: list[bytes] = field(default_factory=list)


def _parse(source: bytes, boundary: bytes) -> list[_RawPart]:
    """Run the parser over the whole body at once, so that each header arrives in one piece."""
    parts: list[_RawPart] = []

    def on_header_field(data: bytes, start: int, end: int) -> None:
        if parts[-1].head_start is None:
            parts[-1].head_start = start
        parts[-1].headers.append((data[start:end], b""))

    def on_header_value(data: bytes, start: int, end: int) -> None:
        name, _ = parts[-1].headers.pop()
        parts[-1].headers.append((name, data[start:end]))

    parser = MultipartParser(
        boundary,
        {
            "on_part_begin": lambda: parts.append(_RawPart()),
            "on_header_field": on_header_field,
            "on_header_value": on_header_value,
            "on_part_data": lambda data, start, end: parts[-1].pieces.append(data[start:end]),
        },
        max_header_count=_MAX_HEADERS,
    )
    parser.logger = _SILENT_LOGGER
    parser.write(source)
    return parts


def _part_value(part: FormPart) -> Any:
    media_type, _ = split_content_type(part.content_type)
    content_type = part.content_type
    if media_type.startswith("multipart/"):  # Only one level is decoded.
        content_type = ""
    value = ""
    if part.data:
        value = Content(Body(part.data), content_type).value
    if part.filename is None:
        return value
    return {"filename": part.filename, "type": media_type, "size": len(part.data), "content": value}
