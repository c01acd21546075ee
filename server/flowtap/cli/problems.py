"""The command that says what is wrong."""

from typer import Typer

from flowtap.cli.options import AsJson, Db, FilterWords, join_filter, open_traffic
from flowtap.cli.output import print_result, warn_of_caveats
from flowtap.render.findings import TERMINAL_CHARACTERS

commands = Typer()


@commands.command()
def problems(filter: FilterWords = None, db: Db = None, as_json: AsJson = False) -> None:
    """Say what is wrong, worst first. Example: flowtap problems capture:latest"""
    from flowtap.render.problems import render_problems  # It loads every check, which other commands do not need.

    with open_traffic(db) as traffic:
        result = traffic.problems(join_filter(filter))
        print_result(result, render_problems(result, TERMINAL_CHARACTERS), as_json=as_json)
        warn_of_caveats(traffic, join_filter(filter))
