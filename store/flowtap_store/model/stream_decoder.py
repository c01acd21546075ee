"""Content-Encoding, undone piece by piece as a stream arrives."""

import zlib
from collections.abc import Callable
from typing import Protocol

import brotli
import zstandard

from flowtap_store.model.compression import encoding_layers

_ZSTD_INPUT_BYTES = 256
"""Zstandard's decoder has no output limit, so its input is rationed: this much gives 8 MB at the most."""


class _Layer(Protocol):
    def decode(self, data: bytes, most: int) -> bytes:
        """Return what the next bytes decode to. Stop at about `most` bytes; no further call follows then."""


class _Gzip:
    def __init__(self) -> None:
        self._member = zlib.decompressobj(zlib.MAX_WBITS | 32)

    def decode(self, data: bytes, most: int) -> bytes:
        output = bytearray()
        while data and len(output) < most:
            if self._member.eof:
                self._member = zlib.decompressobj(zlib.MAX_WBITS | 32)
            output += self._member.decompress(data, most - len(output))
            data = self._member.unused_data
        return bytes(output)


class _Deflate:
    """Servers send "deflate" both with and without the zlib wrapper. The first two bytes tell which."""

    def __init__(self) -> None:
        self._start = b""
        self._stream: zlib._Decompress | None = None

    def decode(self, data: bytes, most: int) -> bytes:
        if self._stream is None:
            data = self._start + data
            if len(data) < 2:
                self._start = data
                return b""
            is_wrapped = data[0] & 0x0F == zlib.DEFLATED and int.from_bytes(data[:2]) % 31 == 0
            self._stream = zlib.decompressobj(zlib.MAX_WBITS if is_wrapped else -zlib.MAX_WBITS)
        return self._stream.decompress(data, most)


class _Brotli:
    def __init__(self) -> None:
        self._stream = brotli.Decompressor()

    def decode(self, data: bytes, most: int) -> bytes:
        output = bytearray(self._stream.process(data, output_buffer_limit=most))
        while len(output) < most and not self._stream.is_finished():
            more = self._stream.process(b"", output_buffer_limit=most - len(output))
            if not more:
                break
            output += more
        return bytes(output)


class _Zstd:
    def __init__(self) -> None:
        self._context = zstandard.ZstdDecompressor()
        self._frame = self._context.decompressobj()

    def decode(self, data: bytes, most: int) -> bytes:
        output, position = bytearray(), 0
        while position < len(data) and len(output) < most:
            if self._frame.eof:
                self._frame = self._context.decompressobj()
            piece = data[position : position + _ZSTD_INPUT_BYTES]
            output += self._frame.decompress(piece)
            position += len(piece) - len(self._frame.unused_data)
        return bytes(output)


_LAYERS: dict[str, Callable[[], _Layer]] = {
    "gzip": _Gzip,
    "x-gzip": _Gzip,
    "deflate": _Deflate,
    "br": _Brotli,
    "zstd": _Zstd,
}
_MOST_LAYERS = 5
_INPUT_BYTES = 16384
"""zlib copies whatever follows each gzip member, so a large piece is fed in slices."""


class StreamDecoder:
    """Decodes one body, up to `limit` bytes. After corrupt data, or with an unknown encoding, it gives nothing."""

    def __init__(self, encoding: str, limit: int) -> None:
        names = encoding_layers(encoding)
        self._is_plain = not names
        self._layers: list[_Layer] = []
        self._room = 0
        if len(names) <= _MOST_LAYERS and all(name in _LAYERS for name in names):
            self._layers = [_LAYERS[name]() for name in reversed(names)]
            self._room = limit

    def decode(self, data: bytes) -> bytes:
        """Return what the body's next bytes decode to."""
        if self._is_plain:
            return data
        output = []
        try:
            for start in range(0, len(data), _INPUT_BYTES):
                output.append(self._decode_slice(data[start : start + _INPUT_BYTES]))
        except (zlib.error, brotli.error, zstandard.ZstdError):
            self._room = 0
        return b"".join(output)

    def _decode_slice(self, data: bytes) -> bytes:
        if self._room == 0:
            return b""
        has_reached_limit = False
        for layer in self._layers:
            data = layer.decode(data, self._room)
            has_reached_limit = has_reached_limit or len(data) >= self._room
        data = data[: self._room]
        self._room -= len(data)
        if has_reached_limit:
            self._room = 0
        return data
