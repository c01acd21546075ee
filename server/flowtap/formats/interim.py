"""Interim responses, such as `103 Early Hints`, which Charles lists apart from the final response.

The two entries have the same request and the same start. Either may come first, and others may lie between them.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from flowtap.formats.entries import Ignored

INTERIM_RESPONSE = Ignored("interim 1xx response")

# These limits keep memory use constant, however long the session is.
_MAX_FINALS_REMEMBERED = 10_000
_MAX_INTERIMS_HELD = 100


class ExchangeStatus(NamedTuple):
    """What is needed of an entry to match an interim response with its final one."""

    exchange: Hashable
    """Equal for the entries of one exchange."""
    status: int | None

    @property
    def is_interim(self) -> bool:
        """Whether the status is 1xx. 101 is final, because the connection continues in another protocol."""
        return self.status is not None and 100 <= self.status < 200 and self.status != 101


def without_interims[Entry](
    entries: Iterable[Entry], status_of: Callable[[Entry], ExchangeStatus | None]
) -> Iterator[Entry | Ignored]:
    """Yield `INTERIM_RESPONSE` in place of each interim entry whose exchange has another entry.

    An interim entry whose exchange has no other entry is kept, but is yielded later than its position.
    """
    finals: OrderedDict[Hashable, None] = OrderedDict()
    held: OrderedDict[Hashable, Entry] = OrderedDict()
    for entry in entries:
        known = status_of(entry)
        if known and known.exchange in held:
            del held[known.exchange]
            yield INTERIM_RESPONSE
        if known is None:
            yield entry
        elif not known.is_interim:
            finals[known.exchange] = None
            yield entry
        elif known.exchange in finals:
            yield INTERIM_RESPONSE
        else:
            held[known.exchange] = entry
        del entry  # Do not hold a large entry while the next one is read.
        if len(finals) > _MAX_FINALS_REMEMBERED:
            finals.popitem(last=False)
        if len(held) > _MAX_INTERIMS_HELD:
            yield held.pop(next(iter(held)))  # The oldest.
    yield from held.values()
