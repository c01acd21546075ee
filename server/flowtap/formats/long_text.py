"""Texts too long to hold. A reader keeps the start of one, which is all that would be recorded of a body."""

import math
from typing import NamedTuple

from flowtap_store.settings import settings

_BASE64_GROWTH = 1.4  # With line breaks.


class CutText(NamedTuple):
    """Stands in an entry where a string would."""

    start: str
    length: int

    def whole_size(self, decoded_start: bytes) -> int:
        """About how many bytes all of it would decode to."""
        return len(decoded_start) * self.length // len(self.start)


class LongText:
    """Collects a text from its pieces."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._length = self.kept = 0
        self._room = 4 * math.ceil(settings().max_body * _BASE64_GROWTH / 4)

    def add(self, piece: str) -> None:
        if not piece.isascii():  # It is no base64 then, and Python may need four bytes for each character.
            self._room = min(self._room, settings().max_body + 1)
        self._length += len(piece)
        if self.kept < self._room:
            self._pieces.append(piece[: self._room - self.kept])
            self.kept += len(self._pieces[-1])

    def value(self) -> str | CutText:
        start = "".join(self._pieces)
        return start if len(start) == self._length else CutText(start, self._length)
