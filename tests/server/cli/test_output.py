import random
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


def test_a_pipe_gets_the_same_with_and_without_rich(capsys, monkeypatch):
    chance = random.Random(1)

    def text(alphabet):
        return "".join(chance.choices(alphabet, k=chance.choice([0, 1, 5, 20, chance.randrange(240)])))

    for _ in range(200):
        alphabet = chance.choice(["a ", "ab[/]: …", "a   ", "a 漢é\u0301"])
        columns = [text(alphabet)[:8] for _ in range(chance.randint(1, 4))]
        rows = []
        for _ in range(chance.randrange(4)):
            styled = [(text(alphabet), ""), (text(alphabet + "\n"), "red")]
            rows.append([chance.choice([text(alphabet + "\t\x1b"), styled]) for _ in columns])
        wrap = chance.choice(columns)
        note = text(alphabet + "\n")
        printed = []
        for tty_compatible in ("", "0"):  # Any value leaves the decision to Rich.
            monkeypatch.setenv("TTY_COMPATIBLE", tty_compatible)
            print_table(columns, rows, wrap=wrap)
            warn(note)
            printed.append(capsys.readouterr())
        assert printed[0] == printed[1]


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
