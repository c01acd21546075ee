"""Options that several commands share."""

import os
import re
from typing import Annotated

from typer import Abort, Argument, Option, confirm

from flowtap import api
from flowtap.cli.output import UpdateProgress
from flowtap_store.errors import UsageError
from flowtap_store.settings import settings

Db = Annotated[str | None, Option("--db", help="The store: a file or a postgresql:// URL.", metavar="STORE")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]
Reveal = Annotated[bool, Option("--reveal", help="Show secrets raw.")]
FilterWords = Annotated[
    list[str] | None,
    Argument(metavar="FILTER", help='Such as: host:shop status:5xx "card declined"', show_default=False),
]
"""Pass it through `join_filter`. `filter_arguments` keeps its negated terms from being read as options."""


_store_before_command: str | None = None


def set_store_before_command(db: str | None) -> None:
    """Remember the `--db` that stands before the command."""
    global _store_before_command
    _store_before_command = db
    if db:
        os.environ["FLOWTAP_DB"] = db


def open_traffic(db: str | None, *, reveal: bool = False, create: bool = False) -> api.Traffic:
    """Open the store. A path that `--db` names may be a typo, so only `create` or a write creates that store."""
    named = db or _store_before_command
    # `install` writes --db into client configs even for the usual store, which a new user does not have yet.
    is_usual = not _store_before_command and named == settings().db
    traffic = api.open(named, must_exist=bool(named) and not is_usual and not create)
    traffic.on_update_progress = UpdateProgress()
    traffic.keep_indexing()
    return traffic.masked(reveal=reveal)


def user_agrees(question: str) -> bool:
    """Ask a yes-or-no question. With no one there to answer, the answer is no."""
    try:
        return confirm(question)
    except Abort:
        print()
        return False


def join_filter(words: list[str] | None) -> str:
    """Return the filter that one argument or several stand for."""
    words = words or []
    for word in words:
        if word.startswith("--"):
            raise UsageError(f"No such option: {word.partition('=')[0]}. See --help.")
    if len(words) == 1:
        return words[0]
    return " ".join(map(_restore_quotes, words))


def _restore_quotes(word: str) -> str:
    """Put back the quotes that the shell took off a value with a space in it."""
    term = re.fullmatch(r'(?P<key>-?(?:[A-Za-z.]+:)?)(?P<value>[^":]* [^":]*)', word)
    if not term:
        return word
    return f'{term["key"]}"{term["value"]}"'
