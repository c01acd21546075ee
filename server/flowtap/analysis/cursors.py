"""Cursors: a range of changes and, while its rows are being paged through, a position in them.

A cursor is written as `c` and then hexadecimal numbers with dots between them: one for a range alone, seven for a page.
"""

import zlib
from dataclasses import dataclass
from typing import Self

from flowtap_store.db.queries import Order, Position
from flowtap_store.errors import UsageError

_PREFIX = "c"
_ORDERS = list(Order)
_TOO_LARGE_FOR_SQL = 2**63


@dataclass(frozen=True)
class Cursor:
    after: int | None = None
    """Only flows that changed after this change number. None means all flows."""
    through: int | None = None
    """The last change when the first page was read. The next range starts there."""
    order: Order | None = None
    position: Position | None = None
    passed: int = 0
    """How many matches were on earlier pages."""

    @classmethod
    def parse(cls, text: str | None, filter: str) -> Self:
        """Read a cursor that `format` wrote. No text means the start of all flows.

        Raises:
            UsageError: The text is not a cursor, or continues a listing with another filter.
        """
        if not text:
            return cls()
        match _read_numbers(text.strip()):
            case [after]:
                return cls(after)
            case [first_change, through, order, rank, flow_id, passed, checksum] if 0 <= order < len(_ORDERS):
                if checksum != _checksum(filter):
                    raise UsageError("That cursor continues another filter. Repeat that one with it.")
                after_change = first_change - 1 if first_change else None
                return cls(after_change, through, _ORDERS[order], Position(rank, flow_id), passed)
        raise UsageError("That is not a cursor. Pass one exactly as a listing gave it, or leave it out.")

    def format(self, filter: str = "") -> str:
        if self.position is None or self.order is None:
            return _write_numbers(self.after or 0)
        first_change = 0 if self.after is None else self.after + 1
        order = _ORDERS.index(self.order)
        return _write_numbers(first_change, self.through or 0, order, *self.position, self.passed, _checksum(filter))


def _write_numbers(*numbers: int) -> str:
    return _PREFIX + ".".join(f"{number:x}" for number in numbers)


def _read_numbers(text: str) -> list[int] | None:
    """Return a cursor's numbers, or None if the text is not a cursor."""
    if not text.startswith(_PREFIX):
        return None
    try:
        numbers = [int(part, 16) for part in text.removeprefix(_PREFIX).split(".")]
    except ValueError:
        return None
    if any(abs(number) >= _TOO_LARGE_FOR_SQL for number in numbers):
        return None
    return numbers


def _checksum(filter: str) -> int:
    with_single_spaces = " ".join(filter.split())
    return zlib.crc32(with_single_spaces.encode("utf-8", "replace")) % 4096
