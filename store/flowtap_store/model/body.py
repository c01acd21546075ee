"""A body as it was recorded."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from flowtap_store.model.arrivals import Arrival
from flowtap_store.model.codec import BodyCodec


class BodyState(StrEnum):
    """How much of a body was recorded."""

    WHOLE = "whole"
    """All that was sent, so far. An empty body is whole."""
    CUT = "cut"
    """More was sent than `data` holds."""
    UNRECORDED = "unrecorded"
    """The source kept none of it."""


@dataclass(frozen=True, slots=True)
class Body:
    """The recorded bytes of a request, a response or a message. `Content` decodes them."""

    data: bytes = field(default=b"", repr=False)
    """As on the wire, so still under its Content-Encoding unless `decompressed`."""
    state: BodyState = BodyState.WHOLE
    wire_size: int | None = None
    """How many bytes were sent, where the source says and `data` does not."""
    decompressed: bool = False
    """The Content-Encoding was undone already, whatever the headers say."""
    content_type: str | None = None
    """What a recording says the body is. It counts where there is no Content-Type header."""
    arrivals: Sequence[Arrival] = field(default=(), repr=False, compare=False)
    """For a stream: how many bytes had arrived at which time. It gives the messages their times."""
    fields: Any = field(default=None, repr=False)
    """Replaces what `data` decodes to. Masking needs it: a label does not fit into binary formats."""
    unmasked_size: int | None = None
    """The size after decompression, before masking changed `data`."""
    problem: str | None = None
    """Why `data` is not all that was sent. Masking sets it, since the masked bytes no longer show that."""
    codec: BodyCodec | None = field(default=None, repr=False, compare=False)
    """A user's decoder, which is asked before the other codecs. Only a flow that was read for a question has one."""

    # Only for the snapshots that a recorder hands to the writer. A body that is read from the store is whole.
    offset: int = field(default=0, repr=False)
    """Where in the body `data` starts. Earlier snapshots had the bytes before it."""
    growing: bool = field(default=False, repr=False)
    """Its exchange is in flight, so another snapshot will continue it."""

    @classmethod
    def capped(cls, data: bytes, limit: int) -> Self:
        """Return a body of these bytes, cut at `limit` if there are more."""
        if len(data) <= limit:
            return cls(data)
        return cls(data[:limit], BodyState.CUT, wire_size=len(data))

    @classmethod
    def unrecorded(cls, size: int | None = None) -> Self:
        """Return a body of which no byte was kept."""
        return cls(state=BodyState.UNRECORDED, wire_size=size)

    @property
    def size(self) -> int:
        """How many bytes were sent."""
        if self.wire_size is None:
            return self.end
        return self.wire_size

    @property
    def end(self) -> int:
        """Where in the body `data` ends."""
        return self.offset + len(self.data)

    @property
    def is_cut(self) -> bool:
        return self.state == BodyState.CUT

    @property
    def is_recorded(self) -> bool:
        return self.state != BodyState.UNRECORDED


EMPTY_BODY = Body()
