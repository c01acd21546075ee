"""What every reader yields: for each entry of a file, a flow or the reason why there is none.

No error message quotes the file, which may hold credentials or may not be a recording at all.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import starmap

from flowtap.formats.registry import readable_formats
from flowtap_store.errors import FlowtapError
from flowtap_store.model.flow import CHARLES_CONTROL_HOST, Flow, Source
from flowtap_store.settings import settings
from flowtap_store.units import format_size


class RecordingError(FlowtapError):
    """A file cannot be read as a recording, or cannot be read any further."""


class EntryError(RecordingError):
    """One entry cannot be read. The entries after it may still be readable."""


@dataclass(frozen=True)
class Skipped:
    """An entry that could not be read."""

    position: int
    """Counted from 1."""
    cause: str

    def __str__(self) -> str:
        return f"entry {self.position}: {self.cause}"


@dataclass(frozen=True)
class Ignored:
    """A valid entry that is not the app's HTTP traffic."""

    kind: str


type EntryResult = Flow | Skipped | Ignored

type EntryConverter[Entry] = Callable[[Entry, str, Source], Flow | Ignored]
"""Makes a flow, with the given key and source, from one entry. It raises EntryError if the entry is damaged."""

_MAX_EXPANSION = 500  # Real recordings expand 10 to 20 times. Deflate allows up to 1,032.
CONTROL_REQUEST = Ignored(f"{CHARLES_CONTROL_HOST} request")


def convert[Entry](position: int, entry: Entry | EntryError, to_flow: EntryConverter[Entry]) -> EntryResult:
    """Convert one entry.

    Its position becomes the flow's key. That keeps equal entries apart, and is the same in every import.
    """
    if isinstance(entry, EntryError):
        return Skipped(position, str(entry))
    try:
        return to_flow(entry, str(position), Source.FILE)
    except EntryError as error:
        return Skipped(position, str(error))


def convert_each[Entry](
    numbered: Iterable[tuple[int, Entry | EntryError]], to_flow: EntryConverter[Entry]
) -> Iterator[EntryResult]:
    """Convert numbered entries. A loop would still hold one large entry while it reads the next; this does not."""
    return starmap(partial(convert, to_flow=to_flow), numbered)


def entry_limit() -> int:
    """Return how many bytes of one entry may be held in memory. Two whole bodies in base64 always fit."""
    return max(settings().max_decompressed, 4 * settings().max_body)


def check_expansion(produced: int, consumed: int) -> None:
    """Raise RecordingError if so few bytes of a file stand for so many that it is a bomb."""
    limit = settings().max_decompressed
    if produced > max(limit, _MAX_EXPANSION * consumed):
        raise RecordingError(
            f"it expands more than {_MAX_EXPANSION}-fold, past the limit of {format_size(limit)}. "
            "If you trust it, raise FLOWTAP_MAX_DECOMPRESSED"
        )


def not_a_recording() -> RecordingError:
    return RecordingError(f"it is no recording. Give {readable_formats()}")


def too_large() -> EntryError:
    return EntryError(f"it is larger than the limit of {format_size(entry_limit())} (FLOWTAP_MAX_DECOMPRESSED)")


def too_deep() -> EntryError:
    return EntryError(f"it is nested deeper than the limit of {settings().max_nesting}")
