"""The commands for rules of every kind, and the option that gives a tap a rules file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from flowtap.analysis.rules import Rules
from flowtap.api import Traffic
from flowtap.cli.options import AsJson, Db, open_traffic
from flowtap.cli.output import print_result, warn
from flowtap.render.rules import render_loaded, render_removed, render_rules
from flowtap.render.text import one_line
from flowtap_store.errors import UsageError
from flowtap_store.filter.ranges import read_integer
from flowtap_store.units import counted

if TYPE_CHECKING:
    from flowtap_addon.rules.engine import AddRules

RulesOption = Annotated[
    Path | None, Option("--rules", metavar="FILE", help="Apply this rules file, in this tap only, from the start.")
]
_File = Annotated[Path, Argument(help="A TOML file.", show_default=False)]

commands = Typer()
rules = Typer(no_args_is_help=True)
commands.add_typer(rules, name="rules", help="Save, load, list or clear mocks, rewrites and throttling.")


@rules.command()
def save(
    file: _File,
    force: Annotated[bool, Option("--force", help="Replace FILE if it exists.")] = False,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Write the rules to a file, without their secrets. Example: flowtap rules save rules.toml"""
    with open_traffic(db) as traffic:
        saved = traffic.rules.save(file, overwrite=force)
    lines = [f"Saved {counted(saved.count, 'rule')} to {file}.", *saved.remarks]
    print_result(saved, "\n".join(map(one_line, lines)), as_json=as_json)


@rules.command()
def load(
    file: _File,
    with_credentials: Annotated[
        bool, Option("--with-credentials", help="Send all credentials to the origins that its rules redirect to.")
    ] = False,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Add a file's rules, in place of those that it gave before. Example: flowtap rules load rules.toml"""
    with open_traffic(db) as traffic:
        loaded = traffic.rules.load(file, with_credentials=with_credentials)
    print_result(loaded, render_loaded(loaded), as_json=as_json)


@rules.command("list")
def list_rules(db: Db = None, as_json: AsJson = False) -> None:
    """List the mocks, rewrites and throttles, with their hits."""
    with open_traffic(db) as traffic:
        print_rules(traffic.rules, "rule", as_json=as_json)


@rules.command()
def clear(db: Db = None, as_json: AsJson = False) -> None:
    """Remove every mock, rewrite and throttle from the taps."""
    with open_traffic(db) as traffic:
        remove_rules(traffic.rules, "rule", id=None, everything=True, as_json=as_json)


def print_rules(kind: Rules, noun: str, *, as_json: bool) -> None:
    listed = kind.all()
    print_result(listed, render_rules(listed, noun), as_json=as_json)


def remove_rules(kind: Rules, noun: str, *, id: str | None, everything: bool, as_json: bool) -> None:
    """Remove the rule with this id or, with `everything`, all of its kind."""
    if everything == bool(id):
        raise UsageError(f"Name one {noun} to remove, or give --all.")
    if id:
        removed = kind.remove(read_integer(id))
    else:
        removed = kind.clear()
    print_result(removed, render_removed(removed, noun), as_json=as_json)


def own_rules(path: Path | None, db: str | None) -> "AddRules | None":
    """Check the file of `--rules`. Return what adds its rules to a tap that is about to start."""
    if path is None:
        return None
    with open_traffic(db, create=True) as traffic:
        file = traffic.rules.read(path)
    for remark in file.remarks:
        warn(f"flowtap: {remark}")
    return lambda store, capture_id: Traffic(store).masked().rules.add_file(file, only_tap=capture_id)
