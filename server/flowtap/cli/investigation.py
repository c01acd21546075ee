"""The commands that answer why a call fails, where a value came from, and how to call an endpoint."""

from typing import Annotated

from typer import Argument, Typer

from flowtap.cli.options import AsJson, Db, FilterWords, Reveal, join_filter, open_traffic
from flowtap.cli.output import print_result, warn_of_caveats
from flowtap.render.compare import render_comparison
from flowtap.render.describe import render_description
from flowtap.render.findings import TERMINAL_CHARACTERS
from flowtap.render.trace import render_trace

commands = Typer()


@commands.command()
def compare(
    a: Annotated[str, Argument(metavar="FILTER_A", help="A flow's id, or a filter in quotes.")],
    b: Annotated[str, Argument(metavar="FILTER_B", help="The flow or flows to compare with.")],
    reveal: Reveal = False,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Rank the fields that separate two flows or groups. Example: flowtap compare "path:/pay is:error" path:/pay"""
    a = join_filter([a])
    b = join_filter([b])
    with open_traffic(db, reveal=reveal) as traffic:
        comparison = traffic.compare(a, b)
        print_result(comparison, render_comparison(comparison, TERMINAL_CHARACTERS), as_json=as_json)
        warn_of_caveats(traffic, a, b)


@commands.command()
def trace(
    value: Annotated[str, Argument(help="A value, or a secret's label.")],
    filter: FilterWords = None,
    reveal: Reveal = False,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Say where a value first appeared and where it is used. Example: flowtap trace ord_81f2"""
    with open_traffic(db, reveal=reveal) as traffic:
        found = traffic.trace(value, join_filter(filter))
        print_result(found, render_trace(found, TERMINAL_CHARACTERS), as_json=as_json)
        warn_of_caveats(traffic, join_filter(filter))


@commands.command()
def describe(filter: FilterWords = None, reveal: Reveal = False, db: Db = None, as_json: AsJson = False) -> None:
    """Show an endpoint's schemas, and how each request field behaves. Example: flowtap describe path:/pay"""
    with open_traffic(db, reveal=reveal) as traffic:
        description = traffic.describe(join_filter(filter))
        print_result(description, render_description(description, TERMINAL_CHARACTERS), as_json=as_json)
        warn_of_caveats(traffic, join_filter(filter))
