"""The errors that flowtap raises on purpose. Each message names the cause and the next step.

FlowtapError
├── UsageError             an argument, filter, field path or setting is wrong
├── NotFoundError          no such flow, capture, mark, field or label
│   └── NoMatchError       a question needs flows, and its filter matches none
├── RefusedError           understood, but not done: unconfirmed, locked, or past a limit
└── StoreError             the store cannot be used
    ├── StoreMissingError  it does not exist, and the caller did not want it created
    └── StoreBusyError     for now: it is locked, full or unreachable, and a retry may work
        └── StoreFullError
"""

from collections.abc import Iterable
from difflib import get_close_matches

OUT_OF_MEMORY = "flowtap ran out of memory. Narrow the filter, or lower FLOWTAP_MAX_DECOMPRESSED."


class FlowtapError(Exception):
    """The base of every error that a front end shows as one plain line."""


class UsageError(FlowtapError):
    """An argument, filter, field path or setting is wrong."""


class NotFoundError(FlowtapError):
    """No such flow, capture, mark, field or label."""


class NoMatchError(NotFoundError):
    """A question needs flows, and its filter matches none."""


class RefusedError(FlowtapError):
    """The request was understood, but not carried out."""


class StoreError(FlowtapError):
    """The store cannot be used."""


class StoreMissingError(StoreError):
    """The store does not exist, and the caller did not want it created."""


class StoreBusyError(StoreError):
    """The store is locked, full or unreachable. A retry may work."""


class StoreFullError(StoreBusyError):
    """The disk takes no more. Unlike a lock or a restart, that does not pass by itself."""


def unknown(what: str, name: str, choices: Iterable[str]) -> str:
    """Word the rejection of a name, with the likeliest correction and the choices."""
    known = list(choices)
    closest = get_close_matches(name[:80].lower(), known, n=1)
    guess = f" Did you mean {closest[0]!r}?" if closest else ""
    listing = f" Choose from: {', '.join(known)}." if known else ""
    return f"Unknown {what} {name[:80]!r}.{guess}{listing}"


def choose[Name: str](what: str, name: str, choices: Iterable[Name]) -> Name:
    """Return the choice that `name` spells, in any letter case.

    Raises:
        UsageError: It spells none.
    """
    by_spelling = {choice.lower(): choice for choice in choices}
    if (choice := by_spelling.get(name.strip().lower())) is None:
        raise UsageError(unknown(what, name, by_spelling.values()))
    return choice
