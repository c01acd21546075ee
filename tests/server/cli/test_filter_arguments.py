"""Every command that takes a filter must hand on the same text that `flows` does."""

import inspect
import json
from typing import Annotated

import pytest
from typer import Option, Typer
from typer.core import TyperArgument
from typer.main import get_command
from typer.testing import CliRunner

from flowtap.cli.app import app
from flowtap.cli.filter_arguments import FilterAwareGroup, takes_filter
from flowtap.cli.options import FilterWords
from tests.support.commands import call_flowtap
from tests.support.flows import make_flow
from tests.support.processes import run_flowtap

TERMS = ["-method:CONNECT", "-host:google", "-ok", "-foo", "-two words", '-"two words"', "-~fo+", "-json:id==1", "-#1"]


def all_commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from all_commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def mentions_a_filter(parameter):
    return "filter" in f"{parameter.name} {parameter.metavar} {parameter.help}".lower()


def arguments_of(command):
    return [parameter for parameter in command.params if isinstance(parameter, TyperArgument)]


COMMANDS = dict(all_commands(get_command(app)))
FILTER_COMMANDS = [name for name, command in COMMANDS.items() if takes_filter(command)]


def parse(name, words, application=app):
    """The values that the command's function would be called with."""
    root, received = get_command(application), {}
    dict(all_commands(root))[name].callback = lambda **values: received.update(values)
    root.main([*name.split(), *words], standalone_mode=False)
    return received


def test_no_command_reads_a_filter_without_being_known_to():
    assert set(FILTER_COMMANDS) >= {"flows", "summary", "export", "compare", "trace", "describe", "calls", "ui"}
    for name, command in COMMANDS.items():
        has_filter_option = any(map(mentions_a_filter, set(command.params) - set(arguments_of(command))))
        joins_a_filter = "join_filter(" in inspect.getsource(command.callback)
        if any(map(mentions_a_filter, arguments_of(command))) or (joins_a_filter and not has_filter_option):
            assert name in FILTER_COMMANDS, f"Call the argument of `{name}` filter, or give it the metavar FILTER."


@pytest.mark.parametrize("name", FILTER_COMMANDS)
def test_negated_terms_reach_every_command_whole_and_set_no_option(name):
    command = COMMANDS[name]
    arguments = arguments_of(command)
    # Also a term that starts like each of the command's own short options.
    lookalikes = [f"{spelling}x" for one in command.params for spelling in one.opts if len(spelling) == 2]
    plain = parse(name, ["word"] * len(arguments))
    for term in TERMS + lookalikes:
        received = parse(name, [term] * len(arguments))
        for argument in arguments:
            assert received.pop(argument.name) in (term, [term], (term,))
        assert received.items() <= plain.items()


def test_a_new_command_needs_no_set_up():
    application, group = Typer(cls=FilterAwareGroup), Typer()
    application.add_typer(group, name="rules")

    @group.command()
    def add(filter: FilterWords = None, unless: Annotated[str, Option("--unless", "-u")] = ""):
        """Only its parameters matter."""

    @group.command()
    def remove(filter: Annotated[str, Option("--filter")] = "", yes: Annotated[bool, Option("-y")] = False):
        """Only its parameters matter."""

    received = parse("rules add", ["-url:a", "-u", "-url:b", "-up"], application)
    assert (list(received["filter"]), received["unless"]) == (["-url:a", "-up"], "-url:b")
    assert parse("rules remove", ["--filter", "-type:y"], application) == {"filter": "-type:y", "yes": False}


@pytest.mark.parametrize(
    "words",
    [
        ["-ok", "-o", "a.txt", "-f", "curl", "b", "--force"],
        ["--format=curl", "-ok", "--force", "b", "--output=a.txt"],
        ["--force", "--output", "a.txt", "--format", "curl", "--", "-ok", "b"],
    ],
)
def test_real_options_work_in_any_place(words):
    received = parse("export", words)
    assert list(received["filter"]) == ["-ok", "b"]
    assert (str(received["output"]), received["format"], received["force"]) == ("a.txt", "curl", True)


def test_after_two_dashes_an_option_s_spelling_is_a_term():
    assert list(parse("export", ["--", "-o"])["filter"]) == ["-o"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["export", "-ok", "-o"], "'-o' requires an argument"),
        (["export", "-ok", "--help"], "Usage:"),
        (["mark", "-x"], "No such option"),
    ],
)
def test_the_parser_still_explains_itself(words, message):
    assert message in CliRunner().invoke(app, words).output


def test_export_writes_what_flows_lists_and_no_other_file(save, tmp_path):
    save(
        make_flow("https://google.test/a"),
        make_flow("https://a.test/b", method="PUT"),
        make_flow("https://a.test/c"),
    )
    terms = ["-host:google", "-method:PUT"]
    listed = [json.loads(line)["url"] for line in call_flowtap("flows", *terms, "--json").stdout.splitlines()]

    run_flowtap("export", *terms, "-o", "a.har", cwd=tmp_path)

    [written] = tmp_path.iterdir()
    exported = [entry["request"]["url"] for entry in json.loads(written.read_bytes())["log"]["entries"]]
    assert (written.name, exported, listed) == ("a.har", ["https://a.test/c"], ["https://a.test/c"])
