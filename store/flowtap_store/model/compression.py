"""Content-Encoding, undone under an output limit. A stream that was cut short yields what it holds."""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import brotli
import zstandard

from flowtap_store.units import format_size

GZIP_MAGIC = b"\x1f\x8b\x08"
_MAX_LAYERS = 5


class Decompressed(NamedTuple):
    data: bytes
    """As far as it decodes. When `readable` is false, the input."""
    problem: str | None = None
    readable: bool = True


type _Decoder = Callable[[bytes, int], tuple[bytes, bool]]
"""Takes data and the most output wanted. Returns the output, and whether the stream ended."""


def _gzip(data: bytes, most: int) -> tuple[bytes, bool]:
    output, position = bytearray(), 0
    while True:
        # Members are fed in slices because zlib copies whatever follows each one.
        member = zlib.decompressobj(zlib.MAX_WBITS | 32)
        while not member.eof and position < len(data) and len(output) < most:
            piece = data[position : position + 16384]
            output += member.decompress(piece, most - len(output))
            position += len(piece) - len(member.unused_data)
        if not member.eof or not data.startswith(GZIP_MAGIC, position):
            return bytes(output), member.eof


def _deflate(data: bytes, most: int) -> tuple[bytes, bool]:
    # Servers send "deflate" both with and without the zlib wrapper that the standard asks for.
    wrapped = data[0] & 0x0F == zlib.DEFLATED and int.from_bytes(data[:2]) % 31 == 0
    stream = zlib.decompressobj(zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS)
    return stream.decompress(data, most), stream.eof


def _brotli(data: bytes, most: int) -> tuple[bytes, bool]:
    stream = brotli.Decompressor()
    output = bytearray(stream.process(data, output_buffer_limit=most))
    while len(output) < most and not stream.is_finished():
        if not (more := stream.process(b"", output_buffer_limit=most - len(output))):
            break
        output += more
    return bytes(output), stream.is_finished()


def _zstd(data: bytes, most: int) -> tuple[bytes, bool]:
    output, position = bytearray(), 0
    context = zstandard.ZstdDecompressor()
    frame = context.decompressobj()
    # This decoder has no output limit, so the input is rationed: 256 bytes give 8 MB at the most.
    while position < len(data) and len(output) < most:
        if frame.eof:
            frame = context.decompressobj()
        piece = data[position : position + 256]
        output += frame.decompress(piece)
        position += len(piece) - len(frame.unused_data)
    return bytes(output), frame.eof


_DECODERS: dict[str, _Decoder] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "br": _brotli,
    "zstd": _zstd,
}


def encoding_layers(encoding: str) -> list[str]:
    """The codings in a Content-Encoding value, in the order they were applied."""
    names = (name.strip() for name in encoding.lower().split(","))
    # Some servers put a charset here, which changes no bytes.
    return [name for name in names if name not in ("", "identity", "none", "binary", "utf-8", "utf8")]


def decompress(data: bytes, encoding: str, limit: int) -> Decompressed:
    layers = encoding_layers(encoding)
    if len(layers) > _MAX_LAYERS:
        return Decompressed(data, f"more than {_MAX_LAYERS} stacked encodings", readable=False)
    output, problem = data, None
    for name in reversed(layers):
        if name not in _DECODERS:
            return Decompressed(data, f"unknown encoding {name[:40]}", readable=False)
        if not output:
            break
        try:
            output, ended = _DECODERS[name](output, limit + 1)
        except (zlib.error, brotli.error, zstandard.ZstdError):
            return Decompressed(data, f"corrupt {name} data", readable=False)
        if len(output) > limit:
            output, problem = output[:limit], f"decompressed only up to the limit of {format_size(limit)}"
        elif not ended:
            problem = problem or f"{name} data ends early"
    return Decompressed(output, problem) if output or not problem else Decompressed(data, problem, readable=False)
