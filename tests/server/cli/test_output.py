from pathlib import Path

import pytest
from typer.testing import CliRunner

from flowtap.cli.app import app
from flowtap.cli.output import UpdateProgress, print_table, warn
from flowtap_store.model.edit import read_assignments
from flowtap_store.model.json_values import to_json

EXACT_JSON = Path(__file__).parents[2] / "cases" / "exact-json.har"


@pytest.mark.parametrize("command", ["show 1", "show 1 response.body", "show 1 response.body.total"])
def test_json_keeps_every_digit(api, command):
    api.import_file(EXACT_JSON)
    assert "12345678901234567.89" in CliRunner().invoke(app, [*command.split(), "--json"]).stdout


def test_a_typed_assignment_keeps_every_digit():
    assert to_json(read_assignments(["a:=[0.123456789012345678901,10.50]"])) == '{"a":[0.123456789012345678901,10.50]}'


@pytest.mark.parametrize(("total", "lines"), [(500, 0), (1000, 2), (50_000, 10)])
def test_a_pipe_gets_the_progress_of_an_update_at_each_tenth(capsys, total, lines):
    progress = UpdateProgress()
    for done in range(500, total + 1, 500):
        progress(done, total)
    assert capsys.readouterr().err.count("\n") == lines


def test_a_pipe_gets_aligned_rows_that_are_not_wrapped(capsys):
    long = "x" * 300
    print_table(["id", "url", "status"], [["1", "a\x1b", [("500", "red")]], ["22", long, "200"]], wrap="url")
    assert capsys.readouterr().out.splitlines() == [
        f"id  {'url':160}  status",
        f"1   {'a\\u001b':160}  500",
        f"22  {long}  200",
    ]


def test_colour_can_be_forced_on_a_pipe(capsys, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    print_table(["status"], [[[("500", "red")]]])
    assert "\x1b[31m500" in capsys.readouterr().out


def test_a_warning_without_a_stderr_is_dropped(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr", None)
    warn("Note")
    assert capsys.readouterr().out == ""
