"""What every reader yields: for each entry of a file, a flow or the reason why there is none.

No cause ever quotes the file, which may hold credentials or be no recording at all.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import starmap

from flowtap_store.errors import FlowtapError
from flowtap_store.model.flow import Flow, Source
from flowtap_store.settings import settings
from flowtap_store.units import format_size


class RecordingError(FlowtapError):
    """A file cannot be read as a recording, or no further."""


class EntryError(RecordingError):
    """One entry cannot be read. Those after it may be."""


@dataclass(frozen=True)
class Skipped:
    position: int
    """Counted from 1."""
    cause: str

    def __str__(self) -> str:
        return f"entry {self.position}: {self.cause}"


@dataclass(frozen=True)
class Ignored:
    """A sound entry that is no exchange of the app's."""

    kind: str


type Outcome = Flow | Skipped | Ignored

NO_RECORDING = "it is no recording. Give a HAR, a Charles session or a mitmproxy dump"


def convert[Entry](
    position: int, entry: Entry | EntryError, to_flow: Callable[[Entry, str, Source], Flow | Ignored]
) -> Outcome:
    """The position is the flow's key: it keeps equal entries apart, and is the same in every import."""
    if isinstance(entry, EntryError):
        return Skipped(position, str(entry))
    try:
        return to_flow(entry, str(position), Source.FILE)
    except EntryError as error:
        return Skipped(position, str(error))


def convert_each[Entry](
    numbered: Iterable[tuple[int, Entry | EntryError]], to_flow: Callable[[Entry, str, Source], Flow | Ignored]
) -> Iterator[Outcome]:
    """Unlike a loop, this lets go of one entry before the next is read, which matters when they are large."""
    return starmap(partial(convert, to_flow=to_flow), numbered)


def entry_limit() -> int:
    """The most of one entry that is held in memory. Two whole bodies always fit, in base64."""
    return max(settings().max_decompressed, 4 * settings().max_body)


def too_large() -> EntryError:
    return EntryError(f"it is larger than the limit of {format_size(entry_limit())} (FLOWTAP_MAX_DECOMPRESSED)")


def too_deep() -> EntryError:
    return EntryError(f"it is nested deeper than the limit of {settings().max_nesting}")
