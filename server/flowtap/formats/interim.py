"""Interim responses, such as `103 Early Hints`, which Charles lists apart from the final response.

The two entries have the same request and the same start. Either may come first, and others may lie between them.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from flowtap.formats.entries import Ignored

INTERIM_RESPONSE = Ignored("interim 1xx response")

# Memory stays flat, however long the session is.
_MOST_FINALS_REMEMBERED = 10_000
_MOST_INTERIMS_HELD = 100


class Listing(NamedTuple):
    """What tells an interim entry, and the final one that it belongs to."""

    exchange: Hashable
    """Equal for the entries of one exchange."""
    status: int | None

    @property
    def is_interim(self) -> bool:
        """101 is final: the connection goes on in another protocol."""
        return self.status is not None and 100 <= self.status < 200 and self.status != 101


def without_interims[Entry](
    entries: Iterable[Entry], listing_of: Callable[[Entry], Listing | None]
) -> Iterator[Entry | Ignored]:
    """Yield `INTERIM_RESPONSE` in place of each interim entry whose exchange has another entry.

    An interim entry that is all there is of its exchange is kept, and comes late.
    """
    finals: OrderedDict[Hashable, None] = OrderedDict()
    held: OrderedDict[Hashable, Entry] = OrderedDict()
    for entry in entries:
        listing = listing_of(entry)
        if listing and listing.exchange in held:
            del held[listing.exchange]
            yield INTERIM_RESPONSE
        if listing is None:
            yield entry
        elif not listing.is_interim:
            finals[listing.exchange] = None
            yield entry
        elif listing.exchange in finals:
            yield INTERIM_RESPONSE
        else:
            held[listing.exchange] = entry
        del entry  # It may be large, and so may the next one.
        if len(finals) > _MOST_FINALS_REMEMBERED:
            finals.popitem(last=False)
        if len(held) > _MOST_INTERIMS_HELD:
            yield held.popitem(last=False)[1]
    yield from held.values()
