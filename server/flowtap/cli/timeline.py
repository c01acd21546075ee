"""The command that says where the time went."""

import sys
from typing import Annotated

from typer import Option, Typer

from flowtap.cli.options import AsJson, Db, FilterWords, Reveal, join_filter, open_traffic
from flowtap.cli.output import print_result, warn_of_caveats
from flowtap.render.timeline import render_timeline

commands = Typer()


@commands.command()
def timeline(
    filter: FilterWords = None,
    limit: Annotated[int, Option(min=1, help="About how many flows to draw.")] = 30,
    reveal: Reveal = False,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Say where the time went, and draw a waterfall. Example: flowtap timeline page:1"""
    text = join_filter(filter)
    with open_traffic(db, reveal=reveal) as traffic:
        found = traffic.timeline(text, limit=limit)
        print_result(found, render_timeline(found, sys.maxsize), as_json=as_json)
        warn_of_caveats(traffic, text)
