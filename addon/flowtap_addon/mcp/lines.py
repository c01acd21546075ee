"""Cutting a byte stream into lines, in bounded memory however long a line is."""

from collections.abc import Iterator
from typing import NamedTuple

_TAIL = 2**16
_FLOOD = 100
"""More lines of noise than this in one read stay together, since a flow for each would swamp the recorder."""


class Line(NamedTuple):
    head: bytes
    """Without the line break. All of the line, unless there is a `tail`."""
    size: int
    tail: bytes = b""
    """The end of a line that is too long to keep."""


class Lines:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.discard()

    def discard(self) -> None:
        """Forget the unfinished line."""
        self._head, self._tail, self._size = bytearray(), b"", 0

    def feed(self, chunk: bytes) -> Iterator[Line]:
        *endings, beginning = chunk.split(b"\n")
        if len(endings) > _FLOOD and b'"jsonrpc"' not in (flood := b"\n".join(endings[1:])):
            endings = [endings[0], flood]
        for ending in endings:
            self._add(ending)
            yield self._take()
        self._add(beginning)

    def close(self) -> Iterator[Line]:
        """The last line, if it lacks its line break."""
        if self._size:
            yield self._take()

    def _add(self, piece: bytes) -> None:
        self._head += piece[: self._limit - len(self._head)]
        self._tail = (self._tail + piece)[-_TAIL:]
        self._size += len(piece)

    def _take(self) -> Line:
        line = Line(bytes(self._head), self._size, self._tail if self._size > self._limit else b"")
        self.discard()
        return line
