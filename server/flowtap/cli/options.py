"""Options that several commands share."""

import re
from typing import Annotated

from typer import Abort, Argument, Option, confirm

from flowtap import api
from flowtap_store.errors import UsageError

Db = Annotated[str | None, Option("--db", help="The store: a file or a postgresql:// URL.", metavar="STORE")]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]
Reveal = Annotated[bool, Option("--reveal", help="Show secrets raw.")]
FilterWords = Annotated[
    list[str] | None,
    Argument(metavar="[FILTER]", help='Such as: host:shop status:5xx "card declined"', show_default=False),
]
"""Pass it through `join_filter`. `filter_arguments` keeps its negated terms from being read as options."""


def open_traffic(db: str | None, *, reveal: bool = False) -> api.Traffic:
    return api.open(db).masked(reveal=reveal)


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
