"""Undoing a Content-Encoding piece by piece, as a stream arrives."""

from flowtap_store.model.compression import (
    CORRUPT_DATA_ERRORS,
    DECOMPRESSORS,
    MAX_LAYERS,
    Decompressor,
    encoding_layers,
)


class StreamDecoder:
    """Decodes one body, up to `limit` bytes. After corrupt data, or with an unknown encoding, it gives nothing."""

    def __init__(self, encoding: str, limit: int) -> None:
        layers = encoding_layers(encoding)
        self._is_plain = not layers
        self._decompressors: list[Decompressor] = []
        self._bytes_left = 0
        if len(layers) <= MAX_LAYERS and all(name in DECOMPRESSORS for name in layers):
            self._decompressors = [DECOMPRESSORS[name]() for name in reversed(layers)]
            self._bytes_left = limit

    def decode(self, data: bytes) -> bytes:
        """Return what the body's next bytes decode to."""
        if self._is_plain:
            return data
        limit = self._bytes_left
        if limit == 0:
            return b""
        must_stop = False
        try:
            for decompressor in self._decompressors:
                data = decompressor.feed(data, limit)
                if len(data) >= limit:
                    must_stop = True
        except CORRUPT_DATA_ERRORS:
            data = b""
            must_stop = True
        self._bytes_left -= len(data)
        if must_stop:
            self._bytes_left = 0
        return data[:limit]
