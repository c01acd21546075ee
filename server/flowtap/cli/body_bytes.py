"""Giving out the bytes of a body or a message: as they are, as a hex dump, or in a file."""

import sys
from collections.abc import Iterator
from pathlib import Path

from flowtap.cli.output import say, warn
from flowtap.formats.export_files import export_file
from flowtap_store.errors import NotFoundError, RefusedError, UsageError
from flowtap_store.model.content import Content
from flowtap_store.model.field_path import parse_path
from flowtap_store.model.flow import Flow
from flowtap_store.units import counted, format_size

_BYTES_PER_LINE = 16
_AS_ASCII = bytes(byte if 0x20 <= byte < 0x7F else ord(".") for byte in range(256))


def content_at(flow: Flow, path: str) -> Content:
    """Return the body or the message that a path names."""
    match parse_path(path):
        case ("request" | "response" as side, "body"):
            if side not in flow.sides:
                raise NotFoundError(f"Flow #{flow.id} has no response. Try request.body.")
            return flow.sides[side].content
        case ("messages", int(index)) | ("messages", int(index), "data"):
            if not -len(flow.messages) <= index < len(flow.messages):
                count = counted(len(flow.messages), "message")
                raise NotFoundError(f"Flow #{flow.id} has {count}. Use an index below that.")
            return flow.messages[index].content
    raise UsageError("Only a body or a message has bytes. Name request.body, response.body or messages[N].data.")


def write_bytes(content: Content, file: Path | None, *, as_hex: bool, force: bool) -> None:
    """Write the bytes, without their compression, to a file or to the standard output."""
    if not content.body.is_recorded:
        raise NotFoundError(f"There are no bytes to give: {content.value}.")
    data = content.data
    if as_hex:
        data = "".join(_hex_lines(data)).encode()
    if file:
        with export_file(file.expanduser(), overwrite=force) as out:
            out.write(data)
        say(f"Wrote {format_size(len(data))} to {file}.")
    elif not sys.stdout.isatty():
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    elif as_hex:
        say(data.decode().rstrip("\n"))
    elif content.looks_like_text:
        say(content.text)  # With escapes for control characters, which a terminal would obey.
    else:
        raise RefusedError("These bytes would garble the terminal. Use --hex or -o FILE, or a pipe.")
    if not content.complete:
        warn(f"Note: This is not all that was sent ({content.problem}).")


def _hex_lines(data: bytes) -> Iterator[str]:
    for offset in range(0, len(data), _BYTES_PER_LINE):
        line = data[offset : offset + _BYTES_PER_LINE]
        yield f"{offset:08x}  {line.hex(' '):<47}  {line.translate(_AS_ASCII).decode()}\n"
