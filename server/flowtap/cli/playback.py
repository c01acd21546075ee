"""The options with which `tap` and `exec` answer from a recording."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from flowtap_store.errors import UsageError

if TYPE_CHECKING:
    from flowtap_addon.rules.playback import Playback

PlaybackFile = Annotated[
    Path | None, Option("--playback", metavar="FILE", help="Answer from this recording, and connect to nothing.")
]
IgnoredFields = Annotated[
    list[str] | None,
    Option("--ignore", metavar="FIELD", help="For --playback: a field that may vary, as request.query.ts."),
]
MatchBody = Annotated[bool, Option("--match-body", help="For --playback: bodies must be as recorded.")]


@contextmanager
def load_playback(
    file: Path | None, ignore: list[str] | None, match_body: bool, db: str | None
) -> Iterator["Playback | None"]:
    """Make the addon that answers from the file, if there is one. It prints each request that it cannot answer."""
    if not file:
        if ignore or match_body:
            problem = "--ignore and --match-body are for --playback FILE."
            raise UsageError(f"{problem} To leave hosts alone, use `flowtap tap --ignore-hosts`.")
        yield None
        return

    # These are slow to import.
    from flowtap.capture.playback import open_playback
    from flowtap.render.playback import render_miss
    from flowtap_addon.rules.playback import Playback

    with open_playback(file, db, ignore=ignore or [], match_body=match_body) as (matcher, context):
        yield Playback(matcher, lambda miss: print(render_miss(miss, context), file=sys.stderr, flush=True))
