"""Undoing a Content-Encoding, up to an output limit. Data that was cut short gives what it holds.

There is one decompressor for each encoding. `decompress` gives them a whole body, and `StreamDecoder` its pieces.
"""

import zlib
from collections.abc import Callable
from typing import NamedTuple, Protocol

import brotli
import zstandard

from flowtap_store.units import KB, format_size

GZIP_MAGIC = b"\x1f\x8b\x08"
SYNC_FLUSH = b"\0\0\xff\xff"
"""How deflate data ends when more is to follow."""
MAX_LAYERS = 5
CORRUPT_DATA_ERRORS = (zlib.error, brotli.error, zstandard.ZstdError)

_NO_ENCODING = ("", "identity", "none", "binary", "utf-8", "utf8")
"""Values of Content-Encoding that change no bytes. Some servers put a charset there."""
_LAST_BLOCK = b"\x03\0"
_GZIP_OR_ZLIB_HEADER = zlib.MAX_WBITS | 32
_GZIP_SLICE_BYTES = 16 * KB
"""zlib copies all the input that follows each gzip member, so it gets the input in slices."""
_ZSTD_SLICE_BYTES = 256
"""Zstandard has no output limit, so it gets the input in slices. One gives 8 MB at the most."""


class Decompressor(Protocol):
    """Undoes one encoding of one body."""

    def feed(self, data: bytes, limit: int) -> bytes:
        """Return what the next bytes decode to. It stops at about `limit` bytes, and must not be fed after that."""

    def is_finished(self) -> bool:
        """Whether the compressed data has reached its end."""


class _Gzip:
    def __init__(self) -> None:
        self._member = zlib.decompressobj(_GZIP_OR_ZLIB_HEADER)
        self._after_member = b""

    def feed(self, data: bytes, limit: int) -> bytes:
        data = self._after_member + data
        self._after_member = b""
        output = bytearray()
        position = 0
        while position < len(data) and len(output) < limit:
            if self._member.eof:
                if not data.startswith(GZIP_MAGIC, position):
                    # This is padding, which is ignored, or too few bytes of the next member to tell.
                    self._after_member = data[position : position + len(GZIP_MAGIC)]
                    break
                self._member = zlib.decompressobj(_GZIP_OR_ZLIB_HEADER)
            piece = data[position : position + _GZIP_SLICE_BYTES]
            output += self._member.decompress(piece, limit - len(output))
            position += len(piece) - len(self._member.unused_data)
        return bytes(output)

    def is_finished(self) -> bool:
        return self._member.eof


def _has_zlib_header(data: bytes) -> bool:
    return len(data) >= 2 and data[0] & 0x0F == zlib.DEFLATED and int.from_bytes(data[:2]) % 31 == 0


class _Deflate:
    """Servers send "deflate" both with and without the zlib header. The first two bytes tell which."""

    def __init__(self) -> None:
        self._first_byte = b""
        self._stream: zlib._Decompress | None = None

    def feed(self, data: bytes, limit: int) -> bytes:
        if self._stream is None:
            data = self._first_byte + data
            if len(data) < 2:
                self._first_byte = data
                return b""
            self._stream = zlib.decompressobj(zlib.MAX_WBITS if _has_zlib_header(data) else -zlib.MAX_WBITS)
        return self._stream.decompress(data, limit)

    def is_finished(self) -> bool:
        return self._stream is not None and self._stream.eof


class _Brotli:
    def __init__(self) -> None:
        self._stream = brotli.Decompressor()

    def feed(self, data: bytes, limit: int) -> bytes:
        output = bytearray(self._stream.process(data, output_buffer_limit=limit))
        while len(output) < limit and not self.is_finished():
            more = self._stream.process(b"", output_buffer_limit=limit - len(output))
            if not more:
                break
            output += more
        return bytes(output)

    def is_finished(self) -> bool:
        return bool(self._stream.is_finished())


class _Zstd:
    def __init__(self) -> None:
        self._context = zstandard.ZstdDecompressor()
        self._frame = self._context.decompressobj()

    def feed(self, data: bytes, limit: int) -> bytes:
        output = bytearray()
        position = 0
        while position < len(data) and len(output) < limit:
            if self._frame.eof:
                self._frame = self._context.decompressobj()
            piece = data[position : position + _ZSTD_SLICE_BYTES]
            output += self._frame.decompress(piece)
            position += len(piece) - len(self._frame.unused_data)
        return bytes(output)

    def is_finished(self) -> bool:
        return self._frame.eof


DECOMPRESSORS: dict[str, Callable[[], Decompressor]] = {
    "gzip": _Gzip,
    "x-gzip": _Gzip,
    "deflate": _Deflate,
    "br": _Brotli,
    "zstd": _Zstd,
}


class Decompressed(NamedTuple):
    """The result of `decompress`."""

    data: bytes
    """As much as could be decoded. If `readable` is false, this is the input."""
    problem: str | None = None
    readable: bool = True


def encoding_layers(encoding: str) -> list[str]:
    """Return the encodings in a Content-Encoding value, in the order in which they were applied."""
    names = [name.strip() for name in encoding.lower().split(",")]
    return [name for name in names if name not in _NO_ENCODING]


def decompress(data: bytes, encoding: str, limit: int) -> Decompressed:
    """Undo the Content-Encoding of a whole body. Bad data gives a `problem`, and never raises."""
    layers = encoding_layers(encoding)
    if len(layers) > MAX_LAYERS:
        return Decompressed(data, f"more than {MAX_LAYERS} stacked encodings", readable=False)
    output = data
    problem = None
    for name in reversed(layers):
        if name not in DECOMPRESSORS:
            return Decompressed(data, f"unknown encoding {name[:40]}", readable=False)
        if not output:
            break
        decompressor = DECOMPRESSORS[name]()
        try:
            output = decompressor.feed(output, limit + 1)
        except CORRUPT_DATA_ERRORS:
            return Decompressed(data, f"corrupt {name} data", readable=False)
        if len(output) > limit:
            output = output[:limit]
            problem = f"decompressed only up to the limit of {format_size(limit)}"
        elif not problem and not decompressor.is_finished():
            problem = f"{name} data ends early"
    if problem and not output:
        return Decompressed(data, problem, readable=False)
    return Decompressed(output, problem)


def inflate_frame(data: bytes, limit: int, history: bytes = b"") -> Decompressed | None:
    """Undo the zlib or deflate that an app applied to a frame, or return None if it applied none.

    Nothing declares it, and much data reads as the start of a deflate stream. So the stream must end exactly with the
    frame. `history` is the output of the frames before, to which this one may refer.
    """
    checksum_size = 0
    if _has_zlib_header(data):
        data = data[2:]
        checksum_size = 4
    stream = zlib.decompressobj(-zlib.MAX_WBITS, zdict=history)
    try:
        output = stream.decompress(data, limit + 1)
        if len(output) > limit:
            return Decompressed(output[:limit], f"decompressed only up to the limit of {format_size(limit)}")
        if not stream.eof:  # It may have been flushed, and some senders then leave the flush's last bytes out.
            checksum_size = 0
            missing = b"" if data.endswith(SYNC_FLUSH) else SYNC_FLUSH
            if stream.decompress(missing + _LAST_BLOCK):
                return None
    except zlib.error:
        return None
    if not output or not stream.eof or len(stream.unused_data) != checksum_size:
        return None
    return Decompressed(output)
