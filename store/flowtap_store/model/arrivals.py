"""When the bytes of a stream arrived."""

import struct
from collections.abc import Iterator, Sequence
from typing import overload

type Arrival = tuple[int, float]
"""How many bytes of a body had arrived, and the time in epoch seconds."""

ARRIVAL = struct.Struct("<Qd")
"""How an arrival is packed. It is stored this way, so it must not change."""


class PackedArrivals(Sequence[Arrival]):
    """Arrivals that stay packed. A long stream has millions, and tuples would take 7 times the memory."""

    __slots__ = ("packed",)

    def __init__(self, packed: bytes) -> None:
        self.packed = packed

    def __len__(self) -> int:
        return len(self.packed) // ARRIVAL.size

    def __iter__(self) -> Iterator[Arrival]:
        return ARRIVAL.iter_unpack(self.packed)

    @overload
    def __getitem__(self, index: int) -> Arrival: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Arrival]: ...
    def __getitem__(self, index: int | slice) -> Arrival | Sequence[Arrival]:
        positions = range(len(self))
        if isinstance(index, slice):
            return [self[position] for position in positions[index]]
        return ARRIVAL.unpack_from(self.packed, positions[index] * ARRIVAL.size)


def pack_arrivals(arrivals: Sequence[Arrival]) -> bytes:
    """Return the arrivals as the bytes that `PackedArrivals` reads."""
    if not arrivals:
        return b""
    if isinstance(arrivals, PackedArrivals):
        return arrivals.packed
    return b"".join(ARRIVAL.pack(size, time) for size, time in arrivals)
