"""Texts that are too long to hold. A reader keeps the start of one, which is all that is stored of a long body."""

import math
from typing import NamedTuple

from flowtap_store.settings import settings

_BASE64_GROWTH = 1.4  # With line breaks.


class CutText(NamedTuple):
    """The start of a long text. In an entry, it takes the place of the string."""

    start: str
    length: int

    def whole_size(self, decoded_start: bytes) -> int:
        """Estimate how many bytes the whole text would decode to."""
        return len(decoded_start) * self.length // len(self.start)


class TextCollector:
    """Joins the pieces of a text, and keeps no more of it than a body at the recording limit needs."""

    def __init__(self, head_size: int = 0) -> None:
        self._max_bytes = head_size + settings().max_body
        self.kept_length = 0
        self._pieces: list[str] = []
        self._length = 0
        self._limit = 4 * math.ceil(self._max_bytes * _BASE64_GROWTH / 4)

    def add(self, piece: str) -> None:
        if not piece.isascii():  # Then it is not base64, and Python may need four bytes for each character.
            self._limit = min(self._limit, self._max_bytes + 1)
        self._length += len(piece)
        if self.kept_length < self._limit:
            kept = piece[: self._limit - self.kept_length]
            self._pieces.append(kept)
            self.kept_length += len(kept)

    def value(self) -> str | CutText:
        text = "".join(self._pieces)
        if len(text) < self._length:
            return CutText(text, self._length)
        return text
