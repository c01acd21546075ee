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
    """The disk is full. Unlike a lock or a restart, that does not end by itself."""


def closest_match(name: str, choices: Iterable[str]) -> str | None:
    """Return the choice that was most likely meant, if one is similar enough."""
    matches = get_close_matches(name, choices, n=1)
    if not matches:
        return None
    return matches[0]


def unknown(what: str, name: str, choices: Iterable[str]) -> str:
    """Return the message for an unknown name, with the likeliest correction and the choices."""
    known = list(choices)
    message = f"Unknown {what} {name[:80]!r}."
    closest = closest_match(name[:80].lower(), known)
    if closest is not None:
        message += f" Did you mean {closest!r}?"
    if known:
        message += f" Choose from: {', '.join(known)}."
    return message


def choose[Name: str](what: str, name: str, choices: Iterable[Name]) -> Name:
    """Return the choice that equals `name`, in any letter case.

    Raises:
        UsageError: There is none.
    """
    by_lower_case = {choice.lower(): choice for choice in choices}
    choice = by_lower_case.get(name.strip().lower())
    if choice is None:
        raise UsageError(unknown(what, name, by_lower_case.values()))
    return choice
