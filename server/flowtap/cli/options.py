"""Options that several commands share."""

import os
import re
from typing import Annotated

from typer import Abort, Argument, Option, confirm

from flowtap import api
from flowtap.cli.output import show_update_progress
from flowtap_store.errors import UsageError
from flowtap_store.settings import settings

Db = Annotated[str | None, Option("--db", help="The store: a file or a postgresql:// URL.", metavar="STORE")]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]
Reveal = Annotated[bool, Option("--reveal", help="Show secrets raw.")]
FilterWords = Annotated[
    list[str] | None,
    Argument(metavar="[FILTER]", help='Such as: host:shop status:5xx "card declined"', show_default=False),
]
"""Pass it through `join_filter`. `filter_arguments` keeps its negated terms from being read as options."""


_store_before_command: str | None = None


def name_store(db: str | None) -> None:
    """Take the `--db` that stands before the command."""
    global _store_before_command
    _store_before_command = db
    if db:
        os.environ["FLOWTAP_DB"] = db


def open_traffic(db: str | None, *, reveal: bool = False, create: bool = False) -> api.Traffic:
    """Open the store. One that `--db` names may be a typo, so only `create` or a write makes it."""
    named = db or _store_before_command
    # `install` writes --db into client configs even for the usual store, which a new user does not have yet.
    is_usual = not _store_before_command and named == settings().db
    traffic = api.open(named, must_exist=bool(named) and not is_usual and not create)
    traffic.on_update_progress = show_update_progress
    return traffic.masked(reveal=reveal)


def user_agrees(question: str) -> bool:
    """Ask a yes-or-no question. With no one there to answer, the answer is no."""
    try:
        return confirm(question)
    except Abort:
        print()
        return False


def join_filter(words: list[str] | None) -> str:
    """A filter may come as one argument or as several. In several, the shell has taken the quotes off."""
    words = words or []
    if mistyped := [word for word in words if word.startswith("--")]:
        raise UsageError(f"No such option: {mistyped[0].partition('=')[0]}. See --help.")
    return " ".join(words if len(words) == 1 else map(_requoted, words))


def _requoted(word: str) -> str:
    term = re.fullmatch(r'(-?(?:[A-Za-z.]+:)?)([^":]* [^":]*)', word)
    return f'{term[1]}"{term[2]}"' if term else word
