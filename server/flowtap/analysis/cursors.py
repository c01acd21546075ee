"""Cursors: a window of changes and, while its rows are being paged through, a place in them."""

import zlib
from dataclasses import dataclass
from typing import Self

from flowtap_store.db.queries import Order, Position
from flowtap_store.errors import UsageError

_ORDERS = list(Order)


def _checksum(filter: str) -> int:
    return zlib.crc32(" ".join(filter.split()).encode("utf-8", "replace")) % 4096


@dataclass(frozen=True)
class Cursor:
    after: int | None = None
    """Only flows that changed after this count. None means all flows."""
    through: int | None = None
    """The last change when the first page was read. The next window starts there."""
    order: Order | None = None
    position: Position | None = None
    passed: int = 0
    """The matches on earlier pages."""

    @classmethod
    def parse(cls, text: str | None, filter: str) -> Self:
        if not text:
            return cls()
        try:
            numbers = [int(part, 16) for part in text.strip()[1:].split(".")]
            if max(map(abs, numbers)) < 2**63 and text.strip()[0] == "c":
                match numbers:
                    case [after]:
                        return cls(after)
                    case [after, through, order, rank, flow_id, passed, checksum]:
                        if checksum != _checksum(filter):
                            raise UsageError("That cursor continues another filter. Repeat that one with it.")
                        return cls(
                            after - 1 if after else None, through, _ORDERS[order], Position(rank, flow_id), passed
                        )
        except (ValueError, IndexError):
            pass
        raise UsageError("That is not a cursor. Pass one exactly as a listing gave it, or leave it out.")

    def format(self, filter: str = "") -> str:
        numbers = [self.after or 0]
        if self.position and self.order:
            after = 0 if self.after is None else self.after + 1
            numbers = [after, self.through or 0, _ORDERS.index(self.order), *self.position, self.passed]
            numbers.append(_checksum(filter))
        return "c" + ".".join(f"{number:x}" for number in numbers)
